"""The indexes that the inputs name, and the catalog over them."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from rocmpin.errors import NetworkError, UsageError
from rocmpin.index.cache import Cache
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.pipconfig import PipConfig
from rocmpin.index.sources import IndexOptions, Sources
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.settings import parse_cutoff
from rocmpin.matrix import Origin
from rocmpin.model import MAIN_INDEX, normalize
from rocmpin.plan.catalog import open_catalog
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.routing import Router
from rocmpin.progress import Progress


class _Addresses(NamedTuple):
    """Those that the user named: by option first, then in files."""

    main: list[str]
    extra: list[str]
    flat: list[str]
    routed: list[str]
    """Those that a file gives a place of their own, or ties a package to."""


def _addresses_in(inputs: Inputs) -> _Addresses:
    settings = inputs.config.settings
    main = [settings.index_url]
    extra, flat = list(settings.extra_index_url or ()), list(settings.find_links or ())
    routed: list[str | None] = []
    for document in inputs.documents:
        main.append(_main_index_of(document, inputs.pip))
        extra += document.extra_index_urls
        flat += document.find_links
        routed += [*document.routing.shared, *document.routing.tied]
        routed += [requirement.index for requirement in document.tied_requirements() if not requirement.url]
    addresses = [url for url in routed if url and "://" in url]
    return _Addresses([url for url in main if url], extra, flat, addresses)


def _main_index_of(document: Document, pip: PipConfig) -> str | None:
    """Pipenv spells out the default index, and other tools' files may. That leaves the user's mirror of it in force."""
    address = document.index_url
    if address is None or address == MAIN_INDEX:
        return None
    if document.routing.tiers is not None and Sources(IndexOptions(), pip, Cache()).is_main(address, only_default=True):
        return None
    return address


def named_origins(inputs: Inputs) -> tuple[Origin, ...]:
    """The matrix's ROCm sources among the indexes that were named."""
    origins = (inputs.matrix.locate(url) for urls in _addresses_in(inputs) for url in urls)
    return tuple(origin for origin in origins if origin and not origin.source.is_main)


def index_options(inputs: Inputs) -> IndexOptions:
    options = pip_options(inputs)
    reserved = [line for document in reversed(inputs.documents) for line in document.reserved]
    urls = {line.name: line.tree.url if line.tree else line.url for line in reserved if line.url}
    rebuilt = frozenset(map(normalize, inputs.wanted.reinstall_packages))
    return replace(options, routing=Router(inputs, options).routing(), urls=urls, rebuilt=rebuilt)


def pip_options(inputs: Inputs) -> IndexOptions:
    """A ROCm source that is named as an index is left out: ordinary packages come from the main index."""
    settings, addresses = inputs.config.settings, _addresses_in(inputs)

    def ordinary(urls: Sequence[str]) -> tuple[str, ...]:
        return tuple(url for url in dict.fromkeys(urls) if not inputs.matrix.locate(url))

    return IndexOptions(
        index_url=next(iter(ordinary(addresses.main)), None),
        extra_index_urls=ordinary(addresses.extra),
        find_links=ordinary(addresses.flat),
        no_index=bool(settings.no_index) or any(document.no_index for document in inputs.documents),
        exclude_newer=_cutoff(inputs),
    )


@contextmanager
def catalog_for(
    inputs: Inputs, progress: Progress, options: IndexOptions | None = None, *, offline: bool = False
) -> Iterator[IndexCatalog]:
    """As `open_catalog`. When one of the matrix's sources fails, the error says how to do without it."""
    options = options or index_options(inputs)
    refresh = inputs.wanted.upgrade
    with open_catalog(
        inputs.config, options, inputs.pip, inputs.credentials, progress, offline=offline, refresh=refresh
    ) as catalog:
        if inputs.tree_metadata:  # most runs have none, and no use for the code that builds
            catalog.trees.known_metadata |= inputs.tree_metadata
        try:
            yield catalog
        except NetworkError as error:
            origin = inputs.matrix.locate(error.address)
            if origin and not error.hint and not catalog.transport.offline:
                error.hint = f"use a copy of it with --mirror, or do without it with --skip-source {origin.source.id}"
            raise


def _cutoff(inputs: Inputs) -> datetime.datetime | None:
    """The option's, or else the earliest that a file gives."""
    text = inputs.config.settings.exclude_newer
    if not text:
        return min(filter(None, (document.exclude_newer for document in inputs.documents)), default=None)
    moment = parse_cutoff(text)
    if moment is None:
        hint = "write it as 2026-12-25 or 2026-12-25T12:00:00Z"
        raise UsageError(f"--exclude-newer {text} is not a date", hint=hint)
    return moment
