"""The one HTTP layer."""

from __future__ import annotations

import errno
import http.client
import re
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
import tenacity
import urllib3

from collectagent import __version__
from collectagent.cloud.connections import Adapter, deadline
from collectagent.cloud.reply import Reply
from collectagent.cloud.route import Route
from collectagent.errors import Unavailable
from collectagent.metadata.document import MAX_BYTES, TOO_BIG
from collectagent.system.control import Control
from collectagent.system.log import log

REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 5
_LONGEST_RETRY_AFTER = 600
_PIECE = 256 * 1024
_DROPS = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError)
_TRUST_FAILURES = (requests.exceptions.SSLError, requests.exceptions.ProxyError)
_FAILURES = (OSError, ValueError, urllib3.exceptions.HTTPError, http.client.HTTPException)
_TOO_SLOW = "check the route and the firewall, or raise the timeout"


class Call(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str] = {}
    body: bytes | None = None
    timeout: float = 10  # For the whole exchange, redirects included.
    insecure: bool = False
    direct: bool = False  # Never through a proxy.
    follow: bool = True  # Redirects.
    anonymous: bool = False  # It has no credentials to leak, so it may be sent to another host.
    raw: bool = False  # A download's Content-Encoding is not undone.


Receiver = Callable[[Iterator[bytes]], None]


def _was_dropped(error: BaseException) -> bool:
    return isinstance(error, requests.ConnectionError) and any(
        isinstance(cause, _DROPS) for cause in _causes(error)
    )


class Http:
    """Uses requests below its Session, which would add cookies, .netrc and redirects.

    It works on any thread. It tells systemd's watchdog of its waits only if it has a `control`.
    """

    def __init__(self, route: Route | None = None, control: Control | None = None) -> None:
        self._route = route or Route()
        self._control = control
        self._adapters: dict[bool, Adapter] = {}
        self._proxies: dict[tuple[str, str], str] = {}  # Reading the environment is slow.
        self._quiet_until: dict[str, float] = {}

    def use(self, route: Route) -> None:
        if route != self._route:
            self.close()
            self._route = route

    def close(self) -> None:
        """Drop the connections, so that the next ones read the CA certificates again."""
        adapters, self._adapters, self._proxies = self._adapters, {}, {}
        for adapter in list(adapters.values()):
            adapter.close()

    def send(self, call: Call) -> Reply:
        """Any status is a reply. Unavailable means that there was none."""
        return self._send(call, None, call.timeout)

    def download(self, call: Call, receive: Receiver, silence: float) -> Reply:
        """Send a call, and give the body of a success to `receive`, in pieces and of any size.

        If the connection drops, `receive` may be called again with the body from its start.
        The server may be silent for `silence` seconds at a time.
        """
        return self._send(call, receive, silence)

    def _send(self, call: Call, receive: Receiver | None, silence: float) -> Reply:
        host = host_of(call.url)
        if time.monotonic() < self._quiet_until.get(host, 0):
            raise Unavailable(f"{host} is busy, and has asked for a pause (Retry-After)")
        if self._control:
            self._control.allow(call.timeout)
        with deadline(call.timeout, silence) as limit:
            try:
                reply = self._follow(call, receive)
            except _FAILURES as error:
                if limit.passed:
                    self.close()
                    raise Unavailable(
                        f"{host} did not answer in full within {call.timeout:g} s: {_TOO_SLOW}"
                    ) from None
                if isinstance(error, _TRUST_FAILURES):
                    self.close()  # A hook may be about to install the CA that is missing.
                raise Unavailable(_describe(error, host)) from None
        log.debug("%s %s%s: %s", call.method, host, urlsplit(call.url).path, reply.status)
        if reply.status in (429, 503):
            self._quiet_until[host] = time.monotonic() + _retry_after(reply)
        return reply

    def _follow(self, call: Call, receive: Receiver | None) -> Reply:
        for _ in range(_MOST_REDIRECTS):
            reply = self._exchange(call, receive)
            if not (call.follow and reply.status in REDIRECTS and "Location" in reply.headers):
                return reply
            target = urljoin(call.url, reply.headers["Location"])
            if not _may_follow(call, target, reply.status):
                raise Unavailable(
                    f"{reply.host} redirects to {urlsplit(target).scheme}://{host_of(target)}, "
                    "which is not followed: if that address is right, use it in the first place"
                )
            call = call._replace(url=target)
        raise Unavailable(f"{reply.host} redirects in a loop")

    # A server may close a kept-alive connection just as it is used, so a drop gets one more try.
    @tenacity.retry(
        retry=tenacity.retry_if_exception(_was_dropped),
        stop=tenacity.stop_after_attempt(2),
        reraise=True,
    )
    def _exchange(self, call: Call, receive: Receiver | None) -> Reply:
        request = requests.PreparedRequest()
        # Set as it is, because requests would quote it anew and so break a signature.
        request.method, request.url = call.method, call.url
        request.prepare_headers({"User-Agent": f"collectagent/{__version__}", **call.headers})
        request.body = call.body
        request.prepare_content_length(call.body)
        request.prepare_auth(None)  # From a user and password in the URL.
        if not (adapter := self._adapters.get(call.insecure)):
            adapter = self._adapters[call.insecure] = Adapter(self._route, insecure=call.insecure)
        proxy = "" if call.direct else self._proxy_for(call.url)
        proxies = {"all": proxy} if proxy else {}
        with adapter.send(request, stream=True, proxies=proxies, timeout=call.timeout) as response:
            reply = Reply(host_of(call.url), response.status_code, response.headers, b"")
            if receive and reply.ok:
                if call.raw:
                    response.raw.headers.discard("Content-Encoding")
                receive(response.iter_content(_PIECE))
                return reply
            return reply._replace(body=_read(response, reply.host))

    def _proxy_for(self, url: str) -> str:
        origin = urlsplit(url)[:2]
        if (proxy := self._proxies.get(origin)) is None:
            proxy = self._proxies[origin] = self._route.proxy_for(url)
        return proxy


def outwaiting(may_pass: Callable[[BaseException], bool], patience: float) -> tenacity.Retrying:
    """Make a caller that tries again after such errors, for a command that has that long."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        wait=tenacity.wait_random_exponential(0.25, max=min(patience / 4, 15)),
        stop=tenacity.stop_after_delay(patience),
        reraise=True,
    )


def host_of(url: str) -> str:
    """The host and the port, without a user or a password."""
    try:
        return urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:
        return "a malformed address"


def http_time(text: str) -> float | None:
    try:
        parts = parsedate_tz(text)
        return float(mktime_tz(parts)) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None


def _read(response: requests.Response, host: str) -> bytes:
    too_big = Unavailable(f"the reply from {host} {TOO_BIG}")
    if (response.raw.length_remaining or 0) > MAX_BYTES:
        raise too_big
    body = bytearray()
    for chunk in response.iter_content(_PIECE):
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_big
    return bytes(body)


def _may_follow(call: Call, target: str, status: int) -> bool:
    old, new = urlsplit(call.url), urlsplit(target)
    if new.scheme not in (old.scheme, "https") or (call.method != "GET" and status < 307):
        return False
    return new.netloc == old.netloc or (call.anonymous and not call.direct)


def _retry_after(reply: Reply) -> float:
    """A date is measured against the server's own clock, since a guest's may be wrong."""
    written = reply.headers.get("Retry-After", "").strip()
    if written.isdecimal():
        return min(float(written), _LONGEST_RETRY_AFTER)
    now = http_time(reply.headers.get("Date", "")) or time.time()
    return min((http_time(written) or now) - now, _LONGEST_RETRY_AFTER)


def _describe(error: BaseException, host: str) -> str:
    """Say why there was no reply in our own words, since the libraries' include the whole URL."""
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return f"the reply from {host} was cut short"
    if isinstance(error, requests.exceptions.ContentDecodingError):
        return f"the reply from {host} is not compressed in the way that it says"
    if isinstance(error, (requests.exceptions.InvalidSchema, requests.exceptions.InvalidURL)):
        return f"the address of {host}, or of its proxy, is not an http:// or https:// URL"
    proxied = isinstance(error, requests.exceptions.ProxyError)
    peer = f"the proxy for {host}" if proxied else host
    for cause in _causes(error):
        if known := _describe_cause(cause, peer):
            return known
    return f"the exchange with {peer} failed ({type(error).__name__})"


def _describe_cause(cause: BaseException, peer: str) -> str | None:
    if isinstance(cause, ssl.SSLCertVerificationError):
        remedy = "if a private CA signed it, name that in the ca_certificate setting"
        if "mismatch" in cause.verify_message:
            remedy = "use a name that the certificate has"
        elif re.search("expired|not yet valid", cause.verify_message):
            remedy = "check its dates, and this server's clock"
        return f"the TLS certificate of {peer} is not trusted ({cause.verify_message}): {remedy}"
    if isinstance(cause, _DROPS):
        return f"{peer} closed the connection without answering"
    if isinstance(cause, ssl.SSLError):
        return f"the TLS handshake with {peer} failed ({cause.reason}): does it speak https?"
    if isinstance(cause, socket.gaierror):
        return f"cannot look up the name of {peer} ({cause.strerror}): check the URL and DNS"
    if isinstance(cause, socket.timeout):
        return f"{peer} did not answer in time: {_TOO_SLOW}"
    if isinstance(cause, http.client.HTTPException):
        return f"{peer} does not answer in HTTP: check the URL's port and scheme"
    if isinstance(cause, OSError) and cause.errno in errno.errorcode:
        return (
            f"cannot connect to {peer} ({cause.strerror}): "
            "check that it is up, and that this server can reach it"
        )
    if tunnel := re.match(r"Tunnel connection failed: (\d+)", str(cause)):
        return (
            f"{peer} answered {tunnel[1]} and opened no tunnel: "
            "check the proxy's rules and password, or use no_proxy"
        )
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        wrapped = (argument for argument in error.args if isinstance(argument, BaseException))
        error = error.__cause__ or next(wrapped, None) or error.__context__
