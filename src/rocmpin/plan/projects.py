"""Read the projects in the source trees that the inputs name, and in those that these name in turn.

A project means the same however it is named. What it requires joins the user's own lines, with the sources that it
gives, just as if its pyproject.toml had been passed with `-r`. A package's metadata would not do: it has no sources.
"""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.errors import InputError, NetworkError, UsageError
from rocmpin.files import STDIN
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.index.catalog import IndexCatalog
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import exact_specifier, in_tree
from rocmpin.lockfiles.reader import read_project
from rocmpin.lockfiles.selection import ProjectUse, Selection
from rocmpin.matrix import Matrix, Verdict, profile_of
from rocmpin.model import (
    Distribution,
    Override,
    Requirement,
    SourceTree,
    TreeKind,
    apply_overrides,
    extras_tested_in,
    normalize,
)
from rocmpin.plan.conda import has_conda_packages, with_conda_from_index
from rocmpin.plan.default_project import PackageListsNothing
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.needs import is_typed_for_current_project
from rocmpin.plan.project_lock import at_locked_commit, with_locked_pins, with_locked_sources, with_project_locks
from rocmpin.project.walk import repository_root
from rocmpin.reasons.notes import OfTheProjectsTime
from rocmpin.resolve.library_age import LIBRARY_AGE
from rocmpin.resolve.project_age import WINDOW
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution
from rocmpin.rules import finding_for
from rocmpin.target import Target
from rocmpin.text import parse_moment
from rocmpin.urls import as_url, is_url, local_path, without_secrets
from rocmpin.wheels import CoreMetadata

if TYPE_CHECKING:
    from rocmpin.index.build.source_trees import LocalTree


_OpenCatalog = Callable[[Inputs], AbstractContextManager[IndexCatalog]]

_MAIN_BRANCHES = (None, "main", "master")
_AS_DEPENDENCY = ProjectUse(is_installed=True, is_working_copy=False, is_dependency=True)


def read_projects(inputs: Inputs, earlier: Mapping[str, Distribution], open_catalog: _OpenCatalog) -> Inputs:
    """Return the inputs with a document for each project. A VCS checkout stays at the commit that it has in `earlier`.

    A catalog is opened anew for each, as a project may add the index that its own build back end comes from.
    """
    inputs = _change_wheelhouse_lock(with_project_locks(inputs), _overriding_checkouts)
    inputs = inputs._replace(last_commit=last_commit_of(inputs))
    inputs = _ProjectReader(inputs, with_locked_pins(inputs, earlier), open_catalog).read_all()
    trees = {line.name for document in inputs.requirements for line in document.requirements if line.tree}
    inputs = _change_wheelhouse_lock(inputs, partial(_without_entries, trees))
    inputs = with_locked_sources(inputs, open_catalog)
    if any(map(has_conda_packages, inputs.requirements)):
        with open_catalog(inputs) as catalog:
            return with_conda_from_index(inputs, catalog)
    return inputs


def last_commit_of(inputs: Inputs) -> datetime.date | None:
    """Return the day on which the projects' Python files last changed, if that is to guide what is chosen."""
    if inputs.followed_locks or inputs.config.settings.newest_libraries:
        return None
    directories = inputs.project_directories or ([Path()] if is_typed_for_current_project(inputs) else [])
    repositories = [path for path in directories if os.path.exists(repository_root(path) / ".git")]
    if not repositories:
        return None
    from rocmpin.index.build.vcs import commit_time

    moments = [commit_time(path, "*.py") or commit_time(path, "*.ipynb") for path in repositories]
    return max((moment.date() for moment in map(parse_moment, filter(None, moments)) if moment), default=None)


def _selection(inputs: Inputs, extras: Sequence[str], use: ProjectUse) -> Selection:
    return Selection(inputs.target, extras, project=use, default_groups=not inputs.config.settings.no_default_groups)


class _Mention(NamedTuple):
    """A line that names a source tree, and how that project comes into the request."""

    line: Requirement
    use: ProjectUse
    chosen: tuple[str, ...] = ()
    """The extras and groups of `--extra`, where that is meant for this project."""
    is_needed: bool = True
    """Whether it is asked for. If not, it comes only if another package requires it, and only its sources matter."""

    @classmethod
    def as_dependency(cls, line: Requirement, *, is_needed: bool = True) -> _Mention:
        is_member = line.tree is not None and line.tree.kind is TreeKind.MEMBER
        return cls(line, _AS_DEPENDENCY._replace(is_member=is_member), is_needed=is_needed)

    def selection(self, inputs: Inputs, metadata: CoreMetadata | None = None) -> Selection:
        names = {name: url for document in reversed(inputs.requirements) for name, url in document.index_names.items()}
        use = self.use._replace(extras=self.line.extras, groups=self.line.groups, index_names=names, metadata=metadata)
        return _selection(inputs, self.chosen, use)

    @property
    def identity(self) -> object:
        """A key that is equal for two lines that would be read alike, wherever they are written."""
        line = self.line
        return line.tree, line.extras, line.groups, self.use.is_dependency, self.chosen, self.is_needed


class _ProjectReader:
    """Reads the projects breadth first, and adds each to the inputs as a document."""

    def __init__(self, inputs: Inputs, earlier: Mapping[str, Distribution], open_catalog: _OpenCatalog) -> None:
        self._inputs, self._target, self._open_catalog = inputs, inputs.target, open_catalog
        self._earlier = _checkouts_to_keep(inputs, earlier)
        given = [line for document in inputs.requirements if document.is_requirements_file for line in _lines(document)]
        self._given = [line for line in given if line.url and line.applies(inputs.target)]
        """The user's own lines with a URL. They go before any project's source for the same package."""
        self._dated: list[str] = []
        """The checkouts that were taken at an earlier commit than their branch's, as they are shown."""

    def read_all(self) -> Inputs:
        self._inputs = self._inputs._replace(requirements=list(map(self._fill_in_dynamic, self._inputs.requirements)))
        # A lock has taken its projects into account already.
        documents = [document for document in self._inputs.requirements if not document.is_lock]
        mentions = [mention for document in documents for mention in self._mentions_in(document)]
        pending = sorted(mentions, key=lambda mention: mention.line not in self._given)
        seen = set()
        while pending:
            mention = pending.pop(0)
            if mention.identity not in seen and not self._is_superseded(mention.line):
                seen.add(mention.identity)
                document = self._read(mention)
                self._inputs = self._inputs_with(document)
                pending += self._mentions_in(document)
        return self._inputs._replace(requirements=list(map(self._with_given_urls, self._inputs.requirements)))

    def _inputs_with(self, document: Document) -> Inputs:
        return self._inputs._replace(requirements=[*self._inputs.requirements, document])

    # Finding the projects

    def _mentions_in(self, document: Document) -> Iterator[_Mention]:
        """Yield the other projects that a document names: first those that it needs."""
        overrides = overrides_in(self._inputs)
        for stated in _lines(document):
            for line in apply_overrides(stated, overrides):
                if self._is_another_project(line, document):
                    yield self._mention(line, document)
        for line in self._optional_projects(document):
            yield _Mention.as_dependency(line, is_needed=False)

    def _optional_projects(self, document: Document) -> Iterator[Requirement]:
        """Yield the lines that only give a project's source: constraints, overrides and reserved entries."""
        for line in (*document.constraints, *(override.requirement for override in document.overrides)):
            if self._is_another_project(line, document):
                yield line
        # Nobody has asked for these, so none is cloned, and one that is not there is no fault.
        for line in document.reserved:
            if self._is_another_project(line, document) and _is_a_local_project(line):
                yield line

    def _is_another_project(self, line: Requirement, document: Document) -> bool:
        if line.tree is None or not line.applies(self._target) or (line.name and line.name == document.project):
            return False
        is_left_out_by_a_file = any(line.name in other.left_out for other in self._inputs.requirements)
        return line.name not in self._inputs.config.waivers.without and not is_left_out_by_a_file

    def _mention(self, line: Requirement, document: Document) -> _Mention:
        """Decide how a needed project is used.

        What is typed is read whole, and so is a directory in a requirements file, which is mostly `-e .`.
        """
        assert line.tree
        is_directory, is_typed = line.tree.kind is not TreeKind.CHECKOUT, line.location is None
        is_in_pips_syntax = document.is_requirements_file or not line.name
        if not (is_typed or (is_directory and is_in_pips_syntax)):
            return _Mention.as_dependency(line)
        wanted = self._inputs.wanted
        chosen = tuple(wanted.extras) if is_typed and not wanted.files else ()
        return _Mention(line, ProjectUse(is_installed=True, is_working_copy=is_typed and is_directory), chosen)

    # Reading a project

    def _fill_in_dynamic(self, document: Document) -> Document:
        """Complete a pyproject.toml of `-r` with the dependencies that only its build back end can tell."""
        if not document.is_dynamic:
            return document
        path = Path(document.name)
        if document.name == STDIN or is_url(document.name) or path.name != "pyproject.toml":
            raise InputError("its dependencies are dynamic", document.name, hint="name the project's directory")
        metadata = self._ask_back_end(SourceTree(TreeKind.DIRECTORY, as_url(".", path.parent)), self._inputs)
        use = ProjectUse(metadata=metadata)
        return read_project(path.parent, _selection(self._inputs, self._inputs.wanted.extras, use))

    def _read(self, mention: _Mention) -> Document:
        line = extract_credentials(self._inputs, mention.line)
        if name := self._cuda_only_project(line):
            # Its build would fail for want of CUDA, and the resolver has a better answer.
            named = [replace(line, name=name)] if mention.is_needed else []
            return Document(name, "requirements", self._target, named, project=name)
        with self._open_catalog(self._inputs) as catalog:
            local = self._locate(line, catalog)
            document = _read_tree(local, mention.selection(self._inputs))
            if document.is_dynamic and mention.is_needed:
                metadata = self._ask_back_end(local.tree, self._inputs_with(document))
                if mention.use.is_working_copy and self._inputs.wanted.spare_files and self._lists_nothing(metadata):
                    raise PackageListsNothing
                document = _read_tree(local, mention.selection(self._inputs, metadata))
        if not mention.is_needed:
            return _as_sources_only(document)
        if line.name and line.name != document.project:
            what = f"its project is {document.project}" if document.project else "it is no package"
            raise InputError(f"was asked for as {line.name}, and {what}", local.shown)
        itself = in_tree(replace(line, name=document.project), local.tree)
        if mention.line in self._given:
            self._given.append(itself)  # it may have had no name so far
        return self._with_the_project_itself(document, itself)

    def _lists_nothing(self, metadata: CoreMetadata) -> bool:
        """Whether a package requires at most a bare framework, which is added for one that is built against it."""
        from rocmpin.index.build.configuration import compiled_frameworks

        always = [text for text in metadata.requires if not any(extras_tested_in(text))]
        return compiled_frameworks(self._inputs.matrix).issuperset(always)

    def _cuda_only_project(self, line: Requirement) -> str | None:
        """Return the package's name if the line gives the makers' own repository of one that is for CUDA alone."""
        matrix = self._inputs.matrix
        name = line.name or matrix.package_published_at(line.url)
        if not name or Verdict.CUDA_ONLY in self._inputs.config.waivers.allow:
            return None
        verdict = profile_of(matrix, Distribution(name, None, url=line.url)).verdict
        return name if verdict is Verdict.CUDA_ONLY else None

    def _with_the_project_itself(self, document: Document, itself: Requirement) -> Document:
        assert itself.tree
        if self._inputs.matrix.has_fixed_source(itself.name):
            # It is a framework's own source tree, and the resolver will say why that is refused.
            return Document(document.name, document.format, self._target, [itself], project=itself.name)
        if not itself.name or itself.tree.is_virtual:
            return document
        needs = [replace(line, declared_by=itself.name) for line in document.requirements]
        return replace(document, requirements=[itself, *needs])

    def _is_superseded(self, line: Requirement) -> bool:
        """Whether the line names another source than the user does for the same package."""
        given = [other for other in self._given if other.name == line.name and line.name]
        return bool(given) and not any(_place_of(other) == _place_of(line) for other in given)

    def _with_given_urls(self, document: Document) -> Document:
        """Drop a project's own source for each package to which the user gives another."""
        if document.format != "pyproject.toml":
            return document
        lines = [
            replace(line, url=None, tree=None, index=None) if self._is_superseded(line) else line
            for line in document.requirements
        ]
        return replace(document, requirements=lines)

    def _locate(self, line: Requirement, catalog: IndexCatalog) -> LocalTree:
        tree = line.tree
        assert tree
        for earlier in self._earlier:
            tree = tree.keeping_commit_of(earlier)
        tree = at_locked_commit(self._inputs, tree)
        try:
            local = catalog.trees.locate(tree)
            is_on_a_branch = tree.kind is TreeKind.CHECKOUT and not tree.commit
            # A URL that is typed beside a project is the user's own wish. With no file, it is from the project's guide.
            is_the_projects = line.location or not self._inputs.project_directories
            return self._of_the_projects_time(local, catalog) if is_on_a_branch and is_the_projects else local
        except (InputError, NetworkError) as error:
            # It is often a directory or a repository that only its author has.
            if line.name and line.location and (isinstance(error, InputError) or not error.hint):
                error.hint = "; ".join([f"{line.location} names it", *self._ways_round(line)])
            raise

    def _ways_round(self, line: Requirement) -> Iterator[str]:
        """Yield what can be done about a source tree that cannot be had."""
        if line.location and line.location.file.startswith(tuple(self._dated)):
            yield "that is a commit of the project's time, and --newest-libraries takes the latest"
        yield f"--without {line.name} leaves it out"
        # No index is asked: the name may be private, and a package of that name may be a stranger's.
        yield f"only if you know that an index has the same project, pass --override {line.name}"

    def _of_the_projects_time(self, local: LocalTree, catalog: IndexCatalog) -> LocalTree:
        """Return a checkout as it stood when the project that names it was last worked on."""
        from rocmpin.index.build.vcs import last_commit_until

        written = self._inputs.last_commit
        if written is None or local.tree.revision not in _MAIN_BRANCHES:
            return local
        if datetime.date.today() <= written + WINDOW:
            return local  # its authors are still at work, and follow the branch
        # A release gets some months for its bug fixes. Any commit on a branch may break its users.
        commit = last_commit_until(local.root, written)
        if commit in (None, local.tree.commit):
            return local
        reason = OfTheProjectsTime((f"an earlier commit of {without_secrets(local.tree.base_url)}",), written, written)
        remark = finding_for(self._inputs.matrix, LIBRARY_AGE, reason)
        self._inputs = self._inputs._replace(remarks=(*self._inputs.remarks, remark))
        dated = catalog.trees.locate(local.tree._replace(commit=commit))
        self._dated.append(dated.shown)
        return dated

    def _ask_back_end(self, tree: SourceTree, inputs: Inputs) -> CoreMetadata:
        with self._open_catalog(inputs) as catalog:
            metadata = catalog.trees.metadata(tree, self._target)
            inputs.tree_metadata.update(catalog.trees.known_metadata)
        return metadata


def _lines(document: Document) -> Iterator[Requirement]:
    """Yield a document's requirements, and those that it gives by a URL alone, which have no name yet."""
    yield from document.requirements
    for unnamed in document.unpinnable:
        if unnamed.requirement.name or not unnamed.requirement.applies(document.target):
            continue
        if unnamed.requirement.tree is None:
            message = f"{without_secrets(unnamed.url)} is not a wheel, an sdist, a directory or a git repository"
            raise InputError(message, *unnamed.place, hint="unpack it and name the directory, or give its git+ URL")
        yield unnamed.requirement


def _is_a_local_project(line: Requirement) -> bool:
    directory = local_path(line.url) if line.url else None
    return directory is not None and (directory / "pyproject.toml").is_file()


def _as_sources_only(document: Document) -> Document:
    """Return a document that asks for nothing, and still says where its requirements would come from."""
    tied = [line for line in document.requirements if line.index or line.url]
    return replace(document, requirements=(), reserved=[*tied, *document.reserved])


def _place_of(line: Requirement) -> object:
    return line.tree.place if line.tree else line.url


def _checkouts_to_keep(inputs: Inputs, earlier: Mapping[str, Distribution]) -> list[SourceTree]:
    """Return the VCS checkouts of the last lock or of the environment, less those that are to be upgraded."""
    upgraded = set(map(normalize, inputs.wanted.upgrade_packages))
    pins = {} if inputs.wanted.upgrade else with_earlier_commits(inputs, earlier)
    return [dist.tree for name, dist in pins.items() if dist.tree and dist.tree.commit and name not in upgraded]


def with_earlier_commits(inputs: Inputs, earlier: Mapping[str, Distribution]) -> dict[str, Distribution]:
    """Return the earlier pins, with the VCS checkouts that the header of the last lock records."""
    pins = dict(earlier)
    for entry in inputs.earlier_trees:
        if entry.checkout and not inputs.wanted.upgrade:
            pins[entry.name] = replace(pins.get(entry.name, Distribution(entry.name, None)), tree=entry.checkout)
    return pins


def _read_tree(local: LocalTree, selection: Selection) -> Document:
    """Read the project in a source tree, and name its files as the user knows them.

    A VCS checkout must not be known by its place in the cache, nor a directory by more than its relative path.
    """
    document = read_project(local.directory, selection)
    is_checkout = local.tree.kind is TreeKind.CHECKOUT

    def as_known(line: Requirement) -> Requirement:
        if line.location and (file := Path(line.location.file)).is_relative_to(local.root):
            name = f"{local.shown}/{file.relative_to(local.root)}" if is_checkout else os.path.relpath(file)
            line = replace(line, location=line.location._replace(file=name))
        tree = local.beside(line.tree) if line.tree and is_checkout else None  # a part of the same repository
        return in_tree(line, tree) if tree else line

    return replace(
        document,
        requirements=list(map(as_known, document.requirements)),
        reserved=list(map(as_known, document.reserved)),
        overrides=[override._replace(requirement=as_known(override.requirement)) for override in document.overrides],
    )


def check_sources_were_read(matrix: Matrix, catalog: IndexCatalog, request: Request, solution: Solution) -> None:
    """Refuse a solution that has a namesake in the place of what a project ties to a source of its own.

    That can happen only if a wheel's metadata brings the project, or an extra of it, after the projects were read.
    """
    from_any_index = {name for name, file in solution.artifacts.items() if file.index and not matrix.is_managed(name)}
    for dist in solution.dists:
        if dist.tree is None or dist.name not in solution.artifacts or _was_read(dist, request):
            continue
        for name in sorted(_names_tied_by(dist.tree, dist.extras, catalog, request.target) & from_any_index):
            if not request.routing.tied_to(name):
                line = without_secrets(str(Requirement(dist.name, extras=dist.extras).at(dist.tree.url)))
                message = f"{dist.name} has a source of its own for {name}, and another package is what brings it"
                raise UsageError(
                    message, hint=f"add {THIS_SYSTEM.quote(line)} to the command, so that its sources are read"
                )


def _names_tied_by(tree: SourceTree, extras: frozenset[str], catalog: IndexCatalog, target: Target) -> set[str]:
    """Return the names for which the project in a source tree has a source of its own."""
    use = _AS_DEPENDENCY._replace(extras=extras, metadata=catalog.trees.metadata(tree, target))
    document = read_project(catalog.trees.locate(tree).directory, Selection(target, project=use))
    return {*document.routing.ties, *(line.name for line in document.requirements if line.index or line.url)}


def _was_read(dist: Distribution, request: Request) -> bool:
    lines = [line for line in request.requirements if line.name == dist.name and line.tree]
    return bool(lines) and dist.extras.issubset(extra for line in lines for extra in line.extras)


def extract_credentials(inputs: Inputs, requirement: Requirement) -> Requirement:
    """Move a URL's credentials into `inputs.credentials`, so that they cannot reach a lock or a message."""
    tree = requirement.tree
    if tree is None:
        if not requirement.url:
            return requirement
        return replace(requirement, url=inputs.credentials.take_from(requirement.url))
    if not tree.base_url.startswith("git+http"):
        return requirement  # the user in `git+ssh://git@...` is no secret, and the URL does not work without it
    url = inputs.credentials.take_from(tree.base_url.removeprefix("git+"))
    return in_tree(requirement, tree._replace(base_url=f"git+{url}"))


# A wheelhouse has a wheel of each source tree


def _change_wheelhouse_lock(inputs: Inputs, change: Callable[[Document], Document]) -> Inputs:
    def changed(documents: Sequence[Document]) -> list[Document]:
        return [change(file) if file.header and file.header.kind == "wheelhouse" else file for file in documents]

    return inputs._replace(requirements=changed(inputs.requirements), constraints=changed(inputs.constraints))


def _overriding_checkouts(lock: Document) -> Document:
    """Let its wheels stand in for the git checkouts that a project names, which cannot be cloned with no network."""
    trees = lock.header.trees if lock.header else ()
    pins = [Requirement(tree.name, exact_specifier(tree.version)) for tree in trees]
    return replace(lock, overrides=[Override(pin, keeps_conditions=True) for pin in pins])


def _without_entries(names: Collection[str], lock: Document) -> Document:
    """Drop the wheels of the directories that the user installs as they are."""
    requirements = [line for line in lock.requirements if line.name not in names]
    constraints = [line for line in lock.constraints if line.name not in names]
    return replace(lock, requirements=requirements, constraints=constraints)


# Overrides, which can change the projects that are read


def overrides_in(inputs: Inputs) -> list[Override]:
    """Return the overrides of `--override`, and those that a project's own tool would apply.

    One on the command line takes the place of a file's for the same name.
    """
    given = [_parse_override(text) for text in inputs.config.settings.override or ()]
    names = {override.requirement.name for override in given}
    in_files = [override for document in inputs.documents for override in document.overrides]
    return [*given, *(override for override in in_files if override.requirement.name not in names)]


def _parse_override(text: str) -> Override:
    try:
        requirement = Requirement.parse(text)
    except InvalidRequirement as error:
        hint = "write it as a name, or as in 'numpy<2'"
        raise UsageError(f"--override {text} is not a requirement: {str(error).splitlines()[0]}", hint=hint) from None
    requirement = replace(requirement, url=requirement.url and as_url(requirement.url))
    # Whoever changes a version still wants the extras, and only where the requirement applied before.
    return Override(requirement, keeps_conditions=not requirement.extras, is_given=True)
