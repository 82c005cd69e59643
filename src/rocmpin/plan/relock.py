"""Locking again: what the lock that is being replaced lends to the new one, and how the two differ."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from rocmpin.errors import InputError, UsageError
from rocmpin.files import TextFile, read_text
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.reader import header_of, read_document
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import Distribution, Report, normalize
from rocmpin.network.pipconfig import PipConfig
from rocmpin.plan.command import found_from, repeated, settings_moved, wanted_moved
from rocmpin.plan.config import TargetFinder, suggestion, with_recorded
from rocmpin.plan.indexes import catalog_for
from rocmpin.plan.inputs import InputFiles, Inputs, default_to_current_project, nothing_asked_for
from rocmpin.plan.projects import with_projects
from rocmpin.plan.request import pinned_version
from rocmpin.plan.settings import RECORDED, RecordedCommand, Settings, Wanted, as_words, recorded_command
from rocmpin.progress import Progress
from rocmpin.target import Target
from rocmpin.text import join_words

# What `lock` is to do, given what it was told now and what the lock that it replaces records.


_USUAL_LOCKS = ("requirements*.txt", "*.lock", "*lock*.txt", "pylock*.toml", "*lock*.json")


class LockCommand(NamedTuple):
    wanted: Wanted
    settings: Settings
    format: str | None
    emit_mirror_urls: bool


def implied_output(wanted: Wanted, *, check: bool) -> Path | None:
    """The lock that `-P` and `--check` mean when they come with no requirements and no `-o`."""
    means_a_lock = wanted.is_empty and (check or wanted.upgrade_packages)
    lock = _lock_in_this_directory() if means_a_lock else None
    if check and lock is None:
        raise UsageError("there is no lock to check", hint="name it with -o")
    return lock


def _lock_in_this_directory() -> Path | None:
    paths = sorted({path for pattern in _USUAL_LOCKS for path in Path().glob(pattern) if path.is_file()})
    locks = [path for path in paths if _is_our_lock(path)]
    if len(locks) > 1:
        raise UsageError(f"this directory has several locks: {join_words(locks)}", hint="name one with -o")
    return locks[0] if locks else None


def _is_our_lock(path: Path) -> bool:
    try:
        header = header_of(read_text(path))
    except InputError:
        return False
    return header is not None and header.kind == "lock"


def completed(given: LockCommand, output: Path | None, progress: Progress, *, check: bool) -> LockCommand:
    """With the gaps filled from the header of `output`, or else from the project in this directory."""
    if output and output.is_file():
        file = read_text(output)
        if header := header_of(file):
            return _from_header(given, header, file, progress, check=check)
    return given._replace(wanted=default_to_current_project(given.wanted, progress, to_lock=True))


def _from_header(given: LockCommand, header: Header, file: TextFile, progress: Progress, *, check: bool) -> LockCommand:
    recorded = _lock_command(header, Path(file.name).parent)
    if recorded is None:
        if given.wanted.is_empty:
            raise InputError("its header has no `rocmpin lock` command", file.name, hint="name what to lock")
        return given
    if given.wanted.is_empty:
        return _repeated(given, recorded, header, file, progress)
    if check:
        given = given._replace(format=_format_to_keep(given, recorded))
    return _with_earlier_choices(given, recorded, file, progress)


def _lock_command(header: Header, directory: Path) -> RecordedCommand | None:
    """With its paths as seen from the working directory."""
    recorded = recorded_command(header)
    if recorded is None or recorded.verb != "lock":
        return None
    move = found_from(directory)
    wanted, settings = wanted_moved(recorded.wanted, move), settings_moved(recorded.settings, move)
    return recorded._replace(wanted=wanted, settings=settings)


def _repeated(
    given: LockCommand, recorded: RecordedCommand, header: Header, file: TextFile, progress: Progress
) -> LockCommand:
    earlier = recorded.wanted
    if "-" in (*earlier.files, *earlier.constraint_files):
        raise InputError("was made from standard input", file.name, hint="name what to lock")
    wanted = replace(
        given.wanted,
        requirements=earlier.requirements,
        files=earlier.files,
        constraint_files=list(dict.fromkeys([*earlier.constraint_files, *map(str, given.wanted.constraint_files)])),
        extras=list(dict.fromkeys([*earlier.extras, *given.wanted.extras])),
    )
    settings = with_recorded(given.settings, recorded.settings)
    if settings.rocm == header.values.get("rocm"):
        settings = replace(settings, rocm=None)  # only another ROCm drops the waivers
    asked = " ".join([*wanted.requirements, *repeated("-r", wanted.files)])
    options = shlex.join(as_words(settings, RECORDED))
    progress.say(f"Repeating the command in {file.name}: {asked} {options}".rstrip())
    emit_mirror_urls = given.emit_mirror_urls or recorded.emit_mirror_urls
    return LockCommand(wanted, settings, _format_to_keep(given, recorded), emit_mirror_urls)


def _format_to_keep(given: LockCommand, recorded: RecordedCommand) -> str | None:
    """Here `--format json` asks for the report, and is no reason to turn the file into one."""
    return recorded.format if given.format in (None, "json") else given.format


def _with_earlier_choices(
    given: LockCommand, recorded: RecordedCommand, file: TextFile, progress: Progress
) -> LockCommand:
    """A command that states both its requirements and its ROCm is whole, which is how a choice is taken back."""
    settings = with_recorded(given.settings, recorded.settings)
    unsaid = [one for one in RECORDED if getattr(settings, one.name) != getattr(given.settings, one.name)]
    options = shlex.join(as_words(recorded.settings, unsaid))
    if not options:
        return given
    if given.settings.rocm and not given.wanted.upgrade_packages:
        progress.say(f"{file.name} was made with {options}, which this command replaces")
        return given
    progress.say(f"Keeping what {file.name} was made with: {options}")
    return given._replace(settings=settings)


# Start from the lock that is about to be replaced: it lends its pins and its target.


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


# How a new lock's pins differ from those of the one before.


Pins = Mapping[str, Version | None]
"""A directory or a checkout has no version in a lock."""


class Moved(NamedTuple):
    name: str
    old: Version
    new: Version


class Differences(NamedTuple):
    added: Pins
    dropped: Pins
    moved: Sequence[Moved]

    @classmethod
    def between(cls, earlier: Pins, dists: Sequence[Distribution]) -> Differences:
        now = {dist.name: dist.version for dist in dists}
        moved = []
        for name, new in now.items():
            old = earlier.get(name)
            if old and new and old != new:
                moved.append(Moved(name, old, new))
        added = {name: version for name, version in now.items() if name not in earlier}
        dropped = {name: version for name, version in earlier.items() if name not in now}
        return cls(added, dropped, moved)

    @property
    def names(self) -> list[str]:
        return sorted([*self.added, *self.dropped, *(pin.name for pin in self.moved)])

    def to_json(self) -> dict[str, Any]:
        return {
            "added": _listed(self.added),
            "dropped": _listed(self.dropped),
            "moved": [{"name": pin.name, "from": str(pin.old), "to": str(pin.new)} for pin in self.moved],
        }


def _listed(pins: Pins) -> list[dict[str, str | None]]:
    return [{"name": name, "version": str(version) if version else None} for name, version in pins.items()]
