"""A resource's metadata, through Heat's own API."""

from __future__ import annotations

from urllib.parse import quote

from collectagent.cloud.client import Cloud, Login
from collectagent.cloud.http import Call
from collectagent.config.settings import Credential, Heat
from collectagent.errors import Unavailable
from collectagent.metadata.document import digest, digest_bytes
from collectagent.sources.source import Answer, Keyring, Memo, Source

_ADVICE = {
    403: "these credentials may read only their own resource, and only while the stack exists",
    404: "the stack or the resource does not exist, or not yet",
}


class HeatSource(Source):
    name = "heat"
    address = "heat.auth_url"
    remote = True
    required = ("resource_name", "stack_id", "auth_url", "project_id", "credentials")

    def __init__(self, settings: Heat, cloud: Cloud) -> None:
        self.target = digest([settings.stack_id, settings.resource_name])
        self._settings = settings
        self._keystone = cloud.keystone
        self._keyring = Keyring(self.name, settings.credentials)
        self._stack = settings.stack_id

    def fetch(self, memo: Memo) -> Answer:
        return self._keyring.fetch(memo, lambda user: self._read(user, memo))

    def _read(self, user: Credential, memo: Memo) -> Answer:
        settings = self._settings
        login = Login(settings.auth_url, user, settings.project_id, settings.region_name)
        if "/" not in self._stack:
            self._stack = self._look_up(login)
        resource = quote(settings.resource_name, safe="")
        path = f"/stacks/{quote(self._stack)}/resources/{resource}/metadata"
        call = Call("GET", path, {"Accept": "application/json"}, timeout=settings.timeout)
        reply = self._keystone.send(login, call, "orchestration")
        reply.require_success(_ADVICE)
        seen = digest_bytes(reply.body)
        if seen == memo.get("seen"):
            return Answer(None, memo)
        document = reply.json(envelope=1).get("metadata")
        if not isinstance(document, dict):
            raise Unavailable(f"{settings.resource_name} has no metadata yet")
        return Answer(document, {"seen": seen})

    def _look_up(self, login: Login) -> str:
        """Find NAME/ID from either half by Heat's redirect, whose target this user may not read."""
        path = f"/stacks/{quote(self._stack, safe='')}"
        call = Call("GET", path, timeout=self._settings.timeout, follow=False)
        reply = self._keystone.send(login, call, "orchestration")
        _, found, stack = reply.headers.get("Location", "").partition("/stacks/")
        if not found:
            reply.require_success(_ADVICE)
            raise Unavailable(f"{reply.host} does not say where the stack is: give it as NAME/ID")
        return stack.partition("?")[0]
