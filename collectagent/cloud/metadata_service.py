"""The instance metadata service, which is never reached through a proxy."""

from __future__ import annotations

from urllib.parse import urljoin

from collectagent.cloud.http import Call, Http
from collectagent.cloud.reply import Reply


class MetadataService:
    def __init__(self, http: Http, url: str, timeout: float) -> None:
        self._http = http
        self._token_url = urljoin(url, "/latest/api/token")
        self._timeout = timeout
        self._headers: dict[str, str] = {}

    def get(self, url: str) -> Reply:
        """Get a URL, and renew the token if the service asks for one, as AWS's does (IMDSv2)."""
        reply = self._send("GET", url, self._headers)
        if reply.status == 401:
            self.renew_token()
            reply = self._send("GET", url, self._headers)
        return reply

    def renew_token(self) -> None:
        reply = self._send(
            "PUT", self._token_url, {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
        )
        reply.require_success()
        self._headers = {"X-aws-ec2-metadata-token": reply.body.decode(errors="replace").strip()}

    def _send(self, method: str, url: str, headers: dict[str, str]) -> Reply:
        return self._http.send(Call(method, url, headers, timeout=self._timeout, direct=True))
