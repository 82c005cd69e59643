"""Draft rows for releases on the main index, from its listing and their METADATA.

A wheel is downloaded only where the row states what its binaries link and target.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.curate.draft import build_row, vocabulary_rows
from rocmpin.curate.examine import Examined
from rocmpin.curate.listed import ListedRelease, is_new, releases_in
from rocmpin.curate.rowtext import DraftRow, as_shipped_rows
from rocmpin.errors import UsageError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.workers import in_parallel
from rocmpin.matrix import Matrix, Origin, Runtime
from rocmpin.model import MAIN_INDEX, Requirement
from rocmpin.releases import Release, describe_runs
from rocmpin.target import PYTHONS, Target

_THREADS = 4
_ANY_GLIBC = Release((2, 99))
_MANYLINUX = re.compile(r"manylinux_2_(\d+)_")
_EXTRA = re.compile(r'extra == "([^"]+)"')


class Published(NamedTuple):
    """A release, with what was read of one of its wheels."""

    release: ListedRelease
    requires: Sequence[Requirement] = ()
    wheel: Examined | None = None
    """Only for a package that holds ROCm code."""


def draft_published(matrix: Matrix, catalog: IndexCatalog, arguments: Sequence[str]) -> str:
    """Rows for the releases that the requirements allow. A bare name means those that have no row yet."""
    requirements = [_parse_argument(matrix, argument) for argument in arguments]
    origin = matrix.locate(MAIN_INDEX)
    if origin is None:
        raise UsageError("the matrix has no [[source]] row for the main index")
    releases: dict[str, ListedRelease] = {}
    for requirement in requirements:
        releases |= {str(release): release for release in _matching(matrix, catalog, origin, requirement)}
    if not releases:
        return "# The matrix has a row for every release of these.\n"

    published = list(
        in_parallel(lambda release: _read(matrix, catalog, origin, release), list(releases.values()), _THREADS)
    )
    return as_shipped_rows(_rows(matrix, origin.source.id, published))


def _parse_argument(matrix: Matrix, argument: str) -> Requirement:
    try:
        requirement = Requirement.parse(argument)
    except InvalidRequirement:
        raise UsageError(f"{argument!r} is neither a wheel nor a requirement") from None
    if requirement.url:
        raise UsageError(f"{requirement.name} is given by its address", hint="download the wheel, and give its path")
    if not matrix.governs(requirement.name):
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


def _read(matrix: Matrix, catalog: IndexCatalog, origin: Origin, release: ListedRelease) -> Published:
    """Read the wheel for the newest Python. The others are taken to say the same."""
    for python in reversed(PYTHONS):
        target = Target(python, glibc=_ANY_GLIBC)
        for file in catalog.listing(release.name, target, origin).files:
            if file.version != release.version or not file.is_wheel:
                continue
            if _usual_runtime(matrix, release.name) in (Runtime.NEUTRAL, Runtime.CUDA, Runtime.CPU):
                return Published(release, _parse_all(release, catalog.metadata(file, target).requires))
            return Published(release, wheel=Examined.of(matrix, catalog.file(file).path))
    raise UsageError(f"{release} has no wheel for Python {PYTHONS[0]} to {PYTHONS[-1]}", hint="leave it out")


def _usual_runtime(matrix: Matrix, name: str) -> Runtime:
    package = matrix.package(name)
    return package.untagged if package else Runtime.NEUTRAL


def _parse_all(release: ListedRelease, texts: Iterable[str]) -> list[Requirement]:
    try:
        return [Requirement.parse(text) for text in texts]
    except InvalidRequirement as error:
        raise UsageError(f"the METADATA of {release} is invalid: {str(error).splitlines()[0]}") from None


def _rows(matrix: Matrix, source: str, published: Sequence[Published]) -> list[DraftRow]:
    rows = list(vocabulary_rows(matrix, [one.wheel for one in published if one.wheel]))
    for group in _built_together(matrix, [one for one in published if not one.wheel]):
        rows.append(_metadata_row(matrix, source, group))
    for release, _, wheel in published:
        if wheel:
            python = _python_range(release.pythons)
            rows.append(build_row(matrix, wheel, source, python=python, glibc=_glibc_of(wheel), yanked=release.yanked))
    return rows


def _glibc_of(wheel: Examined) -> Release | None:
    """The oldest that its tags admit, unless its binaries need a newer one."""
    tags = [Release((2, int(minor))) for minor in _MANYLINUX.findall(wheel.path.name)]
    floors = [min(tags)] if tags else []
    if newest_symbol := wheel.binaries.highest("GLIBC"):
        floors.append(newest_symbol.series)
    return max(floors, default=None)


def _built_together(matrix: Matrix, published: Sequence[Published]) -> list[list[Published]]:
    """Each release of a family's lead package starts a row, which the family's other releases may join."""
    leads = [one for one in published if _is_lead(matrix, one.release.name)]
    groups = {str(lead.release): [lead] for lead in leads}
    # The newest first, so that of two releases for one lead, the corrected one stands in its row.
    for one in sorted(published, key=lambda one: one.release.version, reverse=True):
        if one in leads:
            continue
        lead = _lead_for(matrix, one, leads)
        if lead and _can_join(one, groups[str(lead.release)]):
            groups[str(lead.release)].append(one)
        else:
            groups[str(one.release)] = [one]
    return [sorted(group, key=lambda one: (one not in leads, published.index(one))) for group in groups.values()]


def _is_lead(matrix: Matrix, name: str) -> bool:
    return any(family.lead == name for family in matrix.families.values())


def _lead_for(matrix: Matrix, member: Published, leads: Sequence[Published]) -> Published | None:
    """The release that it pins. If it pins none, the one of its own number, or else of its own day."""
    release = member.release
    own_family = [lead for lead in leads if matrix.family(lead.release.name) == matrix.family(release.name)]
    candidates = {lead.release.version: lead for lead in own_family}
    for requirement in member.requires:
        if requirement.pin and not requirement.marker and _is_lead(matrix, requirement.name):
            return candidates.get(requirement.pin)
    return candidates.get(release.version) or _uploaded_on(release.upload_day, own_family)


def _uploaded_on(day: str | None, leads: Sequence[Published]) -> Published | None:
    for lead in leads:
        if day and lead.release.upload_day == day:
            return lead
    return None


def _can_join(member: Published, group: Sequence[Published]) -> bool:
    """A row has one version of each package, and is yanked as a whole."""
    release = member.release
    return all(release.name != other.release.name and release.yanked == other.release.yanked for other in group)


def _metadata_row(matrix: Matrix, source: str, group: Sequence[Published]) -> DraftRow:
    first = group[0]
    # A pure-Python lead has the Pythons of the compiled package that comes with it.
    pythons = next(filter(None, (one.release.pythons for one in group)), [])
    requires = {one.release.name: _family_requirements(matrix, one) for one in group}
    keys = {
        "packages": {one.release.name: str(one.release.version) for one in group},
        "source": source,
        "runtime": str(_usual_runtime(matrix, first.release.name)),
        "python": _python_range(pythons) or None,
        "requires": {name: texts for name, texts in requires.items() if texts},
        "extras": _rocm_extras(matrix, first),
        "yanked": first.release.yanked or None,
    }
    return DraftRow("build", keys, ["file listing and METADATA on PyPI"])


def _python_range(pythons: Sequence[Release]) -> str:
    newest = max(pythons, default=PYTHONS[-1])
    every = [Release((3, minor)) for minor in range(newest[1] + 1)]
    return describe_runs(pythons, every).replace(" to ", "..")


def _family_requirements(matrix: Matrix, published: Published) -> list[str]:
    """What it requires of its own family: always, and with a ROCm extra."""
    family = matrix.family(published.release.name)
    own = [requirement for requirement in published.requires if matrix.family(requirement.name) == family]
    always = {requirement.name: requirement for requirement in own if not _extra_of(requirement)}
    texts = [_short_form(requirement) for requirement in always.values()]
    for requirement in own:
        extra = _extra_of(requirement)
        # There is an extra for each GPU, and each repeats the requirement of the plain extra.
        if "rocm" in extra and "gfx" not in extra and requirement.name not in always:
            texts.append(f"{_short_form(requirement)}; extra == '{extra}'")
    return texts


def _rocm_extras(matrix: Matrix, published: Published) -> list[str] | None:
    """None for a package that does not bring plugins, for which an empty list would claim that it lacks them."""
    if matrix.slot(published.release.name) != "jax":
        return None
    extras = dict.fromkeys(map(_extra_of, published.requires))
    return [extra for extra in extras if "rocm" in extra]


def _extra_of(requirement: Requirement) -> str:
    """The extra that brings it in, or an empty text."""
    found = _EXTRA.search(str(requirement.marker or ""))
    return found[1] if found else ""


def _short_form(requirement: Requirement) -> str:
    """The name and the range, with the lower bound first, and `>=1,<=1` as `==1`."""
    clauses = sorted(requirement.specifier, key=lambda clause: (clause.operator.startswith("<"), str(clause)))
    operators = [clause.operator for clause in clauses]
    if operators == [">=", "<="] and clauses[0].version == clauses[1].version:
        return f"{requirement.name}=={clauses[0].version}"
    return requirement.name + ",".join(map(str, clauses))
