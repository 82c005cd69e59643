"""Review one dependency file: judge it, fix it if that is asked, and advise on the faults that remain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rocmpin.audit.file import Audit, Auditor
from rocmpin.audit.report import AuditedFile, FixOutcome, FixResult
from rocmpin.errors import UsageError
from rocmpin.files import STDIN, TextFile

if TYPE_CHECKING:
    from rocmpin.audit.fixes.changes import Change, EditedFile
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
    from rocmpin.audit.fixes.advice import add_advice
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
