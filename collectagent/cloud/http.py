"""The one HTTP layer."""

from __future__ import annotations

import errno
import http.client
import os
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
import tenacity
import urllib3

from collectagent import __version__
from collectagent.cloud.deadline import DeadlinePassed, deadline
from collectagent.cloud.reply import Reply
from collectagent.cloud.tls import Adapter
from collectagent.config.settings import REMOTE_SOURCES, Settings
from collectagent.errors import Unavailable
from collectagent.metadata.document import MAX_BYTES, TOO_BIG
from collectagent.system.control import Control
from collectagent.system.log import log

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 5
_LONGEST_RETRY_AFTER = 600
_FAILURES = (OSError, ValueError, urllib3.exceptions.HTTPError, http.client.HTTPException)


class Call(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str] = {}
    body: bytes | None = None
    timeout: float = 10  # For everything, from the name's look-up to the last byte.
    insecure: bool = False
    direct: bool = False  # Never through a proxy.
    follow: bool = True  # Redirects.
    anonymous: bool = False  # It has no credentials to leak, so it may be sent to another host.


class Route(NamedTuple):
    """How this server reaches the cloud. Polls and signals share it."""

    authorities: tuple[Path, ...] = ()
    http_proxy: str = ""
    https_proxy: str = ""
    no_proxy: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> Route:
        sections = (settings, *(getattr(settings, name) for name in REMOTE_SOURCES))
        authorities = tuple(s.ca_certificate for s in sections if s.ca_certificate)
        return cls(authorities, settings.http_proxy, settings.https_proxy, settings.no_proxy)


class Http:
    """Uses requests below its Session, which would add cookies, .netrc and redirects."""

    def __init__(self, route: Route | None = None, control: Control | None = None) -> None:
        self._route = route or Route()
        self._control = control or Control()
        self._adapters: dict[bool, Adapter] = {}
        self._proxies: dict[tuple[str, str], dict[str, str]] = {}
        self._quiet_until: dict[str, float] = {}

    def use(self, route: Route) -> None:
        if route != self._route:
            self.close()
            self._route = route

    def close(self) -> None:
        """Drop the connections, so that the next ones read the CA certificates again."""
        for adapter in self._adapters.values():
            adapter.close()
        self._adapters.clear()
        self._proxies.clear()

    def send(self, call: Call) -> Reply:
        """Any status is a reply. Unavailable means that there was none."""
        host = host_of(call.url)
        if time.monotonic() < self._quiet_until.get(host, 0):
            raise Unavailable(f"{host} is busy, and has asked for a pause (Retry-After)")
        self._control.allow(call.timeout)
        try:
            with deadline(call.timeout):
                reply = self._follow(call)
        except DeadlinePassed:
            self.close()
            raise Unavailable(
                f"{host} did not answer in full within {call.timeout:g} s: "
                "check the route and the firewall, or raise the timeout"
            ) from None
        except _FAILURES as error:
            raise Unavailable(_explain(error, host)) from None
        log.debug("%s %s%s: %s", call.method, host, urlsplit(call.url).path, reply.status)
        if reply.status in (429, 503):
            self._quiet_until[host] = time.monotonic() + _retry_after(reply)
        return reply

    def _follow(self, call: Call) -> Reply:
        for _ in range(_MOST_REDIRECTS):
            reply = self._exchange(call)
            if not (call.follow and reply.status in _REDIRECTS and "Location" in reply.headers):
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
        retry=tenacity.retry_if_exception(lambda error: _was_dropped(error)),
        stop=tenacity.stop_after_attempt(2),
        reraise=True,
    )
    def _exchange(self, call: Call) -> Reply:
        request = requests.PreparedRequest()
        # Set as it is, because requests would quote it anew and so break a signature.
        request.method, request.url = call.method, call.url
        request.prepare_headers({"User-Agent": f"collectagent/{__version__}", **call.headers})
        request.body = call.body
        request.prepare_content_length(call.body)
        request.prepare_auth(None)  # From a user and password in the URL.
        if call.insecure not in self._adapters:
            self._adapters[call.insecure] = Adapter(self._route.authorities, insecure=call.insecure)
        proxies = {} if call.direct else self._proxies_for(call.url)
        response = self._adapters[call.insecure].send(request, stream=True, proxies=proxies)
        with response:
            host = host_of(call.url)
            return Reply(host, response.status_code, response.headers, _read(response, host))

    def _proxies_for(self, url: str) -> dict[str, str]:
        scheme, host = origin = urlsplit(url).scheme, host_of(url)
        if origin not in self._proxies:
            chosen = self._route.https_proxy if scheme == "https" else self._route.http_proxy
            inherited = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
            exempt = ",".join([*self._route.no_proxy, inherited])
            exempt += "," + exempt.replace("[", "").replace("]", "")
            bare = f"{scheme}://{host}/"
            found = {scheme: chosen} if chosen else requests.utils.get_environ_proxies(bare, exempt)
            self._proxies[origin] = (
                {} if requests.utils.should_bypass_proxies(bare, exempt) else found
            )
        return self._proxies[origin]


def host_of(url: str) -> str:
    """The host and the port, without a user or a password."""
    return urlsplit(url).netloc.rpartition("@")[2]


def http_time(text: str) -> float | None:
    parts = parsedate_tz(text)
    try:
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None


def _read(response: requests.Response, host: str) -> bytes:
    too_big = Unavailable(f"the reply from {host} {TOO_BIG}")
    if (response.raw.length_remaining or 0) > MAX_BYTES:
        raise too_big
    body = bytearray()
    for chunk in response.iter_content(256 * 1024):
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


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _was_dropped(error: BaseException) -> bool:
    drops = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError)
    return isinstance(error, requests.ConnectionError) and any(
        isinstance(cause, drops) for cause in _causes(error)
    )


def _explain(error: BaseException, host: str) -> str:
    """In our own words, because the libraries' include the whole URL."""
    proxied = isinstance(error, requests.exceptions.ProxyError)
    peer = f"the proxy for {host}" if proxied else host
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"the TLS certificate of {peer} is not trusted ({cause.verify_message}): "
                "if a private CA signed it, name that in the ca_certificate setting"
            )
        if isinstance(cause, ssl.SSLError):
            return f"the TLS handshake with {peer} failed ({cause.reason}): does it speak https?"
        if isinstance(cause, socket.gaierror):
            return f"cannot look up the name of {peer} ({cause.strerror}): check the URL and DNS"
        if isinstance(cause, http.client.IncompleteRead):
            return f"the reply from {peer} was cut short"
        if isinstance(cause, (ConnectionResetError, BrokenPipeError)):
            return f"{peer} closed the connection without answering"
        if isinstance(cause, OSError) and cause.errno in errno.errorcode:
            return (
                f"cannot connect to {peer} ({cause.strerror}): "
                "check that it is up, and that this server can reach it"
            )
    if proxied:
        return f"{peer} refused to connect to it: check the proxy's rules, or use no_proxy"
    return f"the exchange with {peer} failed ({type(error).__name__})"
