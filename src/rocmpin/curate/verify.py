"""Compare the matrix's rows with what their sources list today."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from httpx import Response
from packaging.version import Version

from rocmpin.addresses import parse_filename
from rocmpin.binaries.wheel import read_wheel
from rocmpin.errors import NetworkError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.pages import Link
from rocmpin.index.transport import Fatal, status_of
from rocmpin.index.workers import in_parallel
from rocmpin.matrix import Build, Matrix, Origin, Role, Runtime
from rocmpin.model import Finding, join_words
from rocmpin.rules import finding_for
from rocmpin.rules.binaries import Binaries, rocm_symbols
from rocmpin.target import PYTHONS, Target

_THREADS = 8


class Shelf(NamedTuple):
    """The rows for one project at one place."""

    origin: Origin
    name: str
    builds: Sequence[Build]


def shelves_of(matrix: Matrix, sources: Collection[str], names: Collection[str]) -> list[Shelf]:
    shelves: dict[tuple[Origin, str], list[Build]] = {}
    for row in matrix.build_rows:
        for name, version in row.packages.items():
            if (not sources or row.source in sources) and (not names or name in names):
                build = Build(name, version, row)
                shelves.setdefault((_somewhere(matrix, build), name), []).append(build)
    return [Shelf(origin, name, builds) for (origin, name), builds in shelves.items()]


def _somewhere(matrix: Matrix, build: Build) -> Origin:
    """A build that every folder of its source lists is looked for in one of them."""
    origin = matrix.origin(build)
    if origin.channel or "{" not in origin.source.url:
        return origin
    folders = [row.channel for row in matrix.build_rows if row.source == origin.source.id and row.channel]
    families = [gpu.sdk_family for gpu in matrix.gpus.values() if gpu.sdk_family and gpu.integrated]
    return origin._replace(channel=(folders or families or [""])[-1])


def verify(
    matrix: Matrix, catalog: IndexCatalog, shelves: Sequence[Shelf], *, measure: bool
) -> tuple[list[Finding], int]:
    """The findings, and how many builds were compared."""
    findings, compared = [], 0
    unchecked: dict[str, str] = {}
    for shelf, result in zip(
        shelves, in_parallel(lambda shelf: _try(matrix, catalog, shelf, measure), shelves, _THREADS), strict=True
    ):
        if isinstance(result, NetworkError):
            unchecked.setdefault(shelf.origin.source.id, f"{shelf.origin.source.id} was not checked in full: {result}")
        else:
            findings += [finding_for(matrix, "matrix-stale", message, packages=[shelf.name]) for message in result]
            compared += len(shelf.builds)
    return findings + [finding_for(matrix, "source-unchecked", message) for message in unchecked.values()], compared


def _try(matrix: Matrix, catalog: IndexCatalog, shelf: Shelf, measure: bool) -> list[str] | NetworkError:
    try:
        if shelf.origin.source.kind == "files":
            return list(_compare_fixed(matrix, catalog, shelf))
        return [
            *_compare_listed(matrix, shelf, catalog.links(shelf.name, shelf.origin)),
            *(_measure(matrix, catalog, shelf) if measure else ()),
        ]
    except NetworkError as error:
        return error


def _compare_listed(matrix: Matrix, shelf: Shelf, links: Sequence[Link]) -> Iterator[str]:
    files: dict[Version, list[Link]] = {}
    for link in links:
        if (parsed := parse_filename(link.filename)) and parsed[0] == shelf.name:
            files.setdefault(parsed[1], []).append(link)
    place = shelf.origin.label
    for build in {build.version: build for build in shelf.builds}.values():
        if build.version not in files:
            yield f"{build} has vanished from {place}" + (
                " or was never there" if build.row.evidence.kind == "inferred" else ""
            )
        elif all(link.yanked is not None for link in files[build.version]) != build.row.yanked:
            yield f"{build} is {'no longer ' * build.row.yanked}yanked on {place}"
    known = {build.version for build in matrix.builds(shelf.name) if build.row.source == shelf.origin.source.id}
    for version, offered in sorted(files.items()):
        usable = any(link.filename.endswith(".whl") and link.yanked is None for link in offered)
        if usable and version not in known and version > min(known) and not version.is_prerelease:
            yield f"{shelf.name} {version} is new on {place}"


def _compare_fixed(matrix: Matrix, catalog: IndexCatalog, shelf: Shelf) -> Iterator[str]:
    def is_there(response: Response) -> bool:
        if response.status_code not in (200, 206, *shelf.origin.source.absent):
            raise Fatal(status_of(response))
        return response.is_success

    for url in filter(None, (matrix.fixed_address(build, python) for build in shelf.builds for python in PYTHONS)):
        if not catalog.transport.get(url, is_there, lambda: {"Range": "bytes=0-0"}):
            yield f"{url} has vanished"


def _measure(matrix: Matrix, catalog: IndexCatalog, shelf: Shelf) -> Iterator[str]:
    for build in shelf.builds:
        row = build.row
        carries_hip = matrix.role(build.name) is Role.TRITON and row.hip
        if not (carries_hip or (row.runtime is Runtime.HOST and len(row.packages) == 1 and (row.sonames or row.gfx))):
            continue
        target = Target(
            next((python for python in reversed(PYTHONS) if not row.python or python in row.python), PYTHONS[-1])
        )
        files = catalog.listing(build.name, target, shelf.origin).files
        if file := next((file for file in files if file.version == build.version and file.is_wheel), None):
            binaries = Binaries(matrix, read_wheel(catalog.file(file).path, rocm_symbols(matrix))[1])
            pairs = [("sonames", row.sonames, binaries.from_host), ("gfx", row.gfx, binaries.gfx)]
            if carries_hip:
                pairs = [
                    (
                        "hip",
                        (f"libamdhip64.so.{row.hip}",),
                        [s for s in binaries.bundled if s.startswith("libamdhip64")],
                    )
                ]
            for key, stated, found in pairs:
                if stated and (differing := set(stated) ^ set(found)):
                    yield f"{build}: {key} differs from the wheel in {join_words(sorted(differing))}"
