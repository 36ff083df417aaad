"""The Heat example with etcd in place of Heat's batches: every server is offered each update."""

import json

from tests.interop.cloud import eventually
from tests.interop.etcd import Cluster
from tests.interop.web import REAL_PACE, page

BATCHES = "    update_policy:\n      rolling_update: {max_batch_size: 1}\n"
SETTING = "                cfn_init: {enabled: true}\n"


def gives_502(socket):
    return f"proxy_pass http://unix:/run/{socket};"


def test_the_group_remembers_a_rejected_version(new_web, tmp_path):
    with Cluster(tmp_path) as etcd:
        lock = f"                rollout: {json.dumps({'group': 'web', **etcd.settings})}\n"
        watch = [] if REAL_PACE else [("health: {", "health: {watch_for: 2s, ")]
        web = new_web(edits=[(BATCHES, ""), (SETTING, SETTING + lock), *watch])

        def have_tried(socket):
            return [name for name in web.servers if socket in web.run(name, *errors)]

        errors = "cat", "/var/log/nginx/error.log"
        halted = web.update("gives 502", site=gives_502("one"))
        web.assert_stopped(halted, "answered 502", serving="first")
        web.assert_completed(web.update("its revert", site=page("first")), serving="first", tried=0)
        assert have_tried("/run/one") == halted.tried

        undone = web.update("Heat's own rollback", site=gives_502("two"), rolls_back=True)
        assert (undone.status, undone.failed_requests) == ("ROLLBACK_COMPLETE", 0), undone
        web.assert_all_serve("first")
        assert len(undone.tried) == 1 and have_tried("/run/two") == undone.tried

        halted = web.update("gives 502", site=gives_502("three"))
        web.assert_stopped(halted, "answered 502", serving="first")
        grown = web.update("a server added meanwhile", count=4, meanwhile=lambda: web.boot(4))
        assert (grown.status, grown.failed_requests) == ("UPDATE_FAILED", 0), grown
        added = web.servers[3]
        eventually(lambda: "has rejected version" in web.log(added), "it to hear the verdict")
        eventually(lambda: web.in_service() == 3, "the old servers alone")
        assert have_tried("/run/three") == halted.tried and "rendered" not in web.log(added)

        web.assert_completed(web.update("the fix", site=page("mended")), serving="mended", tried=3)
        assert have_tried("/run/three") == halted.tried
