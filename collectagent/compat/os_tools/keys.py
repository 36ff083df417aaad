"""os-apply-config's key queries: its dotted keys, and the types that it checks."""

from __future__ import annotations

import re
from typing import Any

from collectagent.errors import ConfigError
from collectagent.metadata.document import Document

_ADDRESS = r"[A-Za-z0-9/.:-]*"
_DEVICE = r"r\d+z\d+-[.-_a-z]+:%PORT%/[^,]+"
TYPES = {
    "default": r"[A-Za-z0-9_]*",
    "int": r"[0-9]+",
    "username": r"[A-Za-z0-9_-]+",
    "netaddress": _ADDRESS,
    "netdevice": _ADDRESS,
    "dsn": r"[a-zA-Z0-9]+://([a-zA-Z0-9+_-]+(:[^@]+)?)?(@?[a-zA-Z0-9/_.-]+)?(\?[a-zA-Z0-9=_-]+)?",
    "swiftdevices": rf"{_DEVICE}(,{_DEVICE})*,?",
    "raw": r"(?s:.*)",
}


def find(document: Document, key: str) -> Any:
    """None if it is missing or null. No dot can be escaped, and -1 is a list's last item."""
    value: Any = document
    for part in key.split("."):
        try:
            value = value[int(part) if isinstance(value, list) else part]
        except (LookupError, TypeError, ValueError):
            return None
    return value


def require_type(key: str, value: Any, kind: str) -> None:
    """Scripts rely on the check seeing Python's spelling of the value. It may be a secret."""
    if not re.fullmatch(rf"(?:{TYPES[kind]})\n?", str(value)):
        raise ConfigError(f"the value of {key} is not of type {kind}: --type raw accepts anything")


def subhash(document: Document, key: str) -> Document:
    for part in key.split(".") if key else ():
        if not isinstance(inner := document.get(part), dict):
            raise ConfigError(f"--subhash: {key} is not a map in the metadata")
        document = inner
    return document
