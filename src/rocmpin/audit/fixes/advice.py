"""Advise on a file's faults: give each finding, as its fix, the pins that would do."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from packaging.version import Version

from rocmpin.audit.file import Audit
from rocmpin.audit.fixes.changes import Add, Change, Remove, Replace, UseIndex, format_requirement
from rocmpin.audit.fixes.replacements import ABOUT_A_SECOND_TRITON, replacements_by_family
from rocmpin.audit.fixes.search import Proposal, propose
from rocmpin.audit.requirements import family_of
from rocmpin.matrix import Matrix, Part, profile_of
from rocmpin.model import Distribution, Finding, Requirement, Severity, Waivers
from rocmpin.reasons.builds import NotOnIndex, SdkKernelsForOtherGpus
from rocmpin.reasons.pairing import DeviceWheelAbsent
from rocmpin.rules.conditions import triggers
from rocmpin.text import join_words
from rocmpin.urls import filename_of, parse_filename, without_secrets


def add_advice(matrix: Matrix, waivers: Waivers, audit: Audit, proposal: Proposal | None = None) -> Audit:
    """Give each finding, as its fix, the pins that would do.

    `proposal` is one that was seen to pass. Without it, as for a lock, the nearest sets are named untried.
    """
    if proposal is None:
        proposal = nearest_proposal(matrix, waivers, audit)
    advice: dict[str | None, _Advice] = {family: _Advice(audit, changes) for family, changes in proposal.items()}
    second_triton = _triton_of_a_library(matrix, audit)
    findings = []
    for finding in audit.findings:
        own = advice.get(_family_blamed(matrix, finding))
        if second_triton and second_triton.name in finding.packages and finding.rule in ABOUT_A_SECOND_TRITON:
            finding = _blaming_the_library(finding, second_triton)
        elif _is_about_a_leftover(finding, audit):
            pass  # only an uninstall removes it, as its own fix says
        elif own and _calls_for_another_set(matrix, finding) and own.resolves(matrix, finding):
            finding = replace(finding, fix=own.text())
        findings.append(finding)
    return audit._replace(findings=findings)


def nearest_proposal(matrix: Matrix, waivers: Waivers, audit: Audit) -> Proposal:
    nearest = [next(replacements, None) for replacements in replacements_by_family(matrix, waivers, audit)]
    return propose(matrix, audit, list(filter(None, nearest)))


def _triton_of_a_library(matrix: Matrix, audit: Audit) -> Distribution | None:
    """Return the Triton that only an ordinary library brings. No pin keeps an installer from taking it."""
    tritons = (dist for dist in audit.dists if dist.implied and dist.via and matrix.part(dist.name) is Part.TRITON)
    return next((dist for dist in tritons if not any(map(matrix.is_managed, dist.via))), None)


def _is_about_a_leftover(finding: Finding, audit: Audit) -> bool:
    """Whether it is about the Triton of a torch that a script has replaced, which is not among the run's packages."""
    return finding.rule == "same-folder" and not {dist.name for dist in audit.dists}.issuperset(finding.packages)


def _blaming_the_library(finding: Finding, triton: Distribution) -> Finding:
    library = triton.via[0]
    fix = f"{library} brings PyPI's {triton.name}; use `rocmpin install`, or install {library} with --no-deps"
    return replace(finding, fix=fix, packages=tuple(dict.fromkeys((*finding.packages, library))))


class _Advice:
    """The changes for one family, without those that ask for what the file has already."""

    def __init__(self, audit: Audit, changes: Sequence[Change]) -> None:
        settled = _settled_distributions(audit)
        wanted = {change.new.name: change.new for change in changes if isinstance(change, Replace | Add)}
        self._pins = {name: new for name, new in wanted.items() if not _is_satisfied(new, settled.get(name))}
        self._removed = _names_to_remove(changes, kept=wanted)
        self._indexes = _indexes_for(self._pins, changes)

    def resolves(self, matrix: Matrix, finding: Finding) -> bool:
        """Whether these changes bear on a finding. A fault of add-ons alone stays, unless one of them changes."""
        if self._keeps_the_blamed_build(matrix, finding):
            return False
        touched = {*map(matrix.slot, self._pins), *map(matrix.slot, self._removed)}
        if all(map(matrix.is_add_on, finding.packages)):
            return not touched.isdisjoint(map(matrix.slot, finding.packages))
        return bool(touched)

    def _keeps_the_blamed_build(self, matrix: Matrix, finding: Finding) -> bool:
        """Whether each party to a rule stays, or is pinned to a build that the rule blames too."""
        rule = matrix.rules[finding.rule]
        if not rule.when or not set(finding.packages).isdisjoint(self._removed):
            return False
        pins = [new for name, new in self._pins.items() if name in finding.packages]
        builds = [Distribution(new.name, _version_of(new), url=new.url) for new in pins]
        return bool(builds) and all(triggers(matrix, rule, profile_of(matrix, build)) for build in builds)

    def text(self) -> str:
        steps = []
        if self._pins:
            pins = " ".join(new.url or format_requirement(new) for new in self._pins.values())
            steps.append(f"use {pins} ({self._describe_indexes()})" if self._indexes else f"use {pins}")
        if self._removed:
            steps.append(f"remove {join_words(self._removed)}")
        return ", and ".join(steps)

    def _describe_indexes(self) -> str:
        sources = f"from {join_words(index.origin.url for index in self._indexes)}"
        replaced = [without_secrets(index.instead_of) for index in self._indexes if index.instead_of]
        return f"{sources}, in place of {join_words(replaced)}" if replaced else sources


def _version_of(pin: Requirement) -> Version | None:
    named = parse_filename(filename_of(pin.url)) if pin.url else None
    return named[1] if named else pin.pin


def _settled_distributions(audit: Audit) -> dict[str, Distribution]:
    """Return what the file is sure to get. What a pool of indexes happens to give today still wants a pin."""
    sure = [dist for dist in audit.dists if not dist.pooled]
    return {dist.name: dist for dist in sure if not any(_is_misplaced(dist, fault) for fault in audit.faults)}


def _is_misplaced(dist: Distribution, fault: Finding) -> bool:
    """Whether the build may be right but its index lacks it, or its URL is at fault, as one for another Python is."""
    return fault.packages[:1] == (dist.name,) and (isinstance(fault.reason, NotOnIndex) or bool(dist.url))


def _names_to_remove(changes: Sequence[Change], kept: Collection[str]) -> list[str]:
    """Return the packages that the user must remove. A mere dependency leaves a lock when that is made again."""
    replaced = [change.old for change in changes if isinstance(change, Replace | Remove)]
    return list(dict.fromkeys(old.name for old in replaced if old.name not in kept and not old.via))


def _indexes_for(names: Collection[str], changes: Sequence[Change]) -> list[UseIndex]:
    indexes = [change for change in changes if isinstance(change, UseIndex)]
    return [index for index in indexes if not set(names).isdisjoint(index.supplies)]


def _is_satisfied(new: Requirement, dist: Distribution | None) -> bool:
    if dist is None or dist.extras != new.extras:
        return False
    if new.url:
        return new.is_met_by(dist)
    if new.pin:
        return dist.version == new.pin
    return dist.is_open and (dist.specifier == new.specifier or (dist.version is not None and new.allows(dist.version)))


def _family_blamed(matrix: Matrix, finding: Finding) -> str | None:
    """Return the family of the first package to have one, since a finding names its subject first.

    That is empty for an add-on of no family.
    """
    for name in finding.packages:
        if family := family_of(matrix, name):
            return family.name
    return "" if finding.packages and matrix.is_add_on(finding.packages[0]) else None


def _calls_for_another_set(matrix: Matrix, finding: Finding) -> bool:
    """Whether another set is the remedy. It is not where a bound on another package, or a variable, would do."""
    rule = matrix.rules[finding.rule]
    has_own_remedy = rule.needs or rule.remedy or rule.leave_out or rule.id == "gfx-override"
    if isinstance(finding.reason, DeviceWheelAbsent | SdkKernelsForOtherGpus):
        return False  # the right package of kernels is all that is wanting
    if finding.severity is Severity.WARNING and all(map(matrix.is_add_on, finding.packages)):
        return False  # an add-on is replaced only for an error
    return finding.severity >= Severity.WARNING and not has_own_remedy
