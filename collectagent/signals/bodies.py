"""What is said to a handle, in its dialect and within its size limit."""

from __future__ import annotations

import json
from typing import Any

from collectagent.core.records import Signal
from collectagent.metadata.document import Document, as_text
from collectagent.signals.handles import Handle

SMALL_BODY = 4096  # CloudFormation cannot parse a larger one.
LARGEST_BODY = 950_000  # Heat refuses 1 MiB.
LARGEST_MESSAGE = 250_000  # Zaqar refuses 256 KiB.
_SHORTEST_REASON = 1024
_CUT = " [...] "
_STREAMS = ("deploy_stdout", "deploy_stderr")


def encode(handle: Handle, signal: Signal) -> bytes:
    if handle.dialect != "deployment":
        body = _wait_signal(handle, signal, _limit(handle))
    elif signal.deployment:
        body = fitted(signal.data, handle)
    else:
        streams = dict(zip(_STREAMS, (signal.data, "" if signal.success else signal.reason)))
        body = fitted({**streams, "deploy_status_code": int(not signal.success)}, handle)
    return json.dumps({"messages": [{"body": body, "ttl": 600}]} if handle.queue else body).encode()


def _wait_signal(handle: Handle, signal: Signal, limit: int) -> Document:
    aws = handle.dialect == "aws"
    names = ("Status", "UniqueId", "Data", "Reason") if aws else ("status", "id", "data", "reason")
    data = as_text(signal.data) if aws else signal.data
    if aws and "/v1/waitcondition/" not in handle.url:  # S3, where the data must fit in too.
        frame = _size(dict(zip(names, [signal.outcome, signal.id, "", ""])))
        for_data = SMALL_BODY - frame - min(_size(signal.reason), _SHORTEST_REASON)
    else:
        for_data = limit - SMALL_BODY
    if _size(data) > for_data:
        data = _shorten(as_text(data), for_data)
    fields = [signal.outcome, signal.id, data]
    room = max(SMALL_BODY - _size(dict(zip(names, [*fields, ""]))), _SHORTEST_REASON)
    # The start of a reason names the hook, and its end is the error.
    return dict(zip(names, [*fields, _shorten(signal.reason, room, head=200)]))


def fitted(result: Document, handle: Handle) -> Document:
    """A deployment's result, as that handle can take it."""
    limit = _limit(handle)
    if _size(result) <= limit:
        return dict(result)
    texts = {name: as_text(result.get(name) or "") for name in _STREAMS}
    room = limit - _size({**result, **dict.fromkeys(_STREAMS, "")})
    if room < 0:  # An output that was cut would be a wrong answer, so it is a failure instead.
        reason = f"the deployment's outputs are larger than the {limit} bytes that can be sent"
        return {"deploy_stdout": "", "deploy_stderr": reason, "deploy_status_code": 1}
    shorter, longer = sorted(texts, key=lambda name: _size(texts[name]))
    texts[shorter] = _shorten(texts[shorter], room // 2)
    texts[longer] = _shorten(texts[longer], room - _size(texts[shorter]))
    return {**result, **texts}


def _limit(handle: Handle) -> int:
    return LARGEST_MESSAGE if handle.queue else LARGEST_BODY


def _shorten(text: str, room: int, head: int = 0) -> str:
    """Keep as much of the end as fits, measured as JSON, where a character may take 12 bytes."""
    if _size(text) <= room:
        return text
    while head and _size(text[:head]) > room // 3:
        head //= 2
    start = text[:head] + _CUT
    fits, too_many = 0, min(len(text), room) + 1
    while too_many - fits > 1:
        middle = (fits + too_many) // 2
        if _size(start + text[-middle:]) <= room:
            fits = middle
        else:
            too_many = middle
    return start + text[-fits:] if fits else ""


def _size(value: Any) -> int:
    return len(json.dumps(value))
