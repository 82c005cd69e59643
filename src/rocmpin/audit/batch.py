"""The files of one `audit`, as they are reviewed one by one, and their report."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rocmpin.audit.file import AuditorFactory
from rocmpin.audit.report import AuditedFile, AuditReport, FixResult, unique_findings
from rocmpin.audit.review import review
from rocmpin.errors import InputError, NotJudged
from rocmpin.files import STDIN, TextFile, read_text
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.matrix import load_matrix
from rocmpin.model import Finding, Location
from rocmpin.project.walk import relative_path, repository_root
from rocmpin.rules import finding_for
from rocmpin.scripts.kinds import ScriptKind, kind_of
from rocmpin.target import Platform


class Batch:
    """The files of one `audit`: those reviewed so far, and those that could not be read."""

    def __init__(self, auditors: AuditorFactory, *, fix: bool, diff: bool) -> None:
        self.auditors, self.fix, self.diff = auditors, fix, diff
        self.reviewed: list[AuditedFile] = []
        self.unreadable: list[InputError] = []
        self.unreadable_discovered: list[InputError] = []
        self.not_for_rocm: list[str] = []
        """The dependency files that were found to have a framework, and are not for ROCm."""
        self.on_code: list[Finding] = []
        """The findings on the code of the directories' projects."""

    def add_file(self, path: str | Path) -> None:
        """Review a file that the user named. It is judged whatever platform it is for."""
        with collect_errors(self.unreadable):
            file = read_text(path)
            if kind := kind_of(file):
                self.reviewed += self.review_script(file, kind, _root_for(file), is_named=True)
            else:
                root = repository_root(Path(file.name).parent)
                # Outside a repository, the files round it need have nothing to do with it.
                repository = root if file.name != STDIN and (root / ".git").exists() else None
                auditor = self.auditors.for_file(file)
                self.reviewed.append(review(auditor, file, repository, fix=self.fix, diff=self.diff))

    def review_script(
        self,
        file: TextFile,
        kind: ScriptKind,
        root: Path,
        platform: Platform | None = None,
        *,
        is_named: bool = False,
        may_fix: bool = True,
        contested: frozenset[str] = frozenset(),
    ) -> list[AuditedFile]:
        """Return a script's audits, without adding them to the batch."""
        # These bring in the parsers, which an audit of a lock has no use for.
        from rocmpin.audit.review_script import review_script
        from rocmpin.audit.scripts import ScriptAuditor

        auditor = ScriptAuditor(
            self.auditors.for_script(file), root, self.auditors.rocm_is_given, platform, is_named, contested
        )
        return review_script(auditor, file, kind, fix=self.fix and may_fix, diff=self.diff and may_fix)


@contextmanager
def collect_errors(errors: list[InputError]) -> Iterator[None]:
    """Append an `InputError` to a list, so that a file that cannot be read does not stop the others."""
    try:
        yield
    except InputError as error:
        errors.append(error)


def _root_for(file: TextFile) -> Path:
    """Return where a script's paths are looked up. Outside a repository, that may well be the working directory."""
    root = repository_root(Path(file.name).parent)
    is_below_here = Path(os.path.abspath(root)).is_relative_to(Path.cwd())
    return Path() if is_below_here and not (root / ".git").exists() else root


# The report


def build_report(batch: Batch, directories: Sequence[Path]) -> AuditReport:
    """Return the report on a batch. Raises `InputError` if only files were named, and none could be read."""
    faults = [error for error in batch.unreadable if not isinstance(error, NotJudged)]
    if faults and not (batch.reviewed or directories):
        raise faults[0]
    findings = [unreadable_finding(error) for error in (*batch.unreadable, *batch.unreadable_discovered)]
    if directories and not batch.reviewed and not findings:
        findings.append(_nothing_for_rocm(directories[0], batch.not_for_rocm))
    findings += batch.on_code
    root = _common_root(directories)
    diffs = _Diffs(root or Path())
    files = [file._replace(fix=diffs.render(file.fix)) if file.fix else file for file in batch.reviewed]
    if root:
        files = [_relative_file(root, file) for file in files]
        findings = [_relative_finding(root, finding) for finding in findings]
    report = AuditReport.of(files, fix_requested=batch.fix or batch.diff)
    findings += report.findings
    return replace(report, findings=tuple(unique_findings(findings)), has_unreadable_input=bool(faults))


class _Diffs:
    """The diffs of one report, which must apply one after another."""

    def __init__(self, directory: Path) -> None:
        self._directory = Path(os.path.realpath(directory))
        self._latest: dict[str, TextFile] = {}

    def render(self, fix: FixResult) -> FixResult:
        """Return a fix with its diff, or with a caveat if it overlaps an earlier one."""
        from rocmpin.audit.fixes.diff import unified_diff

        # Two scripts may read one file, and each preview of a fix starts from that file as it is on the disk.
        edits = [edit for edit in fix.edits if self._text_so_far(edit.before) != edit.after.raw]
        if any(self._text_so_far(edit.before) != edit.before.raw for edit in edits):
            return fix._replace(caveat="its change overlaps one in the diff: apply that, and run rocmpin again")
        self._latest |= {self._path_of(edit.after): edit.after for edit in edits}
        diffs = [unified_diff(edit.before, edit.after, self._path_of(edit.after)) for edit in edits]
        caveat = next((diff.caveat for diff in diffs if diff.caveat), "")
        return fix._replace(diff="".join(diff.text for diff in diffs), caveat=caveat)

    def _text_so_far(self, file: TextFile) -> str:
        return self._latest.get(self._path_of(file), file).raw

    def _path_of(self, file: TextFile) -> str:
        """Return a file's real path, as neither git nor patch follows a symbolic link or `..`.

        A file outside the directory is named from `/`.
        """
        path = Path(os.path.realpath(file.name))
        return path.relative_to(self._directory if path.is_relative_to(self._directory) else path.anchor).as_posix()


def _common_root(directories: Sequence[Path]) -> Path | None:
    """Return the root of the one repository that holds them all. Paths from several could not be told apart."""
    roots = {os.path.abspath(repository_root(directory)) for directory in directories}
    return Path(roots.pop()) if len(roots) == 1 else None


def unreadable_finding(error: InputError) -> Finding:
    place = Location(error.file, error.line)
    if isinstance(error, NotJudged):
        return finding_for(load_matrix(), "not-worked-out", f"{error.fault}, so it was not judged", location=place)
    return finding_for(load_matrix(), "unreadable-file", error.fault, fix=error.hint, location=place)


def _nothing_for_rocm(directory: Path, not_for_rocm: Sequence[str]) -> Finding:
    fix = "name a file to judge it all the same"
    if not_for_rocm:
        file = THIS_SYSTEM.quote(not_for_rocm[0])
        fix = f"`rocmpin audit {file}` judges that file all the same, and `rocmpin install -r {file}` gets ROCm builds"
    message = "nothing here installs a framework or Triton for ROCm"
    return finding_for(load_matrix(), "nothing-to-judge", message, fix=fix, location=Location(str(directory)))


def _relative_name(root: Path, name: str) -> str:
    """Return a name relative to the root. What lies outside the repository keeps its name."""
    is_inside = name != STDIN and Path(os.path.abspath(name)).is_relative_to(root)
    return relative_path(root, name) if is_inside else name


def _relative_finding(root: Path, finding: Finding) -> Finding:
    place = finding.location
    return replace(finding, location=place._replace(file=_relative_name(root, place.file))) if place else finding


def _relative_file(root: Path, file: AuditedFile) -> AuditedFile:
    findings = tuple(_relative_finding(root, finding) for finding in file.findings)
    return file._replace(name=_relative_name(root, file.name), findings=findings)
