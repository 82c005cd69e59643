"""Audit each run of a script that is for ROCm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.commands.machines import machine_of
from rocmpin.audit.commands.playback import Playback
from rocmpin.audit.commands.selecting import Candidate, judged_runs
from rocmpin.audit.intent import rocm_of
from rocmpin.audit.judge import Audit, Auditor
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.platforms import Platform, names_rocm
from rocmpin.releases import Release
from rocmpin.rules import errors_in, waive
from rocmpin.scripts.commands import PipCommand
from rocmpin.scripts.documents import Checkout, Install, read_install
from rocmpin.scripts.reader import Script
from rocmpin.scripts.runs import BlindSpot, Run, Step
from rocmpin.target import PYTHONS, Target


class RunAudit(NamedTuple):
    audit: Audit
    """Its document has the lines of all the commands."""
    installs: Sequence[Install]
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
        read: dict[tuple[Step, Checkout], Install] = {}  # runs share most of their steps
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

    def _candidate(self, script: Script, run: Run, read: dict[tuple[Step, Checkout], Install]) -> Candidate | None:
        """None if nothing in or round its commands speaks of ROCm, so that the files they name need not be read."""
        machine = machine_of(self.auditor.matrix, run)
        says_rocm = names_rocm(" ".join(step.command.text for step in run.commands))
        around = [machine.platform, run.platform, self.platform, *(step.guard for step in run.commands)]
        if not (says_rocm or self.is_named or Platform.ROCM in around):
            return None
        # Elsewhere, a project is as a rule installed on top of a framework that is there already.
        checkout = Checkout(self.root, bool(run.image) or run.is_own_environment or says_rocm)
        for step in run.commands:
            if (step, checkout) not in read:
                read[step, checkout] = read_install(self.auditor.matrix, script, step, self.auditor.selection, checkout)
        return Candidate(
            run, machine, [step if isinstance(step, BlindSpot) else read[step, checkout] for step in run.steps]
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


def _as_one(installs: Sequence[Install], lines: Sequence[Requirement]) -> Document:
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
