"""State and history stay bounded, however long the agent lives."""

import os

import pytest

from collectagent.agent.cycle import Agent
from collectagent.agent.setup import Setup
from collectagent.config.loader import Loader
from collectagent.core import runs
from collectagent.errors import ConfigError
from collectagent.state import history, store
from collectagent.system.control import Control
from tests.harness import deployment
from tests.promises.looks import contents, files_in


@pytest.fixture
def agent(server, monkeypatch):
    """In process, with small bounds, so that a long life takes a few cycles."""
    monkeypatch.setenv("COLLECTAGENT_ROOT", str(server.root))
    monkeypatch.setattr(history, "MOST_EVENTS", 4)
    monkeypatch.setattr(runs, "MOST_ATTEMPTED", 3)
    monkeypatch.setattr(store, "_MOST_UNLISTED_MARKERS", 3)
    agent = Agent(Setup(Loader()), Control())
    yield agent
    agent.server.close()


def growth(server, step):
    """In files and in bytes, from the tenth step to the twentieth."""
    sizes = []
    for number in range(100, 120):
        step(number)
        found = contents(server.state)
        sizes.append((len(found), sum(map(len, found.values()))))
    assert sizes[9][0] > 3
    return sizes[19][0] - sizes[9][0], sizes[19][1] - sizes[9][1]


@pytest.mark.parametrize("body", ["exit 0", "exit 1"])
def test_changes_handles_and_deployments_leave_nothing_that_piles_up(server, sandbox, agent, body):
    server.hook("10-app", body)

    def update(number):
        entry = deployment(sandbox, f"d{number}", "echo 1 > $heat_outputs_path.a", outputs=["a"])
        handle = sandbox.new_handle()
        sandbox.metadata = {"version": number, "completion-handle": handle, "deployments": [entry]}
        agent.cycle()

    files, size = growth(server, update)
    assert (files, size < 200) == (0, True)
    assert len(server.ran) == 20


def test_nothing_piles_up_while_another_source_has_never_answered(server, sandbox, agent):
    sandbox.metadata = None

    def update(number):
        server.write("/var/lib/os-collect-config/local-data/site", f'{{"version": {number}}}')
        assert agent.cycle().failed_poll

    assert growth(server, update)[0] == 0


def test_nothing_piles_up_while_every_cycle_ends_in_an_error(server, sandbox, agent):
    server.write("/etc/collectagent/hooks.d", "not a directory")

    def update(number):
        sandbox.metadata = {"version": number}
        with pytest.raises(ConfigError):
            agent.cycle()

    assert growth(server, update)[0] == 0


def test_damaged_files_do_not_pile_up(server, sandbox, agent):
    for number in range(30):
        server.write(f"/var/lib/collectagent/outbox/{number}.json", "")
    agent.cycle()
    assert len(os.listdir(server.state / "damaged")) == 20


def test_the_history_of_a_huge_change_is_small(server, sandbox, agent):
    sandbox.metadata = {f"name{number}": "x" * 1000 for number in range(1000)}
    agent.cycle()
    assert sum(map(len, contents(server.state / "history").values())) < 100_000


def test_an_idle_poll_writes_nothing(server, sandbox, agent):
    server.hook("10-app")
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}

    def versions():
        agent.cycle()
        found = (path for path in files_in(server.state) if path.name != "polled")
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in found}

    assert versions() == versions() == versions()
