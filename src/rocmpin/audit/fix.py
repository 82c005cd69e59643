"""Find the fewest changes that make a requirements file pass, by auditing each attempt."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.edits import Edit, edited
from rocmpin.audit.judge import Audit, Auditor
from rocmpin.audit.proposal import propose_edits
from rocmpin.audit.replacement import replacements_for
from rocmpin.files import TextFile, read_text, save
from rocmpin.lockfiles.document import Document
from rocmpin.model import Severity


class Fix(NamedTuple):
    """A file and those that it includes, by name, before and after."""

    originals: Mapping[str, TextFile]
    edited: Mapping[str, TextFile]
    audit: Audit
    """Of the file as it would be."""

    def diff(self) -> str:
        lines: list[str] = []
        for name, file in self.edited.items():
            lines += difflib.unified_diff(_lines_of(self.originals[name]), _lines_of(file), name, name, lineterm="")
        return "".join(f"{line}\n" for line in lines)

    def write(self) -> None:
        for name, file in self.edited.items():
            save(Path(name), file.encode(file.raw))


def _lines_of(file: TextFile) -> list[str]:
    return file.text.removesuffix("\n").split("\n")


def can_rewrite(document: Document) -> bool:
    """Hashes cannot be worked out offline, and a file that has them was made by a tool that can."""
    if document.format != "requirements" or document.header:
        return False
    return not any(requirement.hashes for requirement in document.requirements)


def remake_command(document: Document) -> str:
    """What to run for a file that cannot be rewritten."""
    for_target = f"--rocm {document.target.rocm}"
    recorded = document.header.values.get("command") if document.header else None
    if not recorded:
        return document.remake or f"rocmpin lock -r requirements.in {for_target} -o {document.name}"
    # Of two --rocm options, the later one counts.
    return str(recorded) if f"{for_target} " in recorded else f"{recorded} {for_target}"


def find_fix(auditor: Auditor, file: TextFile, audit: Audit) -> Fix | None:
    """None if no change leaves the file without errors and better than it was."""
    matrix = auditor.matrix
    # A broken bound is mended on the bounded package's line, and is no reason to take another set.
    faults = [fault for fault in audit.faults if not matrix.rules[fault.rule].needs]
    edits = propose_edits(matrix, file, audit, replacements_for(matrix, auditor.waivers, audit, faults))

    trials = _Trials(auditor, file)
    full = trials.attempt(edits)
    if full.audit.tally(Severity.ERROR) or _badness(full.audit) >= _badness(audit):
        return None
    return trials.pared_down(edits, full)


class _Trials:
    """Edits tried in memory. Each file is read once, so that every attempt starts from the same text."""

    def __init__(self, auditor: Auditor, file: TextFile) -> None:
        self._auditor, self._file = auditor, file
        self._originals = {file.name: file}

    def attempt(self, edits: Sequence[Edit]) -> Fix:
        names = dict.fromkeys(edit.place.file for edit in edits)
        files = {name: edited(self._original(name), edits) for name in names}
        audit = self._auditor.with_edits(files).audit(files.get(self._file.name, self._file))
        return Fix(self._originals, files, audit)

    def _original(self, name: str) -> TextFile:
        if name not in self._originals:
            self._originals[name] = read_text(name)
        return self._originals[name]

    def pared_down(self, edits: Sequence[Edit], best: Fix) -> Fix:
        """Leave out each edit that the file is as good without. The last go first, so that the core's pin stays."""
        optional = [edit for edit in edits if not edit.essential]
        for edit in reversed(optional):
            fewer = [other for other in edits if other is not edit]
            leaner = self.attempt(fewer)
            if _is_no_worse(leaner.audit, than=best.audit):
                edits, best = fewer, leaner
        return best


def _badness(audit: Audit) -> tuple[int, int]:
    """One error outweighs any number of warnings."""
    return audit.tally(Severity.ERROR), audit.tally(Severity.WARNING)


def _is_no_worse(audit: Audit, than: Audit) -> bool:
    """A shorter diff is not worth a new doubt."""
    return _badness(audit) <= _badness(than) and audit.tally(Severity.UNKNOWN) <= than.tally(Severity.UNKNOWN)
