"""AWS Signature Version 2, which Heat's CloudFormation API checks."""

from __future__ import annotations

import base64
import functools
import hmac
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from collectagent.config.settings import Credential


def signed_url(url: str, parameters: Mapping[str, str], key: Credential) -> str:
    """For a GET. It has no Timestamp: Heat needs none, and a slow clock would lock a guest out."""
    return _sign(url, tuple(parameters.items()), key)


@functools.lru_cache(32)  # Every poll asks for the same.
def _sign(url: str, parameters: tuple[tuple[str, str], ...], key: Credential) -> str:
    signed = {
        **dict(parameters),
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
