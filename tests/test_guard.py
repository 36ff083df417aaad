"""The guard is shown the events that Python raises before it uses a socket. None is used here."""

import subprocess
import sys

import pytest

OUTSIDE = ["192.0.2.1", "169.254.0.1", "2001:db8::1", "heat.invalid", b"localhost.invalid"]
LOOPBACK = ["127.0.0.1", "127.8.9.1", "::1", "localhost", b"localhost"]


def events(host):
    return [
        ("socket.connect", None, (host, 80)),
        ("socket.sendto", None, (host, 53)),
        ("socket.getaddrinfo", host, 80, 0, 0, 0),
        ("socket.gethostbyname", host),
    ]


def is_refused(event):
    try:
        sys.audit(*event)
    except BaseException as error:
        assert not isinstance(error, Exception), "a retry loop could swallow it"
        assert "loopback only" in str(error)
        return True
    return False


@pytest.mark.parametrize("host", OUTSIDE + LOOPBACK)
def test_only_loopback_is_let_through(host):
    assert {is_refused(event) for event in events(host)} == {host in OUTSIDE}


def test_a_unix_socket_is_let_through():
    assert not is_refused(("socket.connect", None, "/run/notify"))


@pytest.mark.parametrize(("host", "refused"), [("192.0.2.1", True), ("127.0.0.1", False)])
def test_a_childs_child_is_guarded_too(host, refused):
    script = f"import sys; sys.audit('socket.connect', None, ({host!r}, 80))"
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode != 0, "loopback only" in done.stderr) == (refused, refused)
