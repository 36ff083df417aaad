"""What each handle is owed, and what is to be taken back. Nothing here has an effect."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from collectagent.errors import ConfigError
from collectagent.metadata.deployments import Deployment, named
from collectagent.metadata.document import Document
from collectagent.signals import bodies, handles
from collectagent.signals.handles import Handle
from collectagent.state.records import Marker, Signal
from collectagent.state.store import signal_key
from collectagent.system.log import mask

BY_HAND = "by hand"
_LAST_WORDS = 1000


class Verdict(NamedTuple):
    """What the stack is to be told of the steps."""

    success: bool
    reason: str
    data: Callable[[], str] = str  # It may be large, and is seldom needed.


class Listener(NamedTuple):
    """A handle that waits for the verdict."""

    blank: Signal  # Addressed to it, with nothing said yet.
    handle: Handle


def listeners(given: Mapping[str, Any], instance: str) -> tuple[dict[str, Listener], str]:
    """By their keys in the outbox; and what is wrong with one that cannot be read."""
    found, problem = {}, ""
    for place, written in given.items():
        try:
            if handle := parse_for_completion(written):
                blank = address(written, handle, instance)
                found[handle.key] = Listener(blank, handle)
        except ConfigError as error:
            problem = mask(f"{place}: {error}")
    return {signal_key(listener.blank): listener for listener in found.values()}, problem


def parse_for_completion(given: Any) -> Handle | None:
    handle = handles.parse(given)
    if handle and handle.preset.get("status") == "FAILURE":
        raise ConfigError("its --data-binary says FAILURE: to send that, use `collectagent signal`")
    return handle


def address(given: Any, handle: Handle, instance: str) -> Signal:
    identifier = str(handle.preset.get("id") or instance)
    return Signal(given, handle.key, handle.label, identifier, True, instance=instance)


def withdrawn(
    signals: Mapping[str, Signal], listening: Mapping[str, Listener], due: Collection[str]
) -> list[str]:
    """Those that are no longer wanted, or no longer true now that the steps in `due` are."""
    current = {listener.handle.key for listener in listening.values()}

    def is_withdrawn(signal: Signal) -> bool:
        unsent = signal.status == "pending"
        if signal.handle_key not in current:
            return not (signal.author and unsent)
        # A hook's own signal is outdated only when that very hook is due.
        return unsent and signal.success and (signal.author in due if signal.author else bool(due))

    return [
        key for key, signal in signals.items() if not signal.deployment and is_withdrawn(signal)
    ]


def owed(
    signals: Mapping[str, Signal], listening: Mapping[str, Listener], verdict: Verdict
) -> dict[str, Signal]:
    """The signals that the verdict adds to the outbox, or replaces there."""
    found = {}
    for key, (blank, handle) in listening.items():
        last = signals.get(key)
        if last and (last.author or last.status in ("refused", "not awaited")):
            continue
        if last and last.status == "sent" and last.success == verdict.success:
            continue
        # What a template appended to `curl_cli` words a success, and never hides a failure.
        preset = handle.preset if verdict.success else {}
        reason = preset.get("reason", verdict.reason)
        data = preset["data"] if "data" in preset else verdict.data()
        if not last or (last.success, last.reason, last.data) != (verdict.success, reason, data):
            heard = bool(last and (last.heard_before or last.status == "sent"))
            found[key] = blank._replace(
                success=verdict.success, reason=reason, data=data, heard_before=heard
            )
    return found


def from_note(note: Document, author: str) -> Signal | None:
    """A hook's own. It may be another user's, so it is believed only as far as its own handle."""
    try:
        handle = handles.parse(note["handle"])
        if not handle or note["status"] not in ("pending", "sent", "not awaited", "refused"):
            return None
        return address(note["handle"], handle, str(note["instance"]))._replace(
            id=str(note["id"]),
            status=note["status"],
            success=bool(note["success"]),
            reason=mask(str(note["reason"])),
            error=mask(str(note["error"])),
            data=note["data"],
            author=author,
            at=time.time(),
        )
    except (KeyError, ConfigError):
        return None


def for_deployment(deployment: Deployment, result: Document, instance: str) -> Signal:
    """The result is cut to size first, since one that cannot be is a failure."""
    given, label = handles.for_deployment(deployment.inputs), f"deployment {deployment.name}"
    signal = Signal(given, "", label, instance, True, deployment=deployment.id, instance=instance)
    try:
        if handle := handles.parse(given):
            result = bodies.fitted(result, handle)
        else:
            signal = signal._replace(status="not awaited")
    except ConfigError as error:
        signal = signal._replace(status="refused", error=str(error))
    failed = is_failure(deployment, result)
    last_line = mask(str(result.get("deploy_stderr") or "").strip().rpartition("\n")[2])[-300:]
    reason = f"failed with status {result.get('deploy_status_code')}: {last_line}".rstrip(": ")
    return signal._replace(
        success=not failed, reason=reason if failed else "succeeded", data=result, at=time.time()
    )


def failure(reason: str) -> Document:
    """A deployment's result."""
    return {"deploy_stdout": "", "deploy_stderr": mask(reason), "deploy_status_code": 1}


def is_failure(deployment: Deployment, result: Document) -> bool:
    """As Heat judges it."""
    errors = (o["name"] for o in named(deployment.entry.get("outputs")) if o.get("error_output"))
    code = result.get("deploy_status_code")
    return bool(code and str(code) != "0") or any(name in result for name in errors)


def explained(signal: Signal) -> Marker:
    """What stays of a deployment's result, which may be large, once it is delivered."""
    code = signal.data.get("deploy_status_code")
    streams = (str(signal.data.get(name) or "") for name in ("deploy_stdout", "deploy_stderr"))
    ends = (mask(text[-8 * _LAST_WORDS :]).strip()[-_LAST_WORDS:] for text in streams)
    return Marker(
        "done",
        signal.reason,
        not signal.success,
        signal.at,
        seconds=signal.seconds,
        exit_status=code if isinstance(code, int) else None,
        last_words="" if signal.success else "\n".join(filter(None, ends)),
    )
