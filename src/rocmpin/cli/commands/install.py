"""`rocmpin install`."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

from rocmpin.api.installing import install_requirements
from rocmpin.cli.asking import asking_for_sdists
from rocmpin.cli.changes import changes_text
from rocmpin.cli.console import Console
from rocmpin.cli.findings import refusal_text
from rocmpin.cli.options import exit_status, settings_from, wanted_from
from rocmpin.install.report import InstallReport, Outcome
from rocmpin.model import Report
from rocmpin.wording import counted


def main(options: Namespace, console: Console) -> int:
    install = partial(
        install_requirements,
        wanted_from(options),
        wheelhouse=Path(options.wheelhouse) if options.wheelhouse else None,
        dry_run=bool(options.dry_run),
        bytecode=not options.no_compile,
        progress=console,
    )
    return conclude(asking_for_sdists(install, settings_from(options), console), options, console)


def conclude(report: Report, options: Namespace, console: Console) -> int:
    """Show the report, and give the exit status."""
    if options.format == "json":
        console.json(report.to_json())
    elif isinstance(report, InstallReport):
        _render(report, console)
    else:
        console.tell(refusal_text(report))
    return exit_status(report, options)


def _render(report: InstallReport, console: Console) -> None:
    if report.outcome is Outcome.DRY_RUN:
        console.show(changes_text(report))
    elif report.outcome is Outcome.INSTALLED:
        console.show_line(_summary(report))
    else:
        console.show_line(f"Nothing to do: {report.environment} already has all of it")
    # If nothing changes, the notes were told when it was installed.
    notes_are_news = report.outcome is not Outcome.UNCHANGED and not console.quiet
    console.tell_findings(report, notes=console.verbose or notes_are_news)


def _summary(report: InstallReport) -> str:
    gone = {dist.name for dist in report.removed}.difference(dist.name for dist in report.added)
    if gone and not report.added:
        return f"Removed {counted(len(gone), 'package')} from {report.environment}"
    summary = f"Installed {counted(len(report.added), 'package')} in {report.environment}"
    return f"{summary}, and removed {len(gone)}" if gone else summary
