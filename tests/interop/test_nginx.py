"""Bad changes to real nginx, from real Heat: on one server, and on five that take turns.

`pytest -s` shows the outages that the client has recorded.
"""

import contextlib
import json

import pytest
import yaml

from tests.interop import artefacts
from tests.interop.cloud import eventually
from tests.interop.etcd import Cluster
from tests.interop.nginx import CONFIG, TEMPLATE, Client, WebServer, outage
from tests.interop.test_heat_examples import SERVICE_UNAVAILABLE, WITHOUT_NOVA

ROLLED_BACK = "rolled back to the last good version, and the server is healthy again"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with artefacts.served(artefacts.built(tmp_path_factory)) as files:
        yield files


@pytest.fixture
def sites(tmp_path):
    """Directories whose page is their name. "missing" does not exist."""
    for name in ("one", "two", "three"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "index.html").write_text(name)
    return {name: str(tmp_path / name) for name in ("one", "two", "three", "missing")}


@pytest.fixture
def launch(cloud, new_guest, files, sites):
    """Gives a complete stack, its servers and their client."""
    with contextlib.ExitStack() as running:

        def launch(template, count, etcd):
            agent = {"AgentUrl": files.address("pyz"), "AgentSha256": files.sha256("pyz")}
            group = {"HostCount": count, "Etcd": ",".join(etcd), "SiteRoot": sites["one"]}
            stack = cloud.create(template, WITHOUT_NOVA, Image="a", Flavor="b", **agent, **group)
            boot_data = stack.boot_metadata("Host")
            servers = [
                running.enter_context(contextlib.closing(WebServer(new_guest(boot_data), files)))
                for _ in range(count)
            ]
            stack.outputs("CREATE_COMPLETE")
            return stack, servers, running.enter_context(Client(servers))

        yield launch


def failure_of(stack):
    shown = stack.wait()
    assert shown["status"] == "UPDATE_FAILED", shown
    return shown["reason"]


def test_heat_validates_the_template_with_its_real_resource_types(cloud):
    path = f"validate?ignore_errors={SERVICE_UNAVAILABLE}"
    assert "Etcd" in cloud.call("POST", "", {"template": TEMPLATE.read_text()}, path)["Parameters"]


def test_a_bad_value_is_caught_and_undone_and_the_stack_is_told_why(cloud, launch, sites, tmp_path):
    alone = yaml.safe_load(TEMPLATE.read_text())
    del alone["Resources"]["Settings"]["Metadata"]["os-collect-config"]
    (template := tmp_path / "alone.yaml").write_text(yaml.safe_dump(alone))
    stack, [server], client = launch(template, 1, etcd=[])
    config = server.guest.path(CONFIG)
    first = config.read_text(), config.stat().st_ctime_ns

    stack.update(UploadLimit="plenty")
    assert '"client_max_body_size" directive invalid value' in failure_of(stack)
    assert (config.read_text(), config.stat().st_ctime_ns) == first
    assert {page for _, [page] in client.rounds()} == {"one"}
    assert len(server.started_with) == 1

    stack.update(UploadLimit="2m", SiteRoot=sites["missing"])
    reason = failure_of(stack)
    assert "answered 404 Not Found" in reason and ROLLED_BACK in reason
    rounds = client.rounds()
    assert outage(rounds) > 0 and rounds[-1].pages == ["one"]
    print(f"a value that breaks the site: down for {outage(rounds):.1f} s")
    assert (config.read_text(), len(server.started_with)) == (first[0], 3)

    stack.update(SiteRoot=sites["two"])
    stack.outputs("UPDATE_COMPLETE")
    rounds = client.rounds()
    assert (rounds[-1].pages, len(server.started_with)) == (["two"], 4)
    print(f"a good update: down for {outage(rounds):.2f} s")

    # Now Heat rolls back too, to data that the server has gone back to by itself.
    update = {"parameters": {"SiteRoot": sites["missing"]}, "disable_rollback": False}
    cloud.call("PATCH", f"/{stack.name}/{stack.id}", update)
    eventually(lambda: stack.status in ("ROLLBACK_COMPLETE", "ROLLBACK_FAILED"), "Heat's rollback")
    stack.outputs("ROLLBACK_COMPLETE")
    eventually(lambda: server.guest.status()["converged"], "the server to see Heat's rollback")
    rounds = client.rounds()
    print(f"the same, beside Heat's rollback: down for {outage(rounds):.1f} s")
    broken, mended = server.started_with[4:]
    assert sites["missing"] in broken and sites["two"] in mended
    assert rounds[-1].pages == ["two"]


def test_a_bad_change_stops_at_one_server_of_five(launch, sites, tmp_path):
    with Cluster(tmp_path, 3) as etcd:
        stack, servers, client = launch(TEMPLATE, 5, etcd.urls)

        def watched(*, ends_with):
            rounds = client.rounds()
            assert max(pages.count(None) for _, pages in rounds) <= 1
            assert rounds[-1].pages == [ends_with] * 5
            print(f"{len(rounds)} rounds, with one server down for {outage(rounds):.1f} s")
            return rounds

        def holders():
            return json.loads(servers[0].guest.run("rollout", "--json").stdout)["holders"]

        stack.update(SiteRoot=sites["two"])
        assert len(json.loads(stack.outputs("UPDATE_COMPLETE")["Signals"])) == 5
        watched(ends_with="two")

        stack.update(SiteRoot=sites["missing"])
        reason = failure_of(stack)
        [first] = [each for each in servers if sites["missing"] in "".join(each.started_with)]
        assert f"127.0.0.1:{first.port}/ answered 404" in reason and ROLLED_BACK in reason
        assert [(h["id"], h["failed"]) for h in holders()] == [(first.guest.root.name, True)]
        waiting = next(each.guest for each in servers if each is not first)
        assert f"{first.guest.root.name} holds a slot" in waiting.run("status", expect=5).stdout
        assert outage(watched(ends_with="two")) > 0

        stack.update(SiteRoot=sites["three"])
        eventually(lambda: first.page() == "three", "the first server to try the fix")
        etcd.leader().kill()
        stack.outputs("UPDATE_COMPLETE")
        fixed = next(pages for _, pages in watched(ends_with="three") if "three" in pages)
        assert servers[fixed.index("three")] is first
        assert [len(each.started_with) for each in servers if each is not first] == [3] * 4
        eventually(lambda: not holders(), "the last release")
