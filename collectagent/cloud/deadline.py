"""A deadline for a whole exchange, on any thread, and the connections that keep it.

A socket's own timeout starts again with every byte. These sockets set it anew before each
operation, to the time that is left.
"""

from __future__ import annotations

import contextlib
import socket
import ssl
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from urllib3.connection import HTTPConnection, HTTPSConnection

from collectagent.cloud.tls import Adapter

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


class TimedAdapter(Adapter):
    """Its connections keep the deadline, so it works only inside `deadline`."""

    def init_poolmanager(self, connections: int, maxsize: int, *more: Any, **options: Any) -> None:
        super().init_poolmanager(connections, MOST_THREADS, *more, **options)

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _STAND_INS.get(pool.ConnectionCls, pool.ConnectionCls)
        return pool
