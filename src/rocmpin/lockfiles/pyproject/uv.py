"""[tool.uv]: sources, constraints and overrides. A member of a workspace has those of its root too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from rocmpin.addresses import as_url, local_path
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import Table, as_list, list_at
from rocmpin.lockfiles.pyproject.indexes import NamedIndexes, folder_of
from rocmpin.lockfiles.pyproject.standard import parse_requirements
from rocmpin.lockfiles.pyproject.uvsettings import UvSettings
from rocmpin.lockfiles.pyproject.workspace import Member, UvTable, members_of, settings_of, uv_table_in, workspace_root
from rocmpin.lockfiles.selection import Selection
from rocmpin.lockfiles.trees import in_tree
from rocmpin.model import Location, Override, Requirement, SourceTree, TreeKind, normalize


class _Source(NamedTuple):
    """A row of [tool.uv.sources], which can be for one extra, group or platform only."""

    table: Table
    indexes: NamedIndexes
    """Those of the file that it is written in."""

    @property
    def extra_or_group(self) -> str | None:
        name: str | None = self.table.get("extra") or self.table.get("group")
        return name

    def applies(self, active: Collection[str], selection: Selection) -> bool:
        if self.extra_or_group is not None and normalize(self.extra_or_group) not in active:
            return False
        return selection.admits(self.table.get("marker"), active)


class Uv:
    """uv's tables, which are empty in a project that has none."""

    def __init__(self, file: TextFile, table: Table) -> None:
        self._own = UvTable(file, table)
        self._root = workspace_root(self._own)
        self._sources = _sources_in(self._root, self._root) | _sources_in(self._own, self._root)
        self.groups = {"dev": table["dev-dependencies"]} if "dev-dependencies" in table else {}

    def overridden(self) -> set[str]:
        return {override.name for override in self._requirements("override-dependencies")}

    def rocm_extras(self) -> list[str]:
        """The extras and groups that take some package from a ROCm index."""
        names = []
        for sources in self._sources.values():
            for source in sources:
                index = source.indexes.urls.get(source.table.get("index", "").lower(), "")
                if "rocm" in index and source.extra_or_group:
                    names.append(source.extra_or_group)
        return names

    def with_sources(
        self, requirements: Iterable[Requirement], active: Iterable[str], selection: Selection
    ) -> list[Requirement]:
        """Tie each requirement to the first of its sources that applies with the `active` extras and groups."""
        active = set(map(normalize, active))
        return [self._tied(requirement, active, selection) for requirement in requirements]

    def _tied(self, requirement: Requirement, active: Collection[str], selection: Selection) -> Requirement:
        for source in self._sources.get(requirement.name, ()):
            if source.applies(active, selection):
                if source.table.get("workspace"):
                    return _as_dependency(self._at_member(requirement), source.table)
                return _as_dependency(source.indexes.tie(requirement, source.table, "index"), source.table)
        return requirement

    @cached_property
    def members(self) -> dict[str, Member]:
        return members_of(self._root) if "workspace" in self._root.table else {}

    def all_members(self) -> Iterator[Requirement]:
        for name, member in self.members.items():
            yield _as_dependency(self._at_member(Requirement(name, location=Location(member.file.name))), {})

    def _at_member(self, requirement: Requirement) -> Requirement:
        """One that the workspace lacks gets the root's folder, so that it is an error only if it is needed."""
        member = self.members.get(requirement.name)
        folder = member.folder if member else folder_of(self._root.file)
        return in_tree(requirement, SourceTree(TreeKind.MEMBER, as_url(".", folder)))

    def with_settings(self, document: Document, active: Iterable[str], selection: Selection) -> Document:
        stated = self._requirements("override-dependencies")
        applying = [override for override in stated if override.applies(selection.target)]
        # An override whose marker does not hold was the older way to exclude a package.
        left_out = self.overridden() - {override.name for override in applying}
        excluded = list_at(*self._root, "exclude-dependencies")
        left_out.update(normalize(name) for name in excluded if isinstance(name, str))
        document = replace(
            document,
            constraints=list(self._requirements("constraint-dependencies")),
            overrides=list(map(Override, self.with_sources(applying, active, selection))),
            left_out=frozenset(left_out),
        )
        member_indexes = [] if self._root is self._own else list_at(*self._own, "index")
        return UvSettings(settings_of(self._root), member_indexes).apply_to(document)

    def _requirements(self, key: str) -> Iterator[Requirement]:
        return parse_requirements(self._root.file, self._root.table.get(key, ()), key)


def _as_dependency(requirement: Requirement, source: Table) -> Requirement:
    """uv builds a folder that something depends on, unless the source or else the project says `package = false`."""
    tree = requirement.tree
    folder = local_path(tree.address) if tree else None
    if tree is None or folder is None:
        return requirement
    is_package = source["package"] if "package" in source else uv_table_in(folder).get("package", True)
    return in_tree(requirement, tree._replace(is_virtual=not is_package))


def _sources_in(owner: UvTable, root: UvTable) -> dict[str, Sequence[_Source]]:
    indexes = NamedIndexes(owner.file, [*list_at(*owner, "index"), *list_at(*root, "index")])
    return {
        normalize(name): [_Source(row, indexes) for row in as_list(rows)]
        for name, rows in owner.table.get("sources", {}).items()
    }
