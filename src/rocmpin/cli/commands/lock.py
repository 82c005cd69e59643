"""`rocmpin lock`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from rocmpin.api.locking import lock_requirements
from rocmpin.cli.console import Console
from rocmpin.cli.findings import refusal_text
from rocmpin.cli.options import exit_status, settings_from, wanted_from
from rocmpin.model import Report
from rocmpin.wording import counted


def main(options: Namespace, console: Console) -> int:
    output = None if options.output in (None, "-") else Path(options.output)
    report = lock_requirements(
        wanted_from(options),
        settings_from(options),
        output=output,
        format=options.format,
        emit_mirror_urls=bool(options.emit_mirror_urls),
        progress=console,
    )
    if options.format == "json":
        console.json(report.to_json())
    elif report.refusal:
        console.tell(refusal_text(report))
    else:
        _render(report, output, console)
    return exit_status(report, options)


def _render(report: Report, output: Path | None, console: Console) -> None:
    if output:
        console.say(f"Locked {counted(len(report.packages), 'package')} for {report.target} in {output}")
    else:
        console.document(report.text)
    console.tell_findings(report, notes=console.verbose)
