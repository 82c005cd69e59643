"""pdm.lock, in which each package states its groups and its marker."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import TextFile, parse_toml
from rocmpin.lockfiles.damage import check_count, damage_at
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Edge, Table, exactly, with_via
from rocmpin.lockfiles.flatlock import name_in, one_of_each, pyproject_beside, requested_beside
from rocmpin.lockfiles.places import Places
from rocmpin.lockfiles.pyproject.pdm import Pdm
from rocmpin.lockfiles.trees import at_stated_address
from rocmpin.model import Location, Requirement, normalize

_DEFAULT_GROUP = "default"


def read_pdm_lock(file: TextFile, data: Table, selection: Selection) -> Document:
    lock = _PdmLock.parse(file, data)
    selection = selection.on_python(lock.requires_python)
    chosen = selection.choose(file, lock.groups)
    requirements, edges = lock.applicable({_DEFAULT_GROUP, *(chosen or lock.groups)}, selection)
    requirements = with_via(one_of_each(requirements), edges, requested_beside(file))
    document = Document(
        file.name, "pdm.lock", selection.target, requirements, closed=True, chosen=chosen, remake="pdm lock"
    )
    # The lock names no index: PDM looks for each entry in the project's sources.
    if project := pyproject_beside(file):
        return Pdm(project, parse_toml(project).get("tool", {}).get("pdm", {})).with_indexes(document)
    return document


class _PdmLock(NamedTuple):
    requires_python: str | None
    """That of the first of the targets that it was made for."""
    groups: Sequence[str]
    """All but the default one."""
    packages: Sequence[Table]
    places: Places

    @classmethod
    def parse(cls, file: TextFile, data: Table) -> _PdmLock:
        packages, metadata = data.get("package", []), data["metadata"]
        check_count(file, len(packages))
        first_target: Table = next(iter(metadata.get("targets", ())), {})
        groups = [group for group in metadata.get("groups", ()) if group != _DEFAULT_GROUP]
        return cls(first_target.get("requires_python"), groups, packages, Places(file, "package"))

    def applicable(self, active_groups: set[str], selection: Selection) -> tuple[list[Requirement], list[Edge]]:
        """The packages that would be installed, and what each depends on."""
        requirements, edges = [], []
        for row, package in enumerate(self.packages):
            with damage_at(self.places[row]):
                if not _applies(package, active_groups, selection):
                    continue
                name = normalize(package["name"])
                edges += [Edge(name, name_in(dependency)) for dependency in package.get("dependencies", ())]
                # An entry with extras repeats the plain one, and adds only dependencies.
                if not package.get("extras"):
                    requirements.append(_requirement(name, package, self.places[row], selection))
        return requirements, edges


def _applies(package: Table, active_groups: set[str], selection: Selection) -> bool:
    shared_groups = active_groups.intersection(package.get("groups", [_DEFAULT_GROUP]))
    return bool(shared_groups) and selection.admits(package.get("marker"))


def _requirement(name: str, package: Table, place: Location, selection: Selection) -> Requirement:
    requirement = Requirement(name, exactly(package.get("version")), location=place)
    requirement = at_stated_address(requirement, package, Path(place.file).parent)
    # A file has its address only in a lock made with the static_urls strategy.
    files = [(file.get("url") or file["file"], file.get("hash")) for file in package.get("files", ())]
    return selection.with_best_wheel(requirement, files)
