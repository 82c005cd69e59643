"""Rows for releases that hold no ROCm code, of which the listing and METADATA say all that a row states."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from typing import NamedTuple

from rocmpin.curate.listed import ListedRelease
from rocmpin.curate.rowtext import DraftRow
from rocmpin.dates import parse_moment
from rocmpin.matrix import Matrix, Runtime
from rocmpin.model import Requirement

_EXTRA = re.compile(r'extra == "([^"]+)"')


class Described(NamedTuple):
    """A release, with the requirements in its METADATA."""

    release: ListedRelease
    requires: Sequence[Requirement]

    @property
    def name(self) -> str:
        return self.release.name


def metadata_rows(matrix: Matrix, source: str, releases: Sequence[Described]) -> list[DraftRow]:
    return [_row(matrix, source, group) for group in _built_together(matrix, releases)]


def usual_runtime(matrix: Matrix, name: str) -> Runtime:
    """That of the package's builds on the main index, which have no label."""
    package = matrix.package(name)
    return package.untagged if package else Runtime.NEUTRAL


def _built_together(matrix: Matrix, releases: Sequence[Described]) -> list[list[Described]]:
    """Each release of a family's lead package starts a row, which the family's other releases may join."""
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


def _newest_of_each_first(releases: Sequence[Described]) -> list[Described]:
    """Of two releases for one lead, the later is a correction and should get the place in its row."""
    names = [described.name for described in releases]
    newest_first = sorted(releases, key=lambda described: described.release.version, reverse=True)
    return sorted(newest_first, key=lambda described: names.index(described.name))


def _is_lead(matrix: Matrix, name: str) -> bool:
    family = matrix.family(name)
    return family is not None and family.lead == name


def _lead_for(matrix: Matrix, member: Described, leads: Sequence[Described]) -> Described | None:
    """The release that it pins. If it pins none, the one of its own number, or else of its own day."""
    family = matrix.family(member.name)
    candidates = {lead.release.version: lead for lead in leads if matrix.family(lead.name) is family}
    for requirement in member.requires:
        if requirement.pin and not requirement.marker and _is_lead(matrix, requirement.name):
            return candidates.get(requirement.pin)
    if member.release.version in candidates:
        return candidates[member.release.version]
    return _uploaded_on(member.release.upload_day, list(candidates.values()))


def _uploaded_on(day: str | None, leads: Sequence[Described]) -> Described | None:
    for lead in leads:
        if day and lead.release.upload_day == day:
            return lead
    return None


def _can_join(release: ListedRelease, group: Sequence[Described]) -> bool:
    """A row has one version of each package, and is yanked as a whole."""
    return all(release.name != other.name and release.yanked == other.release.yanked for other in group)


def _row(matrix: Matrix, source: str, group: Sequence[Described]) -> DraftRow:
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
        "runtime": str(usual_runtime(matrix, first.name)),
        "python": python or None,
        "requires": requires,
        "extras": _rocm_extras(matrix, first),
        "yanked": first.release.yanked or None,
    }
    return DraftRow("build", keys, ["file listing and METADATA on PyPI"])


def _release_day(matrix: Matrix, described: Described) -> datetime.date | None:
    """Only for a lead whose libraries follow its age."""
    family = matrix.family(described.name)
    if family is None or family.lead != described.name or family.window_days is None:
        return None
    moment = parse_moment(described.release.upload_day or "")
    return moment.date() if moment else None


def _family_requirements(matrix: Matrix, described: Described) -> list[str]:
    """What it requires of its own family: always, and with a ROCm extra."""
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
    """There is also an extra for each GPU, and each repeats the requirement of the general one."""
    return "rocm" in extra and "gfx" not in extra


def _rocm_extras(matrix: Matrix, described: Described) -> list[str] | None:
    """None for a package that does not bring plugins, for which an empty list would claim that it lacks them."""
    family = matrix.family(described.name)
    if family is None or not family.has_plugins or family.lead != described.name:
        return None
    extras = dict.fromkeys(map(_extra_of, described.requires))
    return [extra for extra in extras if "rocm" in extra]


def _extra_of(requirement: Requirement) -> str:
    """The extra that brings it in, or an empty text."""
    found = _EXTRA.search(str(requirement.marker))
    return found[1] if found else ""


def _short_form(requirement: Requirement) -> str:
    """As the matrix writes it: with the lower bound first, `>=1,<=1` as `==1`, and no marker but the extra."""
    clauses = sorted(requirement.specifier, key=lambda clause: (clause.operator.startswith("<"), str(clause)))
    operators = [clause.operator for clause in clauses]
    if operators == [">=", "<="] and clauses[0].version == clauses[1].version:
        text = f"{requirement.name}=={clauses[0].version}"
    else:
        text = requirement.name + ",".join(map(str, clauses))
    extra = _extra_of(requirement)
    return f"{text}; extra == '{extra}'" if extra else text
