"""How handles and deployments read a signal's body."""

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


class NativeHandle:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._ids: set[str] = set()

    def read(self, body: Any) -> Received:
        fields = body or {}
        if not isinstance(fields, dict) or set(fields) - {"status", "reason", "id", "data"}:
            raise InvalidSignal
        success = is_success(fields.get("status", "SUCCESS"))
        number = len(self._ids) + 1
        identity = str(fields.get("id", number))
        self._ids.add(identity)
        reason = fields.get("reason", f"Signal {number} received")
        return Received(self._handle, success, identity, reason, fields.get("data"), body)


class SwiftHandle:
    """Ignores keys that it does not know, so a FAILURE in AWS's spelling is a success."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._versions = 0

    def read(self, body: Any) -> Received:
        fields = {} if body is None else body
        if not isinstance(fields, dict):
            raise InvalidSignal
        success = is_success(fields.get("status", "SUCCESS"))
        self._versions += 1
        identity = str(fields.get("id", self._versions))
        reason = fields.get("reason", f"Signal {identity} received")
        return Received(self._handle, success, identity, reason, fields.get("data"), body)


class Deployment:
    """Takes its first signal as final. The data are the outputs that the script named."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._finished = False

    def read(self, body: Any) -> Received | None:
        if self._finished:
            return None
        self._finished = True
        fields = body if isinstance(body, dict) else {}
        code = fields.get("deploy_status_code")
        success = not code or str(code) == "0"
        reason = (
            "Outputs received"
            if success
            else f"deploy_status_code : Deployment exited with non-zero status code: {code}"
        )
        standard = ("deploy_stdout", "deploy_stderr", "deploy_status_code")
        outputs = {key: value for key, value in fields.items() if key not in standard}
        return Received(self._name, success, None, reason, outputs, body)
