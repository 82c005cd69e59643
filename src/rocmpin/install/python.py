"""The Python of an install: choose one for a new venv, and hold an existing environment's against the project."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.errors import InstallError, NetworkError, UsageError
from rocmpin.host.installed import Installed
from rocmpin.host.interpreter import Interpreter, describe_interpreter
from rocmpin.index.catalog import IndexCatalog
from rocmpin.model import Report
from rocmpin.network.pipconfig import PipConfig
from rocmpin.plan.command import CommandWriter, Invocation
from rocmpin.plan.config import TargetFinder, parse_python
from rocmpin.plan.inputs import InputFiles, Inputs
from rocmpin.plan.planner import make_planner
from rocmpin.plan.projects import read_projects
from rocmpin.plan.pythons import ProjectPython, has_whole_sets, until_whole_sets
from rocmpin.progress import Progress
from rocmpin.rules import finding_for
from rocmpin.target import PYTHONS, Release, Target, is_free_threaded

if TYPE_CHECKING:
    from rocmpin.host.pythons import PythonFinder

_OpenCatalog = Callable[[Inputs, Interpreter, Sequence[Installed] | None], AbstractContextManager[IndexCatalog]]

_OWN = Release(sys.version_info[:3])
_OFFERED_PYTHON = re.compile(r" --python-version (3\.[0-9]+(?:\.[0-9]+)?t?)(?: |$)")


class _Choice(NamedTuple):
    """The best of this machine's Pythons for the project."""

    interpreter: Interpreter
    lacking_sets: Sequence[Release] = ()
    """The better series that were passed over, because a framework has no set on them."""


class PythonChooser:
    """Chooses among this machine's Pythons for the inputs of one install."""

    def __init__(
        self, files: InputFiles, targets: TargetFinder, open_catalog: _OpenCatalog, progress: Progress
    ) -> None:
        self._files, self._targets, self._open_catalog, self._progress = files, targets, open_catalog, progress
        self._config = files.config
        self.follows_builds = False
        """Whether the new venv's Python was taken because a better one lacks builds."""

    @cached_property
    def _finder(self) -> PythonFinder:
        from rocmpin.host.pythons import PythonFinder  # most installs go into an environment that exists

        return PythonFinder(self._targets.machine)

    @cached_property
    def _project(self) -> ProjectPython:
        inputs = self._files.parse(Target(_OWN, system=self._config.system), PipConfig.load(), python_is_given=False)
        return ProjectPython(inputs, Progress() if self._config.stated_python else self._progress, for_a_new_venv=True)

    # A new venv

    @cached_property
    def for_new_venv(self) -> Interpreter:
        """The Python of `--python-version`, or else the project's. Raises `UsageError` if the machine lacks it."""
        if stated := self._config.stated_python:
            return self.of_version(*stated)
        choice = self._choose()
        if choice is None:
            wanted = self._project.newest_in(self._stand_in().version.series)
            message = f"{self._project.describe_requirements()}, and this machine has none"
            raise UsageError(message, hint=self._how_to_get(wanted))
        self._explain(choice)
        self.follows_builds = bool(choice.lacking_sets)
        return choice.interpreter

    def of_version(self, python: Release, free_threaded: bool = False) -> Interpreter:
        """Return a Python of this series, if possible one that the project accepts. Raises `UsageError`."""
        if found := self._find_version(python, free_threaded):
            return found
        message = f"there is no Python {python.series} on PATH, nor among those of uv, pyenv and conda"
        raise UsageError(message, hint=self._how_to_get(self._project.newest_in(python.series)))

    def _find_version(self, python: Release, free_threaded: bool) -> Interpreter | None:
        find = partial(self._finder.find, [python.series], free_threaded=free_threaded)
        return next(find(self._project.accepts), None) or next(find(), None)

    def _choose(self) -> _Choice | None:
        """Take the first Python that has the sets, or else the first on which the resolver can offer others."""
        # Pythons are found and started one by one, and only as far as is needed.
        candidates, seen = tee(self._candidates())
        tried = until_whole_sets(map(self._inputs_on, candidates))
        if not tried:
            return None
        *passed_over, taken = islice(seen, len(tried))
        return _Choice(taken, [other.version.series for other in passed_over])

    def _candidates(self) -> Iterator[Interpreter]:
        project, find = self._project, self._finder.find
        if not project.is_stated:
            yield from find(list(dict.fromkeys([_OWN.series, *reversed(PYTHONS)])))
        elif not project.preferences:
            yield from find(project.in_order(_OWN), project.accepts)
        else:
            # Being near the preference counts for more than being on PATH.
            for series in project.in_order(_OWN):
                if project.free_threaded and not project.preference_against(series):
                    yield from find([series], project.accepts, free_threaded=True)
                yield from find([series], project.accepts)
        if is_free_threaded():  # it may be the only one
            yield from find([_OWN.series], project.accepts, free_threaded=True)

    def _stand_in(self) -> Interpreter:
        """Return rocmpin's own Python under the version of the best one to get, which is enough to resolve with."""
        own, project = describe_interpreter(Path(sys.executable)), self._project
        versions = map(project.oldest_in, project.in_order(_OWN))
        stand_ins = [own._replace(version=version, free_threaded=False) for version in versions]
        with suppress(InstallError):  # the project's build may insist on the real one
            return next((python for python in stand_ins if has_whole_sets(self._inputs_on(python))), stand_ins[0])
        return stand_ins[0]

    def _inputs_on(self, interpreter: Interpreter, target: Target | None = None) -> Inputs:
        """Read the inputs as they would be in a new venv of this Python, with the ROCm and GPUs of any `target`."""
        on_host = (install.release for install in self._targets.rocm_installs())
        rocm = target.rocm if target else self._config.stated_rocm or next(on_host, None)
        own = self._targets.for_an_environment(interpreter, rocm)
        parsed = self._files.parse(replace(own, gfx=target.gfx) if target else own, PipConfig.load())
        return read_projects(parsed, {}, lambda inputs: self._open_catalog(inputs, interpreter, None))

    def _explain(self, choice: _Choice) -> None:
        project, interpreter = self._project, choice.interpreter
        reason = project.why(interpreter.version, _OWN, choice.lacking_sets)
        best = project.in_order(_OWN)[0]
        is_missing = best != interpreter.version.series and best not in choice.lacking_sets
        if is_missing and project.preference_against(interpreter.version) and not project.preference_against(best):
            reason = f"{reason} (`{self._command_to_get(project.newest_in(best))}` gets it)"
        if reason:
            self._progress.say(f"Taking Python {interpreter.version} from {interpreter.executable.parent}: {reason}")

    # An existing environment

    def check_environment(self, parsed: Inputs, prefix: Path, invocation: Invocation) -> Report | None:
        """Return a refusal if the project rules out the environment's Python, unless the user has named that Python."""
        if self._config.stated_python or self._config.settings.python:
            return None
        self._project = project = ProjectPython(parsed, self._progress)
        target = parsed.target
        required = project.requirement_against(target.python)
        if required is None:
            if preference := project.preference_against(target.python):
                self._progress.say(f"Keeping Python {target.python}, which {prefix} has, although {preference}")
            return None
        message = f"{required}, and {prefix} has {target.python}"
        finding = finding_for(parsed.matrix, "python-unsupported", message, location=required.location)
        refusal = Report(target, (), (finding,), f"this project cannot be installed for Python {target.python}")
        choice = self._choose()
        offer = self._offer_on(choice.interpreter if choice else self._stand_in(), target, invocation)
        if isinstance(offer, Report):  # there is a second obstacle, and its ways round are for the right Python
            return self._with_hints(replace(offer, target=target, findings=(finding, *offer.findings)))
        return self._with_hints(replace(refusal, alternatives=(offer,)))

    # Offering another Python

    def complete_refusal(self, refusal: Report, refused: Target, invocation: Invocation) -> Report:
        """Make good the offers that need a Python which this machine lacks.

        Each gets the command that installs it. A Python that is here, and works as well, is offered before them.
        """
        missing = self._missing_pythons(refusal)
        if not missing:
            return self._with_hints(refusal)
        # The offered one is the nearest that works, so only those beyond it are left.
        older = [series for series in reversed(PYTHONS) if series < missing[0].series]
        newer = [series for series in PYTHONS if series > missing[0].series]
        for series in older if missing[0] < refused.python else newer:
            if interpreter := next(self._finder.find([series], self._project.accepts), None):
                with suppress(InstallError, NetworkError):  # the refusal stands without it
                    if isinstance(offer := self._offer_on(interpreter, refused, invocation), str):
                        refusal = replace(refusal, alternatives=(offer, *refusal.alternatives))
                break
        return self._with_hints(refusal)

    def _offer_on(self, interpreter: Interpreter, refused: Target, invocation: Invocation) -> str | Report:
        """Resolve for a new venv of this Python, and return the command that makes it, or else the refusal."""
        from rocmpin.resolve.suggest.relax import Alternative

        def options_for(asked: Target, offered: Target) -> list[str]:
            # The writer states the Python only if the user did, or if it differs from the one that was asked about.
            is_stated = self._config.given.python_version or offered.python != asked.python
            version = [] if is_stated else ["--python-version", str(offered.python.series)]
            return [*version, *invocation.options_for(refused, offered)]

        inputs, elsewhere = self._inputs_on(interpreter, refused), invocation._replace(options_for=options_for)
        with self._open_catalog(inputs, interpreter, None) as catalog:
            planner = make_planner(inputs, catalog, elsewhere, Progress(), preferred={})
        if isinstance(planner, Report):
            return planner
        # The command repeats the request as it was typed, without any ROCm that was picked for it.
        typed = replace(planner.request, target=inputs.target)
        return CommandWriter(inputs, elsewhere, typed).for_alternative(Alternative(typed))

    def _missing_pythons(self, refusal: Report) -> list[Release]:
        """Return the Pythons that the offered commands need, and that this machine lacks."""
        missing = []
        for python, free_threaded in self._pythons_in(refusal.alternatives):
            found, project = self._find_version(python, free_threaded), self._project
            if found is None or (project.allows(python.series) and not project.accepts(found.version)):
                missing.append(project.newest_in(python.series))
        return missing

    def _pythons_in(self, commands: Sequence[str]) -> list[tuple[Release, bool]]:
        """Return the Pythons that the commands name, except the user's own choice, which may be anywhere."""
        named = dict.fromkeys(parse_python(label) for command in commands for label in _OFFERED_PYTHON.findall(command))
        stated = self._config.stated_python
        return [python for python in named if not (stated and stated.release.series == python[0].series)]

    def _with_hints(self, refusal: Report) -> Report:
        """Say how to get each missing Python. An offer of one that the project rules out says so, and comes last."""
        hints = [
            f"this machine has no Python {python}; to get it, run: {self._command_to_get(python)}"
            for python in self._missing_pythons(refusal)
        ]
        ruled_out = {
            command: (*refusal.explanations.get(command, ()), f"but {self._project.describe_requirements()}")
            for command in refusal.alternatives
            if not all(self._project.allows(python.series) for python, _ in self._pythons_in([command]))
        }
        return replace(
            refusal,
            hints=(*hints, *refusal.hints),
            alternatives=tuple(sorted(refusal.alternatives, key=ruled_out.__contains__)),
            explanations={**refusal.explanations, **ruled_out},
        )

    def _how_to_get(self, python: Release) -> str:
        return f"get Python {python}, and then run this again: {self._command_to_get(python)}"

    def _command_to_get(self, python: Release) -> str:
        from rocmpin.host.pythons import command_to_get

        return command_to_get(python, self._targets.machine)
