"""Where CloudFormation is, in each of AWS's partitions, and where a bucket is."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from collectagent.cloud.reply import Reply
from collectagent.errors import ConfigError

_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]+"
# GovCloud's domain is the usual one.
_DOMAINS = {
    "cn-": "amazonaws.com.cn",
    "eusc-": "amazonaws.eu",
    "us-iso-": "c2s.ic.gov",
    "us-isob-": "sc2s.sgov.gov",
    "us-isof-": "csp.hci.ic.gov",
    "eu-isoe-": "cloud.adc-e.uk",
}
_DOMAIN = "|".join(map(re.escape, ["amazonaws.com", *_DOMAINS.values()]))
_S3_HOST = re.compile(
    r"(?:(?P<bucket>.+?)\.)??(?:bucket\.vpce-[\w-]+\.)?"
    r"s3(?:-fips|-accelerate|-external-1)?(?:\.dualstack)?"
    rf"(?:[.-](?P<region>{_REGION}))?(?:\.vpce)?\.(?P<domain>{_DOMAIN})"
)


def endpoint(region: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", region):
        raise ConfigError(
            f"{region!r} is not an AWS region, such as eu-west-1: mend it, or give the URL too"
        )
    domain = next((d for start, d in _DOMAINS.items() if region.startswith(start)), "amazonaws.com")
    return f"https://cloudformation.{region}.{domain}/"


def region_in(stack: str) -> str:
    """Find the region in an AWS stack's ARN. A stack's name, and Heat's ARN, have none."""
    match = re.match(r"arn:aws[\w-]*:cloudformation:([\w-]+):", stack)
    return match[1] if match else ""


class Bucket(NamedTuple):
    name: str
    region: str  # Empty if the URL does not say.


def bucket_of(url: str) -> Bucket | None:
    parts = urlsplit(url)
    if not (host := _S3_HOST.fullmatch(parts.hostname or "")):
        return None
    return Bucket(host["bucket"] or parts.path.lstrip("/").partition("/")[0], host["region"] or "")


def region_named_by(reply: Reply) -> str:
    """S3 says where a bucket is when it is asked in the wrong region."""
    in_body = re.search(rb"<Region>([\w-]+)<", reply.body[:8192])
    region = reply.headers.get("x-amz-bucket-region") or (in_body[1].decode() if in_body else "")
    return region if re.fullmatch(_REGION, region) else ""


def in_region(url: str, region: str) -> str:
    parts = urlsplit(url)
    if not (host := _S3_HOST.fullmatch(parts.hostname or "")):
        return url
    name = ".".join(filter(None, (host["bucket"], "s3", region, host["domain"])))
    return parts._replace(netloc=f"{name}:{parts.port}" if parts.port else name).geturl()
