"""What `sync` would do to an environment: install a lock, and remove what it lacks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from rocmpin.errors import InputError
from rocmpin.host.installed import Installed
from rocmpin.index.catalog import IndexCatalog
from rocmpin.install.proposal import Proposal
from rocmpin.model import Distribution, Finding
from rocmpin.plan.inputs import Inputs
from rocmpin.reasons.environments import ReplacesEditable
from rocmpin.resolve.installed import environment_after

_TOOLS = ("pip", "setuptools", "wheel", "rocmpin")
"""Without these, the environment could not be changed again in the way that it was made."""


class SyncProposal(Proposal):
    VERB = "sync"

    def __init__(
        self, inputs: Inputs, catalog: IndexCatalog, installed: Sequence[Installed], prefix: Path, *, on_wsl: bool
    ) -> None:
        _, lock, *_ = inputs.requirements
        if not lock.is_lock:
            hint = "make one with `rocmpin lock -r FILE -o LOCK`, or add the file's packages with `rocmpin install -r`"
            raise InputError("is not a lock, so it does not say all that is to stay", lock.name, hint=hint)
        # The resolver is not shown the rest, whose requirements must have no say in what is installed.
        locked = {inputs.matrix.slot(entry.name) for entry in lock.requirements if entry.applies(inputs.target)}
        in_lock = [package for package in installed if inputs.matrix.slot(package.dist.name) in locked]
        super().__init__(inputs, catalog, in_lock, prefix, on_wsl=on_wsl)
        self.installed = installed

    @cached_property
    def environment_after(self) -> dict[str, Distribution]:
        planned = environment_after(self._matrix, self.request, self.solution.dists)
        taken = set(map(self._matrix.slot, planned))
        spared = {dist.name: dist for dist in self._spared(planned) if self._matrix.slot(dist.name) not in taken}
        return spared | planned

    def _spared(self, planned: dict[str, Distribution]) -> list[Distribution]:
        """What conda installed, and the tools with all that they need."""
        unplanned = {old.dist.name: old.dist for old in self.installed if old.dist.name not in planned}
        spared = [old.dist for old in self.installed if old.is_from_conda(self._prefix)]
        pending = list(_TOOLS)
        while pending:
            if dist := unplanned.pop(pending.pop(), None):
                spared.append(dist)
                pending += [requirement.name for requirement in dist.needs(self.request.target)]
        return spared

    @cached_property
    def remarks(self) -> list[Finding]:
        """Unlike `install`, this was asked to remove an editable install that the lock lacks. Its checkout stays."""
        return [finding for finding in super().remarks if not isinstance(finding.reason, ReplacesEditable)]
