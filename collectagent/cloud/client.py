"""What sources and signals share: the connections, Keystone's tokens, and Zaqar's queues."""

from __future__ import annotations

import json
import time
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from collectagent.cloud.http import Call, Http
from collectagent.cloud.reply import Reply
from collectagent.cloud.route import Route
from collectagent.config.settings import Credential
from collectagent.errors import Unavailable
from collectagent.system.control import Control

_MOST_TOKENS = 16  # Each deployment has a user of its own.
_LOGIN_ADVICE = {
    401: "Keystone refuses the user or the password, which go when their stack is deleted",
    404: "no Keystone v3 is there: check auth_url",
}
# Zaqar demands a UUID. It only uses it to hide a client's own messages from that client.
_ZAQAR_CLIENT = "6f3c1d0e-8a52-4b7e-9c41-2d5e7a90b3f6"


class Cloud:
    def __init__(self, route: Route | None = None, control: Control | None = None) -> None:
        self.http = Http(route, control)
        self.keystone = Keystone(self.http)


class Login(NamedTuple):
    auth_url: str
    user: Credential
    project_id: str
    region: str = ""


class _Token(NamedTuple):
    id: str
    renew_at: float
    endpoints: list[tuple[str, tuple[Any, Any], str]]  # Service type, region's names, URL.


class Keystone:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._tokens: dict[Login, _Token] = {}

    def send(self, login: Login, call: Call, service: str = "") -> Reply:
        """Send a call with a token. Given a service, its URL is a path below that endpoint."""
        token = self._tokens.get(login)
        if token and time.monotonic() < token.renew_at:
            reply = self._send(token, login, call, service)
            if reply.status != 401:
                return reply
        self._tokens.pop(login, None)
        if len(self._tokens) >= _MOST_TOKENS:
            del self._tokens[next(iter(self._tokens))]
        self._tokens[login] = self._log_in(login, call.timeout)
        return self._send(self._tokens[login], login, call, service)

    def _send(self, token: _Token, login: Login, call: Call, service: str) -> Reply:
        url = self._endpoint(token, login, service) + call.url if service else call.url
        self._tokens[login] = self._tokens.pop(login)  # The longest unused is the first to go.
        headers = {**call.headers, "X-Auth-Token": token.id}
        return self._http.send(call._replace(url=url, headers=headers))

    def _endpoint(self, token: _Token, login: Login, service: str) -> str:
        for kind, regions, url in token.endpoints:
            if kind == service and (not login.region or login.region in regions):
                return url.rstrip("/")
        del self._tokens[login]  # The next catalog may have it.
        where = f" in region {login.region}: check region_name" if login.region else ""
        raise Unavailable(f"Keystone's catalog has no public {service} endpoint{where}")

    def _log_in(self, login: Login, timeout: float) -> _Token:
        base = login.auth_url.rstrip("/").removesuffix("/v2.0").removesuffix("/v3")
        user = {"id": login.user.name, "password": login.user.secret}
        identity = {"methods": ["password"], "password": {"user": user}}
        auth = {"identity": identity, "scope": {"project": {"id": login.project_id}}}
        body, headers = json.dumps({"auth": auth}).encode(), {"Content-Type": "application/json"}
        reply = self._http.send(Call("POST", f"{base}/v3/auth/tokens", headers, body, timeout))
        reply.require_success(_LOGIN_ADVICE)
        try:
            token = reply.json()["token"]
            endpoints = [
                (service["type"], (found.get("region"), found.get("region_id")), str(found["url"]))
                for service in token.get("catalog", [])
                for found in service["endpoints"]
                if found["interface"] == "public"
            ]
            renew_at = time.monotonic() + 0.9 * _lifetime(token)
            return _Token(reply.headers["X-Subject-Token"], renew_at, endpoints)
        except (KeyError, TypeError, AttributeError):
            raise Unavailable(f"{reply.host} did not answer with a token: check auth_url") from None


def _lifetime(token: Any) -> float:
    """How long a token lasts by Keystone's clock. If it does not say, a 401 will tell."""
    try:
        issued, expires = (
            datetime.fromisoformat(token[k][:19]) for k in ("issued_at", "expires_at")
        )
    except (KeyError, ValueError):
        return 3600
    return (expires - issued).total_seconds()


def call_queue(keystone: Keystone, login: Login, queue: str, call: Call) -> Reply:
    """Send a call to a queue. The call's URL is what follows `/messages`."""
    path = f"/v2/queues/{quote(queue, safe='')}/messages{call.url}"
    headers = {**call.headers, "Client-ID": _ZAQAR_CLIENT, "X-Project-Id": login.project_id}
    return keystone.send(login, call._replace(url=path, headers=headers), "messaging")
