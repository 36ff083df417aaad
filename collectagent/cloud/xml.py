"""Reading one field out of a CloudFormation reply, in bounded time and memory."""

from __future__ import annotations

from xml.parsers import expat

from collectagent.cloud.reply import Reply
from collectagent.errors import Unavailable

_MOST_ELEMENTS = 1000  # A real reply has about fifteen.
_SLICE = 256 * 1024


def fields_of(reply: Reply, parent: str) -> dict[str, str]:
    """The text of each child of the element called `parent`."""
    fields: dict[str, list[str]] = {}
    open_tags: list[str] = []
    allowance = iter(range(_MOST_ELEMENTS))
    offset = reached = 0

    def refuse(*_: object) -> None:
        raise Unavailable(f"the reply from {reply.host} is XML, but not what CloudFormation sends")

    def start(tag: str, _attributes: object) -> None:
        if next(allowance, None) is None:
            refuse()
        if open_tags[-1:] == [parent]:
            fields[tag] = []
        open_tags.append(tag)

    def text(data: str) -> None:
        nonlocal reached
        reached = offset
        if open_tags[-2:-1] == [parent]:
            fields[open_tags[-1]].append(data)

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse  # Entities are declared there.
    parser.StartElementHandler, parser.CharacterDataHandler = start, text
    parser.EndElementHandler = lambda _tag: open_tags.pop()
    try:
        for offset in range(0, len(reply.body), _SLICE):
            if offset - reached > _SLICE:  # One endless tag, which expat would hold whole.
                refuse()
            parser.Parse(reply.body[offset : offset + _SLICE], False)
        parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError):
        raise Unavailable(
            f"the reply from {reply.host} is not XML: is that Heat's CloudFormation API?"
        ) from None
    if not fields:
        refuse()
    return {tag: "".join(pieces) for tag, pieces in fields.items()}
