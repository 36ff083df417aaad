"""Calls to the servers' JSON APIs, and waiting for their effects."""

import contextlib
import json
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from email.message import Message
from typing import Any, TypeVar

from control.errors import Error
from control.layout import PASSWORD, URLS

T = TypeVar("T")

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Client-ID": "de7c10bd-0000-4000-8000-000000000000",  # Zaqar demands one.
}


def request(
    method: str, url: str, body: Any = None, token: str = "", extra: dict[str, str] | None = None
) -> tuple[Any, Message]:
    headers = _HEADERS | ({"X-Auth-Token": token} if token else {}) | (extra or {})
    data = None if body is None else json.dumps(body).encode()
    try:
        with _OPENER.open(urllib.request.Request(url, data, headers, method=method), None, 90) as r:
            return json.loads(r.read() or "null"), r.headers
    except urllib.error.HTTPError as error:
        detail = error.read().decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError):
            detail = json.loads(detail)["error"]["message"]
        raise Error(f"{method} {url}: {error.code} {detail}") from None
    except OSError as error:
        raise Error(f"{method} {url}: {error}") from None


def login(name: str) -> tuple[str, str]:
    """Return a token and the project ID for the user and project both called `name`."""
    who = {"name": name, "domain": {"id": "default"}}
    identity = {"methods": ["password"], "password": {"user": {**who, "password": PASSWORD}}}
    auth = {"auth": {"identity": identity, "scope": {"project": who}}}
    body, headers = request("POST", f"{URLS['keystone']}/v3/auth/tokens", auth)
    return headers["X-Subject-Token"], body["token"]["project"]["id"]


def wait_for(what: str, probe: Callable[[], T | None], timeout: float) -> T:
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise Error(f"waited {timeout:g} s for {what}")
        time.sleep(0.2)
    return result
