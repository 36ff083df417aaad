"""A deadline for a whole exchange. A socket's own timeout starts again with every byte."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType


class DeadlinePassed(BaseException):
    """Not an Exception, so that no library takes it for an error of its own."""


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """For the main thread, which is the only one that the agent has.

    A name's look-up cannot be interrupted, so it may overrun by the resolver's own timeouts.
    """
    earlier = signal.signal(signal.SIGALRM, _expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _expire(_number: int, _frame: FrameType | None) -> None:
    raise DeadlinePassed
