"""Trying a command's one request again, for a bounded time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from collectagent.errors import Unavailable

T = TypeVar("T")

_JITTER = tenacity.wait_random_exponential(max=20)


def keep_trying(request: Callable[[], T], seconds: float) -> T:
    end = time.monotonic() + seconds
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, Unavailable) and not e.final),
        wait=lambda state: max(0, min(_JITTER(state), end - time.monotonic())),
        stop=tenacity.stop_after_delay(seconds),
        reraise=True,
    )(request)
