"""The API of `lock` and `download`."""

from __future__ import annotations

from pathlib import Path

from rocmpin.model import Report
from rocmpin.plan.builds import BuildRefused, open_building_catalog
from rocmpin.plan.command import Invocation
from rocmpin.plan.default_project import ProjectUnclear, default_to_current_project
from rocmpin.plan.output import LockOutput
from rocmpin.plan.planner import make_planner
from rocmpin.plan.relock import (
    LockCommand,
    complete_command,
    implied_output,
    read_lock_inputs,
    warn_of_unknown_upgrades,
)
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.progress import Progress


def lock_requirements(
    wanted: Wanted,
    settings: Settings | None = None,
    *,
    output: Path | None = None,
    format: str | None = None,
    emit_mirror_urls: bool = False,
    check: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Resolve, and return the lock as the report's `text`; with `output`, write it there too.

    With nothing wanted, it repeats the command in the header of `output`, or takes the project in this directory.
    With `check`, nothing is written, and the verdict is an error if the file would change.
    Unless it is a refusal, the result is a `LockReport`.
    """
    progress = progress or Progress()
    output = output or implied_output(wanted, check=check)
    given = LockCommand(wanted, settings or Settings(), format, emit_mirror_urls)
    try:
        command = complete_command(given, output, progress, check=check)
    except ProjectUnclear as unclear:
        options = LockOutput(output, format, emit_mirror_urls=emit_mirror_urls).options()
        return _offer_ways(unclear, ["lock", *options], settings)
    destination = LockOutput(output, command.format, emit_mirror_urls=command.emit_mirror_urls)
    earlier = destination.earlier_lock(command.wanted, check=check)
    stated, pins = read_lock_inputs(command.wanted, command.settings, progress, earlier)
    if not check:
        destination.check_is_no_input(stated)
    invocation = Invocation("lock", lambda *_: destination.options())
    with open_building_catalog(stated, progress, earlier=pins) as catalog:
        planner = make_planner(stated, catalog, invocation, progress, preferred=pins, trust_locks=False)
        if isinstance(planner, Report):
            return planner
        report = destination.report(planner.inputs, catalog, planner.plan(), earlier, progress)
    warn_of_unknown_upgrades(wanted, report, earlier, progress)
    return destination.check(report, planner.inputs, earlier) if check else destination.write(report)


def download_wheelhouse(
    wanted: Wanted, folder: Path, settings: Settings | None = None, *, progress: Progress | None = None
) -> Report:
    """Fill a directory with the plan's wheels and its lock, for a machine with no network.

    With nothing wanted, it takes the project in this directory.
    Unless it is a refusal, the result is a `DownloadReport`.
    """
    from rocmpin.install.wheelhouse import Wheelhouse

    progress = progress or Progress()
    wheelhouse = Wheelhouse(folder)
    try:
        wanted = default_to_current_project(wanted, settings, progress)
    except ProjectUnclear as unclear:
        return _offer_ways(unclear, ["download", "-d", str(folder)], settings)
    stated, pins = read_lock_inputs(wanted, settings, progress, wheelhouse.earlier_lock())
    invocation = Invocation("download", lambda *_: ["-d", str(folder)])
    with open_building_catalog(stated, progress, earlier=pins) as catalog:
        planner = make_planner(stated, catalog, invocation, progress, preferred=pins)
        if isinstance(planner, Report):
            return planner
        try:
            return wheelhouse.fill(planner, catalog, progress)
        except BuildRefused as refused:
            return refused.report


def _offer_ways(unclear: ProjectUnclear, command: list[str], settings: Settings | None) -> Report:
    verb, *options = command

    def attempt(wanted: Wanted) -> Report:
        quiet, invocation = Progress(), Invocation(verb, lambda *_: options)
        stated, pins = read_lock_inputs(wanted, settings, quiet, None)
        with open_building_catalog(stated, quiet, earlier=pins) as catalog:
            planner = make_planner(stated, catalog, invocation, quiet, preferred=pins, trust_locks=False)
        return planner if isinstance(planner, Report) else Report(findings=planner.solution.findings)

    return unclear.report(command, settings, attempt)
