"""What the resolver is asked, and what `--override` does to that."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.version import Version

from rocmpin.hashes import NO_HASHES, Hashes
from rocmpin.matrix import Family, Matrix, Origin, Part
from rocmpin.model import (
    ANY_VERSION,
    PIP_ROUTING,
    Distribution,
    Finding,
    Override,
    Requirement,
    Routing,
    Waivers,
    apply_overrides,
)
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.versions import bounds_of
from rocmpin.target import PYTHONS, Release, Target

ALL_SDISTS = ":all:"


@dataclass(frozen=True)
class Request:
    """What the user asks for, and where. All that the resolver finds out on its way is in a `SearchState`."""

    requirements: tuple[Requirement, ...]
    target: Target
    constraints: tuple[Requirement, ...] = ()
    waivers: Waivers = field(default_factory=Waivers)
    pre: bool = False
    allow_sdist: frozenset[str] = frozenset()
    skip_sources: frozenset[str] = frozenset()
    named_origins: tuple[Origin, ...] = ()
    """ROCm sources that the user named as indexes. Their builds go first; they never join the pool."""
    preferred: Mapping[str, Distribution] = field(default_factory=dict)
    """The pins to keep while they fit: an earlier lock's, or what is installed."""
    followed: frozenset[str] = frozenset()
    """The names that a project's own lock pins. Such a pin that has to move goes no further than it must."""
    installed: Mapping[str, Distribution] = field(default_factory=dict)
    not_ours_to_replace: tuple[str, ...] = ()
    """The installed packages that the user or conda looks after, the most worth keeping first."""
    locked: Mapping[str, Distribution] = field(default_factory=dict)
    """The entries of a lock that are taken as they are, without their dependencies."""
    lock_entries: tuple[Requirement, ...] = ()
    """The lines that `locked` was made from, for their hashes."""
    routing: Routing = PIP_ROUTING
    """The catalog's routing, for judging what does not come through it: an installed copy, a dependency's URL."""
    names_own_indexes: bool = False
    """Whether a file for uv, Poetry or PDM names indexes. Unlike pip, those tools take a package from one index only.

    A package of the same name from elsewhere will then not do.
    """
    overrides: tuple[Override, ...] = ()
    """The overrides, which are to be set through `with_overrides`."""
    unpinned_families: tuple[Family, ...] = ()
    """The families of which a bare `--override` drops all that is asked, except by their own members."""
    original_requirements: tuple[Requirement, ...] = ()
    """What the user asked of those families before that, or a project's lock has. Their sets stay near to it."""
    newest_libraries: bool = False
    """Whether what builds on an old framework is taken as pip would take it, whatever its age."""
    is_for_pip: bool = True
    """Whether pip must be able to install the answer, as it must a lock. It refuses metadata such as `torch>=1.9.*`."""
    last_commit: datetime.date | None = None
    """The day on which the code of the user's project last changed, if it is a git repository and has no lock."""
    upgraded_from: Mapping[str, Version] = field(default_factory=dict)
    """The earlier pins that are not to be kept."""
    virtual: frozenset[str] = frozenset()
    """The projects that are not installed themselves. What they need is required, so they count as met."""
    dropped_cuda_libraries: frozenset[str] = frozenset()
    """The CUDA libraries that the user's projects list, and that come only if another package needs them."""
    remarks: tuple[Finding, ...] = ()
    """The findings on the inputs themselves, to be reported with the answer."""

    def was_pinned(self, dist: Distribution) -> bool:
        """Whether an earlier lock has this release, or it is installed."""
        earlier = self.preferred.get(dist.name)
        return earlier is not None and earlier.version == dist.version

    def with_overrides(self, matrix: Matrix, overrides: Sequence[Override]) -> Request:
        """Return the request with these overrides applied.

        Each also serves as a constraint, which is how a family's sets learn of a pin or a URL.
        """
        bare = [override.requirement.name for override in overrides if _is_bare(override)]
        request = self._unpinning(matrix, matrix.families_of(filter(matrix.has_fixed_source, bare)))
        requirements = [new for old in request.requirements for new in request.overridden(matrix, old, overrides)]
        constraints = [unpinned(matrix, line) if line.name in bare else line for line in request.constraints]
        constraints += [override.requirement for override in overrides if not _is_bare(override)]
        return replace(
            request,
            requirements=tuple(requirements),
            constraints=tuple(constraints),
            overrides=(*self.overrides, *overrides),
        )

    def overriding(self, matrix: Matrix, requirements: Sequence[Requirement]) -> Request:
        """Return the request with these given to `--override`, where they replace earlier overrides of their names."""
        overrides = [Override(requirement, keeps_conditions=True, is_given=True) for requirement in requirements]
        return self.without_overrides_on({line.name for line in requirements}).with_overrides(matrix, overrides)

    def without_overrides_on(self, names: Collection[str]) -> Request:
        dropped = [override.requirement for override in self.overrides if override.requirement.name in names]
        return replace(
            self,
            overrides=tuple(override for override in self.overrides if override.requirement not in dropped),
            constraints=tuple(constraint for constraint in self.constraints if constraint not in dropped),
        )

    def _unpinning(self, matrix: Matrix, families: Sequence[Family]) -> Request:
        originals = [line for line in self.lines if is_unpinned(matrix, families, line.name)]
        return replace(
            self,
            constraints=tuple(unpinned(matrix, line) if line in originals else line for line in self.constraints),
            unpinned_families=(*self.unpinned_families, *families),
            original_requirements=(*self.original_requirements, *originals),
        )

    def overridden(self, matrix: Matrix, requirement: Requirement, overrides: Iterable[Override]) -> list[Requirement]:
        """The requirements that take the place of one of the user's, or of a library's."""
        if is_unpinned(matrix, self.unpinned_families, requirement.name):
            requirement = unpinned(matrix, requirement)
        return apply_overrides(requirement, overrides)

    def without_inapplicable_lines(self) -> Request:
        """The request without the lines whose markers rule them out."""
        return replace(
            self,
            requirements=tuple(line for line in self.requirements if line.applies(self.target)),
            constraints=tuple(line for line in self.constraints if line.applies(self.target)),
        )

    def constrained_by(self, constraints: Iterable[Requirement]) -> Request:
        return replace(self, constraints=(*self.constraints, *constraints))

    def constrained_by_demands_in(self, findings: Iterable[Finding]) -> Request:
        """Return the request constrained by what the findings show a project or a library to require."""
        from rocmpin.reasons.refusals import demands_in  # a request that is met has no use for that module

        return self.constrained_by(demand.requirement for finding in findings for demand in demands_in(finding))

    def moved_to(self, target: Target) -> Request:
        """Return the same request for another target."""
        if target.python == self.target.python:
            return replace(self, target=target)
        return replace(self, target=target, installed={}, preferred={})  # another Python, another environment

    def on_rocm(self, rocm: Release | None) -> Request:
        return self.moved_to(replace(self.target, rocm=rocm))

    def on_other_pythons(self) -> Iterator[Request]:
        """Yield the request on each other Python: the nearest first, and of two equally near the newer."""
        own_minor = self.target.python[1]
        others = [python for python in PYTHONS if python[1] != own_minor]
        for python in sorted(others, key=lambda python: (abs(python[1] - own_minor), -python[1])):
            yield self.moved_to(self.target.with_python(python))

    @property
    def names(self) -> list[str]:
        """The names of the packages that were asked for, and of those that the user's projects need."""
        return [requirement.name for requirement in self.requirements]

    @property
    def requested(self) -> list[str]:
        """The names that were asked for in their own right, which is what pip calls requested."""
        return [requirement.name for requirement in self.requirements if not requirement.declared_by]

    @property
    def lines(self) -> tuple[Requirement, ...]:
        """All that the user has said of packages: the requirements, and then the constraints."""
        return (*self.requirements, *self.constraints)

    def lines_on(self, name: str) -> Sequence[Requirement]:
        return self._lines_by_name.get(name, ())

    @cached_property
    def _lines_by_name(self) -> dict[str, list[Requirement]]:
        by_name: dict[str, list[Requirement]] = {}
        for line in self.lines:
            by_name.setdefault(line.name, []).append(line)
        return by_name

    def expected_hashes(self, name: str) -> Hashes:
        """All the hashes that are given for this package: by requirements, constraints and locks alike."""
        return self._hashes.get(name, NO_HASHES)

    @cached_property
    def _hashes(self) -> dict[str, Hashes]:
        expected: dict[str, Hashes] = {}
        for line in (*self.lock_entries, *self.lines):
            if (hashes := line.all_hashes) and line.applies(self.target):
                expected[line.name] = expected.get(line.name, NO_HASHES) & hashes
        return expected

    def sure_families(self, matrix: Matrix) -> list[Family]:
        """The families that the request is known to reach before any metadata is read, less those meant for the CPU."""
        reached = [other for name in self.names for other in (name, *matrix.depends_on(name))]
        families = filter(matrix.is_available, matrix.families_of(reached))  # no ROCm would help the others
        return [family for family in families if family.name not in self.waivers.cpu]

    def slots_left_out(self, matrix: Matrix) -> set[str]:
        """The slots of the packages that `--without` names."""
        return {matrix.slot(name) for name in self.waivers.without}

    def may_build(self, matrix: Matrix, name: str) -> bool:
        """Whether the user, or the matrix, lets this package's sdist run its code."""
        package = matrix.package(name)
        return not self.allow_sdist.isdisjoint([name, ALL_SDISTS]) or bool(package and package.sdist_requires)

    def needs_build_permission(self, matrix: Matrix, file: Artifact) -> bool:
        """Whether the file is an sdist that may not be built."""
        return not file.is_wheel and not self.may_build(matrix, file.name)


# Unpinning: a bare `--override jax` drops what is asked of a whole family, which stays as near to that as ROCm allows


def _is_bare(override: Override) -> bool:
    """Whether it is an `--override` that gives a name and nothing else."""
    requirement = override.requirement
    return override.is_given and not (requirement.specifier or requirement.url or requirement.marker)


def is_unpinned(matrix: Matrix, families: Collection[Family], name: str) -> bool:
    """Whether the package is unpinned along with these families. Triton goes with the framework that names its own."""
    if matrix.part(name) is Part.TRITON:
        return any(family.brings_triton for family in families)
    return bool(families) and matrix.family(name) in families and not matrix.is_add_on(name)


def unpinned(matrix: Matrix, requirement: Requirement) -> Requirement:
    """Return the requirement without its specifier or URL.

    It still asks for the package, and its hashes still count.
    """
    family = matrix.family(requirement.name)
    if family and matrix.part(requirement.name) is Part.PLUGIN and not requirement.hashes:
        # The ROCm in a plugin's name is a pin too.
        return Requirement(family.lead, marker=requirement.marker, location=requirement.location)
    return replace(requirement, specifier=ANY_VERSION, url=None, tree=None, hashes=requirement.all_hashes)


def releases_away(matrix: Matrix, originals: Iterable[Requirement], members: Mapping[str, Distribution]) -> int:
    """The total number of releases between a set's members and the original requirements of their unpinned family."""
    total = 0
    for requirement in originals:
        member = members.get(matrix.slot(requirement.name))
        if member and member.version and matrix.part(member.name) is not Part.TRITON:
            total += _releases_between(matrix, requirement, Version(member.version.base_version))
    return total


def _releases_between(matrix: Matrix, requirement: Requirement, release: Version) -> int:
    """The number of known releases between the two. The numbers themselves jump: 0.5.0 follows 0.4.38."""
    bounds = {Version(bound.base_version) for bound in bounds_of(requirement, only_inclusive=True)}
    known = {Version(build.version.base_version) for build in matrix.builds(requirement.name)}
    releases = sorted({release, *known, *bounds})
    wanted = [place for place, version in enumerate(releases) if requirement.allows(version) or version in bounds]
    return min((abs(place - releases.index(release)) for place in wanted), default=0)
