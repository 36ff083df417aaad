"""The HTTP layer off the main thread, and its downloads."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from collectagent.cloud.http import Call, Http
from collectagent.cloud.route import Route
from collectagent.errors import Unavailable
from collectagent.metadata.document import MAX_BYTES
from collectagent.system.control import Control
from tests.cloud.proxy import Proxy
from tests.cloud.test_faults import OK, answers, drips, stays_silent
from tests.fakes import Sandbox


def on_a_thread(work, *arguments):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work, *arguments).result()


@pytest.mark.parametrize("way", ["plain", "tls", "tls through tls"])
@pytest.mark.parametrize("start", [b"X-Slow:", b"Content-Length: 9999\r\n\r\n", b"\r\n"])
def test_the_deadline_holds_on_any_thread(tls, ca_file, monkeypatch, way, start):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", ca_file)
    with Sandbox(tls=None if way == "plain" else tls) as server, Proxy(tls) as proxy:
        server.intercept = drips(OK + start)
        http = Http(Route(https_proxy=proxy.origin if "through" in way else ""))
        began = time.monotonic()
        with pytest.raises(Unavailable, match="did not answer in full"):
            on_a_thread(http.send, Call("GET", server.origin, timeout=0.2))
        assert time.monotonic() - began < 15  # The drip takes over 20 s.


def test_many_dead_addresses_share_the_deadline(monkeypatch):
    dead = socket.create_server(("127.0.0.1", 0), backlog=0)
    with dead, socket.create_connection(dead.getsockname()):
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", dead.getsockname())] * 300
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
        began = time.monotonic()
        with pytest.raises(Unavailable, match="did not answer in full"):
            Http().send(Call("GET", "http://localhost/", timeout=0.2))
        assert time.monotonic() - began < 15


def test_the_watchdog_hears_only_from_an_http_that_has_the_control(monkeypatch):
    told = []
    monkeypatch.setenv("WATCHDOG_USEC", "4000000")
    monkeypatch.setattr(Control, "notify", lambda _, message: told.append(message))
    with Sandbox() as server:
        Http().send(Call("GET", server.origin))
        assert not told
        Http(control=Control()).send(Call("GET", server.origin))
        assert told


def test_a_download_has_no_limit_of_size_and_an_error_is_not_received():
    sizes = []
    with Sandbox() as server:
        call = Call("GET", server.origin, timeout=60)
        server.intercept = answers(200, bytes(MAX_BYTES + 1))
        assert Http().download(call, lambda body: sizes.extend(map(len, body)), 30).ok
        server.intercept = answers(404, b"gone")
        assert Http().download(call, sizes.append, 30).body == b"gone"
    assert sum(sizes) == MAX_BYTES + 1
    assert max(sizes) <= 256 * 1024


def test_a_download_does_not_wait_out_its_deadline_for_a_silent_server():
    with Sandbox() as server:
        server.intercept = stays_silent
        with pytest.raises(Unavailable, match="did not answer in time"):
            Http().download(Call("GET", server.origin, timeout=60), list, 0.1)
