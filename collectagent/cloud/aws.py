"""Signed requests to AWS, and to CloudFormation in AWS's way, which Heat understands too."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, urlencode, urlsplit

from collectagent.cloud import aws_regions, aws_signers
from collectagent.cloud.aws_instance import Instance
from collectagent.cloud.aws_signers import Keys, Signer
from collectagent.cloud.http import Call, Http, http_time
from collectagent.cloud.reply import Refusal, Reply
from collectagent.config.settings import Credential, Settings
from collectagent.errors import Unavailable

_MOST_SKEW = 240  # AWS allows five minutes.
_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded", "SlowDown")
_STALE_SESSION = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")  # S3 gives these a 400.
# IAM takes a while to learn of a new key, and a role's next keys may be a moment away.
_KEY_NOT_READY = ("InvalidClientTokenId", "InvalidAccessKeyId", "RequestExpired", *_STALE_SESSION)


class Caller:
    """Signs calls to one service, with the first credentials that are not turned away."""

    def __init__(
        self, http: Http, service: str, region: str, candidates: Callable[[], Iterator[Signer]]
    ) -> None:
        self._http = http
        self._service, self._region = service, region
        self._candidates = candidates
        self._turned_away: dict[str, str] = {}  # What the last call heard, by the credentials.
        self._working: Signer | None = None
        self._skew = 0.0

    def send(self, call: Call, only: Signer | None = None) -> Reply:
        """Send the call, and return the reply whatever its status."""
        self._turned_away = {}
        for signer in [only] if only else self._signers():
            reply = self._send_on_time(call, signer)
            if not _is_turned_away(reply):
                # Keys cost nothing to find again, and a credential file may be rewritten.
                self._working = None if isinstance(signer, Keys) else signer
                break
            self._turned_away[signer.origin] = reply.summary
        return reply

    def refusal(self, reply: Reply, about: str, remedy: str) -> Refusal:
        """What the last reply means. `remedy` serves unless it is about load or credentials."""
        if reply.code in _THROTTLED:
            return Refusal(f"{reply.summary}: {about} is throttled", 429)
        text = f"{reply.summary}: {remedy}"
        if _is_turned_away(reply):
            text = "; ".join(
                f"{said}: check that {origin} is valid, and is allowed {about}"
                for origin, said in self._turned_away.items()
            )
        is_lasting = reply.code not in ("", "RequestTimeout", *_KEY_NOT_READY)
        return Refusal(text, reply.status, final=reply.status in (400, 403) and is_lasting)

    def _signers(self) -> Iterator[Signer]:
        working, self._working = self._working, None
        try:
            if working:
                yield working
            yield from self._candidates()
        except Unavailable as error:
            raise _no_credentials("the instance's role", error) from None

    def _send_on_time(self, call: Call, signer: Signer) -> Reply:
        reply = self._exchange(call, signer)
        # A signature holds the time, and a new server's clock may be far out.
        skew = (http_time(reply.headers.get("Date", "")) or time.time()) - time.time()
        if reply.status in (400, 403) and abs(skew - self._skew) > _MOST_SKEW:
            self._skew = skew
            return self._exchange(call, signer)
        return reply

    def _exchange(self, call: Call, signer: Signer) -> Reply:
        now = time.time() + self._skew
        try:
            proof = signer.headers(call.url, self._region, now, self._service, call.body)
        except Unavailable as error:
            self._working = None
            raise _no_credentials(signer.origin, error) from None
        return self._http.send(call._replace(headers={**call.headers, **proof}))


class CloudFormation:
    def __init__(self, settings: Settings, http: Http) -> None:
        self.instance = Instance(settings, http)
        self._settings = cfn = settings.cfn
        self._caller = Caller(
            http, "cloudformation", cfn.region, lambda: aws_signers.candidates(cfn, self.instance)
        )

    def call(
        self, parameters: Mapping[str, str], timeout: float, key: Credential | None = None
    ) -> Reply:
        """Call an action, and return the reply whatever its status."""
        query = urlencode(sorted({**parameters, "Version": "2010-05-15"}.items()), quote_via=quote)
        call = Call("GET", f"{self._endpoint()}?{query}", timeout=timeout)
        return self._caller.send(call, Keys(*key) if key else None)

    def refusal(self, reply: Reply, action: str, stack: str, resource: str) -> Refusal:
        """What a reply that is no success means."""
        about = f"{action} for {resource} of stack {stack}"
        if reply.code == "InvalidAction":
            remedy = f"this cloud has no {action}: on Heat, use a wait condition's handle"
        elif reply.status == 400:
            remedy = f"check that stack {stack} is in {self._settings.region} and has {resource}"
        else:
            remedy = f"{about} failed"
        return self._caller.refusal(reply, about, remedy)

    def _endpoint(self) -> str:
        if not self._settings.metadata_url:
            return aws_regions.endpoint(self._settings.region)
        parts = urlsplit(self._settings.metadata_url)
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}/"


def _is_turned_away(reply: Reply) -> bool:
    return reply.status == 403 or (reply.status == 400 and reply.code in _STALE_SESSION)


def _no_credentials(origin: str, error: Unavailable) -> Unavailable:
    return Unavailable(
        f"cannot get {origin} (off EC2, give keys or a credential file): {error}", final=error.final
    )
