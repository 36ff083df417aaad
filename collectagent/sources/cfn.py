"""A resource's metadata, through CloudFormation's DescribeStackResource."""

from __future__ import annotations

from collections.abc import Mapping

from collectagent.cloud import sigv2, xml
from collectagent.cloud.client import Cloud
from collectagent.cloud.http import Call
from collectagent.cloud.reply import Reply
from collectagent.config.settings import Cfn, Credential
from collectagent.errors import DocumentError, Unavailable
from collectagent.metadata import paths
from collectagent.metadata.document import Document, digest, parse
from collectagent.metadata.merge import merge
from collectagent.sources.keyring import Keyring
from collectagent.sources.source import Answer, Memo, Source

Details = Mapping[str, Mapping[str, str]]  # Each resource's StackResourceDetail, by its name.

_DEFAULT_POLICY = (
    "Heat's default policy refuses every such poll, until the cloud's operator overrides the "
    "rule cloudformation:DescribeStackResource"
)
_WRONG_URL = "the URL must be that of Heat's CloudFormation API, which ends in /v1/"


class CfnSource(Source):
    name = "cfn"
    address = "cfn.metadata_url"
    remote = True

    def __init__(self, settings: Cfn, cloud: Cloud) -> None:
        self.target = digest([settings.stack_name, settings.path])
        self._settings = settings
        self._http = cloud.http
        self._keyring = Keyring(self.name, settings.credentials)
        url = settings.metadata_url
        self._url = url + "/" if url.endswith("/v1") else url  # Heat's catalog omits the slash.

    def fetch(self, memo: Memo) -> Answer:
        return self._keyring.fetch(memo, lambda key: self._read(key, memo))

    def answer(self, details: Details, memo: Memo) -> Answer:
        """ResourceStatus is passed over: Heat serves a whole document in every state."""
        wanted = self._settings.path
        seen = digest([details[resource].get(field) for resource, field, *_ in wanted])
        if seen == memo.get("seen"):
            return Answer(None, memo)
        return Answer(merge(_descend(details, path) for path in wanted), {"seen": seen})

    def _read(self, key: Credential, memo: Memo) -> Answer:
        resources = dict.fromkeys(path[0] for path in self._settings.path)
        return self.answer({name: self._describe(name, key) for name in resources}, memo)

    def _describe(self, resource: str, key: Credential) -> dict[str, str]:
        # XML, because when asked for JSON Heat reports its engine's errors with status 200.
        parameters = {
            "Action": "DescribeStackResource",
            "StackName": self._settings.stack_name,
            "LogicalResourceId": resource,
        }
        url = sigv2.signed_url(self._url, parameters, key)
        reply = self._http.send(Call("GET", url, timeout=self._settings.timeout))
        reply.require_success(self._advice(reply, resource))
        return xml.fields_of(reply, "StackResourceDetail")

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


def _descend(details: Details, path: paths.Keys) -> Document:
    resource, field, *keys = path
    text = details[resource].get(field, "")
    if not text.strip():
        raise Unavailable(f"{resource} has no {field} yet")
    try:
        found = paths.lookup(parse(text), tuple(keys))
    except DocumentError as error:
        raise Unavailable(f"{resource}.{field} {error}") from None
    except KeyError:
        raise Unavailable(f"{paths.show(path)} does not exist yet: check cfn.path") from None
    if not isinstance(found, dict):
        raise Unavailable(f"{paths.show(path)} is not a map: check cfn.path")
    return found
