"""Being told to stop or reload, sleeping, and keeping systemd informed."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class Control:
    def __init__(self) -> None:
        self.stop_signal: int | None = None
        self.reload = False
        self.meanwhile: Callable[[], object] | None = None  # What goes on during any wait.
        self._wakeup: list[int] = []
        self._beat_every = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 / 4
        self._next_beat = 0.0

    @property
    def stopping(self) -> bool:
        return self.stop_signal is not None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        read, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        handlers = {number: signal.signal(number, self._note) for number in numbers}
        earlier = signal.set_wakeup_fd(write, warn_on_full_buffer=False)
        self._wakeup = [read]
        try:
            yield
        finally:
            self._wakeup = []
            signal.set_wakeup_fd(earlier)
            for number, handler in handlers.items():
                signal.signal(number, handler)
            os.close(read)
            os.close(write)

    def sleep(self, seconds: float) -> None:
        """Sleep, but return early for a stop or a reload."""
        end = time.monotonic() + seconds
        while not (self.stopping or self.reload) and (left := end - time.monotonic()) > 0:
            self.beat()
            for ready in select.select(self._wakeup, [], [], min(left, self._beat_every or left))[
                0
            ]:
                os.read(ready, 512)

    def beat(self) -> None:
        """Every bounded wait calls this, so the watchdog trips only when the loop is wedged."""
        if self.meanwhile and threading.current_thread() is threading.main_thread():
            self.meanwhile()
        if self._beat_every and time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + self._beat_every
            self.notify("WATCHDOG=1")

    def grace(self, usual: float) -> float:
        """How long after a stop the running program may go on. Asked while it does."""
        return usual

    def allow(self, seconds: float) -> None:
        """Stretch the watchdog over a wait that has a deadline but cannot beat."""
        if self._beat_every:
            microseconds = int((self._beat_every * 4 + seconds) * 1e6)
            self.notify(f"WATCHDOG_USEC={microseconds}\nWATCHDOG=1")

    def notify(self, message: str) -> None:
        if address := os.environ.get("NOTIFY_SOCKET"):
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with socket.socket(socket.AF_UNIX, kind) as channel, contextlib.suppress(OSError):
                channel.sendto(
                    message.encode(), "\0" + address[1:] if address[0] == "@" else address
                )

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGHUP:
            self.reload = True
        else:
            self.stop_signal = number
