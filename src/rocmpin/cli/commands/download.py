"""`rocmpin download`."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

from rocmpin.api.locking import download_wheelhouse
from rocmpin.cli.commands.common import exit_status, run_with_build_prompt, settings_from, wanted_from
from rocmpin.cli.console import Console
from rocmpin.cli.render import refusal_text
from rocmpin.text import counted


def main(options: Namespace, console: Console) -> int:
    download = partial(download_wheelhouse, wanted_from(options), Path(options.dest), progress=console)
    report = run_with_build_prompt(download, settings_from(options), console)
    if options.format == "json":
        console.json(report.to_json())
    elif report.refusal:
        console.tell(refusal_text(report, verbose=console.verbose))
    else:
        console.tell_findings(report, notes=console.verbose)
        console.show_line(f"Saved {counted(len(report.packages), 'wheel')} for {report.target} in {options.dest}")
        console.say("Copy the directory anywhere, and there run: rocmpin install --wheelhouse DIR")
    return exit_status(report, options)
