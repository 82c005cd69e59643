"""`matrix addons`: which builds of each add-on work on a ROCm, and how to get them. The rules answer it offline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from rocmpin.errors import UsageError
from rocmpin.matrix import BuildRow, Family, Matrix, Part, Role, Rule
from rocmpin.model import Distribution, Finding, Report, Severity, normalize
from rocmpin.reasons.pairing import BindsOlderRocm
from rocmpin.resolve.listed_sets import best_first
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder, check_part
from rocmpin.target import Release, Target

USUAL_PYTHONS = (Release([3, 12]), Release([3, 11]), Release([3, 10]))
"""The Pythons to try if none is given. An answer is for the first of them that has one."""


class AddOnBuild(NamedTuple):
    """A listed build that nothing speaks against on some ROCm."""

    build: str
    python: str
    source: str
    evidence: str
    """The kind of its evidence, such as `measured`."""
    framework: str
    """The release that it goes with, if it cannot go with that ROCm's first choice."""


class AddOn(NamedTuple):
    """An add-on, with its packages, the builds that work, and the rules about it."""

    role: Role
    packages: tuple[str, ...]
    choices: dict[AddOnBuild, str]
    """The builds that work, each with the ROCm releases that it is for, such as `6.2 to 6.3`."""
    faults: tuple[Rule, ...]

    @property
    def title(self) -> str:
        return self.role.title or self.role.name

    def is_called(self, name: str) -> bool:
        return name == self.role.name or any(fnmatchcase(name, package) for package in self.packages)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.role.name,
            "title": self.title,
            "packages": list(self.packages),
            "advice": self.role.advice,
            "builds": [{"rocm": rocm, **choice._asdict()} for choice, rocm in self.choices.items()],
            "rules": [rule.id for rule in self.faults],
        }


@dataclass(frozen=True, kw_only=True)
class AddOnsReport(Report):
    add_ons: tuple[AddOn, ...]

    def _details(self) -> dict[str, Any]:
        return {"addons": [add_on.to_json() for add_on in self.add_ons]}


def describe_add_ons(matrix: Matrix, target: Target, pythons: Sequence[Release], names: Sequence[str]) -> AddOnsReport:
    """Describe the named add-ons, or all. For a target that names no ROCm, the answer covers every series."""
    chooser = _AddOnBuildChooser(matrix, target, pythons)
    add_ons = []
    for add_on in sorted(_named(list(_add_ons(matrix)), names), key=lambda add_on: add_on.title.lower()):
        add_ons.append(add_on._replace(choices=chooser.choices(add_on.packages)))
    return AddOnsReport(target, add_ons=tuple(add_ons))


def _add_ons(matrix: Matrix) -> Iterator[AddOn]:
    """Yield the matrix's add-ons. A role with no advice is only a part of another add-on."""
    for role in matrix.roles.values():
        if role.part is Part.EXTENSION and role.advice:
            roles = {role.name, role.flavour_of}
            packages = tuple(package.name for package in matrix.packages.values() if package.role in roles - {None})
            faults = [rule for rule in matrix.rules.values() if rule.id == role.cuda_rule or _is_about(rule, packages)]
            yield AddOn(role, packages, {}, tuple(faults))


def _is_about(rule: Rule, packages: Sequence[str]) -> bool:
    return any(fnmatchcase(condition.name, package) for condition in rule.when for package in packages)


def _named(add_ons: Sequence[AddOn], names: Sequence[str]) -> list[AddOn]:
    wanted = list(map(normalize, names))
    for name in wanted:
        if not any(add_on.is_called(name) for add_on in add_ons):
            known = ", ".join(sorted(add_on.role.name for add_on in add_ons))
            hint = f"`rocmpin inspect` can read its wheel; the matrix has {known}"
            raise UsageError(f"the matrix has no add-on named {name}", hint=hint)
    return [add_on for add_on in add_ons if not wanted or any(map(add_on.is_called, wanted))]


class _AddOnBuildChooser:
    """Chooses an add-on's build in the resolver's order: for the framework's best set first, then for the others."""

    def __init__(self, matrix: Matrix, target: Target, pythons: Sequence[Release]) -> None:
        self._matrix = matrix
        self._target = target
        self._pythons = pythons
        self._sets = cache(self._find_sets)

    def choices(self, packages: Sequence[str]) -> dict[AddOnBuild, str]:
        asked = self._target.rocm
        releases: dict[AddOnBuild, list[Release]] = {}
        for name in packages:
            for rocm in [asked] if asked else self._matrix.series:
                targets = (replace(self._target, rocm=rocm, python=python) for python in self._pythons)
                if choice := next(filter(None, (self._choose(name, target) for target in targets)), None):
                    releases.setdefault(choice, []).append(rocm)
        return {choice: str(asked or self._matrix.describe_series(found)) for choice, found in releases.items()}

    def _find_sets(self, family: str, target: Target) -> list[BuildSet]:
        return list(SetFinder(self._matrix, Request((), target), self._matrix.families[family]).usable())

    def _choose(self, name: str, target: Target) -> AddOnBuild | None:
        matrix, request, family = self._matrix, Request((), target), self._matrix.family(name)
        # A port that goes with a framework holds it to releases that only its index can tell.
        ports = [port.build() for port in matrix.ports_of(name) if not port.enforces]
        builds = [
            build
            for build in (*best_first(matrix, family, target, matrix.builds(name)), *ports)
            # Judging every build beside every set takes seconds, and a row rules most of them out.
            if _may_suit(build.row, target)
        ]
        for rank, framework in enumerate(self._frameworks(name, family, target) if builds else ()):
            for build in builds:
                dist = matrix.distribution(build, target.gfx)
                if self._suits(request, dist, framework):
                    goes_with = str(framework[0]) if rank else ""
                    python, source = str(target.python.series), matrix.origin(build).label
                    release = name if build in ports else str(build)
                    return AddOnBuild(release, python, source, build.row.evidence.kind, goes_with)
        return None

    def _frameworks(self, name: str, family: Family | None, target: Target) -> list[list[Distribution]]:
        """Return the sets that an add-on could be installed beside, each with its lead first."""
        if family is None or not self._matrix.is_add_on(name) or self._matrix.own_source(name):
            return [[]]
        return [_lead_first(build_set) for build_set in self._sets(family.name, target)]

    def _suits(self, request: Request, dist: Distribution, framework: Sequence[Distribution]) -> bool:
        own = [dist, *self._add_ons_brought_by(dist, request.target)]
        names = {member.name for member in own}
        findings = check_part(self._matrix, request, [*framework, *own])
        return not any(names.intersection(finding.packages) and _speaks_against(finding) for finding in findings)

    def _add_ons_brought_by(self, dist: Distribution, target: Target) -> Iterator[Distribution]:
        """Yield the add-ons that it requires and that have only builds to avoid, such as placeholders.

        An installer would get one of those builds.
        """
        for requirement in dist.needs(target):
            builds = self._matrix.builds(requirement.name)
            if self._matrix.is_add_on(requirement.name) and builds and all(build.row.avoid for build in builds):
                yield self._matrix.distribution(builds[0])


def _lead_first(build_set: BuildSet) -> list[Distribution]:
    return [build_set.lead, *(member for member in build_set.required if member is not build_set.lead)]


def _may_suit(row: BuildRow, target: Target) -> bool:
    is_for_another_rocm = row.rocm is not None and target.rocm is not None and target.rocm not in row.rocm
    return not (row.runtime.is_not_for_rocm or is_for_another_rocm or row.lacks_python(target.python))


def _speaks_against(finding: Finding) -> bool:
    """Whether a finding rules out recommending a build. A binding for an older ROCm does, though it is only a note."""
    return finding.severity > Severity.NOTE or isinstance(finding.reason, BindsOlderRocm)
