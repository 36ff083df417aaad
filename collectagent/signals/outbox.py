"""Making the outbox's signals: for a handle, from a hook's note, and from a deployment's result."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from collectagent.core.facts import Listener
from collectagent.core.records import Marker, Signal
from collectagent.core.words import brief
from collectagent.errors import ConfigError
from collectagent.metadata.deployments import Deployment, named
from collectagent.metadata.document import Document
from collectagent.signals import bodies, handles
from collectagent.signals.handles import Handle
from collectagent.system.log import mask

_LAST_WORDS = 1000
_STAND_IN = "https://agent.invalid/handle-{}"


def listeners(given: Mapping[str, Any], instance: str) -> tuple[dict[str, Listener], str]:
    """List the handles by their keys in the outbox, and say what is wrong with a bad one."""
    found, problem = {}, ""
    for place, written in given.items():
        try:
            if handle := parse_for_completion(written):
                blank = address(written, handle, instance)
                found[handle.key] = Listener(blank, dict(handle.preset))
        except ConfigError as error:
            problem = mask(f"{place}: {error}")
    return {listener.blank.key: listener for listener in found.values()}, problem


def parse_for_completion(given: Any) -> Handle | None:
    handle = handles.parse(given)
    if handle and handle.preset.get("status") == "FAILURE":
        raise ConfigError("its --data-binary says FAILURE: to send that, use `collectagent signal`")
    return handle


def address(given: Any, handle: Handle, instance: str) -> Signal:
    identifier = str(handle.preset.get("id") or instance)
    return Signal(given, handle.key, handle.label, identifier, True, instance=instance)


def stand_ins(given: Sequence[Any]) -> dict[str, Any]:
    """The handles, by what a hook of another user is given in their place."""
    return {_STAND_IN.format(number): handle for number, handle in enumerate(given, 1)}


def from_notes(notes: Iterable[Document], author: str, given: Sequence[Any] = ()) -> list[Signal]:
    """The signals that a hook has sent by itself, or has left for the handles that are `given`."""
    return [signal for note in notes if (signal := _from_note(note, author, stand_ins(given)))]


def _from_note(note: Document, author: str, hidden: Mapping[str, Any]) -> Signal | None:
    """Read a hook's own signal. The hook may be another user's, so every field is checked."""
    try:
        if real := hidden.get(str(note["handle"])):
            note = {**note, "handle": real, "status": "pending"}
        handle = handles.parse(note["handle"])
        if not handle or note["status"] not in ("pending", "sent", "not awaited", "refused"):
            return None
        blank = address(note["handle"], handle, str(note["instance"]))
        return blank._replace(
            id=blank.id if real and note["id"] == blank.instance else str(note["id"]),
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
    result = _with_cause(deployment, result)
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
    """Make the result of a deployment that has failed."""
    return {"deploy_stdout": "", "deploy_stderr": mask(reason), "deploy_status_code": 1}


def is_failure(deployment: Deployment, result: Document) -> bool:
    """Judge a deployment's result as Heat does."""
    code = result.get("deploy_status_code")
    return bool(code and str(code) != "0") or any(
        name in result for name in _error_outputs(deployment)
    )


def _error_outputs(deployment: Deployment) -> list[str]:
    return [o["name"] for o in named(deployment.entry.get("outputs")) if o.get("error_output")]


def _with_cause(deployment: Deployment, result: Document) -> Document:
    """Heat shows an error output as the stack's reason, and fails a deployment that has one."""
    names = _error_outputs(deployment)
    if not (names and is_failure(deployment, result)) or any(name in result for name in names):
        return result
    said = str(result.get("deploy_stderr") or result.get("deploy_stdout") or "")[-8 * _LAST_WORDS :]
    cause = brief(mask(said), _LAST_WORDS) or f"exited with status {result['deploy_status_code']}"
    return {**result, names[0]: cause}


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
