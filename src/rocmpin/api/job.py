"""What `lock`, `download` and `install` have in common: from what is wanted to a request, a catalog and a plan."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rocmpin.addresses import as_url, filename_of, parse_filename
from rocmpin.api.context import Context
from rocmpin.api.settings import Settings, Wanted
from rocmpin.errors import InputError, NetworkError, UsageError
from rocmpin.files import TextFile, read_text
from rocmpin.index.cache import Cache
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.credentials import Credentials
from rocmpin.index.mirrors import Mirrors
from rocmpin.index.pipconfig import PipConfig
from rocmpin.index.sources import IndexOptions, Sources
from rocmpin.index.transport import Transport
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.reader import header_of, read_document
from rocmpin.lockfiles.requirements import RequirementsReader
from rocmpin.model import Distribution, Requirement, normalize
from rocmpin.progress import Progress
from rocmpin.resolve.request import Request
from rocmpin.target import Target


class Job:
    def __init__(
        self, wanted: Wanted, settings: Settings | None, progress: Progress | None, *, header: Header | None = None
    ) -> None:
        self.wanted = wanted
        self.files = [read_text(path) for path in wanted.files]
        self._constraint_files = [read_text(path) for path in wanted.constraint_files]
        self.header = next(filter(None, map(header_of, (*self.files, *self._constraint_files))), header)
        self.context = Context(settings, progress, header=self.header)
        self.matrix = self.context.matrix
        self.credentials = Credentials()
        self.config = PipConfig({})
        self._documents: dict[Target, tuple[list[Document], list[Document]]] = {}

    def documents(self, target: Target) -> tuple[list[Document], list[Document]]:
        """Those that give requirements, the command line first, and those that give constraints."""
        if target not in self._documents:
            selection, reader = Selection(target, self.wanted.extras), RequirementsReader()
            for text in self.wanted.requirements:
                reader.read_line(text, None)
            wanted = [reader.document("the command line", "requirements", selection)]
            wanted += [read_document(file, selection) for file in self.files]
            configured = [read_text(path) for path in self.config.words("constraint") if "://" not in path]
            limits = [read_document(file, Selection(target)) for file in (*self._constraint_files, *configured)]
            self._documents[target] = wanted, limits
        return self._documents[target]

    def use_pip_settings(self, prefix: Path | None = None) -> None:
        self.config = PipConfig.load(prefix)
        self._documents.clear()

    def _addresses(self, target: Target) -> tuple[list[str], list[str], list[str]]:
        """The main index, extra indexes and flat listings that the user named: by option first, then in files."""
        settings, documents = self.context.settings, [d for group in self.documents(target) for d in group]
        main = [url for url in (settings.index_url, *(d.index_url for d in documents)) if url]
        extra = [*(settings.extra_index_url or ()), *(url for d in documents for url in d.extra_index_urls)]
        flat = [*(settings.find_links or ()), *(url for d in documents for url in d.find_links)]
        own = [
            need.index
            for d in documents
            for need in d.requirements
            if need.index and not need.url and "://" in need.index
        ]
        return main, [*extra, *own], flat

    def index_options(self, target: Target) -> IndexOptions:
        """A ROCm source that is named as an index is left out: ordinary packages come from the main index."""
        main, extra, flat = (
            [url for url in dict.fromkeys(urls) if not self.matrix.locate(url)] for urls in self._addresses(target)
        )
        settings = self.context.settings
        no_index = bool(settings.no_index) or any(d.no_index for group in self.documents(target) for d in group)
        limit = _parse_moment(settings.exclude_newer) if settings.exclude_newer else None
        return IndexOptions(next(iter(main), None), tuple(extra), tuple(flat), no_index, limit)

    def request(self, target: Target, preferred: Mapping[str, Distribution] | None = None) -> Request:
        context, (wanted, limits) = self.context, self.documents(target)
        for address, place in (entry for document in wanted for entry in document.unpinnable):
            hint = "lock its dependencies (-r pyproject.toml), and install it afterwards with `pip install --no-deps`"
            raise InputError(f"{address} is a folder or a checkout, which has no file to hash", *place, hint=hint)
        needs = [need for document in wanted for need in document.requirements if not need.variant]
        if not needs and not self.header:
            raise UsageError("nothing was asked for", hint="name requirements, or a file of them with -r")
        constraints = [need for d in wanted for need in d.constraints] + [
            n for d in limits for n in (*d.requirements, *d.constraints)
        ]
        named = (self.matrix.locate(url) for urls in self._addresses(target) for url in urls)
        upgraded = set(map(normalize, self.wanted.upgrade_packages))
        families = {self.matrix.family(name) for name in upgraded} - {None}
        left_out = frozenset(name for document in wanted for name in document.left_out if not document.header)
        return Request(
            tuple(map(self._without_login, needs)),
            target,
            tuple(map(self._without_login, constraints)),
            replace(context.waivers, without=context.waivers.without | left_out),
            pre=bool(context.settings.pre) or self.config.flag("pre") or any(document.pre for document in wanted),
            allow_sdist=frozenset(map(normalize, context.settings.allow_sdist or ())),
            skip_sources=context.names_among(context.settings.skip_source, self.matrix.sources, "source"),
            named_origins=tuple(origin for origin in named if origin and origin.source.kind != "main"),
            preferred={
                n: d
                for n, d in (preferred or {}).items()
                if n not in upgraded and self.matrix.family(n) not in families
            },
        )

    def _without_login(self, need: Requirement) -> Requirement:
        return replace(need, url=self.credentials.take_from(need.url)) if need.url else need

    @contextmanager
    def catalog(self, options: IndexOptions, *, offline: bool = False) -> Iterator[IndexCatalog]:
        with open_catalog(
            self.context, options, self.config, self.credentials, offline=offline, refresh=self.wanted.upgrade
        ) as catalog:
            try:
                yield catalog
            except NetworkError as error:
                origin = self.matrix.locate(error.address)
                if origin and not error.hint and not catalog.transport.offline:
                    error.hint = (
                        f"use a copy of it with --mirror, or do without it with --skip-source {origin.source.id}"
                    )
                raise


@contextmanager
def open_catalog(
    context: Context,
    options: IndexOptions,
    config: PipConfig,
    credentials: Credentials,
    *,
    offline: bool = False,
    refresh: bool = False,
) -> Iterator[IndexCatalog]:
    settings = context.settings
    transport = Transport(
        config,
        credentials,
        Mirrors(_mirror_pairs(settings.mirror or (), credentials)),
        offline=offline or bool(settings.offline),
        timeout=_parse_number("--timeout", settings.timeout),
        retries=None if settings.retries is None else int(_parse_number("--retries", settings.retries) or 0),
    )
    sources = Sources(options, config, Cache())
    # Before any request: a file's address can be on the index's site, and be fetched with no page before it.
    for address in filter(None, (sources.chosen_index, *sources.extra, *sources.find_links)):
        credentials.take_from(address)
    catalog = IndexCatalog(
        context.matrix, sources, transport, context.progress, refresh=refresh or bool(settings.refresh)
    )
    try:
        yield catalog
    finally:
        catalog.close()


def _mirror_pairs(texts: Sequence[str], credentials: Credentials) -> Iterator[tuple[str, str]]:
    for text in texts:
        prefix, _, url = text.partition("=")
        if "://" not in prefix or not url:
            raise UsageError(
                f"--mirror {text} is not PREFIX=URL", hint="the prefix is the start of an address, scheme included"
            )
        yield prefix, credentials.take_from(as_url(url))


def _parse_number(option: str, text: str | None) -> float | None:
    if text is not None and not re.fullmatch(r"\d{1,6}(\.\d+)?", str(text)):
        raise UsageError(f"{option} {text} is not a number")
    return None if text is None else float(text)


def _parse_moment(text: str) -> datetime.datetime:
    """A date means the end of that day, in UTC."""
    try:
        moment = datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))
        moment += datetime.timedelta(days=len(text) <= len("2026-12-25"))
    except (ValueError, OverflowError):
        raise UsageError(
            f"--exclude-newer {text} is not a date", hint="write it as 2026-12-25 or 2026-12-25T12:00:00Z"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.timezone.utc)


def pins_in(file: TextFile, target: Target) -> dict[str, Distribution]:
    """The versions that an earlier lock holds."""
    pins = {}
    document = read_document(file, Selection(target, python_is_given=False))
    for need in (*document.requirements, *document.constraints):
        parsed = parse_filename(filename_of(need.url)) if need.url else None
        if version := parsed[1] if parsed else need.pin:
            pins[need.name] = Distribution(need.name, version)
    return pins
