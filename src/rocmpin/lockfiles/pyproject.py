"""pyproject.toml: the standard tables say what is needed, and uv's, Poetry's or PDM's say where it comes from."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.errors import NoDependencies
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, IgnoredSetting
from rocmpin.lockfiles.entries import Table, in_tree, list_at, name_in
from rocmpin.lockfiles.header import header_in_comments
from rocmpin.lockfiles.locations import check_count, find_line
from rocmpin.lockfiles.pdm import PdmConfig
from rocmpin.lockfiles.poetry import PoetryConfig
from rocmpin.lockfiles.pythons import required_in_pyproject
from rocmpin.lockfiles.selection import ProjectUse, Selection
from rocmpin.lockfiles.standard import NamedIndexes, Project, directory_of
from rocmpin.lockfiles.uv import UvConfig, WorkspaceMember, default_groups
from rocmpin.model import MAIN_INDEX, Location, Requirement, Routing, SourceTree, Tier, TreeKind, normalize
from rocmpin.reasons.notes import ForOtherPython
from rocmpin.urls import as_url


def read_pyproject(file: TextFile, data: Table, selection: Selection) -> Document:
    """Read what a project needs and where that comes from. Every way of naming a project ends here."""
    pyproject = _Pyproject(file, data, selection)
    document = pyproject.document(pyproject.choose())
    if pyproject.use.is_dependency:
        return _as_dependency(document, pyproject.project, pyproject.use)
    kept = [requirement for requirement in document.requirements if requirement.name not in document.left_out]
    return replace(document, requirements=kept)


def read_optional_lists(file: TextFile, data: Table, selection: Selection) -> dict[str, list[Requirement]]:
    """Return what each extra and group adds to the project's dependencies, in whichever tool's table."""
    return _Pyproject(file, data, selection).optional_lists()


class _ExtrasAndGroups(NamedTuple):
    """The extras and groups that are wanted."""

    chosen: Sequence[str]
    """The names given to `--extra`, as the file spells them. Each may be an extra's, a group's or both."""
    extras: set[str]
    groups: set[str]


class _Pyproject:
    """A pyproject.toml with its standard tables and those of each tool, as it reads for one `Selection`."""

    def __init__(self, file: TextFile, data: Table, selection: Selection) -> None:
        self._file, self._data, self._tools = file, data, data.get("tool", {})
        self.use = selection.project or ProjectUse()
        self._uv, self._pdm = UvConfig(file, self._tools.get("uv", {})), PdmConfig(file, self._tools.get("pdm", {}))
        self.project = Project.parse(file, data, [self._uv.groups, self._pdm.groups])
        if self.use.metadata:
            self.project = self.project.with_metadata(self.use.metadata)
        # A project that has moved to uv may keep Poetry's old entries, whose sources are now uv's indexes.
        of_uv = NamedIndexes(file, list_at(file, self._tools.get("uv", {}), "index")).urls
        self._poetry = PoetryConfig(
            file, self._tools.get("poetry", {}), self.project, {**of_uv, **self.use.index_names}
        )
        self._required = required_in_pyproject(file, data)
        self._pythons = list(self._required[0].ranges) if self._required else [""]
        fits = any(map(selection.target.accepts, self._pythons))
        self._selection = selection if fits else selection.on_python(self._pythons[-1])
        # A workspace whose root is no project stands for all its members.
        self._is_virtual_workspace = "project" not in data and "workspace" in self._tools.get("uv", {})
        self._members = list(self._uv.members.values()) if self._is_virtual_workspace else []

    @property
    def _is_dynamic(self) -> bool:
        """Whether only its build back end can tell what the project needs, and has not yet."""
        if self.use.metadata or self._poetry.lists_dependencies:
            return False
        if "project" not in self._data:
            is_built = self.use.is_installed or os.path.isfile(directory_of(self._file) / "setup.py")
            return is_built and "poetry" not in self._tools and not self._is_virtual_workspace
        wants_extras = bool(self._selection.extras or self.use.extras)
        dynamic = self.project.dynamic
        return "dependencies" in dynamic or (wants_extras and "optional-dependencies" in dynamic)

    def choose(self) -> _ExtrasAndGroups:
        """Work out which extras and groups are wanted, here and in the members of a virtual workspace."""
        members = list(map(_project_of, self._members))
        chosen = self._selection.choose(self._file, self._offered_names(members), self._uv.rocm_extras())
        extras = {*map(normalize, chosen), *self.use.extras}
        groups = self._poetry.with_included([*chosen, *self.use.groups])
        if self.use.is_working_copy and self._selection.default_groups:
            declared = [name for project in (self.project, *members) for name in project.groups]
            groups |= default_groups(self._tools.get("uv", {}), declared, extras)
        return _ExtrasAndGroups(chosen, extras, groups)

    def _offered_names(self, members: Sequence[Project]) -> list[str]:
        """Return the names that `--extra` accepts."""
        offered = [name for project in (self.project, *members) for name in project.list_names]
        offered += self._poetry.extras_and_groups()
        has_unknown_extras = self._is_dynamic or any("optional-dependencies" in member.dynamic for member in members)
        if has_unknown_extras and self._selection.project:
            return [*self._selection.extras, *offered]  # a build will tell whether they exist
        return offered

    def optional_lists(self) -> dict[str, list[Requirement]]:
        selection, bare = self._selection, self.project._replace(dependencies=())
        always = self._poetry.with_dependencies((), (), (), selection)
        lists = {}
        for name in (*bare.list_names, *self._poetry.extras_and_groups()):
            standard, chosen = bare.expand([name], selection.target, ())
            chosen.add(normalize(name))
            lines = self._poetry.with_dependencies(standard, chosen, chosen, selection)
            lists[name] = [line for line in lines if line not in always]
        return lists

    def document(self, choice: _ExtrasAndGroups) -> Document:
        file, selection, (chosen, extras, groups) = self._file, self._selection, choice
        overridden = () if self.use.is_dependency else self._uv.overridden()
        standard, included = self.project.expand(chosen, selection.target, overridden, extras=extras, groups=groups)
        active = [*extras, *groups, *included]
        standard = self._uv.with_sources(standard, active, selection)
        requirements = self._poetry.with_dependencies(standard, extras, groups, selection)
        requirements += [_as_requirement(member, choice) for member in self._members]
        check_count(file, len(requirements))
        if not requirements and "dependencies" in self.project.dynamic and not selection.project:
            raise NoDependencies("its dependencies are dynamic", file.name, hint="name the file that lists them")
        document = Document(
            file.name,
            "pyproject.toml",
            selection.target,
            requirements,
            reserved=list(self._reserved(extras, active)),
            chosen=chosen,
            header=header_in_comments(file.text, file.name),
            remake=_lock_command(self._tools),
            ignored=[
                *self._poetry.ignored(extras, groups, selection),
                *_python_mismatch(file, self._pythons, selection),
            ],
            project=self.project.name if self._poetry.is_package else "",
            is_dynamic=self._is_dynamic,
            python=self._required,
        )
        return self._poetry.with_indexes(self._pdm.with_settings(self._uv.with_settings(document, active, selection)))

    def _reserved(self, extras: Collection[str], active: Collection[str]) -> Iterator[Requirement]:
        """Yield the packages whose source the file fixes even when it does not ask for them."""
        # uv and Poetry resolve all the extras and groups at once, so a tie in any of them holds for the others.
        yield from filter(_is_tied, self._uv.with_sources(self.project.declared(), active, self._selection))
        yield from filter(_is_tied, self._poetry.declared(extras, self._selection))
        # A plugin may depend on the project or on another member of its workspace, and does not mean a namesake.
        yield from _requirement_on_itself(self.project)
        if self._selection.project and not self.use.is_dependency:
            yield from self._uv.all_members()


def _project_of(member: WorkspaceMember) -> Project:
    return Project.parse(member.file, member.data, ())


def _as_requirement(member: WorkspaceMember, choice: _ExtrasAndGroups) -> Requirement:
    """Return the requirement on a workspace member.

    One that nothing depends on is a package only if it has a build system, or says that it is one.
    """
    project = _project_of(member)
    offered = choice.extras if "optional-dependencies" in project.dynamic else map(normalize, project.extras)
    extras, groups = frozenset(offered).intersection(choice.extras), frozenset(choice.groups)
    requirement = Requirement(member.name, extras=extras, groups=groups, location=Location(member.file.name))
    is_package = member.data.get("tool", {}).get("uv", {}).get("package", "build-system" in member.data)
    return in_tree(requirement, SourceTree(TreeKind.MEMBER, as_url(".", member.directory), is_virtual=not is_package))


def _as_dependency(document: Document, project: Project, use: ProjectUse) -> Document:
    """Reduce a dependency's document to what counts of it: its requirements, and where they come from."""
    build_names = {name_in(text) for text in project.build_requires if isinstance(text, str)}
    needed = build_names.union(requirement.name for requirement in document.requirements)
    return Document(
        document.name,
        document.format,
        document.target,
        document.requirements,
        reserved=[entry for entry in document.reserved if use.is_member or entry.name in build_names],
        routing=Routing(ties=_ties_of(needed, document), flat=document.routing.flat),
        project=document.project,
        is_dynamic=document.is_dynamic,
    )


def _ties_of(names: Collection[str], document: Document) -> dict[str, Tier]:
    """Return the indexes that each name is tied to. A dependency's PDM patterns hold only for the names it needs."""
    main = document.index_url or MAIN_INDEX
    ties = {}
    for name in sorted(names):
        if indexes := document.routing.tied_to(name):
            ties[name] = tuple(main if index == MAIN_INDEX else index for index in indexes)
    return ties


def _is_tied(requirement: Requirement) -> bool:
    return bool(requirement.index or requirement.url)


def _requirement_on_itself(project: Project) -> Iterator[Requirement]:
    if project.name:
        tree = SourceTree(TreeKind.MEMBER, as_url(".", directory_of(project.file)))
        yield in_tree(Requirement(project.name, location=Location(project.file.name)), tree)


def _python_mismatch(file: TextFile, pythons: list[str], selection: Selection) -> Iterator[IgnoredSetting]:
    if not any(map(selection.may_be_on_python, pythons)):
        reason = ForOtherPython(" or ".join(pythons), selection.target.python)
        yield IgnoredSetting(reason, find_line(file, r"^(requires-)?python *="))


def _lock_command(tools: Table) -> str:
    if tools.get("poetry"):
        return "poetry lock"
    if "pdm" in tools:
        return "pdm lock"
    if tools.get("uv"):
        return "uv lock"
    return "your installer"
