"""Take a lock as it is. Nothing is resolved and nothing is guessed: where it is silent, its indexes are asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from rocmpin.addresses import filename_of, parse_filename, split_hash
from rocmpin.errors import InputError
from rocmpin.hashes import Hashes
from rocmpin.index.catalog import IndexCatalog
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Origin, profile_of
from rocmpin.matrix.values import parse_python
from rocmpin.model import MAIN_INDEX, Distribution, Location, Requirement, SourceTree
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.projects import ready_to_fetch
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.request import Request


def with_locks(inputs: Inputs, request: Request, catalog: IndexCatalog) -> Request:
    """The request with the entries of each lock among the inputs moved from `requirements` to `locked`."""
    locked: dict[str, Distribution] = {}
    entries: list[Requirement] = []
    for lock in inputs.locks:
        reader = _LockReader(inputs, request, catalog, lock)
        for entry in reader.entries():
            dist = reader.with_its_wheels(reader.distribution(entry))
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
    """The file's own name is trusted over a pin, which may leave the label out."""
    parsed = parse_filename(filename_of(entry.url)) if entry.url and not entry.tree else None
    return parsed[1] if parsed else entry.pin


def file_with_hash(catalog: IndexCatalog, files: Sequence[Artifact], hashes: Hashes) -> Artifact | None:
    """The best of the files that has the hashes, or with none stated, the best."""
    possible = [file for file in files if not hashes.refuted_by(file.sha256)]
    for file in possible:
        if hashes.confirmed_by(file.sha256):
            return file
    # Where the listing gives no hashes, as in a folder, only reading the files tells.
    if len(possible) == 1:
        return possible[0]  # there is no choice to make, and it is checked when it is fetched
    return next((file for file in possible if catalog.matches(file, hashes)), None)


class _LockReader:
    def __init__(self, inputs: Inputs, request: Request, catalog: IndexCatalog, lock: Document) -> None:
        self._inputs, self._request, self._catalog, self._lock = inputs, request, catalog, lock
        self._matrix, self._target = inputs.matrix, request.target

    def entries(self) -> list[Requirement]:
        """Those for the target, less conda's."""
        self._check_python()
        return [entry for entry in self._lock.requirements if entry.applies(self._target) and not entry.variant]

    def _check_python(self) -> None:
        recorded = self._lock.header.values.get("python") if self._lock.header else None
        python = self._target.python.series
        if recorded and parse_python(recorded)[0].series != python:
            raise InputError(f"is for Python {recorded}, not {python}", self._lock.name, hint="lock again")

    def distribution(self, entry: Requirement) -> Distribution:
        if tree := ready_to_fetch(self._inputs, entry).tree:
            return self._of_tree(entry, tree)
        dist = self._as_written(entry)
        if not self._matrix.governs(entry.name):
            index, *_ = self._request.routing.tied_to(entry.name) or [MAIN_INDEX]
            return dist if dist.url else replace(dist, index=self._inputs.credentials.take_from(index))
        # For a governed package the source is part of what it is, and the rules need to know it.
        if entry.index:
            return replace(dist, index=self._index_at(entry.index, entry))
        if dist.url:
            return replace(dist, index=MAIN_INDEX) if self._index_at(dist.url, entry) == MAIN_INDEX else dist
        return self._looked_up(dist, entry) if self._leaves_source_open() else replace(dist, index=MAIN_INDEX)

    def with_its_wheels(self, dist: Distribution) -> Distribution:
        """Where the build's row knows of no wheel for the Python that was locked for, its source is asked."""
        profile = profile_of(self._matrix, dist)
        is_locked_for_it = self._lock.header is not None and "python" in self._lock.header.values
        if dist.wheels or not is_locked_for_it or not (profile.row and profile.row.lacks_python(self._target.python)):
            return dist
        origin = profile.origin if profile.origin and profile.origin.has_pages else None
        files = self._catalog.listing(dist.name, self._target, origin).files
        return replace(dist, wheels=tuple(file.filename for file in files if file.version == dist.version))

    def _of_tree(self, entry: Requirement, tree: SourceTree) -> Distribution:
        """A commit fixes the version. A folder has whichever it has now."""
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

    def _index_at(self, address: str, entry: Requirement) -> str:
        if origin := self._matrix.locate(address):
            return address if "://" in address else origin.address
        # A site's own main index may well hold labelled builds, which pip's default never does.
        is_labelled = bool(entry.pin and entry.pin.local)
        return MAIN_INDEX if self._catalog.sources.is_main(address, is_labelled) else address

    def _leaves_source_open(self) -> bool:
        """Our own locks give an address for all that is not on the main index. pip-compile's only name indexes."""
        lock = self._lock
        if lock.header and lock.header.kind != "wheelhouse":
            return False
        return bool(lock.index_url or lock.extra_index_urls or lock.find_links or lock.routing.has_own_indexes)

    def _looked_up(self, dist: Distribution, entry: Requirement) -> Distribution:
        """The entry's hashes tell which of the indexes' builds it means, and so its label and its source."""
        installed = self._request.installed.get(entry.name)
        if installed and installed.index and entry.hashes and entry.hashes.confirmed_by(installed.sha256):
            return replace(dist, version=installed.version, index=installed.index, sha256=installed.sha256)
        origins = self._origins_to_ask(entry)
        for origin in origins:
            listing = self._catalog.listing(entry.name, self._target, origin)
            files = [file for file in listing.files_in_turn() if entry.allows(file.version)]
            if file := self._file_meant(entry, files, is_last=origin == origins[-1]):
                return replace(dist, version=file.version, index=origin.address if origin else file.index)
        # The rules may know why none has it; if not, making the plan will say that it is missing.
        return replace(dist, index=origins[0].address if origins[0] else MAIN_INDEX)

    def _origins_to_ask(self, entry: Requirement) -> list[Origin | None]:
        """The likeliest first, so that no other need answer. None stands for the indexes that pip would pool."""
        skipped = self._request.skip_sources
        named = [one for one in self._request.named_origins if one.has_pages and one.source.id not in skipped]
        return [*named, None] if entry.pin and entry.pin.local else [None, *named]

    def _file_meant(self, entry: Requirement, files: Sequence[Artifact], *, is_last: bool) -> Artifact | None:
        """While there is another place to ask, a file counts only once its hash is seen to match."""
        file = file_with_hash(self._catalog, files, entry.hashes)
        if file is None or is_last:
            return file
        return file if self._catalog.matches(file, entry.hashes) else None
