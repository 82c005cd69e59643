"""A folder or a checkout as the header of a rocmpin lock records it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.addresses import as_url, local_path
from rocmpin.lockfiles.entries import Table, exactly
from rocmpin.model import Distribution, Location, Requirement, SourceTree, TreeKind, is_commit, normalize


class LockedTree(NamedTuple):
    name: str
    version: str
    path: str | None = None
    """Of a folder, from the lock's own."""
    editable: bool = False
    git: str | None = None
    """Of a checkout, as it was asked for: with its branch or tag."""
    commit: str | None = None
    via: tuple[str, ...] = ()

    @classmethod
    def of(cls, dist: Distribution, tree: SourceTree, lock_folder: Path) -> LockedTree:
        entry = cls(dist.name, str(dist.version), via=() if dist.requested else dist.via)
        folder = local_path(tree.address)
        if folder is None:
            return entry._replace(git=tree._replace(commit=None).url, commit=tree.commit)
        path = os.path.relpath(folder / (tree.subdirectory or ""), os.path.realpath(lock_folder))
        is_plainly_a_path = path.partition("/")[0] in (".", "..")  # pip would take a bare name for a package's
        return entry._replace(path=path if is_plainly_a_path else f"./{path}", editable=tree.is_editable)

    @classmethod
    def parse(cls, table: Table) -> LockedTree:
        """Raises what `damage_at` reports."""
        entry = cls(normalize(table["name"]), str(table["version"]), via=tuple(map(normalize, table.get("via", ()))))
        if "git" not in table:
            return entry._replace(path=os.fspath(table["path"]), editable=table.get("editable") is True)
        if not table["git"].startswith("git+") or not is_commit(table["commit"]):
            raise ValueError(f"{entry.name} is not pinned to a commit of a git repository")
        return entry._replace(git=table["git"], commit=table["commit"])

    def table(self) -> dict[str, Any]:
        fields = self._asdict() | {"via": list(self.via)}
        return {key: value for key, value in fields.items() if value}

    @property
    def checkout(self) -> SourceTree | None:
        return SourceTree.in_repository(self.git)._replace(commit=self.commit) if self.git else None

    def requirement(self, place: Location) -> Requirement:
        kind = TreeKind.EDITABLE if self.editable else TreeKind.FOLDER
        tree = self.checkout or SourceTree(kind, as_url(self.path or ".", Path(place.file).parent))
        return Requirement(self.name, exactly(self.version), url=tree.address, via=self.via, location=place, tree=tree)

    def arguments(self) -> list[str]:
        """What names it to `pip install` and `uv pip install`, run beside the lock."""
        if checkout := self.checkout:
            return [f"{self.name} @ {checkout.url}"]
        return ["-e", str(self.path)] if self.editable else [str(self.path)]
