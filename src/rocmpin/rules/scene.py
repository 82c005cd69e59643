"""What the checks look at, and where they put what they find."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from rocmpin.matrix import Evidence, Matrix, Profile, Role, Runtime, profile_of
from rocmpin.model import Distribution, Finding, Location, Severity, Waivers, join_words
from rocmpin.releases import Release
from rocmpin.target import Target

_SDK_KERNELS = re.compile(r"rocm-sdk-(?:device|libraries)-(gfx.+)")


def finding_for(
    matrix: Matrix,
    rule_id: str,
    message: str,
    *,
    packages: Iterable[str] = (),
    severity: Severity | None = None,
    fix: str = "",
    evidence: Iterable[Evidence | str] = (),
    location: Location | None = None,
) -> Finding:
    """A finding whose severity, fix and evidence default to those of its rule."""
    rule = matrix.rules[rule_id]
    cited = tuple(dict.fromkeys(map(str, evidence))) or (str(rule.evidence),)
    severity = rule.severity if severity is None else severity
    return Finding(rule_id, severity, message, tuple(dict.fromkeys(packages)), fix or rule.fix, cited, location)


@dataclass
class _Draft:
    subjects: list[Profile] = field(default_factory=list)
    others: list[Profile | str] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)


class Scene:
    def __init__(self, matrix: Matrix, target: Target, dists: Sequence[Distribution], waivers: Waivers) -> None:
        self.matrix, self.target, self.waivers = matrix, target, waivers
        self.profiles = [profile_of(matrix, dist) for dist in dists]
        self.governed = [p for p in self.profiles if p.role and p.role.family not in waivers.cpu]
        self._drafts: dict[tuple[str, Severity | None, str, str], _Draft] = {}

    def all_in(self, *roles: Role) -> list[Profile]:
        return [profile for profile in self.governed if profile.role in roles]

    def one_in(self, role: Role) -> Profile | None:
        """The package in a role; of rivals, one that is built for ROCm."""
        return max(self.all_in(role), key=lambda profile: profile.uses_rocm, default=None)

    def left_out(self, role: Role) -> bool:
        return any(self.matrix.role(name) is role for name in self.waivers.without)

    @cached_property
    def sdk(self) -> list[Profile]:
        """The pip SDK's packages, other than placeholders."""
        return [p for p in self.all_in(Role.SDK) if p.runtime is Runtime.SDK and not (p.row and p.row.broken)]

    @cached_property
    def sdk_kernels(self) -> dict[str, Profile]:
        """The GPUs or families whose SDK kernels are in the set, or are asked for by an extra, and by whom."""
        askers = [profile for profile in self.all_in(Role.TORCH, Role.SDK) if profile.runtime is Runtime.SDK]
        named = {found[1]: part for part in self.sdk if (found := _SDK_KERNELS.fullmatch(part.name))}
        extras = {e.removeprefix("device-"): p for p in askers for e in p.dist.extras if e.startswith("device-")}
        return named or extras

    @cached_property
    def rocm(self) -> Release | None:
        """The ROCm that a host build would load: the SDK's if the set has one."""
        return next((release_of(p.version) for p in self.sdk if p.version), self.target.rocm)

    @cached_property
    def jax_backend(self) -> Profile | None:
        """What gives JAX its ROCm device: a plugin, or an old jaxlib with the GPU code built in."""
        return next((p for p in self.all_in(Role.JAXLIB, Role.PLUGIN, Role.PJRT) if p.uses_rocm), None)

    def add(
        self,
        rule_id: str,
        subject: Profile | None,
        message: str,
        *,
        others: Iterable[Profile | str | None] = (),
        severity: Severity | None = None,
        fix: str = "",
        evidence: Iterable[Evidence] = (),
    ) -> None:
        """Note a finding. `{subject}` in the message names the subject; equal findings are told once."""
        draft = self._drafts.setdefault((rule_id, severity, message, fix), _Draft())
        draft.subjects += [subject] if subject and subject not in draft.subjects else []
        draft.others += filter(None, others)
        draft.evidence += evidence

    def findings(self) -> list[Finding]:
        findings = []
        for (rule_id, severity, message, fix), draft in self._drafts.items():
            parties = [*draft.subjects, *draft.others]
            names = [party if isinstance(party, str) else party.name for party in parties]
            places = [party.dist.location for party in parties if isinstance(party, Profile)]
            askers = [name for subject in draft.subjects if subject.dist.implied for name in subject.dist.via]
            findings.append(
                finding_for(
                    self.matrix,
                    rule_id,
                    message.replace("{subject}", join_words(draft.subjects)),
                    packages=[*names, *askers],
                    severity=severity,
                    fix=fix,
                    evidence=draft.evidence,
                    location=next(filter(None, places), None),
                )
            )
        return findings


def release_of(version: Version) -> Release:
    return Release((*version.release, 0)[: max(2, min(3, len(version.release)))])


def evidence_of(*profiles: Profile) -> list[Evidence]:
    """How the facts about these builds are known. What is borrowed from a like build is an inference."""
    cited = []
    for profile in profiles:
        if profile.build:
            cited.append(profile.build.row.evidence)
        elif profile.kin:
            borrowed = profile.kin.row.evidence
            cited.append(
                Evidence("inferred", f"from {profile.kin}, {borrowed.kind}: {borrowed.cite}", borrowed.checked)
            )
    return cited
