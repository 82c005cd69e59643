"""[tool.pdm]: indexes, the packages that each is or is not the source of, and how PDM resolves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rocmpin.addresses import as_url, is_url
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.pyproject.indexes import MAIN_INDEX_NAME, folder_of
from rocmpin.lockfiles.pyproject.standard import parse_requirements
from rocmpin.lockfiles.settings import cutoff_in, ignored_in, unread_cutoff
from rocmpin.model import MAIN_INDEX, Override, normalize
from rocmpin.routing import Routing, Tier, one_by_one, pooled

_NOT_HONOURED = {"no-binary": (), "exclude-newer-override": ()}


class Pdm:
    """PDM's settings, which are empty in a project that has none."""

    def __init__(self, file: TextFile, table: Table) -> None:
        self._file = file
        self._sources: Sequence[Table] = table.get("source", ())
        self._resolution: Table = table.get("resolution", {})
        self.groups: Mapping[str, Sequence[str]] = table.get("dev-dependencies", {})

    def with_settings(self, document: Document) -> Document:
        file, resolution = self._file, self._resolution
        return replace(
            self.with_indexes(document),
            overrides=[*document.overrides, *self._overrides()],
            left_out=document.left_out.union(map(normalize, resolution.get("excludes", ()))),
            pre=document.pre or bool(resolution.get("allow-prereleases")),
            exclude_newer=document.exclude_newer or cutoff_in(resolution),
            ignored=[*document.ignored, *ignored_in(file, resolution, _NOT_HONOURED), *unread_cutoff(file, resolution)],
        )

    def with_indexes(self, document: Document) -> Document:
        if not self._sources:
            return document
        indexes = list(map(self._index_of, self._sources))
        if MAIN_INDEX not in indexes:
            indexes.insert(0, MAIN_INDEX)
        routing = Routing(
            one_by_one(indexes) if self._resolution.get("respect-source-order") else pooled(indexes),
            ties=self._patterns("include_packages"),
            bans=self._patterns("exclude_packages"),
            flat=frozenset(self._index_of(source) for source in self._sources if source.get("type") == "find_links"),
        )
        main = [self._url_of(source) for source in self._sources if _is_main(source) and "url" in source]
        return replace(document, routing=routing, index_url=main[0] if main else MAIN_INDEX)

    def _index_of(self, source: Table) -> str:
        return MAIN_INDEX if _is_main(source) else self._url_of(source)

    def _url_of(self, source: Table) -> str:
        """One whose address is only in the user's own settings for PDM cannot be done without, and is an error."""
        return self._address(source["url"])

    def _address(self, text: str) -> str:
        folder = folder_of(self._file)
        return as_url(text.replace("file:///${PROJECT_ROOT}", as_url(".", folder)), folder)

    def _patterns(self, key: str) -> dict[str, Tier]:
        indexes: dict[str, Tier] = {}
        for source in self._sources:
            for pattern in map(normalize, source.get(key, ())):
                indexes[pattern] = (*indexes.get(pattern, ()), self._index_of(source))
        return indexes

    def _overrides(self) -> list[Override]:
        texts = [self._as_pep_508(name, value) for name, value in self._resolution.get("overrides", {}).items()]
        return [Override(one, keeps_conditions=True) for one in parse_requirements(self._file, texts, "overrides")]

    def _as_pep_508(self, name: str, value: str) -> str:
        """The value is an address, a version or a range."""
        if is_url(value):
            return f"{name} @ {self._address(value)}"
        return f"{name}=={value}" if value[:1].isdigit() else f"{name}{value}"


def _is_main(source: Table) -> bool:
    return bool(source.get("name") == MAIN_INDEX_NAME)
