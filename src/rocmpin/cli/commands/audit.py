"""`rocmpin audit`."""

from __future__ import annotations

from argparse import Namespace

from rocmpin.api.auditing import UNREADABLE, audit_files
from rocmpin.audit.report import AuditedFile, AuditReport, FixOutcome, FixResult
from rocmpin.cli.console import Console
from rocmpin.cli.findings import findings_text, shown_findings, verdict_text
from rocmpin.cli.layout import one_line
from rocmpin.cli.options import exit_status, settings_from
from rocmpin.errors import InputError
from rocmpin.wording import counted, join_words


def main(options: Namespace, console: Console) -> int:
    report = audit_files(
        options.files,
        settings_from(options),
        extras=options.extra or (),
        fix=bool(options.fix),
        diff=bool(options.diff),
        progress=console,
    )
    if options.format == "json":
        console.json(report.to_json())
    elif options.format == "sarif":
        from rocmpin.cli.ci import sarif

        console.json(sarif(report))
    elif options.format == "github":
        from rocmpin.cli.ci import github

        console.annotate(github(report))
    else:
        _render(report, console, diff_only=bool(options.diff))
    if any(finding.rule == UNREADABLE for finding in report.findings):
        return InputError.exit_code
    return exit_status(report, options)


def _render(report: AuditReport, console: Console, *, diff_only: bool) -> None:
    diff = report.text.removesuffix("\n")
    for file in report.files:
        diff = diff.replace(file.name, one_line(file.name))
    console.show(diff)
    page = _page(report, verbose=console.verbose)
    if diff_only:
        console.tell(page)  # standard output stays fit for `patch`
    else:
        console.show(page)


def _page(report: AuditReport, *, verbose: bool) -> str:
    shown = shown_findings(report, notes=verbose)
    lines = [findings_text(shown, verbose=verbose)]
    for file in report.files:
        lines += [one_line(_heading(file)), _suits_line(file)]
        if file.fix:
            lines.append(one_line(_fix_line(file.fix)))
    hidden = " (-v shows notes)" if len(shown) < len(report.findings) else ""
    lines.append(verdict_text(report) + hidden)
    return "\n".join(filter(None, lines))


def _heading(file: AuditedFile) -> str:
    extras = f", with {join_words(file.extras)}" if file.extras else ""
    return f"{file.name}: {counted(len(file.packages), 'package')} ({file.format}{extras}) for {file.target}"


def _suits_line(file: AuditedFile) -> str:
    if file.suits is None:
        return ""
    return f"  suits ROCm {file.suits_summary}" if file.suits else "  suits no ROCm release"


def _fix_line(fix: FixResult) -> str:
    if fix.outcome is FixOutcome.NOT_REWRITABLE:
        return f"  not rewritten: make the changes above in what it is made from, then run: {fix.remake}"
    if fix.outcome is FixOutcome.REWRITTEN:
        return "  rewritten"
    return "" if fix.diff else "  not rewritten: no change of pins makes it pass"
