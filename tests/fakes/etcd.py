"""A stand-in for etcd's v3 JSON gateway: ranges, transactions on revisions, and one user."""

from __future__ import annotations

import base64
import json
import operator
import secrets
import socket
import ssl
import threading
from typing import Any, NamedTuple

from tests.fakes.messages import (
    HANG_UP,
    Refusal,
    Reply,
    Request,
    json_reply,
    text_reply,
)
from tests.fakes.server import LoopbackServer

_HTTP_STATUS = {3: 400, 9: 412, 14: 503, 16: 401}  # By gRPC's code.


class Stored(NamedTuple):
    value: bytes
    revision: int


class Etcd:
    """Has its `url` from the start, and answers inside a `with` block.

    `requests` counts what it has been asked. While `failure` is a reply, or HANG_UP, that is every
    answer and nothing is done. The next `lose_replies` transactions are carried out, and then the
    connection is closed. `keys` is all that it stores: a copy of it is a backup.
    """

    def __init__(
        self,
        *,
        user: str = "",
        password: str = "",
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.requests = 0
        self.failure: Reply | None = None
        self.lose_replies = 0
        self.keys: dict[bytes, Stored] = {}
        self.tokens: set[str] = set()  # Clear it, and they have expired.
        self._login = {"name": user, "password": password} if user else None
        self._revision = 1
        self._lock = threading.Lock()
        self._server = LoopbackServer("127.0.0.1", port, tls, self._answer)
        self.url = self._server.origin

    def __enter__(self) -> Etcd:
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()

    @property
    def connections(self) -> int:
        return self._server.accepted

    def _answer(self, request: Request, _connection: socket.socket) -> Reply:
        calls = {
            "/v3/auth/authenticate": self._authenticate,
            "/v3/kv/range": self._range,
            "/v3/kv/put": self._put,
            "/v3/kv/txn": self._transact,
        }
        with self._lock:
            self.requests += 1
            if self.failure:
                return self.failure
            if request.method != "POST" or request.path not in calls:
                return text_reply(404, "Not Found\n")
            try:
                if request.path.startswith("/v3/kv/"):
                    self._authorize(request.headers.get("Authorization"))
                answer = calls[request.path](json.loads(request.body))
            except Refusal as refusal:
                return refusal.reply
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                return _error(3, f"the stand-in does not understand this request ({error!r})")
            if request.path == "/v3/kv/txn" and self.lose_replies:
                self.lose_replies -= 1
                return HANG_UP
            return json_reply(200, answer)

    def _authenticate(self, asked: Any) -> dict[str, Any]:
        if not self._login:
            raise Refusal(_error(9, "authentication is not enabled"))
        if asked != self._login:
            raise Refusal(_error(3, "authentication failed, invalid user ID or password"))
        self.tokens.add(token := secrets.token_hex(8))
        return self._message(token=token)

    def _authorize(self, token: str | None) -> None:
        if self._login and not token:
            raise Refusal(_error(3, "user name is empty"))
        if self._login and token not in self.tokens:
            raise Refusal(_error(16, "invalid auth token"))

    def _transact(self, asked: Any) -> dict[str, Any]:
        calls = {"range": self._range, "put": self._put, "delete_range": self._delete}
        succeeded = all(map(self._holds, asked.get("compare", ())))
        responses = []
        for operation in asked.get("success" if succeeded else "failure", ()):
            [(name, arguments)] = operation.items()
            kind = name.removeprefix("request_")
            responses.append({f"response_{kind}": calls[kind](arguments)})
        return self._message(succeeded=succeeded, responses=responses)

    def _holds(self, comparison: Any) -> bool:
        if comparison["target"] != "MOD":
            raise ValueError("it compares only mod_revision")
        holds = {"EQUAL": operator.eq, "LESS": operator.lt}[comparison["result"]]
        revisions = [self.keys[key].revision for key in self._selected(comparison)] or [0]
        return all(holds(revision, int(comparison["mod_revision"])) for revision in revisions)

    def _range(self, asked: Any) -> dict[str, Any]:
        found = [
            _sparse(key=key, value=self.keys[key].value, mod_revision=self.keys[key].revision)
            for key in self._selected(asked)
        ]
        return self._message(kvs=found, count=len(found))

    def _put(self, asked: Any) -> dict[str, Any]:
        self._revision += 1
        value = base64.b64decode(asked.get("value", ""))
        self.keys[base64.b64decode(asked["key"])] = Stored(value, self._revision)
        return self._message()

    def _delete(self, asked: Any) -> dict[str, Any]:
        deleted = [self.keys.pop(key) for key in self._selected(asked)]
        self._revision += bool(deleted)
        return self._message(deleted=len(deleted))

    def _selected(self, asked: Any) -> list[bytes]:
        start = base64.b64decode(asked["key"])
        end = base64.b64decode(asked.get("range_end", "")) or start + b"\0"
        return sorted(key for key in self.keys if start <= key < end)

    def _message(self, **fields: Any) -> dict[str, Any]:
        return _sparse(header=_sparse(revision=self._revision), **fields)


def _sparse(**fields: Any) -> dict[str, Any]:
    """As the gateway writes a message: nothing that is false, and numbers and bytes as text."""
    written = {name: value for name, value in fields.items() if value}
    for name, value in written.items():
        if isinstance(value, bytes):
            written[name] = base64.b64encode(value).decode()
        elif type(value) is int:
            written[name] = str(value)
    return written


def _error(code: int, words: str) -> Reply:
    return json_reply(_HTTP_STATUS[code], {"code": code, "message": f"etcdserver: {words}"})


NO_LEADER = _error(14, "no leader")
