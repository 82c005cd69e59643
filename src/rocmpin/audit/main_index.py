"""Recognise the main index in a file that spells out its address."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rocmpin.index.sources import Sources


class MainIndex:
    """pip's settings are read at the first question, which for most files never comes."""

    def __init__(self, index_url: str | None) -> None:
        self._index_url = index_url
        self._answers: dict[tuple[str, bool], bool] = {}

    def is_at(self, address: str, labelled: bool) -> bool:
        """`labelled` says that the version sought there has a local label."""
        if (address, labelled) not in self._answers:
            self._answers[address, labelled] = self._sources.is_main(address, labelled)
        return self._answers[address, labelled]

    @cached_property
    def _sources(self) -> Sources:
        from rocmpin.index.cache import Cache
        from rocmpin.index.pipconfig import PipConfig
        from rocmpin.index.sources import IndexOptions, Sources

        return Sources(IndexOptions(self._index_url), PipConfig.load(), Cache())
