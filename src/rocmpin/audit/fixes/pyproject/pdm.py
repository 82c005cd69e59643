"""PDM's way: a `[[tool.pdm.source]]`, pooled with the others, so that a labelled pin picks the build."""

from __future__ import annotations

from rocmpin.audit.fixes.changes import ReachIndex
from rocmpin.audit.fixes.editor import CannotEdit
from rocmpin.audit.fixes.pyproject.platforms import System
from rocmpin.audit.fixes.pyproject.toml import at
from rocmpin.audit.fixes.pyproject.tool import Tool
from rocmpin.model import normalize
from rocmpin.platforms import names_rocm


class Pdm(Tool):
    def reach(self, index: ReachIndex) -> None:
        self._refuse_if_others_would_see(index)
        for name in index.supplies:
            self._set_apart(name)
        row = self._define("pdm", "source", index, {"type": "find_links" if index.is_listing else None})
        for other in at(self._toml, "tool", "pdm", "source"):
            if other["name"] != row["name"]:
                # A package that a source includes comes from nowhere else.
                included = other.get("include_packages", [])
                for name in [name for name in included if normalize(name) in index.supplies]:
                    included.remove(name)

    def _set_apart(self, name: str) -> None:
        if self._systems_to_spare(name):
            raise CannotEdit(f"PDM locks one {name} for all platforms, and the project has it for others than ROCm's")

    def _has_rocm_source(self, name: str, system: System) -> bool:
        return any(names_rocm(row.get("url", "")) for row in at(self._toml, "tool", "pdm").get("source", []))
