"""The group's lock, behind a network that loses replies, and delays and repeats requests."""

from collectagent.errors import Unavailable
from tests.rollout.memory import MemoryLock


class Network:
    def __init__(self, fleet):
        self.fleet, self.store = fleet, MemoryLock()
        self.is_down, self.back_at, self.late = False, 0, []
        self.record = self.store.read().record

    def seen_by(self, server):
        return _Connection(self, server)

    def come_back(self):
        if self.is_down:
            self.is_down, self.back_at = False, self.fleet.now

    def write(self, seen, record):
        if written := self.store.swap(seen, record):
            before, self.record = self.record, written.record
            self.fleet.lock_has_changed(before, written.record)
        return written

    def deliver_late_requests(self):
        while self.late:
            self.write(*self.late.pop())


class _Connection:
    def __init__(self, network, server):
        self.network, self.server, self.fleet = network, server, network.fleet

    def read(self):
        if self.network.is_down or not self.server.can_reach:
            self.fleet.books.could_not_ask(self.server)
            raise Unavailable("the lock does not answer")
        return self.network.store.read()

    def swap(self, seen, record):
        fleet, network = self.fleet, self.network
        fleet.hazard(self.server)
        for name in seen.record["holders"].keys() - record["holders"].keys():
            fleet.books.frees_its_slot(fleet.named[name])
        fate = fleet.fate(("late", "reply lost", "repeated", "raced"))
        if fate:
            self.server.note(f"its write to the lock is {fate}")
        if fate in ("late", "repeated"):
            network.late.append((seen, record))
        if fate == "raced":
            fleet.run_others(self.server, turns=3)
        written = None if fate == "late" else network.write(seen, record)
        if fate in ("late", "reply lost"):
            raise Unavailable("the lock does not answer")
        fleet.hazard(self.server)
        return written
