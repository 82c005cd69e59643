"""Turn the inputs into the resolver's `Request`, and add to it the entries of any lock that is taken as it is."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from rocmpin.errors import InputError
from rocmpin.hashes import Hashes
from rocmpin.index.catalog import IndexCatalog
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix, Origin, profile_of
from rocmpin.model import (
    ANY_VERSION,
    MAIN_INDEX,
    Distribution,
    Finding,
    Location,
    Override,
    Requirement,
    SourceTree,
    Waivers,
    normalize,
)
from rocmpin.plan.config import parse_python
from rocmpin.plan.indexes import Router, named_origins, pip_options
from rocmpin.plan.inputs import Inputs, nothing_asked_for
from rocmpin.plan.project_lock import locked_frameworks, locked_names, with_locked_pins
from rocmpin.plan.projects import extract_credentials, overrides_in, with_earlier_commits
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.request import Request
from rocmpin.rules import finding_for
from rocmpin.urls import filename_of, parse_filename, split_hash


def build_request(inputs: Inputs, earlier: Mapping[str, Distribution]) -> Request:
    """Build the resolver's request from the inputs.

    `earlier` has the pins to keep while they fit: those of the last lock, or what is installed.
    """
    earlier = with_locked_pins(inputs, with_earlier_commits(inputs, earlier))
    config, settings = inputs.config, inputs.config.settings
    requirements = _requirements(inputs)
    if not requirements and not inputs.has_header:
        raise nothing_asked_for()
    options = pip_options(inputs)
    router = Router(inputs, options)
    routing = router.routing()
    kept = _pins_to_keep(inputs.matrix, earlier, _upgraded(inputs, requirements))
    unpinned = {name: dist.version for name, dist in earlier.items() if dist.version and name not in kept}
    replaces_main_index = routing.tiers is not None and options.index_url is not None
    request = Request(
        _all_without_credentials(inputs, requirements),
        inputs.target,
        _all_without_credentials(inputs, _constraints(inputs, requirements)),
        config.waivers | Waivers(without=_left_out_by_files(inputs)),
        pre=_takes_prereleases(inputs),
        allow_sdist=frozenset(map(normalize, settings.allow_sdist or ())),
        skip_sources=config.skipped_sources,
        named_origins=named_origins(inputs),
        preferred=kept,
        is_for_pip=inputs.is_for_pip,
        last_commit=inputs.last_commit,
        upgraded_from=unpinned,
        newest_libraries=bool(settings.newest_libraries),
        routing=routing,
        names_own_indexes=routing.has_own_indexes or replaces_main_index,
        followed=locked_names(inputs),
        original_requirements=locked_frameworks(inputs),
        remarks=(*inputs.remarks, *_remarks(inputs, router)),
        virtual=_virtual_projects(inputs) - {line.name for line in requirements if line.tree},
    )
    return request.with_overrides(
        inputs.matrix, [_override_without_credentials(inputs, override) for override in overrides_in(inputs)]
    )


def _takes_prereleases(inputs: Inputs) -> bool:
    in_files = any(document.pre for document in inputs.requirements)
    return bool(inputs.config.settings.pre) or inputs.pip.flag("pre") or in_files


def _upgraded(inputs: Inputs, requirements: Iterable[Requirement]) -> set[str]:
    names = set(map(normalize, inputs.wanted.upgrade_packages))
    if inputs.wanted.upgrade:
        names |= {requirement.name for requirement in requirements if not requirement.declared_by}
    return names


def _all_without_credentials(inputs: Inputs, requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(extract_credentials(inputs, requirement) for requirement in requirements)


def _override_without_credentials(inputs: Inputs, override: Override) -> Override:
    return override._replace(requirement=extract_credentials(inputs, override.requirement))


def _remarks(inputs: Inputs, router: Router) -> tuple[Finding, ...]:
    """Return a finding for each setting of the inputs that is ignored."""
    ignored = [setting for document in inputs.documents for setting in document.ignored]
    ignored += router.ignored_ties()
    findings = (finding_for(inputs.matrix, "setting-ignored", reason, location=place) for reason, place in ignored)
    return tuple(dict.fromkeys(findings))  # a project may be named twice


def _requirements(inputs: Inputs) -> list[Requirement]:
    """Return the requirements to install, which leaves out virtual projects."""
    stated = [requirement for document in inputs.requirements for requirement in document.requirements]
    lines = [requirement for requirement in stated if not _is_virtual(requirement)]
    # A project is read again for each set of extras that something asks of it.
    return list(dict.fromkeys(lines)) if any(line.declared_by for line in lines) else lines


def _is_virtual(requirement: Requirement) -> bool:
    return requirement.tree is not None and requirement.tree.is_virtual


def _virtual_projects(inputs: Inputs) -> frozenset[str]:
    """Return the names of the projects that are never installed.

    A lock has no entry for them, but has all that they need.
    """
    lines = [line for document in inputs.requirements for line in document.requirements]
    lines += [line for document in inputs.requirements if document.closed for line in document.reserved]
    return frozenset(line.name for line in lines if _is_virtual(line))


def _constraints(inputs: Inputs, requirements: Iterable[Requirement]) -> list[Requirement]:
    constraints = [constraint for document in inputs.requirements for constraint in document.constraints]
    for document in inputs.constraints:
        constraints += [*document.requirements, *document.constraints]
    lines = [line for line in (*requirements, *constraints) if line.applies(inputs.target)]
    return [*constraints, *_reserved_urls(inputs, {line.name for line in lines if line.url or line.index})]


def _reserved_urls(inputs: Inputs, settled: set[str]) -> Iterator[Requirement]:
    """Yield the URLs that the files reserve for names that are not `settled`.

    As constraints, these keep an index's namesake out. A framework's own project still gets its ROCm set.
    """
    for document in inputs.documents:
        for tied in document.tied_requirements():
            is_a_framework = tied.tree is not None and inputs.matrix.has_fixed_source(tied.name)
            if tied.url and tied.name not in settled and tied in document.reserved and not is_a_framework:
                settled.add(tied.name)
                yield replace(tied, specifier=ANY_VERSION, extras=frozenset())


def _left_out_by_files(inputs: Inputs) -> frozenset[str]:
    """Return the names that the files exclude.

    A rocmpin lock has them in its header, and so in the settings already.
    """
    return frozenset(name for document in inputs.requirements if not document.header for name in document.left_out)


def _pins_to_keep(
    matrix: Matrix, earlier: Mapping[str, Distribution], upgraded: Collection[str]
) -> dict[str, Distribution]:
    """Return the earlier pins that are not upgraded.

    A family's members move together, so upgrading one unpins them all.
    """
    families = matrix.families_of(filter(matrix.has_fixed_source, upgraded))
    return {
        name: dist for name, dist in earlier.items() if name not in upgraded and matrix.family(name) not in families
    }


# Locks that are taken as they are


def with_locks(inputs: Inputs, request: Request, catalog: IndexCatalog) -> Request:
    """Return the request with the entries of each lock among the inputs moved from `requirements` to `locked`."""
    locked: dict[str, Distribution] = {}
    entries: list[Requirement] = []
    for lock in inputs.locks:
        reader = _LockReader(inputs, request, catalog, lock)
        for entry in reader.entries():
            dist = reader.add_wheels(reader.distribution(entry))
            _check_agrees(dist, locked.get(dist.name), lock)
            locked.setdefault(dist.name, dist)
            entries.append(entry)
    in_locks = {entry.location for lock in inputs.locks for entry in lock.requirements}
    others = tuple(requirement for requirement in request.requirements if requirement.location not in in_locks)
    return replace(request, requirements=others, locked=dict(sorted(locked.items())), lock_entries=tuple(entries))


def _check_agrees(dist: Distribution, earlier: Distribution | None, lock: Document) -> None:
    if earlier and earlier.version != dist.version:
        raise InputError(f"has {dist}, and {earlier.location} has {earlier}", *(dist.location or Location(lock.name)))


def pinned_version(entry: Requirement) -> Version | None:
    """Return an entry's version. Its filename is trusted over its pin, which may leave out the local label."""
    parsed = parse_filename(filename_of(entry.url)) if entry.url and not entry.tree else None
    return parsed[1] if parsed else entry.pin


def file_with_hash(catalog: IndexCatalog, files: Sequence[Artifact], hashes: Hashes) -> Artifact | None:
    """Return the best of the files that has the expected hashes, or with none expected, the best."""
    possible = [file for file in files if not hashes.refuted_by(file.sha256)]
    for file in possible:
        if hashes.confirmed_by(file.sha256):
            return file
    # Where the listing gives no hashes, as in a directory, only reading the files tells.
    if len(possible) == 1:
        return possible[0]  # there is no choice to make, and it is checked when it is fetched
    return next((file for file in possible if catalog.matches(file, hashes)), None)


class _LockReader:
    """Turns a lock's entries into distributions.

    Nothing is resolved and nothing is guessed: where the lock is silent, its indexes are asked.
    """

    def __init__(self, inputs: Inputs, request: Request, catalog: IndexCatalog, lock: Document) -> None:
        self._inputs, self._request, self._catalog, self._lock = inputs, request, catalog, lock
        self._matrix, self._target = inputs.matrix, request.target

    def entries(self) -> list[Requirement]:
        """Return the entries for the target."""
        self._check_python()
        return [entry for entry in self._lock.requirements if entry.applies(self._target)]

    def _check_python(self) -> None:
        recorded = self._lock.header.values.get("python") if self._lock.header else None
        python = self._target.python.series
        if recorded and parse_python(recorded)[0].series != python:
            raise InputError(f"is for Python {recorded}, not {python}", self._lock.name, hint="lock again")

    def distribution(self, entry: Requirement) -> Distribution:
        if tree := extract_credentials(self._inputs, entry).tree:
            return self._of_tree(entry, tree)
        dist = self._as_written(entry)
        if not self._matrix.is_managed(entry.name):
            index, *_ = self._request.routing.tied_to(entry.name) or [MAIN_INDEX]
            return dist if dist.url else replace(dist, index=self._inputs.credentials.take_from(index))
        # For a managed package the source is part of what it is, and the rules need to know it.
        if entry.index:
            return replace(dist, index=self._index_at(entry.index, entry))
        if dist.url:
            return replace(dist, index=MAIN_INDEX) if self._index_at(dist.url, entry) == MAIN_INDEX else dist
        return self._look_up(dist, entry) if self._leaves_source_open() else replace(dist, index=MAIN_INDEX)

    def add_wheels(self, dist: Distribution) -> Distribution:
        """Fill in `wheels` from the source, where the build's row knows of none for the Python that was locked for."""
        profile = profile_of(self._matrix, dist)
        is_locked_for_it = self._lock.header is not None and "python" in self._lock.header.values
        if dist.wheels or not is_locked_for_it or not (profile.row and profile.row.lacks_python(self._target.python)):
            return dist
        origin = profile.origin if profile.origin and profile.origin.has_pages else None
        files = self._catalog.listing(dist.name, self._target, origin).files
        return replace(dist, wheels=tuple(file.filename for file in files if file.version == dist.version))

    def _of_tree(self, entry: Requirement, tree: SourceTree) -> Distribution:
        """Return a source tree's distribution. A commit fixes the version, and a directory has whichever it has now."""
        if tree.commit and entry.pin:
            file = Artifact.of_tree(entry.name, entry.pin, tree)
        else:
            file = self._catalog.tree(entry.name, tree, self._target)
        dist = file.distribution
        return replace(dist, extras=entry.extras, via=entry.via, requested=not entry.via, location=entry.location)

    def _as_written(self, entry: Requirement) -> Distribution:
        version = pinned_version(entry)
        if version is None:
            place = entry.location or Location(self._lock.name)
            raise InputError(f"{entry.name} is not pinned to a wheel or an sdist", *place)
        url, sha256 = split_hash(self._inputs.credentials.take_from(entry.url)) if entry.url else (None, None)
        is_wheel = url is not None and filename_of(url).endswith(".whl")
        return Distribution(
            entry.name,
            version,
            url=url,
            sha256=sha256 or entry.hashes.sha256,
            extras=entry.extras,
            via=entry.via,
            requested=not entry.via,
            wheels=(filename_of(url),) if url and is_wheel else entry.wheels,
            location=entry.location,
        )

    def _index_at(self, url: str, entry: Requirement) -> str:
        if origin := self._matrix.locate(url):
            return url if "://" in url else origin.url
        # A site's own main index may well hold labelled builds, which pip's default never does.
        is_labelled = bool(entry.pin and entry.pin.local)
        return MAIN_INDEX if self._catalog.sources.is_main(url, is_labelled) else url

    def _leaves_source_open(self) -> bool:
        """Whether an entry with no URL may be on another index than the main one.

        Our own locks give a URL for every such package. pip-compile's only name indexes.
        """
        lock = self._lock
        if lock.header and lock.header.kind != "wheelhouse":
            return False
        return bool(lock.index_url or lock.extra_index_urls or lock.find_links or lock.routing.has_own_indexes)

    def _look_up(self, dist: Distribution, entry: Requirement) -> Distribution:
        """Find the build that an entry means on the lock's indexes.

        Its hashes tell which, and so its label and source.
        """
        installed = self._request.installed.get(entry.name)
        if installed and installed.index and entry.hashes and entry.hashes.confirmed_by(installed.sha256):
            return replace(dist, version=installed.version, index=installed.index, sha256=installed.sha256)
        origins = self._origins_to_ask(entry)
        for origin in origins:
            listing = self._catalog.listing(entry.name, self._target, origin)
            files = [file for file in listing.files_in_turn() if entry.allows(file.version)]
            if file := self._file_meant(entry, files, is_last=origin == origins[-1]):
                return replace(dist, version=file.version, index=origin.url if origin else file.index)
        # The rules may know why none has it; if not, making the plan will say that it is missing.
        return replace(dist, index=origins[0].url if origins[0] else MAIN_INDEX)

    def _origins_to_ask(self, entry: Requirement) -> list[Origin | None]:
        """Return where to look, the likeliest first, so that no other need answer.

        None stands for the indexes that pip would pool.
        """
        skipped = self._request.skip_sources
        named = [
            origin for origin in self._request.named_origins if origin.has_pages and origin.source.id not in skipped
        ]
        return [*named, None] if entry.pin and entry.pin.local else [None, *named]

    def _file_meant(self, entry: Requirement, files: Sequence[Artifact], *, is_last: bool) -> Artifact | None:
        """Return the entry's file.

        While there is another place to ask, one counts only once its hash is seen to match.
        """
        file = file_with_hash(self._catalog, files, entry.hashes)
        if file is None or is_last:
            return file
        return file if self._catalog.matches(file, entry.hashes) else None
