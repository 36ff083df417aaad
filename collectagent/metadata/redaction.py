"""Which values are secret, and how they are masked."""

from __future__ import annotations

import bisect
import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from collectagent.metadata import paths
from collectagent.metadata.document import levels, values_of
from collectagent.metadata.paths import Keys, Pattern

MASK = "***"
# Masking a shorter value wherever it occurs would shred the log, and give the value away.
SHORTEST_SECRET = 4
# A longer one is looked for piece by piece, so that no place in a text takes long to check.
_LONGEST_PIECE = 128
_FEW = 100  # Up to here, looking for each secret is quicker than looking at each place.

_SECRET_KEY = re.compile(r"pass|pwd|secret|token|key(?!stone)", re.IGNORECASE)
# Narrower, because scripts and their output are full of `key=` and `passed=`.
_NAME_END = r"(?:(?:passw|passphrase|secret|token)[\w.-]{0,40}|pass|(?<=\w)pwd|(?<=[\w.-])key)"
_IN_QUOTES = r"""["]((?:[^"\\]|\\.){1,4096})"|'((?:[^'\\]|\\.){1,4096})[']"""
_NOT_A_WORD = r"""(?!["']?(?:true|false|yes|no|none|null)(?:[\s"',;]|$))"""
_NOT_A_VARIABLE = r"""(?!=|"?\$(?:[({]|(?-i:[A-Z_]+)(?:[\s";]|$)))"""
_ASSIGNED = f"{_NAME_END}(?: = |=){_NOT_A_WORD}{_NOT_A_VARIABLE}"
_MAPPED = rf" {{0,8}}:\s{{0,8}}{_NOT_A_WORD}(?:{_IN_QUOTES}|(\d+))"
# Each shape's groups are secrets. It is tried only on text that has the string beside it.
_SHAPES = (
    ("@", r"://[^\s/:@\[]{0,256}:(?:([^\s/]{1,512})|(?!\d+/)([^\s@'\"]{1,512}))@"),
    (
        "=",
        r"[?&;](?:signature|temp_url_sig|awsaccesskeyid"
        r"|x-amz-(?:signature|credential|security-token))=([^&\s'\"]+)",
    ),
    ("aHR0c", r"\b(aHR0c[\w+/]{40,}=*)"),  # A URL in base64, as Windows templates pass handles.
    (
        "PRIVATE KEY",
        r"BEGIN [\w ]{0,30}PRIVATE KEY[\w ]{0,9}-----((?:[\w\s+/=:,\\]+|-(?!-))+)",
    ),
    ("LS0tLS1CRUdJTi", r"(LS0tLS1CRUdJTi[\w+/]{40,}=*)"),  # Any PEM file, in base64.
    (":", r"(?:x-auth-token:|authorization: *(?:basic|bearer) ) *([^\s'\"]+)"),
    ('"', f'{_NAME_END}"{_MAPPED}'),
    ("'", f"{_NAME_END}'{_MAPPED}"),
    ("=", rf"""{_ASSIGNED}(?:{_IN_QUOTES}|([^\s'"&]+))"""),
    # Alone on its line, as in an environment file, a value needs no quotes.
    ("=", rf"""^[\w.-]{{0,60}}{_ASSIGNED}([^\s'"][^\r\n]*)"""),
)
_MAY_HAVE_A_SHAPE = re.compile(r"""@|=|"|'|:(?!//)|aHR0c|PRIVATE KEY|LS0tLS1CRUdJTi""")
_NAMED = ("value", "default")
_UNRESERVED = re.compile(r"[\w.-]*", re.ASCII)  # No quoting changes these.
_SHELL_SPECIAL = re.compile(r"""[ !"$&'()*,;<>?\[\\\]^`{|}]|^[#~]""")
_C_ESCAPES = {
    **{code: f"\\{code:03o}" for code in (*range(32), 127)},
    **{ord(raw): f"\\{letter}" for raw, letter in zip("\a\b\x1b\f\n\r\t\v\\'", "abEfnrtv\\'")},
}
_C_ESCAPES_OF_BYTES = _C_ESCAPES | {code: f"\\{code:03o}" for code in range(128, 256)}
_NEXT_HOST = re.compile(r"@[\w.:\[\]-]+,[^:,]*:")  # In rabbit://me:ONE@a:5672,me:TWO@b:5672/


def is_secret(keys: Keys, listed: Sequence[Pattern]) -> bool:
    return any(map(_SECRET_KEY.search, keys)) or any(
        len(pattern) <= len(keys) and paths.overlaps(pattern, keys) for pattern in listed
    )


def secrets_in(value: Any, listed: Sequence[Pattern] = (), at: Keys = ()) -> Iterator[str]:
    if is_secret(at, listed):
        hidden, texts = [value], set[str]()
    else:
        hidden, texts = _sort_out(value)
        for pattern in listed:
            if paths.overlaps(pattern, at):
                hidden += (part for _, part in paths.find(value, pattern[len(at) :]))
    while hidden:
        part = hidden.pop()
        if isinstance(part, (dict, list)):
            hidden += values_of(part)
        elif part is not None and not isinstance(part, bool):
            yield str(part)
    for text in texts:
        for start, end in _spans_by_shape(text):
            yield from {text[start:end], *_NEXT_HOST.split(text[start:end])}
            with contextlib.suppress(ValueError):
                yield json.loads(f'"{text[start:end]}"')


def without_shared(document: Any, others: Iterable[Any]) -> Any:
    """Drop the entries that another document has too, since they can add no secret."""
    if not isinstance(document, dict):
        return document
    rest = dict(document)
    for other in others:
        if other is document:
            return {}
        for key in rest.keys() & other.keys() if isinstance(other, dict) else ():
            if key not in ("name", *_NAMED) and (
                rest[key] is other[key] or rest[key] == other[key]
            ):
                del rest[key]
    return rest


def _sort_out(value: Any) -> tuple[list[Any], set[str]]:
    """The parts that their keys call secret, and the other strings that may hold a secret.

    This visits every value of a document, so it keeps no paths and takes a level at a time.
    """
    hidden: list[Any] = []
    texts: set[str] = set()
    for level in levels([value]):
        maps = [each for each in level if isinstance(each, dict)]
        keys = set(filter(_SECRET_KEY.search, set().union(*maps)))
        hidden += (each[key] for each in maps for key in each.keys() & keys)
        named = (each for each in maps if "name" in each)
        hidden += (each.get(key) for each in named for key in _NAMED if _is_named_secret(each, key))
        texts |= {child for each in level for child in values_of(each) if isinstance(child, str)}
    return hidden, set(filter(_MAY_HAVE_A_SHAPE.search, texts))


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
        if len(self._sizes) <= _FEW and not any(start in text for start in self._sizes):
            return
        sizes_for = self._sizes.get
        for start in range(len(text)):
            if sizes := sizes_for(text[start : start + SHORTEST_SECRET]):
                yield start, sizes


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), listed: Sequence[Pattern] = ()) -> None:
        forms = (form for secret in set(secrets) for form in _forms(secret))
        self._forms = _Index(piece for form in forms for piece in _pieces(form))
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

    def preview(self, value: Any, at: Keys, limit: int) -> Any:
        """Mask a value. If its JSON is longer than the limit, give only its start and "...".

        What lies beyond the limit is never looked at.
        """
        text = ""
        for piece in self._json(value, at):
            text += piece
            if len(text) > limit:
                return text[:limit] + "..."
        return self.mask_value(value, at)

    def _json(self, value: Any, at: Keys) -> Iterator[str]:
        if isinstance(value, dict):
            yield "{"
            for index, (key, child) in enumerate(value.items()):
                yield f"{', ' if index else ''}{json.dumps(key)}: "
                yield from self._json(child, _inside(value, at, key))
            yield "}"
        elif isinstance(value, list):
            yield "["
            for index, child in enumerate(value):
                yield ", " if index else ""
                yield from self._json(child, (*at, str(index)))
            yield "]"
        else:
            yield json.dumps(self.mask_value(value, at))


def _is_named_secret(parent: Any, key: str) -> bool:
    """Whether it is the value of a {name, value} map whose name sounds secret."""
    return key in _NAMED and bool(_SECRET_KEY.search(str(parent.get("name"))))


def _inside(parent: Any, at: Keys, key: str) -> Keys:
    return (*at, key, "secret") if _is_named_secret(parent, key) else (*at, key)


def _spans_by_shape(text: str) -> Iterator[tuple[int, int]]:
    for sign, shape in _SHAPES:
        for match in re.finditer(shape, text, re.IGNORECASE | re.MULTILINE) if sign in text else ():
            yield match.span(match.lastindex or 0)


def _pieces(form: str) -> list[str]:
    """Split a long secret into pieces that overlap, so that any cut leaves one to be found."""
    if len(form) <= _LONGEST_PIECE:
        return [form] if len(form) >= SHORTEST_SECRET else []
    last = len(form) - _LONGEST_PIECE
    starts = (*range(0, last, _LONGEST_PIECE - SHORTEST_SECRET), last)
    return [form[start : start + _LONGEST_PIECE] for start in starts]


def _forms(secret: str) -> set[str]:
    """List the ways in which a hook is likely to print a secret."""
    if _UNRESERVED.fullmatch(secret):
        return {secret}
    forms = {form for text in {secret, unquote(secret)} for form in _quotings(text)}
    logged = {line.strip() for form in forms for line in form.splitlines()}
    return forms | logged


def _quotings(text: str) -> Iterator[str]:
    data = text.encode(errors="replace")
    yield text
    yield from (quote(data), quote(data, safe=""), quote(data, safe="!'()*"), quote_plus(data))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield repr(text)[1:-1]
    yield text.replace("'", "'\"'\"'")  # shlex.quote
    yield text.replace("'", "'\\''")  # bash's `set -x`
    yield text.translate(_C_ESCAPES)  # bash's $'...', for a control character
    yield data.decode("latin-1").translate(_C_ESCAPES_OF_BYTES)  # and, in the C locale, an accent
    yield _SHELL_SPECIAL.sub(r"\\\g<0>", text)  # printf %q
