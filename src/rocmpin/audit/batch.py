"""The files of one `audit`, as they are reviewed one by one, and their report."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rocmpin.audit.discovery import path_from, top_of
from rocmpin.audit.file import Auditors
from rocmpin.audit.report import AuditedFile, AuditReport, FixResult, each_once
from rocmpin.audit.review import review
from rocmpin.errors import InputError
from rocmpin.files import STDIN, TextFile, read_text
from rocmpin.matrix import load_matrix
from rocmpin.model import Finding, Location
from rocmpin.rules import finding_for
from rocmpin.scripts.kinds import Kind, kind_of
from rocmpin.target import Platform

# The files of one `audit`, as they are reviewed one by one.


class Batch:
    def __init__(self, auditors: Auditors, *, fix: bool, diff: bool) -> None:
        self.auditors, self.fix, self.diff = auditors, fix, diff
        self.reviewed: list[AuditedFile] = []
        self.unreadable: list[InputError] = []
        self.unreadable_among_found: list[InputError] = []
        self.left_alone: list[str] = []
        """The dependency files that were found to have a framework, and are not for ROCm."""

    def add_file(self, path: str | Path) -> None:
        """A file that is named is judged whatever it is for."""
        with noting(self.unreadable):
            file = read_text(path)
            if kind := kind_of(file):
                self.reviewed += self.review_script(file, kind, _top_for(file), is_named=True)
            else:
                self.reviewed.append(review(self.auditors.for_file(file), file, fix=self.fix, diff=self.diff))

    def review_script(
        self,
        file: TextFile,
        kind: Kind,
        top: Path,
        platform: Platform | None = None,
        *,
        is_named: bool = False,
        may_fix: bool = True,
        contested: frozenset[str] = frozenset(),
    ) -> list[AuditedFile]:
        # These bring in the parsers, which an audit of a lock has no use for.
        from rocmpin.audit.fixes.runs import review_script
        from rocmpin.audit.scripts import ScriptAuditor

        auditor = ScriptAuditor(
            self.auditors.for_script(file), top, self.auditors.rocm_is_given, platform, is_named, contested
        )
        return review_script(auditor, file, kind, fix=self.fix and may_fix, diff=self.diff and may_fix)


@contextmanager
def noting(faults: list[InputError]) -> Iterator[None]:
    """A file that cannot be read does not stop the others."""
    try:
        yield
    except InputError as error:
        faults.append(error)


def _top_for(file: TextFile) -> Path:
    """Outside a repository, a script below the working directory may well be run from there."""
    top = top_of(Path(file.name).parent)
    is_below_here = Path(os.path.abspath(top)).is_relative_to(Path.cwd())
    return Path() if is_below_here and not (top / ".git").exists() else top


# A batch's files as one report.


def report_on(batch: Batch, directories: Sequence[Path]) -> AuditReport:
    """Raises `InputError` if only files were named, and none could be read."""
    files = batch.reviewed
    if batch.unreadable and not (files or directories):
        raise batch.unreadable[0]
    findings = [unreadable_finding(error) for error in (*batch.unreadable, *batch.unreadable_among_found)]
    if directories and not files:
        findings.append(_nothing_for_rocm(directories[0], batch.left_alone))
    top = _one_top(directories)
    diffs = _Diffs(top or Path())
    files = [file._replace(fix=diffs.added_to(file.fix)) if file.fix else file for file in files]
    if top:
        files = [_named_from(top, file) for file in files]
        findings = [_placed_from(top, finding) for finding in findings]
    report = AuditReport.of(files, fix_requested=batch.fix or batch.diff)
    findings += report.findings
    return replace(report, findings=tuple(each_once(findings)), has_unreadable_input=bool(batch.unreadable))


class _Diffs:
    """The diffs of one report, which must apply one after another."""

    def __init__(self, directory: Path) -> None:
        self._directory = Path(os.path.realpath(directory))
        self._latest: dict[str, TextFile] = {}

    def added_to(self, fix: FixResult) -> FixResult:
        from rocmpin.audit.fixes.diff import diff_of

        # Two scripts may read one file, and each preview of a fix starts from that file as it is on the disk.
        edits = [edit for edit in fix.edits if self._text_so_far(edit.before) != edit.after.raw]
        if any(self._text_so_far(edit.before) != edit.before.raw for edit in edits):
            return fix._replace(caveat="its change overlaps one in the diff: apply that, and run rocmpin again")
        self._latest |= {self._path_of(edit.after): edit.after for edit in edits}
        diffs = [diff_of(edit.before, edit.after, self._path_of(edit.after)) for edit in edits]
        caveat = next((diff.caveat for diff in diffs if diff.caveat), "")
        return fix._replace(diff="".join(diff.text for diff in diffs), caveat=caveat)

    def _text_so_far(self, file: TextFile) -> str:
        return self._latest.get(self._path_of(file), file).raw

    def _path_of(self, file: TextFile) -> str:
        """Neither git nor patch follows a symbolic link or `..`. A file outside the directory is named from `/`."""
        path = Path(os.path.realpath(file.name))
        return path.relative_to(self._directory if path.is_relative_to(self._directory) else path.anchor).as_posix()


def _one_top(directories: Sequence[Path]) -> Path | None:
    """None unless all are in one repository. Paths from different tops could not be told apart."""
    tops = {os.path.abspath(top_of(directory)) for directory in directories}
    return Path(tops.pop()) if len(tops) == 1 else None


def unreadable_finding(error: InputError) -> Finding:
    place = Location(error.file, error.line)
    return finding_for(load_matrix(), "unreadable-file", error.fault, fix=error.hint, location=place)


def _nothing_for_rocm(directory: Path, left_alone: Sequence[str]) -> Finding:
    fix = "name a file to judge it all the same"
    if left_alone:
        file = shlex.quote(left_alone[0])
        fix = f"`rocmpin audit {file}` judges that file all the same, and `rocmpin install -r {file}` gets ROCm builds"
    message = "nothing here installs a framework or Triton for ROCm"
    return finding_for(load_matrix(), "nothing-to-judge", message, fix=fix, location=Location(str(directory)))


def _from(top: Path, name: str) -> str:
    """What lies outside the repository keeps its name."""
    is_inside = name != STDIN and Path(os.path.abspath(name)).is_relative_to(top)
    return path_from(top, name) if is_inside else name


def _placed_from(top: Path, finding: Finding) -> Finding:
    place = finding.location
    return replace(finding, location=place._replace(file=_from(top, place.file))) if place else finding


def _named_from(top: Path, file: AuditedFile) -> AuditedFile:
    findings = tuple(_placed_from(top, finding) for finding in file.findings)
    return file._replace(name=_from(top, file.name), findings=findings)
