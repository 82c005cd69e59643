"""Stops Python from reaching anything but loopback. It is on PYTHONPATH, so subprocesses have it too."""

import ipaddress
import os
import sys


class LeftLoopback(BaseException):
    """Not an Exception, so that no retry loop can swallow it."""


def is_loopback(host):
    try:
        return host in (None, "", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not is_loopback(host.decode() if isinstance(host, bytes) else host) and not os.environ.get("TEST_IS_LIVE"):
        raise LeftLoopback(f"a test tried to reach {host}")


sys.addaudithook(guard)
