"""`lock` and `download`."""

from __future__ import annotations

from pathlib import Path

from rocmpin.model import Report
from rocmpin.plan.earlier import request_for_a_lock
from rocmpin.plan.here import or_this_project
from rocmpin.plan.indexes import catalog_for
from rocmpin.plan.locked import with_locks
from rocmpin.plan.output import LockOutput
from rocmpin.plan.planner import Planner
from rocmpin.plan.refusal import report_refusal
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.progress import Progress
from rocmpin.resolve.resolver import resolve


def lock_requirements(
    wanted: Wanted,
    settings: Settings | None = None,
    *,
    output: Path | None = None,
    format: str | None = None,
    emit_mirror_urls: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Resolve, and give the lock as the report's `text`; with `output`, write it there too.

    Unless it is a refusal, the result is a `LockReport`.
    """
    progress = progress or Progress()
    wanted = or_this_project(wanted, progress, to_lock=True)
    destination = LockOutput(output, format, emit_mirror_urls=emit_mirror_urls)
    inputs, request = request_for_a_lock(wanted, settings, progress, destination.earlier_lock(wanted))
    with catalog_for(inputs, progress) as catalog:
        solution = resolve(inputs.matrix, catalog, request)
        if solution.refused:
            options = destination.options()
            return report_refusal(
                inputs, catalog, request, solution.findings, verb="lock", options_for=lambda _: options
            )
        plan = Planner(inputs.matrix, catalog, request, solution).plan()
        return destination.write(inputs, catalog, plan, progress)


def download_wheelhouse(
    wanted: Wanted, folder: Path, settings: Settings | None = None, *, progress: Progress | None = None
) -> Report:
    """Fill a folder with the plan's wheels and its lock, for a machine with no network.

    Unless it is a refusal, the result is a `DownloadReport`.
    """
    from rocmpin.install.wheelhouse import Wheelhouse

    progress = progress or Progress()
    wheelhouse = Wheelhouse(folder)
    inputs, request = request_for_a_lock(wanted, settings, progress, wheelhouse.earlier_lock())
    with catalog_for(inputs, progress) as catalog:
        request = with_locks(inputs, request, catalog)
        solution = resolve(inputs.matrix, catalog, request)
        if solution.refused:
            options = ["-d", str(folder)]
            return report_refusal(
                inputs, catalog, request, solution.findings, verb="download", options_for=lambda _: options
            )
        plan = Planner(inputs.matrix, catalog, request, solution).plan()
        return wheelhouse.fill(inputs, catalog, plan, progress)
