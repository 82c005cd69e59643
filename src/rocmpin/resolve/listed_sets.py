"""The sets and the Tritons that follow from the matrix's rows, in its order of preference for a target."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from rocmpin.matrix import Build, Family, Matrix, PairedBy, Part, Role, Runtime, public
from rocmpin.matrix.rows import Preference, other_half
from rocmpin.model import MAIN_INDEX, Distribution, Requirement
from rocmpin.resolve.request import Request
from rocmpin.target import Release, Target

Members = Mapping[str, Distribution]
"""A build for each role of a set, by the role's name."""


class ListedSets:
    """Makes a family's sets from the matrix's rows, best first. It judges none of them."""

    def __init__(self, matrix: Matrix, family: Family, target: Target) -> None:
        self._matrix, self._family, self._target = matrix, family, target

    def all(self) -> list[Members]:
        return self._around_each(self._anchors())

    def near_target(self) -> list[Members]:
        """The sets for the target's Python and ROCm. The others would take long to judge, and only be turned down."""
        python = self._target.python
        near = [build for build in self._anchors() if self._is_near_rocm(build)]
        if self._target.rocm:
            near = [build for build in near if not build.row.lacks_python(python)]
        return self._around_each(near)

    def near_rocm(self) -> list[Members]:
        """The sets that are meant for the target's ROCm, whatever the Python."""
        return self._around_each([build for build in self._anchors() if self._is_near_rocm(build)])

    def _anchors(self) -> list[Build]:
        builds = [build for role in self._family.anchor_roles for build in self._matrix.builds_in(role)]
        return [build for build in builds if build.row.runtime.uses_rocm]

    def _is_near_rocm(self, build: Build) -> bool:
        row, rocm = build.row, self._target.rocm
        if rocm is None:
            return True
        if row.runtime is Runtime.HOST:
            return row.fits(rocm)
        return row.built_for is None or self._matrix.hip_major(row.built_for) == self._matrix.hip_major(rocm)

    def _around_each(self, anchors: list[Build]) -> list[Members]:
        """The [[set]] rows that are the first choice on this ROCm, and then the sets around each build."""
        sets: list[Members] = []
        for row, builds in self._matrix.set_builds:
            if row.is_first_choice_on(self._target.rocm) and any(build in anchors for build in builds):
                sets.append(self._members(builds))
        for build in best_first(self._matrix, self._family, self._target, anchors):
            sets += self._sets_with(build)
        return sets

    def _sets_with(self, anchor: Build) -> list[Members]:
        """The sets that have this anchor.

        A [[set]] row with no `rocm` only records that its members work together, so it comes last.
        """
        recommended: list[Members] = []
        tolerated: list[Members] = []
        for row, builds in self._matrix.set_builds:
            if anchor in builds:
                (recommended if row.rocm else tolerated).append(self._members(builds))
        return [*recommended, self.around(self._distribution(anchor), anchor), *tolerated]

    def _distribution(self, build: Build) -> Distribution:
        return self._matrix.distribution(build, self._target.gfx)

    def _members(self, builds: Iterable[Build]) -> dict[str, Distribution]:
        """The builds by role, with the Triton that one of them names."""
        matrix = self._matrix
        members = {matrix.slot(build.name): self._distribution(build) for build in builds if self._belongs(build.name)}
        for role in self._family.gpu_roles if self._family.brings_triton else ():
            if role.name in members and (triton := _own_triton(matrix, self._target, members[role.name])):
                members.setdefault(matrix.slot(triton.name), triton)
        return members

    def _belongs(self, name: str) -> bool:
        """Whether a row's package is a member of this set.

        An add-on or another family's build is chosen apart from it.
        """
        return self._matrix.family(name) in (self._family, None) and self._matrix.part(name) is not Part.EXTENSION

    def around(self, anchor: Distribution, build: Build | None) -> Members:
        """The set of a build that holds GPU code, with the partners that its row, or else its number, gives it."""
        members = self._members(build.row.builds if build else ())
        members[self._matrix.slot(anchor.name)] = anchor
        for role in self._family.roles:
            if role.name not in members and (partner := self._partner_for(role, anchor)):
                members[role.name] = partner
        in_order = {role.name: members[role.name] for role in self._family.roles if role.name in members}
        return in_order | members

    def _partner_for(self, role: Role, anchor: Distribution) -> Distribution | None:
        assert anchor.version
        if role.part is Part.CORE:
            # What holds no GPU code is the same for every back end, and so comes from the main index.
            return Distribution(self._matrix.usual_package(role), Version(anchor.version.base_version), MAIN_INDEX)
        own_role = self._matrix.role(anchor.name)
        name = other_half(anchor.name, own_role, role) if own_role and own_role.part is role.part else None
        if name is None or own_role is None:
            return None
        if own_role.partner_by(PairedBy.SAME_BUILD) == role.name:
            return self._required_half(name, anchor)
        if role.partner_by(PairedBy.SAME_BUILD) == own_role.name:
            return Distribution(name, anchor.version, anchor.index)
        return None

    def _required_half(self, name: str, anchor: Distribution) -> Distribution:
        """A plugin's other half, in the version that the first pins and from the same index if that has it."""
        pins = (Requirement.parse(text).pin for text in anchor.requires)
        version = next(filter(None, pins), anchor.version)
        indexes = [self._distribution(build).index for build in self._matrix.builds(name, version)]
        index = indexes[0] if indexes and anchor.index not in indexes else anchor.index
        return Distribution(name, version, index)


def best_first(matrix: Matrix, family: Family | None, target: Target, builds: Iterable[Build]) -> list[Build]:
    """Sort builds by nearness to the target's ROCm and then newest first, leaving out those that are to be avoided."""
    wanted = [build for build in builds if not build.row.avoid]
    wanted.sort(key=lambda build: (build.version.release, build.version.post or 0), reverse=True)
    return sorted(wanted, key=lambda build: _rocm_distance(matrix, family, target, build))


def series_apart(matrix: Matrix, rocm: Release, other: Release) -> tuple[int, bool]:
    """How many series away the other is, and whether it is newer. So of two equally near, the older sorts first."""
    every = sorted({*matrix.series, rocm.series, other.series})
    steps = every.index(other.series) - every.index(rocm.series)
    return abs(steps), steps > 0


class _RocmDistance(NamedTuple):
    """How far a build is from the target's ROCm. The fields count in this order, and less is better."""

    other_hip: bool = False
    unknown: bool = False
    """Whether its row says neither what it was built for nor that it fits."""
    ranked_by_rocm: bool = False
    """Whether its ROCm ranks it. That is not so for a build that fits, in a family that prefers the newest such."""
    series_away: int = 0
    newer: bool = False
    """Whether it is for a newer ROCm. A driver serves older runtimes more surely than newer ones."""
    source_rank: int = 0
    other_patch: bool = False
    """Whether it links the host's ROCm, and was built for another patch release."""


def _rocm_distance(matrix: Matrix, family: Family | None, target: Target, build: Build) -> _RocmDistance:
    row, rocm = build.row, target.rocm
    source_rank = list(matrix.sources).index(row.source)
    if row.fits(rocm) and (row.built_for is None or family is None or family.prefers is Preference.NEWEST):
        return _RocmDistance(source_rank=source_rank)
    if rocm is None or row.built_for is None:
        return _RocmDistance(unknown=True, source_rank=source_rank)
    series_away, newer = series_apart(matrix, rocm, row.built_for)
    return _RocmDistance(
        other_hip=matrix.hip_major(row.built_for) != matrix.hip_major(rocm),
        ranked_by_rocm=True,
        series_away=series_away,
        newer=newer,
        source_rank=source_rank,
        other_patch=row.runtime is Runtime.HOST and not row.built_for.agrees_with(rocm),
    )


# Which Triton to take. It goes by three names, and only one of them can be installed.


def _own_triton(matrix: Matrix, target: Target, framework: Distribution) -> Distribution | None:
    """The newest Triton that a build requires and that its own source has."""
    origin = matrix.locate(framework.index)
    for requirement in framework.needs(target):
        if origin is None or matrix.part(requirement.name) is not Part.TRITON:
            continue
        held = [build.version for build in matrix.builds(requirement.name) if origin.holds(build)]
        if version := max(filter(requirement.allows, held), default=None):
            return Distribution(requirement.name, version, framework.index, via=(framework.name,), requested=False)
    return None


class _TritonRank(NamedTuple):
    """The sort key of a Triton build. False is better, and the fields count in this order."""

    other_name: bool
    not_pinned_earlier: bool
    vendors_own: bool
    of_other_age: bool


def listed_tritons(
    matrix: Matrix, request: Request, requirements: Sequence[Requirement], framework_indexes: Sequence[str]
) -> list[Distribution]:
    """The matrix's Tritons that match, for a request in which no framework names its own."""
    builds = _triton_builds(matrix)
    of_age = {build.version.release[:2] for build in builds if build.row.fits(request.target.rocm)}
    names = {requirement.name for requirement in requirements}
    earlier = {(dist.name, dist.version) for dist in request.preferred.values()}

    def rank(build: Build) -> _TritonRank:
        return _TritonRank(
            other_name=build.name not in names,
            not_pinned_earlier=(build.name, build.version) not in earlier,
            vendors_own=build.version.local is not None,
            of_other_age=build.version.release[:2] not in of_age,
        )

    matching = [build for build in builds if _matches(build, request, requirements)]
    matching.sort(key=lambda build: public(build.version), reverse=True)
    matching.sort(key=rank)
    return [_in_nearest_directory(matrix.distribution(build), framework_indexes) for build in matching]


def _triton_builds(matrix: Matrix) -> list[Build]:
    roles = [role for role in matrix.roles.values() if role.part is Part.TRITON]
    return [build for role in roles for build in matrix.builds_in(role) if not build.row.avoid]


def _matches(build: Build, request: Request, requirements: Sequence[Requirement]) -> bool:
    if build.row.source in request.skip_sources:
        return False
    return all(requirement.allows(build.version) for requirement in requirements)


def _in_nearest_directory(triton: Distribution, framework_indexes: Sequence[str]) -> Distribution:
    """Return the Triton with the index of the nearest torch from its source.

    A file at the root of a source is listed only in that source's directories.
    """
    for index in framework_indexes:
        if index.startswith(triton.index or ""):
            return replace(triton, index=index)
    return triton
