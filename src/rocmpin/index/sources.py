"""Where ordinary packages come from: the user's options on top of pip's settings."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

from rocmpin.addresses import as_url, local_path, without_credentials
from rocmpin.index.cache import Cache
from rocmpin.index.pipconfig import DefaultIndex, PipConfig, default_index
from rocmpin.model import MAIN_INDEX
from rocmpin.routing import PIPS_WAY, Routing, Tier


@dataclass(frozen=True)
class IndexOptions:
    """pip's options of the same names, from the command line or a requirements file."""

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    exclude_newer: datetime.datetime | None = None
    routing: Routing = PIPS_WAY
    urls: Mapping[str, str] = field(default_factory=dict)
    """The packages that a project's sources give as a file, a folder or a checkout."""
    rebuilt: frozenset[str] = frozenset()
    """The packages for which no earlier build will do."""


class Sources:
    """The addresses here may hold logins; whoever fetches from them takes those out first."""

    def __init__(self, options: IndexOptions, config: PipConfig, cache: Cache) -> None:
        self.options = options
        self.config = config
        self.cache = cache
        self.no_index = options.no_index or config.flag("no-index")
        self.chosen_index = options.index_url or config.text("index-url")

    @cached_property
    def default(self) -> DefaultIndex:
        return default_index(self.cache)

    @cached_property
    def main(self) -> str:
        return as_url(self.chosen_index or self.default.url)

    @cached_property
    def extra(self) -> Sequence[str]:
        if self.no_index:
            return []
        given = map(as_url, self.options.extra_index_urls)
        return list(dict.fromkeys([*self._configured("extra-index-url"), *given]))

    @cached_property
    def given_find_links(self) -> Sequence[str]:
        """Those from the command line or a file, without those from pip's settings."""
        return list(dict.fromkeys(map(as_url, self.options.find_links)))

    @cached_property
    def find_links(self) -> Sequence[str]:
        return list(dict.fromkeys([*self.given_find_links, *self._configured("find-links")]))

    def tiers_for(self, name: str) -> tuple[Tier, ...]:
        """The indexes to ask. Where a file does not replace the main index, that is all that pip's settings name."""
        routing = self.options.routing
        tiers = routing.tiers_for(name, (MAIN_INDEX, *self.extra))
        if routing.tiers is None or routing.tied_to(name) or self.options.index_url:
            return tiers
        configured = tuple(self._configured("extra-index-url"))
        return tuple((*tier, *configured) if MAIN_INDEX in tier else tier for tier in tiers)

    def find_links_for(self, name: str) -> Sequence[str]:
        """The flat listings that are pooled with whichever indexes are asked."""
        routing = self.options.routing
        if routing.tied_to(name):
            return []
        return self.given_find_links if routing.has_own_indexes else self.find_links

    def _configured(self, setting: str) -> list[str]:
        return list(filter(_is_there, map(as_url, self.config.words(setting))))

    def is_main(self, address: str, only_default: bool) -> bool:
        """Whether an index's or a file's address is that of pip's default index, or of the one set in its place."""
        bare = without_credentials(address).rstrip("/")
        if self.chosen_index and not only_default:
            chosen = without_credentials(self.main).rstrip("/")
            if f"{bare}/".startswith(f"{chosen}/"):
                return True
        try:
            host = urlsplit(bare).hostname
        except ValueError:
            return False
        return host is not None and host in (urlsplit(self.default.url).hostname, self.default.file_host)


def _is_there(address: str) -> bool:
    """pip passes over a configured folder that this machine does not have."""
    path = local_path(address)
    return path is None or os.path.exists(path)
