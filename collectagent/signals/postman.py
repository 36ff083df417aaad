"""Emptying the outbox, beside whatever else the agent does.

Each host has a lane, with one attempt at a time on a thread of its own. The threads only send:
their results are stored by the main thread, whenever it waits for anything.
"""

from __future__ import annotations

import contextlib
import logging
import math
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field

from collectagent.cloud.client import Cloud
from collectagent.cloud.http import host_of
from collectagent.cloud.reply import Refusal
from collectagent.cloud.route import Route
from collectagent.config.settings import Settings
from collectagent.core.records import Signal, marker_key
from collectagent.core.tasks import back_off
from collectagent.errors import AgentError, ConfigError, Unavailable
from collectagent.signals import handles
from collectagent.signals.courier import Courier, Doubtful
from collectagent.signals.handles import URL_LIFETIME, Handle
from collectagent.signals.outbox import explained
from collectagent.state.store import Store
from collectagent.system.control import Control
from collectagent.system.log import Complaints, log

BRIEFLY = 3.0  # Seconds for which a host that has been answering may keep the agent waiting.
REFUSED_DEPLOYMENT_PAUSE = 300
_EXPIRY_NOTICE = 180


@dataclass
class _Pause:
    """The pause between tries doubles, as that between polls does."""

    until: float = 0
    failures: int = 0

    def lengthen(self, settings: Settings) -> None:
        seconds = back_off(settings.min_polling_interval, self.failures, settings.polling_interval)
        self.failures += 1
        self.until = time.monotonic() + seconds * random.uniform(1, 1.3)


@dataclass
class _Attempt:
    key: str
    signal: Signal
    courier: Courier
    started: float = field(default_factory=time.monotonic)
    result: Future[Signal] = field(default_factory=Future)


@dataclass
class _Lane:
    cloud: Cloud = field(default_factory=Cloud)
    attempt: _Attempt | None = None
    pause: _Pause = field(default_factory=_Pause)  # While the host does not answer at all.
    slow: bool = False  # Nobody waits for it.


@dataclass
class _Letter:
    host: str
    said: object  # When this changes, it is another letter.
    pause: _Pause = field(default_factory=_Pause)
    refused: bool = False


class Postman:
    def __init__(
        self, store: Store, control: Control, courier: Callable[[Settings, Cloud], Courier]
    ) -> None:
        self._store = store
        self._control = control
        self._courier = courier
        self._settings: Settings | None = None
        self._letters: dict[str, _Letter] = {}
        self._lanes: dict[str, _Lane] = defaultdict(_Lane)
        self._arrival = threading.Event()
        self._expiring: list[Handle] = []
        self._complaints = Complaints()
        self.answered_deployment = False

    @property
    def busy(self) -> bool:
        return any(lane.attempt for lane in self._lanes.values())

    def new_round(self) -> None:
        """With each poll, every signal gets one more try, but for those to a silent host."""
        for letter in self._letters.values():
            letter.pause.until = letter.pause.until if letter.refused else 0
        for lane in self._lanes.values():
            lane.pause.until = lane.pause.until if lane.slow else 0

    def deliver(self, settings: Settings, held: Collection[str], patience: float) -> bool:
        """Take on what is in the outbox, and wait that long for it. Whether anything came of it."""
        self._settings, known, self._letters = settings, self._letters, {}
        by_age = sorted(self._store.outbox.all().items(), key=lambda item: item[1].at)
        for key, signal in by_age:
            if key not in held and _is_worth_trying(signal):
                said = signal.success, signal.reason
                letter = known.get(key)
                self._letters[key] = (
                    letter if letter and letter.said == said else _Letter(_host(signal), said)
                )
        for host in self._lanes.keys() - {letter.host for letter in self._letters.values()}:
            if not self._lanes[host].attempt and len(self._lanes) > 4:
                self._lanes.pop(host).cloud.http.close()
        started, deadline = time.monotonic(), time.monotonic() + patience
        stored = self._pump(started)
        while time.monotonic() < deadline and not self._control.stopping:
            lanes = self._lanes.values()
            if not any(lane.attempt and (patience == math.inf or not lane.slow) for lane in lanes):
                break
            self._control.allow(0)
            self._arrival.wait(0.05)
            stored |= self._pump(started)
        for lane in self._lanes.values():
            lane.slow |= bool(lane.attempt and time.monotonic() - lane.attempt.started >= BRIEFLY)
        return stored

    def meanwhile(self) -> None:
        """Go on sending while a step runs. A disk that fails must not end that step."""
        with contextlib.suppress(AgentError):
            self._pump(time.monotonic())
        for handle in [h for h in self._expiring if (h.age or 0) > URL_LIFETIME - _EXPIRY_NOTICE]:
            self._expiring.remove(handle)
            self._complaints.say(
                handle.key,
                f"work is still running, and Heat signed {handle.label} over 12 minutes ago: it "
                "expires after 15 unless Keystone's [credential] auth_ttl is raised",
            )

    def watch_expiry(self, unanswered: Iterable[Handle]) -> None:
        self._expiring = [handle for handle in unanswered if handle.age is not None]

    def close(self) -> None:
        for lane in self._lanes.values():
            if not lane.attempt:
                lane.cloud.http.close()

    def _pump(self, now: float) -> bool:
        """Store what has come back, and send what was free to go at `now`."""
        self._arrival.clear()
        stored = False
        for lane in self._lanes.values():
            if lane.attempt and lane.attempt.result.done():
                self._finish(lane, lane.attempt)
                stored = True
        waiting = sorted(self._letters.items(), key=lambda item: item[1].pause.failures)
        for key, letter in waiting if not self._control.stopping else ():
            lane = self._lanes[letter.host]
            if not lane.attempt and now >= max(letter.pause.until, lane.pause.until):
                self._start(lane, key)
        return stored

    def _start(self, lane: _Lane, key: str) -> None:
        signal = self._store.outbox.get(key)
        if not (signal and self._settings and _is_worth_trying(signal)):
            del self._letters[key]
            return
        lane.cloud.http.use(Route.of(self._settings))
        attempt = lane.attempt = _Attempt(key, signal, self._courier(self._settings, lane.cloud))

        def send() -> None:
            try:
                attempt.result.set_result(attempt.courier.attempt(signal))
            except Exception as error:
                attempt.result.set_exception(error)
            self._arrival.set()

        threading.Thread(target=send, daemon=True).start()

    def _finish(self, lane: _Lane, attempt: _Attempt) -> None:
        assert self._settings
        key, letter = attempt.key, self._letters.get(attempt.key)
        if attempt.result.exception():
            lane.attempt = None
        after = attempt.result.result()
        # Meanwhile the agent, or `collectagent signal`, may have put a newer outcome in its place.
        is_current = self._store.outbox.get(key) == attempt.signal
        if is_current and after != attempt.signal:
            record(self._store, after)
        lane.attempt = None
        trouble = attempt.courier.trouble
        if isinstance(trouble, Refusal) or not isinstance(trouble, Unavailable):
            lane.pause, lane.slow = _Pause(), False
        else:
            lane.pause.lengthen(self._settings)
            lane.slow = time.monotonic() - attempt.started >= BRIEFLY
        if letter and is_current:
            letter.pause.lengthen(self._settings)
            letter.refused = after.status == "refused"
            if letter.refused:
                letter.pause.until = time.monotonic() + REFUSED_DEPLOYMENT_PAUSE
            if not _is_worth_trying(after):
                del self._letters[key]
        self.answered_deployment |= bool(after.deployment) and after.status == "sent"
        self._report(key, after, logging.INFO if isinstance(trouble, Doubtful) else logging.WARNING)

    def _report(self, key: str, signal: Signal, level: int) -> None:
        what = f"{signal.outcome} for {signal.label}"
        if signal.status == "pending":
            self._complaints.say(key, f"{what} is not delivered yet: {signal.error}", level)
        elif signal.status == "refused":
            self._complaints.say(key, f"{what} is refused: {signal.error}", logging.ERROR)
        else:
            self._complaints.settle(key)
            log.info(
                "%s %s", what, "is sent" if signal.status == "sent" else "is no longer awaited"
            )


def record(store: Store, signal: Signal) -> None:
    key = signal.key
    if signal.deployment and signal.status in ("sent", "not awaited"):
        store.markers.put(marker_key(signal.deployment), explained(signal))
        store.outbox.remove(key)
    else:
        store.outbox.put(key, signal)


def _is_worth_trying(signal: Signal) -> bool:
    """Heat waits for a deployment for as long as it lists it, and an operator may mend a cause."""
    return signal.status == "pending" or (bool(signal.deployment) and signal.status == "refused")


def _host(signal: Signal) -> str:
    with contextlib.suppress(ConfigError):
        if handle := handles.parse(signal.handle):
            return host_of(handle.url) or (handle.login.auth_url if handle.login else "")
    return ""
