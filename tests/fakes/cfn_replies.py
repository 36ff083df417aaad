"""The XML and the errors of Heat's CloudFormation API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from xml.sax.saxutils import escape

from tests.fakes.messages import Refusal, Reply, text_reply

_ERRORS = {
    "AccessDenied": (403, "User is not authorized to perform action"),
    "IncompleteSignature": (400, "The request signature does not conform to AWS standards"),
    "InternalFailure": (500, "The request processing has failed due to an internal error"),
    "InvalidAction": (400, "The action or operation requested is invalid"),
    "InvalidParameterValue": (400, "A bad or out-of-range value was supplied"),
    "MissingAuthenticationToken": (403, "Does not contain a valid AWS Access Key or certificate"),
}

# What the web server says when Heat raises an error that it has no way to render.
UNCAUGHT = text_reply(
    500,
    "Internal Server Error\n\nThe server encountered an unexpected internal server error\n",
    {"Connection": "close"},
)


def xml_reply(status: int, document: Mapping[str, Any], phrase: str | None = None) -> Reply:
    headers = {"Content-Type": "application/xml; charset=UTF-8"}
    return Reply(status, _elements(document).encode(), headers, phrase)


def aws_error(code: str, detail: str = "") -> Refusal:
    status, summary = _ERRORS[code]
    error = {
        "Type": "Server" if status >= 500 else "Sender",
        "Code": code,
        "Message": f"{summary}:{detail}" if detail else summary,
    }
    return Refusal(xml_reply(status, {"ErrorResponse": {"Error": error}}, code))


def _elements(value: Any) -> str:
    if not isinstance(value, Mapping):
        return escape(value)
    return "".join(f"<{name}>{_elements(child)}</{name}>" for name, child in value.items())
