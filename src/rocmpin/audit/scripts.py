"""Audit the install commands of a script or a document: choose the runs that are for ROCm, and judge each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.discovery import platform_of, rocm_of
from rocmpin.audit.file import Audit, Auditor
from rocmpin.audit.simulate import Machine, Playback, machine_of
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.rules import errors_in, waive
from rocmpin.scripts.commands import PipCommand
from rocmpin.scripts.documents import INDEX_OPTIONS, InstallCommand, ProjectLookup, read_install
from rocmpin.scripts.kinds import Kind
from rocmpin.scripts.reader import Script
from rocmpin.scripts.runs import BlindSpot, Run, Step
from rocmpin.target import PYTHONS, Platform, Release, Target, names_rocm

# Audit each run of a script that is for ROCm.


class RunAudit(NamedTuple):
    audit: Audit
    """Its document has the lines of all the commands."""
    installs: Sequence[InstallCommand]
    """Those that could be worked out."""
    candidate: Candidate

    @property
    def included(self) -> frozenset[str]:
        """The requirements files that were judged as a part of it."""
        return frozenset(name for install in self.installs for name in install.included)


class ScriptAuditor(NamedTuple):
    """All that a verdict depends on, but for the script."""

    auditor: Auditor
    root: Path
    rocm_is_given: bool
    """By a flag or a variable, which counts for more than what the script says."""
    platform: Platform | None
    """The one that the script's path names."""
    is_named: bool
    """It was asked for by name, so it is judged even if nothing in it is for ROCm."""
    contested: frozenset[str] = frozenset()
    """The real paths of the files that scripts install on different ROCm releases, and that no fix may edit."""

    def with_edits(self, edited: Mapping[str, TextFile]) -> ScriptAuditor:
        return self._replace(auditor=self.auditor.with_edits(edited))

    def audits(self, script: Script) -> list[RunAudit]:
        read: dict[tuple[Step, ProjectLookup], InstallCommand] = {}  # runs share most of their steps
        candidates = list(filter(None, (self._candidate(script, run, read) for run in script.runs)))
        chosen = judged_runs(self.auditor.matrix, script.kind, candidates, self.platform, is_named=self.is_named)
        audits = (self._on_some_python(script, candidate) for candidate in chosen)
        return [audit for audit in audits if audit]

    def audit_with(self, script: Script, run: RunAudit, commands: Mapping[PipCommand, PipCommand]) -> RunAudit | None:
        """Audit one run again, with other commands in the place of some. None if it would no longer be judged."""
        steps = tuple(
            step._replace(command=commands.get(step.command, step.command)) if isinstance(step, Step) else step
            for step in run.candidate.run.steps
        )
        candidate = self._candidate(script, run.candidate.run._replace(steps=steps), {})
        candidates = [candidate] if candidate else []
        for chosen in judged_runs(self.auditor.matrix, script.kind, candidates, self.platform, is_named=self.is_named):
            return self._on_some_python(script, chosen._replace(from_other_steps=run.candidate.from_other_steps))
        return None

    def _candidate(
        self, script: Script, run: Run, read: dict[tuple[Step, ProjectLookup], InstallCommand]
    ) -> Candidate | None:
        """None if nothing in or round its commands speaks of ROCm, so that the files they name need not be read."""
        machine = machine_of(self.auditor.matrix, run)
        says_rocm = names_rocm(" ".join(step.command.text for step in run.commands))
        around = [machine.platform, run.platform, self.platform, *(step.guard for step in run.commands)]
        if not (says_rocm or self.is_named or Platform.ROCM in around):
            return None
        # Elsewhere, a project is as a rule installed on top of a framework that is there already.
        lookup = ProjectLookup(self.root, bool(run.image) or run.is_own_environment or says_rocm)
        for step in run.commands:
            if (step, lookup) not in read:
                read[step, lookup] = read_install(self.auditor.matrix, script, step, self.auditor.selection, lookup)
        return Candidate(
            run, machine, [step if isinstance(step, BlindSpot) else read[step, lookup] for step in run.steps]
        )

    def _on_some_python(self, script: Script, candidate: Candidate) -> RunAudit | None:
        """A script that does not say which Python it runs on is not faulted for ours."""
        target = replace(self.auditor.selection.target, rocm=self._rocm_for(script, candidate))
        if self.auditor.selection.python_is_given:
            return self._audit(candidate, target)
        if stated := _python_of(candidate):
            return self._audit(candidate, replace(target, python=stated))
        first = self._audit(candidate, target)
        if not self._faults_the_python(first):
            return first
        others = (self._audit(candidate, replace(target, python=python)) for python in reversed(PYTHONS))
        return next((audit for audit in others if not self._faults_the_python(audit)), first)

    def _faults_the_python(self, run: RunAudit | None) -> bool:
        rules = [self.auditor.matrix.rules[fault.rule] for fault in errors_in(run.audit.findings)] if run else []
        return any(rule.python or rule.id == "python-unsupported" for rule in rules)

    def _rocm_for(self, script: Script, candidate: Candidate) -> Release | None:
        """The project's or the host's ROCm says nothing of a document, which has commands for several."""
        settled = self.auditor.selection.target.rocm
        if self.rocm_is_given:
            return settled
        named = (rocm_of(self.auditor.matrix, install.document) for install in reversed(candidate.installs))
        own = next(filter(None, named), None)
        if script.kind.is_document or candidate.run.tests_release:
            return candidate.machine.rocm or own or settled
        return candidate.machine.rocm or settled or own

    def _audit(self, candidate: Candidate, target: Target) -> RunAudit | None:
        """None if the run asks for nothing that there is a word to say about."""
        candidate = candidate.on(target)
        playback = Playback(self.auditor, candidate.machine, candidate.steps, self.root)
        if not playback.has_anything_to_judge:
            return None
        whole, dists = _as_one(candidate.installs, playback.deciding_lines()), playback.environment.dists
        audit = self.auditor.judge(whole, dists, is_one_request=len(candidate.installs) == 1)
        own = [one for one in audit.findings if not _is_left_to_others(self.auditor.matrix, one, candidate, dists)]
        findings = waive([*playback.qualified(own), *playback.unknowns], self.auditor.waivers.allow)
        # That a fault rules out every ROCm means nothing once the fault itself is in doubt.
        suits = audit.suits if audit.suits or errors_in(findings) else None
        return RunAudit(audit._replace(findings=findings, suits=suits), playback.played, candidate)


def _as_one(installs: Sequence[InstallCommand], lines: Sequence[Requirement]) -> Document:
    """A run's commands as one file, with the indexes of the last that asks for any of these lines."""
    documents = [install.document for install in installs]
    last = next((one for one in reversed(documents) if lines and lines[-1] in one.requirements), documents[-1])
    waivers = {place: rules for document in documents for place, rules in document.line_waivers.items()}
    return replace(last, requirements=lines, line_waivers=waivers, unpinnable=(), ignored=())


def _is_left_to_others(matrix: Matrix, finding: Finding, candidate: Candidate, dists: Sequence[Distribution]) -> bool:
    """A document may install a framework's parts in steps, so that each command lacks what the others bring."""
    missing = set(map(matrix.slot, finding.packages)).difference(matrix.slot(dist.name) for dist in dists)
    return not missing.isdisjoint(candidate.from_other_steps)


def _python_of(candidate: Candidate) -> Release | None:
    stated = [*(step.command.python for step in candidate.run.commands), candidate.run.python, candidate.machine.python]
    known = {str(python): python for python in PYTHONS}
    return next((known[series] for text in stated if (series := ".".join((text or "").split(".")[:2])) in known), None)


# Which runs of a script are for ROCm, and which of their commands.


class Candidate(NamedTuple):
    """A run whose commands have been read."""

    run: Run
    machine: Machine
    steps: Sequence[InstallCommand | BlindSpot]
    from_other_steps: frozenset[str] = frozenset()
    """In a document, the slots that its other commands fill."""

    @property
    def installs(self) -> list[InstallCommand]:
        return [step for step in self.steps if isinstance(step, InstallCommand)]

    def on(self, target: Target) -> Candidate:
        steps = [
            step if isinstance(step, BlindSpot) else step._replace(document=replace(step.document, target=target))
            for step in self.steps
        ]
        return self._replace(steps=steps)


def judged_runs(
    matrix: Matrix, kind: Kind, candidates: Sequence[Candidate], platform: Platform | None, *, is_named: bool
) -> list[Candidate]:
    """`platform` is the one that the file's path names. Of a named file with nothing for ROCm, all runs are judged."""
    if kind.is_document:
        chosen = _in_document(matrix, candidates, platform)
    else:
        chosen = [_without_others(matrix, one) for one in candidates if _is_for_rocm(matrix, one, platform)]
    chosen = [candidate for candidate in chosen if candidate.installs]
    return chosen or (list(candidates) if is_named else [])


def _own_platforms(matrix: Matrix, candidate: Candidate) -> list[Platform | None]:
    return [platform_of(matrix, install.document) for install in candidate.installs]


def _is_for_rocm(matrix: Matrix, candidate: Candidate, by_path: Platform | None) -> bool:
    """The nearest thing that names a platform decides."""
    if Platform.ROCM in _own_platforms(matrix, candidate):
        return True  # pip install torch --index-url .../rocm6.2
    if candidate.run.platform is Platform.OTHER:
        return False  # if nvidia-smi; then ...
    if any(install.step.guard is Platform.ROCM for install in candidate.installs):
        return True  # if rocminfo; then ...
    # The image or a module, then the name of the job or the stage, then that of the file.
    return (candidate.machine.platform or candidate.run.platform or by_path) is Platform.ROCM


def _without_others(matrix: Matrix, candidate: Candidate) -> Candidate:
    steps = [
        BlindSpot.SKIPPED if isinstance(step, InstallCommand) and _is_left_alone(matrix, step, candidate) else step
        for step in candidate.steps
    ]
    return candidate._replace(steps=steps)


def _is_left_alone(matrix: Matrix, install: InstallCommand, candidate: Candidate) -> bool:
    """Whether a command in a run for ROCm is meant for another platform, and is no fault."""
    own = platform_of(matrix, install.document)
    if own is Platform.ROCM:
        return False
    if own is None:
        return install.step.guard is Platform.OTHER
    if install.step.is_conditional:
        return True  # it asks for CUDA or the CPU, and only on some condition
    if candidate.machine.frameworks or Platform.ROCM in _own_platforms(matrix, candidate):
        return False  # it always runs, beside a ROCm build that it may replace
    return not _asks_for_cuda_on_rocm(install, candidate.machine)


def _asks_for_cuda_on_rocm(install: InstallCommand, machine: Machine) -> bool:
    """A build for the CPU has its uses on a ROCm machine, as for converting a model. One for CUDA has none."""
    document = install.document
    written = [*map(str, document.requirements), document.index_url or "", *document.extra_index_urls]
    return machine.platform is Platform.ROCM and not any("cpu" in text for text in written)


def _in_document(matrix: Matrix, candidates: Sequence[Candidate], platform: Platform | None) -> list[Candidate]:
    """A command that names no platform may be a later step after one for ROCm, so it counts only if there is none."""
    for_rocm, plain = [], []
    for candidate in candidates:
        (install,) = candidate.installs
        own = platform_of(matrix, install.document)
        if own is Platform.ROCM and _needs_judging(matrix, candidate, install):
            for_rocm.append(candidate)
        elif own is None and (install.step.guard or platform) is Platform.ROCM and _names_framework(matrix, install):
            plain.append(candidate)
    steps = {_slots_in(matrix, one) for one in (*for_rocm, *plain)}
    return [_with_other_steps(matrix, candidate, steps) for candidate in for_rocm or plain]


def _needs_judging(matrix: Matrix, candidate: Candidate, install: InstallCommand) -> bool:
    """Not if it only installs a file that names its own indexes. That is judged by itself, for the project's ROCm."""
    adds_to_the_file = install.written or candidate.machine.rocm or any(map(install.step.command.has, INDEX_OPTIONS))
    if install.included and install.document.names_a_source and not adds_to_the_file:
        return False
    return bool(install.unreadable or _slots_in(matrix, candidate))


def _names_framework(matrix: Matrix, install: InstallCommand) -> bool:
    """In the command itself. One in a file that it reads may be expected to be there already."""
    return any(matrix.has_fixed_source(own.name) and matrix.family(own.name) for own, _ in install.written)


def _slots_in(matrix: Matrix, candidate: Candidate) -> frozenset[str]:
    names = (one.name for install in candidate.installs for one in install.document.requirements)
    return frozenset(map(matrix.slot, filter(matrix.is_managed, names)))


def _with_other_steps(matrix: Matrix, candidate: Candidate, steps: set[frozenset[str]]) -> Candidate:
    """A command that names some of the same packages is an alternative. One that names only others is a step."""
    own = _slots_in(matrix, candidate)
    return candidate._replace(from_other_steps=frozenset().union(*filter(own.isdisjoint, steps)))
