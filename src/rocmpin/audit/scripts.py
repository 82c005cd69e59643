"""Audit the install commands of a script or a document: choose the runs that are for ROCm, and judge each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.file import Audit, Auditor, Circumstances
from rocmpin.audit.guesses import Guesses, weigh, with_builds_in_doubt, with_likely_python
from rocmpin.audit.simulate import BaseSystem, Simulation, base_system_of
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.project.platform import platform_of, rocms_of, uses_directml
from rocmpin.reasons.pairing import DeviceWheelAbsent, SdkKernelsAbsent
from rocmpin.rules import finding_for, lowered, waive
from rocmpin.scripts.commands import PipCommand
from rocmpin.scripts.documents import INDEX_OPTIONS, InstallCommand, ProjectLookup, read_install
from rocmpin.scripts.kinds import ScriptKind
from rocmpin.scripts.reader import Script
from rocmpin.scripts.runs import BlindSpot, Run, Step
from rocmpin.target import PYTHONS, Platform, Release, Target, names_rocm

_GETS_A_PYTHON = re.compile(r"(?i)conda|mamba|pyenv|deadsnakes|alternatives|\buv\b|python-?(?:3\.\d|\$|_?version)")
_MENTIONS_A_PYTHON = re.compile(r"(?i)python[ _:=-]*(?:version\W{1,4})?(3\.\d+)(?![\d+])")
_SYSTEM_INSTALL = re.compile(r"\b(?:apt|dnf|yum|zypper)\b[^\n;&|]{0,80} install (?:\\\n|[^\n;&|`])*")
_ABSENT_FROM_INDEX = ("uninstallable", "not-on-index")
_PATCHES = re.compile(r"\bpatch +-|\bhipify")
_BUILDS_A_WHEEL = re.compile(r"bdist_wheel|auditwheel|-m build\b|pip wheel ")
_PICKS_A_PYTHON = re.compile(r"/(?:pip|python)[\d.]*\s|activate|\bPATH\b|\bln -|--python\b|\$\{?PYTHON")
_MOST_PATCHES = 30  # no series of Python has had as many
_InstallCache = dict[tuple[Step, ProjectLookup], InstallCommand]
"""The commands that have been read, since runs share most of their steps."""


class _ParsedRun(NamedTuple):
    """A run whose commands have been read."""

    script: Script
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
    guesses: Guesses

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
    """The real paths of the files that scripts may install on different ROCm releases, and that no fix may edit."""

    def with_edits(self, edited: Mapping[str, TextFile]) -> ScriptAuditor:
        return self._replace(auditor=self.auditor.with_edits(edited))

    def audits(self, script: Script) -> list[RunAudit]:
        """Audit each run of a script that is for ROCm."""
        read: _InstallCache = {}
        parsed_runs = list(filter(None, (self._parse_run(script, run, read) for run in script.runs)))
        audits = (self._audit_on_likely_python(parsed) for parsed in self._select(script, parsed_runs))
        return [audit for audit in audits if audit]

    def audit_with(self, script: Script, run: RunAudit, commands: Mapping[PipCommand, PipCommand]) -> RunAudit | None:
        """Audit one run again, with other commands in the place of some. None if it would no longer be judged."""
        steps = tuple(
            step._replace(command=commands.get(step.command, step.command)) if isinstance(step, Step) else step
            for step in run.parsed.run.steps
        )
        parsed = self._parse_run(script, run.parsed.run._replace(steps=steps), {})
        for chosen in self._select(script, [parsed] if parsed else []):
            return self._audit_on_likely_python(chosen._replace(from_other_steps=run.parsed.from_other_steps))
        return None

    def _select(self, script: Script, runs: Sequence[_ParsedRun]) -> list[_ParsedRun]:
        """Return the runs to judge: those for ROCm, or all those of a named file that has none."""
        matrix, platform = self.auditor.matrix, self.platform
        if script.kind.is_document:
            chosen = _select_in_document(matrix, runs, platform)
        else:
            chosen = [_skip_other_platforms(matrix, run) for run in runs if _is_for_rocm(matrix, run, platform)]
        return [run for run in chosen if run.installs] or (list(runs) if self.is_named else [])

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
        return _ParsedRun(script, run, system, steps)

    def weighed(self, run: RunAudit) -> Audit:
        """Return a run's audit, with a warning in the place of each error that rests on a guess."""
        return weigh(run.audit, run.guesses, partial(self._judge, run.parsed))

    def _audit_on_likely_python(self, parsed: _ParsedRun) -> RunAudit | None:
        script, guesses = parsed.script, self._guesses_for(parsed)
        run = self._audit(parsed, guesses)
        may_use_another = any(sign.search(script.file.text) for sign in (_GETS_A_PYTHON, _PICKS_A_PYTHON))
        if run and not (guesses.pythons or may_use_another):
            refusals = waive(list(_python_refusals(self.auditor.matrix, run)), self.auditor.waivers.allow)
            return run._replace(audit=run.audit._replace(findings=[*refusals, *run.audit.findings]))
        if run is None or _only_python_in(script):
            return run
        # Which Python rocmpin itself runs on says nothing of a script's, and so is not worth a warning.
        likely, _ = with_likely_python(self.auditor.matrix, guesses, run.audit, partial(self._judge, parsed))
        return run if likely == guesses else self._audit(parsed, likely)

    def _guesses_for(self, parsed: _ParsedRun) -> Guesses:
        selection, system = self.auditor.selection, parsed.system
        stated = selection.target.python if selection.python_is_given else _python_of(parsed)
        hinted = _only_python_in(parsed.script) or _known_python(system.python or system.default_python)
        python = stated or hinted or selection.target.python
        rocms = self._rocms_for(parsed)
        return Guesses(Circumstances(python, next(iter(rocms), None)), () if stated else PYTHONS, rocms)

    def _rocms_for(self, parsed: _ParsedRun) -> list[Release]:
        """Return the ROCm releases that a run may be for, the likeliest first.

        The project's or the host's says nothing of a document, which has commands for several.
        """
        configured = self.auditor.selection.target.rocm
        if stated := configured if self.rocm_is_given else parsed.system.rocm:
            return [stated]
        matrix = self.auditor.matrix
        named = [rocm for install in reversed(parsed.installs) for rocm in rocms_of(matrix, install.document)]
        prefers_its_own = parsed.script.kind.is_document or parsed.run.tests_release
        if configured and not (named and prefers_its_own):
            return [configured]
        # People take the nearest index that there is, so their own ROCm is often a later one of that major version.
        return [*named, *(other for rocm in named for other in matrix.series if other > rocm and other[0] == rocm[0])]

    def _judge(self, parsed: _ParsedRun, circumstances: Circumstances) -> Audit | None:
        run = self._audit(parsed, Guesses(circumstances))
        return run.audit if run else None

    def _audit(self, parsed: _ParsedRun, guesses: Guesses) -> RunAudit | None:
        """Simulate a run and judge the result. None if it asks for nothing that the rules are about."""
        target = self.auditor.under(guesses.taken).selection.target
        parsed = parsed.for_target(target)
        simulation = Simulation(self.auditor, parsed.system, parsed.steps, self.root)
        if not simulation.has_anything_to_judge:
            return None
        whole, dists = _merge_documents(parsed.installs, simulation.deciding_lines()), simulation.environment.dists
        audit = self.auditor.judge(whole, dists, is_one_request=len(parsed.installs) == 1)
        matrix = self.auditor.matrix
        own = [finding for finding in audit.findings if not _is_left_to_others(matrix, finding, parsed, dists)]
        own = _in_context(own, parsed)
        if not self.is_named and (user := _who_may_have_a_framework(matrix, parsed)):
            own = with_builds_in_doubt(own, dists, user)
        if parsed.run.image and not self.rocm_is_given:
            remark = "an image has no driver, and --rocm with the host's release would settle it"
            own = lowered(own, remark, lambda one: one.rule == "driver-window")
        warnings = [*simulation.label_warnings(), *simulation.leftover_warnings()]
        found = [*simulation.qualify(own), *warnings, *simulation.unknowns]
        findings = waive(found, self.auditor.waivers.allow)
        return RunAudit(audit._replace(findings=findings), simulation.simulated, parsed, guesses)


def _merge_documents(installs: Sequence[InstallCommand], lines: Sequence[Requirement]) -> Document:
    """Return a run's commands as one file, with the indexes of the command that asks for the last of these lines."""
    documents = [install.document for install in installs]
    last = next(
        (document for document in reversed(documents) if lines and lines[-1] in document.requirements), documents[-1]
    )
    ignored = [setting for document in documents for setting in document.ignored]
    return replace(last.with_line_notes_of(documents), requirements=lines, unpinnable=(), ignored=ignored)


def _is_left_to_others(matrix: Matrix, finding: Finding, parsed: _ParsedRun, dists: Sequence[Distribution]) -> bool:
    """Whether a finding is about a package that another command of the document installs, in a separate step."""
    missing = set(map(matrix.slot, finding.packages)).difference(matrix.slot(dist.name) for dist in dists)
    return not missing.isdisjoint(parsed.from_other_steps)


def _who_may_have_a_framework(matrix: Matrix, parsed: _ParsedRun) -> str | None:
    """Say who may have the ROCm builds before a run, unless it shows that it starts without them."""
    kind, run = parsed.script.kind, parsed.run
    if parsed.system.frameworks or kind in (ScriptKind.DOCKERFILE, ScriptKind.APPTAINER):
        return None
    if kind is ScriptKind.WORKFLOW:
        return None if _gets_framework_itself(matrix, parsed, is_fresh=bool(run.image)) else "the runner"
    if kind.is_document or kind is ScriptKind.NOTEBOOK:
        return None if _gets_framework_itself(matrix, parsed, is_fresh=_starts_afresh(run)) else "the reader"
    names_it = any(_names_framework(matrix, install) for install in parsed.installs)
    sets_up = run.modules or any(install.document.names_a_source for install in parsed.installs)
    return None if (names_it and sets_up) or _starts_afresh(run) or run.image else "its user"


def _gets_framework_itself(matrix: Matrix, parsed: _ParsedRun, *, is_fresh: bool) -> bool:
    """Whether a run asks for the framework, and either names a source or has none to begin with.

    Whoever only installs a project has the framework from somewhere else, or has no use for the GPU there.
    """
    installs = parsed.installs
    asks_for_it = any(_names_framework(matrix, one) or (one.included and _is_rocm(matrix, one)) for one in installs)
    return asks_for_it and (is_fresh or any(one.document.names_a_source for one in installs))


def _starts_afresh(run: Run) -> bool:
    commands = (step.command for step in run.commands)
    return run.is_own_environment or any(command.reinstalls or command.action == "uninstall" for command in commands)


def _in_context(findings: list[Finding], parsed: _ParsedRun) -> list[Finding]:
    """Lower the errors that are none if a document leaves something unsaid, or if no GPU is used afterwards."""
    kind, text = parsed.script.kind, parsed.script.file.text
    names_no_source = not any(install.document.names_a_source for install in parsed.installs)
    if not kind.is_document and _PATCHES.search(text):
        findings = lowered(findings, "unless the script's patch ports it", lambda one: one.rule == "cuda-only")
    if (kind.is_document or kind is ScriptKind.NOTEBOOK) and names_no_source:
        remark = "the command names no index, and may leave that out for short"
        return lowered(findings, remark, lambda one: one.rule in _ABSENT_FROM_INDEX, Severity.UNKNOWN)
    # An image is there to be run, whatever wheels are built on the way.
    if kind.is_document or kind in (ScriptKind.DOCKERFILE, ScriptKind.APPTAINER) or not _BUILDS_A_WHEEL.search(text):
        return findings
    remark = "that does no harm if the script only builds a wheel"
    return lowered(findings, remark, _matters_only_on_a_gpu)


def _matters_only_on_a_gpu(finding: Finding) -> bool:
    lacks_kernels = isinstance(finding.reason, DeviceWheelAbsent | SdkKernelsAbsent)
    return lacks_kernels or finding.rule in ("triton-hip-major", "plugin-skew")


def _python_refusals(matrix: Matrix, run: RunAudit) -> Iterator[Finding]:
    """Yield an error for each project whose `requires-python` rules out the run's Python, in any patch release."""
    target = run.audit.document.target
    patches = [target.with_python(Release((*target.python.series, patch))) for patch in range(_MOST_PATCHES)]
    for document in (install.document for install in run.installs):
        for (bound,), place, *_ in document.python:
            if not any(patch.accepts(bound) for patch in patches):
                message = f"the project requires Python {bound}, and this command runs on {target.python.series}"
                fix = "use an image or an environment with such a Python, or widen requires-python"
                found = finding_for(matrix, "python-unsupported", message, fix=fix, location=place)
                yield from waive([found], document.line_waivers.get(place, frozenset()))


def _python_of(parsed: _ParsedRun) -> Release | None:
    """Return the Python that the commands or the run name, or that of the base system if the script gets no other."""
    run, system = parsed.run, parsed.system
    named = [*(step.command.python for step in run.commands), run.python]
    may_get_another = _GETS_A_PYTHON.search(parsed.script.file.text)
    if not (may_get_another and run.is_own_environment):
        named.append(system.python)
    if not may_get_another:
        named.append(system.default_python)
    return next(filter(None, map(_known_python, named)), None)


def _only_python_in(script: Script) -> Release | None:
    """Return the Python that a file speaks of, if it is just one. Nothing ties that to a command, so it is a guess."""
    # A system package puts another Python beside `python3`, and leaves that as it is.
    mentions = {*_MENTIONS_A_PYTHON.findall(_SYSTEM_INSTALL.sub("", script.file.text))}
    return _known_python(mentions.pop()) if len(mentions) == 1 else None


def _known_python(version: str | None) -> Release | None:
    series = ".".join((version or "").split(".")[:2])
    return next((python for python in PYTHONS if str(python) == series), None)


# Which runs of a script are for ROCm, and which of their commands


def _asks_for_rocm(matrix: Matrix, parsed: _ParsedRun) -> bool:
    return any(_is_rocm(matrix, install) for install in parsed.installs)


def _is_for_rocm(matrix: Matrix, parsed: _ParsedRun, by_path: Platform | None) -> bool:
    """Whether a run is for ROCm. The nearest thing that names a platform decides."""
    if _asks_for_rocm(matrix, parsed):
        return True  # pip install torch --index-url .../rocm6.2
    if parsed.run.platform is Platform.OTHER:
        return False  # if nvidia-smi; then ...
    if any(install.step.guard is Platform.ROCM for install in parsed.installs):
        return True  # if rocminfo; then ...
    # The image or a module, then the name of the job or the stage, then that of the file.
    return (parsed.system.platform or parsed.run.platform or by_path) is Platform.ROCM


def _is_rocm(matrix: Matrix, install: InstallCommand) -> bool:
    return platform_of(matrix, install.document) is Platform.ROCM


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
    if parsed.system.frameworks or _asks_for_rocm(matrix, parsed):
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
        install = parsed.installs[parsed.run.subject]
        own = platform_of(matrix, install.document)
        is_told_for_rocm = (install.step.guard or platform) is Platform.ROCM and not uses_directml(install.document)
        if own is Platform.ROCM and _needs_judging(matrix, parsed, install):
            for_rocm.append(parsed)
        elif own is None and is_told_for_rocm and _names_framework(matrix, install):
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
    """Return the slots that a document's command fills by itself, without the steps that go with it."""
    names = (requirement.name for requirement in parsed.installs[parsed.run.subject].document.requirements)
    return frozenset(map(matrix.slot, filter(matrix.is_managed, names)))


def _note_other_steps(matrix: Matrix, parsed: _ParsedRun, steps: set[frozenset[str]]) -> _ParsedRun:
    """Note the slots that a document's other steps fill.

    A command that names some of the same packages is an alternative. One that names only others is a step.
    """
    own = _slots_in(matrix, parsed)
    return parsed._replace(from_other_steps=frozenset().union(*filter(own.isdisjoint, steps)))
