"""Heat's own API: a resource's metadata, and signals that carry a token."""

from __future__ import annotations

from http import HTTPStatus

from tests.fakes.credentials import new_id
from tests.fakes.json_body import read_json_body
from tests.fakes.keystone import Keystone
from tests.fakes.messages import Refusal, Reply, Request, json_reply
from tests.fakes.routing import Route
from tests.fakes.stack import Stack

_STACKS = "/v1/([^/]+)/stacks"
_RESOURCE = f"{_STACKS}/([^/]+/[^/]+)/resources/([^/]+)"


class HeatApi:
    def __init__(self, origin: str, stack: Stack, keystone: Keystone) -> None:
        self.reader = keystone.new_user()  # The one user who may read metadata: the server's.
        self.routes = [
            Route("GET", f"{_STACKS}/([^/]+)", self._look_up),
            Route("GET", f"{_RESOURCE}/metadata", self._metadata),
            Route("POST", f"{_RESOURCE}/signal", self._signal),
        ]
        keystone.services["orchestration"] = f"/v1/{stack.project}"
        self._stack_url = f"{origin}/v1/{stack.project}/stacks/{stack.identity}"
        # Guests have a project of their own, but Heat's redirects name that of the stack's owner.
        self._owners_url = f"{origin}/v1/{new_id()}/stacks/{stack.identity}"
        self._stack = stack
        self._keystone = keystone

    def signal_url(self, resource: str) -> str:
        return f"{self._stack_url}/resources/{resource}/signal"

    def _look_up(self, request: Request, project: str, stack: str) -> Reply:
        self._authenticate(request, project)
        if stack not in (self._stack.name, self._stack.id):
            raise _not_found("Stack", stack)
        return Reply(302, b"", {"Location": self._owners_url})

    def _metadata(self, request: Request, project: str, stack: str, resource: str) -> Reply:
        user = self._authenticate(request, project)
        if stack != self._stack.identity:
            raise _not_found("Stack", stack.partition("/")[0])
        metadata = self._stack.resources.get(resource)
        if metadata is None or user != self.reader["user_id"]:
            raise _forbidden()
        return json_reply(200, {"metadata": metadata})

    def _signal(self, request: Request, project: str, stack: str, resource: str) -> Reply:
        self._authenticate(request, project)
        try:
            body = read_json_body(request)
        except ValueError as error:
            raise _error(400, "HTTPBadRequest", str(error)) from None
        if stack != self._stack.identity:
            raise _not_found("Stack", stack.partition("/")[0])
        if resource not in self._stack.receivers:
            raise _not_found("Resource", resource)
        self._stack.signal_after_reply(resource, body)
        return json_reply(200, None)

    def _authenticate(self, request: Request, project: str) -> str:
        user = self._keystone.authenticate(request)
        if project != self._stack.project:
            raise _forbidden()
        return user


def _forbidden() -> Refusal:
    return _error(403, "Forbidden", "You are not authorized to use this action.")


def _not_found(entity: str, name: str) -> Refusal:
    return _error(404, "EntityNotFound", f"The {entity} ({name}) could not be found.")


def _error(code: int, kind: str, message: str) -> Refusal:
    status = HTTPStatus(code)
    summary = {"code": code, "title": status.phrase, "explanation": status.description}
    error = {"type": kind, "traceback": None, "message": message}
    return Refusal(json_reply(code, {**summary, "error": error}))
