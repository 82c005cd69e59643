"""Where a build comes from: a source's folder, and how an address is traced back to one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from rocmpin.addresses import without_credentials
from rocmpin.matrix.rows import Build, Source
from rocmpin.model import MAIN_INDEX

_PLACEHOLDER = re.compile(r"\{(channel|family)\}")
_LOCK_NOTE = "source: "
_FILE_ENDINGS = (".whl", ".gz", ".html")


class Origin(NamedTuple):
    """A source, narrowed to one of its folders."""

    source: Source
    channel: str = ""

    @property
    def address(self) -> str:
        if self.source.is_main:
            return MAIN_INDEX
        if self.channel:
            return _PLACEHOLDER.sub(lambda _: self.channel, self.source.url)
        return self.source.url.partition("{")[0]

    @property
    def label(self) -> str:
        """How a lock names it, whichever mirror the file is fetched from."""
        return f"{self.source.id} {self.channel}".rstrip()

    @property
    def lacks_folder(self) -> bool:
        """Its source has several folders, and it is not known which is meant."""
        return self.source.has_folders and not self.channel

    @property
    def has_pages(self) -> bool:
        """It is a vendor's index or listing, which can be asked what it has."""
        return self.source.kind in ("index", "listing")

    def holds(self, build: Build) -> bool:
        row = build.row
        # A row with no channel is in every folder, and an origin with none stands for them all.
        in_this_folder = row.channel == self.channel or not row.channel or not self.channel
        return row.source == self.source.id and in_this_folder


class _Prefix(NamedTuple):
    """The start of a source's addresses, in lower case and without a scheme."""

    text: str
    source: Source
    folder_follows: bool


class Locator:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._located: dict[str, Origin | None] = {}

    def locate(self, address: str) -> Origin | None:
        if address not in self._located:
            self._located[address] = self._locate(address)
        return self._located[address]

    def _locate(self, address: str) -> Origin | None:
        if address == MAIN_INDEX:
            return next((Origin(source) for source in self._sources.values() if source.is_main), None)
        if address.startswith(_LOCK_NOTE):
            name, _, channel = address.removeprefix(_LOCK_NOTE).partition(" ")
            return Origin(self._sources[name], channel) if name in self._sources else None
        if "${" in address:
            return None  # a variable that is not set here
        return self._match(address)

    def _match(self, address: str) -> Origin | None:
        path = _without_scheme(without_credentials(address)).partition("?")[0].partition("#")[0]
        if not path.endswith(("/", *_FILE_ENDINGS)):
            path += "/"
        for prefix in self._prefixes:
            if path.lower().startswith(prefix.text):
                depth = prefix.source.folder.count("/") + 1
                *folders, _ = path[len(prefix.text) :].split("/", depth)
                return Origin(
                    prefix.source, "/".join(folders) if len(folders) == depth and prefix.folder_follows else ""
                )
        return None

    @cached_property
    def _prefixes(self) -> list[_Prefix]:
        """The longest first, since one source can lie inside another, as PyTorch's nightlies do."""
        prefixes = [
            _Prefix(_without_scheme(url).partition("{")[0].lower(), source, "{" in url)
            for source in self._sources.values()
            for url in (source.url, *source.aliases)
            if url
        ]
        return sorted(prefixes, key=lambda prefix: -len(prefix.text))


def _without_scheme(url: str) -> str:
    return url.partition("://")[2]
