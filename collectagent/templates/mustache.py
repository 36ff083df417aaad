"""Mustache as os-apply-config means it: nothing is escaped, and what is not text is JSON."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pystache
from pystache.parser import ParsingError

from collectagent.metadata.document import MAX_BYTES, TOO_BIG, Document
from collectagent.templates.error import TemplateError


def check(template: Path) -> None:
    _parse(template, _read(template))


def render(template: Path, document: Document, partials: Path) -> bytes:
    renderer = _Renderer(escape=str, missing_tags="ignore", partials=_Partials(partials))
    try:
        return str(renderer.render(_parse(template, _read(template)), document)).encode()
    except RecursionError:
        raise TemplateError(f"{template}: its sections or partials nest without end") from None
    except UnicodeEncodeError:
        raise TemplateError(f"{template}: a value that it uses is not valid Unicode") from None


class _Renderer(pystache.Renderer):  # type: ignore[misc]
    def str_coerce(self, val: Any) -> str:
        return "" if val is None else json.dumps(val)


class _Partials:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def get(self, name: str) -> str:
        path = self._directory / f"{name}.mustache"
        text = _read(path) if path.is_file() else ""
        _parse(path, text)
        return text


def _read(template: Path) -> str:
    if template.stat().st_size > MAX_BYTES:
        raise TemplateError(f"{template} {TOO_BIG}")
    try:
        return template.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise TemplateError(f"{template} is not UTF-8 text: save it as UTF-8") from None


def _parse(template: Path, text: str) -> Any:
    try:
        return pystache.parse(text, raise_on_mismatch=True)
    except ParsingError as error:
        tag = error.info
        line = text.count("\n", 0, tag.position - 1) + 1
        problem = "matches no open section" if tag.tag_type == "/" else "is never closed"
        # For an unclosed section pystache gives the name of some later tag.
        name = f"{{{{/{tag.tag_key}}}}}" if tag.tag_type == "/" else "the section that opens here"
        raise TemplateError(f"{template}, line {line}: {name} {problem}") from None
    except IndexError:
        raise TemplateError(
            f"{template}: a change of delimiters needs two, as in {{{{=<% %>=}}}}"
        ) from None
