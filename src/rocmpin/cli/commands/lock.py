"""`rocmpin lock`."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

from rocmpin.api.locking import lock_requirements
from rocmpin.cli.commands.common import exit_status, run_with_build_prompt, settings_from, wanted_from
from rocmpin.cli.console import Console
from rocmpin.cli.render import differences_text, refusal_text
from rocmpin.model import Severity
from rocmpin.plan.output import LockReport
from rocmpin.text import counted


def main(options: Namespace, console: Console) -> int:
    output = None if options.output in (None, "-") else Path(options.output)
    lock = partial(
        lock_requirements,
        wanted_from(options),
        output=output,
        format=options.format,
        emit_mirror_urls=options.emit_mirror_urls,
        check=options.check,
        progress=console,
    )
    report = run_with_build_prompt(lock, settings_from(options), console)
    if options.format == "json":
        console.json(report.to_json())
    elif isinstance(report, LockReport):
        _render(report, console, check=options.check)
    else:
        console.tell(refusal_text(report, verbose=console.verbose))
    return exit_status(report, options)


def _render(report: LockReport, console: Console, *, check: bool) -> None:
    if report.path is None:
        console.document(report.text)
    elif not check:
        console.say(f"Locked {counted(len(report.packages), 'package')} for {report.target} in {report.path}")
    elif report.severity < Severity.ERROR:
        console.say(f"{report.path} is up to date")
    if report.differences and not console.quiet:
        console.tell(differences_text(report.differences))
    console.tell_findings(report, notes=console.verbose)
