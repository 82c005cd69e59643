"""`--mirror PREFIX=URL`: fetch from one place, and remember the other."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import urljoin


class Mirrors:
    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.pairs = sorted(((a.rstrip("/"), b.rstrip("/")) for a, b in pairs), key=lambda pair: -len(pair[0]))
        self._backwards = sorted(((b, a) for a, b in self.pairs), key=lambda pair: -len(pair[0]))

    def actual(self, url: str) -> str:
        return _swap_prefix(url, self.pairs) or url

    def link(self, href: str, page: str, served_from: str) -> str:
        """The original address of a link on a page that may have come from a mirror."""
        target = href if href.startswith(("https://", "http://")) else urljoin(served_from, href)
        if not self.pairs or self.actual(page) == page:
            return target
        if original := _swap_prefix(target, self._backwards):
            return original
        # A verbatim copy of a page keeps links that start at the original host's root.
        on_original = urljoin(page, href)
        return on_original if _swap_prefix(on_original, self.pairs) else target


def _swap_prefix(url: str, pairs: Iterable[tuple[str, str]]) -> str | None:
    for old, new in pairs:
        rest = url[len(old) :]
        # A prefix may end inside a path's segment, but not inside a host's name.
        if url.startswith(old) and (old.count("/") > 2 or rest[:1] in ("", "/")):
            return new + rest
    return None
