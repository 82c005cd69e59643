"""`audit` and `explain`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rocmpin.audit.judge import Auditor
from rocmpin.audit.main_index import MainIndex
from rocmpin.audit.report import AuditReport
from rocmpin.audit.review import review
from rocmpin.errors import InputError
from rocmpin.files import read_text
from rocmpin.lockfiles.document import Selection
from rocmpin.lockfiles.reader import header_of
from rocmpin.matrix import load_matrix
from rocmpin.model import Finding, Location
from rocmpin.plan.config import Config
from rocmpin.plan.settings import Settings
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress
from rocmpin.rules import finding_for

if TYPE_CHECKING:
    from rocmpin.audit.explanation import ExplainReport

UNREADABLE = "unreadable-file"


def audit_files(
    paths: Sequence[str | Path],
    settings: Settings | None = None,
    *,
    extras: Sequence[str] = (),
    fix: bool = False,
    diff: bool = False,
    progress: Progress | None = None,
) -> AuditReport:
    """Judge dependency and lock files, offline. With `diff`, the report's `text` is what `fix` would change.

    A file that cannot be read is an `unreadable-file` finding, so that the others are still judged. If none can
    be read, the first one's `InputError` is raised.
    """
    reviewed, faults = [], []
    for path in paths:
        try:
            file = read_text(path)
            # Each file has settings of its own: those in its header, and those of the project that it lies in.
            config = Config(settings, header=header_of(file), near=None if path == "-" else Path(path).parent)
            reviewed.append(review(_auditor_for(config, extras, progress), file, fix=fix, diff=diff))
        except InputError as error:
            faults.append(error)
    if faults and not reviewed:
        raise faults[0]
    report = AuditReport.of(reviewed, fix_requested=fix or diff)
    return replace(report, findings=(*map(_as_finding, faults), *report.findings))


def _as_finding(error: InputError) -> Finding:
    place = Location(error.file, error.line)
    return finding_for(load_matrix(), UNREADABLE, error.fault, fix=error.hint, location=place)


def _auditor_for(config: Config, extras: Sequence[str], progress: Progress | None) -> Auditor:
    target = TargetFinder(config, progress).for_a_file()
    selection = Selection(target, extras, python_is_given=config.stated_python is not None, guess_extra=True)
    return Auditor(config.matrix, selection, config.waivers, MainIndex(config.settings.index_url).is_at)


def explain(subject: str | Path = "-", settings: Settings | None = None) -> ExplainReport:
    """The likely causes of the errors in a log (`-` is standard input), or what a rule's id means."""
    from rocmpin.audit.explanation import causes_in_log, meaning_of_rule

    matrix = Config(settings).matrix
    if subject == "-" or os.path.exists(subject):
        return causes_in_log(matrix, subject)
    return meaning_of_rule(matrix, str(subject))
