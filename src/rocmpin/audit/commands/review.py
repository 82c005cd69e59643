"""One script from start to finish: judge its runs, fix them if that is asked, and advise on the faults that remain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmpin.audit.commands.judge import RunAudit, ScriptAuditor
from rocmpin.audit.judge import Audit, Auditor
from rocmpin.audit.report import AuditedFile, FixResult, each_once
from rocmpin.audit.review import audited_file
from rocmpin.files import STDIN, TextFile
from rocmpin.model import Location
from rocmpin.rules import finding_for, waive
from rocmpin.scripts.kinds import Kind
from rocmpin.scripts.reader import read_script


def review_script(auditor: ScriptAuditor, file: TextFile, kind: Kind, *, fix: bool, diff: bool) -> list[AuditedFile]:
    """The file once for each target that it has commands for. Empty if it was found, and has none for ROCm."""
    script = read_script(file, kind, auditor.auditor.matrix.families)
    runs, result = auditor.audits(script), None
    if (fix or diff) and any(run.audit.faults for run in runs):
        from rocmpin.audit.commands.fixing import fix_script

        runs, result = fix_script(auditor, script, runs, write=not diff and file.name != STDIN)
    if not runs and auditor.is_named:
        return [_nothing_to_judge(auditor, file, kind)]
    return list(_by_target(auditor, runs, result))


def _by_target(auditor: ScriptAuditor, runs: Sequence[RunAudit], result: FixResult | None) -> Iterator[AuditedFile]:
    groups: dict[str, list[AuditedFile]] = {}
    for run in runs:
        file = audited_file(auditor.auditor, _advised(auditor.auditor, run.audit), None)._replace(included=run.included)
        groups.setdefault(str(file.target), []).append(file)
    for number, files in enumerate(groups.values(), 1):
        yield _merged(files)._replace(fix=result if number == len(groups) else None)


def _advised(auditor: Auditor, audit: Audit) -> Audit:
    if not audit.faults:
        return audit
    # This brings in the search for sets, which a run that passes has no use for.
    from rocmpin.audit.advice import with_advice

    return with_advice(auditor.matrix, auditor.waivers, audit)


def _merged(files: Sequence[AuditedFile]) -> AuditedFile:
    """Runs share most of their commands, and so of their findings. Alternatives need not suit the same releases."""
    packages = {(dist.name, dist.version): dist for file in files for dist in file.packages}
    findings = each_once(finding for file in files for finding in file.findings)
    first = files[0]
    return first._replace(
        packages=tuple(packages.values()),
        findings=tuple(findings),
        suits=first.suits if all(file.suits == first.suits for file in files) else None,
        included=frozenset().union(*(file.included for file in files)),
    )


def _nothing_to_judge(auditor: ScriptAuditor, file: TextFile, kind: Kind) -> AuditedFile:
    matrix, selection, waivers, _ = auditor.auditor
    finding = finding_for(
        matrix,
        "nothing-to-judge",
        "no pip command in it names a framework or Triton",
        fix="audit what was installed: pip freeze | rocmpin audit -",
    )
    findings = waive([replace(finding, location=Location(file.name))], waivers.allow)
    return AuditedFile(file.name, kind.value, (), selection.target, (), tuple(findings), None, "", None)
