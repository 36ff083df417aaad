"""Swift's TempURLs: one object that holds the metadata, and others that take signals."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import json
import math
import time
from email.utils import formatdate
from urllib.parse import quote, unquote

from tests.fakes.credentials import new_secret
from tests.fakes.json_body import parse_json
from tests.fakes.messages import Refusal, Reply, Request, text_reply
from tests.fakes.routing import NOT_FOUND, Route
from tests.fakes.stack import Stack

_EXPIRES = str(2**31 - 1)


class Swift:
    def __init__(self, origin: str, stack: Stack) -> None:
        self._container = f"/v1/AUTH_{stack.project}/{stack.id}"
        self.routes = [Route("GET HEAD PUT POST DELETE", f"{self._container}/(.+)", self._object)]
        self._origin = origin
        self._stack = stack
        self._key = new_secret()
        self._versions: dict[str, tuple[str, float]] = {}

    def temp_url(self, method: str, resource: str) -> str:
        path = f"{self._container}/{resource}"
        query = f"temp_url_sig={self._sign(method, _EXPIRES, path)}&temp_url_expires={_EXPIRES}"
        return f"{self._origin}{quote(path)}?{query}"

    def _sign(self, method: str, expires: str, path: str) -> str:
        text = f"{method}\n{expires}\n{path}"
        return hmac.digest(self._key.encode(), text.encode(), "sha256").hex()

    def _object(self, request: Request, resource: str) -> Reply:
        self._authenticate(request)
        if request.method != "PUT":
            return self._download(request, resource)
        # Swift stores anything; only later does Heat find that it is not JSON.
        with contextlib.suppress(ValueError):
            body = parse_json(request.body) if request.body else None
            self._stack.signal_after_reply(resource, body)
        return Reply(201, b"", {"ETag": _etag(request.body)})

    def _authenticate(self, request: Request) -> None:
        query, path = request.query, unquote(request.path)
        methods = ("GET", "PUT") if request.method == "HEAD" else (request.method,)
        valid = [self._sign(method, query.get("temp_url_expires", ""), path) for method in methods]
        if query.get("temp_url_sig") not in valid:
            raise Refusal(text_reply(401, "401 Unauthorized: Temp URL invalid\n"))

    def _download(self, request: Request, resource: str) -> Reply:
        metadata = self._stack.resources.get(resource)
        if metadata is None:
            return NOT_FOUND
        body = json.dumps(metadata).encode()
        etag = _etag(body)
        written = self._written_at(resource, etag)
        headers = {
            "Content-Type": "application/octet-stream",
            "ETag": etag,
            "X-Timestamp": f"{written:.5f}",
            "Last-Modified": formatdate(math.ceil(written), usegmt=True),
        }
        cached = {tag.strip(' "') for tag in request.headers.get("If-None-Match", "").split(",")}
        return Reply(304, b"", headers) if cached & {etag, "*"} else Reply(200, body, headers)

    def _written_at(self, resource: str, etag: str) -> float:
        """Metadata may be edited in place, so a version dates from when it is first served."""
        known, written = self._versions.get(resource, ("", 0.0))
        if known != etag:
            written = max(time.time(), written + 0.001)
            self._versions[resource] = (etag, written)
        return written


def _etag(body: bytes) -> str:
    return hashlib.md5(body, usedforsecurity=False).hexdigest()
