"""Keystone v3: version discovery, password logins, tokens and the catalog."""

from __future__ import annotations

import secrets
import threading
import time
from typing import Any

from tests.fakes.credentials import new_id, new_secret
from tests.fakes.json_body import parse_json
from tests.fakes.messages import Refusal, Reply, Request, json_reply
from tests.fakes.routing import Route

REGION = "RegionOne"
TOKEN_LIFETIME = 3600
_DOMAIN = {"id": "heat", "name": "heat"}


class Keystone:
    def __init__(self, origin: str, project: str) -> None:
        self.url = f"{origin}/v3/"
        self.logins = 0
        self.services: dict[str, str] = {}  # The path of each type of service in the catalog.
        self.routes = [
            Route("GET", "/", self._versions),
            Route("GET", "/v3/?", self._version),
            Route("POST", "/v3/auth/tokens", self._log_in),
        ]
        self._origin = origin
        self._project = project
        self._passwords: dict[str, str] = {}
        self._tokens: dict[str, tuple[str, float]] = {}
        self._lock = threading.Lock()

    def new_user(self) -> dict[str, str]:
        """What Heat tells a guest so that it can log in."""
        user = new_id()
        self._passwords[user] = new_secret()
        return {
            "auth_url": self.url,
            "user_id": user,
            "password": self._passwords[user],
            "project_id": self._project,
            "region_name": REGION,
        }

    def new_token(self, user: str, age: float = 0.0) -> str:
        token = f"gAAAAA{secrets.token_urlsafe(48)}"
        self._tokens[token] = (user, time.time() - age + TOKEN_LIFETIME)
        return token

    def revoke_tokens(self) -> None:
        self._tokens.clear()

    def authenticate(self, request: Request) -> str:
        """The user whose token the request carries."""
        user, expiry = self._tokens.get(request.headers.get("X-Auth-Token", ""), ("", 0.0))
        if expiry < time.time():
            raise self._unauthorized()
        return user

    def _versions(self, request: Request) -> Reply:
        return json_reply(300, {"versions": {"values": [self._v3()]}}, {"Location": self.url})

    def _version(self, request: Request) -> Reply:
        return json_reply(200, {"version": self._v3()})

    def _v3(self) -> dict[str, Any]:
        return {"id": "v3.14", "status": "stable", "links": [{"rel": "self", "href": self.url}]}

    def _log_in(self, request: Request) -> Reply:
        try:
            auth = parse_json(request.body)["auth"]
            user = auth["identity"]["password"]["user"]
            known = (
                user["id"] in self._passwords and self._passwords[user["id"]] == user["password"]
            )
            project = auth["scope"]["project"]["id"]
            well_formed = auth["identity"]["methods"] == ["password"]
        except (ValueError, LookupError, TypeError):
            well_formed = False
        if not well_formed or request.media_type != "application/json":
            error = {"code": 400, "title": "Bad Request", "message": "Not a scoped password login."}
            return json_reply(400, {"error": error})
        if not known or project != self._project:
            raise self._unauthorized()
        with self._lock:
            self.logins += 1
        token = {
            "methods": ["password"],
            "user": {"id": user["id"], "name": user["id"], "domain": _DOMAIN},
            "project": {"id": project, "name": project, "domain": _DOMAIN},
            "roles": [{"id": "stack-user", "name": "heat_stack_user"}],
            "issued_at": _timestamp(time.time()),
            "expires_at": _timestamp(time.time() + TOKEN_LIFETIME),
            "catalog": [
                {"type": kind, "endpoints": self._endpoints(path)}
                for kind, path in self.services.items()
            ],
        }
        return json_reply(201, {"token": token}, {"X-Subject-Token": self.new_token(user["id"])})

    def _endpoints(self, path: str) -> list[dict[str, str]]:
        """Only the last one works, so a client must choose by both region and interface."""
        return [
            {"interface": interface, "region": region, "region_id": region, "url": url}
            for region, interface, url in (
                ("RegionTwo", "public", f"{self._origin}/wrong-region{path}"),
                (REGION, "internal", f"{self._origin}/wrong-interface{path}"),
                (REGION, "public", f"{self._origin}{path}"),
            )
        ]

    def _unauthorized(self) -> Refusal:
        message = "The request you have made requires authentication."
        error = {"code": 401, "title": "Unauthorized", "message": message}
        challenge = {"WWW-Authenticate": f'Keystone uri="{self.url.rstrip("/")}"'}
        return Refusal(json_reply(401, {"error": error}, challenge))


def _timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(moment))
