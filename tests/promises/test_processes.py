"""Hooks that misbehave, agents that meet, and a clock that jumps."""

import os
import signal

import pytest

from collectagent.system import groups, process
from collectagent.system.output import MOST_LINES, Output
from tests.harness import eventually, is_running, wait_for_polls
from tests.promises.looks import heard, lines, pid_in

IN_ROOT = 'cd "$COLLECTAGENT_ROOT"\n'
UNTIL_RELEASED = "until [ -e released ]; do sleep 0.02; done\n"
FAMILY = (
    IN_ROOT + "sleep 300 & echo $! > child\n"
    "timeout 300 sleep 300 & echo $! > in-another-group\n"
    "echo $$ > hook; wait\n"
)
YEARS = 3e8


def survivors(server):
    names = ("hook", "child", "in-another-group")
    return [name for name in names if is_running(pid_in(server.path(name)))]


@pytest.fixture
def waiting_stack(sandbox):
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    return sandbox


def test_a_timeout_ends_the_hooks_whole_family_and_frees_the_queue(server, waiting_stack):
    server.hook("10-stalls", FAMILY, timeout=2)
    server.hook("20-later")
    server.once(expect=1)
    assert survivors(server) == []
    assert waiting_stack.signals[0].reason == "hook 10-stalls timed out after 2 s"
    server.hook("10-stalls")
    server.once(timeout=0)
    assert server.ran == ["10-stalls", "10-stalls", "20-later"]


def test_what_ignores_term_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "TERM_TO_KILL", 1)
    script = "trap 'echo TERM came first' TERM; echo $$ > pid; while :; do sleep 0.05; done"
    command = process.Command(["sh", "-c", script], cwd=tmp_path)
    control, printed = process.Control(), Output()

    def stop_when_ready():
        control.stop_signal = signal.SIGTERM if (tmp_path / "pid").exists() else None

    result = process.run(command, printed, printed, control, stop_when_ready)
    assert (result.status, result.interrupted) == (-signal.SIGKILL, True)
    assert "TERM came first" in printed.text


def test_sigterm_ends_the_family_after_the_grace_and_is_never_a_success(server, waiting_stack):
    server.configure(stop_grace=0.1)
    server.hook("10-app", f"[ $COLLECTAGENT_REASON = retry ] && exit\ntrap 'exit 0' TERM\n{FAMILY}")
    agent = server.start()
    pid_in(server.path("hook"))
    agent.terminate()
    assert agent.wait(60) == 0
    assert (survivors(server), heard(waiting_stack)) == ([], [])
    server.once()
    assert (server.ran, heard(waiting_stack)) == (["10-app"] * 2, ["SUCCESS"])


def test_a_hook_may_restart_the_agents_own_service(server, waiting_stack):
    server.hook("10-restarts", "kill -TERM $PPID; sleep 0.1")
    server.hook("20-later")
    server.run()
    assert (server.ran, heard(waiting_stack)) == (["10-restarts"], [])
    server.once()
    assert (server.ran, heard(waiting_stack)) == (["10-restarts", "20-later"], ["SUCCESS"])


def test_a_hook_that_always_kills_the_agent_ends_in_failure(server, waiting_stack):
    server.configure(completion={"fail_after": 0}, polling_interval=600)
    server.hook("10-fatal", "kill -9 $PPID")
    for _ in range(5):
        server.run(expect=-signal.SIGKILL)
    server.launch()
    eventually(lambda: waiting_stack.signals)
    assert waiting_stack.signals[0].reason == "hook 10-fatal was interrupted 5 times in a row"


def test_a_hook_may_start_a_daemon_that_keeps_its_pipes(server, waiting_stack):
    daemon = f"({UNTIL_RELEASED} seq 100000 && touch outlived) & echo $! > daemon"
    server.hook("10-starts", IN_ROOT + daemon)
    try:
        server.once()
        server.once()
        assert heard(waiting_stack) == ["SUCCESS"]
        assert is_running(pid_in(server.path("daemon")))
    finally:
        server.write("/released", "")
    eventually(server.path("outlived").exists)


@pytest.mark.parametrize(
    "flood",
    ["dd if=/dev/zero bs=1M count=400", "yes | head -c 20000000"],
    ids=["one line", "lines"],
)
def test_a_hook_may_print_more_than_the_agent_may_hold(server, waiting_stack, flood):
    peak = 'grep VmHWM /proc/$PPID/status > "$COLLECTAGENT_ROOT/peak"'
    server.hook("10-floods", f"{flood}; {peak}; echo the last words; exit 1")
    log = server.once(expect=1).stderr
    assert waiting_stack.signals[0].reason.endswith("the last words")
    assert log.count("\n") < MOST_LINES + 10
    assert len(log) < 2**20
    assert int(server.path("peak").read_text().split()[1]) < 150_000  # kB


def test_binary_output_neither_forges_a_line_nor_drives_a_terminal(server):
    noise = server.write("/noise", bytes(range(256)) + b"\r\x1b[2Jforged\xc2\x9b\n")
    server.hook("10-binary", f"cat '{noise}'")
    log = server.once().stderr
    assert "forged" in log
    assert all("10-binary" in line for line in log.splitlines())
    assert not {"\x1b", "\x9b", "\0", "\r"} & set(log)


def test_a_hook_may_lack_its_first_line(server):
    server.write("/etc/collectagent/hooks.d/10-bare", "echo run by a shell\n", 0o755)
    assert "10-bare: run by a shell" in server.once().stderr


def test_a_hook_may_leave_anything_in_place_of_its_output(server, waiting_stack):
    for number, make in enumerate(["mkfifo", "mkdir", "ln -s /dev/zero", "rm -f"]):
        server.hook(f"{number}", f'rm "$COLLECTAGENT_OUTPUT"; {make} "$COLLECTAGENT_OUTPUT"')
    server.once()
    assert [(signal.success, signal.data) for signal in waiting_stack.signals] == [(True, "")]


def test_two_agents_never_overlap(server, waiting_stack):
    server.hook("10-blocks", f"{IN_ROOT}echo under way\n{UNTIL_RELEASED}")
    first = server.start("--once")
    eventually(lambda: "10-blocks: under way" in first.log(), "the hook's line, before it ends")
    assert "10-blocks" in server.run("status", expect=5).stdout
    server.once(timeout=0, expect=5)
    server.launch("--once")
    eventually(lambda: "waiting for another agent" in server.log())
    server.write("/released", "")
    assert (first.wait(60), server.wait()) == (0, 0)
    assert (server.ran, heard(waiting_stack)) == (["10-blocks"], ["SUCCESS"])


def test_a_clock_that_jumps_hastens_nothing(server, waiting_stack):
    server.configure(completion={"fail_after": "1h"})
    server.hook("10-fails", "sleep 0.1; exit 1", timeout="1h")
    server.launch(fault=("jump_clock", YEARS))
    eventually(lambda: len(server.ran) >= 3)
    assert heard(waiting_stack) == []
    assert "timed out" not in server.log()


def test_a_clock_that_jumps_delays_nothing(server, sandbox):
    server.configure(completion={"fail_after": 0.3})
    server.hook("10-fails", "exit 1")
    sandbox.metadata = {"completion-handle": sandbox.new_handle("token")}
    server.launch(fault=("jump_clock", YEARS))
    eventually(lambda: sandbox.signals and len(server.ran) >= 3)
    wait_for_polls(sandbox)
    assert heard(sandbox) == ["FAILURE"]
    assert lines(server.log(), "warning") == []


def test_the_service_keeps_no_descriptor_and_no_file_of_a_run(server, sandbox):
    server.hook("10-app", 'ls /proc/$PPID/fd | wc -l >> "$COLLECTAGENT_ROOT/open"')
    server.hook("20-odd", 'rm "$COLLECTAGENT_OUTPUT"; mkdir "$COLLECTAGENT_OUTPUT"')
    server.launch()
    for version in range(1, 9):
        sandbox.metadata = {"version": version}
        eventually(lambda v=version: any(c["new"] == v for _, _, cs in server.runs for c in cs))
    wait_for_polls(sandbox)
    counts = list(map(int, server.path("open").read_text().split()))
    assert min(counts[-3:]) <= max(counts[:3])
    assert os.listdir(server.state / "run") == []
