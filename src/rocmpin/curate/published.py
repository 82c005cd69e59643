"""Draft rows for releases on the main index, from its listing and their METADATA.

A wheel is downloaded only where the row states what its binaries link and target.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.audit.wheel import InspectedWheel
from rocmpin.curate.draft import build_row, vocabulary_rows
from rocmpin.curate.rows import DraftRow, ListedRelease, as_shipped_rows, is_new, releases_in
from rocmpin.errors import UsageError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.matrix import Matrix, Origin, Runtime
from rocmpin.model import MAIN_INDEX, Requirement
from rocmpin.network.workers import in_parallel
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import PYTHONS, Release, Target
from rocmpin.text import parse_moment

_THREADS = 4
_ANY_GLIBC = Release((2, 99))
_MANYLINUX = re.compile(r"manylinux_2_(\d+)_")
_EXTRA = re.compile(r'extra == "([^"]+)"')
_WITHOUT_ROCM_CODE = (Runtime.NEUTRAL, Runtime.CUDA, Runtime.CPU)


class _Described(NamedTuple):
    """A release, with the requirements in its METADATA."""

    release: ListedRelease
    requires: Sequence[Requirement]

    @property
    def name(self) -> str:
        return self.release.name


class _Downloaded(NamedTuple):
    """A release, with the one of its wheels that was downloaded and inspected."""

    release: ListedRelease
    wheel: InspectedWheel


def draft_published(matrix: Matrix, catalog: IndexCatalog, arguments: Sequence[str]) -> str:
    """Return rows for the releases that the requirements allow. A bare name means those that have no row yet."""
    requirements = [_parse_argument(matrix, argument) for argument in arguments]
    origin = matrix.locate(MAIN_INDEX)
    if origin is None:
        raise UsageError("the matrix has no [[source]] row for the main index")
    releases: dict[str, ListedRelease] = {}
    for requirement in requirements:
        releases |= {str(release): release for release in _matching(matrix, catalog, origin, requirement)}
    if not releases:
        return "# The matrix has a row for every release of these.\n"

    def read(release: ListedRelease) -> _Described | _Downloaded:
        file, target = _newest_wheel(catalog, origin, release)
        if _usual_runtime(matrix, release.name) in _WITHOUT_ROCM_CODE:
            return _Described(release, _parse_all(release, catalog.metadata(file, target).requires))
        return _Downloaded(release, InspectedWheel.read(matrix, catalog.file(file).path))

    results = list(in_parallel(read, list(releases.values()), _THREADS))
    return as_shipped_rows(_rows(matrix, origin.source.id, results))


def _parse_argument(matrix: Matrix, argument: str) -> Requirement:
    try:
        requirement = Requirement.parse(argument)
    except InvalidRequirement:
        raise UsageError(f"{argument!r} is neither a wheel nor a requirement") from None
    if requirement.url:
        raise UsageError(f"{requirement.name} is given by its URL", hint="download the wheel, and give its path")
    if not matrix.is_managed(requirement.name):
        hint = "give it a [[package]] row with a role first"
        raise UsageError(f"{requirement.name} is not a package that the matrix governs", hint=hint)
    return requirement


def _matching(matrix: Matrix, catalog: IndexCatalog, origin: Origin, requirement: Requirement) -> list[ListedRelease]:
    releases = releases_in(catalog.links(requirement.name, origin), requirement.name)
    allowed = [releases[version] for version in requirement.specifier.filter(releases)]
    with_wheels = [release for release in allowed if release.has_wheel]
    if not with_wheels:
        raise UsageError(f"the main index has no wheel of {requirement}")
    if requirement.specifier:
        return with_wheels
    return [release for release in with_wheels if is_new(matrix, release, origin)]


def _newest_wheel(catalog: IndexCatalog, origin: Origin, release: ListedRelease) -> tuple[Artifact, Target]:
    """Return the wheel for the newest Python, and a target that it suits. The others are taken to say the same."""
    for python in reversed(PYTHONS):
        target = Target(python, glibc=_ANY_GLIBC)
        for file in catalog.listing(release.name, target, origin).files:
            if file.version == release.version and file.is_wheel:
                return file, target
    raise UsageError(f"{release} has no wheel for Python {PYTHONS[0]} to {PYTHONS[-1]}", hint="leave it out")


def _parse_all(release: ListedRelease, texts: Iterable[str]) -> list[Requirement]:
    try:
        return [Requirement.parse(text) for text in texts]
    except InvalidRequirement as error:
        raise UsageError(f"the METADATA of {release} is invalid: {str(error).splitlines()[0]}") from None


def _rows(matrix: Matrix, source: str, results: Sequence[_Described | _Downloaded]) -> list[DraftRow]:
    described = [result for result in results if isinstance(result, _Described)]
    downloaded = [result for result in results if isinstance(result, _Downloaded)]
    rows = list(vocabulary_rows(matrix, [result.wheel for result in downloaded]))
    rows += _metadata_rows(matrix, source, described)
    for release, wheel in downloaded:
        glibc = _glibc_of(wheel)
        rows.append(build_row(matrix, wheel, source, python=release.python_range, glibc=glibc, yanked=release.yanked))
    return rows


def _glibc_of(wheel: InspectedWheel) -> Release | None:
    """Return the oldest glibc that a wheel's tags admit, unless its binaries need a newer one."""
    tags = [Release((2, int(minor))) for minor in _MANYLINUX.findall(wheel.path.name)]
    floors = [min(tags)] if tags else []
    if newest_symbol := wheel.binaries.highest("GLIBC"):
        floors.append(newest_symbol.series)
    return max(floors, default=None)


# Releases with no ROCm code, for whose rows the listing and METADATA are enough


def _metadata_rows(matrix: Matrix, source: str, releases: Sequence[_Described]) -> list[DraftRow]:
    return [_row(matrix, source, group) for group in _group_into_rows(matrix, releases)]


def _usual_runtime(matrix: Matrix, name: str) -> Runtime:
    """Return the runtime of a package's builds on the main index, which have no label."""
    package = matrix.package(name)
    return package.untagged if package else Runtime.NEUTRAL


def _group_into_rows(matrix: Matrix, releases: Sequence[_Described]) -> list[list[_Described]]:
    """Group releases into rows. Each release of a family's lead starts one, which the family's others may join."""
    leads = [described for described in releases if _is_lead(matrix, described.name)]
    others = [described for described in releases if described not in leads]
    groups = {str(lead.release): [lead] for lead in leads}
    for member in _newest_of_each_first(others):
        lead = _lead_for(matrix, member, leads)
        if lead and _can_join(member.release, groups[str(lead.release)]):
            groups[str(lead.release)].append(member)
        else:
            groups[str(member.release)] = [member]
    return list(groups.values())


def _newest_of_each_first(releases: Sequence[_Described]) -> list[_Described]:
    """Sort each project's releases newest first. Of two for one lead, the later is a correction and gets the place."""
    names = [described.name for described in releases]
    newest_first = sorted(releases, key=lambda described: described.release.version, reverse=True)
    return sorted(newest_first, key=lambda described: names.index(described.name))


def _is_lead(matrix: Matrix, name: str) -> bool:
    family = matrix.family(name)
    return family is not None and family.lead == name


def _lead_for(matrix: Matrix, member: _Described, leads: Sequence[_Described]) -> _Described | None:
    """Return the lead's release that a member pins, or if it pins none, the one of its own number or else its day."""
    family = matrix.family(member.name)
    candidates = {lead.release.version: lead for lead in leads if matrix.family(lead.name) is family}
    for requirement in member.requires:
        if requirement.pin and not requirement.marker and _is_lead(matrix, requirement.name):
            return candidates.get(requirement.pin)
    if member.release.version in candidates:
        return candidates[member.release.version]
    return _uploaded_on(member.release.upload_day, list(candidates.values()))


def _uploaded_on(day: str | None, leads: Sequence[_Described]) -> _Described | None:
    for lead in leads:
        if day and lead.release.upload_day == day:
            return lead
    return None


def _can_join(release: ListedRelease, group: Sequence[_Described]) -> bool:
    """Whether a release fits in a row, which has one version of each package and is yanked as a whole."""
    return all(release.name != other.name and release.yanked == other.release.yanked for other in group)


def _row(matrix: Matrix, source: str, group: Sequence[_Described]) -> DraftRow:
    first = group[0]
    packages = {}
    requires = {}
    python = ""
    for member in group:
        packages[member.name] = str(member.release.version)
        if requirements := _family_requirements(matrix, member):
            requires[member.name] = requirements
        # A pure-Python lead has the Pythons of the compiled package that comes with it.
        python = python or member.release.python_range
    keys = {
        "packages": packages,
        "source": source,
        "released": _release_day(matrix, first),
        "runtime": str(_usual_runtime(matrix, first.name)),
        "python": python or None,
        "requires": requires,
        "extras": _rocm_extras(matrix, first),
        "yanked": first.release.yanked or None,
    }
    return DraftRow("build", keys, ["file listing and METADATA on PyPI"])


def _release_day(matrix: Matrix, described: _Described) -> datetime.date | None:
    """Return the day of a release, but only for a lead whose libraries follow its age."""
    family = matrix.family(described.name)
    if family is None or family.lead != described.name or family.window_days is None:
        return None
    moment = parse_moment(described.release.upload_day or "")
    return moment.date() if moment else None


def _family_requirements(matrix: Matrix, described: _Described) -> list[str]:
    """Return what a release requires of its own family: always, and with a ROCm extra."""
    family = matrix.family(described.name)
    always: dict[str, str] = {}
    with_extra: list[Requirement] = []
    for requirement in described.requires:
        if matrix.family(requirement.name) is not family:
            continue
        extra = _extra_of(requirement)
        if not extra:
            always[requirement.name] = _short_form(requirement)
        elif _is_general_rocm_extra(extra):
            with_extra.append(requirement)
    # An extra often repeats what is required anyway.
    optional = [_short_form(requirement) for requirement in with_extra if requirement.name not in always]
    return [*always.values(), *optional]


def _is_general_rocm_extra(extra: str) -> bool:
    """Whether an extra is for ROCm as a whole. That for each GPU only repeats its requirement."""
    return "rocm" in extra and "gfx" not in extra


def _rocm_extras(matrix: Matrix, described: _Described) -> list[str] | None:
    """Return a lead's ROCm extras, or None if it brings no plugins: an empty list would claim that it lacks them."""
    family = matrix.family(described.name)
    if family is None or not family.has_plugins or family.lead != described.name:
        return None
    extras = dict.fromkeys(map(_extra_of, described.requires))
    return [extra for extra in extras if "rocm" in extra]


def _extra_of(requirement: Requirement) -> str:
    """Return the extra that brings a requirement in, or an empty string."""
    found = _EXTRA.search(str(requirement.marker))
    return found[1] if found else ""


def _short_form(requirement: Requirement) -> str:
    """Write a requirement as the matrix does: lower bound first, `>=1,<=1` as `==1`, and no marker but the extra."""
    clauses = sorted(requirement.specifier, key=lambda clause: (clause.operator.startswith("<"), str(clause)))
    operators = [clause.operator for clause in clauses]
    if operators == [">=", "<="] and clauses[0].version == clauses[1].version:
        text = f"{requirement.name}=={clauses[0].version}"
    else:
        text = requirement.name + ",".join(map(str, clauses))
    extra = _extra_of(requirement)
    return f"{text}; extra == '{extra}'" if extra else text
