"""A file with a `context`: our one Mustache, but with the escaping of HTML that cfn-init has."""

from __future__ import annotations

import html
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from collectagent.cfn_init.model import InitError
from collectagent.metadata.document import MAX_BYTES, TOO_BIG
from collectagent.system.control import Control
from collectagent.templates import mustache

_NAME = "the template"
_TIMEOUT = 60


def render(template: IO[bytes], context: Mapping[str, Any], control: Control) -> bytes:
    if len(data := template.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise InitError(f"{_NAME} {TOO_BIG}")
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise InitError("it has a context, but is not UTF-8 text") from None
    return _Engine(text, control).expand("{{>.}}", dict(context), _NAME)


class _Engine(mustache.Engine):
    """The template is its only partial, which lets it be read by the parser below."""

    def __init__(self, text: str, control: Control) -> None:
        super().__init__(None, control, _TIMEOUT)
        self._text = text

    def partial(self, name: str, indent: str) -> Any:
        text, self._text = self._text, ""
        return _Parser(_NAME, text, trims_lone_tags=False).parsed()


class _Parser(mustache._Parser):
    def _make_interpolation_node(self, kind: str, name: str, indent: str) -> Any:
        node = super()._make_interpolation_node(kind, name, indent)
        return node if kind else _Escaped(node)


class _Escaped(NamedTuple):
    variable: Any

    def render(self, engine: mustache.Engine, scopes: Any) -> str:
        return html.escape(self.variable.render(engine, scopes), quote=False).replace('"', "&quot;")
