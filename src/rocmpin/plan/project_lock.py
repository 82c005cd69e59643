"""Follow a lock that uv, Poetry, PDM, Pipenv or pixi wrote: keep its pins, and swap its GPU packages for ROCm's.

Its versions are what the resolver prefers, so one moves only if it has to. Those that stay are held to their hashes.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from rocmpin.errors import InputError, NoSuchExtra
from rocmpin.files import read_text
from rocmpin.hashes import NO_HASHES
from rocmpin.index.listings import IndexOptions, Sources
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.reader import read_document
from rocmpin.lockfiles.selection import Selection
from rocmpin.matrix import Matrix, Part, profile_of, public
from rocmpin.matrix.names import from_conda
from rocmpin.model import (
    ANY_VERSION,
    MAIN_INDEX,
    Distribution,
    Finding,
    Location,
    Requirement,
    Severity,
    SourceTree,
    normalize,
)
from rocmpin.network.cache import Cache
from rocmpin.network.workers import in_parallel
from rocmpin.plan.inputs import Inputs
from rocmpin.project.layout import LOCKS, PYPROJECT, ProjectDirectory, project_of_file
from rocmpin.project.platform import platform_of
from rocmpin.reasons.projects import LockedReleasesGone, LockFollowed, LockIsStale, MovedPin
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution
from rocmpin.rules import finding_for, waive
from rocmpin.rules.cuda_signs import is_cuda_library
from rocmpin.target import Platform

_PAGES_AT_ONCE = 16
_KEEP_THE_BUILD = frozenset({"cuda-build", "cpu-build"})
"""The waivers with which a user asks for a lock's builds, though they are not for ROCm."""


# Finding the locks


def with_project_locks(inputs: Inputs) -> Inputs:
    """Return the inputs with the locks to follow: those beside the projects, and those named that are not for ROCm."""
    named = [document for document in inputs.requirements if _is_a_lock_to_port(inputs, document)]
    documents = [_unpinned(inputs, document) if document in named else document for document in inputs.requirements]
    found = {} if inputs.wanted.upgrade else _locks_beside(inputs)
    beside = [_read_lock(inputs, path, extras) for path, extras in found.items()]
    # A lock of our own that is being made again has given its pins already.
    beside = [lock for lock in beside if lock.requirements and not (lock.header and inputs.has_header)]
    return inputs._replace(requirements=documents, followed_locks=[*named, *beside])


def _locks_beside(inputs: Inputs) -> dict[Path, list[str]]:
    """Return the locks of the projects and files on the command line, each with the extras that are asked of it."""
    closed = {document.name for document in inputs.requirements if document.closed}
    named = [(directory / PYPROJECT, extras) for directory, extras in inputs.typed_directories]
    named += [(file, frozenset()) for file in inputs.local_files if project_of_file(file) and str(file) not in closed]
    locks: dict[Path, list[str]] = {}
    for file, extras in named:
        for lock in ProjectDirectory(file.parent).locks_of(file.name)[:1]:
            locks.setdefault(lock, list(inputs.wanted.extras)).extend(sorted(extras))
    return locks


def _read_lock(inputs: Inputs, path: Path, extras: Sequence[str]) -> Document:
    # With no project to narrow it to, a uv.lock is read for its whole workspace, whichever member is being installed.
    selection = Selection(inputs.target, extras)
    try:
        file = read_text(os.path.normpath(path))
        try:
            return read_document(file, selection)
        except NoSuchExtra:
            return read_document(file, replace(selection, extras=()))  # it is stale, and is reported as such
    except InputError as error:
        error.hint = "it is the project's lock; to do without its pins, pass --upgrade"
        raise


def _is_a_lock_to_port(inputs: Inputs, document: Document) -> bool:
    """Whether it is another tool's lock, with a framework that was locked for CUDA or for the CPU."""
    matrix, waivers = inputs.matrix, inputs.config.waivers
    # A hash that somebody wrote by hand means that one file, and is held to.
    is_a_lock = document.format in LOCKS or (document.is_lock and document.remake)
    if not is_a_lock or document.header or waivers.allow & _KEEP_THE_BUILD:
        return False
    leads = [family.lead for family in matrix.families.values() if family.name not in waivers.cpu]
    frameworks = [entry for entry in map(_entries(inputs, document).get, leads) if entry and not entry.tree]
    if not frameworks:
        return False
    if platform := platform_of(matrix, document):
        return platform is Platform.OTHER
    # A site's own build may have no label, and only where it comes from tells it from the main index's.
    return all(_is_on_main_index(inputs, entry, document.index_url) for entry in frameworks)


def _is_on_main_index(inputs: Inputs, entry: Requirement, index_url: str | None = None) -> bool:
    url = entry.index or entry.url or index_url or MAIN_INDEX
    is_labelled = entry.pin is not None and entry.pin.local is not None
    return not is_labelled and (url == MAIN_INDEX or Sources(IndexOptions(), inputs.pip, Cache()).is_main(url, False))


def _unpinned(inputs: Inputs, lock: Document) -> Document:
    """Return a lock as a list of what it has, with the versions left to the resolver."""
    matrix, lines = inputs.matrix, []
    for entry in lock.requirements:
        if _is_part_of_cuda(matrix, entry):
            continue
        is_given_by_url = entry.url and not entry.index and not _is_on_main_index(inputs, entry)
        if entry.tree or (is_given_by_url and not matrix.is_managed(entry.name)):
            lines.append(entry)
        else:
            index = None if matrix.has_fixed_source(entry.name) else entry.index
            lines.append(replace(entry, specifier=ANY_VERSION, url=None, hashes=NO_HASHES, wheels=(), index=index))
    overrides = [override for override in lock.overrides if not matrix.role(override.requirement.name)]
    return replace(lock, requirements=lines, constraints=_minimums(inputs, lock), overrides=overrides, closed=False)


def _is_part_of_cuda(matrix: Matrix, entry: Requirement) -> bool:
    """Whether only the CUDA build of a framework brought it. If the ROCm build needs it too, that will bring it."""
    if matrix.part(entry.name) is Part.TRITON:
        return not entry.via or any(map(matrix.has_fixed_source, entry.via))
    verdict = profile_of(matrix, Distribution(entry.name, entry.pin)).verdict
    is_for_cuda = matrix.part(entry.name) is Part.CUDA or (verdict is not None and verdict.is_cuda)
    return is_cuda_library(matrix, entry.name) or (is_for_cuda and bool(entry.via))


def _minimums(inputs: Inputs, lock: Document) -> list[Requirement]:
    """Return the oldest frameworks that the lock's project allows. The nearest ROCm build may be older than those."""
    manifest = Path(lock.name).with_name(PYPROJECT)
    if lock.is_requirements_file or not os.path.isfile(manifest):
        return []
    try:
        lines = read_document(read_text(manifest), Selection(inputs.target)).requirements
    except InputError:
        return []  # it was not asked for
    minimums = [line for line in lines if line.is_minimum and inputs.matrix.has_fixed_source(line.name)]
    return [Requirement(line.name, line.specifier, marker=line.marker, location=line.location) for line in minimums]


# What the resolver is told


def _entries(inputs: Inputs, lock: Document) -> dict[str, Requirement]:
    """Return a lock's Python packages for the target, by their names on the index."""
    entries = (from_conda(inputs.matrix, entry) if entry.variant else entry for entry in lock.requirements)
    return {entry.name: entry for entry in entries if entry and entry.applies(inputs.target)}


def _pinned_entries(inputs: Inputs) -> dict[str, Requirement]:
    """Return the followed entries by name, less those that are to be upgraded. Of two locks, the first counts."""
    matrix = inputs.matrix
    entries: dict[str, Requirement] = {}
    for lock in () if inputs.wanted.upgrade else reversed(inputs.followed_locks):
        entries |= _entries(inputs, lock)
    upgraded = set(map(normalize, inputs.wanted.upgrade_packages))
    # A family's members move together.
    for family in matrix.families_of(filter(matrix.has_fixed_source, upgraded)):
        upgraded.update(name for name in entries if matrix.is_member(name, family))
    return {name: entry for name, entry in entries.items() if name not in upgraded}


def with_locked_pins(inputs: Inputs, earlier: Mapping[str, Distribution]) -> dict[str, Distribution]:
    """Return the pins to prefer: the followed locks' own, and the `earlier` ones where those agree or are silent."""
    pins = dict(earlier)
    for name, entry in _pinned_entries(inputs).items():
        own = earlier.get(name)
        is_same = own and own.version and entry.pin and public(own.version) == public(entry.pin)
        if (entry.tree and entry.tree.commit) or (entry.pin and not is_same):
            pins[name] = Distribution(name, entry.pin, tree=entry.tree)
    return pins


def at_locked_commit(inputs: Inputs, tree: SourceTree) -> SourceTree:
    """Pin a checkout to the commit of a lock that does not say which branch that was for, as Pipenv's does not."""
    for entry in _pinned_entries(inputs).values():
        locked = entry.tree
        if not tree.commit and locked and locked.place == tree.place and locked.revision == locked.commit:
            return tree._replace(commit=locked.commit)
    return tree


def with_locked_sources(inputs: Inputs, open_catalog: Callable[[Inputs], AbstractContextManager[Catalog]]) -> Inputs:
    """Tie each package to the index or the URL that its lock has it from, so that no namesake takes its place.

    Many a lock names only its author's mirror. So a package is not tied if the usual indexes have its very file.
    """
    matrix = inputs.matrix
    elsewhere = [
        entry
        for entry in _pinned_entries(inputs).values()
        if not (entry.tree or matrix.is_managed(entry.name) or _is_from_a_vendor(matrix, entry))
        if (entry.index or entry.url) and not _is_on_main_index(inputs, entry)
    ]
    if not elsewhere:
        return inputs

    with open_catalog(inputs) as catalog:

        def is_on_usual_indexes(entry: Requirement) -> bool:
            files = catalog.listing(entry.name, inputs.target, None).files_in_turn()
            return bool(entry.hashes) and any(entry.hashes.confirmed_by(file.sha256) for file in files)

        found = in_parallel(is_on_usual_indexes, elsewhere, _PAGES_AT_ONCE)
    ties = [
        Requirement(entry.name, index=entry.index, url=None if entry.index else entry.url, location=entry.location)
        for entry, is_found in zip(elsewhere, found, strict=True)
        if not is_found
    ]
    document = Document(inputs.followed_locks[0].name, "requirements", inputs.target, (), reserved=ties)
    return inputs._replace(requirements=[*inputs.requirements, document])


def _is_from_a_vendor(matrix: Matrix, source: Requirement | Artifact) -> bool:
    """Whether it is from one of the matrix's sources, whose builds and copies of other packages are their own."""
    origin = matrix.locate(source.index or source.url)
    return origin is not None and not origin.source.is_main


def locked_names(inputs: Inputs) -> frozenset[str]:
    """Return the ordinary packages that the followed locks pin, less the frameworks' libraries, which go by date."""
    entries = _pinned_entries(inputs)
    managed = set(filter(inputs.matrix.is_managed, entries))
    return frozenset(entries).difference(managed, *(entries[name].via for name in managed))


def locked_frameworks(inputs: Inputs) -> tuple[Requirement, ...]:
    """Return the releases of the frameworks in the followed locks, to which their ROCm builds are to stay near."""
    entries = [entry for entry in _pinned_entries(inputs).values() if inputs.matrix.has_fixed_source(entry.name)]
    return tuple(Requirement.pinning(entry.name, public(entry.pin)) for entry in entries if entry.pin)


def held_to_locks(inputs: Inputs, catalog: Catalog, request: Request, solution: Solution) -> tuple[Request, Solution]:
    """Hold each release that the solution has kept to its lock's hash, and add the findings on the locks."""
    entries, artifacts = _pinned_entries(inputs), dict(solution.artifacts)
    held = [
        entries[name] for name, file in artifacts.items() if _states_hash_of(inputs.matrix, entries.get(name), file)
    ]
    for entry in held:
        # The index may have several files of the release, and have got a better one since.
        if entry.hashes.refuted_by(artifacts[entry.name].sha256):
            files = catalog.listing(entry.name, request.target, None).files_in_turn()
            locked = (file for file in files if file.version == entry.pin and entry.hashes.confirmed_by(file.sha256))
            artifacts[entry.name] = next(locked, artifacts[entry.name])
    request = replace(request, lock_entries=(*request.lock_entries, *held))
    findings = waive(
        [*solution.findings, *_findings_on_locks(inputs, catalog, request, solution)], request.waivers.allow
    )
    return request, solution._replace(artifacts=artifacts, findings=tuple(findings))


def _states_hash_of(matrix: Matrix, entry: Requirement | None, file: Artifact) -> bool:
    if entry is None or not entry.hashes or entry.pin != file.version:
        return False
    if _is_from_a_vendor(matrix, entry) or _is_from_a_vendor(matrix, file):
        return False  # one version can be several builds
    # A lock may have only an sdist for this Python, and then says nothing of a wheel that came later.
    return bool(entry.wheels) == file.is_wheel or not (entry.wheels or entry.url)


# What the user is told


def _findings_on_locks(inputs: Inputs, catalog: Catalog, request: Request, solution: Solution) -> Iterator[Finding]:
    """Yield what has moved from each followed lock, and whether its project has outgrown it."""
    matrix = inputs.matrix
    present = {(dist.name, dist.version) for dist in request.installed.values()}
    pinned = _pinned_entries(inputs)
    if present and all((dist.name, dist.version) in present for dist in solution.dists if dist.name in pinned):
        return  # all this was said when they were installed
    for lock in inputs.followed_locks:
        entries = _entries(inputs, lock)
        if stale := _not_in_lock(inputs, request, lock, entries):
            reason, names = LockIsStale(lock.name, stale), [line.name for line in stale]
            yield finding_for(matrix, "lock-stale", reason, packages=names, location=stale[0].location)
        yield _report_moves(matrix, lock, entries, solution)
        if gone := _gone_from_the_index(matrix, catalog, request, pinned, solution):
            lost, names = LockedReleasesGone(lock.name, tuple(gone)), [entry.name for entry in gone]
            place = gone[0].location
            yield finding_for(matrix, "lock-stale", lost, packages=names, severity=Severity.WARNING, location=place)


def _gone_from_the_index(
    matrix: Matrix, catalog: Catalog, request: Request, entries: Mapping[str, Requirement], solution: Solution
) -> list[Requirement]:
    """Return the pins that have moved though nothing made them, since the index has no file of that release."""
    gone = []
    for name, file in solution.artifacts.items():
        entry = entries.get(name)
        if entry is None or entry.pin in (None, file.version) or not file.index or matrix.is_managed(name):
            continue
        if entry.pin not in catalog.listing(name, request.target, None).versions:
            gone.append(Requirement(name, entry.specifier, location=entry.location))
    return gone


def _not_in_lock(
    inputs: Inputs, request: Request, lock: Document, entries: Mapping[str, Requirement]
) -> tuple[Requirement, ...]:
    """Return the requirements of the lock's own project that its entries do not meet."""
    exempt = {override.requirement.name for override in request.overrides} | {line.name for line in lock.reserved}
    directory, stale = os.path.dirname(os.path.abspath(lock.name)), []
    for line in request.requirements:
        file = os.path.abspath(line.location.file) if line.location else ""
        if os.path.dirname(file) == directory and line.applies(inputs.target) and line.name not in exempt:
            entry = entries.get(line.name)
            if not line.tree and (entry is None or (entry.pin and not line.allows(entry.pin))):
                stale.append(line)
    return tuple(stale)


def _report_moves(matrix: Matrix, lock: Document, entries: Mapping[str, Requirement], solution: Solution) -> Finding:
    pins = [
        MovedPin(dist.name, locked, dist.version)
        for dist in solution.dists
        if dist.version and dist.name in entries and (locked := entries[dist.name].pin)
    ]
    moved = sorted((pin for pin in pins if pin.old != pin.new), key=lambda pin: not matrix.is_managed(pin.name))
    goes_back = [pin for pin in moved if matrix.part(pin.name) is Part.CORE and _series(pin.new) < _series(pin.old)]
    reason = LockFollowed(lock.name, len(pins) - len(moved), tuple(moved), goes_back[0].name if goes_back else None)
    severity, names = Severity.WARNING if goes_back else Severity.NOTE, [pin.name for pin in moved]
    return finding_for(matrix, "lock-followed", reason, packages=names, severity=severity, location=Location(lock.name))


def _series(version: Version) -> tuple[int, ...]:
    return version.release[:2]
