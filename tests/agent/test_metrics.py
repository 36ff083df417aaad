"""The metrics: what they say, and when their file is written."""

import json
import os
import re
import signal
import stat
import time

import pytest

from collectagent.agent import metrics
from collectagent.agent.cycle import Agent
from collectagent.agent.setup import Setup
from collectagent.compat.setup import DropInSetup
from collectagent.config.loader import Loader
from collectagent.core.facts import Facts
from collectagent.core.records import Pause
from collectagent.core.status import Line, Status
from collectagent.errors import Exit, StateError
from collectagent.system import host
from collectagent.system.control import Control
from collectagent.testing import Kit
from tests.harness import deployment, eventually
from tests.test_docs import PROJECT

EXPIRY, MADE = "report_expiry_timestamp_seconds", "report_timestamp_seconds"


def parsed(text):
    series = re.findall(r"^collectagent_(.*) (\S+)$", text, re.M)
    assert len(dict(series)) == len(series)
    return {key: float(value) for key, value in series}


def of(*items, drifted=(), **known):
    facts = Facts(host.now(), **known)
    found = metrics.samples(Status(lines=items, drifted=drifted), facts, service=True)
    return parsed(metrics.exposition(found).decode())


def step(name, status="done", at=1, trouble=Exit.OK):
    return Line("deployment", name, status, "a detail", at, trouble, {"seconds": 1.5})


def read(file):
    return parsed(file.read_text()) if file.exists() else {}


@pytest.fixture
def file(server):
    path = server.path("/collectagent.prom")
    server.configure(metrics_file=str(path))
    return path


@pytest.fixture
def agent(server, file, monkeypatch):
    monkeypatch.setenv("COLLECTAGENT_ROOT", str(server.root))
    agent = Agent(Setup(Loader()), Control())
    yield agent
    agent.server.close()


def test_each_part_of_a_report_has_its_metric():
    found = of(
        Line("rollback", "", "in force", trouble=Exit.HOOK_FAILED),
        Line("rollout", "web", "holding a slot"),
        Line("source", "cfn", "failing", at=1798285241.125, trouble=Exit.UNAVAILABLE),
        step("db", "pending", 7, Exit.HOOK_FAILED),
        Line("signal", "one", "pending", trouble=Exit.UNDELIVERED),
        Line("signal", "long ago", "refused"),
        drifted=["/etc/a", "/etc/b"],
        pause=Pause("why", 20, 10),
        time=1000,
    )
    assert found.pop(f'info{{version="{metrics.__version__}"}}')
    assert found == {
        "converged": 0,
        "drained": 0,
        'phase{phase="steady"}': 1,
        'trouble{kind="rollback",name="",status="in force"}': 1,
        MADE: 1000,
        EXPIRY: 1120,
        'source_up{source="cfn"}': 0,
        'source_last_answer_timestamp_seconds{source="cfn"}': 1798285241.125,
        'steps{kind="deployment",status="pending"}': 1,
        'step_status{kind="deployment",name="db",status="pending"}': 1,
        'step_failed{kind="deployment",name="db"}': 1,
        'step_duration_seconds{kind="deployment",name="db"}': 1.5,
        'step_timestamp_seconds{kind="deployment",name="db"}': 7,
        'signals_undelivered{status="pending"}': 2,
        'signals_undelivered{status="refused"}': 0,
        "drifted_files": 2,
        "paused": 1,
        "pause_start_timestamp_seconds": 10,
        "pause_end_timestamp_seconds": 20,
        "rolled_back": 1,
        'rollback_status{status="in force"}': 1,
        'rollout_status{group="web",status="holding a slot"}': 1,
    }


def test_of_500_deployments_the_failed_and_the_latest_are_named():
    done = [step(f"d{number}", at=number) for number in range(1, 500)]
    found = of(*done, step("d499", "failed", 0, Exit.HOOK_FAILED))
    assert len(found) < 4 * metrics.MOST_NAMED + 20
    assert found['steps{kind="deployment",status="done"}'] == 499
    assert found['step_failed{kind="deployment",name="d499"}'] == 1
    assert found['step_failed{kind="deployment",name="d498"}'] == 0


def test_the_manual_and_the_alerts_name_only_real_metrics():
    table = (PROJECT / "docs/operating.md").read_text().split("## Metrics")[1].split("## ")[0]
    cells = re.findall(r"^\| (`[^|]*)\|", table, re.M)
    assert set(re.findall(r"\w+", " ".join(cells))) == set(metrics.HELP)
    alerts = (PROJECT / "etc/alerts.yaml").read_text()
    assert set(re.findall(r"collectagent_(\w+)", alerts)) <= set(metrics.HELP)


def test_the_file_and_status_agree_and_tell_no_secret(server, sandbox, file):
    failing = deployment(sandbox, 'a"\\\nb hunter2!', "#!/bin/sh\necho last-words; exit 3")
    sandbox.metadata = {"password": "hunter2!", "deployments": [failing]}
    server.once("--dry-run", expect=None)
    assert not file.exists()
    server.once(expect=1, umask=0o077)
    written, printed = read(file), parsed(server.run("status", "--prometheus").stdout)
    assert written.pop(MADE) <= printed.pop(MADE)
    assert written == printed
    assert written[r'step_failed{kind="deployment",name="a\"\\\\nb ***"}'] == 1
    assert (written["converged"], EXPIRY in written) == (0, False)
    assert not re.search("hunter2|last-words", file.read_text())
    assert stat.S_IMODE(file.stat().st_mode) == 0o644


def test_an_idle_poll_writes_it_only_when_it_is_old_or_gone(agent, file, monkeypatch):
    agent.cycle()
    monkeypatch.setattr(os, "fsync", lambda _: pytest.fail("it synced"))
    first = read(file)
    agent.cycle()
    assert read(file) == first
    file.unlink()
    agent.cycle()
    assert (second := read(file))[MADE] > first[MADE]
    clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + metrics.REFRESH_EVERY)
    agent.cycle()
    assert read(file)[EXPIRY] > second[EXPIRY]


def test_a_cycle_that_ends_in_an_error_is_not_converged(server, agent, file):
    agent.cycle()
    assert read(file)["converged"] == 1
    state = server.state / "state.json"
    sound = state.read_text()
    state.write_text(json.dumps({"format": 99}))
    with pytest.raises(StateError):
        agent.cycle()
    assert read(file)['trouble{kind="agent",name="",status="is unable to go on"}'] == 2
    state.write_text(sound)
    agent.cycle()
    assert read(file)["converged"] == 1


def test_a_file_that_cannot_be_written_stops_nothing(server, agent, file, caplog, monkeypatch):
    monkeypatch.setattr("collectagent.system.log.log.propagate", True)
    agent.cycle()
    elsewhere = server.path("/missing/collectagent.prom")
    server.configure(metrics_file=str(elsewhere))
    agent.reload()
    for _ in range(2):
        agent.cycle()
        assert agent.status.exit == 0
    [warning] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warning == f"cannot write metrics_file {elsewhere}: No such file or directory"
    assert not file.exists()
    elsewhere.parent.mkdir()
    agent.cycle()
    assert read(elsewhere)["converged"] == 1


def test_it_follows_the_service_through_a_long_step_a_stop_and_a_kill(server, sandbox, file):
    service = server.start()
    eventually(lambda: read(file).get("converged"))
    script = f"#!/bin/sh\nuntil [ -e {server.root}/go ]; do sleep 0.1; done"
    sandbox.metadata = {"deployments": [deployment(sandbox, "long", script)]}
    eventually(lambda: 'trouble{kind="deployment",name="long",status="running"}' in read(file))
    server.write("go", "")
    eventually(lambda: read(file)["converged"])
    service.terminate()
    assert service.wait() == 0
    stopped = 'trouble{kind="agent",name="",status="has stopped"}'
    assert (read(file)["converged"], read(file)[stopped]) == (0, 3)

    service = server.start()
    eventually(lambda: read(file)["converged"])
    service.send_signal(signal.SIGKILL)
    service.wait()
    printed = parsed(server.run("status", "--prometheus").stdout)
    last_poll = printed['source_last_answer_timestamp_seconds{source="cfn"}']
    assert (printed[stopped], printed[EXPIRY]) == (3, pytest.approx(last_poll + 60.2, abs=0.01))


def test_the_kit_and_a_drop_in_write_none(agent, file):
    with Kit() as kit:
        kit.configure(metrics_file=file)
        kit.run({"a": 1})
    drop_in = Agent(DropInSetup(Loader()), Control())
    drop_in.cycle()
    assert drop_in.status.exit == 0
    drop_in.server.close()
    assert not file.exists()
