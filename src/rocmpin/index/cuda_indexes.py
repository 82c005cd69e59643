"""The indexes that a project names for NVIDIA's sake, and when a package can do without them.

On ROCm most of what they are there for is replaced or left out, and a cluster may have no route to them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.version import Version

from rocmpin.matrix import Matrix, Part
from rocmpin.matrix.profile import name_says_cuda, names_cuda
from rocmpin.model import Requirement
from rocmpin.resolve.catalog import Listing
from rocmpin.resolve.cuda import for_rocm
from rocmpin.urls import parse_filename


def is_for_cuda(matrix: Matrix, url: str) -> bool:
    """Whether it is an index of NVIDIA's, or a page of CUDA wheels from an add-on's makers.

    Only hosts that the matrix knows count. An index of the user's own may have `cu121` in its path too.
    """
    if origin := matrix.locate(url):
        return name_says_cuda(origin.source.id)
    return names_cuda(url) and matrix.package_published_at(url) is not None


def can_do_without(matrix: Matrix, name: str, elsewhere: Listing, requirements: Sequence[Requirement]) -> bool:
    """Whether the other indexes have the package, in a release for each of the user's own requirements on it."""
    if matrix.has_fixed_source(name):
        return True
    # For many of NVIDIA's packages, the main index has only an sdist that downloads the wheel from NVIDIA.
    needs_wheel = matrix.part(name) is Part.CUDA or name_says_cuda(name)

    def is_met(requirement: Requirement) -> bool:
        hashes = requirement.all_hashes
        files = (file for file in elsewhere.files_in_turn() if file.is_wheel or not needs_wheel)
        if any(requirement.allows(file.version) and not hashes.refuted_by(file.sha256) for file in files):
            return True
        # A release with no file for this target is refused as such, which an outage of NVIDIA's should not hide.
        return not needs_wheel and not hashes and any(map(requirement.allows, _skipped_versions(elsewhere)))

    return all(is_met(for_rocm(matrix, requirement)) for requirement in requirements or [Requirement(name)])


def _skipped_versions(listing: Listing) -> Iterator[Version]:
    for tier in listing.in_turn():
        yield from (release[1] for release in map(parse_filename, tier.skipped) if release)
