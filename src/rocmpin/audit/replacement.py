"""The working set that is nearest to what a file has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rocmpin.matrix import FAMILIES, Matrix, Role, public
from rocmpin.model import MAIN_INDEX, Distribution, Finding, Need, Severity, Waivers, join_words
from rocmpin.resolve.options import Options
from rocmpin.resolve.request import Request
from rocmpin.target import Target

Members = Mapping[Role, Distribution]


def family_of(matrix: Matrix, name: str) -> str | None:
    return "torch" if matrix.role(name) is Role.TRITON else matrix.family(name)


def nearest_sets(
    matrix: Matrix, target: Target, dists: Sequence[Distribution], findings: Sequence[Finding], waivers: Waivers
) -> dict[str, Members]:
    """For each family with something to mend, the members that the file has or lacks."""
    blamed = {family_of(matrix, name) for f in findings if f.severity >= Severity.WARNING for name in f.packages}
    nearest: dict[str, Members] = {}
    for family in (family for family in FAMILIES if family in blamed and target.rocm):
        present = [dist for dist in dists if family_of(matrix, dist.name) == family]
        roles = {matrix.role(dist.name) for dist in present}
        if family == "torch" and roles == {Role.TRITON} and any(matrix.family(dist.name) for dist in dists):
            continue  # Triton beside JAX has no torch to follow
        needs = tuple(
            Need(dist.name) for dist in present if matrix.role(dist.name) in (Role.TORCHVISION, Role.TORCHAUDIO)
        )
        sets = [
            {
                role: dist
                for role, dist in option.members.items()
                if role in roles or (role in option.required and roles != {Role.TRITON})
            }
            for option in Options(matrix, Request(needs, target, waivers=waivers), family).usable()
        ]
        if sets := [members for members in sets if members]:
            nearest[family] = min(sets, key=lambda members: _distance(members, present))
    return nearest


def _distance(members: Members, present: Sequence[Distribution]) -> tuple[int, int]:
    """How many of the file's own pins change release, and then how many change at all. Ties keep the matrix's order."""
    written = {dist.name: dist.version for dist in present if dist.version and not dist.implied and not dist.specifier}
    chosen = {dist.name: dist.version for dist in members.values() if dist.version}
    releases = sum(name not in chosen or public(chosen[name]) != public(version) for name, version in written.items())
    return releases, sum(chosen.get(name) != version for name, version in written.items())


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
