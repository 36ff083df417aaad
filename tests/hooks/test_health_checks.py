"""The shipped health checks. tests/interop/test_shipped_systemd.py has a real systemd."""

import contextlib
import http.server
import socket
import ssl
import threading
import time
from datetime import datetime

import pytest
import trustme

UNITS, URLS = "/etc/collectagent/health-units.conf", "/etc/collectagent/health-urls.conf"
RUNNING = "LoadState=loaded ActiveState=active SubState=running Result=success"
STARTED = "ExecMainStartTimestampMonotonic"


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        (f"{RUNNING} NRestarts=0 {STARTED}={{during}}", ""),
        (f"{RUNNING} NRestarts=3 {STARTED}={{before}}", ""),
        (f"{RUNNING} NRestarts=3 {STARTED}={{during}}", "b ended and was restarted during"),
        ("ActiveState=failed SubState=failed Result=exit-code", "b is failed (exit-code)\n"),
        ("LoadState=not-found ActiveState=inactive", "there is no unit b\n"),
        ("", "systemctl cannot show b\n"),
    ],
)
def test_units_must_be_active_and_stay_so(hook_kit, by_hand, shown, said):
    since, now = time.clock_gettime(time.CLOCK_BOOTTIME) - 2, time.monotonic()
    shown = shown.format(before=int((now - 3) * 1e6), during=int((now - 1) * 1e6))
    hook_kit.fake(
        "systemctl", f'[ $3 = b ] && set -- {shown} || set -- {RUNNING}\nprintf "%s\\n" "$@"'
    )
    hook_kit.write(UNITS, "\ufeff# ours\r\na.socket, b\r\n")
    done = by_hand("health/10-units-active", COLLECTAGENT_CHECK_SINCE=str(since))
    assert done.returncode == bool(said)
    assert done.stderr.startswith(said)


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(int(self.path[1:4]))
        self.send_header("Location", "/500")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def site(scheme, **dates):
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        if scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            trustme.CA().issue_cert("www.example.com", **dates).configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{scheme}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_every_url_must_answer_as_expected(hook_kit, by_hand, scheme):
    with site(scheme) as url, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}"
        good = f"{url}/200é,x # up\r\n{url}/302\n{url}/401 401, 403\n"
        hook_kit.write(URLS, good)
        assert by_hand("health/20-url-answers", http_proxy=dead, https_proxy=dead).returncode == 0
        hook_kit.write(URLS, f"{good}{url}/502?token=secret\n{url}/200 401\n{dead}")
        done = by_hand("health/20-url-answers")
    assert done.returncode == 1
    assert done.stderr == (
        f"{url}/502 answered 502 Bad Gateway; {url}/200 answered 200 OK; "
        f"{dead} does not answer: Connection refused\n"
    )


@pytest.mark.parametrize(
    ("start", "end", "said"), [(2001, 2002, "has expired"), (2201, 2202, "is not yet valid")]
)
def test_on_loopback_a_certificates_dates_count(hook_kit, by_hand, start, end, said):
    with site("https", not_before=datetime(start, 1, 1), not_after=datetime(end, 1, 1)) as url:
        hook_kit.write(URLS, f"{url}/200")
        done = by_hand("health/20-url-answers")
    assert done.returncode == 1
    assert done.stderr == f"{url}/200 has a bad certificate: certificate {said}\n"


@pytest.mark.parametrize(
    ("table", "text", "said"),
    [
        (UNITS, None, " is missing"),
        (UNITS, "# none", " names no unit"),
        (UNITS, "a\n--all", ", line 2: '--all' is not a unit's name"),
        (UNITS, "a".encode("utf-16"), " is not UTF-8"),
        (URLS, "", " names no URL"),
        (URLS, "127.0.0.1:1", ", line 1: write a URL"),
        (URLS, "http://127.0.0.1:/", ", line 1: write a URL"),
        (URLS, "http://me:word@127.0.0.1:1/", ", line 1: write a URL"),
        (URLS, "http://127.0.0.1:1/ ok", ", line 1: only statuses"),
    ],
)
def test_a_check_with_nothing_sound_to_check_fails(hook_kit, by_hand, table, text, said):
    hook_kit.fake("systemctl")
    if text is not None:
        hook_kit.write(table, text)
    done = by_hand("health/10-units-active" if table == UNITS else "health/20-url-answers")
    assert done.returncode == 1
    assert done.stderr.startswith(table + said)
