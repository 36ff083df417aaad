"""Which values are secret, and how they are masked."""

from __future__ import annotations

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
    r"://[^\s/:@]{0,256}:([^\s/]{1,512})@"
    r"|[?&;](?:signature|temp_url_sig|awsaccesskeyid|x-amz-(?:signature|credential|security-token))"
    r"=([^&\s'\"]+)"
    r"|x-auth-token: *([^\s'\"]+)"
    r'|"(?:password|token)": *"((?:[^"\\]|\\.){1,4096})"',
    re.IGNORECASE,
)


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
        yield from (value[start:end] for start, end in _spans_by_shape(value))


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), listed: Sequence[Pattern] = ()) -> None:
        forms = {form for secret in set(secrets) for form in _forms(secret)}
        self._forms = [form for form in forms if len(form) >= SHORTEST_SECRET]
        self._listed = listed

    def mask(self, text: str, *, cut_before: bool = False, cut_after: bool = False) -> str:
        """Mask every secret, and also what a cut at either end has left of one."""
        spans = list(_spans_by_shape(text))
        for form in self._forms:
            start = text.find(form)
            while start >= 0:
                spans.append((start, start + len(form)))
                start = text.find(form, start + 1)
            if cut_before and (size := _overlap(form, text)):
                spans.append((0, size))
            if cut_after and (size := _overlap(text, form)):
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


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` with which `right` begins."""
    sizes = range(min(len(left), len(right)), SHORTEST_SECRET - 1, -1)
    return next((size for size in sizes if left.endswith(right[:size])), 0)
