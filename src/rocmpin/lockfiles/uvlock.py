"""uv.lock, which holds every platform's and every extra's packages at once. Walk it as uv would.

An entry is parsed only as far as the walk needs it, so one that is for another platform costs nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, required_python
from rocmpin.lockfiles.entries import Edge, Table, at_path, exact_specifier, in_checkout, in_tree, with_via
from rocmpin.lockfiles.locations import RowLocations, check_count, damage_at
from rocmpin.lockfiles.selection import Selection
from rocmpin.lockfiles.uv import default_groups, uv_table_in
from rocmpin.model import Location, Override, Requirement, SourceTree, TreeKind
from rocmpin.urls import as_url, local_path

_SECTIONS = {"extra": "optional-dependencies", "group": "dev-dependencies"}
_PROJECT = ""
"""Stands in for a parent's name: the project itself, or any member of its workspace."""
_NO_EXTRA = ""
"""Stands in for an extra's name: what a package always depends on."""


def read_uv_lock(file: TextFile, data: Table, selection: Selection) -> Document:
    """Read the packages of a uv.lock that `uv sync` would install for the selection."""
    lock = _UvLock.parse(file, data)
    if selection.project:  # an audit judges the whole workspace
        lock = lock.for_its_root()
    selection = selection.on_python(lock.requires_python)
    chosen = lock.choose(selection)
    requirements = lock.requirements(chosen, selection)
    return Document(
        file.name,
        "uv.lock",
        selection.target,
        requirements,
        closed=True,
        reserved=[package.as_member() for package in lock.packages if package.is_member or package.is_virtual],
        overrides=[Override(entry) for entry in requirements if entry.name in lock.overridden],
        chosen=chosen,
        remake="uv lock",
        python=required_python(Location(file.name), lock.requires_python),
        project=next((member.name for member in lock.members if member.is_root), ""),
    )


class _UvDependency(NamedTuple):
    name: str
    extras: Sequence[str]
    identity: Table
    """The version and source, which uv gives only where the lock has several packages of this name."""

    @classmethod
    def parse(cls, table: Table) -> _UvDependency:
        identity = {key: table[key] for key in ("version", "source") if key in table}
        return cls(table["name"], table.get("extra") or table.get("extras", ()), identity)


class _Extra(NamedTuple):
    """An extra or a dependency group of a workspace member."""

    member: str
    kind: str
    name: str
    dependencies: Sequence[Table]

    @property
    def mentions_rocm(self) -> bool:
        return any("rocm" in f"{table['name']} {table.get('source', '')}" for table in self.dependencies)

    @property
    def marker_name(self) -> str:
        """Its name in markers. uv writes conflicts as markers on made-up extras, such as extra-8-invokeai-rocm."""
        return f"{self.kind}-{len(self.member)}-{self.member}-{self.name}"


class _UvPackage(NamedTuple):
    """One [[package]] entry."""

    row: int
    name: str
    is_member: bool
    """Whether it is the project or part of its workspace, and so nothing to fetch."""
    place: Location
    table: Table

    @classmethod
    def parse(cls, row: int, table: Table, members: Collection[str], place: Location) -> _UvPackage:
        name = table["name"]
        is_member = name in members or "." in (table["source"].get("editable"), table["source"].get("virtual"))
        return cls(row, name, is_member, place, table)

    @property
    def is_installed(self) -> bool:
        """Whether it gets installed.

        The project itself does not, as with `-r pyproject.toml`, nor does a virtual one.
        """
        return not self.is_virtual and not self.is_root

    @property
    def is_virtual(self) -> bool:
        return "virtual" in self.table["source"]

    @property
    def is_root(self) -> bool:
        return "." in (self.table["source"].get("editable"), self.table["source"].get("virtual"))

    def extras_and_groups(self) -> Iterator[_Extra]:
        for kind, section in _SECTIONS.items():
            for name, dependencies in self.table.get(section, {}).items():
                yield _Extra(self.name, kind, name, dependencies)

    def dependencies(self, extra: str = _NO_EXTRA) -> Sequence[Table]:
        by_extra: Mapping[str, Sequence[Table]] = self.table.get("optional-dependencies", {})
        always: Sequence[Table] = self.table.get("dependencies", ())
        return by_extra.get(extra, ()) if extra else always

    def requirement(self, extras: set[str], selection: Selection) -> Requirement:
        with damage_at(self.place):
            specifier, extras = exact_specifier(self.table.get("version")), extras - {_NO_EXTRA}
            requirement = self._at_source(Requirement(self.name, specifier, frozenset(extras), location=self.place))
            return selection.with_best_wheel(requirement, self._files(requirement))

    def as_member(self) -> Requirement:
        source = self.table["source"]
        url = as_url(source.get("editable") or source.get("virtual") or ".", self._directory)
        tree = SourceTree(TreeKind.MEMBER, url, is_virtual=self.is_virtual)
        return in_tree(Requirement(self.name, location=self.place), tree)

    @property
    def _directory(self) -> Path:
        return Path(self.place.file).parent

    def _at_source(self, requirement: Requirement) -> Requirement:
        source = self.table["source"]
        if "registry" in source:
            return replace(requirement, index=as_url(source["registry"], self._directory))
        if "git" in source:
            return in_checkout(requirement, source["git"], {})
        for key in ("path", "directory", "editable", "virtual"):
            if key in source:
                return at_path(requirement, source[key], self._directory, editable=key == "editable")
        return replace(requirement, url=source["url"])

    def _files(self, requirement: Requirement) -> Iterator[tuple[str, str | None]]:
        """Yield the URL and the hash of each file.

        A path is relative to the registry. The file of a package that was given by URL has no URL of its own.
        """
        files = list(self.table.get("wheels", ()))
        if sdist := self.table.get("sdist"):
            files.append(sdist)
        for file in files:
            if "path" in file and requirement.index:
                yield as_url(file["path"], local_path(requirement.index)), file.get("hash")
            else:
                yield file.get("url") or file.get("filename") or requirement.url or "", file.get("hash")


class _UvLock(NamedTuple):
    file: TextFile
    requires_python: str | None
    packages: Sequence[_UvPackage]
    by_name: Mapping[str, Sequence[_UvPackage]]
    members: Sequence[_UvPackage]
    extras: Sequence[_Extra]
    group_settings: Table
    """`default-groups` and `conflicts`, as in [tool.uv]."""
    script_dependencies: Sequence[Table]
    overridden: Collection[str]
    """The names whose locked versions need not meet what other packages require."""

    @classmethod
    def parse(cls, file: TextFile, data: Table) -> _UvLock:
        tables, manifest = data.get("package", []), data.get("manifest", {})
        check_count(file, len(tables))
        places, member_names = RowLocations(file, "package"), manifest.get("members", ())
        packages = [_UvPackage.parse(row, table, member_names, places[row]) for row, table in enumerate(tables)]
        by_name: dict[str, list[_UvPackage]] = {}
        for package in packages:
            by_name.setdefault(package.name, []).append(package)
        members = [package for package in packages if package.is_member]
        return cls(
            file,
            data.get("requires-python"),
            packages,
            by_name,
            members,
            extras=[
                *(extra for member in members for extra in member.extras_and_groups()),
                *(_Extra(_PROJECT, "group", *group) for group in manifest.get("dependency-groups", {}).items()),
            ],
            group_settings={
                "default-groups": _stated_default_groups(file, manifest, members),
                "conflicts": data.get("conflicts", ()),
            },
            script_dependencies=manifest.get("requirements", ()),
            overridden={override.get("name") for override in manifest.get("overrides", ())},
        )

    def for_its_root(self) -> _UvLock:
        """Narrow the lock to the workspace's root.

        uv installs the root's dependencies, and every member's only if the root is no project.
        """
        root = [member for member in self.members if member.is_root]
        if not root:
            return self
        return self._replace(members=root, extras=[extra for extra in self.extras if extra.member == root[0].name])

    def choose(self, selection: Selection) -> list[str]:
        offered = [extra.name for extra in self.extras]
        for_rocm = [extra.name for extra in self.extras if extra.mentions_rocm]
        return selection.choose(self.file, offered, for_rocm)

    def requirements(self, chosen: Collection[str], selection: Selection) -> list[Requirement]:
        """Return the packages to install with these extras and groups, in the lock's order."""
        reached = _walk(self, self.active_extras(chosen, with_defaults=selection.default_groups), selection)
        requirements = [
            self.packages[row].requirement(extras, selection)
            for row, extras in sorted(reached.extras_by_row.items())
            if self.packages[row].is_installed
        ]
        return with_via(requirements, reached.edges, reached.requested)

    def active_extras(self, chosen: Collection[str], *, with_defaults: bool) -> list[_Extra]:
        """Return the extras and groups that were chosen, and the groups that uv adds by default."""
        groups = [extra.name for extra in self.extras if extra.kind == "group" and with_defaults]
        defaults = {("group", name) for name in default_groups(self.group_settings, groups, chosen)}
        return [extra for extra in self.extras if extra.name in chosen or (extra.kind, extra.name) in defaults]

    def direct_dependencies(self, active: Iterable[_Extra]) -> Iterator[Table]:
        if not self.members:
            yield from self.script_dependencies
        for member in self.members:
            yield {"name": member.name, "source": member.table["source"]}
        for extra in active:
            yield from extra.dependencies

    def marker_extras(self, active: Iterable[_Extra]) -> list[str]:
        """Return the made-up extras that are on. Members can conflict too, so each has one."""
        projects = [f"project-{len(package.name)}-{package.name}" for package in self.packages if package.is_member]
        return [*(extra.marker_name for extra in active), *projects]

    def find(self, dependency: _UvDependency, parent: str) -> _UvPackage:
        for package in self.by_name.get(dependency.name, ()):
            if all(package.table.get(key) == value for key, value in dependency.identity.items()):
                return package
        raise InputError(
            f"{parent or 'the project'} depends on {dependency.name}, which the lock does not hold", self.file.name
        )


def _stated_default_groups(file: TextFile, manifest: Table, members: Sequence[_UvPackage]) -> object:
    """Return the project's `default-groups`.

    Only newer versions of uv copy the setting from the project into its lock.
    """
    beside = uv_table_in(Path(file.name).parent) if Path(file.name).name == "uv.lock" else {}
    for table in (beside, manifest, *(member.table for member in members if member.is_root)):
        if "default-groups" in table:
            return table["default-groups"]
    return ["dev"]


class _Reached(NamedTuple):
    """The packages that a walk reached, each with the extras that it followed, and the edges that led to them."""

    extras_by_row: dict[int, set[str]]
    edges: list[Edge]

    @property
    def requested(self) -> set[str]:
        return {edge.child for edge in self.edges if edge.parent == _PROJECT}


def _walk(lock: _UvLock, active: Sequence[_Extra], selection: Selection) -> _Reached:
    """Follow every dependency whose marker holds. Each extra of a package is followed once, which ends cycles."""
    marker_extras = lock.marker_extras(active)
    reached = _Reached({}, [])
    pending = [(_PROJECT, table) for table in lock.direct_dependencies(active)]
    while pending:
        parent, table = pending.pop()
        if not selection.admits(table.get("marker"), marker_extras):
            continue
        dependency = _UvDependency.parse(table)
        package = lock.find(dependency, parent)
        reached.edges.append(Edge(parent, package.name))
        followed = reached.extras_by_row.setdefault(package.row, set())
        as_parent = _PROJECT if package.is_member else package.name
        for extra in {_NO_EXTRA, *dependency.extras} - followed:
            followed.add(extra)
            pending += [(as_parent, child) for child in package.dependencies(extra)]
    return reached
