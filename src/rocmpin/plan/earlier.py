"""Start from the lock that is about to be replaced: it lends its pins and its target."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.index.pipconfig import PipConfig
from rocmpin.lockfiles.document import Selection
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.reader import header_of, read_document
from rocmpin.model import Distribution, Report, normalize
from rocmpin.plan.config import suggestion
from rocmpin.plan.differences import Pins
from rocmpin.plan.indexes import catalog_for
from rocmpin.plan.inputs import InputFiles, Inputs, nothing_asked_for
from rocmpin.plan.locked import pinned_version
from rocmpin.plan.projects import with_projects
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress
from rocmpin.target import Target

_OUTLAST_THE_ROCM = ("gfx", "python", "glibc")


def inputs_for_a_lock(
    wanted: Wanted, settings: Settings | None, progress: Progress, earlier: TextFile | None
) -> tuple[Inputs, dict[str, Distribution]]:
    """With the pins to keep."""
    files = InputFiles(wanted, settings, earlier=_header_to_keep(earlier, settings))
    if wanted.is_empty:
        raise nothing_asked_for()
    pip = PipConfig.load()
    target = TargetFinder(files.config, progress).for_a_file()
    try:
        pins = {} if wanted.upgrade else pins_in(earlier, target)
    except InputError as error:
        error.hint = "its pins would be lost; pass --upgrade to write over it"
        raise
    return with_projects(files.parse(target, pip), pins, partial(catalog_for, progress=progress)), pins


def _header_to_keep(earlier: TextFile | None, settings: Settings | None) -> Header | None:
    """Its waivers were for one ROCm, so naming a ROCm drops them."""
    header = header_of(earlier) if earlier else None
    if header and settings and settings.rocm:
        return replace(header, values={key: value for key, value in header.values.items() if key in _OUTLAST_THE_ROCM})
    return header


def pins_in(lock: TextFile | None, target: Target) -> dict[str, Distribution]:
    return {name: Distribution(name, version) for name, version in versions_in(lock, target).items() if version}


def versions_in(lock: TextFile | None, target: Target) -> Pins:
    if lock is None:
        return {}
    document = read_document(lock, Selection(target, python_is_given=False))
    entries = (*document.requirements, *document.constraints)
    return {entry.name: pinned_version(entry) for entry in entries}


def warn_of_idle_upgrades(wanted: Wanted, report: Report, earlier: TextFile | None, progress: Progress) -> None:
    """A mistyped `-P` would otherwise look like a package that is up to date."""
    known = {dist.name for dist in report.packages}
    if wanted.upgrade_packages and report.target and not wanted.upgrade:
        known.update(versions_in(earlier, report.target))
    for name in wanted.upgrade_packages:
        if normalize(name) not in known:
            hint = suggestion(normalize(name), sorted(known), most_listed=0)
            progress.warn(f"-P {name} does nothing, as no such package is in the lock{hint and '; '}{hint}")
