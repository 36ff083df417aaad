"""A forward proxy on loopback: CONNECT for https, and absolute URLs for http."""

import contextlib
import http.client
import select
import socket
from urllib.parse import urlsplit

from tests.fakes import Sandbox
from tests.fakes.messages import HANG_UP, Reply


class Proxy(Sandbox):
    def __init__(self, tls=None):
        super().__init__(tls=tls)
        self.authorization = None
        self.intercept = self._relay

    def _relay(self, request, client):
        if request.headers.get("Proxy-Authorization") != self.authorization:
            return Reply(407, b"<html>Log in</html>", {"Proxy-Authenticate": "Basic"})
        return (_tunnel if request.method == "CONNECT" else _forward)(request, client)


def _tunnel(request, client):
    target = urlsplit("//" + request.target)
    with socket.create_connection((target.hostname, target.port)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        while True:
            ready = select.select([client, server], [], [])[0][0]
            if not (data := ready.recv(65536)):
                return HANG_UP
            (server if ready is client else client).sendall(data)


def _forward(request, _client):
    netloc = urlsplit(request.target).netloc
    headers = {k: v for k, v in request.headers.items() if not k.startswith("Proxy-")}
    with contextlib.closing(http.client.HTTPConnection(netloc)) as server:
        server.request(request.method, request.target.partition(netloc)[2], request.body, headers)
        reply = server.getresponse()
        return Reply(reply.status, reply.read(), dict(reply.headers))
