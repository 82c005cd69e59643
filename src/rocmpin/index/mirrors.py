"""`--mirror PREFIX=URL`: fetch from one place, and remember the other."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urljoin

_LEADING_STEPS = re.compile(r"(?:/|(?:\.\./)+)(?!/)")


class Mirrors:
    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.pairs = sorted(((a.rstrip("/"), b.rstrip("/")) for a, b in pairs), key=lambda pair: -len(pair[0]))
        self._backwards = sorted(((b, a) for a, b in self.pairs), key=lambda pair: -len(pair[0]))

    def actual(self, url: str) -> str:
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
        rest = url[len(old) :]
        # A prefix may end inside a path's segment, but not inside a host's name.
        if url.startswith(old) and (old.count("/") > 2 or rest[:1] in ("", "/")):
            return new + rest
    return None
