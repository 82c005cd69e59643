"""The result of `install`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmpin.model import Distribution, Report

if TYPE_CHECKING:
    from rocmpin.host.probe import Probes


class Outcome(Enum):
    PLANNED = "planned"
    """Told to `Progress.planned`, before anything is downloaded."""
    DRY_RUN = "dry-run"
    UNCHANGED = "unchanged"
    INSTALLED = "installed"


@dataclass(frozen=True, kw_only=True)
class InstallReport(Report):
    environment: Path
    outcome: Outcome
    added: tuple[Distribution, ...]
    removed: tuple[Distribution, ...]
    repaired: tuple[str, ...] = ()
    """The names of the added packages that only get back the files that they had lost."""
    reinstalled: tuple[str, ...] = ()
    """The names of the added packages that were asked to be installed afresh."""
    needs_variables: bool = False
    """Programs in this environment should be started with `rocmpin run`."""
    probed: Probes | None = None

    def _details(self) -> dict[str, Any]:
        return {
            "environment": str(self.environment),
            "outcome": self.outcome.value,
            "add": [{"name": dist.name, "version": str(dist.version), "size": dist.size} for dist in self.added],
            "remove": [{"name": dist.name, "version": str(dist.version)} for dist in self.removed],
            "repair": list(self.repaired),
            **(self.probed.to_json() if self.probed else {}),
        }
