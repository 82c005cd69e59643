"""Review one dependency file: judge it, fix it if that is asked, and advise on the faults that remain."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rocmpin.audit.file import Audit, Auditor
from rocmpin.audit.fixes.changes import Add, Change, Remove, Replace, UseIndex, format_requirement
from rocmpin.audit.fixes.replacements import replacements_by_family
from rocmpin.audit.fixes.search import Proposal, propose
from rocmpin.audit.report import AuditedFile, FixOutcome, FixResult
from rocmpin.audit.requirements import family_of
from rocmpin.errors import UsageError
from rocmpin.files import STDIN, TextFile
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Requirement, Severity, Waivers
from rocmpin.reasons.builds import NotOnIndex, SdkKernelsForOtherGpus
from rocmpin.reasons.pairing import DeviceWheelAbsent
from rocmpin.text import join_words
from rocmpin.urls import without_secrets

if TYPE_CHECKING:
    from rocmpin.audit.fixes.changes import EditedFile
    from rocmpin.audit.fixes.search import FixSearch


def review(auditor: Auditor, file: TextFile, *, fix: bool, diff: bool, is_named: bool = True) -> AuditedFile:
    """Audit a file, and fix it if asked. With `diff` a fix is looked for and not written, whatever `fix` says."""
    audit, result = auditor.audit(file), None
    if audit.faults:
        # In a search, one file with no ROCm to aim for must not stop the fixes of the others.
        is_asked = (fix or diff) and (is_named or audit.document.target.rocm is not None)
        search = _fix_search_for(auditor, file, audit, protect_shared=not is_named)
        audit, result = _fix_and_advise(
            auditor, search, audit, is_asked=is_asked, write=not diff and file.name != STDIN
        )
        if (fix or diff) and not is_asked:
            result = FixResult(FixOutcome.NO_TARGET)
    return audited_file(auditor, audit, result)


def audited_file(auditor: Auditor, audit: Audit, result: FixResult | None) -> AuditedFile:
    """Return an audit as the report shows it."""
    return AuditedFile(
        name=audit.document.name,
        format=audit.document.format,
        extras=tuple(audit.document.chosen),
        target=audit.document.target,
        packages=tuple(audit.dists),
        findings=tuple(audit.findings),
        suits=None if audit.suits is None else tuple(audit.suits),
        suits_summary=auditor.matrix.describe_series(audit.suits or ()),
        fix=result,
    )


def _fix_and_advise(
    auditor: Auditor, search: FixSearch | None, audit: Audit, *, is_asked: bool, write: bool
) -> tuple[Audit, FixResult | None]:
    """Return the file's audit as it is afterwards, with advice, and what was done if a fix `is_asked` for."""
    # These bring in the search for sets, which a file that passes has no use for.
    from rocmpin.audit.fixes.changes import write_all
    from rocmpin.audit.fixes.search import remake_command

    if is_asked and audit.document.target.rocm is None:
        raise UsageError("a fix needs a ROCm release to aim for", hint="pass it, as in --rocm 6.2")
    matrix, waivers = auditor.matrix, auditor.waivers
    advised = add_advice(matrix, waivers, audit, search.passing_proposal() if search else None)
    if not is_asked:
        return advised, None
    if search is None:
        return advised, FixResult(FixOutcome.NOT_REWRITABLE, remake=remake_command(audit.document))

    fix, remarks = search.minimal_fix()
    if fix is None:
        result = FixResult(FixOutcome.NONE_FOUND)
    elif write:
        write_all(fix.files)
        advised, result = add_advice(matrix, waivers, fix.audit), FixResult(FixOutcome.REWRITTEN, edits=fix.files)
    else:
        result = FixResult(FixOutcome.PREVIEWED, edits=fix.files)
    return advised._replace(findings=[*advised.findings, *remarks]), result


def _fix_search_for(auditor: Auditor, file: TextFile, audit: Audit, *, protect_shared: bool) -> FixSearch | None:
    """Return the search for a file's fix, or None if it cannot be edited or there is no ROCm to aim for."""
    from rocmpin.audit.fixes.changes import check_uses_indexes
    from rocmpin.audit.fixes.search import FixSearch, editor_for

    if audit.document.target.rocm is None:
        return None
    editor = editor_for(auditor.matrix, file, audit.document, protect_shared=protect_shared)
    if editor is None:
        return None

    def attempt(changes: Sequence[Change]) -> tuple[Sequence[EditedFile], Audit]:
        check_uses_indexes(audit.document)
        files = [edit for edit in editor.apply(changes) if edit.after != edit.before]
        edited = {edit.after.name: edit.after for edit in files}
        return files, auditor.with_edits(edited).audit(edited.get(file.name, file))

    return FixSearch(auditor.matrix, auditor.waivers, audit, attempt)


# Advice


def add_advice(matrix: Matrix, waivers: Waivers, audit: Audit, proposal: Proposal | None = None) -> Audit:
    """Give each finding, as its fix, the pins that would do.

    `proposal` is one that was seen to pass. Without it, as for a lock, the nearest sets are named untried.
    """
    if proposal is None:
        nearest = [next(replacements, None) for replacements in replacements_by_family(matrix, waivers, audit)]
        proposal = propose(matrix, audit, list(filter(None, nearest)))
    advice = {family: _Advice(audit, changes) for family, changes in proposal.items() if family}
    findings = []
    for finding in audit.findings:
        own = advice.get(_family_blamed(matrix, finding))
        if own and _calls_for_another_set(matrix, finding) and own.resolves(matrix, finding):
            finding = replace(finding, fix=own.text())
        findings.append(finding)
    return audit._replace(findings=findings)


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
        touched = {*map(matrix.slot, self._pins), *map(matrix.slot, self._removed)}
        if all(map(matrix.is_add_on, finding.packages)):
            return not touched.isdisjoint(map(matrix.slot, finding.packages))
        return bool(touched)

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
    return dist.is_open and dist.specifier == new.specifier


def _family_blamed(matrix: Matrix, finding: Finding) -> str:
    """Return the family of the first package to have one, since a finding names its subject first."""
    for name in finding.packages:
        if family := family_of(matrix, name):
            return family.name
    return ""


def _calls_for_another_set(matrix: Matrix, finding: Finding) -> bool:
    """Whether another set is the remedy. It is not where a bound on another package, or a variable, would do."""
    rule = matrix.rules[finding.rule]
    has_own_remedy = rule.needs or rule.remedy or rule.leave_out or rule.id == "gfx-override"
    if isinstance(finding.reason, DeviceWheelAbsent | SdkKernelsForOtherGpus):
        return False  # the right package of kernels is all that is wanting
    if finding.severity is Severity.WARNING and all(map(matrix.is_add_on, finding.packages)):
        return False  # an add-on is replaced only for an error
    return finding.severity >= Severity.WARNING and not has_own_remedy
