"""From a link as a page writes it to the address that a lock and the cache may record."""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import urljoin, urlsplit

from rocmpin.addresses import with_variables, without_credentials, without_login
from rocmpin.index.credentials import Credentials
from rocmpin.index.mirrors import Mirrors
from rocmpin.variables import as_literal, conceal, expand_address

_LEADING_STEPS = re.compile(r"(?:/|(?:\.\./)+)(?!/)")
_SITE = re.compile(r"(?i:https?)://[^/?#]*")


class LinkResolver:
    """For the links of one page."""

    def __init__(self, page: str, served_from: str, base: str, mirrors: Mirrors, credentials: Credentials) -> None:
        """`page` is the address as the user wrote it, and `base` is what the page's `<base>` says."""
        self._page = page
        self._asked_at = mirrors.actual(page)
        self._is_local = served_from.startswith("file:")
        self.has_signed_links = False
        """Whether a link had a token of its own, whose value lasts only for this run."""
        self._mirrors = mirrors
        self._credentials = credentials
        try:
            self._base = urljoin(served_from, base)
        except ValueError:
            self._base = served_from

    def address_of(self, href: str) -> str | None:
        """At its original host, with no login, and with the page's variables. None for a link that is of no use."""
        try:
            address = as_literal(_join(self._base, href))
            if not (address.isprintable() and self._may_point_at(address)):
                return None
            if "@" in address:
                address = self._credentials.take_from(address)
            if "${" in self._asked_at:
                address = without_credentials(_as_the_page_writes_it(address, self._asked_at))
            if self._asked_at != self._page:
                address = self._at_original_host(address, href)
        except ValueError:
            return None
        if "?" in address and (concealed := with_variables(address)) != address:
            address, self.has_signed_links = concealed, True
        return address.replace(" ", "%20")

    def _may_point_at(self, address: str) -> bool:
        """A page from the network has no business pointing at this machine's files."""
        if site := _SITE.match(address):
            return _is_well_formed(site[0])
        return self._is_local and address.startswith("file:")

    def _at_original_host(self, address: str, href: str) -> str:
        if original := self._mirrors.original(address):
            return original
        # A verbatim copy of a page keeps links that start at the original host's root.
        on_original = _join(self._page, conceal(as_literal(href), self._asked_at))
        return on_original if self._mirrors.actual(on_original) != on_original else address


def _join(base: str, href: str) -> str:
    """A big page has thousands of links into a few folders, and `urljoin` is slow."""
    if href.startswith(("https://", "http://")):
        return href
    lead = _LEADING_STEPS.match(href)
    if lead and "/." not in href[lead.end() - 1 :]:
        return _folder(base, lead[0]) + href[lead.end() :]
    return urljoin(base, href)


@lru_cache
def _folder(base: str, steps: str) -> str:
    return urljoin(base, steps)


@lru_cache
def _is_well_formed(site: str) -> bool:
    """Raises `ValueError` for a bad port or a stray bracket."""
    parts = urlsplit(site)
    return bool(parts.hostname) and parts.port != 0 and " " not in site


def _as_the_page_writes_it(address: str, page: str) -> str:
    """Write the folders that the address shares with the page as the page writes them."""
    parts = page.partition("?")[0].split("/")
    expanded = without_login(expand_address("/".join(parts)))
    shared = _shared_folders(address, expanded)
    # Fewer than three are less than a whole site. Nothing can follow a variable that holds a query.
    if len(shared) < 3 or "?" in expanded:
        return conceal(address, page)
    rest = conceal(address.removeprefix("/".join(shared)), page)
    for count in range(1, len(parts) + 1):
        written = "/".join(parts[:count])
        folder = expand_address(written)
        # One variable may hold more folders than are shared, and then the way leads back out of them.
        surplus = folder.rstrip("/").count("/") + 1 - len(shared)
        if surplus >= 0:
            onward = "/.." * surplus + rest
            return written + (onward.removeprefix("/") if folder.endswith("/") else onward)
    return conceal(address, page)


def _shared_folders(address: str, other: str) -> list[str]:
    """The scheme, the empty part after it and the host count as folders here."""
    shared = []
    for ours, theirs in zip(address.split("/")[:-1], other.split("/"), strict=False):
        if ours != theirs:
            break
        shared.append(ours)
    return shared
