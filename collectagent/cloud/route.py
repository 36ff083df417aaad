"""How this server reaches the cloud: whom it trusts, and through which proxy."""

from __future__ import annotations

import ipaddress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

from collectagent.config.settings import Settings


class Route(NamedTuple):
    """The authorities and the proxies that polls and signals share."""

    authorities: tuple[Path, ...] = ()
    http_proxy: str = ""
    https_proxy: str = ""
    no_proxy: tuple[str, ...] = ()
    client_certificate: Path | None = None  # Shown to any server that asks, so `of` sets none.
    client_key: Path | None = None  # Unless it is in the certificate's file.

    @classmethod
    def of(cls, settings: Settings) -> Route:
        return cls(
            settings.authorities, settings.http_proxy, settings.https_proxy, settings.no_proxy
        )

    def proxy_for(self, url: str) -> str:
        """Choose the proxy. A setting beats the environment, and the exemptions of both count."""
        parts, inherited = urlsplit(url), getproxies_environment()
        own = self.https_proxy if parts.scheme == "https" else self.http_proxy
        port = parts.port or (443 if parts.scheme == "https" else 80)
        exempt = " ".join([*self.no_proxy, inherited.get("no", "")]).replace(",", " ").lower()
        if any(_covers(entry, parts.hostname or "", port) for entry in exempt.split()):
            return ""
        return own or inherited.get(parts.scheme) or inherited.get("all", "")


def _covers(entry: str, host: str, port: int) -> bool:
    """Match a no_proxy entry. requests misses a listed `*`, a port, and IPv6 networks."""
    if entry.count(":") == 1 or "]:" in entry:
        entry = entry.removesuffix(f":{port}")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))
