"""Real agents that share a resource and a group, and an etcd that sees when the promise breaks."""

import contextlib
import itertools
import json
import signal
from typing import NamedTuple

from tests.fakes.etcd import Etcd
from tests.fakes.messages import HANG_UP
from tests.harness import eventually
from tests.promises.forker import ForkingServer

FAILED, UNAVAILABLE, NOT_READY = 1, 3, 5
RELEASE = b"request_delete_range"
# A step notes who held a slot at that moment.
NOTE = 'cd "$COLLECTAGENT_ROOT"; echo "{name} $COLLECTAGENT_REASON $(cat ../holders)" >> trace\n'
# From its first step until its health check has passed, a server is "unwell".
APPLY = 'touch unwell; cp "$COLLECTAGENT_METADATA" applied\n'
CHECK = "! grep -q '\"broken' applied && rm -f unwell\n"


class Noted(NamedTuple):
    step: str
    reason: str
    holders: list


class WatchedEtcd(Etcd):
    """`fate` may decide what becomes of each request, as a relay's `on_write` does."""

    def __init__(self, directory, **options):
        super().__init__(**options)
        self.fate = None
        self.abandoned = []  # Servers whose slots were freed while they were unwell.
        self.directory = directory
        self._published = set()
        self._publish()

    @property
    def holders(self):
        """What each one says, by its id."""
        slots = ((key.decode().partition("/holders/")[2], e) for key, e in self.keys.copy().items())
        return {member: json.loads(entry.value) for member, entry in slots if member}

    def restore(self, keys):
        self.keys = dict(keys)
        self._publish()

    def carry_out(self, request):
        return super()._answer(request, None)

    def _answer(self, request, _connection):
        def deliver():
            reply = self.carry_out(request)
            if request.path.endswith("/txn"):
                freed = self._publish()
                self.abandoned += [m for m in freed if (self.directory / m / "unwell").exists()]
            return reply

        return self.fate(request, deliver) if self.fate else deliver()

    def _publish(self):
        """For the steps to read. Returns those that no longer hold a slot."""
        with self._lock:
            before, self._published = self._published, set(self.holders)
            partial = self.directory / "holders.partial"
            partial.write_text(" ".join(sorted(self._published)))
            partial.replace(self.directory / "holders")
            return before - self._published


class Group(contextlib.ExitStack):
    """Each member has a hook that watches `web`, and a health check that fails on "broken…"."""

    def __init__(self, sandbox, etcd, forker):
        super().__init__()
        self.sandbox, self.etcd, self.forker = sandbox, etcd, forker
        self.rollout = {"etcd": [etcd.url], "group": "web"}
        self.publish(web="one")

    def member(self, name, *, booted=True, **settings):
        server = ForkingServer(self.etcd.directory / name, self.forker)
        self.callback(server.close)
        server.write("/var/lib/cloud/data/instance-id", name)
        server.boot(self.sandbox.block())
        self.configure(server, **settings)
        hook(server, "20-web", APPLY, watch="web")
        server.write("/etc/collectagent/health.d/up", script("health", CHECK), 0o755)
        if booted:
            first_boot(server)
        return server

    def configure(self, server, **settings):
        usual = {
            "rollout": self.rollout,
            "health": {"within": 0.001},
            "completion": {"fail_after": 0},
        }
        server.configure(**{k: v for k, v in (usual | settings).items() if v is not None})

    def publish(self, **metadata):
        """A stack update, with a new handle."""
        self.handle = self.sandbox.new_handle()
        self.sandbox.metadata = (
            self.sandbox.metadata | metadata | {"completion-handle": self.handle}
        )

    @property
    def heard(self):
        """Each server's last word on the newest update."""
        return {s.id: s.success for s in self.sandbox.signals if s.handle == self.handle}

    def signal_agent(self, number):
        """The one that `once` is running."""
        eventually(lambda: self.forker.newest.poll() is None)
        self.forker.newest.send_signal(number)

    def lose_writes(self, words):
        """Those transactions never reach etcd."""
        self.etcd.fate = lambda request, deliver: HANG_UP if words in request.body else deliver()


def script(name, body=""):
    return f"#!/bin/sh\n{NOTE.format(name=name)}{body}"


def hook(server, name, body="", **headers):
    server.hook(name, NOTE.format(name=name) + body, **headers)


def first_boot(server):
    server.once()
    trace(server)


def trace(server):
    """The steps that have run since the last call."""
    path = server.path("trace")
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    fields = (line.split(" ") for line in lines)
    return [Noted(step, reason, list(filter(None, rest))) for step, reason, *rest in fields]


def steps(server, *holders):
    """The same by name. Each must have found just these holders."""
    noted = trace(server)
    assert [each for each in noted if each.holders != list(holders)] == []
    return [each.step for each in noted]


def must_wait(server):
    done = server.once(timeout=0, expect=NOT_READY)
    assert trace(server) == []
    return done.stderr


def applied(server):
    return json.loads(server.path("applied").read_text())["web"]


def strike_each_request(group, fault, change, meanwhile=lambda: None):
    """One update after another, with the fault at a holder's first request, its second, and so on.

    The agent is "killed before" or "killed after" etcd acts, or "killed, and late": the request
    arrives when its successor has finished. Or the "reply lost". With "none", `meanwhile` is all.
    """
    a, b = (group.member(name, on_failure="rollback") for name in "ab")
    etcd, late, struck = group.etcd, [], []

    def fate(request, deliver):
        if next(requests) != number:
            return deliver()
        struck.append(request.body)
        meanwhile()
        if fault == "none":
            return deliver()
        if fault in ("killed after", "reply lost"):
            deliver()
        elif fault == "killed, and late":
            late.append(deliver)
        if fault.startswith("killed"):
            group.signal_agent(signal.SIGKILL)
        return HANG_UP

    for number in itertools.count():
        group.publish(web=f"{change}-{number}")
        requests, etcd.fate = itertools.count(), fate
        status = a.once(expect=None).returncode
        etcd.fate = None
        if len(struck) == number:
            break
        assert (status == -signal.SIGKILL) == fault.startswith("killed")
        if a.path("unwell").exists():
            must_wait(b)
        if status < 0:
            status = a.once(expect=None).returncode
        assert status == (change == "broken")
        while late:
            late.pop()()
        if change == "broken":
            must_wait(b)
            group.publish(web=f"fixed-{number}")
            a.once()
        assert (steps(a, "a")[-1], etcd.holders, group.heard) == ("health", {}, {"a": True})
    assert sum(b"request_put" in body for body in struck) >= 3
    assert any(RELEASE in body for body in struck) == (change == "good")
    assert etcd.abandoned == []
