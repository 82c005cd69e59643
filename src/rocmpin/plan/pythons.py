"""Which Python the projects and files of a request ask for, and which others would do in its place."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.errors import InputError, UsageError
from rocmpin.files import read_text
from rocmpin.lockfiles.document import StatedPython
from rocmpin.model import Location, Requirement, TreeKind
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.projects import last_commit_of
from rocmpin.plan.request import build_request
from rocmpin.progress import Progress
from rocmpin.resolve.no_system_rocm import releases_without_system_rocm
from rocmpin.resolve.project_age import day_of_python
from rocmpin.resolve.sets import SetFinder
from rocmpin.target import PYTHONS, Release, Target
from rocmpin.text import join_words
from rocmpin.urls import is_url, local_path

_LATE_PATCH = 99
_UNTIL_IN_USE = datetime.timedelta(days=180)
"""How long it takes until the frameworks have wheels for a new Python, and people move to it."""
_OLDEST_INFERRED = Release((3, 9))
"""Few ROCm builds are for an older one."""
_NAMEABLE = [Release((3, minor)) for minor in range(PYTHONS[-1][1] + 10)]
"""The series that a project may prefer, of which some are too old and some too new to install for."""


class ProjectPython:
    """All that the inputs say of Python. A requirement rules Pythons out, and a preference puts the rest in order."""

    def __init__(self, inputs: Inputs, progress: Progress, *, for_a_new_venv: bool = False) -> None:
        """Gather the statements. The inputs need only be parsed, so that no project's code has run yet.

        Only `for_a_new_venv` is a preference inferred. A lock is for the Python that its user has.
        """
        stated, bounds = list(_statements(inputs, progress)), list(_bounds_around_files(inputs))
        if for_a_new_venv and all(statement.is_required for statement in stated):
            stated += _inferred_preference(inputs, [*stated, *bounds])
        stated = list(dict.fromkeys([*stated, *bounds]))
        self.required = [statement for statement in stated if statement.is_required]
        self.preferences = [statement for statement in stated if not statement.is_required]
        self.free_threaded = any(preference.free_threaded for preference in self.preferences)

    @property
    def is_stated(self) -> bool:
        return bool(self.required or self.preferences)

    def accepts(self, python: Release) -> bool:
        """Whether this very release meets every requirement."""
        return self.requirement_against(python) is None

    def allows(self, series: Release) -> bool:
        """Whether some release of the series does."""
        return bool(self._releases_in(series))

    def requirement_against(self, python: Release) -> StatedPython | None:
        return next((required for required in self.required if not _meets(python, required)), None)

    def preference_against(self, python: Release) -> StatedPython | None:
        """Return the first preference that is for another series."""
        return next((preference for preference in self.preferences if not _admits(preference, python.series)), None)

    def in_order(self, default: Release) -> list[Release]:
        """Return the series that the requirements allow, the likeliest to run the project first.

        That is the preferred one and then its neighbours, since pins have wheels for the Pythons of their time. Among
        equals it is the nearest to the `default`. Raises `UsageError` if there is none.
        """
        every = sorted({*PYTHONS, default.series})
        allowed = list(filter(self.allows, every))
        if not allowed:
            limit = f"rocmpin works for {PYTHONS[0]} to {every[-1]}"
            hint = f"{limit}; to take one of those all the same, pass --python-version"
            raise UsageError(f"no Python will do: {self.describe_requirements()}", hint=hint)

        wishes = [[series for series in _NAMEABLE if _admits(preference, series)] for preference in self.preferences]

        def rank(series: Release) -> tuple[object, ...]:
            distances = [self._distance(preferred, series) for preferred in wishes]
            # `<=3.11` allows 3.11.0, which hardly anybody has.
            is_early_only = not self.accepts(Release((*series, _LATE_PATCH)))
            return distances, is_early_only, abs(series[1] - default[1]), -series[1]

        return sorted(allowed, key=rank)

    def _distance(self, preferred: Sequence[Release], series: Release) -> tuple[bool, int, bool]:
        """Return a sort key for how far a series is from those preferred. Of two equally near, the newer goes first."""
        nearest = min(preferred, key=lambda other: abs(other[1] - series[1]), default=_NAMEABLE[0])  # Python 2 has none
        is_older = series < nearest
        # An older Python may lack syntax that the code uses, which would show only after the install.
        return is_older and not self.required, abs(series[1] - nearest[1]), is_older

    def _releases_in(self, series: Release) -> list[Release]:
        return list(filter(self.accepts, _telling_releases(series, self.required)))

    def oldest_in(self, series: Release) -> Release:
        """Return the Python to resolve for: an allowed series, with a patch number only if a requirement needs one."""
        return series if self.accepts(series) else self._releases_in(series)[0]

    def newest_in(self, series: Release) -> Release:
        """Return the Python to get: the series, with a patch number only if a requirement rules out its latest."""
        newest = max(self._releases_in(series), default=series)
        return series if newest[2:] == (_LATE_PATCH,) else newest

    def describe_requirements(self) -> str:
        return join_words(self.required)

    def why(self, taken: Release, default: Release, lacking_sets: Sequence[Release]) -> str | None:
        """Return why a Python was taken, or None if it is the default and the project has no other wish.

        `lacking_sets` are the series that were passed over because a framework has no set on them.
        """
        if unmet := self.preference_against(taken):
            return f"{unmet}, but {self._obstacle(unmet, lacking_sets)}"
        if lacking_sets:
            return f"the ROCm builds that are needed lack wheels for {join_words(sorted(lacking_sets))}"
        if reason := self.preference_against(default) or self.requirement_against(default):
            return str(reason)
        return None

    def _obstacle(self, preference: StatedPython, lacking_sets: Sequence[Release]) -> str:
        preferred = [series for series in PYTHONS if _admits(preference, series)]
        if not preferred:
            return f"rocmpin works for {PYTHONS[0]} to {PYTHONS[-1]}"
        if not any(map(self.allows, preferred)):
            return self.describe_requirements()
        if set(preferred).intersection(lacking_sets):
            return "the ROCm builds that are needed lack wheels for that"
        earlier = self.preferences[: self.preferences.index(preference)]
        if rivals := [other for other in earlier if not any(_admits(other, series) for series in preferred)]:
            return str(rivals[0])
        return "this machine has none"


def _meets(python: Release, statement: StatedPython) -> bool:
    return any(map(Target(python).accepts, statement.ranges))


def _admits(statement: StatedPython, series: Release) -> bool:
    """Whether any release of the series meets the statement, so that 3.8.5 stands for 3.8."""
    return any(_meets(python, statement) for python in _telling_releases(series, [statement]))


def _telling_releases(series: Release, statements: Iterable[StatedPython]) -> list[Release]:
    """Return a series' first release, a late one, and those around each patch number that the statements name."""
    text = " ".join(specifier for statement in statements for specifier in statement.ranges)
    named = map(int, re.findall(rf"\b{series[0]}\.{series[1]}\.([0-9]{{1,2}})\b", text))
    patches = {0, _LATE_PATCH, *(max(patch + step, 0) for patch in named for step in (-1, 0, 1))}
    return [Release((*series, patch)) for patch in sorted(patches)]


# Gathering the statements


def _statements(inputs: Inputs, progress: Progress) -> Iterator[StatedPython]:
    """Yield what the files say, then the directories that they name, and then what lies beside either."""
    for document in inputs.requirements:
        yield from document.python
    projects, files = _projects_in(inputs), _local_files(inputs)
    if not projects and not files:
        return
    from rocmpin.lockfiles.pythons import required_in_directory

    for line in projects:
        yield from required_in_directory(_directory_of(line))
    # A file may name another's project, such as a vendored library, whose author's choice says nothing.
    typed = [_directory_of(line) for line in projects if line.location is None]
    yield from _in_version_files([*typed, *(file.parent for file in files)], progress)


def _bounds_around_files(inputs: Inputs) -> Iterator[StatedPython]:
    """Yield what the project around a requirements.txt requires. That is not being installed, so it only guides."""
    files = [file for file in _local_files(inputs) if file.name != "pyproject.toml"]
    if not files:
        return
    from rocmpin.lockfiles.pythons import required_in_directory

    for file in files:
        yield from (required._replace(is_required=False) for required in required_in_directory(file.parent))


def _inferred_preference(inputs: Inputs, required: Sequence[StatedPython]) -> list[StatedPython]:
    """Return the Python of the project's guide, or else that of its time if that is older than the default.

    Its pins and the libraries of its day have wheels for that one, and may not even be imported on a later one.
    """
    from rocmpin.project.guide import python_in_guides

    inputs = inputs._replace(last_commit=last_commit_of(inputs))
    found = [python for directory in inputs.code_directories[:1] for python in python_in_guides(directory)]
    if not found and (written := inputs.last_commit):
        in_use = [python for python in PYTHONS if day_of_python(python) + _UNTIL_IN_USE <= written]
        if (series := max([_OLDEST_INFERRED, *in_use])) < inputs.target.python.series:
            found = [StatedPython((f"=={series}.*",), Location("the last commit"), written=written)]
    # Neither is worth a word where the project's own requirement says otherwise.
    allowed = [series for series in PYTHONS if all(_admits(statement, series) for statement in required)]
    return [preference for preference in found if any(_admits(preference, series) for series in allowed)]


def _projects_in(inputs: Inputs) -> list[Requirement]:
    unnamed = [unnamed.requirement for document in inputs.requirements for unnamed in document.unpinnable]
    command_line = inputs.requirements[0]
    return [line for line in (*command_line.requirements, *unnamed) if _is_a_directory_to_install(line, inputs)]


def _local_files(inputs: Inputs) -> list[Path]:
    names = [name for name in map(str, inputs.wanted.files) if name != "-"]
    return list(filter(None, (local_path(name) if is_url(name) else Path(name) for name in names)))


def _in_version_files(directories: Iterable[Path], progress: Progress) -> Iterator[StatedPython]:
    from rocmpin.lockfiles.pythons import find_version_file, read_version_file

    for path in dict.fromkeys(filter(None, map(find_version_file, directories))):
        try:
            yield from read_version_file(read_text(path))
        except InputError as error:
            progress.warn(f"{error}, so the file is passed over")


def _is_a_directory_to_install(line: Requirement, inputs: Inputs) -> bool:
    is_local = line.tree is not None and line.tree.kind is not TreeKind.CHECKOUT
    return is_local and line.applies(inputs.target) and line.name not in inputs.config.waivers.without


def _directory_of(line: Requirement) -> Path:
    assert line.tree
    return Path(os.path.relpath(Path(local_path(line.tree.base_url) or "", line.tree.subdirectory or "")))


# Choosing


def has_whole_sets(inputs: Inputs, *, of_any_release: bool = False) -> bool:
    """Whether the matrix has a set on the inputs' Python for each framework that the request is sure to reach.

    If it names none, those count that the code imports: a library brings them, or the user is about to add them.
    """
    matrix, request = inputs.matrix, build_request(inputs, earlier={})
    if not request.sure_families(matrix):
        request = replace(request, requirements=(*request.requirements, *_frameworks_imported(inputs)))
    families = request.sure_families(matrix)
    if of_any_release:
        request = request.overriding(matrix, [Requirement(family.lead) for family in families])
    if inputs.target.rocm is None:
        return not inputs.target.gfx or bool(releases_without_system_rocm(matrix, request, families))
    sets = (SetFinder(matrix, request, family).best() for family in families)
    # A Python that has no Triton escapes a refusal of that Triton, which is for the user to choose.
    return all(best and not best.lacks_triton for best in sets)


def _frameworks_imported(inputs: Inputs) -> Iterator[Requirement]:
    for directory in inputs.project_directories:
        from rocmpin.project.code import ProjectCode  # a command that names no project starts sooner without

        code = ProjectCode(inputs.matrix, directory)
        for name, place in code.framework_imports().items():
            if inputs.matrix.has_fixed_source(name) and not code.is_side_script(place.file):
                yield Requirement(name)


def until_whole_sets(candidates: Iterable[Inputs]) -> list[Inputs]:
    """Return the inputs on each Python in turn, as far as the one to take.

    That is the first with the sets. Failing that, it is the first with other releases of them, so that the resolver can
    offer those, or else the very first, so that it can say why.
    """
    tried = []
    for inputs in candidates:
        tried.append(inputs)
        if has_whole_sets(inputs):
            return tried
    places = (place for place, inputs in enumerate(tried) if has_whole_sets(inputs, of_any_release=True))
    return tried[: next(places, 0) + 1]


def read_on_project_python(
    project: ProjectPython, default: Target, read: Callable[[Target], Inputs], progress: Progress
) -> Inputs:
    """Read the inputs of a lock for the project's Python, which need not be on this machine."""

    def read_on(series: Release) -> Inputs:
        is_default = series == default.python.series and project.accepts(default.python)
        target = default if is_default else default.with_python(project.oldest_in(series))
        is_free_threaded = project.free_threaded and not project.preference_against(series)
        return read(replace(target, free_threaded=True) if is_free_threaded else target)

    *passed_over, taken = until_whole_sets(map(read_on, project.in_order(default.python)))
    lacking_sets = [inputs.target.python.series for inputs in passed_over]
    if reason := project.why(taken.target.python, default.python, lacking_sets):
        progress.say(f"Taking Python {taken.target.python_label}: {reason}")
    return taken._replace(python_follows_builds=bool(passed_over))
