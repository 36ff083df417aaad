"""Mustache as os-apply-config means it: nothing is escaped, and what is not text is JSON.

pystache has no limits, and does not say where a tag stands. Its parser and engine get both here.
"""

from __future__ import annotations

import difflib
import json
import math
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from pystache import parser, renderengine

from collectagent.errors import TemplateError
from collectagent.metadata.document import MAX_BYTES, TOO_BIG, Document
from collectagent.system.control import Control

MOST_NAMED = 10
_ABSENT: Any = object()


def check(template: Path) -> None:
    _Parser(str(template), _read(template)).parsed()


class Engine(renderengine.RenderEngine):  # type: ignore[misc]
    """Renders one template, within the size and time that an executable one has."""

    trims_lone_tags = True  # Spaces after a tag that is alone on its line vanish with that line.

    def __init__(self, partials: Path | None, control: Control | None, timeout: float) -> None:
        super().__init__(literal=str, escape=str, resolve_context=_section_value)
        self.missing: dict[_Variable | _Partial, str] = {}  # A sentence on each that was absent.
        self.hints = MOST_NAMED  # How many more missing keys get one. Each takes a search.
        self.values: set[tuple[str, str]] = set()  # Each that was printed, after its tag's name.
        self.absent_partials: set[str] = set()
        self.size = 0  # Of the output so far.
        self._partials = partials
        self._parsed_partials: dict[tuple[str, str], _Block] = {}
        self._control = control or Control()
        self._timeout = timeout
        self._deadline = math.inf
        self._name = ""

    def render_file(self, template: Path, document: Document) -> bytes:
        return self.expand(_read(template), document, str(template))

    def expand(self, text: str, document: Document, name: str) -> bytes:
        self._name, self._deadline = name, time.monotonic() + self._timeout
        if len(text) > MAX_BYTES:
            raise TemplateError(f"{name} {TOO_BIG}")
        try:
            parsed = _Parser(name, text, self.trims_lone_tags).parsed()
            content = parsed.render(self, _Scopes([document])).encode()
        except RecursionError:
            raise TemplateError(f"{name}: its sections or partials nest without end") from None
        except UnicodeEncodeError:
            raise TemplateError(f"{name}: a value that it uses is not valid Unicode") from None
        except MemoryError:
            raise TemplateError(f"{name} needs more memory than this process may use") from None
        self.reach(len(content))
        return content

    def reach(self, size: int) -> None:
        """Note the size of the output, and go on only if every limit allows it."""
        self.size = size
        if size > MAX_BYTES:
            raise TemplateError(f"the output of {self._name} {TOO_BIG}")
        if self._control.stopping:
            raise TemplateError(f"{self._name} was interrupted because the agent stopped")
        if time.monotonic() > self._deadline:
            raise TemplateError(f"{self._name} timed out after {self._timeout:g} s")
        self._control.beat()

    def partial(self, name: str, indent: str) -> _Block:
        if (name, indent) not in self._parsed_partials:
            path = self._partials and self._partials / f"{name}.mustache"
            if path and path.is_file():
                text = _read(path)
            else:
                text = ""
                self.absent_partials.add(name)
            indented = re.sub(r"(?m)^(?=.)", indent, text)
            parsed = _Parser(str(path), indented, self.trims_lone_tags).parsed()
            self._parsed_partials[name, indent] = parsed
        return self._parsed_partials[name, indent]


class _Scopes(list[Any]):
    """The document, and then the value of each section that is open."""

    push = list.append

    def find(self, name: str) -> Any:
        if name == ".":
            return self[-1]
        first, *rest = name.split(".")
        maps = (scope for scope in reversed(self) if isinstance(scope, dict))
        value = next((scope[first] for scope in maps if first in scope), _ABSENT)
        for key in rest:
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        return value

    def nearest(self, name: str) -> str:
        """Find the most alike name that exists, key by key, for as long as any key is alike."""
        inside: Any = {k: v for scope in self if isinstance(scope, dict) for k, v in scope.items()}
        found = []
        for key in name.split("."):
            keys = inside if isinstance(inside, dict) else {}
            alike = [key] if key in keys else difflib.get_close_matches(key.lower(), keys, 1, 0.5)
            if not alike:
                break
            found.append(alike[0])
            inside = keys[alike[0]]
        return ".".join(found)


def _section_value(scopes: _Scopes, name: str) -> Any:
    """A section on an absent key is how a template says that it is optional."""
    return None if (value := scopes.find(name)) is _ABSENT else value


class _Variable(NamedTuple):
    name: str
    place: str

    def render(self, engine: Engine, scopes: _Scopes) -> str:
        value = scopes.find(self.name)
        if value is _ABSENT and self not in engine.missing:
            engine.missing[self] = f"{self.place}: {self.name} is not in the metadata"
            if engine.hints:
                engine.hints -= 1
                nearest = scopes.nearest(self.name)
                hint = f"the nearest key is {nearest}" if nearest else "nor is any key like it"
                engine.missing[self] += f" ({hint})"
        if not isinstance(value, str):
            value = "" if value is None or value is _ABSENT else json.dumps(value)
        engine.reach(engine.size + len(value))
        engine.values.add((self.name, value))
        return str(value)


class _Partial(NamedTuple):
    name: str
    indent: str
    place: str

    def render(self, engine: Engine, scopes: _Scopes) -> str:
        partial = engine.partial(self.name, self.indent)
        if self.name in engine.absent_partials:
            engine.missing[self] = (
                f"{self.place}: there is no partial {self.name}.mustache at the top of the tree"
            )
        return partial.render(engine, scopes)


class _Block(NamedTuple):
    """A template, or the body of a section. Each pass through it counts against the limits."""

    parsed: Any

    def render(self, engine: Engine, scopes: _Scopes) -> str:
        before = engine.size
        text: str = self.parsed.render(engine, scopes)
        engine.reach(before + len(text))
        return text


class _Parser(parser._Parser):  # type: ignore[misc]
    def __init__(self, name: str, text: str, trims_lone_tags: bool = True) -> None:
        super().__init__(raise_on_mismatch=True)
        self._name, self._text, self._trims_lone_tags = name, text, trims_lone_tags
        self._line, self._position = 1, 0

    def parsed(self) -> _Block:
        try:
            return _Block(self.parse(self._text))
        except parser.ParsingError as error:
            tag = error.info
            line = self._text.count("\n", 0, tag.position - 1) + 1
            # For an unclosed section pystache gives the name of some later tag.
            problem = (
                f"{{{{/{tag.tag_key}}}}} matches no open section"
                if tag.tag_type == "/"
                else "the section that opens here is never closed"
            )
            raise TemplateError(f"{self._name}, line {line}: {problem}") from None
        except IndexError:
            raise TemplateError(
                f"{self._name}: a change of delimiters needs two, as in {{{{=<% %>=}}}}"
            ) from None

    def search(self, text: str, start: int) -> re.Match[str] | None:
        """pystache looks for each tag with this, so here its line is known."""
        if tag := self._tags.search(text, start):
            self._line += text.count("\n", self._position, tag.start())
            self._position = tag.start()
        return tag

    def _compile_delimiters(self) -> None:
        tag: str = parser._compile_template_re(self._delimiters).pattern
        if self._trims_lone_tags:
            starts_line = (
                rf"(?<![^\r\n]) (?= [\ \t]* {re.escape(self._delimiters[0])} \s* [!>/\#^=])"
            )
            tag = rf"(?P<lone> {starts_line} )? {tag} (?(lone) (?: [\ \t]* (?![^\r\n]) )? )"
        self._tags, self._template_re = re.compile(tag, re.VERBOSE), self

    def _make_interpolation_node(self, kind: str, name: str, indent: str) -> Any:
        place = f"{self._name}, line {self._line}"
        if kind in ("", "&"):
            return _Variable(name, place)
        if kind == ">":
            return _Partial(name, indent, place)
        return super()._make_interpolation_node(kind, name, indent)

    def _make_section_node(self, text: str, kind: str, name: str, body: Any, *span: int) -> Any:
        return super()._make_section_node(text, kind, name, _Block(body), *span)


def _read(template: Path) -> str:
    if template.stat().st_size > MAX_BYTES:
        raise TemplateError(f"{template} {TOO_BIG}")
    try:
        return template.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise TemplateError(f"{template} is not UTF-8 text: save it as UTF-8") from None
