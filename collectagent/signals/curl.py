"""Reading Heat's `curl_cli` command line. It is never given to a shell, or to curl."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from collectagent.errors import ConfigError

_VALUED = {
    **dict.fromkeys(("-X", "--request"), "method"),
    **dict.fromkeys(("-H", "--header"), "header"),
    **dict.fromkeys(("-d", "--data", "--data-binary", "--data-raw"), "data"),
    "--url": "url",
}
_INSECURE = ("-k", "--insecure")
_ABOUT_OUTPUT = ("-i", "--include", "-s", "--silent", "-S", "--show-error", "-f", "--fail")
_LONGEST = 128 * 1024  # As for an argument on Linux. shlex takes quadratic time.


class CurlCommand(NamedTuple):
    url: str
    method: str
    headers: dict[str, str]
    data: str | None
    insecure: bool


def parse(command: str) -> CurlCommand:
    found: dict[str, list[str]] = {"url": [], "method": [], "header": [], "data": []}
    insecure = False
    words = _words(command)
    for word in words:
        if word[:2] in _VALUED and len(word) > 2:
            found[_VALUED[word[:2]]].append(word[2:])
        elif word in _VALUED:
            if (value := next(words, None)) is None:
                raise ConfigError(f"in the curl command, {word} lacks its value")
            if value.strip().lower() == "x-auth-token:":
                raise ConfigError(
                    "the curl command has lost its token: a shell has removed its quotes, "
                    "so put the whole command inside double quotes"
                )
            found[_VALUED[word]].append(value)
        elif word.lower().startswith(("http://", "https://")):
            found["url"].append(word)
        else:
            flags = [f"-{c}" for c in word[1:]] if word[:1] == "-" != word[1:2] else [word]
            if not flags or not set(flags) <= {*_INSECURE, *_ABOUT_OUTPUT}:
                raise ConfigError(
                    f"the curl command has {_quoted(word)}, which is not understood: give "
                    "curl_cli as Heat made it, with at most --insecure and --data-binary added"
                )
            insecure = insecure or bool(set(flags) & set(_INSECURE))
    if len(found["url"]) != 1 or len(found["data"]) > 1:
        raise ConfigError("the curl command must have one URL, and at most one --data-binary")
    headers = dict(map(_header, found["header"]))
    method = found["method"][-1].upper() if found["method"] else "POST"
    return CurlCommand(found["url"][0], method, headers, next(iter(found["data"]), None), insecure)


def _words(command: str) -> Iterator[str]:
    if len(command) > _LONGEST:
        raise ConfigError("the curl command is longer than the limit of 128 KiB")
    try:
        return iter(shlex.split(command.replace("\\\r\n", " ").replace("\\\n", " "))[1:])
    except ValueError:
        raise ConfigError("the curl command has a quote that is never closed") from None


def _header(line: str) -> tuple[str, str]:
    name, colon, value = (part.strip() for part in line.partition(":"))
    if not (colon and name.replace("-", "").isalnum() and line.isascii() and line.isprintable()):
        raise ConfigError("the curl command has a header that is not `Name: value`")
    return name.title(), value


def _quoted(word: str) -> str:
    """A long stray word may be a token that has lost its quotes."""
    return repr(word) if len(word) <= 24 else f"a word that begins {word[:3]!r}"
