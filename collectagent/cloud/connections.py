"""The connections under the HTTP layer: whom they trust, and the deadline that they keep.

A socket's own timeout starts again with every byte. These sockets set it anew before each
operation, to the time that is left.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import ssl
import time
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import InsecureRequestWarning

from collectagent.cloud.route import Route
from collectagent.errors import ConfigError

MOST_THREADS = 16  # That share an adapter, and each keep a connection to the same host.


class Deadline(NamedTuple):
    end: float
    silence: float  # The longest wait for one operation.

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.end


_current: ContextVar[Deadline] = ContextVar("deadline")


@contextlib.contextmanager
def deadline(seconds: float, silence: float) -> Iterator[Deadline]:
    """Bound the exchanges inside. A look-up in DNS may overrun by the resolver's own timeouts."""
    token = _current.set(Deadline(time.monotonic() + seconds, silence))
    try:
        yield _current.get()
    finally:
        _current.reset(token)


def _longest_wait() -> float:
    end, silence = _current.get()
    if (left := end - time.monotonic()) <= 0:
        raise socket.timeout
    return min(left, silence)


class _Socket(socket.socket):
    def recv(self, *arguments: Any) -> bytes:
        self.settimeout(_longest_wait())
        return super().recv(*arguments)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self.settimeout(_longest_wait())
        return super().recv_into(*arguments, **options)

    def send(self, *arguments: Any) -> int:
        self.settimeout(_longest_wait())
        return super().send(*arguments)

    def sendall(self, *arguments: Any) -> None:
        self.settimeout(_longest_wait())
        super().sendall(*arguments)


class _TlsSocket(_Socket, ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        self.settimeout(_longest_wait())
        super().do_handshake(block)


class _Connection(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """Connect as urllib3 would, but with a timed socket and less time for each address."""
        found = socket.getaddrinfo(self._dns_host.strip("[]"), self.port, 0, socket.SOCK_STREAM)
        for family, _, _, _, address in found[:-1]:
            with contextlib.suppress(OSError):
                return _connect(family, address)
        return _connect(found[-1][0], found[-1][4])


class _TlsConnection(_Connection, HTTPSConnection):
    def connect(self) -> None:
        assert self.ssl_context  # The adapter's, which is the proxy's too.
        self.ssl_context.sslsocket_class = _TlsSocket
        super().connect()


def _connect(family: int, address: Any) -> _Socket:
    with contextlib.ExitStack() as on_failure:
        opened = on_failure.enter_context(_Socket(family, socket.SOCK_STREAM))
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # A dead address leaves half of the time for the host's next one.
        opened.settimeout(min(_longest_wait(), _current.get().silence / 2))
        opened.connect(address)
        on_failure.pop_all()
    return opened


_STAND_INS: dict[type, type] = {HTTPConnection: _Connection, HTTPSConnection: _TlsConnection}


class Adapter(HTTPAdapter):
    """Trusts the system's store and, beside it, the given authorities and REQUESTS_CA_BUNDLE.

    Its connections keep the deadline, so it works only inside `deadline`.
    """

    def __init__(self, route: Route, *, insecure: bool) -> None:
        super().__init__(pool_maxsize=MOST_THREADS)
        self._route = route
        self._insecure = insecure

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _STAND_INS.get(pool.ConnectionCls, pool.ConnectionCls)
        return pool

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
