"""The ways of proving to AWS or Heat who is asking, and which of them to try."""

from __future__ import annotations

import base64
import calendar
import hmac
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import quote, urlsplit

import requests
from requests_aws4auth import AWS4Auth

from collectagent.cloud.aws_instance import Instance
from collectagent.config.settings import Cfn, Credential
from collectagent.errors import ConfigError, Unavailable
from collectagent.system.files import explain, read_bounded
from collectagent.system.log import secrets

_RENEW_BEFORE = 15 * 60  # EC2 has the next keys ready at least five minutes ahead.
_CFN = "cloudformation"
_IN_FILE = ("AWSAccessKeyId", "AWSSecretKey")


class Signer(Protocol):
    @property
    def origin(self) -> str:
        """What a message calls these credentials."""

    def headers(
        self, url: str, region: str, now: float, service: str = _CFN, upload: bytes | None = None
    ) -> dict[str, str]:
        """Sign a PUT of `upload`, or else a GET."""


class _S3Auth(AWS4Auth):  # type: ignore[misc]
    def amz_cano_path(self, path: str) -> str:
        """The library would fold `//`, which is part of an object's key."""
        return path


class Keys(NamedTuple):
    name: str
    secret: str
    token: str = ""
    origin: str = "the access key"

    def headers(
        self, url: str, region: str, now: float, service: str = _CFN, upload: bytes | None = None
    ) -> dict[str, str]:
        if not all(text.isascii() and text.isprintable() for text in (self.name, self.token)):
            raise ConfigError(f"{self.origin} has a character that no key has: copy it again")
        request = requests.PreparedRequest()
        request.method = "GET" if upload is None else "PUT"
        request.url, request.body = url, upload
        request.prepare_headers({"x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))})
        kind = _S3Auth if service == "s3" else AWS4Auth
        sign = kind(self.name, self.secret, region, service, session_token=self.token)
        return dict(sign(request).headers)


class Role:
    def __init__(self, instance: Instance, name: str) -> None:
        self.origin = f"the role {name}"
        self._instance = instance
        self._name = name
        self._keys: Keys | None = None
        self._expires = 0.0

    def headers(
        self, url: str, region: str, now: float, service: str = _CFN, upload: bytes | None = None
    ) -> dict[str, str]:
        if not self._keys or now > self._expires - _RENEW_BEFORE:
            try:
                self._keys, self._expires = self._fetch()
            except Unavailable:
                if not self._keys or now > self._expires:
                    raise
        return self._keys.headers(url, region, now, service, upload)

    def _fetch(self) -> tuple[Keys, float]:
        found = self._instance.role_keys(self._name)
        secrets.learn("role", found)
        try:
            name, secret, token = (
                str(found[k]) for k in ("AccessKeyId", "SecretAccessKey", "Token")
            )
            expires = calendar.timegm(time.strptime(found["Expiration"][:19], "%Y-%m-%dT%H:%M:%S"))
        except (KeyError, TypeError, ValueError):
            raise Unavailable(
                "the metadata service has no keys for it: may EC2 assume it?"
            ) from None
        return Keys(name, secret, token, self.origin), expires


class IdentityDocument:
    """Needs no IAM permission, and serves only for the instance's own stack."""

    origin = "the instance identity document"

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._proof = ""

    def headers(
        self, url: str, region: str, now: float, service: str = _CFN, upload: bytes | None = None
    ) -> dict[str, str]:
        self._proof = self._proof or self._instance.identity()
        return {"Authorization": f"CFN_V1 {self._proof}"}


def candidates(settings: Cfn, instance: Instance) -> Iterator[Signer]:
    """Yield credentials in the order in which to try them. What a setting names has no stand-in."""
    if settings.credentials:
        yield from (Keys(*credential) for credential in settings.credentials)
    elif path := settings.credential_file:
        yield Keys(*read_credential_file(path, settings), origin=f"the key in {path}")
    elif settings.role:
        yield Role(instance, settings.role)
    elif settings.instance_identity:
        yield IdentityDocument(instance)
    elif keys := _from_environment():
        yield keys
    else:
        # Many instances have a role for other purposes, which may not read the stack.
        if name := instance.role_name():
            yield Role(instance, name)
        yield IdentityDocument(instance)


def _from_environment() -> Keys | None:
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    name, secret, token = (os.environ.get(variable, "").strip() for variable in names)
    if bool(name) != bool(secret):
        raise ConfigError(f"only one of {names[0]} and {names[1]} is set: set both, or neither")
    secrets.learn("variables", {"key": name, "secret": secret, "token": token})
    return Keys(name, secret, token, f"the key in {names[0]}") if name else None


def read_credential_file(path: Path, settings: Cfn) -> Credential:
    """Read the file of the cfn-* tools: an AWSAccessKeyId= line and an AWSSecretKey= line."""
    try:
        text = read_bounded(path).decode("utf-8-sig")
        shared = path.stat().st_mode & 0o077
    except OSError as error:
        raise ConfigError(f"cannot read the credential file {explain(error)}") from None
    except UnicodeError:
        raise ConfigError(f"the credential file {path} is not UTF-8 text: save it so") from None
    if shared and settings.dialect != "heat":
        raise ConfigError(f"the credential file {path} is open to other users: chmod 600 it")
    lines = (re.sub(r"\s[#;].*", "", line).partition("=") for line in text.splitlines())
    found = {name.strip().lower(): _unquoted(value.strip()) for name, _, value in lines}
    for name in _IN_FILE:
        if not re.fullmatch(r"[!-~]+", found.get(name.lower(), "")):
            raise ConfigError(
                f"the credential file {path} needs a line {name}=VALUE, with no space in the value"
            )
    key = Credential(*(found[name.lower()] for name in _IN_FILE))
    secrets.learn("credential file", {"key": key.name, "secret": key.secret})
    return key


def _unquoted(value: str) -> str:
    """Neither AWS nor Keystone puts a quote in a key."""
    return value[1:-1] if value[:1] in ("'", '"') and value[-1] == value[0] else value


def signed_url(url: str, parameters: Mapping[str, str], key: Credential) -> str:
    """Sign a GET with Signature Version 2, which Heat's CloudFormation API checks.

    It has no Timestamp: Heat needs none, and a slow clock would lock us out.
    """
    signed = {
        **parameters,
        "AWSAccessKeyId": key.name,
        "SignatureMethod": "HmacSHA256",
        "SignatureVersion": "2",
    }
    query = "&".join(f"{name}={quote(signed[name], safe='')}" for name in sorted(signed))
    parts = urlsplit(url)
    # The Host header leaves a default port out, and Heat signs what that header says.
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    path = parts.path or "/"
    mac = hmac.digest(key.secret.encode(), f"GET\n{host}\n{path}\n{query}".encode(), "sha256")
    return (
        f"{parts.scheme}://{host}{path}?{query}&Signature={quote(base64.b64encode(mac), safe='')}"
    )
