"""The files of one `audit`, as they are reviewed one by one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rocmpin.audit.auditors import Auditors
from rocmpin.audit.report import AuditedFile
from rocmpin.audit.review import review
from rocmpin.audit.search import top_of
from rocmpin.errors import InputError
from rocmpin.files import TextFile, read_text
from rocmpin.platforms import Platform
from rocmpin.scripts.kinds import Kind, kind_of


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
        from rocmpin.audit.commands.judge import ScriptAuditor
        from rocmpin.audit.commands.review import review_script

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
    """Outside a repository, a script below the working folder may well be run from there."""
    top = top_of(Path(file.name).parent)
    is_below_here = Path(os.path.abspath(top)).is_relative_to(Path.cwd())
    return Path() if is_below_here and not (top / ".git").exists() else top
