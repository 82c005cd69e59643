"""Logins, kept apart from addresses so that they cannot reach output, locks or the cache."""

from __future__ import annotations

import base64
import contextlib
import os
from functools import cached_property
from urllib.parse import SplitResult, unquote, urlsplit

from rocmpin.addresses import without_credentials
from rocmpin.errors import UsageError

_Site = tuple[str, str | None, int | None]


def _site(parts: SplitResult) -> _Site:
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


class Credentials:
    def __init__(self) -> None:
        self._logins: dict[_Site, tuple[str, str]] = {}

    def take_from(self, url: str) -> str:
        """Remember the address's login for its site, and return the address without it."""
        try:
            parts = urlsplit(url)
            site = _site(parts)
        except ValueError:
            # Not quoted: a password with an unescaped character in it is the usual cause.
            raise UsageError("an address is malformed", hint="percent-encode any / ? # in a password") from None
        if parts.username is not None:
            self._logins[site] = (unquote(parts.username), unquote(parts.password or ""))
        return without_credentials(url)

    def header_for(self, url: str, *, redirected: bool) -> dict[str, str]:
        parts = urlsplit(url)
        entry = self._netrc.get(parts.hostname or "") or (None if redirected else self._netrc.get("default"))
        login = self._logins.get(_site(parts)) or entry
        if login is None:
            return {}
        return {"Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()}

    @cached_property
    def _netrc(self) -> dict[str, tuple[str, str]]:
        import netrc

        with contextlib.suppress(OSError, netrc.NetrcParseError, UnicodeDecodeError):
            hosts = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
            return {
                host: (login or account or "", password or "") for host, (login, account, password) in hosts.items()
            }
        return {}
