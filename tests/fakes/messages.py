"""Requests and replies, as the sandbox's services and its users see them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # Exactly as on the wire.
    headers: Message  # Names match in any case.
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def media_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip()


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    phrase: str | None = None  # For the status line, in place of the standard words.


HANG_UP = Reply(0, phrase="close the connection and write nothing")


class Refusal(Exception):
    """Ends the handling of a request with this reply."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.status)
        self.reply = reply


def json_reply(status: int, value: Any, headers: Mapping[str, str] | None = None) -> Reply:
    body = json.dumps(value).encode()
    return Reply(status, body, {"Content-Type": "application/json", **(headers or {})})


def text_reply(status: int, text: str, headers: Mapping[str, str] | None = None) -> Reply:
    kind = {"Content-Type": "text/plain; charset=UTF-8"}
    return Reply(status, text.encode(), {**kind, **(headers or {})})
