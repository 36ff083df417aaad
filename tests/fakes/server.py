"""HTTP/1.1 on loopback: connections, TLS and framing, with no knowledge of Heat."""

from __future__ import annotations

import contextlib
import ipaddress
import selectors
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any

from tests.fakes.messages import HANG_UP, Reply, Request


class LoopbackServer(socketserver.TCPServer):
    allow_reuse_address = True
    request_queue_size = 128
    timeout = 0

    def __init__(
        self,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        answer: Callable[[Request, socket.socket], Reply],
    ) -> None:
        if host != "localhost" and not ipaddress.ip_address(host).is_loopback:
            raise ValueError(f"the sandbox listens on loopback only, not on {host}")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        authority = f"[{host}]" if ":" in host else host
        self.origin = f"{'https' if tls else 'http'}://{authority}:{self.server_address[1]}"
        self.answer = answer
        self.accepted = 0
        self._tls = tls
        self._open: set[socket.socket] = set()
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name="sandbox", daemon=True)

    def start(self) -> None:
        self._acceptor.start()

    def stop(self) -> None:
        self._stop_writer.close()
        if self._acceptor.is_alive():
            self._acceptor.join()
        self._stop_reader.close()
        self.server_close()
        for connection in self._open.copy():
            with contextlib.suppress(OSError):
                # SSLSocket's own method would take the TLS state from under the reading thread.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self.accepted += 1
        try:
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._tls:
                request = self._tls.wrap_socket(
                    request, server_side=True, do_handshake_on_connect=False
                )
        except OSError:
            request.close()
            return
        self._open.add(request)
        threading.Thread(target=self._converse, args=(request, client_address), daemon=True).start()

    def _accept(self) -> None:
        # serve_forever() looks for a stop only between polls, and every test would wait for one.
        with selectors.DefaultSelector() as selector:
            selector.register(self.socket, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            while all(key.fileobj is self.socket for key, _ in selector.select()):
                self.handle_request()

    def _converse(self, connection: socket.socket, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # A client may leave at any moment.
                if isinstance(connection, ssl.SSLSocket):
                    connection.do_handshake()
                self.finish_request(connection, client_address)
        finally:
            self._open.discard(connection)
            self.shutdown_request(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: LoopbackServer

    def _exchange(self) -> None:
        declared = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not declared.isdecimal():
            self.send_error(411)
            return
        body = self.rfile.read(int(declared))
        reply = HANG_UP
        if len(body) == int(declared):
            # self.path has had its leading slashes collapsed.
            request = Request(self.command, self.requestline.split()[1], self.headers, body)
            reply = self.server.answer(request, self.connection)
        if reply is HANG_UP:
            self.close_connection = True
        else:
            self._send(reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = _exchange

    def _send(self, reply: Reply) -> None:
        self.send_response_only(reply.status, reply.phrase)
        given = {name.lower() for name in reply.headers}
        bodiless = reply.status in (204, 304)
        if "date" not in given:
            self.send_header("Date", self.date_time_string())
        if not bodiless and not given & {"content-length", "transfer-encoding"}:
            self.send_header("Content-Length", str(len(reply.body)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if reply.body and not bodiless and self.command != "HEAD":
            self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: targets hold signatures, and the output belongs to the sandbox's user."""
