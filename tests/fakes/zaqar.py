"""Zaqar v2's messages: the server's queue, and the queues that Heat reads signals from."""

from __future__ import annotations

import copy
import itertools
import threading
import time
import uuid
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from tests.fakes.json_body import parse_json
from tests.fakes.keystone import Keystone
from tests.fakes.messages import Refusal, Reply, Request, json_reply
from tests.fakes.routing import Route
from tests.fakes.stack import Stack

_ROOT = "/messaging"
_MAX_PAGE = 20
_MAX_POST_BYTES = 256 * 1024
_DEFAULT_TTL = 3600


@dataclass(frozen=True)
class _Message:
    id: str  # Sorts in the order of posting, so it serves as a marker too.
    queue: str
    client: uuid.UUID | None
    body: Any
    ttl: int
    posted_at: float

    @property
    def href(self) -> str:
        return f"/v2/queues/{self.queue}/messages/{self.id}"

    def shown(self) -> dict[str, Any]:
        age = int(time.time() - self.posted_at)
        return {"id": self.id, "href": self.href, "ttl": self.ttl, "age": age, "body": self.body}


class Zaqar:
    def __init__(self, stack: Stack, keystone: Keystone) -> None:
        self.server_queue = str(uuid.uuid4())
        messages = f"{_ROOT}/v2/queues/([^/]+)/messages"
        self.routes = [
            Route("GET", messages, self._list),
            Route("POST", messages, self._post),
            Route("DELETE", messages, self._delete),
            Route("DELETE", f"{messages}/([^/]+)", self._delete_one),
        ]
        keystone.services["messaging"] = _ROOT
        self._stack = stack
        self._keystone = keystone
        self._messages: dict[str, _Message] = {}
        self._signal_queues: dict[str, str] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def new_signal_queue(self, resource: str) -> str:
        queue = str(uuid.uuid4())
        self._signal_queues[queue] = resource
        return queue

    def publish(self, metadata: Any) -> None:
        self._enqueue(self.server_queue, None, copy.deepcopy(metadata), _DEFAULT_TTL)

    def _enqueue(self, queue: str, client: uuid.UUID | None, body: Any, ttl: int) -> _Message:
        resource = self._signal_queues.get(queue)
        with self._lock:
            message = _Message(f"{next(self._numbers):024x}", queue, client, body, ttl, time.time())
            if resource is None:
                self._messages[message.id] = message
        if resource is not None:
            self._stack.signal_after_reply(resource, body)
        return message

    def _waiting(self, queue: str) -> list[_Message]:
        now = time.time()
        return [
            m for m in self._messages.values() if m.queue == queue and m.posted_at + m.ttl > now
        ]

    def _list(self, request: Request, queue: str) -> Reply:
        client, query = self._authenticate(request), request.query
        limit = _page_size(query.get("limit", "10"))
        echo = query.get("echo", "").lower() == "true"
        with self._lock:
            later = [m for m in self._waiting(queue) if m.id > query.get("marker", "")]
        page = [m for m in later if echo or m.client != client][:limit]
        links = [
            {
                "rel": "next",
                "href": f"/v2/queues/{queue}/messages?{urlencode({**query, 'marker': last.id})}",
            }
            for last in page[-1:]
        ]
        return json_reply(200, {"messages": [m.shown() for m in page], "links": links})

    def _post(self, request: Request, queue: str) -> Reply:
        client = self._authenticate(request)
        if len(request.body) > _MAX_POST_BYTES:
            raise _bad_request(f"Message collection size is too large. Max size {_MAX_POST_BYTES}")
        try:
            given = parse_json(request.body)["messages"]
            drafts = [(draft["body"], int(draft.get("ttl", _DEFAULT_TTL))) for draft in given]
        except (ValueError, LookupError, TypeError):
            drafts = []
        if not drafts:
            raise _bad_request("No messages were found in the request body.")
        posted = [self._enqueue(queue, client, body, ttl) for body, ttl in drafts]
        return json_reply(201, {"resources": [message.href for message in posted]})

    def _delete(self, request: Request, queue: str) -> Reply:
        self._authenticate(request)
        query = request.query
        if ("ids" in query) == ("pop" in query):
            raise _bad_request("Give either ids or pop.")
        if "ids" in query:
            ids = query["ids"].split(",")
            _page_size(str(len(ids)))
            return self._remove(queue, ids)
        with self._lock:
            popped = self._waiting(queue)[: _page_size(query["pop"])]
            for message in popped:
                del self._messages[message.id]
        return json_reply(200, {"messages": [message.shown() for message in popped]})

    def _delete_one(self, request: Request, queue: str, message: str) -> Reply:
        self._authenticate(request)
        return self._remove(queue, [message])

    def _remove(self, queue: str, ids: list[str]) -> Reply:
        with self._lock:
            for message in self._waiting(queue):
                if message.id in ids:
                    del self._messages[message.id]
        return Reply(204)

    def _authenticate(self, request: Request) -> uuid.UUID:
        """The id by which Zaqar knows a client's own messages."""
        self._keystone.authenticate(request)
        try:
            return uuid.UUID(request.headers.get("Client-ID", ""))
        except ValueError:
            raise _bad_request("The Client-ID header must be a UUID.") from None


def _page_size(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_PAGE:
        raise _bad_request(f"A request covers from 1 to {_MAX_PAGE} messages.")
    return int(text)


def _bad_request(description: str) -> Refusal:
    return Refusal(json_reply(400, {"title": "Invalid API request", "description": description}))
