"""The foreground service and the daemon."""

import os
import signal
import socket
import uuid
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from collectagent.agent.run import serve
from collectagent.config.settings import Settings
from collectagent.system.control import Control
from tests.harness import PATIENCE, deployment, eventually, is_running, wait_for_polls


def test_it_is_silent_while_nothing_happens_and_stops_on_sigterm(server, sandbox):
    server.hook("10-app")
    agent = server.start()
    eventually(lambda: "succeeded" in agent.log())
    wait_for_polls(sandbox)
    quiet = agent.log(), (server.state / "state.json").stat().st_ino
    wait_for_polls(sandbox, 5)
    assert (agent.log(), (server.state / "state.json").stat().st_ino) == quiet
    assert sandbox.connections == 1
    agent.terminate()
    assert agent.wait() == 0


@pytest.fixture
def told(server):
    """A function that returns the next thing that the service tells systemd."""
    name = f"collectagent-test-{uuid.uuid4()}"
    server.env["NOTIFY_SOCKET"] = f"@{name}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(PATIENCE)
        yield lambda: manager.recv(200).decode()


def test_sighup_reloads_and_polls_now_and_a_bad_file_changes_nothing(server, sandbox, told):
    def finish_cycle():
        """An edit during a cycle counts as the hook's, and is read without any signal."""
        eventually(lambda: told() == "STATUS=nothing is due")

    slow = {"polling_interval": 3600, "min_polling_interval": 3600}
    server.configure(**slow)
    server.hook("10-app")
    agent = server.start()
    finish_cycle()
    server.configure(**slow, ignore=["noise"])
    sandbox.metadata = {"noise": 1, "a": 1}
    agent.send_signal(signal.SIGHUP)
    finish_cycle()

    server.configure(poling_interval=1)
    sandbox.metadata = {"noise": 2, "a": 2}
    agent.send_signal(signal.SIGHUP)
    finish_cycle()
    assert [[c["path"] for c in changes] for _, _, changes in server.runs[1:]] == [["a"], ["a"]]
    assert "did you mean polling_interval?; the earlier settings stay" in agent.log()


def test_it_waits_for_boot_data_that_is_not_there_yet(bare_server, sandbox):
    bare_server.configure()
    bare_server.hook("10-app")
    agent = bare_server.start()
    eventually(lambda: "no metadata to read" in agent.log())
    assert "no metadata to read" in bare_server.run("status", expect=2).stdout
    assert bare_server.runs == []
    bare_server.boot(sandbox.block())
    bare_server.run("status", "--wait", "--timeout", "50")
    assert bare_server.ran == ["10-app"]


def test_systemd_is_told_and_hooks_cannot_speak_for_the_agent(server, told):
    server.hook("10-app", '[ -z "$NOTIFY_SOCKET" ]')
    server.start()
    heard = [told() for _ in range(3)]
    assert heard == ["READY=1", "STATUS=running hook 10-app", "STATUS=nothing is due"]


def test_the_journal_gets_priorities_in_place_of_times(server, tmp_path):
    server.hook("10-app", "exit 3")
    with (tmp_path / "journal").open("w") as journal:
        found = os.fstat(journal.fileno())
        env = {**server.env, "JOURNAL_STREAM": f"{found.st_dev}:{found.st_ino}"}
        assert server.start("--once", env=env, stderr=journal).wait() == 1
    assert (tmp_path / "journal").read_text().splitlines() == [
        "<6>running hook 10-app (first)",
        "<3>hook 10-app exited with status 3",
    ]


@pytest.fixture
def pidfile(server):
    path = server.write("agent.pid", "1\n")  # As a crash leaves it.
    yield path
    if path.exists() and (pid := int(path.read_text())) != 1:
        os.kill(pid, signal.SIGKILL)


def test_the_daemon_detaches_once_and_cleans_up(server, pidfile):
    server.hook("10-app", "echo from the hook")
    server.run("--daemon", "--pidfile", "agent.pid", cwd=server.root)
    pid = int(pidfile.read_text())
    assert os.getsid(pid) != os.getsid(0)
    assert (
        f"already running as process {pid}"
        in server.run("--daemon", "--pidfile", pidfile, expect=2).stderr
    )
    server.run("status", "--wait")
    assert "10-app: from the hook" in (server.state / "log").read_text()
    os.kill(pid, signal.SIGTERM)
    eventually(lambda: not is_running(pid))
    assert not pidfile.exists()


@pytest.mark.parametrize("kind", ["hook", "deployment"])
def test_status_sees_that_the_daemon_is_running_a_step(server, sandbox, pidfile, kind):
    script = 'cd "$COLLECTAGENT_ROOT"; touch begun; until [ -e go ]; do sleep 0.02; done'
    if kind == "hook":
        server.hook("10-app", script)
    else:
        sandbox.metadata = {"deployments": [deployment(sandbox, "app", script)]}
    server.run("--daemon", "--pidfile", pidfile)
    eventually(server.path("begun").exists)
    assert [step["status"] for step in server.status()[f"{kind}s"]] == ["running"]
    server.write("go", "")
    server.run("status", "--wait")


def test_a_polled_block_that_would_strand_the_server_is_not_used(server, sandbox):
    server.hook("10-app")
    broken = sandbox.block("heat")
    broken["heat"]["password"] = "never-set"
    for number, block in enumerate([{"collectors": ["local"]}, broken, {"cfn": {"path": None}}]):
        sandbox.metadata = {"a": number, "os-collect-config": block}
        assert "block is not used" in server.once().stderr
    assert len(server.runs) == 3


def test_a_fault_of_its_own_is_reported_once_and_ends_nothing(caplog):
    control, cycles = Control(), []

    def cycle(poll):
        cycles.append(poll)
        control.stop_signal = signal.SIGTERM if len(cycles) == 3 else None
        raise KeyError("a bug")

    settings = Settings(polling_interval=0.001)
    agent = SimpleNamespace(control=control, settings=settings, cycle=cycle, metrics=Mock())
    assert (serve(agent), len(cycles)) == (0, 3)
    assert caplog.text.count("a fault in collectagent: KeyError") == 1


def test_a_stop_ends_the_wait_of_once_with_no_success(server, sandbox):
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    server.configure(polling_interval=60, min_polling_interval=60)
    server.hook("10-app", "exit 75")
    agent = server.start("--once")
    eventually(lambda: "waiting for" in agent.log())
    agent.terminate()
    assert (agent.wait(PATIENCE), sandbox.signals) == (128 + signal.SIGTERM, [])
