"""A Swift TempURL, or any URL that serves JSON."""

from __future__ import annotations

import re

from collectagent.cloud.client import Cloud
from collectagent.cloud.http import Call, http_time
from collectagent.cloud.reply import Reply
from collectagent.config.settings import Request
from collectagent.errors import Unavailable
from collectagent.metadata.document import digest, digest_bytes
from collectagent.sources.source import Answer, Memo, Source

_ADVICE = {
    401: "the URL has expired, or its signature is wrong",
    404: "the object does not exist, or not yet",
}


class RequestSource(Source):
    name = "request"
    address = "request.metadata_url"
    remote = True
    required = ("metadata_url",)

    def __init__(self, settings: Request, cloud: Cloud) -> None:
        self.target = digest(settings.metadata_url)
        self._settings = settings
        self._http = cloud.http

    def fetch(self, memo: Memo) -> Answer:
        # Not If-Modified-Since, which would miss the second of two changes in one second.
        headers = {"If-None-Match": memo["etag"]} if memo.get("etag") else {}
        url, timeout = self._settings.metadata_url, self._settings.timeout
        reply = self._http.send(Call("GET", url, headers, timeout=timeout, anonymous=True))
        if reply.status != 304 or not headers:
            reply.require_success(_ADVICE)
        written = self._written_at(reply)
        if written and written < memo.get("written", 0):
            raise Unavailable(f"{reply.host} served an older copy than before, from a slow replica")
        written = written or memo.get("written", 0)
        if reply.status == 304:
            return Answer(None, {**memo, "written": written})
        seen = digest_bytes(reply.body)
        document = None if seen == memo.get("seen") else reply.json()
        return Answer(
            document, {"seen": seen, "etag": reply.headers.get("ETag"), "written": written}
        )

    def _written_at(self, reply: Reply) -> float | None:
        """When an object store wrote it. A web server may rightly go back to an older file."""
        if stamp := re.match(r"[0-9]{1,12}(\.[0-9]+)?", reply.headers.get("X-Timestamp", "")):
            return float(stamp.group())
        in_swift = "temp_url_sig=" in self._settings.metadata_url
        return http_time(reply.headers.get("Last-Modified", "")) if in_swift else None
