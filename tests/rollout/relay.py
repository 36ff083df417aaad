"""The network between a member and any store, with the faults that a network has."""

import contextlib
import http.client
from urllib.parse import urlsplit

from tests.fakes import Sandbox
from tests.fakes.messages import HANG_UP, Reply


class Relay:
    """`paths` lists what it was asked. `on_write` decides the fate of each write.

    That is called with a function which delivers the write and returns the store's reply.
    """

    def __init__(self, upstream):
        self.paths = []
        self.on_write = None
        self.delayed = []
        self._upstream = upstream
        self._server = Sandbox(record=False)
        self._server.intercept = self._answer
        self.url = self._server.origin

    def __enter__(self):
        self._server.__enter__()
        return self

    def __exit__(self, *exception):
        self._server.__exit__()

    def lose_reply(self, deliver):
        deliver()
        return HANG_UP

    def delay(self, deliver):
        self.delayed.append(deliver)
        return HANG_UP

    def deliver_delayed(self):
        assert self.delayed
        while self.delayed:
            assert self.delayed.pop()().status in (200, 412)

    def _answer(self, request, _connection):
        def deliver():
            return forward(request, self._upstream)

        self.paths.append(request.path)
        fate = self.on_write if request.path.endswith("/txn") or request.method == "PUT" else None
        return fate(deliver) if fate else deliver()


def forward(request, url):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as store:
        store.request(request.method, request.target, request.body, dict(request.headers))
        reply = store.getresponse()
        return Reply(
            reply.status, reply.read(), {k: v for k, v in reply.getheaders() if k.lower() == "etag"}
        )
