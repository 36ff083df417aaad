"""The hook contract, through `--once`."""

import json

import pytest

from tests.harness import eventually

METADATA = {"rabbit": {"password": "first-word", "port": 5672}, "neutron": {"ovs": {"ip": "a"}}}


@pytest.fixture(autouse=True)
def metadata(sandbox):
    sandbox.metadata = json.loads(json.dumps(METADATA))


def test_a_server_with_only_its_boot_block_needs_no_settings(bare_server, sandbox):
    bare_server.boot(sandbox.block())
    bare_server.hook("10-app")
    bare_server.once()
    assert bare_server.ran == ["10-app"]


def test_hooks_run_in_name_order_and_only_for_what_they_watch(server, sandbox):
    server.hook("20-neutron", watch="neutron.ovs.*")
    server.hook("10-rabbit", watch="rabbit")
    server.hook("30-all")
    server.once()
    assert [run[:2] for run in server.runs] == [
        [n, "first"] for n in ("10-rabbit", "20-neutron", "30-all")
    ]

    sandbox.metadata["rabbit"]["password"] = "second-word"
    server.once()
    change = {
        "path": "rabbit.password",
        "kind": "changed",
        "old": "first-word",
        "new": "second-word",
    }
    assert server.runs[3:] == [["10-rabbit", "change", [change]], ["30-all", "change", [change]]]


def test_a_hook_is_given_its_files(server, sandbox):
    server.hook(
        "10-copy",
        """
        cd "$COLLECTAGENT_ROOT"
        cp "$COLLECTAGENT_METADATA" now; cp "$COLLECTAGENT_PREVIOUS" before
        echo "$OS_CONFIG_FILES" | tr : '\\n' | xargs -n1 basename > names
        cp "${OS_CONFIG_FILES%%:*}" remote; collectagent get rabbit.port > port
        """,
    )
    read = lambda name: json.loads(server.path(name).read_text())  # noqa: E731
    server.once()
    assert (read("now"), read("before"), read("port")) == (METADATA, {}, 5672)

    server.write("/var/lib/os-collect-config/local-data/a.json", '{"rabbit": {"port": 1}}')
    server.once()
    assert (read("before"), read("remote"), read("port")) == (METADATA, METADATA, 1)
    assert server.path("names").read_text().split() == ["source-cfn.json", "source-local.json"]


def test_an_edit_a_boot_and_force_each_have_their_reason(server, sandbox):
    server.hook("10-plain")
    server.hook("20-boot", on="boot")
    server.once()
    server.hook("10-plain", "true")
    server.once()
    server.reboot()
    server.once()
    server.once("--force")
    sandbox.metadata["new"] = 1
    server.once()
    assert [run[:2] for run in server.runs[2:]] == [
        ["10-plain", "edited"],
        ["20-boot", "boot"],
        ["10-plain", "force"],
        ["20-boot", "force"],
        ["10-plain", "change"],
    ]


def test_an_ignored_path_runs_only_a_hook_that_names_it(server, sandbox):
    server.configure(ignore=["build.timestamp"])
    sandbox.metadata["build"] = {"timestamp": 1, "id": 1}
    for name, watch in {"10-all": "*", "20-parent": "build", "30-named": "build.timestamp"}.items():
        server.hook(name, watch=watch)
    server.once()
    sandbox.metadata["build"]["timestamp"] = 2
    server.once()
    assert server.ran[3:] == ["30-named"]


def test_a_failure_holds_back_later_hooks_and_a_rollback_repairs_it(server, sandbox):
    server.hook("10-picky", '[ "$(collectagent get rabbit.port)" = 5672 ]')
    server.hook("20-later")
    server.once()
    sandbox.metadata["rabbit"]["port"] = 1
    server.once(expect=1)
    sandbox.metadata["rabbit"]["port"] = 5672
    server.once()
    undo = {"path": "rabbit.port", "kind": "changed", "old": 1, "new": 5672}
    assert server.ran == ["10-picky", "20-later", "10-picky", "10-picky", "20-later"]
    assert server.runs[-2] == ["10-picky", "retry", [undo]]


def test_exit_75_is_asked_again_and_later_hooks_wait(server, sandbox):
    sandbox.metadata["completion-handle"] = sandbox.new_handle()
    server.hook("10-waits", '[ -e "$COLLECTAGENT_ROOT/ready" ] || { echo no disk; exit 75; }')
    server.hook("20-later")
    assert "waiting for hook 10-waits" in server.once(timeout=0.3, expect=5).stderr
    assert server.status()["hooks"][0]["detail"] == "is not ready: no disk"

    agent, before = server.start("--once"), len(server.runs)
    eventually(lambda: len(server.runs) > before + 1)
    assert set(server.ran) == {"10-waits"}
    assert not sandbox.signals
    server.write("ready", "")
    assert agent.wait() == 0
    assert server.ran[-1] == "20-later"
    assert [signal.success for signal in sandbox.signals] == [True]


def test_output_is_in_the_log_while_the_hook_still_runs(server):
    server.hook("10-slow", 'echo halfway; until [ -e "$COLLECTAGENT_ROOT/go" ]; do sleep .02; done')
    agent = server.start("--once")
    eventually(lambda: "10-slow: halfway" in agent.log())
    assert [hook["status"] for hook in server.status()["hooks"]] == ["running"]
    server.write("go", "")
    assert agent.wait() == 0


def test_leftovers_and_disabled_hooks_never_run(server):
    endings = [
        "~",
        ".disabled",
        ".DISABLED",
        ".bak",
        ".rpmnew",
        ".dpkg-old",
        ".swp",
        ".orig",
        ".ucf-dist",
    ]
    for name in ["10-real.sh", ".10-hidden", "#10-emacs#", *(f"10-old{end}" for end in endings)]:
        server.hook(name)
    (server.hooks / "lib").mkdir()
    server.once()
    assert server.ran == ["10-real.sh"]


def test_a_hook_switched_off_for_a_while_keeps_its_cursor(server):
    hook = server.hook("10-app")
    server.once()
    off = hook.rename(hook.with_suffix(".disabled"))
    server.once()
    off.rename(hook)
    server.once()
    assert server.ran == ["10-app"]


def test_a_hook_that_another_installs_runs_before_success(server, sandbox):
    sandbox.metadata["completion-handle"] = sandbox.new_handle()
    server.write("late", "#!/bin/sh\nexit 9\n", 0o755)
    server.hook("10-installer", 'cp "$COLLECTAGENT_ROOT/late" "${0%/*}/20-late"')
    server.once(expect=1)
    assert [signal.reason for signal in sandbox.signals] == ["hook 20-late exited with status 9"]


@pytest.mark.parametrize(
    ("content", "mode", "status", "cause"),
    [
        (b"", 0o755, 1, "it is empty"),
        (b"#!/bin/sh\n", 0o644, 1, "not executable: chmod +x"),
        (b"#!/usr/bin/env sh\r\ntrue\r\n", 0o755, 1, "Windows line ends"),
        (b"\xef\xbb\xbf#!/bin/sh\n", 0o755, 1, "byte order mark"),
        (b"#!/no/such/python\n", 0o755, 1, "interpreter (#!/no/such/python)"),
        (b"#!/bin/sh\n# collectagent-user: nobody-here\n", 0o755, 1, "no user nobody-here"),
        (b"#!/bin/sh\n# collectagent-wacth: a\n", 0o755, 2, "no header collectagent-wacth"),
        (b"#!/bin/sh\n# collectagent-watch: a..b\n", 0o755, 2, "'a..b' is not a path"),
    ],
)
def test_a_hook_that_cannot_run_fails_the_stack_with_the_cause(
    server, sandbox, content, mode, status, cause
):
    sandbox.metadata["completion-handle"] = sandbox.new_handle()
    server.write("/etc/collectagent/hooks.d/10-bad", content, mode)
    assert cause in server.once(expect=status).stderr
    [signal] = sandbox.signals
    assert not signal.success
    assert signal.reason.startswith("hook 10-bad ")
    assert cause in signal.reason


def test_waiting_commands_are_refused_inside_a_hook(server):
    server.hook("10-nested", "collectagent --once; a=$?; collectagent status --wait; [ $a$? = 22 ]")
    assert server.once().stderr.count("inside a hook would wait for that hook") == 2


def test_a_hook_that_is_killed_has_failed(server, sandbox):
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    server.hook("10-app", "kill -KILL $$")
    server.once(expect=1)
    assert "10-app was killed by signal 9" in sandbox.signals[0].reason


def test_a_long_output_is_cut_at_its_limit_and_outlasts_the_run(server, sandbox):
    server.hook("10-app", 'head -c 200000 /dev/zero | tr "\\0" x > "$COLLECTAGENT_OUTPUT"')
    assert "only the first 128 KiB" in server.once().stderr
    sandbox.metadata = {**sandbox.metadata, "completion-handle": sandbox.new_handle()}
    server.once()
    assert (server.ran, sandbox.signals[0].data) == (["10-app"], "x" * 128 * 1024)


def test_an_edit_far_into_a_large_hook_counts(server):
    for end in "ab":
        server.hook("10-app", f"exit\n{'#' * 100_000}{end}")
        server.once()
    assert [reason for _, reason, _ in server.runs] == ["first", "edited"]
