"""Turning what a person typed, or what Heat sent, into a setting's value.

Each reader takes text or a JSON value, and raises ConfigError with the form that it wanted.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from collectagent.errors import ConfigError
from collectagent.metadata import paths

T = TypeVar("T")
Reader = Callable[..., Any]

_DURATION = re.compile(r"(\d{1,9}(?:\.\d*)?|\.\d+) *(ms|s|sec|m|min|h|d)?", re.ASCII | re.I)
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LONGEST = 366 * 86400
_LONGEST_COMMAND = 128 * 1024  # shlex takes quadratic time.


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        raise ConfigError("must be text")
    written = str(value).strip()
    if not written.isprintable():
        raise ConfigError("must be one line of printable text")
    return written


def duration(value: Any) -> float:
    match = _DURATION.fullmatch(f"{value:.9f}" if isinstance(value, float) else str(value).strip())
    seconds = float(match[1]) * _SECONDS[(match[2] or "s").lower()] if match else None
    if seconds is None or seconds > _LONGEST:
        raise ConfigError(f"{value!r} is not a duration: write 30, 0.5, 90s or 2h, up to a year")
    return seconds


def interval(value: Any) -> float:
    if not (seconds := duration(value)):
        raise ConfigError("must be more than 0")
    return seconds


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ConfigError(f"{value!r} is neither true nor false")
    return word in ("true", "yes", "on", "1")


def count(value: Any) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", text(value)):
        raise ConfigError(f"{value!r} is not a whole number from 1 to 999999")
    return int(text(value))


def command(value: Any) -> tuple[str, ...]:
    """Read a list of words, or a line that is split as a shell would. No shell runs it."""
    if isinstance(value, str) and len(value) > _LONGEST_COMMAND:
        raise ConfigError("is longer than the limit of 128 KiB")
    try:
        words = tuple(map(text, value) if isinstance(value, list) else shlex.split(text(value)))
    except ValueError:
        raise ConfigError("has a quote that is never closed") from None
    if not words:
        raise ConfigError("must be a command")
    return words


def file_path(value: Any, base: Path | None = None) -> Path:
    """The path is made absolute, because a daemon and its hooks run in other directories."""
    if not (written := text(value)):
        raise ConfigError("must be the name of a file or a directory")
    return Path(os.path.abspath(os.path.join(base or "", os.path.expanduser(written))))


def file_paths(value: Any, base: Path | None = None) -> tuple[Path, ...]:
    return tuple(file_path(item, base) for item in (value if isinstance(value, list) else [value]))


def url(value: Any) -> str:
    written = text(value)
    try:
        parts = urlsplit(written)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in written:
        raise ConfigError("must be a URL that starts with http:// or https://")
    return written


def proxy(value: Any) -> str:
    return url(value if "://" in text(value) else f"http://{text(value)}")


def metadata_path(value: Any) -> paths.Pattern:
    return paths.parse(text(value))


def resource_path(value: Any) -> paths.Keys:
    pattern = metadata_path(value)
    if len(pattern) < 2 or None in pattern:
        raise ConfigError(f"{value!r} must be RESOURCE.Metadata, with or without keys after it")
    resource, field, *keys = map(str, pattern)
    return (resource, "Metadata" if field.lower() == "metadata" else field, *keys)


def one_of(*words: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        word = text(value).lower()
        if word not in words:
            raise ConfigError(f"{value!r} is not one of {', '.join(words)}")
        return word

    return read


def several(read: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """Read a list, or values with commas or spaces between them."""
    return lambda v: tuple(map(read, v if isinstance(v, list) else paths.split_list(text(v))))
