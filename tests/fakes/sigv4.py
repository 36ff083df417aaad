"""Checking AWS signature version 4."""

from __future__ import annotations

import calendar
import hashlib
import hmac
import re
import time
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from tests.fakes.messages import Request

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\d{8}/([^/]+)/([^/]+)/aws4_request), ?"
    r"SignedHeaders=([^,]+), ?Signature=(\w+)"
)


class Claim(NamedTuple):
    key: str
    scope: str
    region: str
    service: str
    signed_headers: str
    signature: str


def claim_of(request: Request) -> Claim | None:
    match = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
    return Claim(*match.groups()) if match else None


def signed_at(request: Request) -> float:
    try:
        return calendar.timegm(time.strptime(request.headers["X-Amz-Date"] or "", "%Y%m%dT%H%M%SZ"))
    except ValueError:
        return 0


def is_valid(request: Request, claim: Claim, secret: str) -> bool:
    names = claim.signed_headers.split(";")
    pairs = parse_qsl(request.target.partition("?")[2], keep_blank_values=True)
    canonical = (
        request.method,
        quote(request.path),
        urlencode(sorted(pairs), quote_via=quote),
        "".join(f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in names),
        claim.signed_headers,
        hashlib.sha256(request.body).hexdigest(),
    )
    hashed = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = f"AWS4-HMAC-SHA256\n{request.headers['X-Amz-Date']}\n{claim.scope}\n{hashed}"
    mac = f"AWS4{secret}".encode()
    for part in (*claim.scope.split("/"), text):
        mac = hmac.digest(mac, part.encode(), "sha256")
    return "host" in names and mac.hex() == claim.signature
