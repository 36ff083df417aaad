"""How a resource reads a signal's body."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Received:
    """A signal that Heat would have accepted, with Heat's defaults filled in."""

    handle: Any  # What new_handle() returned, or a deployment's name.
    success: bool
    id: str | None  # A deployment's signal has none.
    reason: Any
    data: Any
    body: Any  # None if there was none, or Heat would have ignored it.


class InvalidSignal(Exception):
    """The resource rejects the body. Whether the sender hears of that depends on the API."""


class Receiver(Protocol):
    def read(self, body: Any) -> Received | None:
        """None for a signal that is valid but has no effect."""


class AwsHandle:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def read(self, body: Any) -> Received:
        if not isinstance(body, dict) or set(body) != {"Status", "Reason", "UniqueId", "Data"}:
            raise InvalidSignal
        success = is_success(body["Status"])
        identity = str(body["UniqueId"])
        return Received(self._handle, success, identity, body["Reason"], body["Data"], body)


def is_success(status: Any) -> bool:
    if status not in ("SUCCESS", "FAILURE"):
        raise InvalidSignal
    return bool(status == "SUCCESS")
