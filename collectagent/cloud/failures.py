"""Why an exchange brought no reply, in our own words: the libraries' include the whole URL."""

from __future__ import annotations

import errno
import http.client
import re
import socket
import ssl
from collections.abc import Iterator

import requests
import urllib3

FAILURES = (OSError, ValueError, urllib3.exceptions.HTTPError, http.client.HTTPException)
TOO_SLOW = "check the route and the firewall, or raise the timeout"


def was_dropped(error: BaseException) -> bool:
    drops = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError)
    return isinstance(error, requests.ConnectionError) and any(
        isinstance(cause, drops) for cause in _causes(error)
    )


def describe(error: BaseException, host: str) -> str:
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
    if isinstance(cause, (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError)):
        return f"{peer} closed the connection without answering"
    if isinstance(cause, ssl.SSLError):
        return f"the TLS handshake with {peer} failed ({cause.reason}): does it speak https?"
    if isinstance(cause, socket.gaierror):
        return f"cannot look up the name of {peer} ({cause.strerror}): check the URL and DNS"
    if isinstance(cause, socket.timeout):
        return f"{peer} did not answer in time: {TOO_SLOW}"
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
