"""uv's table in pyproject.toml, uv.toml and workspaces. uv.lock has a module of its own."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InputError
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.document import Document, IgnoredSetting, cutoff_in, ignored_in, unread_cutoff, uv_routing
from rocmpin.lockfiles.entries import Table, as_list, in_tree, list_at
from rocmpin.lockfiles.locations import damage_at, find_line, key_pattern
from rocmpin.lockfiles.selection import Selection
from rocmpin.lockfiles.standard import NamedIndexes, directory_of, parse_requirements, url_in
from rocmpin.model import MAIN_INDEX, BuildSettings, Location, Override, Requirement, SourceTree, TreeKind, normalize
from rocmpin.reasons.notes import OnlyForUvPip
from rocmpin.urls import as_url, local_path

_PYPROJECT = "pyproject.toml"
_NOT_HONOURED = {
    "resolution": ("highest",),
    "prerelease": ("allow", "if-necessary", "if-necessary-or-explicit"),
    "prerelease-package": (),
    "exclude-newer-package": (),
    "dependency-metadata": (),
    "no-binary": (),
    "no-binary-package": (),
    "no-sources": (),
    "no-sources-package": (),
}
_CHOOSE_PACKAGES_FOR_UV_PIP = ("torch-backend", "index-url", "extra-index-url", "find-links", "exclude-newer")


class UvConfig:
    """[tool.uv]: sources, constraints and overrides. A member of a workspace has those of its root too.

    It is empty in a project that does not use uv.
    """

    def __init__(self, file: TextFile, table: Table) -> None:
        self._own = _UvTable(file, table)
        self._root = _workspace_root(self._own)
        self._sources = _sources_in(self._root, self._root) | _sources_in(self._own, self._root)
        self.groups = {"dev": table["dev-dependencies"]} if "dev-dependencies" in table else {}

    def overridden(self) -> set[str]:
        """Return the names that `override-dependencies` lists, whatever their markers."""
        return {override.name for override in self._requirements("override-dependencies")}

    def rocm_extras(self) -> list[str]:
        """Return the extras and groups that take some package from a ROCm index."""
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
    def members(self) -> dict[str, WorkspaceMember]:
        return _members_of(self._root) if "workspace" in self._root.table else {}

    def all_members(self) -> Iterator[Requirement]:
        """Yield a requirement on each member of the workspace."""
        for name, member in self.members.items():
            yield _as_dependency(self._at_member(Requirement(name, location=Location(member.file.name))), {})

    def _at_member(self, requirement: Requirement) -> Requirement:
        """Tie a requirement to a workspace member.

        A name that the workspace lacks gets the root's directory, so that it is an error only if it is needed.
        """
        member = self.members.get(requirement.name)
        directory = member.directory if member else directory_of(self._root.file)
        return in_tree(requirement, SourceTree(TreeKind.MEMBER, as_url(".", directory)))

    def with_settings(self, document: Document, active: Iterable[str], selection: Selection) -> Document:
        """Return the document with uv's constraints, overrides, exclusions and settings for resolving."""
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
        return _UvSettings(_settings_of(self._root), member_indexes).apply_to(document)

    def _requirements(self, key: str) -> Iterator[Requirement]:
        return parse_requirements(self._root.file, self._root.table.get(key, ()), key)


class _UvTable(NamedTuple):
    """[tool.uv], or the whole of a uv.toml."""

    file: TextFile
    table: Table


class _UvSource(NamedTuple):
    """A row of [tool.uv.sources], which can be for one extra, group or platform only."""

    table: Table
    indexes: NamedIndexes
    """The indexes that the row can name: those of its own file, and of the workspace's root."""

    @property
    def extra_or_group(self) -> str | None:
        name: str | None = self.table.get("extra") or self.table.get("group")
        return name

    def applies(self, active: Collection[str], selection: Selection) -> bool:
        if self.extra_or_group is not None and normalize(self.extra_or_group) not in active:
            return False
        return selection.admits(self.table.get("marker"), active)


def _as_dependency(requirement: Requirement, source: Table) -> Requirement:
    """Mark the requirement's directory as virtual if uv would not install it.

    uv builds a directory that something depends on, unless the source or else the project says `package = false`.
    """
    tree = requirement.tree
    directory = local_path(tree.base_url) if tree else None
    if tree is None or directory is None:
        return requirement
    is_package = source["package"] if "package" in source else uv_table_in(directory).get("package", True)
    return in_tree(requirement, tree._replace(is_virtual=not is_package))


def _sources_in(owner: _UvTable, root: _UvTable) -> dict[str, Sequence[_UvSource]]:
    indexes = NamedIndexes(owner.file, [*list_at(*owner, "index"), *list_at(*root, "index")])
    return {
        normalize(name): [_UvSource(row, indexes) for row in as_list(rows)]
        for name, rows in owner.table.get("sources", {}).items()
    }


def uv_table_in(directory: Path) -> Table:
    """Return the [tool.uv] of the project in a directory, or an empty table."""
    if not os.path.isfile(directory / _PYPROJECT):
        return {}
    table: Table = parse_toml(read_text(directory / _PYPROJECT)).get("tool", {}).get("uv", {})
    return table


def default_groups(uv: Table, groups: Collection[str], chosen: Collection[str]) -> set[str]:
    """Return the `groups` that `default-groups` names, less any that is declared to conflict with a `chosen` name."""
    stated = uv.get("default-groups", [])
    wanted, chosen = set(map(normalize, groups if stated == "all" else stated)), set(map(normalize, chosen))
    for conflict in uv.get("conflicts", ()):
        rivals = {normalize(item.get("group") or item.get("extra") or "") for item in conflict}
        if rivals & chosen:
            wanted -= rivals
    return wanted.intersection(map(normalize, groups))


# Settings for resolving


class _UvSettings:
    """uv's settings for resolving, from [tool.uv] or a uv.toml."""

    def __init__(self, settings: _UvTable, member_indexes: Sequence[Table]) -> None:
        """Read the settings. `member_indexes` are those of a workspace's member, which go before the root's."""
        self._file, self._table = settings
        self._indexes = [*member_indexes, *list_at(self._file, self._table, "index")]

    def apply_to(self, document: Document) -> Document:
        table = self._table
        if table or self._indexes:
            document = self._with_indexes(document)
        return replace(
            document,
            find_links=list(map(self._url, list_at(self._file, table, "find-links"))),
            no_index=bool(table.get("no-index")),
            pre=table.get("prerelease") == "allow",
            exclude_newer=cutoff_in(table),
            trusted_hosts=list_at(self._file, table, "allow-insecure-host"),
            # In a file that rocmpin wrote, the stated metadata is the matrix's own.
            ignored=[*document.ignored, *(() if document.header else self._ignored())],
        )

    def _with_indexes(self, document: Document) -> Document:
        """Return the document with uv's order of indexes. The default index comes last, wherever it is written."""
        default = self._default_index()
        shared = [index["url"] for index in self._indexes if not (index.get("explicit") or index.get("default"))]
        order = list(map(self._url, [*shared, *list_at(self._file, self._table, "extra-index-url")]))
        main = MAIN_INDEX if self._indexes else None
        if not default:
            order.append(MAIN_INDEX)
        elif default.get("explicit"):
            pass  # nothing comes from it unasked, and nothing takes its place
        elif _is_flat(default):
            order.append(self._url(default["url"]))
        else:
            order.append(MAIN_INDEX)
            main = self._url(default["url"])
        flat = frozenset(self._url(index["url"]) for index in self._indexes if _is_flat(index))
        return replace(document, index_url=main, routing=replace(uv_routing(self._file, self._table, order), flat=flat))

    def _default_index(self) -> Table:
        defaults = [index for index in self._indexes if index.get("default")]
        if len({index["url"] for index in defaults}) > 1:
            raise InputError("more than one index is the default", *find_line(self._file, key_pattern("default")))
        if defaults:
            return defaults[0]
        return {"url": self._table["index-url"]} if "index-url" in self._table else {}

    def _url(self, text: str) -> str:
        return url_in(self._file, text)

    def _ignored(self) -> Iterator[IgnoredSetting]:
        file, table = self._file, self._table
        yield from ignored_in(file, table, _NOT_HONOURED)
        yield from unread_cutoff(file, table)
        for index in self._indexes:
            yield from ignored_in(file, index, {"exclude-newer": ()})
        if "torch-backend" in table:
            yield IgnoredSetting(OnlyForUvPip("torch-backend"), find_line(file, key_pattern("torch-backend")))
        for key in _CHOOSE_PACKAGES_FOR_UV_PIP:
            if key in table.get("pip", {}):
                yield IgnoredSetting(OnlyForUvPip(f"pip.{key}"), find_line(file, key_pattern(key), r"^\[.*pip\]"))


def _settings_of(root: _UvTable) -> _UvTable:
    """Return the table that has a workspace's settings.

    A uv.toml takes the place of all the settings in [tool.uv], but not of its sources, overrides or constraints.
    """
    path = Path(root.file.name)
    if path.name != _PYPROJECT or not os.path.isfile(path.with_name("uv.toml")):
        return root
    file = read_text(path.with_name("uv.toml"))
    return _UvTable(file, parse_toml(file))


def _is_flat(index: Table) -> bool:
    return bool(index.get("format") == "flat")


# Builds from source


def build_settings_in(directory: Path) -> list[BuildSettings]:
    """Return what uv's settings for a project's directory say of builds from source."""
    if not os.path.isfile(directory / _PYPROJECT):
        return []
    project = read_text(directory / _PYPROJECT)
    with damage_at(Location(project.name)):
        file, table = _settings_of(
            _workspace_root(_UvTable(project, parse_toml(project).get("tool", {}).get("uv", {})))
        )
    with damage_at(Location(file.name)):
        return list(_build_settings(file, table))


def _build_settings(file: TextFile, table: Table) -> Iterator[BuildSettings]:
    yield BuildSettings("", _pairs(table.get("config-settings", {})), sees_plan=bool(table.get("no-build-isolation")))
    for name, settings in table.get("config-settings-package", {}).items():
        yield BuildSettings(normalize(name), _pairs(settings))
    for name, variables in table.get("extra-build-variables", {}).items():
        yield BuildSettings(normalize(name), variables={key: str(value) for key, value in variables.items()})
    for name in list_at(file, table, "no-build-isolation-package"):
        yield BuildSettings(normalize(name), sees_plan=True)
    extra_dependencies = table.get("extra-build-dependencies", {})
    for name in extra_dependencies:
        entries = [{"requirement": it} if isinstance(it, str) else it for it in list_at(file, extra_dependencies, name)]
        requires = tuple(parse_requirements(file, [entry["requirement"] for entry in entries], name))
        # A build that sees the plan finds its own version of the package there.
        matches_runtime = any(entry.get("match-runtime") for entry in entries)
        yield BuildSettings(normalize(name), requires=requires, sees_plan=matches_runtime)


def _pairs(settings: Table) -> tuple[tuple[str, str], ...]:
    return tuple((key, str(value)) for key, values in settings.items() for value in as_list(values))


# Workspaces


class WorkspaceMember(NamedTuple):
    """A project of a workspace."""

    name: str
    file: TextFile
    data: Table

    @property
    def directory(self) -> Path:
        return Path(self.file.name).parent


def _workspace_root(project: _UvTable) -> _UvTable:
    """Return the table of the workspace's root.

    That is the project's own, unless the nearest project above it counts it as a member.
    """
    path = Path(os.path.abspath(project.file.name))
    if path.name != _PYPROJECT or "workspace" in project.table:
        return project
    for directory in path.parent.parents:
        if os.path.isfile(directory / _PYPROJECT):
            return _root_of(path.parent, read_text(directory / _PYPROJECT)) or project
    return project


def _root_of(member: Path, file: TextFile) -> _UvTable | None:
    if "workspace" not in file.text:
        return None  # and then a fault in the file is no business of ours
    root = _UvTable(file, parse_toml(file).get("tool", {}).get("uv", {}))
    return root if member in _member_directories(root) else None


def _member_directories(root: _UvTable) -> list[Path]:
    top, workspace = os.path.abspath(Path(root.file.name).parent), root.table.get("workspace", {})
    excluded = [os.path.normpath(pattern) for pattern in list_at(root.file, workspace, "exclude")]
    directories = []
    for pattern in list_at(root.file, workspace, "members"):
        for found in sorted(map(os.path.normpath, glob.glob(pattern, root_dir=top, recursive=True))):
            if not any(fnmatchcase(found, exclusion) for exclusion in excluded):
                directories.append(Path(os.path.normpath(os.path.join(top, found))))
    return directories


def _members_of(root: _UvTable) -> dict[str, WorkspaceMember]:
    """Return the projects of a workspace by name, with its root if that is one."""
    members: dict[str, WorkspaceMember] = {}
    for directory in (Path(root.file.name).parent, *_member_directories(root)):
        if os.path.isfile(directory / _PYPROJECT):
            file = read_text(directory / _PYPROJECT)
            data = parse_toml(file)
            with damage_at(Location(file.name)):
                if name := normalize(data.get("project", {}).get("name", "")):
                    members.setdefault(name, WorkspaceMember(name, file, data))
    return members
