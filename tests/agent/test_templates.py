"""Templates as a step of the cycle."""

import pytest

TEMPLATES = "/etc/collectagent/templates"


@pytest.fixture(autouse=True)
def tree(server, sandbox):
    sandbox.metadata = {"nova": 1, "glance": 1, "other": 1}
    server.write(f"{TEMPLATES}/etc/nova.conf", "n={{nova}}\n")
    server.write(f"{TEMPLATES}/etc/glance.conf", "g={{glance}}\n")


def test_a_hook_runs_only_when_its_own_file_changes(server, sandbox):
    server.hook("10-nova", watch="/etc/nova.*")
    server.hook("20-glance", watch="/etc/glance.conf")
    server.once()
    untouched = server.path("/etc/glance.conf").stat().st_ino
    sandbox.metadata |= {"nova": 2, "other": 2}
    server.once()
    assert server.path("/etc/nova.conf").read_text() == "n=2\n"
    assert server.path("/etc/glance.conf").stat().st_ino == untouched
    server.write(f"{TEMPLATES}/etc/glance.conf.oac", "mode: 0600\n")
    server.once()
    assert [(name, [c["path"] for c in changes]) for name, _, changes in server.runs[2:]] == [
        ("10-nova", ["/etc/nova.conf"]),
        ("20-glance", ["/etc/glance.conf"]),
    ]


def test_a_failed_restart_is_tried_again_even_after_a_rollback(server, sandbox):
    server.hook("10-nova", 'grep -q n=1 "$COLLECTAGENT_ROOT/etc/nova.conf"', watch="/etc/nova.conf")
    server.once()
    sandbox.metadata["nova"] = 2
    server.once(expect=1)
    sandbox.metadata["nova"] = 1
    server.once()
    [_, reason, [change]] = server.runs[2]
    assert (reason, change["path"]) == ("retry", "/etc/nova.conf")


def test_one_bad_template_writes_nothing_and_fails_the_stack(server, sandbox):
    sandbox.metadata["completion-handle"] = sandbox.new_handle()
    server.write(f"{TEMPLATES}/etc/zz.conf", "{{#open}}\n")
    server.hook("10-app")
    server.once(expect=1)
    assert not server.path("/etc/nova.conf").exists()
    assert server.runs == []
    assert "zz.conf" in sandbox.signals[0].reason
    server.path(f"{TEMPLATES}/etc/zz.conf").unlink()
    server.once()
    assert [signal.success for signal in sandbox.signals] == [False, True]


def test_a_file_lost_in_a_reboot_comes_back_without_a_hook_run(server):
    server.hook("10-nova", watch="/etc/nova.conf")
    server.once()
    server.path("/etc/nova.conf").unlink()
    server.reboot()
    server.once()
    assert server.path("/etc/nova.conf").read_text() == "n=1\n"
    assert server.ran == ["10-nova"]
