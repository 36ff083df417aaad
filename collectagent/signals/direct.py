"""A signal that a command sends by itself, and not through a cycle."""

from __future__ import annotations

import contextlib
import itertools
import os
import random
import time
from collections.abc import Callable, Sequence

from collectagent.cloud.reply import Refusal
from collectagent.config.settings import Settings
from collectagent.core.records import Signal
from collectagent.core.tasks import back_off
from collectagent.errors import AgentError
from collectagent.signals.courier import Courier
from collectagent.signals.postman import record
from collectagent.state.store import Store
from collectagent.state.workspace import Workspace
from collectagent.system.control import Control
from collectagent.system.log import Complaints
from collectagent.system.sync import sync_disks

Keeper = Callable[[Signal], None]


def make_ready(signals: Sequence[Signal], keep: Keeper | None) -> None:
    """Prepare signals for sending. A SUCCESS vouches for what its caller has written."""
    if any(signal.success for signal in signals):
        sync_disks(Control())
    if keep:
        for signal in signals:
            keep(signal)


def send_now(
    signal: Signal,
    courier: Courier,
    timeout: float,
    keep: Keeper | None = None,
    if_throttled: float = 0,
) -> Signal:
    """Retries until it is accepted or refused, or the time is up. `keep` puts it on disk.

    While the server says that it is too busy, the time starts anew, up to `if_throttled` in all.
    """
    complaints, started, allowed = Complaints(), time.monotonic(), timeout
    for failures in itertools.count():
        signal = courier.attempt(signal)
        trouble, spent = courier.trouble, time.monotonic() - started
        is_throttled = isinstance(trouble, Refusal) and trouble.status in (429, 503)
        if is_throttled:
            allowed = max(allowed, min(spent + timeout, if_throttled))
        if signal.status != "pending" or spent >= allowed:
            break
        complaints.say("signal", f"{signal.outcome} is not delivered yet: {signal.error}")
        first, longest = (2, 30) if is_throttled and if_throttled else (0.25, 15)
        time.sleep(random.uniform(0, back_off(first, failures, min(timeout / 4, longest))))
    if keep:
        keep(signal)
    return signal


def in_outbox(store: Store) -> Keeper:
    """The service goes on where the command stops. With no writable state, it is still sent."""

    def keep(signal: Signal) -> None:
        with contextlib.suppress(AgentError):
            store.prepare()
            store.load()  # Refuses a newer format.
            record(store, signal)

    return keep


def in_run(space: Workspace, settings: Settings) -> Keeper:
    """A hook may be another user's, so the agent moves its signal to the outbox when it ends."""
    if "COLLECTAGENT_DEPLOYMENT" in os.environ:  # Runs as the agent, and may reboot the server.
        return in_outbox(Store(settings.state_dir))

    def keep(signal: Signal) -> None:
        with contextlib.suppress(OSError):
            space.leave_signal(signal.key, signal._asdict())

    return keep
