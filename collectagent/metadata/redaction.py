"""Which values are secret, and how they are masked."""

from __future__ import annotations

import bisect
import functools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

from collectagent.metadata import paths
from collectagent.metadata.paths import Keys, Pattern

MASK = "***"
# Masking a shorter value wherever it occurs would shred the log, and give the value away.
SHORTEST_SECRET = 4

_SECRET_KEY = re.compile(r"pass|secret|token|key(?!stone)", re.IGNORECASE)
_SECRET_IN_TEXT = re.compile(
    r"://[^\s/:@\[]{0,256}:(?:([^\s/]{1,512})|(?!\d+/)([^\s@'\"]{1,512}))@"
    r"|[?&;](?:signature|temp_url_sig|awsaccesskeyid|x-amz-(?:signature|credential|security-token))"
    r"=([^&\s'\"]+)"
    r"|\b(aHR0c[\w+/]{40,}=*)"  # A URL in base64, as Windows templates pass a handle.
    r"|x-auth-token: *([^\s'\"]+)"
    r'|"(?:password|token)": *"((?:[^"\\]|\\.){1,4096})"',
    re.IGNORECASE,
)
_NEXT_HOST = re.compile(r"@[\w.:\[\]-]+,[^:,]*:")  # In rabbit://me:ONE@a:5672,me:TWO@b:5672/


def is_secret(keys: Keys, listed: Sequence[Pattern]) -> bool:
    return any(map(_SECRET_KEY.search, keys)) or any(
        len(pattern) <= len(keys) and paths.overlaps(pattern, keys) for pattern in listed
    )


def secrets_in(value: Any, listed: Sequence[Pattern] = (), at: Keys = ()) -> Iterator[str]:
    if isinstance(value, (dict, list)):
        for key, child in paths.children(value).items():
            yield from secrets_in(child, listed, _inside(value, at, key))
    elif is_secret(at, listed):
        if value is not None and not isinstance(value, bool):
            yield str(value)
    elif isinstance(value, str):
        for start, end in _spans_by_shape(value):
            yield from {value[start:end], *_NEXT_HOST.split(value[start:end])}


class _Index:
    """Finds any of many strings, in a time that does not grow with their number."""

    def __init__(self, strings: Iterable[str]) -> None:
        self.strings = set(strings)
        self._sizes: dict[str, set[int]] = {}  # Of the strings that begin alike.
        for string in self.strings:
            self._sizes.setdefault(string[:SHORTEST_SECRET], set()).add(len(string))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for start, sizes in self._candidates(text):
            for end in (start + size for size in sizes):
                if end <= len(text) and text[start:end] in self.strings:
                    yield start, end

    def unfinished(self, text: str) -> int:
        """The length of the longest end of the text with which one of the strings begins."""
        for start, sizes in self._candidates(text):
            if len(text) - start < max(sizes):
                rest = text[start:]
                place = bisect.bisect_left(self._sorted, rest)
                if any(string.startswith(rest) for string in self._sorted[place : place + 1]):
                    return len(rest)
        return 0

    @functools.cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.strings)

    def _candidates(self, text: str) -> Iterator[tuple[int, set[int]]]:
        sizes_for = self._sizes.get
        for start in range(len(text) if self.strings else 0):
            if sizes := sizes_for(text[start : start + SHORTEST_SECRET]):
                yield start, sizes


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), listed: Sequence[Pattern] = ()) -> None:
        forms = (form for secret in set(secrets) for form in _forms(secret))
        self._forms = _Index(form for form in forms if len(form) >= SHORTEST_SECRET)
        self._listed = listed

    @functools.cached_property
    def _reversed_forms(self) -> _Index:
        return _Index(form[::-1] for form in self._forms.strings)

    def mask(self, text: str, *, cut_before: bool = False, cut_after: bool = False) -> str:
        """Mask every secret, and also what a cut at either end has left of one."""
        spans = [*_spans_by_shape(text), *self._forms.spans(text)]
        if cut_before and (size := self._reversed_forms.unfinished(text[::-1])):
            spans.append((0, size))
        if cut_after and (size := self._forms.unfinished(text)):
            spans.append((len(text) - size, len(text)))
        pieces: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not pieces:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def mask_value(self, value: Any, at: Keys = ()) -> Any:
        """A copy of the part of a document that stands at `at`, fit to be shown."""
        if isinstance(value, dict):
            return {k: self.mask_value(v, _inside(value, at, k)) for k, v in value.items()}
        if isinstance(value, list):
            return [self.mask_value(item, (*at, str(i))) for i, item in enumerate(value)]
        if value is not None and is_secret(at, self._listed):
            return MASK
        text = value if isinstance(value, str) else json.dumps(value)
        masked = self.mask(text)
        return value if masked == text else masked


def _inside(parent: Any, at: Keys, key: str) -> Keys:
    """A deployment's input is {name, value}, so there the name says what the value is."""
    if key in ("value", "default") and _SECRET_KEY.search(str(parent.get("name"))):
        return (*at, key, "secret")
    return (*at, key)


def _spans_by_shape(text: str) -> Iterator[tuple[int, int]]:
    return (match.span(match.lastindex or 0) for match in _SECRET_IN_TEXT.finditer(text))


def _forms(secret: str) -> Iterator[str]:
    """The ways in which a hook is likely to print it. Output is masked line by line."""
    yield from (line.strip() for line in secret.splitlines())
    yield from (secret, unquote(secret), quote(secret, safe="", errors="replace"))
    yield from (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    yield secret.replace("'", "'\\''")  # As `set -x` shows it.
