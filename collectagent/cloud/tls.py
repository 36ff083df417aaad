"""Which certificates are trusted and shown, and a requests adapter that uses exactly those."""

from __future__ import annotations

import functools
import os
import ssl
import warnings
from pathlib import Path
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.exceptions import InsecureRequestWarning

from collectagent.cloud.route import Route
from collectagent.errors import ConfigError


class Adapter(HTTPAdapter):
    """Trusts the system's store and, beside it, the given authorities and REQUESTS_CA_BUNDLE."""

    def __init__(self, route: Route, *, insecure: bool) -> None:
        super().__init__(pool_maxsize=1)
        self._route = route
        self._insecure = insecure

    def build_connection_pool_key_attributes(
        self, request: Any, verify: Any, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, not self._insecure)
        return host, ({**pool, "ssl_context": self._context} if host["scheme"] == "https" else pool)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy.lower().startswith("https:"):
            # For an http:// URL, urllib3 2.6 takes the second as the proxy's.
            options.update(proxy_ssl_context=self._context, ssl_context=self._context)
        return super().proxy_manager_for(proxy, **options)

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The base class would add certifi's authorities, and read them for each connection."""

    @functools.cached_property
    def _context(self) -> ssl.SSLContext:
        # Not create_default_context: from Python 3.13 that refuses many private authorities.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._route.client_certificate:
            _identify(context, self._route.client_certificate, self._route.client_key)
        if self._insecure:
            warnings.simplefilter("ignore", InsecureRequestWarning)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            return context
        context.load_default_certs()
        bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        for path in (*self._route.authorities, *([Path(bundle)] if bundle else [])):
            try:
                context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
            except OSError as error:
                cause = (
                    "it is not in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
                )
                raise ConfigError(f"cannot use the CA certificate {path}: {cause}") from None
        return context


def _identify(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    try:
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = error.strerror
        if isinstance(error, ssl.SSLError):
            cause = "they must belong together, and be in PEM form with no passphrase"
        where = f"the key {key}" if key else "a key in the same file"
        raise ConfigError(
            f"cannot use the client certificate {certificate} with {where}: {cause}"
        ) from None
