"""`--mirror PREFIX=URL`: fetch from one place, and remember the other."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urljoin

_LEADING_STEPS = re.compile(r"(?:/|(?:\.\./)+)(?!/)")


class Mirrors:
    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.pairs = _longest_first((prefix.rstrip("/"), mirror.rstrip("/")) for prefix, mirror in pairs)
        self._backwards = _longest_first((mirror, prefix) for prefix, mirror in self.pairs)

    def actual(self, url: str) -> str:
        """Where to fetch an address from."""
        return _swap_prefix(url, self.pairs) or url

    def link(self, href: str, page: str, served_from: str) -> str:
        """The original address of a link on a page that may have come from a mirror."""
        target = _join(served_from, href)
        if not self.pairs or self.actual(page) == page:
            return target
        if original := _swap_prefix(target, self._backwards):
            return original
        # A verbatim copy of a page keeps links that start at the original host's root.
        on_original = _join(page, href)
        return on_original if _swap_prefix(on_original, self.pairs) else target


def _longest_first(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """So that the most specific prefix wins."""
    return sorted(pairs, key=lambda pair: -len(pair[0]))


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


def _swap_prefix(url: str, pairs: Iterable[tuple[str, str]]) -> str | None:
    for old, new in pairs:
        if not url.startswith(old):
            continue
        rest = url[len(old) :]
        # A prefix may end inside a path's segment, but not inside a host's name.
        has_path = old.count("/") > 2
        if has_path or rest[:1] in ("", "/"):
            return new + rest
    return None
