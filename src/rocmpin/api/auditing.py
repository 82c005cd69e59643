"""`audit` and `explain`."""

from __future__ import annotations

import codecs
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmpin.audit.judge import Audit, Auditor
from rocmpin.errors import InputError, UsageError
from rocmpin.files import STDIN, TextFile, detect_encoding, read_text
from rocmpin.lockfiles.document import Selection
from rocmpin.lockfiles.reader import header_of
from rocmpin.model import Report, Severity
from rocmpin.plan.config import Config, names_among
from rocmpin.plan.settings import Settings
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress

if TYPE_CHECKING:
    from rocmpin.index.sources import Sources

_CHUNK = 1024 * 1024


def audit_files(
    paths: Sequence[str | Path],
    settings: Settings | None = None,
    *,
    extras: Sequence[str] = (),
    fix: bool = False,
    diff: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Judge dependency and lock files, offline. With `diff`, the report's `text` is what `fix` would change."""
    audits, files, text = [], [], ""
    for path in paths:
        file = read_text(path)
        config = Config(settings, header=header_of(file), near=None if path == "-" else Path(path).parent)
        auditor = _auditor(config, extras, progress)
        audit = auditor.audit(file)
        facts: dict[str, Any] = {}
        if any(finding.severity >= Severity.WARNING for finding in audit.findings):
            audit, facts, changes = _mend(auditor, file, audit, fix=fix, diff=diff)
            text += changes
        audits.append(audit)
        document = audit.document
        suits = None if audit.suits is None else [str(series) for series in audit.suits]
        summary = config.matrix.describe_series(audit.suits or ())
        files.append(
            {
                "file": file.name,
                "format": document.format,
                "extras": list(document.chosen),
                "packages": len(audit.dists),
            }
            | {"target": str(document.target), "suits": suits, "suits_summary": summary, **facts}
        )
    return Report(
        audits[0].document.target if audits else None,
        tuple(dist for audit in audits for dist in audit.dists),
        tuple(finding for audit in audits for finding in audit.findings),
        text=text,
        details={"files": files, **({"diff": text} if fix or diff else {})},
    )


def _auditor(config: Config, extras: Sequence[str], progress: Progress | None) -> Auditor:
    @cache
    def sources() -> Sources:
        from rocmpin.index.cache import Cache
        from rocmpin.index.pipconfig import PipConfig
        from rocmpin.index.sources import IndexOptions, Sources

        return Sources(IndexOptions(config.settings.index_url), PipConfig.load(), Cache())

    selection = Selection(
        TargetFinder(config, progress).for_a_file(),
        extras,
        python_is_given=config.stated_python is not None,
        guess_extra=True,
    )
    return Auditor(config.matrix, selection, config.waivers, lru_cache(lambda *asked: sources().is_main(*asked)))


def _mend(
    auditor: Auditor, file: TextFile, audit: Audit, *, fix: bool, diff: bool
) -> tuple[Audit, dict[str, Any], str]:
    """The audit with its replacements, or of the file as it now is; what was done; and the diff."""
    from rocmpin.audit.advice import with_advice

    matrix, document = auditor.matrix, audit.document
    facts: dict[str, Any] = {}
    changes = ""
    if fix or diff:
        from rocmpin.audit.fix import can_rewrite, find_fix, remake_command

        if document.target.rocm is None:
            raise UsageError("a fix needs a ROCm release to aim for", hint="pass it, as in --rocm 6.2")
        mended = find_fix(auditor, file, audit) if can_rewrite(document) else None
        changes, facts["fixed"] = mended.diff() if mended else "", bool(mended and not diff and file.name != STDIN)
        if mended and facts["fixed"]:
            mended.write()
            audit = mended.audit
        elif not can_rewrite(document):
            facts["remake"] = remake_command(document)
    return with_advice(matrix, auditor.waivers, audit), facts, changes


def explain(subject: str | Path = "-", settings: Settings | None = None) -> Report:
    """The likely causes of the errors in a log (`-` is standard input), or what a rule's id means."""
    from rocmpin.rules.logs import describe_rule, explain_log

    config = Config(settings)
    matrix = config.matrix
    if subject != "-" and not os.path.exists(subject):
        if os.sep in str(subject) or Path(subject).suffix[1:].isalpha() or not str(subject).strip("[], "):
            raise InputError("cannot be read: No such file or directory", str(subject))
        (rule_id,) = names_among(
            [str(subject).strip("[]").replace(" ", "-").replace(",", "-")], matrix.rules, "file or a rule"
        )
        finding = describe_rule(matrix, rule_id)
        return Report(findings=(replace(finding, severity=Severity.NOTE),), details={"severity": str(finding.severity)})
    name = STDIN if subject == "-" else str(subject)
    return Report(findings=tuple(explain_log(matrix, _chunks(subject, name), name)))


def _chunks(path: str | Path, name: str) -> Iterator[str]:
    """Whole lines, about a megabyte at a time. A longer line is cut."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            block = stream.read(_CHUNK)
            decode, rest = codecs.getincrementaldecoder(detect_encoding(block)[0])("replace").decode, ""
            while block:
                text = rest + decode(block)
                cut = text.rfind("\n") + 1 or max(len(text) - 1024, 0)
                yield text[:cut]
                rest, block = text[cut:], stream.read(_CHUNK)
            yield rest
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", name) from None
