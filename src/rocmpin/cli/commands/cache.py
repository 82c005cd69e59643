"""`rocmpin cache`."""

from __future__ import annotations

from argparse import Namespace

from rocmpin.api.caching import CacheReport, manage_cache
from rocmpin.cli.commands.common import exit_status
from rocmpin.cli.console import Console
from rocmpin.cli.render import table
from rocmpin.text import counted, format_size


def main(options: Namespace, console: Console) -> int:
    report = manage_cache(clear=options.action == "clear", prune=options.action == "prune")
    if options.format == "json":
        console.json(report.to_json())
    elif options.action == "dir":
        console.show_line(str(report.directory))
    else:
        console.show(_page(report))
    return exit_status(report, options)


def _page(report: CacheReport) -> str:
    total = format_size(sum(usage.bytes for usage in report.sections.values()))
    if report.cleared:
        return f"Removed {total} from {report.directory}"
    if report.pruned is not None:
        return f"Removed {format_size(report.pruned)} of {total} from {report.directory}"
    rows = [[name, counted(usage.files, "file"), format_size(usage.bytes)] for name, usage in report.sections.items()]
    return f"{report.directory}: {total}\n{table(rows, '  ')}"
