"""`--mirror PREFIX=URL`: fetch from one place, and remember the other."""

from __future__ import annotations

from collections.abc import Iterable


class Mirrors:
    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.pairs = _longest_first((prefix.rstrip("/"), mirror.rstrip("/")) for prefix, mirror in pairs)
        self._backwards = _longest_first((mirror, prefix) for prefix, mirror in self.pairs)

    def actual(self, url: str) -> str:
        """Where to fetch an address from."""
        return _swap_prefix(url, self.pairs) or url

    def original(self, url: str) -> str | None:
        """What an address on a mirror stands for."""
        return _swap_prefix(url, self._backwards)


def _longest_first(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """So that the most specific prefix wins."""
    return sorted(pairs, key=lambda pair: -len(pair[0]))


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
