"""Take the project in the working directory when a command names nothing, or offer a command for each way to."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import RocmpinError, UsageError
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.matrix import Matrix
from rocmpin.model import Caveat, Location, Report, Requirement, Severity, normalize
from rocmpin.network.pipconfig import PipConfig
from rocmpin.plan.command import as_arguments, repeated
from rocmpin.plan.config import Config
from rocmpin.plan.inputs import InputFiles
from rocmpin.plan.needs import imported_packages, needs_without_a_file
from rocmpin.plan.settings import SETTINGS, Settings, Wanted, as_flags, editable
from rocmpin.progress import Progress
from rocmpin.project.layout import PYPROJECT, Choice, ProjectDirectory, find_choices
from rocmpin.reasons.projects import warns_of_a_lacking_name
from rocmpin.rules import finding_for
from rocmpin.target import Release, Target
from rocmpin.text import join_first, join_words, with_verb
from rocmpin.urls import without_secrets

_MOST_TRIED = 4
_A_FREEZE = 3
"""A list is taken for a freeze if it has this many times the packages that the code imports."""
_PIN = re.compile(r"(?P<name>\w[\w.-]*)(?:\[.*\])? *[=<>~]")


class ProjectUnclear(Exception):
    """Nothing was named, and the directory's files do not settle what is meant."""

    def __init__(
        self, message: str, ways: Sequence[Wanted], location: Location | None = None, caveats: Sequence[Caveat] = ()
    ) -> None:
        """`caveats` hold for every one of the `ways`."""
        self._message, self._ways, self._location, self._caveats = message, ways, location, tuple(caveats)

    def report(self, command: Sequence[str], settings: Settings | None, attempt: Callable[[Wanted], Report]) -> Report:
        """Return the refusal, with a command for each way that resolves, or for the nearest thing to it.

        `command` is the verb with its own options, and `attempt` runs it without changing anything.
        """
        offered: dict[str, tuple[Caveat, ...]] = {}
        untried = []
        for position, wanted in enumerate(self._ways):
            typed = _as_command(command, wanted, settings)
            report = _attempted(attempt, wanted) if position < _MOST_TRIED else None
            if report and (nearest := _nearest(typed, report)):
                moved = _moved_pins(wanted, nearest.command, "the guide's")
                offered[nearest.command] = (*self._caveats, *nearest.caveats, *moved)
            else:
                untried.append(f"`{typed}` {'is refused, and says why' if report else 'may be what you want'}")
        caveats = {command: its_own for command, its_own in offered.items() if its_own}
        finding = finding_for(Config(settings).matrix, "project-unclear", self._message, location=self._location)
        return Report(
            findings=(finding,),
            refusal="nothing was asked for, and this directory's files do not settle what to take",
            alternatives=tuple(sorted(offered, key=caveats.__contains__)),
            hints=tuple(untried),
            caveats=caveats,
        )


class _Offer(NamedTuple):
    command: str
    caveats: Sequence[Caveat]


def _nearest(command: str, report: Report) -> _Offer | None:
    """Return a command that was tried if it resolves, and otherwise the first that its refusal offers."""
    if not report.refusal:
        return _Offer(command, _known_faults(report))
    return next((_Offer(other, report.caveats.get(other, ())) for other in report.alternatives), None)


def _known_faults(report: Report) -> list[Caveat]:
    """Return a caveat for each warning of a command that resolves, where code and framework do not go together."""
    from rocmpin.resolve.suggest.outgrown import is_a_fault

    warnings = [finding for finding in report.findings if finding.severity is Severity.WARNING]
    faults = [finding for finding in warnings if is_a_fault(finding) or warns_of_a_lacking_name(finding)]
    return [Caveat("outgrows-library", fault.packages, fault.message) for fault in faults]


def _moved_pins(wanted: Wanted, command: str, whose: str) -> Iterator[Caveat]:
    """Yield a caveat if a command lacks some of a project's pins. The user did not type them, and would not notice."""
    pins = filter(None, map(_PIN.match, wanted.requirements))
    if moved := [pin for pin in pins if f" {THIS_SYSTEM.join([pin.string])} " not in f"{command} "]:
        names, texts = tuple(normalize(pin["name"]) for pin in moved), join_words(pin.string for pin in moved)
        yield Caveat("moves-pins", names, f"does not keep {whose} {texts}")


def with_offer_of_imports_alone(
    refusal: Report,
    wanted: Wanted,
    command: Sequence[str],
    settings: Settings | None,
    attempt: Callable[[Wanted], Report],
) -> Report:
    """Add to the refusal of a project's freeze a command for only what the code imports, if no other is likely to run.

    A freeze has all that its author ever installed, and the packages that cannot be had are seldom the project's.
    """
    if not (refusal.refusal and refusal.target) or len(wanted.files) != 1 or _first_offer_may_run(refusal):
        return refusal
    matrix = Config(settings).matrix
    listed = _lines_that_can_be_typed(matrix, InputFiles(wanted, settings), refusal.target)
    imported = imported_packages(matrix, refusal.target)
    if not imported or len(listed) < _A_FREEZE * len(imported):
        return refusal
    way = replace(wanted, requirements=[*wanted.requirements, *imported.values()], files=())
    try:
        nearest = _nearest(_as_command(command, way, settings), attempt(way))
    except RocmpinError:
        return refusal
    if nearest is None:
        return refusal
    left_out = tuple(line.name for line in listed if line.name not in imported)
    message = f"leaves out the {len(left_out)} packages of {wanted.files[0]} that the code does not import"
    caveats = (Caveat("loses-package", left_out, message), *nearest.caveats, *_moved_pins(way, nearest.command, "its"))
    alternatives = (nearest.command, *refusal.alternatives[:2])
    return replace(refusal, alternatives=alternatives, caveats={**refusal.caveats, nearest.command: caveats})


def _first_offer_may_run(refusal: Report) -> bool:
    if not refusal.alternatives:
        return False
    kinds = {caveat.kind for caveat in refusal.caveats.get(refusal.alternatives[0], ())}
    return kinds.isdisjoint(["may-not-compile", "lacks-import"])


def _lines_that_can_be_typed(matrix: Matrix, files: InputFiles, target: Target) -> Sequence[Requirement]:
    """Return the lines of the one file, or none if a command without it would lose its hashes or a private index."""
    from rocmpin.project.guide import names_own_index

    document = files.parse(target, PipConfig.load()).requirements[-1]
    indexes = [document.index_url, *document.extra_index_urls, *document.find_links]
    lines = document.requirements
    return () if any(line.hashes or names_own_index(matrix, line.name, indexes) for line in lines) else lines


class PackageListsNothing(Exception):
    """The build of the project that was taken has stated no dependencies, and there is a file that does."""


def with_spare_files(wanted: Wanted, progress: Progress) -> Wanted:
    """Return what to ask for after `PackageListsNothing`, and say so."""
    files = THIS_SYSTEM.join(repeated("-r", wanted.spare_files))
    progress.say(f"The project's build states no dependencies, so taking {files} too")
    return replace(wanted, files=wanted.spare_files, spare_files=())


def command_without_build(
    directory: Path,
    wanted: Wanted,
    command: Sequence[str],
    settings: Settings | None,
    attempt: Callable[[Wanted], Report],
) -> str | None:
    """Say which command resolves, and installs what the project in a directory needs without building it."""
    others = [text for text in wanted.requirements if not _names_directory(text, directory)]
    if len(others) == len(wanted.requirements):
        return None  # it is a dependency that has failed
    file = ProjectDirectory(Path(os.path.relpath(directory))).list_without_package
    if file is None:
        return None
    way = replace(wanted, requirements=others, files=wanted.files or [str(file)], extras=(), spare_files=())
    report = _attempted(attempt, way)
    if report and (frameworks := _missing_frameworks(Config(settings).matrix, report)):
        way = replace(way, requirements=[*others, *frameworks])
        report = _attempted(attempt, way)
    if report is None or (report.refusal and not report.alternatives):
        return None
    offer = report.alternatives[0] if report.refusal else _as_command(command, way, settings)
    runs = "may not run, even" if offer in report.caveats else "then runs"
    return f"`{offer}` installs what the project lists, and its code {runs} with PYTHONPATH=."


def way_round_sdist(
    name: str, wanted: Wanted, command: Sequence[str], settings: Settings, attempt: Callable[..., Report]
) -> str | None:
    """Say which command resolves and does not build this sdist: with another release's wheel, or else without it."""
    if name in map(normalize, wanted.requirements) or ":all:" in (settings.allow_sdist or ()):
        return None  # it is the very thing that was asked for, or would be built again
    unbuilt = replace(settings, allow_sdist=[other for other in settings.allow_sdist or () if normalize(other) != name])
    moved = replace(unbuilt, override=[*(settings.override or ()), name])
    for way in (moved, replace(unbuilt, without=[*(settings.without or ()), name])):
        with contextlib.suppress(RocmpinError):
            if not (report := attempt(wanted, settings=way)).refusal:
                taken = next((dist for dist in report.packages if dist.name == name), None)
                outcome = f"takes {taken} instead, which has a wheel" if taken else f"installs all but {name}"
                return f"`{_as_command(command, wanted, way)}` {outcome}, and the code may not run with that"
    return None


def _names_directory(text: str, directory: Path) -> bool:
    path = text.removeprefix(editable("")).partition("[")[0]
    return os.path.realpath(path) == os.path.realpath(directory)


def _missing_frameworks(matrix: Matrix, report: Report) -> list[str]:
    missing = (name for finding in report.findings if finding.rule == "framework-missing" for name in finding.packages)
    return list(filter(matrix.has_fixed_source, missing))


def _as_command(command: Sequence[str], wanted: Wanted, settings: Settings | None) -> str:
    verb, *options = command
    flags = as_flags(settings or Settings(), SETTINGS.values())
    return without_secrets(THIS_SYSTEM.join(["rocmpin", verb, *_as_words(wanted), *flags, *options]))


def _attempted(attempt: Callable[[Wanted], Report], wanted: Wanted) -> Report | None:
    """Return what a way comes to, or None if that fails or would run code that nobody has asked for."""
    try:
        target = Target(Release(sys.version_info[:3]), system=THIS_SYSTEM)
        inputs = InputFiles(wanted, None).parse(target, PipConfig.load())
        has_trees = any(
            document.unpinnable or document.is_dynamic or any(line.tree for line in document.requirements)
            for document in inputs.requirements
        )
        return None if has_trees else attempt(wanted)
    except RocmpinError:
        return None


def default_to_current_project(
    wanted: Wanted, settings: Settings | None, progress: Progress, *, to_lock: bool = False
) -> Wanted:
    """Return `wanted` if it names anything. Otherwise add the project in the working directory, and say so.

    Raises `ProjectUnclear` if there are several ways to take it, or only its guide says what it needs.
    """
    if not wanted.is_empty:
        return wanted
    choices = find_choices(Path(), to_lock=to_lock)
    if not choices:
        raise _with_no_file(wanted, Config(settings).matrix) or _no_project()
    ways = [_with_choice(wanted, choice) for choice in choices]
    if len(ways) > 1:
        names = join_first(path for choice in choices for path in choice.files or [choice.package])
        raise ProjectUnclear(f"{names} may each be what the project needs", ways)
    (choice,), (wanted,) = choices, ways
    progress.say(f"Taking the project in this directory: {THIS_SYSTEM.join(_as_words(replace(wanted, extras=())))}")
    if unread := _passed_over(choice):
        progress.say(f"{with_verb(join_first(unread), 'is')} not read; to take a file, name it with -r")
    return wanted


def _passed_over(choice: Choice) -> list[Path]:
    """Return the lists and the locks beside those that are taken."""
    file = choice.files[0] if choice.files else Path(choice.package or "", PYPROJECT)
    project = ProjectDirectory(Path() if file.parent.name == "requirements" else file.parent)
    other_locks = [lock for lock in project.locks_of(file.name)[1:] if lock != file]
    return [*project.passed_over(choice.files), *other_locks]


def _with_choice(wanted: Wanted, choice: Choice) -> Wanted:
    """Ask for a project's files, and for its package as an editable.

    An extra is part of the package's metadata. A group is only in its pyproject.toml, so it stays an option.
    """
    files = list(map(str, choice.files))
    if choice.package is None:
        return replace(wanted, files=files)
    directory = os.path.join(".", choice.package) if choice.package.name else "."
    if not ProjectDirectory(choice.package).groups.isdisjoint(map(normalize, wanted.extras)):
        return replace(wanted, requirements=[editable(directory)])  # with a file, the option would be for that
    extras = f"[{','.join(wanted.extras)}]" if wanted.extras else ""
    spare = list(map(str, choice.spare_files))
    return replace(wanted, requirements=[editable(directory + extras)], files=files, extras=(), spare_files=spare)


def _as_words(wanted: Wanted) -> list[str]:
    return [
        *(word for text in wanted.requirements for word in as_arguments(text)),
        *repeated("-r", wanted.files),
        *repeated("--extra", wanted.extras),
        *repeated("-c", wanted.constraint_files),
    ]


def _with_no_file(wanted: Wanted, matrix: Matrix) -> ProjectUnclear | None:
    """Offer a command that names what the project needs."""
    typed, to_add, places, optional = needs_without_a_file(matrix)
    if not typed and not to_add:
        return None
    record = join_first(places) or "its code"
    message = f"it has no dependency file, and only {with_verb(record, 'says')} what to install"
    lacking = Caveat("loses-package", tuple(to_add), f"may lack {join_first(to_add)}, which the project needs too")
    choices = dict.fromkeys(tuple(typed[name] for name in typed if name not in less) for less in (optional, set()))
    ways = [replace(wanted, requirements=list(choice)) for choice in choices if choice]
    return ProjectUnclear(message, ways, places[0] if places else None, [lacking] if to_add else [])


def _no_project() -> UsageError:
    return UsageError(
        "nothing was asked for, and this directory has no project: no setup.py, pyproject.toml with dependencies, "
        "requirements file or environment.yml",
        hint="name requirements, a file of them with -r, or a directory with -e",
    )
