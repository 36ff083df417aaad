"""AWS Signature Version 2, which Heat's CloudFormation API checks."""

from __future__ import annotations

import base64
import hmac
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from collectagent.config.settings import Credential


def signed_url(url: str, parameters: Mapping[str, str], key: Credential) -> str:
    """Sign a GET. It has no Timestamp: Heat needs none, and a slow clock would lock us out."""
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
