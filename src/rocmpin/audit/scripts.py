"""Audit the install commands of a script or a document: choose the runs that are for ROCm, and judge each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.file import Audit, Auditor
from rocmpin.audit.simulate import BaseSystem, Simulation, base_system_of
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.project.platform import platform_of, rocm_of
from rocmpin.rules import errors_in, waive
from rocmpin.scripts.commands import PipCommand
from rocmpin.scripts.documents import INDEX_OPTIONS, InstallCommand, ProjectLookup, read_install
from rocmpin.scripts.kinds import ScriptKind
from rocmpin.scripts.reader import Script
from rocmpin.scripts.runs import BlindSpot, Run, Step
from rocmpin.target import PYTHONS, Platform, Release, Target, names_rocm

_InstallCache = dict[tuple[Step, ProjectLookup], InstallCommand]
"""The commands that have been read, since runs share most of their steps."""


class _ParsedRun(NamedTuple):
    """A run whose commands have been read."""

    run: Run
    system: BaseSystem
    steps: Sequence[InstallCommand | BlindSpot]
    from_other_steps: frozenset[str] = frozenset()
    """In a document, the slots that its other commands fill."""

    @property
    def installs(self) -> list[InstallCommand]:
        return [step for step in self.steps if isinstance(step, InstallCommand)]

    def for_target(self, target: Target) -> _ParsedRun:
        steps = [
            step if isinstance(step, BlindSpot) else step._replace(document=replace(step.document, target=target))
            for step in self.steps
        ]
        return self._replace(steps=steps)


class RunAudit(NamedTuple):
    """The audit of one run of a script."""

    audit: Audit
    """The verdict, whose document has the lines of all the commands."""
    installs: Sequence[InstallCommand]
    """The commands that could be worked out."""
    parsed: _ParsedRun

    @property
    def included(self) -> frozenset[str]:
        """The requirements files that were judged as a part of it."""
        return frozenset(name for install in self.installs for name in install.included)


class ScriptAuditor(NamedTuple):
    """Audits the runs of scripts. It holds all that a verdict depends on, but for the script."""

    auditor: Auditor
    root: Path
    rocm_is_given: bool
    """Whether a flag or a variable gives the ROCm release, which counts for more than what the script says."""
    platform: Platform | None
    """The platform that the script's path names."""
    is_named: bool
    """Whether the user named the script, so that it is judged even if nothing in it is for ROCm."""
    contested: frozenset[str] = frozenset()
    """The real paths of the files that scripts install on different ROCm releases, and that no fix may edit."""

    def with_edits(self, edited: Mapping[str, TextFile]) -> ScriptAuditor:
        return self._replace(auditor=self.auditor.with_edits(edited))

    def audits(self, script: Script) -> list[RunAudit]:
        """Audit each run of a script that is for ROCm."""
        read: _InstallCache = {}
        parsed_runs = list(filter(None, (self._parse_run(script, run, read) for run in script.runs)))
        chosen = _select_runs(self.auditor.matrix, script.kind, parsed_runs, self.platform, is_named=self.is_named)
        audits = (self._audit_on_best_python(script, parsed) for parsed in chosen)
        return [audit for audit in audits if audit]

    def audit_with(self, script: Script, run: RunAudit, commands: Mapping[PipCommand, PipCommand]) -> RunAudit | None:
        """Audit one run again, with other commands in the place of some. None if it would no longer be judged."""
        steps = tuple(
            step._replace(command=commands.get(step.command, step.command)) if isinstance(step, Step) else step
            for step in run.parsed.run.steps
        )
        parsed = self._parse_run(script, run.parsed.run._replace(steps=steps), {})
        parsed_runs = [parsed] if parsed else []
        for chosen in _select_runs(
            self.auditor.matrix, script.kind, parsed_runs, self.platform, is_named=self.is_named
        ):
            return self._audit_on_best_python(script, chosen._replace(from_other_steps=run.parsed.from_other_steps))
        return None

    def _parse_run(self, script: Script, run: Run, read: _InstallCache) -> _ParsedRun | None:
        """Read a run's commands and their files. None if nothing in or round them speaks of ROCm."""
        matrix = self.auditor.matrix
        system = base_system_of(matrix, run)
        says_rocm = names_rocm(" ".join(step.command.text for step in run.commands))
        around = [system.platform, run.platform, self.platform, *(step.guard for step in run.commands)]
        if not (says_rocm or self.is_named or Platform.ROCM in around):
            return None
        # Elsewhere, a project is as a rule installed on top of a framework that is there already.
        lookup = ProjectLookup(self.root, follows_projects=bool(run.image) or run.is_own_environment or says_rocm)
        for step in run.commands:
            if (step, lookup) not in read:
                read[step, lookup] = read_install(matrix, script, step, self.auditor.selection, lookup)
        steps = [step if isinstance(step, BlindSpot) else read[step, lookup] for step in run.steps]
        return _ParsedRun(run, system, steps)

    def _audit_on_best_python(self, script: Script, parsed: _ParsedRun) -> RunAudit | None:
        """Audit a run on its Python. If nothing says which that is, it is not faulted for ours."""
        target = replace(self.auditor.selection.target, rocm=self._rocm_for(script, parsed))
        if self.auditor.selection.python_is_given:
            return self._audit(parsed, target)
        if stated := _python_of(parsed):
            return self._audit(parsed, replace(target, python=stated))
        first = self._audit(parsed, target)
        if not self._blames_python(first):
            return first
        others = (self._audit(parsed, replace(target, python=python)) for python in reversed(PYTHONS))
        return next((audit for audit in others if not self._blames_python(audit)), first)

    def _blames_python(self, run: RunAudit | None) -> bool:
        rules = [self.auditor.matrix.rules[fault.rule] for fault in errors_in(run.audit.findings)] if run else []
        return any(rule.python or rule.id == "python-unsupported" for rule in rules)

    def _rocm_for(self, script: Script, parsed: _ParsedRun) -> Release | None:
        """Return the ROCm release to judge a run on.

        The project's or the host's says nothing of a document, which has commands for several.
        """
        configured = self.auditor.selection.target.rocm
        if self.rocm_is_given:
            return configured
        named = (rocm_of(self.auditor.matrix, install.document) for install in reversed(parsed.installs))
        own = next(filter(None, named), None)
        if script.kind.is_document or parsed.run.tests_release:
            return parsed.system.rocm or own or configured
        return parsed.system.rocm or configured or own

    def _audit(self, parsed: _ParsedRun, target: Target) -> RunAudit | None:
        """Simulate a run and judge the result. None if it asks for nothing that the rules are about."""
        parsed = parsed.for_target(target)
        simulation = Simulation(self.auditor, parsed.system, parsed.steps, self.root)
        if not simulation.has_anything_to_judge:
            return None
        whole, dists = _merge_documents(parsed.installs, simulation.deciding_lines()), simulation.environment.dists
        audit = self.auditor.judge(whole, dists, is_one_request=len(parsed.installs) == 1)
        matrix = self.auditor.matrix
        own = [finding for finding in audit.findings if not _is_left_to_others(matrix, finding, parsed, dists)]
        findings = waive([*simulation.qualify(own), *simulation.unknowns], self.auditor.waivers.allow)
        # That a fault rules out every ROCm means nothing once the fault itself is uncertain.
        suits = audit.suits if audit.suits or errors_in(findings) else None
        return RunAudit(audit._replace(findings=findings, suits=suits), simulation.simulated, parsed)


def _merge_documents(installs: Sequence[InstallCommand], lines: Sequence[Requirement]) -> Document:
    """Return a run's commands as one file, with the indexes of the command that asks for the last of these lines."""
    documents = [install.document for install in installs]
    last = next(
        (document for document in reversed(documents) if lines and lines[-1] in document.requirements), documents[-1]
    )
    waivers = {place: rules for document in documents for place, rules in document.line_waivers.items()}
    return replace(last, requirements=lines, line_waivers=waivers, unpinnable=(), ignored=())


def _is_left_to_others(matrix: Matrix, finding: Finding, parsed: _ParsedRun, dists: Sequence[Distribution]) -> bool:
    """Whether a finding is about a package that another command of the document installs, in a separate step."""
    missing = set(map(matrix.slot, finding.packages)).difference(matrix.slot(dist.name) for dist in dists)
    return not missing.isdisjoint(parsed.from_other_steps)


def _python_of(parsed: _ParsedRun) -> Release | None:
    """Return the first known Python that the commands, the run or its base system name."""
    known = {str(python): python for python in PYTHONS}
    stated = [*(step.command.python for step in parsed.run.commands), parsed.run.python, parsed.system.python]
    for version in filter(None, stated):
        series = ".".join(version.split(".")[:2])
        if series in known:
            return known[series]
    return None


# Which runs of a script are for ROCm, and which of their commands


def _select_runs(
    matrix: Matrix, kind: ScriptKind, parsed_runs: Sequence[_ParsedRun], platform: Platform | None, *, is_named: bool
) -> list[_ParsedRun]:
    """Return the runs to judge: those for ROCm, or all those of a named file that has none.

    `platform` is the one that the file's path names.
    """
    if kind.is_document:
        chosen = _select_in_document(matrix, parsed_runs, platform)
    else:
        chosen = [
            _skip_other_platforms(matrix, parsed) for parsed in parsed_runs if _is_for_rocm(matrix, parsed, platform)
        ]
    chosen = [parsed for parsed in chosen if parsed.installs]
    return chosen or (list(parsed_runs) if is_named else [])


def _own_platforms(matrix: Matrix, parsed: _ParsedRun) -> list[Platform | None]:
    return [platform_of(matrix, install.document) for install in parsed.installs]


def _is_for_rocm(matrix: Matrix, parsed: _ParsedRun, by_path: Platform | None) -> bool:
    """Whether a run is for ROCm. The nearest thing that names a platform decides."""
    if Platform.ROCM in _own_platforms(matrix, parsed):
        return True  # pip install torch --index-url .../rocm6.2
    if parsed.run.platform is Platform.OTHER:
        return False  # if nvidia-smi; then ...
    if any(install.step.guard is Platform.ROCM for install in parsed.installs):
        return True  # if rocminfo; then ...
    # The image or a module, then the name of the job or the stage, then that of the file.
    return (parsed.system.platform or parsed.run.platform or by_path) is Platform.ROCM


def _skip_other_platforms(matrix: Matrix, parsed: _ParsedRun) -> _ParsedRun:
    """Put a blind spot in the place of each command that is for another platform."""

    def is_skipped(step: InstallCommand | BlindSpot) -> bool:
        return isinstance(step, InstallCommand) and _is_for_another_platform(matrix, step, parsed)

    return parsed._replace(steps=[BlindSpot.SKIPPED if is_skipped(step) else step for step in parsed.steps])


def _is_for_another_platform(matrix: Matrix, install: InstallCommand, parsed: _ParsedRun) -> bool:
    """Whether a command in a run for ROCm is meant for another platform, and is no fault."""
    own = platform_of(matrix, install.document)
    if own is Platform.ROCM:
        return False
    if own is None:
        return install.step.guard is Platform.OTHER
    if install.step.is_conditional:
        return True  # it asks for CUDA or the CPU, and only on some condition
    if parsed.system.frameworks or Platform.ROCM in _own_platforms(matrix, parsed):
        return False  # it always runs, beside a ROCm build that it may replace
    return not _asks_for_cuda_on_rocm(install, parsed.system)


def _asks_for_cuda_on_rocm(install: InstallCommand, system: BaseSystem) -> bool:
    """Whether a command for another platform wants CUDA on a ROCm machine.

    A build for the CPU has its uses there, as for converting a model. One for CUDA has none.
    """
    document = install.document
    written = [*map(str, document.requirements), document.index_url or "", *document.extra_index_urls]
    return system.platform is Platform.ROCM and not any("cpu" in text for text in written)


def _select_in_document(
    matrix: Matrix, parsed_runs: Sequence[_ParsedRun], platform: Platform | None
) -> list[_ParsedRun]:
    """Return a document's commands for ROCm.

    One that names no platform may be a later step after one for ROCm, so it counts only if there is none.
    """
    for_rocm, plain = [], []
    for parsed in parsed_runs:
        (install,) = parsed.installs
        own = platform_of(matrix, install.document)
        if own is Platform.ROCM and _needs_judging(matrix, parsed, install):
            for_rocm.append(parsed)
        elif own is None and (install.step.guard or platform) is Platform.ROCM and _names_framework(matrix, install):
            plain.append(parsed)
    steps = {_slots_in(matrix, run) for run in (*for_rocm, *plain)}
    return [_note_other_steps(matrix, parsed, steps) for parsed in for_rocm or plain]


def _needs_judging(matrix: Matrix, parsed: _ParsedRun, install: InstallCommand) -> bool:
    """Whether a document's command is to be judged here.

    It is not if it only installs a file that names its own indexes. That is judged by itself, for the project's ROCm.
    """
    adds_to_the_file = install.written or parsed.system.rocm or any(map(install.step.command.has, INDEX_OPTIONS))
    if install.included and install.document.names_a_source and not adds_to_the_file:
        return False
    return bool(install.unreadable or _slots_in(matrix, parsed))


def _names_framework(matrix: Matrix, install: InstallCommand) -> bool:
    """Whether the command itself names a framework. One in a file that it reads may be expected to be there."""
    return any(matrix.has_fixed_source(own.name) and matrix.family(own.name) for own, _ in install.written)


def _slots_in(matrix: Matrix, parsed: _ParsedRun) -> frozenset[str]:
    names = (requirement.name for install in parsed.installs for requirement in install.document.requirements)
    return frozenset(map(matrix.slot, filter(matrix.is_managed, names)))


def _note_other_steps(matrix: Matrix, parsed: _ParsedRun, steps: set[frozenset[str]]) -> _ParsedRun:
    """Note the slots that a document's other steps fill.

    A command that names some of the same packages is an alternative. One that names only others is a step.
    """
    own = _slots_in(matrix, parsed)
    return parsed._replace(from_other_steps=frozenset().union(*filter(own.isdisjoint, steps)))
