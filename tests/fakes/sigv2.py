"""AWS signature version 2, as Heat and Keystone compute it between them."""

from __future__ import annotations

import base64
import hmac
import time
from collections.abc import Mapping
from datetime import datetime, timezone
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from tests.fakes.messages import Request

LIFETIME = 15 * 60


def parameters_of(request: Request) -> dict[str, str]:
    """A body that passes for a form counts too, which spoils a pre-signed URL's signature."""
    is_form = request.media_type == "application/x-www-form-urlencoded" or (
        request.method == "POST" and not request.media_type
    )
    if not is_form or request.method == "GET":
        return request.query
    form = parse_qsl(request.body.decode(errors="replace"), keep_blank_values=True)
    return {**dict(form), **request.query}


def is_valid(request: Request, parameters: Mapping[str, str], secret: str) -> bool:
    if parameters.get("SignatureVersion") != "2" or _has_expired(parameters.get("Timestamp")):
        return False
    host = request.headers.get("Host", "")
    # Keystone forgives a client that leaves the port out of what it signs.
    return any(
        _sign(secret, request.method, signed_host, request.path, parameters)
        == parameters["Signature"]
        for signed_host in (host, host.rpartition(":")[0])
    )


def presign(method: str, url: str, key: str, secret: str, made_at: float | None) -> str:
    parameters = {"SignatureMethod": "HmacSHA256", "SignatureVersion": "2", "AWSAccessKeyId": key}
    if made_at is not None:
        parameters["Timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(made_at))
    parts = urlsplit(url)
    parameters["Signature"] = _sign(secret, method, parts.netloc, parts.path, parameters)
    return f"{url}?{urlencode(parameters)}"


def _sign(secret: str, method: str, host: str, path: str, parameters: Mapping[str, str]) -> str:
    signed = {**parameters, "SignatureMethod": "HmacSHA256"}
    signed.pop("Signature", None)
    query = urlencode(sorted(signed.items()), quote_via=quote)
    # Heat sees the path after its web server has decoded it, so an ARN's %3A is signed as a colon.
    seen_path = quote(unquote(path), safe="/~!$&'()*+,;=:@")
    text = "\n".join((method, host, seen_path, query))
    return base64.b64encode(hmac.digest(secret.encode(), text.encode(), "sha256")).decode()


def _has_expired(timestamp: str | None) -> bool:
    if not timestamp:
        return False
    try:
        made = datetime.fromisoformat(timestamp.replace("Z", "+00:00"))
    except ValueError:
        return True
    return time.time() - made.replace(tzinfo=made.tzinfo or timezone.utc).timestamp() > LIFETIME
