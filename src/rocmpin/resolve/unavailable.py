"""Why no version of a package meets what is required of it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from packaging.version import Version

from rocmpin.addresses import parse_filename, without_secrets
from rocmpin.matrix import Origin, Part
from rocmpin.model import MAIN_INDEX, Reason, Requirement
from rocmpin.reasons import refusals as reasons
from rocmpin.reasons.listing import ForOtherPlatform
from rocmpin.resolve.catalog import Artifact, Listing
from rocmpin.resolve.finder import CandidateFinder
from rocmpin.resolve.glibc import for_newer_glibc
from rocmpin.resolve.graph import OnPackage
from rocmpin.resolve.provider import Cause
from rocmpin.target import Target


def why_unavailable(finder: CandidateFinder, causes: Sequence[Cause], requirements: Sequence[Requirement]) -> Reason:
    name = requirements[0].name
    part, family = finder.matrix.part(name), finder.family(name)
    if locked := finder.request.locked.get(name):
        return reasons.LockedOtherwise(locked)
    if reason_of_stack := _why_not_in_stack(finder, name):
        return reason_of_stack
    if family and part is not Part.EXTENSION:
        versions = dict.fromkeys(build_set.lead.version for build_set in finder.sets(family).usable())
        return reasons.OnlyOtherSets(finder.target, family.lead, tuple(versions))
    if part is Part.TRITON or _name_several_builds(requirements):
        return reasons.NoOneBuild()
    reason = _why_not_on_its_index(finder, requirements, _origin_among(causes))
    if indexes := _only_indexes(finder, name):
        return reasons.OnlyFrom(reason, tuple(map(without_secrets, indexes)))
    return reason


def _name_several_builds(requirements: Sequence[Requirement]) -> bool:
    """By different names, or by an address that the others do not agree with."""
    return any(requirement.url or requirement.name != requirements[0].name for requirement in requirements)


def _why_not_in_stack(finder: CandidateFinder, name: str) -> Reason | None:
    stack = finder.state.stack or {}
    add_on = next((dist for dist in stack.values() if finder.matrix.own_source(dist.name)), None)
    brought = stack.get(finder.matrix.slot(name))
    return reasons.OnlyItsOwnBuild(add_on, brought) if add_on and brought and brought is not add_on else None


def _only_indexes(finder: CandidateFinder, name: str) -> tuple[str, ...]:
    """Those that a package is held to, where the user may expect another index to have been asked."""
    routing = finder.request.routing
    if tied := routing.tied_to(name):
        return tied
    if routing.first_index_wins and routing.has_own_indexes and not finder.matrix.dictates(name):
        found = {file.index for file in finder.catalog.listing(name, finder.target, None).files}
        return tuple(sorted(index for index in found if index and index != MAIN_INDEX))
    return ()


def _origin_among(causes: Sequence[Cause]) -> Origin | None:
    for cause in causes:
        if isinstance(cause.requirement, OnPackage) and cause.requirement.origin:
            return cause.requirement.origin
    return None


def _why_not_on_its_index(
    finder: CandidateFinder, requirements: Sequence[Requirement], origin: Origin | None
) -> Reason:
    name = requirements[0].name
    if finder.matrix.part(name) is Part.SDK:
        origin = origin or finder.sdk_origin()
        if origin is None:
            return reasons.NoSdkKnown(finder.target)
    listing = finder.catalog.listing(name, finder.target, origin).whole()
    if not listing.files and not listing.passed_over:
        return reasons.NoSuchProject(origin.address if origin else None)
    if files := [file for file in listing.files if _all_allow(requirements, file.version)]:
        return _why_none_of(finder, files)
    return _why_none_matches(listing, finder.target, requirements)


def _why_none_of(finder: CandidateFinder, files: Sequence[Artifact]) -> Reason:
    """These suit the target and the requirements, and are newest first."""
    name, version = files[0].name, files[0].version
    if not any(file.is_wheel for file in files) and not finder.request.may_build(finder.matrix, name):
        return reasons.OnlySdist(name, version, finder.target)
    if all(file.yanked is not None for file in files):
        return reasons.OnlyYanked(name, version)
    hashes = finder.request.stated_hashes(name)
    if all(hashes.refuted_by(file.sha256) for file in files):
        return reasons.NoFileWithHash(version, finder.target)
    return reasons.NoneFitsTheRest()


def _why_none_matches(listing: Listing, target: Target, requirements: Sequence[Requirement]) -> Reason:
    if wheel := for_newer_glibc(listing, target, lambda version: _all_allow(requirements, version)):
        return reasons.PassedOver(*wheel)
    passed_over = []
    for filename, why in listing.passed_over.items():
        parsed = parse_filename(filename)
        if parsed and _all_allow(requirements, parsed[1]):
            passed_over.append(reasons.PassedOver(parsed[1], why))
    if passed_over:
        # Every release has wheels for other platforms, so any other reason says more.
        return max(passed_over, key=lambda one: (one.version, not isinstance(one.why, ForOtherPlatform)))
    if any(one.specifier.is_disjoint(other.specifier) for one, other in combinations(requirements, 2)):
        return reasons.Contradictory()
    return reasons.NoReleaseMatches(tuple(dict.fromkeys(file.version for file in listing.files)))


def _all_allow(requirements: Sequence[Requirement], version: Version) -> bool:
    return all(requirement.allows(version) for requirement in requirements)
