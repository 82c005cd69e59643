"""Logins, kept apart from addresses so that they cannot reach output, locks or the cache."""

from __future__ import annotations

import os
from functools import cached_property
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from rocmpin.addresses import without_credentials
from rocmpin.errors import UsageError

_DEFAULT_PORTS = {"http": 80, "https": 443}


class _Site(NamedTuple):
    scheme: str
    host: str | None
    port: int | None

    @classmethod
    def of(cls, parts: SplitResult) -> _Site:
        return cls(parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme))


class _Login(NamedTuple):
    user: str
    password: str


class Credentials:
    def __init__(self) -> None:
        self._logins: dict[_Site, _Login] = {}

    def take_from(self, url: str) -> str:
        """Remember the address's login for its site, and return the address without it."""
        try:
            parts = urlsplit(url)
            site = _Site.of(parts)
        except ValueError:
            # Not quoted: a password with an unescaped character in it is the usual cause.
            raise UsageError("an address is malformed", hint="percent-encode any / ? # in a password") from None
        if parts.username is not None:
            self._logins[site] = _Login(unquote(parts.username), unquote(parts.password or ""))
        return without_credentials(url)

    def header_for(self, url: str, *, redirected: bool) -> dict[str, str]:
        import base64

        login = self._login_for(_Site.of(urlsplit(url)), redirected)
        if login is None:
            return {}
        token = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
        return {"Authorization": f"Basic {token}"}

    def _login_for(self, site: _Site, redirected: bool) -> _Login | None:
        if site in self._logins:
            return self._logins[site]
        if site.host in self._netrc:
            return self._netrc[site.host]
        if redirected:
            return None  # netrc's default is for hosts that the user chose, and a server chose this one
        return self._netrc.get("default")

    @cached_property
    def _netrc(self) -> dict[str, _Login]:
        import netrc

        try:
            hosts = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
        except (OSError, netrc.NetrcParseError, UnicodeDecodeError):
            return {}
        logins = {}
        for host, (user, account, password) in hosts.items():
            logins[host] = _Login(user or account or "", password or "")
        return logins
