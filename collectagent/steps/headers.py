"""A hook's header comments, such as `# collectagent-watch: rabbit`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from collectagent.config import values
from collectagent.errors import ConfigError
from collectagent.metadata import paths

_HEADER = re.compile(
    r"^[ \t]*(?:#+|//|--)[ \t]*collectagent[-_]([\w-]+)[ \t]*([:=]|(?=\s))(.*)$", re.I | re.M
)
_REMARK = re.compile(r"""\s(#.*|\([^"']*\))\s*$""")
_LONGEST = 4096
_LISTS = ("watch", "on", "reads")
_NAMES = (*_LISTS, "timeout", "user", "stage", "check")


def read(text: str) -> dict[str, Any]:
    """As fields of a Hook."""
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
    for written, colon, value in _HEADER.findall(text):
        name = written.lower()
        if colon and name not in _NAMES:
            known = ", ".join(_NAMES)
            raise ConfigError(f"there is no header collectagent-{written}: use one of {known}")
        if name in _NAMES:
            if not colon:
                raise ConfigError(f"collectagent-{name} lacks the colon after it")
            if len(value) > _LONGEST:
                raise ConfigError(
                    f"collectagent-{name} is longer than the limit of {_LONGEST} characters: "
                    "spread it over several lines"
                )
            yield name, _REMARK.sub("", value).strip()


def _fields(name: str, items: list[str]) -> dict[str, Any]:
    if not any(items):
        raise ConfigError("has no value: give one, or remove the line")
    if name == "watch":
        files = tuple(_bare(item) for item in items if _bare(item).startswith("/"))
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
