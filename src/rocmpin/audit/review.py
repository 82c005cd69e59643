"""One file from start to finish: judge it, fix it if that is asked, and advise on the faults that remain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rocmpin.audit.judge import Audit, Auditor
from rocmpin.audit.report import AuditedFile, FixOutcome, FixResult
from rocmpin.errors import UsageError
from rocmpin.files import STDIN, TextFile

if TYPE_CHECKING:
    from rocmpin.audit.fixes.changes import Change
    from rocmpin.audit.fixes.editor import EditedFile
    from rocmpin.audit.fixes.search import Search


def review(auditor: Auditor, file: TextFile, *, fix: bool, diff: bool, is_named: bool = True) -> AuditedFile:
    """With `diff` a fix is looked for and not written, whatever `fix` says."""
    audit, result = auditor.audit(file), None
    if audit.faults:
        # In a search, one file with no ROCm to aim for must not stop the fixes of the others.
        is_asked = (fix or diff) and (is_named or audit.document.target.rocm is not None)
        search = _search_in(auditor, file, audit, spares_shared=not is_named)
        audit, result = _mend(auditor, search, audit, is_asked=is_asked, write=not diff and file.name != STDIN)
        if (fix or diff) and not is_asked:
            result = FixResult(FixOutcome.NO_TARGET)
    return audited_file(auditor, audit, result)


def audited_file(auditor: Auditor, audit: Audit, result: FixResult | None) -> AuditedFile:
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


def _mend(
    auditor: Auditor, search: Search | None, audit: Audit, *, is_asked: bool, write: bool
) -> tuple[Audit, FixResult | None]:
    """The audit of the file as it is afterwards, with advice; and what was done, if a fix `is_asked` for."""
    # These bring in the search for sets, which a file that passes has no use for.
    from rocmpin.audit.advice import with_advice
    from rocmpin.audit.fixes.editor import write_all
    from rocmpin.audit.fixes.formats import remake_command

    if is_asked and audit.document.target.rocm is None:
        raise UsageError("a fix needs a ROCm release to aim for", hint="pass it, as in --rocm 6.2")
    matrix, waivers = auditor.matrix, auditor.waivers
    advised = with_advice(matrix, waivers, audit, search.passing_proposal() if search else None)
    if not is_asked:
        return advised, None
    if search is None:
        return advised, FixResult(FixOutcome.NOT_REWRITABLE, remake=remake_command(audit.document))

    fix, remarks = search.least_fix()
    if fix is None:
        result = FixResult(FixOutcome.NONE_FOUND)
    elif write:
        write_all(fix.files)
        advised, result = with_advice(matrix, waivers, fix.audit), FixResult(FixOutcome.REWRITTEN, edits=fix.files)
    else:
        result = FixResult(FixOutcome.PREVIEWED, edits=fix.files)
    return advised._replace(findings=[*advised.findings, *remarks]), result


def _search_in(auditor: Auditor, file: TextFile, audit: Audit, *, spares_shared: bool) -> Search | None:
    """None if the file cannot be edited, or there is no ROCm to aim for."""
    from rocmpin.audit.fixes.editor import check_uses_indexes
    from rocmpin.audit.fixes.formats import editor_for
    from rocmpin.audit.fixes.search import Search

    if audit.document.target.rocm is None:
        return None
    editor = editor_for(auditor.matrix, file, audit.document, spares_shared=spares_shared)
    if editor is None:
        return None

    def attempt(changes: Sequence[Change]) -> tuple[Sequence[EditedFile], Audit]:
        check_uses_indexes(audit.document)
        files = [one for one in editor.apply(changes) if one.after != one.before]
        edited = {one.after.name: one.after for one in files}
        return files, auditor.with_edits(edited).audit(edited.get(file.name, file))

    return Search(auditor.matrix, auditor.waivers, audit, attempt)
