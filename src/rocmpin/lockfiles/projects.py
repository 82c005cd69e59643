"""What a project that is given as a folder tells uv beyond its metadata: sources, indexes and overrides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.addresses import local_path
from rocmpin.files import parse_toml, read_text
from rocmpin.lockfiles.damage import damage_at
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.pyproject.workspace import UvTable, workspace_root
from rocmpin.lockfiles.reader import read_document
from rocmpin.lockfiles.trees import at_its_folder
from rocmpin.model import Location, Requirement, normalize
from rocmpin.target import Target


def settings_of_folders(folders: Sequence[Requirement], target: Target) -> Iterator[Document]:
    """Documents that ask for nothing. Of a folder that another one brings, only the sources count, as with uv."""
    pending = [(requirement, True) for requirement in folders]
    seen: set[Path] = set()
    while pending:
        requirement, is_asked_for = pending.pop(0)
        path = _pyproject_of(requirement)
        if path is None or path in seen:
            continue
        seen.add(path)
        if document := _uv_settings(path, requirement.extras, target):
            pending += [(one, False) for one in document.reserved if one.tree]
            if is_asked_for and not requirement.name:
                yield document
            else:
                yield Document(document.name, document.format, target, (), reserved=document.reserved)


def _pyproject_of(requirement: Requirement) -> Path | None:
    tree = at_its_folder(requirement).tree
    folder = local_path(tree.address) if tree else None
    if tree is None or folder is None:
        return None
    path = folder / (tree.subdirectory or "") / "pyproject.toml"
    return path if path.is_file() else None


def _uv_settings(path: Path, extras: frozenset[str], target: Target) -> Document | None:
    file = read_text(path)
    data = parse_toml(file)
    with damage_at(Location(file.name)):
        project, own = data.get("project"), UvTable(file, data.get("tool", {}).get("uv", {}))
        if not project or "dependencies" in project.get("dynamic", ()) or not workspace_root(own).table:
            return None
        chosen = sorted(extras.intersection(map(normalize, project.get("optional-dependencies", ()))))
    document = read_document(file, Selection(target, chosen))
    tied = [requirement for requirement in document.requirements if requirement.index or requirement.url]
    return replace(document, requirements=(), reserved=[*tied, *document.reserved])
