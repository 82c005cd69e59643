"""Fix the runs of a script one after another, each on top of the edits so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rocmpin.audit.commands.judge import RunAudit, ScriptAuditor
from rocmpin.audit.fixes.commands import CommandEditor
from rocmpin.audit.fixes.editor import CannotEdit, EditedFile, write_all
from rocmpin.audit.fixes.search import Search
from rocmpin.audit.judge import Audit
from rocmpin.audit.report import FixOutcome, FixResult
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.model import Finding, Severity
from rocmpin.scripts.reader import Script, read_script

_SPOILS_THE_REST = "the change would alter what the rest of this file installs"


def fix_script(
    auditor: ScriptAuditor, script: Script, runs: Sequence[RunAudit], *, write: bool
) -> tuple[list[RunAudit], FixResult]:
    """The runs as they are afterwards, and what was done."""
    draft = _Draft(auditor, script, runs)
    remarks = [draft.fix_run(number) for number in range(len(runs))]
    has_target = any(run.audit.faults and run.audit.document.target.rocm for run in runs)
    result = FixResult(FixOutcome.NONE_FOUND if has_target else FixOutcome.NO_TARGET)
    if draft.files:
        files = list(draft.files.values())
        if write:
            write_all(files)
            runs = draft.runs
        result = FixResult(FixOutcome.REWRITTEN if write else FixOutcome.PREVIEWED, edits=files)
    audits = (run.audit._replace(findings=[*run.audit.findings, *own]) for run, own in zip(runs, remarks, strict=True))
    return [run._replace(audit=audit) for run, audit in zip(runs, audits, strict=True)], result


class _Draft:
    """A script and the files that it reads, as edited so far."""

    def __init__(self, auditor: ScriptAuditor, script: Script, runs: Sequence[RunAudit]) -> None:
        self._auditor, self._script = auditor, script
        self.runs = runs
        self.files: dict[str, EditedFile] = {}

    def fix_run(self, number: int) -> Sequence[Finding]:
        """Gives what there is to remark on it."""
        run, auditor = self.runs[number], self._auditor.auditor
        if not run.audit.faults or run.audit.document.target.rocm is None:
            return ()

        def audit_again(edited: Mapping[str, TextFile]) -> Audit:
            return self._read_with(edited, but_for=number)[1][number].audit

        editor = CommandEditor(auditor.matrix, self._script, run.installs, self._texts())
        fix, remarks = Search(auditor.matrix, auditor.waivers, run.audit, editor, audit_again).least_fix()
        if fix:
            for file in fix.files:
                self.files[file.after.name] = self.files.get(file.after.name, file)._replace(after=file.after)
            self._script, self.runs = self._read_with({}, but_for=number)
        return remarks

    def _texts(self) -> dict[str, TextFile]:
        return {name: file.after for name, file in self.files.items()}

    def _read_with(self, edited: Mapping[str, TextFile], *, but_for: int) -> tuple[Script, Sequence[RunAudit]]:
        """Raises `CannotEdit` if any run but one fares worse with these further edits."""
        texts = {**self._texts(), **edited}
        try:
            script = read_script(texts.get(self._script.file.name, self._script.file), self._script.kind)
        except InputError:
            raise CannotEdit(_SPOILS_THE_REST) from None
        runs = self._auditor._replace(auditor=self._auditor.auditor.with_edits(texts)).audits(script)
        if len(runs) != len(self.runs):
            raise CannotEdit(_SPOILS_THE_REST)
        for number, (before, after) in enumerate(zip(self.runs, runs, strict=True)):
            if number != but_for and after.audit.tally(Severity.ERROR) > before.audit.tally(Severity.ERROR):
                raise CannotEdit(_SPOILS_THE_REST)
        return script, runs
