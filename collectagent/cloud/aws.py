"""Calling CloudFormation in AWS's way, which Heat understands too. Imported only on AWS."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from urllib.parse import quote, urlencode, urlsplit

from collectagent.cloud import aws_regions, aws_signers
from collectagent.cloud.aws_instance import Instance
from collectagent.cloud.aws_signers import Keys, Signer
from collectagent.cloud.http import Call, Http, http_time
from collectagent.cloud.reply import Refusal, Reply
from collectagent.config.settings import Credential, Settings
from collectagent.errors import Unavailable

_MOST_SKEW = 240  # AWS allows five minutes.
_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded")
# IAM takes a while to learn of a new key, and a role's next keys may be a moment away.
_KEY_NOT_READY = ("InvalidClientTokenId", "InvalidAccessKeyId", "ExpiredToken", "RequestExpired")


class CloudFormation:
    def __init__(self, settings: Settings, http: Http) -> None:
        self.instance = Instance(settings, http)
        self._tried: list[str] = []
        self._settings = settings.cfn
        self._http = http
        self._working: Signer | None = None
        self._skew = 0.0

    def call(
        self, parameters: Mapping[str, str], timeout: float, key: Credential | None = None
    ) -> Reply:
        """A reply of any status, from the first credentials that are not turned away."""
        query = urlencode(sorted({**parameters, "Version": "2010-05-15"}.items()), quote_via=quote)
        url = f"{self._endpoint()}?{query}"
        self._tried = []
        for signer in [Keys(*key)] if key else self._signers():
            self._tried.append(signer.origin)
            reply = self._send(url, signer, timeout)
            if reply.status != 403:
                # Keys cost nothing to find again, and a credential file may be rewritten.
                self._working = None if isinstance(signer, Keys) else signer
                break
        return reply

    def refusal(self, reply: Reply, action: str, stack: str, resource: str) -> Refusal:
        """What a reply that is no success means."""
        about = f"{action} for {resource} of stack {stack}"
        if reply.code in _THROTTLED:
            return Refusal(f"{reply.summary}: {about} is throttled", 429)
        if reply.status == 403:
            tried = " or ".join(dict.fromkeys(self._tried))
            remedy = f"check that {tried} is valid, and is allowed {about}"
        elif reply.code == "InvalidAction":
            remedy = f"this cloud has no {action}: on Heat, use a wait condition's handle"
        elif reply.status == 400:
            remedy = f"check that stack {stack} is in {self._settings.region} and has {resource}"
        else:
            remedy = f"{about} failed"
        final = reply.status in (400, 403) and reply.code not in ("", *_KEY_NOT_READY)
        return Refusal(f"{reply.summary}: {remedy}", reply.status, final=final)

    def _endpoint(self) -> str:
        if not self._settings.metadata_url:
            return aws_regions.endpoint(self._settings.region)
        parts = urlsplit(self._settings.metadata_url)
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}/"

    def _signers(self) -> Iterator[Signer]:
        working, self._working = self._working, None
        try:
            if working:
                yield working
            yield from aws_signers.candidates(self._settings, self.instance)
        except Unavailable as error:
            raise _no_credentials("the instance's role", error) from None

    def _send(self, url: str, signer: Signer, timeout: float) -> Reply:
        reply = self._exchange(url, signer, timeout)
        # A signature holds the time, and a new server's clock may be far out.
        skew = (http_time(reply.headers.get("Date", "")) or time.time()) - time.time()
        if reply.status in (400, 403) and abs(skew - self._skew) > _MOST_SKEW:
            self._skew = skew
            return self._exchange(url, signer, timeout)
        return reply

    def _exchange(self, url: str, signer: Signer, timeout: float) -> Reply:
        try:
            headers = signer.headers(url, self._settings.region, time.time() + self._skew)
        except Unavailable as error:
            self._working = None
            raise _no_credentials(signer.origin, error) from None
        return self._http.send(Call("GET", url, headers, timeout=timeout))


def _no_credentials(origin: str, error: Unavailable) -> Unavailable:
    return Unavailable(
        f"cannot get {origin} (off EC2, give keys or a credential file): {error}", final=error.final
    )
