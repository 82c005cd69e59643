"""Tell which platform a dependency file is written for, by what its requirements and indexes name."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import unquote

from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix, Part, rocm_named_in
from rocmpin.model import Requirement
from rocmpin.target import Platform, Release, names_rocm, platform_named


def platform_of(matrix: Matrix, document: Document) -> Platform | None:
    """Return the platform that a file's requirements and indexes name, if any.

    One sign of ROCm outweighs any others, which are then faults in a ROCm file.
    """
    hints = list(_platform_hints(matrix, document))
    if document.header or any(map(names_rocm, hints)):
        return Platform.ROCM
    return Platform.OTHER if any(map(platform_named, hints)) else None


def is_for_rocm(matrix: Matrix, document: Document, by_path: Platform | None) -> bool:
    """Whether a dependency file has a framework or an add-on, and wants it for ROCm."""
    managed = [line for line in (*document.requirements, *document.constraints) if matrix.is_managed(line.name)]
    if platform_of(matrix, document) is Platform.ROCM:
        return bool(managed)
    # Its name speaks only for its own lines. A file that it includes is every platform's, and expects a framework.
    return by_path is Platform.ROCM and any(line.location and line.location.file == document.name for line in managed)


def uses_directml(document: Document) -> bool:
    """Whether it is for AMD's GPUs on Windows with no ROCm, whatever its name or its heading says."""
    return any(line.name.endswith("-directml") and not line.marker for line in document.requirements)


def rocms_of(matrix: Matrix, document: Document) -> list[Release]:
    """Return the ROCm releases that a file's labels and indexes name, the framework's own first."""
    lines = [line for line in document.requirements if line.applies(document.target)]
    of_cores = [hint for line in lines if matrix.part(line.name) is Part.CORE for hint in _hints_of(matrix, line)]
    hints = [*of_cores, *_platform_hints(matrix, document)]
    named = (rocm_named_in(hint) for hint in hints if matrix.package(hint) is None)
    return list(dict.fromkeys(filter(None, named)))


def _platform_hints(matrix: Matrix, document: Document) -> Iterator[str]:
    """Yield the texts of a file that may name a platform: its extras, indexes, packages and labels."""
    yield from document.chosen
    indexes = (document.index_url or "", *document.extra_index_urls, *document.find_links, *document.routing.shared)
    yield from map(unquote, (*indexes, *(url for _, url in document.misplaced_indexes.values())))
    for requirement in (*document.requirements, *document.constraints):
        if matrix.role(requirement.name) and requirement.applies(document.target):
            yield from _hints_of(matrix, requirement)
        else:
            yield from requirement.extras
    for unnamed in document.unpinnable:
        yield from unnamed.requirement.extras


def _hints_of(matrix: Matrix, requirement: Requirement) -> Iterator[str]:
    # NVIDIA's libraries are left out: a freeze of any environment may have some.
    if matrix.part(requirement.name) is not Part.CUDA:
        yield requirement.name
    yield from requirement.extras
    yield (requirement.pin and requirement.pin.local) or requirement.variant or ""
    yield requirement.index or ""
    # A path on this machine may hold any word by chance.
    url = unquote(requirement.url or "")
    yield url.rpartition("/")[2] if url.startswith("file:") else url
