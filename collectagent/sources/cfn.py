"""A resource's metadata, through CloudFormation's DescribeStackResource."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping

from collectagent.cloud import aws_signers
from collectagent.cloud.aws import CloudFormation
from collectagent.cloud.client import Cloud
from collectagent.cloud.http import Call
from collectagent.cloud.reply import Reply
from collectagent.config.settings import Cfn, Credential, Settings
from collectagent.errors import ConfigError, DocumentError, Unavailable
from collectagent.metadata import paths
from collectagent.metadata.document import Document, digest, digest_bytes, merge, parse
from collectagent.sources.source import Answer, Keyring, Memo, Source
from collectagent.system.cache import Cache

Details = Mapping[str, Mapping[str, str]]  # Each resource's StackResourceDetail, by its name.

_SLICE = 256 * 1024
_ACTION = "DescribeStackResource"
_DEFAULT_POLICY = (
    "Heat's default policy refuses every such poll (with enforce_new_defaults), until the "
    "cloud's operator overrides the rule cloudformation:DescribeStackResource"
)
_WRONG_URL = "the URL must be that of Heat's CloudFormation API, which ends in /v1/"


class NotBuilt(Unavailable):
    """Until Heat builds a resource, it serves the template's Metadata with placeholders."""


class CfnSource(Source):
    name = "cfn"
    address = "cfn.metadata_url"
    remote = True
    required = ("path", "stack_name", "metadata_url", "credentials")

    @classmethod
    def build(cls, settings: Settings, cloud: Cloud) -> Source:
        return cls(settings, cloud)

    @classmethod
    def missing(cls, section: Cfn) -> list[str]:
        """List the missing settings. On AWS the region gives the URL, and the instance the keys."""
        keys = section.region or section.credential_file
        implied = {"metadata_url": section.region, "credentials": keys}
        return [key for key in super().missing(section) if not implied.get(key)]

    def __init__(self, settings: Settings, cloud: Cloud) -> None:
        self.target = digest([settings.cfn.stack_name, settings.cfn.path])
        self._settings = settings.cfn
        self._http = cloud.http
        self._keyring = Keyring(self.name, settings.cfn.credentials)
        url = settings.cfn.metadata_url
        self._url = url + "/" if url.endswith("/v1") else url  # Heat's catalog omits the slash.
        self.is_heat = self._url.endswith("/v1/")  # Its errors differ, whatever the signature.
        self._details: Cache[dict[str, str]] = Cache()
        self._aws = None
        if settings.cfn.region:
            self._aws = CloudFormation(settings, cloud.http)
            self.address = self.address if url else "cfn.region"

    def fetch(self, memo: Memo) -> Answer:
        try:
            if self._settings.credentials:
                return self._keyring.fetch(memo, lambda key: self.read(key, memo))
            return self.read(None, memo)
        except ConfigError as error:  # The credential file, say, which may yet be mended.
            raise Unavailable(str(error), final=True) from None

    def read(self, key: Credential | None, memo: Memo) -> Answer:
        wanted = self._settings.path
        resources = dict.fromkeys(path[0] for path in wanted)
        details = {name: self.describe(name, key) for name in resources}
        seen = [_mark(details[resource].get(field, "")) for resource, field, *_ in wanted]
        if seen == memo.get("seen"):
            return Answer(None, memo)
        return Answer(merge(_descend(details, path) for path in wanted), {"seen": seen})

    def describe(self, resource: str, key: Credential | None = None) -> dict[str, str]:
        # XML, because when asked for JSON Heat reports its engine's errors with status 200.
        stack, timeout = self._settings.stack_name, self._settings.timeout
        parameters = {"Action": _ACTION, "StackName": stack, "LogicalResourceId": resource}
        if self._aws:
            reply = self._aws.call(parameters, timeout, key)
            if not (reply.ok or self.is_heat):
                raise self._aws.refusal(reply, _ACTION, stack, resource)
        else:
            url = aws_signers.signed_url(self._url, parameters, key or self._key_from_file())
            reply = self._http.send(Call("GET", url, timeout=timeout))
        reply.require_success(None if reply.ok else self._advice(reply, resource))
        read = functools.partial(reply.fields_of, "StackResourceDetail")
        detail = self._details.get(digest_bytes(reply.body), read, resource)
        if detail.get("ResourceStatus") == "INIT_COMPLETE":
            raise NotBuilt(f"Heat has not built {resource} yet")
        return detail

    def _key_from_file(self) -> Credential:
        if not self._settings.credential_file:
            raise ConfigError("the cfn source has no credentials")
        return aws_signers.read_credential_file(self._settings.credential_file, self._settings)

    def _advice(self, reply: Reply, resource: str) -> dict[int, str]:
        forbidden = (
            f"either {resource} does not exist yet, or the AccessPolicy does not allow it, "
            f"or the access key or its secret is wrong, or {_DEFAULT_POLICY}"
        )
        return {
            300: _WRONG_URL,
            400: f"check that the stack {self._settings.stack_name} exists and has {resource}",
            403: _DEFAULT_POLICY if "not allowed for user" in reply.message else forbidden,
            404: _WRONG_URL,
            500: "Heat says this when it is unwell, but also when the access key is unknown "
            "or the stack has been deleted",
        }


def document_in(
    detail: Mapping[str, str], resource: str, field: str = "Metadata"
) -> Document | None:
    try:
        return parse(detail[field]) if detail.get(field, "").strip() else None
    except DocumentError as error:
        raise Unavailable(f"{resource}.{field} {error}") from None


def _mark(text: str) -> str:
    """Hash a text in slices, because a whole copy of a large one may not fit in memory."""
    hashed = hashlib.sha256()
    for start in range(0, len(text), _SLICE):
        hashed.update(text[start : start + _SLICE].encode())
    return hashed.hexdigest()


def _descend(details: Details, path: paths.Keys) -> Document:
    resource, field, *keys = path
    if (document := document_in(details[resource], resource, field)) is None:
        raise Unavailable(f"{resource} has no {field} yet")
    try:
        found = paths.lookup(document, tuple(keys))
    except KeyError:
        raise Unavailable(f"{paths.show(path)} does not exist yet: check cfn.path") from None
    if not isinstance(found, dict):
        raise Unavailable(f"{paths.show(path)} is not a map: check cfn.path")
    return found
