"""The one stack, which every service reads and signals."""

from __future__ import annotations

import contextlib
import threading
import uuid
from collections.abc import Callable
from typing import Any

from tests.fakes.receivers import InvalidSignal, Received, Receiver

CONFIG = "Config"


class Stack:
    name = "sandbox"

    def __init__(self, on_signal: Callable[[Received], None]) -> None:
        self.id = str(uuid.uuid4())
        self.project = uuid.uuid4().hex
        self.server_id = str(uuid.uuid4())
        self.identity = f"{self.name}/{self.id}"
        self.arn = f"arn:openstack:heat::{self.project}:stacks/{self.identity}"
        self.resources: dict[str, Any] = {}
        self.receivers: dict[str, Receiver] = {}
        self.on_signal = on_signal
        self._lock = threading.Lock()

    def signal(self, resource: str, body: Any) -> None:
        with self._lock:
            received = self.receivers[resource].read(body)
        if received:
            self.on_signal(received)

    def signal_after_reply(self, resource: str, body: Any) -> None:
        """For where Heat has already answered, so an invalid signal vanishes without a word."""
        with contextlib.suppress(InvalidSignal):
            self.signal(resource, body)
