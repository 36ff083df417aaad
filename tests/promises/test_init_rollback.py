"""The native cfn-init step is undone like the templates, through the real command."""

import pytest

from tests.cfn_init.machine import Machine, directory, symlink, tar
from tests.promises.looks import heard

INIT = "AWS::CloudFormation::Init"
# It refuses to start with a bad word anywhere in its files, and otherwise serves them.
SYSTEMCTL = """case $1 in
  is-active) test -e served ;;
  *start) rm -f served; ! grep -r bad etc/web && cat etc/web/main etc/web/conf.d/* > served ;;
esac"""
GOOD = {"/etc/web/conf.d/site": "site"}


@pytest.fixture
def machine(server, sandbox):
    server.sandbox = sandbox
    machine = Machine(server)
    machine.path("/run/systemd/system").mkdir(parents=True)
    machine.program("systemctl", SYSTEMCTL)
    machine.write("/etc/web/main", "stock ", 0o640)
    server.configure(cfn_init={"enabled": True}, on_failure="rollback")
    return machine


def publish(sandbox, files, *, watched=True, **sections):
    mode = {name: "000755" if text.startswith("#!") else "000644" for name, text in files.items()}
    config = {
        "files": {name: {"content": text, "mode": mode[name]} for name, text in files.items()},
        "services": {"systemd": {"web": {"files": list(files)}} if watched else {}},
    }
    sandbox.metadata = {
        INIT: {"config": config | sections},
        "completion-handle": sandbox.new_handle(),
    }


def kept(server):
    return sorted(path.read_bytes() for path in server.state.glob("undo/*"))


@pytest.mark.parametrize("name", ["conf.d/added", "main"])
def test_an_added_file_and_an_overwritten_stock_file_go_back(server, sandbox, machine, name):
    publish(sandbox, GOOD)
    server.once()
    before = machine.tree("/etc/web")
    publish(sandbox, {**GOOD, f"/etc/web/{name}": "bad"})
    server.once(expect=1)
    assert (machine.tree("/etc/web"), machine.read("/served")) == (before, "stock site")
    assert heard(sandbox) == ["SUCCESS", "FAILURE"] and "rolled back" in sandbox.signals[1].reason
    assert kept(server) == []


def test_the_stacks_own_return_restores_without_a_rollback_and_once(server, sandbox, machine):
    server.configure(cfn_init={"enabled": True}, on_failure="retry")
    every_time = {
        "commands": {"count": {"command": 'echo >> "$COLLECTAGENT_ROOT/count"'}},
        "services": {"systemd": {"web": {"commands": ["count"]}}},
    }
    for added, status in (({}, 0), ({"/etc/web/conf.d/added": "bad"}, 1), ({}, 0)):
        publish(sandbox, GOOD | added, **every_time)
        server.once(expect=status)
    assert (machine.read("/served"), machine.read("/count")) == ("stock site", "\n" * 3)


def test_a_service_hears_of_its_files_return_though_the_bad_init_had_dropped_it(
    server, sandbox, machine
):
    publish(sandbox, GOOD)
    server.once()
    restart = {"a": {"command": f"{machine.path('/usr/sbin/systemctl')} restart web"}}
    publish(sandbox, {"/etc/web/conf.d/site": "bad"}, watched=False, commands=restart)
    server.once(expect=1)
    assert machine.read("/served") == "stock site"


def test_a_rollback_to_the_same_init_key_restarts_what_was_put_back(server, sandbox, machine):
    server.write("/etc/collectagent/health.d/web", '#!/bin/sh\ntest ! -e "$0.fails"\n', 0o755)
    server.configure(cfn_init={"enabled": True}, health={"within": 0.1})
    files = {"/etc/web/conf.d/site": {"source": machine.serve("/site", b"one", b"two")}}
    services = {"systemd": {"web": {"files": list(files)}}}
    sandbox.metadata = {INIT: {"config": {"files": files, "services": services}}}
    server.once()
    server.once("--force")
    assert machine.read("/served") == "stock two"
    machine.serve("/site", b"one")
    server.run("rollback", expect=None)
    assert machine.read("/served") == "stock one"


def test_one_release_follows_another_and_goes_back(server, sandbox, machine):
    big = bytes(33 * 2**20)  # More than a snapshot may hold.
    releases = {
        "1": {"lib": directory(0o750), "lib/data": big, "run": b"one"},
        "2": {"lib": symlink("new"), "new/data": b"2", "run": b"two"},
        "3": {"run": b"three"},
    }
    trees = []
    for name, members in releases.items():
        machine.write(f"/{name}.tar", tar(members, ""))
        publish(sandbox, GOOD, sources={"/opt/app": f"/{name}.tar"})
        server.once()
        trees.append(machine.tree("/opt/app"))
        if name == "2":
            assert big in kept(server)
            server.run("rollback", expect=None)
            assert machine.tree("/opt/app") == trees[0] != trees[1]
    assert kept(server) == [b"one"]  # Only what leads to the version before.


def test_a_failing_hook_goes_with_the_version_that_shipped_it(server, sandbox, machine):
    hook = {"/etc/collectagent/hooks.d/50-new": "#!/bin/sh\nexit 1\n"}
    for files, status in ((GOOD, 0), (GOOD | hook, 1), ({"/etc/web/conf.d/site": "later"}, 0)):
        publish(sandbox, files)
        server.once(expect=status)
    assert not server.hooks.exists() and machine.read("/served") == "stock later"


def test_retries_keep_no_more_than_the_first_try_did(server, sandbox, machine):
    server.configure(cfn_init={"enabled": True}, on_failure="retry")
    publish(sandbox, GOOD)
    server.once()
    edit = {"a": {"command": 'echo $$ >> "$COLLECTAGENT_ROOT/etc/web/conf.d/site"; false'}}
    publish(sandbox, {"/etc/web/conf.d/site": "new"}, commands=edit)
    sizes = []
    for _ in range(3):
        server.once(expect=1)
        sizes.append((len(kept(server)), len(list(server.state.glob("snapshots/*")))))
    assert sizes[1] == sizes[2] and b"site" in kept(server)


def test_a_command_that_asks_for_a_reboot_holds_the_rest_and_the_signal(server, sandbox, machine):
    server.configure(cfn_init={"enabled": True}, reboot_command=["true"])
    ask = {"command": "collectagent reboot", "test": 'test "$COLLECTAGENT_REASON" != reboot'}
    rest = {"command": 'touch "$COLLECTAGENT_ROOT/rest"'}
    publish(sandbox, GOOD, commands={"1": ask, "2": rest})
    server.once(timeout=0, expect=5)
    assert (server.path("rest").exists(), heard(sandbox)) == (False, [])
    server.reboot()
    server.once()
    assert (server.path("rest").exists(), heard(sandbox)) == (True, ["SUCCESS"])


def test_a_stop_in_a_command_is_no_verdict(server, sandbox, machine):
    server.configure(cfn_init={"enabled": True}, on_failure="rollback", stop_grace=0)
    publish(sandbox, GOOD)
    server.once()
    stop = f"if rm {server.write('stop', '')}; then kill $PPID; sleep 60; fi"
    publish(sandbox, {"/etc/web/conf.d/site": "new"}, commands={"1": {"command": stop}})
    server.once(expect=143)
    assert heard(sandbox) == ["SUCCESS"]
    server.once()
    assert (machine.read("/served"), heard(sandbox)) == ("stock new", ["SUCCESS"] * 2)
