"""Which runs of a script are for ROCm, and which of their commands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.audit.commands.machines import Machine
from rocmpin.audit.intent import platform_of
from rocmpin.matrix import Matrix
from rocmpin.platforms import Platform
from rocmpin.scripts.documents import INDEX_OPTIONS, Install
from rocmpin.scripts.kinds import Kind
from rocmpin.scripts.runs import BlindSpot, Run
from rocmpin.target import Target


class Candidate(NamedTuple):
    """A run whose commands have been read."""

    run: Run
    machine: Machine
    steps: Sequence[Install | BlindSpot]
    from_other_steps: frozenset[str] = frozenset()
    """In a document, the slots that its other commands fill."""

    @property
    def installs(self) -> list[Install]:
        return [step for step in self.steps if isinstance(step, Install)]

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
        BlindSpot.SKIPPED if isinstance(step, Install) and _is_left_alone(matrix, step, candidate) else step
        for step in candidate.steps
    ]
    return candidate._replace(steps=steps)


def _is_left_alone(matrix: Matrix, install: Install, candidate: Candidate) -> bool:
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


def _asks_for_cuda_on_rocm(install: Install, machine: Machine) -> bool:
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


def _needs_judging(matrix: Matrix, candidate: Candidate, install: Install) -> bool:
    """Not if it only installs a file that names its own indexes. That is judged by itself, for the project's ROCm."""
    adds_to_the_file = install.written or candidate.machine.rocm or any(map(install.step.command.has, INDEX_OPTIONS))
    if install.included and install.document.names_a_source and not adds_to_the_file:
        return False
    return bool(install.unreadable or _slots_in(matrix, candidate))


def _names_framework(matrix: Matrix, install: Install) -> bool:
    """In the command itself. One in a file that it reads may be expected to be there already."""
    return any(matrix.dictates(own.name) and matrix.family(own.name) for own, _ in install.written)


def _slots_in(matrix: Matrix, candidate: Candidate) -> frozenset[str]:
    names = (one.name for install in candidate.installs for one in install.document.requirements)
    return frozenset(map(matrix.slot, filter(matrix.governs, names)))


def _with_other_steps(matrix: Matrix, candidate: Candidate, steps: set[frozenset[str]]) -> Candidate:
    """A command that names some of the same packages is an alternative. One that names only others is a step."""
    own = _slots_in(matrix, candidate)
    return candidate._replace(from_other_steps=frozenset().union(*filter(own.isdisjoint, steps)))
