"""Twenty real agents that take turns on real etcd, and larger groups on a virtual clock."""

import contextlib
import os
import random
import signal
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

from bench.table import Table, spread
from collectagent.agent.cycle import Agent
from collectagent.agent.schedule import Pace, Schedule
from collectagent.agent.setup import Setup
from collectagent.config.loader import Loader
from collectagent.config.settings import Rollout, defaults
from collectagent.core import group as rules
from collectagent.core.facts import Policy
from collectagent.rollout.lock import amend
from collectagent.rollout.stores import open_lock
from collectagent.system.control import Control
from tests.fakes import Sandbox
from tests.harness import Server, eventually
from tests.interop.etcd import Cluster
from tests.rollout.relay import Relay
from tests.simulator import fleet as simulator
from tests.simulator.stack import Update

_SERVERS = 20
_IDLE_POLLS = 8  # For each server, by when it has slowed to `polling_interval`.
_LONE_TURNS = 9
_WARM_UP, _WINDOW = 300, 600
_RESTART = 5  # Seconds, of each simulated server's work.
_HOOK = """#!/bin/sh
# collectagent-watch: web
date +%s.%N >> "$COLLECTAGENT_ROOT/starts"
cd "$COLLECTAGENT_ROOT"
cp "$COLLECTAGENT_METADATA" applied
grep -q broken applied && touch reached
while [ -e ../hold ]; do sleep 0.05; done
"""
_CHECK = '#!/bin/sh\n! grep -q broken "$COLLECTAGENT_ROOT/applied"\n'


class Fleet(contextlib.ExitStack):
    """With the default polling. Without `at_once` it has no `rollout`."""

    def __init__(self, etcd, size, at_once, **settings):
        super().__init__()
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.sandbox = self.enter_context(Sandbox({"web": "first"}))
        self.relay = self.enter_context(Relay(etcd.url))
        self.relay.on_write = self._note_write
        self._releases = []  # When each was committed.
        self.rollout = {"etcd": [self.relay.url], "group": self._directory.name, "at_once": at_once}
        settings = {
            "polling_interval": defaults().polling_interval,
            "min_polling_interval": defaults().min_polling_interval,
            "on_failure": "rollback",
            "health": {"within": 0.1, "watch_for": 0},
            **({"rollout": self.rollout} if at_once else {}),
            **settings,
        }
        self._agents = []
        self.servers = [Server(self._directory / f"{n}", f"server-{n}") for n in range(size)]
        for server in self.servers:
            self.callback(server.close)
            server.boot(self.sandbox.block())
            server.configure(**settings)
            server.write("/etc/collectagent/hooks.d/20-web", _HOOK, 0o755)
            server.write("/etc/collectagent/health.d/up", _CHECK, 0o755)

    def start(self):
        self.publish("first")
        self._agents = [server.start() for server in self.servers]
        self.await_signals(len(self.servers))

    def publish(self, value):
        self.sandbox.signals.clear()
        self.sandbox.metadata = {"web": value, "completion-handle": self.sandbox.new_handle()}

    def await_signals(self, count):
        eventually(lambda: len(self.sandbox.signals) >= count, "the signals", 180)

    def handovers(self, value, *, hurry=False, linger=0):
        """Seconds from each release to the next server's hook, with all the others waiting."""
        (hold := self._directory / "hold").touch()
        waits = self._times_said("waiting for a slot")
        self.publish(value)
        if hurry:
            self._hurry()
        self._await_all(len(self.servers) - 1, "waiting for a slot", waits)
        time.sleep(linger)
        hold.unlink()
        self.await_signals(len(self.servers))
        starts = sorted(float(s.path("starts").read_text().split()[-1]) for s in self.servers)
        return [start - max(at for at in self._releases if at < start) for start in starts[1:]]

    def reach_of_a_bad_change(self):
        changes = self._times_said("changed: web")
        self.publish("broken")
        self._hurry()
        self._await_all(len(self.servers), "changed: web", changes)
        self.await_signals(self.rollout["at_once"] or len(self.servers))
        time.sleep(5)  # For any other server to go ahead, if it would.
        return sum(server.path("reached").exists() for server in self.servers)

    def _hurry(self):
        for agent in self._agents:
            agent.send_signal(signal.SIGHUP)

    def _times_said(self, words):
        return [agent.log().count(words) for agent in self._agents]

    def _await_all(self, count, words, before):
        def enough():
            return sum(now > then for now, then in zip(self._times_said(words), before)) >= count

        eventually(enough, words, 180, pause=0.1)

    def _note_write(self, deliver):
        reply = deliver()
        if b"response_delete_range" in reply.body:
            self._releases.append(time.time())
        return reply


class Cycle(NamedTuple):
    """One of a real agent's, and what it cost."""

    pace: Pace
    heat: int
    etcd: int
    seconds: float


def run():
    table = Table("", "Measured", "Target")
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory), 3) as etcd:
        _reach(table, etcd)
        _turns(table, etcd)
        _waiting(table, etcd)
    return table


def _reach(table, etcd):
    for at_once in (None, 1, 3):
        with Fleet(etcd, _SERVERS, at_once) as fleet:
            fleet.start()
            reached = fleet.reach_of_a_bad_change()
        name = f"Of {_SERVERS} servers, a bad change reaches"
        if at_once:
            name += f", with `at_once: {at_once}`"
            table.judge(name, reached, target=at_once, met=reached == at_once)
        else:
            table.add(f"{name}, without `rollout`", reached, "")


def _turns(table, etcd):
    with Fleet(etcd, _SERVERS, 1) as fleet:
        fleet.start()
        at_boot = len(fleet.relay.paths)  # A first boot reads the group's verdicts.
        polls = len(fleet.sandbox.requests) + _SERVERS * _IDLE_POLLS
        eventually(lambda: len(fleet.sandbox.requests) >= polls, "idle polls", 300, pause=0.5)
        asked = len(fleet.relay.paths) - at_boot
        name = f"Requests to etcd in {_SERVERS * _IDLE_POLLS} idle polls"
        table.judge(name, asked, target="none", met=not asked)
        many = fleet.handovers("second")
    chance, lone = random.Random(1), []
    # Without the fast polls that follow a change, at each of which it would ask etcd once more.
    with Fleet(etcd, 2, 1, min_polling_interval=defaults().polling_interval) as pair:
        pair.start()
        for turn in range(_LONE_TURNS):
            lone += pair.handovers(f"turn {turn}", hurry=True, linger=chance.uniform(0, 2))
    for name, seconds in ((f"in a group of {_SERVERS}", many), ("with one server waiting", lone)):
        name = f"From a release to the next server's hook, {name}"
        table.judge(name, spread(seconds, "s"), target="under 1 s", met=median(seconds) < 1)


def _waiting(table, etcd):
    idle, poll, look = _real_cycles(etcd)
    (idle_heat, _), (heat, _) = _rates(1000, idle, idle), _rates(1000, poll, look)
    name, rates = "Requests to Heat from 1,000 servers", f"{heat:.1f}/s halted"
    met = heat <= 1.02 * idle_heat  # The pauses are random.
    table.judge(name, f"{rates}, {idle_heat:.1f}/s idle", target="no higher", met=met)


def halted_rates(etcd, servers):
    """Requests in a second to Heat and to etcd, from servers behind a holder that has failed."""
    return _rates(servers, *_real_cycles(etcd)[1:])


def _real_cycles(etcd):
    """An idle one, and a halted server's with a poll and without."""
    with Fleet(etcd, 1, 1) as fleet, mock.patch.dict(os.environ, fleet.servers[0].env):
        agent = Agent(Setup(Loader(None, {})), Control())
        fleet.callback(agent.server.close)

        def cycle(*, poll=True):
            heat, asked = len(fleet.sandbox.requests), len(fleet.relay.paths)
            started, pace = time.process_time(), agent.cycle(poll=poll)
            costs = len(fleet.sandbox.requests) - heat, len(fleet.relay.paths) - asked
            return Cycle(pace, *costs, time.process_time() - started)

        cycle()
        idle = cycle()
        group = Rollout(fleet.rollout["group"], etcd=(etcd.url,))
        claim = rules.Claim("another", "keep", doing="it has failed", failed=True)
        with contextlib.closing(open_lock(agent.settings, group, None)) as lock:
            amend(lock, lambda record, _raced: rules.amended(record, claim, time.time()))
        fleet.publish("second")
        cycle()
        halted = cycle(), cycle(poll=False)
        assert halted[0].etcd and agent.status.phase.value == "waiting"
        return idle, *halted


def _rates(servers, with_poll, without):
    """Requests in a second to Heat and to etcd, from the service's loop on a virtual clock."""
    chance, settings, heat, etcd = random.Random(1), defaults(), 0, 0
    for _ in range(servers):
        schedule, now, polls = Schedule(chance), chance.uniform(0, settings.polling_interval), True
        while now < _WARM_UP + _WINDOW:
            cycle = with_poll if polls else without
            if now >= _WARM_UP:
                heat, etcd = heat + cycle.heat, etcd + cycle.etcd
            pause, polls = schedule.next(cycle.pace, settings)
            now += cycle.seconds + pause
    return heat / _WINDOW, etcd / _WINDOW


def simulated(servers):
    """Seconds from an update to its last SUCCESS with `at_once: 1`, and those of all its work.

    The product's loop runs on the simulator's servers, with the default settings. The work is
    every step's run, a slow restart among them, and the canary's watch.
    """
    settings, spent, run_step = defaults(), [], simulator.Server.run

    def timed(server, state, task, before_writing):
        started = server.time
        server.time += _RESTART * (task.step.name == "50-restart")
        ending = run_step(server, state, task, before_writing)
        spent.append((server.time - started) * (not state.watch))
        return ending

    with (
        mock.patch.object(simulator, "SETTINGS", settings),
        mock.patch.object(simulator.Server, "run", timed),
    ):
        fleet = _plain_fleet(servers, settings)
        fleet.run(2 * settings.health.watch_for)
        spent.clear()
        started, update = fleet.now, Update(1, 1)
        fleet.updates.append(update)
        fleet.published[update.snapshot] = update
        for agent in fleet.agents:
            agent.server.seen = 1
            agent.wake(fleet.chance.uniform(0, settings.polling_interval))
        pages = [fleet.books.pages[server] for server in fleet.servers]
        while not all(update.snapshot in page.heard for page in pages):
            fleet.run(1)
    assert all(page.heard[update.snapshot].success for page in pages)
    return fleet.now - started, sum(spent) + settings.health.watch_for


def _plain_fleet(servers, settings):
    """Services with a drain hook and a health check, in one group, that meet no fault."""
    group = {"group": "web", "etcd": ["e"], "s3": "", "at_once": 1}
    group["fail_after"] = settings.rollout.fail_after
    steps = {"has_checks": True, "has_init": False, "drains": ("10-drain",)}
    return simulator.Fleet(1, size=servers, once=False, policy=Policy(), group=group, **steps)
