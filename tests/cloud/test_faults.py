"""A server or a network that misbehaves, for polls and signals alike."""

import contextlib
import signal
import socket
import struct
import time
from types import SimpleNamespace

import pytest

from collectagent.cloud import http
from collectagent.cloud.client import Cloud
from collectagent.cloud.http import Call, Http
from collectagent.config.settings import defaults
from collectagent.core.records import Signal
from collectagent.errors import Unavailable
from collectagent.signals.courier import MOST_SERVER_ERRORS, Courier
from tests.cloud.guest import EVERY_TRANSPORT, METADATA, Guest
from tests.fakes import Sandbox
from tests.fakes.messages import HANG_UP, Reply

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def heat():
    with Sandbox(METADATA) as sandbox:
        yield sandbox


def writes(data):
    return lambda request, connection: connection.sendall(data) or HANG_UP


def answers(*reply):
    return lambda request, connection: Reply(*reply)


def in_turn(*intercepts):
    waiting = iter(intercepts)
    return lambda request, connection: next(waiting, lambda *_: None)(request, connection)


def resets(request, connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(connection.detach())
    return HANG_UP


def stays_silent(request, connection):
    connection.recv(1)
    return HANG_UP


def drips(start):
    def drip(request, connection):
        connection.sendall(start)
        for _ in range(2000):  # Ends long before this, when the client hangs up.
            connection.sendall(b" ")
            time.sleep(0.01)
        return HANG_UP

    return drip


FAULTS = {
    "reset": (resets, "closed the connection"),
    "hung up": (writes(b""), "closed the connection"),
    "truncated": (writes(OK + b"Content-Length: 99\r\n\r\n<a"), "cut short"),
    "truncated chunks": (
        writes(OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\n<a\r\n"),
        "cut short",
    ),
    "not HTTP": (writes(b"SSH-2.0-OpenSSH\r\n"), "does not answer in HTTP"),
    "not gzip": (answers(200, b"plain", {"Content-Encoding": "gzip"}), "not compressed"),
    "page": (answers(200, b"\n<!DOCTYPE html><p>Log in"), "web page"),
    "page with a comment": (answers(200, b"<!-- filter v2 -->\n<HTML>"), "web page"),
    "page without <html>": (answers(200, b'<meta http-equiv="refresh" content="0">'), "web page"),
    "gateway": (answers(502, b"<html>Bad Gateway</html>"), "a proxy"),
    "proxy's rule": (answers(403, b"<html>Access denied</html>"), "a proxy"),
    "500": (answers(500), "has been deleted"),
    "loop": (lambda request, _: Reply(307, b"", {"Location": request.target}), "in a loop"),
    "bad redirect": (answers(307, b"", {"Location": "file:///none"}), "not followed"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_without_the_url_and_the_next_try_works(heat, errand, fault):
    guest = Guest(heat, errand)
    heat.intercept, cause = FAULTS[fault]
    problem = guest.problem()
    assert problem.startswith((heat.origin[7:], f"the reply from {heat.origin[7:]}"))
    assert cause in problem
    assert "Signature" not in problem
    heat.intercept = None
    assert guest.problem() is None


@pytest.mark.parametrize(
    "stall",
    [stays_silent, drips(OK + b"X-Slow:"), drips(OK + b"Content-Length: 9999\r\n\r\n")],
    ids=["silent", "dripping headers", "dripping body"],
)
def test_one_deadline_covers_the_whole_exchange(heat, errand, stall):
    heat.intercept = stall
    guest = Guest(heat, errand, timeout=0.2)
    assert "did not answer in" in guest.problem()
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    heat.intercept = None
    assert guest.cloud.http.send(Call("GET", heat.origin + "/none")).status == 404


def test_redirects_share_one_deadline(heat):
    heat.intercept = lambda *_: time.sleep(0.1) or Reply(307, b"", {"Location": "/again"})
    with pytest.raises(Unavailable, match="did not answer in"):
        Http().send(Call("GET", heat.url, timeout=0.25))


def test_a_tls_handshake_that_stalls_has_the_deadline_too():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        call = Call("GET", f"https://127.0.0.1:{silent.getsockname()[1]}/", timeout=0.2)
        with pytest.raises(Unavailable, match="did not answer in"):
            Http().send(call)


def test_a_closed_port_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Unavailable, match=rf"^cannot connect to {host} \(Connection refused"):
            Http().send(Call("PUT", f"http://me:secret@{host}/?Signature=secret"))


def test_a_refused_connection_is_tried_again_later(errand):
    with Sandbox(METADATA) as heat:
        guest = Guest(heat, errand)
    assert "Connection refused" in guest.problem()


def test_a_name_that_does_not_resolve_is_named(monkeypatch):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(Unavailable, match="cannot look up the name of localhost"):
        Http().send(Call("GET", "http://localhost/"))


def test_a_dead_address_leaves_time_for_the_hosts_next_one(heat, monkeypatch):
    # A listener with a full queue drops new connections without a word.
    dead = socket.create_server(("127.0.0.1", 0), backlog=0)
    with dead, socket.create_connection(dead.getsockname()):
        addresses = (dead.getsockname(), ("127.0.0.1", int(heat.origin.rpartition(":")[2])))
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", address) for address in addresses]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
        assert Http().send(Call("GET", "http://localhost/none", timeout=2)).status == 404


@pytest.mark.parametrize("url", ["http://[::1/", "http://localhost:port/", "localhost/v1", ""])
def test_a_malformed_url_from_a_catalog_is_an_outage_and_no_crash(url):
    with pytest.raises(Unavailable):
        Http().send(Call("GET", url))


@pytest.mark.parametrize("errand", EVERY_TRANSPORT)
def test_a_reset_and_then_a_503_only_delay(heat, errand):
    heat.intercept = in_turn(resets, answers(503))
    guest = Guest(heat, errand)
    assert "answered 503" in guest.problem()
    assert guest.problem() is None


def test_a_connection_is_kept_alive_and_its_loss_goes_unnoticed(heat, errand):
    guest, used = Guest(heat, errand), []
    heat.intercept = lambda request, connection: used.append(connection)
    assert [guest.problem() for _ in range(3)] == [None] * 3
    assert heat.connections == 1
    used[-1].shutdown(socket.SHUT_RDWR)  # While it is idle.
    assert guest.problem() is None
    heat.intercept = in_turn(writes(b""))  # Just as it is used.
    assert guest.problem() is None
    assert heat.connections == 3


def test_a_500_that_never_ends_is_given_up_in_the_end(heat):
    heat.intercept = answers(500)
    courier = Courier(defaults(), Cloud())
    waiting = Signal(heat.new_handle(), "key", "label", "server-0", success=True)
    for _ in range(MOST_SERVER_ERRORS):
        assert waiting.status == "pending"
        waiting = courier.attempt(waiting)
    assert waiting.status == "refused"


LONG_AGO = "Mon, 01 Jan 2001 00:0{}:00 GMT"


@pytest.mark.parametrize(
    ("status", "headers", "pause"),
    [
        (429, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": LONG_AGO.format(2), "Date": LONG_AGO.format(0)}, 120),
        (503, {"Retry-After": "9" * 400}, 600),
        (503, {"Retry-After": "soon"}, 0),
        (503, {"Retry-After": f"Mon, {'9' * 400} Jan 2001 00:00:00 GMT"}, 0),
    ],
)
def test_retry_after_is_obeyed_within_reason(heat, errand, monkeypatch, status, headers, pause):
    clock = SimpleNamespace(now=1000, time=time.time, monotonic=lambda: clock.now)
    monkeypatch.setattr(http, "time", clock)
    heat.intercept = in_turn(answers(status, b"", headers))
    guest = Guest(heat, errand)
    assert str(status) in guest.problem()
    if pause:
        clock.now += pause - 1
        assert "Retry-After" in guest.problem()
        assert len(heat.requests) == 1
        clock.now += 1
    assert guest.problem() is None


@pytest.mark.parametrize("errand", sorted({*EVERY_TRANSPORT} - {"poll request"}))
@pytest.mark.parametrize("status", [302, 307])
def test_credentials_never_follow_a_redirect_to_another_host(heat, errand, status):
    with Sandbox() as other:
        heat.intercept = lambda r, _: Reply(status, b"", {"Location": other.origin + r.target})
        assert f"redirects to {other.origin}, which" in Guest(heat, errand).problem()
        assert other.connections == 0


def test_a_plain_url_may_be_redirected_to_another_host_but_its_password_stays(heat):
    with Sandbox() as other:
        heat.intercept = answers(302, b"", {"Location": other.origin + "/moved"})
        Http().send(Call("GET", heat.url.replace("//", "//me:secret@"), anonymous=True))
        assert heat.requests[0].headers["Authorization"] == "Basic bWU6c2VjcmV0"
        assert [r.headers["Authorization"] for r in other.requests] == [None]


def test_a_redirect_within_the_host_is_followed_with_the_same_body(heat, errand):
    heat.intercept = in_turn(lambda request, _: Reply(307, b"", {"Location": request.target}))
    assert Guest(heat, errand).problem() is None
    assert heat.requests[0].body == heat.requests[1].body


def test_a_signed_url_arrives_byte_for_byte_and_nothing_is_added(heat, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    heat.intercept = answers(200, b"", {"Set-Cookie": "a=b"})
    target = "/v1/arn%3Aa%2Fb/%7Ex?Signature=a%2Fb%2B%3D&T=1%3A2&x=a+b"
    with contextlib.closing(Http()) as client:
        for _ in range(2):
            client.send(Call("PUT", heat.origin + target, body=b"{}"))
    assert heat.requests[1].target == target
    assert not {"Cookie", "Authorization", "Content-Type"} & set(heat.requests[1].headers)
