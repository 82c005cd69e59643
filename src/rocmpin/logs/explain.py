"""`explain`: from an error log, or from a rule's id, to causes and fixes."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import webencodings

from rocmpin.errors import InputError
from rocmpin.files import STDIN
from rocmpin.logs.match import describe_rule, explain_log
from rocmpin.matrix import Matrix
from rocmpin.model import Report, Severity
from rocmpin.plan.config import names_among


@dataclass(frozen=True, kw_only=True)
class ExplainReport(Report):
    """A finding for each cause that a log shows, or one note that describes a rule."""

    rule_severity: Severity | None = None
    """How grave the rule is when it applies. None for a log."""
    is_explained: bool = True
    """False for a log whose cause was not found."""

    @property
    def severity(self) -> Severity:
        """A log that nothing explains has not been shown to be fine."""
        return super().severity if self.is_explained else Severity.UNKNOWN

    def _details(self) -> dict[str, Any]:
        return {} if self.rule_severity is None else {"severity": str(self.rule_severity)}


def causes_in_log(matrix: Matrix, path: str | Path) -> ExplainReport:
    reading = explain_log(matrix, read_log(path), log_name(path))
    return ExplainReport(findings=tuple(reading.findings), is_explained=reading.is_explained)


def meaning_of_rule(matrix: Matrix, typed: str) -> ExplainReport:
    """`typed` is what the user gave, which names no file that exists."""
    if _is_meant_as_a_path(typed):
        raise InputError("cannot be read: No such file or directory", typed)
    # An id may be pasted with its brackets from a finding, or typed as words.
    spelled = typed.strip("[]").replace(" ", "-").replace(",", "-")
    (rule_id,) = names_among([spelled], matrix.rules, "file or a rule")
    finding = describe_rule(matrix, rule_id)
    # Asking about a rule is no fault, so the finding must not fail the command.
    return ExplainReport(findings=(replace(finding, severity=Severity.NOTE),), rule_severity=finding.severity)


def _is_meant_as_a_path(typed: str) -> bool:
    """A rule's id may hold a version's dot, so only an ending of letters counts as a file's."""
    has_file_ending = Path(typed).suffix[1:].isalpha()
    is_blank = not typed.strip("[], ")
    return os.sep in typed or has_file_ending or is_blank


# Read an error log of any size, in UTF-8 or UTF-16, in constant memory.


_BLOCK_SIZE = 1024 * 1024
_LONGEST_LINE = 1024 * 1024
_OVERLAP = 2048
"""A longer line comes in pieces that share this many characters, so that a message at a cut is whole in the next."""


def log_name(path: str | Path) -> str:
    return STDIN if path == "-" else str(path)


def read_log(path: str | Path) -> Iterator[str]:
    """Runs of whole lines, about a megabyte at a time, from a file or, for `-`, standard input."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            blocks = iter(lambda: stream.read(_BLOCK_SIZE), b"")
            # A crashing program writes what it likes, and a stray byte must not hide the lines round it.
            texts, _ = webencodings.iter_decode(blocks, "utf-8", errors="replace")
            yield from _whole_lines(texts)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", log_name(path)) from None


def _whole_lines(blocks: Iterator[str]) -> Iterator[str]:
    unfinished = ""
    for block in blocks:
        text = unfinished + block
        end_of_lines = text.rfind("\n") + 1
        unfinished = text[end_of_lines:]
        if end_of_lines:
            yield text[:end_of_lines]
        if len(unfinished) > _LONGEST_LINE:
            yield unfinished
            unfinished = unfinished[-_OVERLAP:]
    yield unfinished
