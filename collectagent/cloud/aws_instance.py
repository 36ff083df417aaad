"""The instance metadata service, and what it tells an EC2 instance: its id, role and identity."""

from __future__ import annotations

import base64
import contextlib
import os
import re
from collections.abc import Callable
from urllib.parse import quote, urljoin

from collectagent.cloud.http import Call, Http
from collectagent.cloud.reply import Refusal, Reply
from collectagent.config import values
from collectagent.config.settings import Settings
from collectagent.errors import ConfigError, DocumentError, Unavailable
from collectagent.metadata.document import Document, parse
from collectagent.system import host

_ENDPOINT = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
_MODE = "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"
_IPV6_SERVICE = "http://[fd00:ec2::254]"
_DISABLED = "AWS_EC2_METADATA_DISABLED"
_ROLES = "meta-data/iam/security-credentials/"
_NOVA = "/openstack/2012-08-10/meta_data.json"
_HARDWARE = {"/sys/class/dmi/id/sys_vendor": b"amazon ec2", "/sys/hypervisor/uuid": b"ec2"}
_TIMEOUT = 2  # It is on the same host. Off EC2, this is how long finding that out takes.


class MetadataService:
    """It is never reached through a proxy."""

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


class Instance:
    def __init__(self, settings: Settings, http: Http) -> None:
        self._url = _address(settings)
        timeout = settings.ec2.timeout if "ec2.timeout" in settings.origins else _TIMEOUT
        self._service = MetadataService(http, self._url, timeout)
        self._greeted = self._has_answered = False

    def id(self) -> str:
        """Get EC2's id, which cloud-init has usually stored. Off EC2, the usual id stands in."""
        known = host.instance_id()
        if _is_ec2_id(known):
            return known
        told = self._if_offered("meta-data/instance-id").rstrip()
        return told if _is_ec2_id(told) else known

    def nova_uuid(self) -> str:
        """Ask for Nova's id of this server, which is empty off OpenStack."""
        with contextlib.suppress(DocumentError):
            return str(parse(self._if_offered(_NOVA)).get("uuid") or "")
        return ""

    def _if_offered(self, path: str) -> str:
        """Get a path, or "" if it or the service is absent. An unwell service is an error."""
        try:
            reply = self._get(path)
            if reply.status >= 500 or reply.status in (401, 408, 429):
                reply.require_success()
        except Unavailable as error:
            if not error.final and (self._has_answered or _is_ec2_hardware()):
                raise Unavailable(f"cannot learn this instance's id: {error}") from None
            return ""
        return reply.body.decode(errors="replace") if reply.ok else ""

    def role_name(self) -> str:
        """Ask for the name of the instance's role, which is empty if it has none."""
        return "" if (reply := self._get(_ROLES)).status == 404 else _text_of(reply)

    def role_keys(self, name: str) -> Document:
        reply = self._get(_ROLES + quote(name, safe="+=,@"))
        reply.require_success({404: f"this instance's profile has no role called {name}"})
        return reply.json()

    def identity(self) -> str:
        """The document and AWS's signature of it, in the form of a CFN_V1 authorization."""
        document = self._text("dynamic/instance-identity/document").encode()
        signature = "".join(self._text("dynamic/instance-identity/signature").split())
        return f"{base64.b64encode(document).decode()}:{signature}"

    def _text(self, path: str) -> str:
        return _text_of(self._get(path))

    def _get(self, path: str) -> Reply:
        if os.environ.get(_DISABLED, "").lower() == "true":
            raise Unavailable(f"{_DISABLED} forbids asking the metadata service", final=True)
        if not self._greeted:
            # IMDSv2 from the start. A token may not reach a container, where IMDSv1 still works.
            with contextlib.suppress(Unavailable):
                self._service.renew_token()
                self._has_answered = True
            self._greeted = True
        try:
            reply = self._service.get(urljoin(urljoin(self._url, "/latest/"), path))
        except Refusal:  # Of a token.
            self._has_answered = True
            raise
        self._has_answered = True
        return reply


def _address(settings: Settings) -> str:
    if "ec2.metadata_url" in settings.origins:
        return settings.ec2.metadata_url
    if endpoint := _variable(_ENDPOINT, values.url):
        return endpoint
    is_ipv6 = _variable(_MODE, values.one_of("ipv4", "ipv6")) == "ipv6"
    return _IPV6_SERVICE if is_ipv6 else settings.ec2.metadata_url


def _variable(name: str, read: Callable[[str], str]) -> str:
    try:
        return read(os.environ[name]) if os.environ.get(name) else ""
    except ConfigError as error:
        raise ConfigError(f"{name} {error}") from None


def _text_of(reply: Reply) -> str:
    reply.require_success()
    return reply.body.decode(errors="replace").rstrip()


def _is_ec2_hardware() -> bool:
    for name, start in _HARDWARE.items():
        with contextlib.suppress(OSError):
            if host.system_path(name).read_bytes().lower().startswith(start):
                return True
    return False


def _is_ec2_id(text: str) -> bool:
    return bool(re.fullmatch(r"i-[0-9a-f]{8,32}", text))
