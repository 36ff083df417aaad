"""Simulated fleets without chance, in which a test chooses each update and fault.

The simulator's books check every promise along the way.
"""

import math

from collectagent.core.facts import Policy
from tests.simulator.fleet import SILENCE, Fleet
from tests.simulator.server import CONF

POLICY = Policy(5, 1, 0, "", "report", within=1, steady_for=0, watch_for=3)


class Story(Fleet):
    """It begins when every server has booted."""

    def __init__(self, size=1, *, at_once=1, **chosen):
        group = {"group": "web", "etcd": ["e"], "s3": "", "at_once": at_once, "fail_after": SILENCE}
        usual = {"has_checks": True, "has_init": False, "drains": ("10-drain",), "once": False}
        usual |= {"policy": POLICY, "group": group if size > 1 else None}
        super().__init__(0, size=size, **usual | chosen)
        self.first = self.servers[0]
        self.run(60)
        self.trace.clear()

    def update(self, flaw="", *, wait=60, **fields):
        """Every server can see it at once, and the first one polls first."""
        last = self.updates[-1]
        new = last._replace(number=last.number + 1, web=last.number + 1, flaw=flaw, script="")
        self.updates.append(new._replace(**fields))
        self.published[new.snapshot] = self.updates[-1]
        for place, agent in enumerate(self.agents):
            agent.server.seen = len(self.updates) - 1
            agent.wake(place * 0.1)
        self.run(wait)

    def until(self, words, server=None):
        """Stops after the turn in which the server says this."""
        start = len(self.trace)
        while not any(words in line for line in self.told(server, start)):
            assert self._next_event(self.now + 100), f"never: {words}\n{self.story()}"

    def strike(self, fault, server=None):
        self._strike(server or self.first, fault)

    def restart(self, server=None):
        self.restart_agent(self.agents[self.servers.index(server or self.first)])

    def told(self, server=None, start=0):
        return [text for _, who, text in self.trace[start:] if who == (server or self.first).name]

    def ran(self, server=None):
        """Each step with its reason, such as `30-stop (change)`."""
        runs = (line for line in self.told(server) if line.startswith("runs "))
        return [run[5:].removeprefix("hook ").partition(" on ")[0] for run in runs]

    def heard(self, server=None):
        """The last word on the newest update."""
        signal = self.books.pages[server or self.first].heard.get(self.updates[-1].snapshot)
        return signal and f"{signal.outcome}: {signal.reason}"

    def status(self, server=None):
        return (server or self.first).loop.decision.status

    @property
    def versions(self):
        """What each server's service has loaded, which must be what its file holds."""
        assert [s.serving for s in self.servers] == [s.disk.files[CONF] for s in self.servers]
        return [server.serving[0] for server in self.servers]

    @property
    def is_idle(self):
        return all(agent.next_at == math.inf for agent in self.agents)
