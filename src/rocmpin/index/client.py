"""Fetch index pages: through the cache, from the network or from a folder."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from rocmpin.addresses import local_path
from rocmpin.errors import NetworkError
from rocmpin.files import SIZE_LIMIT
from rocmpin.index.cache import Cache
from rocmpin.index.pages import BadPage, Link, Page, could_suit, parse_page
from rocmpin.index.transport import Fatal, Transient, Transport, read_body, status_of
from rocmpin.progress import Progress

if TYPE_CHECKING:
    import httpx

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01"


class PageClient:
    def __init__(self, transport: Transport, cache: Cache, progress: Progress, *, refresh: bool = False) -> None:
        self.transport, self.cache, self.progress, self.refresh = transport, cache, progress, refresh

    def links(self, url: str, project: str | None, absent: tuple[int, ...] = (404,)) -> list[Link]:
        """A page's links. They are empty only if the index says so: any failure raises."""
        actual = self.transport.mirrors.actual(url)
        if path := local_path(actual):
            return self._local_links(url, path, project)
        key = f"{url} {self.transport.mirrors.pairs}" if actual != url else url
        entry = self.cache.read("pages", key)
        if not entry or not (self.transport.offline or (not self.refresh and time.time() < entry["fresh_until"])):
            stale = entry or {}
            conditions = {"If-None-Match": stale.get("etag"), "If-Modified-Since": stale.get("modified")}
            headers = {"Accept": _ACCEPT} | {name: value for name, value in conditions.items() if value}
            entry = self.transport.get(url, lambda r: self._entry(r, url, project, absent, stale), lambda: headers)
            if entry.pop("storable"):
                self.cache.write("pages", key, entry)
        for notice in entry["notices"]:
            self.progress.warn(f"{url}: {notice}")
        return list(map(Link._make, entry["links"]))

    def _entry(
        self, response: httpx.Response, url: str, project: str | None, absent: tuple[int, ...], stale: dict[str, Any]
    ) -> dict[str, Any]:
        headers, control = response.headers, response.headers.get("cache-control", "")
        lifetime, age = re.search(r"max-age=(\d{1,9})", control), headers.get("age", "")
        seconds = (
            int(lifetime[1]) - (int(age) if age.isdecimal() else 0) if lifetime and "no-cache" not in control else 0
        )
        entry = {"fresh_until": time.time() + seconds, "storable": "no-store" not in control}
        if response.status_code == 304 and stale:
            return stale | entry
        if response.status_code in absent:
            return entry | {"links": [], "notices": []}
        if response.status_code != 200:
            raise Fatal(status_of(response))
        try:
            page = parse_page(read_body(response), headers.get("content-type", ""), project)
        except BadPage as error:
            raise (Transient if "cut short" in str(error) else Fatal)(str(error)) from None
        # A page from the network has no business pointing at this machine's files.
        links = [link for link in self._located(page, url, str(response.url)) if link.url.startswith("http")]
        validators = {"etag": headers.get("etag"), "modified": headers.get("last-modified")}
        return entry | validators | {"links": links, "notices": page.notices}

    def _located(self, page: Page, url: str, served_from: str) -> list[Link]:
        base, located = urljoin(served_from, page.base), []
        for link in page.links:
            address = self.transport.mirrors.link(link.url, url, base)
            if "@" in address:
                address = self.transport.credentials.take_from(address)
            if address.isprintable():
                located.append(link if address == link.url else link._replace(url=address.replace(" ", "%20")))
        return located

    def _local_links(self, url: str, path: Path, project: str | None) -> list[Link]:
        try:
            if project and not path.exists() and path.parent.is_dir():
                return []
            if project and (path / "index.html").is_file():
                path /= "index.html"
            if path.is_dir():
                files = sorted(file for file in path.iterdir() if could_suit(file.name))
                page = Page([Link(file.name, file.as_uri()) for file in files])
            elif could_suit(path.name):
                page = Page([Link(path.name, path.as_uri())])
            elif path.stat().st_size > SIZE_LIMIT:
                raise BadPage("is larger than the limit of 64 MiB")
            else:
                page = parse_page(path.read_bytes(), "text/html", project)
        except (OSError, BadPage) as error:
            raise NetworkError(url, getattr(error, "strerror", None) or str(error)) from None
        return self._located(page, url, path.as_uri())
