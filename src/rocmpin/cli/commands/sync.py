"""`rocmpin sync`."""

from __future__ import annotations

from argparse import Namespace

from rocmpin.api.installing import sync_lock
from rocmpin.cli.commands.common import settings_from
from rocmpin.cli.commands.install import conclude, probe_seconds
from rocmpin.cli.console import Console


def main(options: Namespace, console: Console) -> int:
    report = sync_lock(
        options.lock,
        settings_from(options),
        extras=options.extra or (),
        reinstall=options.reinstall,
        reinstall_packages=options.reinstall_package or (),
        dry_run=options.dry_run,
        bytecode=not options.no_compile,
        probe_seconds=probe_seconds(options, console),
        progress=console,
    )
    return conclude(report, options, console)
