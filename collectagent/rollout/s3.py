"""A group's record in S3: the object GROUP.json, which is written conditionally and never deleted.

Each write holds a nonce, because an ETag is a digest of the content and must never come back.
"""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote_to_bytes, urlsplit

from collectagent.cloud import aws_regions, aws_signers
from collectagent.cloud.aws import Caller
from collectagent.cloud.aws_instance import Instance
from collectagent.cloud.aws_signers import IdentityDocument, Keys, Signer
from collectagent.cloud.http import Call, Http, host_of
from collectagent.cloud.reply import Reply
from collectagent.config.settings import Rollout, Settings
from collectagent.errors import ConfigError, DocumentError, Unavailable
from collectagent.metadata.document import Document, canonical, parse
from collectagent.rollout.lock import Seen, empty_record
from collectagent.system.log import log, one_line, secrets

_NOBODYS_ETAG = f'"{"0" * 32}"'
_PERMISSIONS = "s3:GetObject and s3:PutObject on it, and s3:ListBucket on its bucket"
_ANOTHER_STORE = "use AWS's S3, another that has conditional writes, such as MinIO, or etcd"


class S3Lock:
    """Its tag is the object's ETag."""

    def __init__(self, settings: Settings, group: Rollout, http: Http) -> None:
        secrets.learn("s3", {"secret": group.secret_access_key})
        self._group, self._http = group, http
        self._cfn = settings.cfn._replace(instance_identity=False)
        self._instance = Instance(settings, http)
        self._url = _object_url(group)
        bucket = aws_regions.bucket_of(self._url)
        region = group.region or (bucket and bucket.region) or settings.cfn.region or "us-east-1"
        self._caller = Caller(http, "s3", region, self._signers)
        self._has_existed = self._is_trusted = False

    def close(self) -> None:
        self._http.close()

    def read(self) -> Seen:
        with _as_trouble_with_s3():
            reply = self._send("GET", {"Cache-Control": "no-cache"})
            if reply.code == "NoSuchKey" and reply.status == 404:
                if self._has_existed:
                    log.warning("rollout: %s has been deleted, with the group's slots", self._url)
                self._has_existed = False
                return Seen(empty_record(), None)
            tag = self._etag(reply)
            return Seen(self._record(reply), tag)

    def swap(self, seen: Seen, record: Document) -> Seen | None:
        with _as_trouble_with_s3():
            tag = seen.tag if self._is_trusted else self._test_conditions(seen)
            written = self._put(record, tag)
        return Seen(parse(canonical(record)), written) if written else None

    def _test_conditions(self, seen: Seen) -> str | None:
        """Refuse a store that takes a write whose condition is false. Returns the tag to swap on.

        The trials write what was seen, so a store that fails them is left as it was. One write
        may pass because the object is missing, but then the second cannot.
        """
        tag: str | None = seen.tag
        for header, false_tag in (("If-None-Match", None), ("If-Match", _NOBODYS_ETAG)):
            if created := self._put(seen.record, false_tag):
                if self._put(seen.record, false_tag):
                    raise Unavailable(
                        f"{host_of(self._url)} ignores {header} on a write, as Garage does, "
                        f"so two servers could take one slot: {_ANOTHER_STORE}",
                        final=True,
                    )
                tag = tag or created
        self._is_trusted = True
        return tag

    def _put(self, record: Document, tag: str | None) -> str | None:
        """The new ETag, or None if the object has changed, is being written, or is gone."""
        condition = {"If-Match": tag} if tag else {"If-None-Match": "*"}
        reply = self._send("PUT", condition, canonical({**record, "nonce": uuid.uuid4().hex}))
        if reply.status == 412 or reply.code in ("ConditionalRequestConflict", "NoSuchKey"):
            return None
        return self._etag(reply)

    def _send(self, method: str, headers: Mapping[str, str], body: bytes | None = None) -> Reply:
        call = Call(method, self._url, headers, body, self._group.timeout, follow=False)
        return self._caller.send(call)

    def _etag(self, reply: Reply) -> str:
        if not reply.ok and not reply.is_page:
            raise self._refusal(reply)
        reply.require_success()
        if not (tag := reply.headers.get("ETag")):
            raise Unavailable(f"{reply.host} sends no ETag: check that rollout.s3 is a bucket")
        self._has_existed = True
        return tag

    def _refusal(self, reply: Reply) -> Unavailable:
        region = aws_regions.region_named_by(reply)
        if region and reply.status in (301, 400):
            remedy = f"the bucket is in {region}: name that in rollout.s3, or in rollout.region"
        elif reply.code == "NoSuchBucket":
            remedy = "create the bucket, or mend rollout.s3"
        elif reply.status == 501:
            remedy = f"it has no conditional writes: {_ANOTHER_STORE}"
        else:
            usual = "check rollout.s3" if reply.status < 500 else "it may be unwell"
            return self._caller.refusal(reply, f"{self._url} ({_PERMISSIONS})", usual)
        return Unavailable(f"{reply.summary}: {remedy}", final=True)

    def _record(self, reply: Reply) -> Document:
        with contextlib.suppress(DocumentError):
            stored = parse(reply.body)
            holders, memory = stored.get("holders"), stored.get("memory")
            if isinstance(holders, dict) and isinstance(memory, dict):
                readable = {
                    m: said if isinstance(said, dict) else {} for m, said in holders.items()
                }
                return {"holders": readable, "memory": memory}
        raise Unavailable(
            f"{self._url} is not a group's record: delete it, or give rollout.s3 another prefix",
            final=True,
        )

    def _signers(self) -> Iterator[Signer]:
        name, secret = self._group.access_key_id, self._group.secret_access_key
        if bool(name) != bool(secret):
            raise ConfigError("set both rollout.access_key_id and rollout.secret_access_key")
        own = [Keys(name, secret, origin="the key in rollout.access_key_id")] if name else []
        found = own or aws_signers.candidates(self._cfn, self._instance)
        if not (usable := [each for each in found if not isinstance(each, IdentityDocument)]):
            raise ConfigError(
                "this instance has no role: give it one, or set rollout.access_key_id"
            )
        yield from usable


@contextlib.contextmanager
def _as_trouble_with_s3() -> Iterator[None]:
    try:
        yield
    except (Unavailable, ConfigError) as error:
        final = isinstance(error, ConfigError) or error.final
        raise Unavailable(one_line(f"cannot use S3: {error}"), final=final) from None


def _object_url(group: Rollout) -> str:
    """Quoted as S3 quotes it when it checks a signature. A group's name has no folders."""
    parts = urlsplit(group.s3)
    prefix = quote(unquote_to_bytes(parts.path.rstrip("/")))
    name = quote(quote(group.group, safe=""))
    return f"{parts.scheme}://{host_of(group.s3).lower()}{prefix}/{name}.json"
