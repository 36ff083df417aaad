"""Where CloudFormation is, in each of AWS's partitions."""

from __future__ import annotations

import re

from collectagent.errors import ConfigError

# GovCloud's domain is the usual one.
_DOMAINS = {
    "cn-": "amazonaws.com.cn",
    "eusc-": "amazonaws.eu",
    "us-iso-": "c2s.ic.gov",
    "us-isob-": "sc2s.sgov.gov",
    "us-isof-": "csp.hci.ic.gov",
    "eu-isoe-": "cloud.adc-e.uk",
}


def endpoint(region: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", region):
        raise ConfigError(
            f"{region!r} is not an AWS region, such as eu-west-1: mend it, or give the URL too"
        )
    domain = next((d for start, d in _DOMAINS.items() if region.startswith(start)), "amazonaws.com")
    return f"https://cloudformation.{region}.{domain}/"


def region_in(stack: str) -> str:
    """That of an AWS stack's ARN. A stack's name, and Heat's ARN, have none."""
    match = re.match(r"arn:aws[\w-]*:cloudformation:([\w-]+):", stack)
    return match[1] if match else ""
