"""Open a catalog with the network settings: mirrors, timeouts, retries and credentials."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rocmpin.errors import UsageError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.listings import IndexOptions, Sources
from rocmpin.model import MAIN_INDEX
from rocmpin.network.auth import CredentialStore
from rocmpin.network.cache import Cache
from rocmpin.network.pipconfig import PipConfig
from rocmpin.network.transport import Mirrors, Transport
from rocmpin.plan.config import Config
from rocmpin.progress import Progress
from rocmpin.urls import as_url


@contextmanager
def open_catalog(
    config: Config,
    options: IndexOptions,
    pip: PipConfig,
    credentials: CredentialStore,
    progress: Progress,
    *,
    offline: bool = False,
    refresh: bool = False,
) -> Iterator[IndexCatalog]:
    """Open a catalog over the indexes of `options`, and close it when the block ends."""
    transport = _transport(config, pip, credentials, offline=offline)
    sources = Sources(options, pip, Cache())
    routed = [index for index in (*options.routing.shared, *options.routing.tied) if index != MAIN_INDEX]
    # Before any request: a file's URL can be on the index's site, and be fetched with no page before it.
    for url in filter(None, (sources.chosen_index, *sources.extra, *sources.find_links, *routed)):
        credentials.take_from(url, is_index=not config.matrix.locate(url))
    catalog = IndexCatalog(
        config.matrix, sources, transport, progress, refresh=refresh or bool(config.settings.refresh)
    )
    try:
        yield catalog
    finally:
        catalog.close()


def _transport(config: Config, pip: PipConfig, credentials: CredentialStore, *, offline: bool) -> Transport:
    settings = config.settings
    mirrors = Mirrors(_parse_mirror(text, credentials) for text in settings.mirror or ())
    timeout = None if settings.timeout is None else _parse_number("--timeout", settings.timeout)
    retries = None if settings.retries is None else int(_parse_number("--retries", settings.retries))
    offline = offline or bool(settings.offline)
    return Transport(pip, credentials, mirrors, offline=offline, timeout=timeout, retries=retries)


def _parse_mirror(text: str, credentials: CredentialStore) -> tuple[str, str]:
    prefix, _, url = text.partition("=")
    if "://" not in prefix or not url:
        hint = "the prefix is the start of a URL, scheme included"
        raise UsageError(f"--mirror {text} is not PREFIX=URL", hint=hint)
    return prefix, credentials.take_from(as_url(url), is_index=True)


def _parse_number(option: str, text: str) -> float:
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", str(text)):
        raise UsageError(f"{option} {text} is not a number")
    return float(text)
