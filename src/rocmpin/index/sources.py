"""Where ordinary packages come from: the user's options on top of pip's settings."""

from __future__ import annotations

import datetime
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from rocmpin.addresses import as_url, local_path, without_credentials
from rocmpin.index.cache import Cache
from rocmpin.index.pipconfig import DefaultIndex, PipConfig, default_index


@dataclass(frozen=True)
class IndexOptions:
    """pip's options of the same names, from the command line or a requirements file."""

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    exclude_newer: datetime.datetime | None = None


class Sources:
    """The addresses here may hold logins; whoever fetches from them takes those out first."""

    def __init__(self, options: IndexOptions, config: PipConfig, cache: Cache) -> None:
        self.options, self.config, self.cache = options, config, cache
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
        configured = filter(_is_there, map(as_url, self.config.words("extra-index-url")))
        return [] if self.no_index else list(dict.fromkeys([*configured, *map(as_url, self.options.extra_index_urls)]))

    @cached_property
    def find_links(self) -> Sequence[str]:
        configured = filter(_is_there, map(as_url, self.config.words("find-links")))
        return list(dict.fromkeys([*map(as_url, self.options.find_links), *configured]))

    def is_main(self, address: str, only_default: bool) -> bool:
        """Whether an index's or a file's address is that of pip's default index, or of the one set in its place."""
        bare = without_credentials(address).rstrip("/")
        if (
            self.chosen_index
            and not only_default
            and f"{bare}/".startswith(without_credentials(self.main).rstrip("/") + "/")
        ):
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
