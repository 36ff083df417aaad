"""A server's reply: its JSON or XML, and what it says when it is an error."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from typing import NamedTuple
from xml.parsers import expat

from collectagent.errors import DocumentError, Unavailable
from collectagent.metadata.document import Document, parse

_MESSAGE = re.compile(rb'<Message>([^<\n]*)|"[mM]essage": *"((?:[^"\\]|\\[^n])*)')
_CODE = re.compile(rb'<Code>([\w.]+)|"Code": *"([\w.]+)')
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?"
    rb"<(!--|(!doctype\s+html|html|head|body|title|meta|script|center|div|h\d|p|a)\b)",
    re.IGNORECASE,
)
_LONGEST_MESSAGE = 1000  # AWS gives its reason last, after two long ARNs.
_PROXY_LOGIN = "the proxy wants a user and a password: put them in its URL"
_MOST_ELEMENTS = 1000  # A real reply has about fifteen.
_SLICE = 256 * 1024


class Refusal(Unavailable):
    """The server answered, with a status that is no success."""

    def __init__(self, message: str, status: int, *, final: bool = False) -> None:
        super().__init__(message, final=final)
        self.status = status


class Reply(NamedTuple):
    host: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_page(self) -> bool:
        """Whether it is HTML, which no cloud API speaks, but proxies and captive portals do."""
        return bool(_PAGE.match(self.body[:1024]))

    @property
    def code(self) -> str:
        return self._find(_CODE)

    @property
    def message(self) -> str:
        """The first line of the error's message, since Heat's go on with a traceback."""
        return html.unescape(self._find(_MESSAGE))[:_LONGEST_MESSAGE]

    @property
    def summary(self) -> str:
        words = f"{self.host} answered {self.status} {self.code}".strip()
        return f"{words} ({self.message})" if self.message else words

    def require_success(self, advice: Mapping[int, str] | None = None) -> None:
        if not self.ok:
            remedy = {407: _PROXY_LOGIN, **(advice or {})}.get(self.status)
            if self.is_page and self.status in (403, 502, 503, 504):
                remedy = (
                    "the answer is a web page, so a proxy or a load balancer on the way gave it"
                )
            raise Refusal(f"{self.summary}: {remedy}" if remedy else self.summary, self.status)
        if self.status == 200 and self.is_page:
            raise Unavailable(
                f"{self.host} answered with a web page: check the URL, and any proxy on the way"
            )

    def json(self, envelope: int = 0) -> Document:
        try:
            return parse(self.body, envelope=envelope)
        except DocumentError as error:
            raise Unavailable(f"the reply from {self.host} {error}") from None

    def fields_of(self, parent: str) -> dict[str, str]:
        """Read the text of each child of XML's element `parent`, in bounded time and memory."""
        fields: dict[str, list[str]] = {}
        open_tags: list[str] = []
        allowance = iter(range(_MOST_ELEMENTS))
        offset = reached = 0

        def refuse(*_: object) -> None:
            raise Unavailable(
                f"the reply from {self.host} is XML, but not what CloudFormation sends"
            )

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
            for offset in range(0, len(self.body), _SLICE):
                if offset - reached > _SLICE:  # One endless tag, which expat would hold whole.
                    refuse()
                parser.Parse(self.body[offset : offset + _SLICE], False)
            parser.Parse(b"", True)
        except (expat.ExpatError, LookupError, ValueError):
            raise Unavailable(
                f"the reply from {self.host} is not XML: is that Heat's CloudFormation API?"
            ) from None
        if not fields:
            refuse()
        return {tag: "".join(pieces) for tag, pieces in fields.items()}

    def _find(self, pattern: re.Pattern[bytes]) -> str:
        match = pattern.search(self.body[:8192])
        return match[match.lastindex or 0].decode(errors="replace") if match else ""
