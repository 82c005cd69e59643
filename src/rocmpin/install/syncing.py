"""What `sync` would do to an environment: install a lock, and remove what it lacks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from rocmpin.addresses import local_path
from rocmpin.errors import InputError
from rocmpin.host.installed import Installed
from rocmpin.install.proposal import Proposal
from rocmpin.lockfiles.document import Document
from rocmpin.model import Distribution, Finding
from rocmpin.plan.inputs import Inputs
from rocmpin.reasons.environments import ReplacesEditable
from rocmpin.resolve.installed import environment_after

_TOOLS = ("pip", "setuptools", "wheel", "rocmpin")
"""Without these, the environment could not be changed again in the way that it was made."""
_LOCKS_OF_A_PROJECT = ("uv.lock", "poetry.lock", "pdm.lock")


class SyncProposal(Proposal):
    VERB = "sync"

    @staticmethod
    def shown_to_resolver(inputs: Inputs, installed: Sequence[Installed]) -> Sequence[Installed]:
        """Only those that the lock has, since the rest are to go. Anything but a whole lock is an error."""
        _, lock, *_ = inputs.requirements
        if not lock.is_lock:
            hint = "make one with `rocmpin lock -r FILE -o LOCK`, or add the file's packages with `rocmpin install -r`"
            raise InputError("is not a lock, so it does not say all that is to stay", lock.name, hint=hint)
        _check_looks_whole(lock)
        locked = {inputs.matrix.slot(entry.name) for entry in lock.requirements if entry.applies(inputs.target)}
        return [package for package in installed if inputs.matrix.slot(package.dist.name) in locked]

    @cached_property
    def environment_after(self) -> dict[str, Distribution]:
        planned = environment_after(self._matrix, self.request, self.solution.dists)
        taken = set(map(self._matrix.slot, planned))
        spared = {dist.name: dist for dist in self._spared(planned) if self._matrix.slot(dist.name) not in taken}
        return spared | planned

    def _spared(self, planned: dict[str, Distribution]) -> list[Distribution]:
        """What conda installed, the lock's own project, and the tools with all that they need."""
        unplanned = {old.dist.name: old.dist for old in self.installed if old.dist.name not in planned}
        spared = [old.dist for old in self.installed if old.is_from_conda(self._prefix)]
        spared += filter(self._is_the_project, unplanned.values())
        pending = list(_TOOLS)
        while pending:
            if dist := unplanned.pop(pending.pop(), None):
                spared.append(dist)
                pending += [requirement.name for requirement in dist.needs(self.request.target)]
        return spared

    def _is_the_project(self, dist: Distribution) -> bool:
        """uv, Poetry and PDM lock what a project needs, and keep the project itself installed beside that."""
        _, lock, *_ = self.inputs.requirements
        if lock.format not in _LOCKS_OF_A_PROJECT:
            return False
        is_listed = any(one.name == dist.name and one.tree and not one.tree.is_virtual for one in lock.reserved)
        return is_listed or (
            dist.tree is not None and local_path(dist.tree.address) == Path(lock.name).resolve().parent
        )

    @cached_property
    def remarks(self) -> list[Finding]:
        """Unlike `install`, this was asked to remove an editable install that the lock lacks. Its checkout stays."""
        return [finding for finding in super().remarks if not isinstance(finding.reason, ReplacesEditable)]


def _check_looks_whole(lock: Document) -> None:
    """A lock that was cut off would have the rest removed. One with no last line to miss can only show signs of it."""
    if lock.header and lock.header.promises_last_line:
        return
    hint = "restore it or lock again; `rocmpin install -r` takes it as it is, and removes nothing"
    if not lock.requirements and not lock.project:
        raise InputError("lists no packages, so it may have been cut off", lock.name, hint=hint)
    names = {entry.name for entry in lock.requirements}
    for entry in lock.requirements if lock.header else ():
        if lacking := sorted(set(entry.via) - names):
            message = f"has {entry.name} for the sake of {lacking[0]}, which it lacks, so it may have been cut off"
            raise InputError(message, lock.name, hint=hint)
