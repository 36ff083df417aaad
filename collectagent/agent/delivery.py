"""Emptying the outbox."""

from __future__ import annotations

import logging
import time

from collectagent.agent.conclusion import Work
from collectagent.signals.courier import Courier
from collectagent.state.records import Marker, Signal
from collectagent.state.store import Store, marker_key
from collectagent.system.log import Complaints, log

_REFUSED_DEPLOYMENT_PAUSE = 300


class Delivery:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._complaints = Complaints()
        self._refused_at: dict[str, float] = {}

    def deliver(self, courier: Courier, instance: str, work: Work, *, successes: bool) -> None:
        """Each signal is tried once in a cycle. Without `successes`, the hooks may be behind."""
        signals = self._store.outbox.all()
        self._refused_at = {key: at for key, at in self._refused_at.items() if key in signals}
        for key, signal in list(signals.items()):
            held = signal.success and not (successes or signal.deployment or signal.author)
            if signal.instance != instance:
                self._store.outbox.remove(key)
                del signals[key]
            elif not held and key not in work.tried and self._is_worth_trying(key, signal):
                signals[key] = work.tried[key] = self._attempt(courier, key, signal)
        work.pending = [signal for signal in signals.values() if signal.status == "pending"]

    def _is_worth_trying(self, key: str, signal: Signal) -> bool:
        if signal.deployment and signal.status == "refused":
            # Heat waits for it for as long as it lists it, and an operator may mend the cause.
            last = self._refused_at.get(key)
            return last is None or time.monotonic() - last > _REFUSED_DEPLOYMENT_PAUSE
        return signal.status == "pending"

    def _attempt(self, courier: Courier, key: str, signal: Signal) -> Signal:
        after = courier.attempt(signal)
        what = f"{after.outcome} for {after.label}"
        if after.status == "pending":
            self._complaints.say(key, f"{what} is not delivered yet: {after.error}")
        elif after.status == "refused":
            self._complaints.say(key, f"{what} is refused: {after.error}", logging.ERROR)
            self._refused_at[key] = time.monotonic()
        else:
            self._complaints.settle(key)
            log.info("%s %s", what, "is sent" if after.status == "sent" else "is no longer awaited")
        # `collectagent signal` takes no lock, and may have put a newer outcome in its place.
        if after != signal and self._store.outbox.get(key) == signal:
            record(self._store, key, after)
        return after


def record(store: Store, key: str, signal: Signal) -> None:
    """A deployment's result may be large, so once it is delivered only its marker stays."""
    if signal.deployment and signal.status in ("sent", "not awaited"):
        marker = Marker("done", signal.reason, not signal.success, time.time())
        store.markers.put(marker_key(signal.deployment), marker)
        store.outbox.remove(key)
    else:
        store.outbox.put(key, signal)
