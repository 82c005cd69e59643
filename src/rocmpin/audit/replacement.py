"""The working set that is nearest to what a file has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from rocmpin.matrix import Matrix, Part, public
from rocmpin.model import MAIN_INDEX, Distribution, Finding, Requirement, Severity, Waivers, join_words
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import SetFinder
from rocmpin.target import Target

Members = Mapping[str, Distribution]


def family_of(matrix: Matrix, name: str) -> str | None:
    family = matrix.family(name)
    return "torch" if matrix.part(name) is Part.TRITON else family.name if family else None


def nearest_sets(
    matrix: Matrix, target: Target, dists: Sequence[Distribution], findings: Sequence[Finding], waivers: Waivers
) -> dict[str, Members]:
    """For each family with something to mend, the members that the file has or lacks."""
    blamed = {family_of(matrix, name) for f in findings if f.severity >= Severity.WARNING for name in f.packages}
    nearest: dict[str, Members] = {}
    for family in (family for family in matrix.families if family in blamed and target.rocm):
        present = [dist for dist in dists if family_of(matrix, dist.name) == family]
        roles = {matrix.slot(dist.name) for dist in present}
        if family == "torch" and roles == {"triton"} and any(matrix.family(dist.name) for dist in dists):
            continue  # Triton beside JAX has no torch to follow
        needs = tuple(Requirement(dist.name) for dist in present if matrix.part(dist.name) is Part.COMPANION)
        sets = [
            {
                role: dist
                for role, dist in option.members.items()
                if role in roles or (dist in option.required and roles != {"triton"})
            }
            for option in SetFinder(matrix, Request(needs, target, waivers=waivers), matrix.families[family]).usable()
        ]
        if sets := [members for members in sets if members]:
            nearest[family] = min(sets, key=lambda members: _distance(members, present))
    return nearest


def _distance(members: Members, present: Sequence[Distribution]) -> tuple[int, int]:
    """How many of the file's own releases and ranges are given up, and then how many pins change at all.

    Triton counts for less, as it is the one to follow torch. Ties keep the matrix's order.
    """
    chosen = {dist.name: dist.version for dist in members.values()}
    given_up = changed = 0
    for dist in (dist for dist in present if not dist.implied):
        version = chosen.get(dist.name)
        wanted = dist.specifier if dist.is_open or not dist.version else SpecifierSet(f"=={public(dist.version)}")
        kept = version is not None and wanted.contains(version, prereleases=True)
        given_up += 0 if kept else 1 if "triton" in dist.name else 2
        changed += not dist.is_open and version != dist.version
    return given_up, changed


def with_replacements(
    matrix: Matrix, dists: Sequence[Distribution], findings: Sequence[Finding], nearest: Mapping[str, Members]
) -> list[Finding]:
    """Lead each fix with the pins that would do."""
    current = {(dist.name, dist.version) for dist in dists if not dist.pooled}
    advice = {}
    for family, members in nearest.items():
        if changed := [dist for dist in members.values() if (dist.name, dist.version) not in current]:
            places = dict.fromkeys(dist.index for dist in changed if dist.index != MAIN_INDEX)
            source = f" (from {join_words(places)})" if places else ""
            advice[family] = f"use {' '.join(f'{dist.name}=={dist.version}' for dist in changed)}{source}"
    mended = []
    for finding in findings:
        rule, family = (
            matrix.rules[finding.rule],
            next(filter(None, (family_of(matrix, name) for name in finding.packages)), ""),
        )
        if (
            family in advice
            and finding.severity >= Severity.WARNING
            and not (rule.needs or rule.remedy or rule.id == "gfx-override")
        ):
            finding = replace(finding, fix=f"{advice[family]}; or {finding.fix}")
        mended.append(finding)
    return mended
