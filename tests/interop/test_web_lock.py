"""The Heat example with etcd in place of Heat's batches: every server is offered each update."""

import json
import time

from tests.interop.cloud import eventually
from tests.interop.etcd import Cluster
from tests.interop.web import REAL_PACE, page

BATCHES = "    update_policy:\n      rolling_update: {max_batch_size: 1}\n"
HELD_BACK = "failed with status 1: this server is held back"
# Heat can hang if a deployment ends in the seconds in which a newer update is trying to lock it.
HEATS_RETRIES = 8
SETTING = "                cfn_init: {enabled: true}\n"


def gives_502(socket):
    return f"proxy_pass http://unix:/run/{socket};"


def test_the_group_remembers_a_rejected_version(cloud, new_web, tmp_path):
    with Cluster(tmp_path) as etcd:
        lock = f"                rollout: {json.dumps({'group': 'web', **etcd.settings})}\n"
        watch = [] if REAL_PACE else [("health: {", "health: {watch_for: 2s, ")]
        web = new_web(edits=[(BATCHES, ""), (SETTING, SETTING + lock), *watch])

        def have_tried(socket):
            return [name for name in web.servers if socket in web.run(name, *errors)]

        def said(words):
            return sum(web.log(name).count(words) for name in web.servers)

        def signal_agent(name, signal):
            pid = web.run(name, "systemctl", "show", "--value", "-pMainPID", "collectagent")
            web.run(name, "sh", "-c", f"kill -{signal} {int(pid)}")

        def all_have_answered():
            path = f"/{web.stack.name}/{web.stack.id}/resources?nested_depth=1"
            found = cloud.call("GET", path)["resources"]
            return not any(each["resource_status"].endswith("_IN_PROGRESS") for each in found)

        def halt(socket):
            before = said(HELD_BACK)
            outcome = web.update("gives 502", site=gives_502(socket))
            web.assert_stopped(outcome, "answered 502", serving="first")
            eventually(lambda: said(HELD_BACK) == before + 2, "the others to say why they wait")
            eventually(all_have_answered, "Heat to hear that")
            return outcome

        def freeze_the_others_until_the_slot_is_free():
            [first] = eventually(lambda: have_tried("/run/two"), "the first try")
            freed, others = said("freed its slot"), set(web.servers) - {first}
            for name in others:
                signal_agent(name, "STOP")
            eventually(lambda: said("freed its slot") > freed, "Heat's rollback to reach it")
            time.sleep(HEATS_RETRIES)
            for name in others:
                signal_agent(name, "CONT")

        errors = "cat", "/var/log/nginx/error.log"
        halted = halt("one")
        web.assert_completed(web.update("its revert", site=page("first")), serving="first", tried=0)
        assert have_tried("/run/one") == halted.tried

        undone = web.update(
            "Heat's own rollback",
            site=gives_502("two"),
            rolls_back=True,
            meanwhile=freeze_the_others_until_the_slot_is_free,
        )
        assert (undone.status, undone.failed_requests) == ("ROLLBACK_COMPLETE", 0), undone
        web.assert_all_serve("first")
        assert len(undone.tried) == 1 and have_tried("/run/two") == undone.tried

        halted = halt("three")
        grown = web.update("a server added meanwhile", count=4, meanwhile=lambda: web.boot(4))
        assert (grown.status, grown.failed_requests) == ("UPDATE_FAILED", 0), grown
        added = web.servers[3]
        eventually(lambda: "has rejected version" in web.log(added), "it to hear the verdict")
        eventually(lambda: web.in_service() == 3, "the old servers alone")
        assert have_tried("/run/three") == halted.tried and "rendered" not in web.log(added)

        eventually(all_have_answered, "the halted update to end")
        web.assert_completed(web.update("the fix", site=page("mended")), serving="mended", tried=3)
        assert have_tried("/run/three") == halted.tried
