"""One seed's fleet: its servers and settings, its updates and faults, and the passing of time."""

import math
import random
from collections import Counter

from collectagent.agent.loop import Loop
from collectagent.agent.schedule import Pace, Schedule
from collectagent.config.settings import Settings
from collectagent.core import group as rules
from collectagent.core.facts import Mode, Policy
from collectagent.core.phases import Phase
from collectagent.core.records import Pause
from tests.simulator import mishaps
from tests.simulator.books import STRANGER, Books, promise
from tests.simulator.lock import Network
from tests.simulator.server import CONF, SHIPPED, STATIC, Killed, Server
from tests.simulator.stack import BAD, Update

SETTINGS = Settings(polling_interval=5, min_polling_interval=5)
SILENCE = 40  # The group's `fail_after`.
_SIZES = (2,) * 120 + (3,) * 60 + (4,) * 12 + (5, 5, 5, 6, 6, 8, 12, 20)
_MOST_TURNS_IN_A_CYCLE = 150
_ONCE_TIMEOUT = 20


class WatchedLoop(Loop):
    def _decide(self):
        decision = super()._decide()
        self.machine.fleet.decided(self.machine, decision)
        return decision

    def _perform(self, action):
        """A decision counts once it is stored, which is its first action."""
        again = super()._perform(action)
        if action is self.decision.actions[0]:
            self.machine.books.decided(self.machine, self.decision)
        return again


class Agent:
    """One server's agent over its life: a service, or `--once` again and again."""

    def __init__(self, server, *, once):
        self.server, self.once = server, once
        self.next_at, self.turns, self.poll = server.time, 0, True
        self.schedule = Schedule(server.fleet.chance)
        self.is_dead = self.is_busy = False
        self.order = None  # The mode of a command that is to run in its place, once.

    def wake(self, delay):
        if self.next_at == math.inf and not self.is_dead:
            self.next_at, self.poll = max(self.server.time, self.server.fleet.now) + delay, True

    def step(self):
        server, fleet = self.server, self.server.fleet
        server.time, self.is_busy = max(server.time, fleet.now), True
        try:
            pause = self._turn()
        except Killed:
            server.note("its agent is killed")
            pause = self.stop()
        if server.wants_reboot and not self.turns:
            server.reboot_now(power_cut=False)
            pause = self.stop()
        self.next_at, self.is_busy = server.time + pause, False

    def stop(self):
        self.server.loop, self.server.is_connected, self.turns, self.poll = None, False, 0, True
        self.server.is_stopping = False
        return 0.5

    def _turn(self):
        server, fleet = self.server, self.server.fleet
        if not self.turns:
            if not server.loop:
                mode, self.order = self.order or Mode(once=self.once), None
                server.loop, server.process = WatchedLoop(server, mode), str(server.time)
                if fleet.chance.random() < 0.2:
                    server.disk.reread()
            self.poll = server.loop.open(poll=self.poll)
        loop, self.turns = server.loop, self.turns + 1
        promise(self.turns < _MOST_TURNS_IN_A_CYCLE, "a cycle does not end")
        again = loop.turn()
        if again:
            return 0.01
        loop.close()
        self.turns = 0
        return self.stop() if server.is_stopping else self._pause(loop.decision, loop.state)

    def _pause(self, decision, state):
        status, failed = decision.status, not state.is_fresh
        promise(decision.look_in > 0, "an agent with nothing to do does not pause")
        is_done = not (status.is_checking or status.waiting_for)
        pace = Pace(failed, wake_in=decision.wake_in, look_in=decision.look_in, polled=self.poll)
        pause, self.poll = self.schedule.next(pace, SETTINGS)
        is_at_rest = is_done and not failed and min(pace.wake_in, pace.look_in) == math.inf
        is_at_rest = is_at_rest and not any(a.error for a in self.server.loop.facts.asked.values())
        is_at_rest = (
            is_at_rest and state.snapshot == self.server.fleet.updates[self.server.seen].snapshot
        )
        is_late = self.server.time - float(self.server.process) > _ONCE_TIMEOUT
        if self.server.loop.mode.once and (is_done or (is_late and not status.is_checking)):
            is_at_rest = self.once and is_at_rest and (not status.exit or status.final)
            self.stop()
            pause = max(pause, 5)
        return math.inf if is_at_rest else pause  # Polls that could bring nothing are left out.


class Fleet:
    def __init__(self, seed, reached=None, *, size=None, **chosen):
        """What is `chosen` takes the place of the seed's choice, for a story told by hand."""
        self.chance = chance = random.Random(seed)
        self.now, self.trace, self.reached = 0.0, [], Counter() if reached is None else reached
        self.books, self.lock = Books(self), Network(self)
        self.updates, self.published = [Update()], {Update().snapshot: Update()}
        self.has_checks, self.has_init = chance.random() < 0.92, chance.random() < 0.2
        self.drains = chance.choice([(), ("10-drain",), ("10-drain",), ("10-drain", "15-drain")])
        on_failure = chance.choice(["", "", "", "rollback", "retry"])
        self.policy = Policy(5, 1, chance.choice([0, 2]), on_failure, "report", 1, 0, 3)
        at_once = chance.choice([1, 1, 2, 4])
        group = {"group": "web", "etcd": ["e"], "s3": "", "at_once": at_once, "fail_after": SILENCE}
        self.group = group if chance.random() < 0.85 else None
        self.risk = 0.0  # Of a fault at each effect.
        self.is_cloud_down = self.has_had_trouble = self.has_had_silence = False
        self.agents, self.named, self.verdicts_at_birth, self.timers = [], {}, {}, []
        self._ambushes, self._target = [], None
        self._plot = None if seed % 8 else _PLOTS[seed // 8 % len(_PLOTS)]
        self._faults = _FAULTS if seed % 4 else _FAULTS + mishaps.ALL * 4
        self.once = chance.random() < 0.25
        vars(self).update(chosen)
        for _ in range(size or (chance.choice(_SIZES) if self.group else 2)):
            self.add_server()
        self.odd_one = self.agents[-1].server

    @property
    def servers(self):
        return [agent.server for agent in self.agents]

    @property
    def rolls_back(self):
        return (self.policy.on_failure or "rollback" * self.has_checks) == "rollback"

    def note(self, text):
        self.trace.append((self.now, "fleet", text))

    def story(self):
        settings = f"{self.policy}\ngroup {self.group}, drains {self.drains}, once {self.once}"
        return "\n".join([settings, *(f"{t:8.2f} {who:6} {text}" for t, who, text in self.trace)])

    # The course of one fleet.

    def live(self):
        chance = self.chance
        self.run(60)
        if self._plot:
            self._follow(*self._plot)
        risk = chance.choice([0, 0.004, 0.015])
        for _ in range(0 if self._plot else chance.choice([1, 1, 2])):
            self.risk, update = risk, self._next_update()
            self.publish(update)
            for _ in range(chance.choice([0, 1, 1, 2, 3])):
                self.at(chance.expovariate(0.3), chance.choice(self._faults))
            self._ambushes = [self._ambush() for _ in range(chance.choice([0, 1, 1, 2]))]
            is_patient = chance.random() < 0.3
            self.run(SILENCE * 2 if is_patient else chance.uniform(0.5, 15))
            if is_patient and not (self.has_had_trouble or risk) and self.rolls_back:
                self._everybody_has_answered(update)
        self._converge()

    def _follow(self, flaw, phase, fault):
        for number, ambushes in enumerate([[], [(phase, fault)]], 1):
            self.publish(Update(number, number, flaw * (number > 1 and self._is_caught(flaw))))
            self._ambushes = ambushes
            self.run(10 + 5 * len(self.agents))

    def _next_update(self):
        chance, last = self.chance, self.updates[-1]
        new = last._replace(number=last.number + 1, script="")
        kind = chance.choice(
            ["bad"] * 8 + ["good"] * 3 + ["ignored", "unwatched", "again", "script"]
        )
        if kind == "bad":
            flaws = [flaw for flaw in BAD if self._is_caught(flaw)]
            return new._replace(web=new.number, flaw=chance.choice(flaws))
        if kind == "good":
            return new._replace(web=new.number, flaw="")
        if kind == "ignored" and self.has_checks:
            return new._replace(ignored="bad")
        if kind == "script":
            return new._replace(script=chance.choice(["harmless", "breaks", "reboots"]))
        return new._replace(unwatched=new.unwatched + (kind == "unwatched"))

    def _is_caught(self, flaw):
        """A flaw that nothing here would notice or undo proves nothing."""
        if flaw in ("cuts", "ships"):
            return self.rolls_back and (flaw == "cuts" or self.has_init)
        return self.has_checks or flaw in ("refused", "hook fails", "kills")

    def publish(self, update):
        self.note(f"the stack publishes {update}")
        self.updates.append(update)
        self.published[update.snapshot] = update
        for agent in self.agents:
            self.at(self.chance.choice([0, 0, 0, 3, 8]), Fleet._show, agent, len(self.updates) - 1)

    def _show(self, agent, number):
        agent.server.seen = max(agent.server.seen, number)
        agent.wake(self.chance.uniform(0, 2))

    def _everybody_has_answered(self, update):
        self.run(SILENCE * len(self.agents))
        for server in self.servers:
            is_heard = update.snapshot in self.books.pages[server].heard
            promise(is_heard, f"{server.name} has let the stack time out in silence")

    def _converge(self):
        """The faults stop, an operator mends what only a person can, and the stack is put right."""
        self.note("the faults stop")
        self.risk, self.is_cloud_down, self._ambushes = 0, False, []
        self.lock.come_back()
        self.timers = [timer for timer in self.timers if timer[1] is Fleet._show]
        self.lock.deliver_late_requests()
        if STRANGER in self.lock.record["holders"]:
            self._as_stranger("free")
        last = self.updates[-1]
        final = Update(last.number + 1, 99)
        is_broken = any(s.is_broken or not s.template for s in self.servers)
        is_broken |= any(update.script == "breaks" for update in self.updates)  # It may yet run.
        if self.chance.random() < 0.4 and not (is_broken or self.has_had_trouble):
            final = final._replace(web=0)  # The stack's own rollback.
        for agent in self.agents:
            self._mend(agent)
        self.publish(final)
        for agent in self.agents:  # No first boot is to begin on a bad version from now on.
            if not self.books.pages[agent.server].is_built:
                agent.server.seen, agent.poll = len(self.updates) - 1, True
        self.run(100 + 30 * len(self.agents))
        self._has_converged(final)
        runs, agent = self.books.runs_in_all, self.chance.choice(self.agents)
        agent.stop()
        agent.wake(1)
        self.run(20)
        promise(self.books.runs_in_all == runs, "a restart of an idle agent ran a step")

    def _mend(self, agent):
        server = agent.server
        server.pause, server.troubles, server.has_its_drains, server.spoilt = None, {}, True, ""
        agent.order = None if agent.order and agent.order.force else agent.order
        if server.template in ("bad", None):
            server.template = "mended"
        if server.first_flaw:  # A first boot has nothing to go back to.
            server.disk.write_durably(SHIPPED, None)
            server.has_a_console = True
        if agent.is_dead:
            agent.is_dead = False
            server.reboot_now(power_cut=True)
        agent.wake(0.1)

    def _has_converged(self, final):
        for server in self.servers:
            signal = self.books.pages[server].heard.get(final.snapshot)
            promise(signal and signal.success, f"{server.name} has not converged")
            is_whole = server.serving == server.rendered(final)[CONF] and server.is_in_pool
            promise(is_whole, f"{server.name} has not converged, though it says so")
            promise(server.disk.state.phase in (Phase.STEADY, Phase.WATCHING), "it is not at rest")
        promise(not self.lock.record["holders"], "a slot has been left taken")

    # Time.

    def at(self, delay, action, *arguments):
        self.timers.append((self.now + delay, action, arguments))

    def run(self, seconds):
        end = self.now + seconds
        while self._next_event(end):
            pass
        self.now = max(self.now, end)

    def run_others(self, server, turns=math.inf):
        """While one server is in the middle of a step, or between a read and its write."""
        while turns and self._next_event(
            server.time + (2 if turns < math.inf else 0), timers=False
        ):
            turns -= 1

    def _next_event(self, end, *, timers=True):
        idle = (agent for agent in self.agents if not agent.is_busy)
        agent = min(idle, key=lambda each: each.next_at, default=None)
        timer = min(self.timers, key=lambda each: each[0], default=None) if timers else None
        soonest = min(agent.next_at if agent else math.inf, timer[0] if timer else math.inf)
        if soonest > end:
            return False
        self.now = max(self.now, soonest)
        if timer and timer[0] == soonest:
            self.timers.remove(timer)
            timer[1](self, *timer[2])
        else:
            agent.step()
        return True

    def decided(self, server, decision):
        if decision.moves:
            self.reached.update(decision.moves)
            server.note(f"is {decision.state.phase.value}")
        if self._ambushes and self._ambushes[0][0] is decision.state.phase:
            self.at(server.time - self.now, Fleet._strike, server, self._ambushes.pop(0)[1])

    def lock_has_changed(self, before, after):
        self.books.lock_has_changed(before, after)
        if (
            before["holders"].keys() != after["holders"].keys()
            or before["memory"] != after["memory"]
        ):
            self.note(f"the lock: {sorted(after['holders'])}, {after['memory'].get('verdicts')}")
            for agent in self.agents:
                if agent.server.disk.state and agent.server.disk.state.slots:
                    agent.wake(self.chance.uniform(0, 5))

    # Faults.

    def hazard(self, server):
        """Before and after every effect, the agent may be killed, or the server go down."""
        if self.risk and self.chance.random() < self.risk:
            if how := self.chance.choice(["", "", "a reboot", "a power cut"]):
                server.note(f"goes down by {how}")
                server.reboot_now(power_cut=how == "a power cut")
                self.books.pages[server].ran_on.clear()
            raise Killed

    def fate(self, fates):
        if self.lock.late and self.chance.random() < 0.3:
            self.lock.deliver_late_requests()
        return self.risk and self.chance.random() < 8 * self.risk and self.chance.choice(fates)

    def _ambush(self):
        """Most phases are too short to be hit by chance, so a fault lies in wait for one."""
        faults = (*self._faults, *_WITHIN_A_PHASE * 3)
        return self.chance.choice(list(Phase)), self.chance.choice(faults)

    def _strike(self, server, fault):
        self._target = next(agent for agent in self.agents if agent.server is server)
        fault(self)
        self._target = None

    def victim(self, why=""):
        """Faults are likeliest where a change is under way."""
        busy = [a for a in self.agents if self.books.pages[a.server].trying and not a.is_dead]
        agent = self.chance.choice(busy if busy and self.chance.random() < 0.5 else self.agents)
        agent = self._target or agent
        agent.server.time = max(agent.server.time, self.now)
        if why:
            self.note(f"{agent.server.name}: {why}")
            self.books.excuse(agent.server, why)
            self.has_had_trouble = True
        agent.wake(self.chance.uniform(0, 2))
        return agent

    def restart_agent(self, agent):
        if not agent.is_dead:
            agent.next_at = agent.server.time + agent.stop()

    def add_server(self):
        server = Server(f"s{len(self.agents)}", self)
        self.agents.append(Agent(server, once=self.once))
        self.named[server.name] = server
        verdicts = rules.Group.of(self.lock.record).verdicts
        self.verdicts_at_birth[server] = {verdict.version for verdict in verdicts}
        if len(self.updates) > 1:
            self.note(f"{server.name} is added")
            self.books.excuse(server, "it was added during an update")
            self.has_had_trouble = True

    def _reboot(self):
        agent = self.victim()
        self.note(f"{agent.server.name} reboots")
        agent.server.reboot_now(power_cut=self.chance.random() < 0.5)
        self.books.pages[agent.server].ran_on.clear()
        if self.chance.random() < 0.5:
            self.has_had_trouble = True
            agent.server.troubles["hook 20-mount"] = [self.chance.choice(["not ready", "failed"])]
        self.restart_agent(agent)

    def _cloud_outage(self):
        self.note("the cloud goes down")
        self.is_cloud_down = self.has_had_trouble = True
        self.at(self.chance.uniform(1, 25), setattr, "is_cloud_down", False)

    def _lock_outage(self):
        self.note("the lock goes down")
        self.lock.is_down = self.has_had_trouble = True
        self.at(self.chance.uniform(1, 15), lambda fleet: fleet.lock.come_back())

    def _lose_the_record(self):
        self.note("the lock's record is deleted")
        self.books.is_lock_tampered = self.has_had_trouble = True
        self.lock.store.delete()
        self.lock.record = self.lock.store.read().record
        for agent in self.agents:
            agent.wake(1)

    def _release(self):
        name, seen = self.victim("released").server.name, self.lock.store.read()
        if record := rules.released(seen.record, name):
            self.books.is_lock_tampered = True
            self.lock.write(seen, record)

    def _take_its_slot(self):
        """An operator releases a holder, and a server of another stack is quicker than it."""
        self._release()
        if self.group and not self.lock.record["holders"]:
            self._as_stranger("keep")
            self.at(self.chance.uniform(1, 10), Fleet._as_stranger, "free")

    def _as_stranger(self, kind):
        seen = self.lock.store.read()
        if record := rules.amended(seen.record, rules.Claim(STRANGER, kind), 1e9 + self.now):
            self.lock.write(seen, record)

    def _stall_and_update(self):
        server = self.victim("its rollback has stalled").server
        server.troubles["hook 50-restart"] = ["not ready"] * 20
        self.update_again()

    def update_again(self):
        self.has_had_trouble = True
        self.publish(self._next_update())

    def _pause(self):
        agent = self.victim("paused")
        agent.server.pause = Pause()
        self.at(
            self.chance.uniform(1, 8),
            lambda _: (setattr(agent.server, "pause", None), agent.wake(0)),
        )

    def _die(self):
        agent = self.victim("dies")
        agent.stop()
        agent.is_dead, agent.next_at, self.has_had_silence = True, math.inf, True

    def _damage_state(self):
        agent = self.victim("edited")
        self.note("its state.json is damaged")
        agent.server.has_its_drains = agent.server.keeps_its_drains = True
        agent.server.disk.damage_state()
        self.restart_agent(agent)

    def _rebuild(self):
        agent = self.victim("edited")
        server, page = agent.server, self.books.pages[agent.server]
        self.note("it is rebuilt, and keeps its state")
        server.disk.files, server.disk.synced, server.disk_id = {}, {}, server.disk_id + 1
        server.reboot_now(power_cut=False)
        page.is_built, page.trying, page.before, page.ran_on = False, None, None, {}
        page.has_probed, self.verdicts_at_birth[server] = True, ()
        self.restart_agent(agent)

    def _edit_template(self):
        agent = self.victim("edited")
        edition = self.chance.choice(
            ["bad", "bad", "other", None] if self.has_checks else ["other"]
        )
        self.note(f"its template becomes {edition}")
        agent.server.template = edition
        if edition == "bad":
            mend = lambda _: (setattr(agent.server, "template", "mended"), agent.wake(0))  # noqa: E731
            self.at(self.chance.uniform(2, 8), mend)

    def _edit_by_hand(self):
        """An edit while steps are under way would be taken for a step's, and so be put right."""
        server = (agent := self.victim()).server
        if (
            not agent.turns
            and not (server.disk.state and server.disk.state.phase is Phase.APPLYING)
            and self.books.pages[server].before is None
            and SHIPPED not in server.disk.files
        ):
            self.note(f"{server.name}: a file is edited by hand")
            server.disk.write_durably(STATIC, "by hand")
            (self.books.pages[server].last_passed[1] or {})[STATIC] = "by hand"

    def _trouble_a_step(self):
        server = self.victim().server
        labels = [*(step.label for step in server.drains * 2), "hook 50-restart", "health"]
        label, ending = (
            self.chance.choice(labels),
            self.chance.choice(["not ready", "failed", "slow"]),
        )
        self.note(f"{server.name}: {label} is to be {ending}")
        self.has_had_trouble = True
        server.troubles[label] = [ending] * (1 if ending == "slow" else self.chance.choice([1, 5]))

    def _roll_back_by_hand(self):
        agent = self.victim("rolled back by hand")
        agent.order = Mode(once=True, rollback="it looks wrong")
        self.restart_agent(agent)


_FAULTS = (
    *(Fleet._reboot, Fleet._cloud_outage, Fleet._trouble_a_step, Fleet.add_server) * 2,
    *(Fleet._lock_outage, Fleet._lose_the_record, Fleet._release, Fleet._pause, Fleet._die),
    *(Fleet._damage_state, Fleet._rebuild, Fleet._edit_template, Fleet._edit_by_hand),
    Fleet._roll_back_by_hand,
)
_WITHIN_A_PHASE = (
    Fleet._take_its_slot,
    Fleet.update_again,
    Fleet._roll_back_by_hand,
    Fleet._reboot,
)
# A good update, and then one with this flaw and ambush. Chance alone would seldom get there.
_PLOTS = (
    *(("", phase, Fleet._roll_back_by_hand) for phase in (Phase.STEADY, Phase.WAITING)),
    *(("", phase, Fleet._roll_back_by_hand) for phase in (Phase.DRAINING, Phase.REJOINING)),
    *(("", phase, Fleet._reboot) for phase in (Phase.CONFIRMING, Phase.REJOINING)),
    ("", Phase.APPLYING, Fleet._take_its_slot),
    ("unhealthy", Phase.UNDOING, Fleet._stall_and_update),
    ("unhealthy", Phase.UNDOING, mishaps.trouble_the_pool),
)
