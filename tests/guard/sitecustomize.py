"""Refuses any address but loopback. Tests put this directory on PYTHONPATH for their children."""

import ipaddress
import sys


class LeftLoopback(BaseException):
    """Not an Exception, so that no retry loop can swallow it."""


def is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def refuse_other_hosts(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0] is not None:
        host = arguments[0]
    else:
        return
    if not is_loopback(host):
        raise LeftLoopback(f"tests may reach loopback only, not {host}")


sys.addaudithook(refuse_other_hosts)
