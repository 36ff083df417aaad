"""A hook's header comments, such as `# collectagent-watch: rabbit`."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from collectagent.config import values
from collectagent.errors import ConfigError
from collectagent.metadata import paths

_HEADER = re.compile(r"\s*(?:#+|//|--)\s*collect[-_]?agent[-_]([\w-]+)\s*([:=]|(?=\s))(.*)", re.I)
# In any comment, or with none: some word, a header's name, and then its colon or a user's name.
_LOOKALIKE = re.compile(
    r"""(?:[^'"]*#)?[\W_]{0,40}([a-z][\w -]{7,13}?)[\W_]{0,3}"""
    r"(?:(user|stage|watch|timeout|reads|on)\s{0,9}[:=]|user\W{1,9}[\w-]+\W{0,9}$)",
    re.I,
)
_ASSIGNMENT = re.compile(r"""[\s"'${]*\w+[=:]""")  # COLLECTAGENT_USER=x is a program's own affair.
_REMARK = re.compile(r"""\s(#.*|\([^"']*\))\s*$""")
_LONGEST = 4096
_LISTS = ("watch", "on", "reads")
_NAMES = (*_LISTS, "timeout", "user", "stage", "check")


def read(text: str) -> dict[str, Any]:
    """The headers of a program's text, as fields of a Hook."""
    found: dict[str, list[str]] = {}
    for name, value in _lines(text):
        found.setdefault(name, []).extend(paths.split_list(value) if name in _LISTS else [value])
    fields: dict[str, Any] = {}
    for name, items in found.items():
        try:
            fields |= _fields(name, items)
        except ConfigError as error:
            raise ConfigError(f"collectagent-{name}: {error}") from None
    return fields


def _lines(text: str) -> Iterator[tuple[str, str]]:
    for line in map(_as_seen, text.split("\n")):
        if not (header := _HEADER.match(line)) or not (header[2] or header[1].lower() in _NAMES):
            _refuse_lookalike(line)
            continue
        name, colon, value = header[1].lower(), header[2], header[3]
        if name not in _NAMES:
            known = ", ".join(_NAMES)
            raise ConfigError(f"there is no header collectagent-{header[1]}: use one of {known}")
        if not colon:
            raise ConfigError(f"collectagent-{name} lacks the colon after it")
        if len(value) > _LONGEST:
            raise ConfigError(
                f"collectagent-{name} is longer than the limit of {_LONGEST} characters: "
                "spread it over several lines"
            )
        yield name, _REMARK.sub("", value).strip()


def _as_seen(line: str) -> str:
    """Text that is pasted from a web page has spaces, dashes and marks that only look plain."""
    if line.isascii():
        return line
    plain = {"Zs": " ", "Pd": "-", "Cf": ""}
    return "".join(plain.get(unicodedata.category(letter), letter) for letter in line)


def _refuse_lookalike(line: str) -> None:
    """To pass over a mistyped `collectagent-user` would run the hook as root."""
    found = _LOOKALIKE.match(unicodedata.normalize("NFKC", line[:200]))
    if not found or _ASSIGNMENT.match(line):
        return
    if difflib.get_close_matches(found[1].lower(), ["collectagent"], cutoff=0.8):
        raise ConfigError(
            f"{found[0].strip()!r} is nearly a header: give it a line of its own that begins "
            f"`# collectagent-{(found[2] or 'user').lower()}:`, or reword it"
        )


def _fields(name: str, items: list[str]) -> dict[str, Any]:
    if not any(items):
        raise ConfigError("has no value: give one, or remove the line")
    if name == "watch":
        files = tuple(paths.file_glob(item) for item in map(_bare, items) if item.startswith("/"))
        watched = (item for item in items if not _bare(item).startswith("/"))
        return {"files": files, "watch": tuple(map(paths.parse, watched))}
    if name == "on":
        return {"on": tuple(map(values.one_of("change", "boot"), map(_bare, items)))}
    if name == "reads":
        if relative := [item for item in map(_bare, items) if not item.startswith("/")]:
            raise ConfigError(f"{relative[0]} is not an absolute path: give the whole of it")
        return {"reads": tuple(map(_bare, items))}
    if len(set(items)) > 1:
        raise ConfigError("is given twice: keep one")
    if name == "check":
        return {"check": values.command(items[0])}
    readers: dict[str, Callable[[str], Any]] = {
        "timeout": values.interval,
        "user": values.text,
        "stage": values.one_of("prepare", "drain"),
    }
    return {name: readers[name](_bare(items[0]))}


def _bare(item: str) -> str:
    return item.strip("\"'")
