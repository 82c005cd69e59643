"""Source trees, which are directories and VCS checkouts: find them on disk, read their metadata and copy them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from rocmpin.errors import InputError, InstallError
from rocmpin.index.artifacts import ArtifactStore
from rocmpin.index.build import static_metadata
from rocmpin.index.build.static_metadata import BuildSource, SourceContents, read_directory
from rocmpin.index.build.vcs import GitRepository, commit_time
from rocmpin.model import Distribution, SourceTree, TreeKind
from rocmpin.network.workers import Workers
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target
from rocmpin.urls import local_path, without_secrets
from rocmpin.wheels import CoreMetadata

if TYPE_CHECKING:
    from rocmpin.index.build.builder import Builder


class SourceTrees:
    """Locates and reads the source trees of a run, each at most once."""

    def __init__(self, store: ArtifactStore, workers: Workers, builder: Callable[[], Builder]) -> None:
        self._store, self._workers, self._builder = store, workers, builder
        self.known_metadata: dict[Path, CoreMetadata] = {}
        """The metadata that has been read in this run, by directory."""

    def locate(self, tree: SourceTree) -> LocalTree:
        """Find a source tree on disk, cloning it if it is in a repository."""
        return self._workers.once(("tree", tree), partial(self._locate, tree))

    def _locate(self, tree: SourceTree) -> LocalTree:
        if tree.kind is TreeKind.CHECKOUT:
            root, commit = GitRepository(tree, self._store.downloader).check_out()
            local = LocalTree(tree._replace(commit=commit), root / (tree.subdirectory or ""), root)
            if not local.directory.resolve().is_relative_to(root.resolve()):
                raise InputError("its subdirectory is outside the repository", local.shown)
        elif directory := local_path(tree.base_url):
            local = LocalTree(tree, directory / (tree.subdirectory or ""), directory)
        else:
            raise InputError("is neither a directory nor a git repository", without_secrets(tree.base_url))
        static_metadata.check_is_project(local.directory, local.shown)
        return local

    def artifact(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        """Return the source tree as an artifact, after checking that its project has this name."""
        local, metadata = self.locate(tree), self.metadata(tree, target)
        if metadata.name != name:
            raise InputError(f"was asked for as {name}, and its project is {metadata.name}", local.shown)
        artifact = Artifact.of_tree(name, Version(metadata.version), local.tree)
        if local.tree.commit is None:
            return artifact
        committed = self._workers.once(("commit time", local.root), partial(commit_time, local.root))
        return replace(artifact, uploaded=committed)

    def contents(self, tree: SourceTree) -> SourceContents:
        return read_directory(self.locate(tree).directory)

    def metadata(self, tree: SourceTree, target: Target) -> CoreMetadata:
        """Return the project's metadata: from pyproject.toml if it is static there, else from the build backend."""
        local = self.locate(tree)
        return self._workers.once(("tree metadata", local.directory), partial(self._read, local, target))

    def _read(self, local: LocalTree, target: Target) -> CoreMetadata:
        if local.directory not in self.known_metadata:
            metadata = static_metadata.static_metadata(local.directory) or self._ask_backend(local, target)
            self.known_metadata[local.directory] = metadata
        return self.known_metadata[local.directory]

    def _ask_backend(self, local: LocalTree, target: Target) -> CoreMetadata:
        """Get the metadata from the build backend. An unpacked sdist that needs a framework is taken at its word."""
        builder, source = self._builder(), self.source(static_metadata.static_name(local.directory) or "", local.tree)
        if source.contents.metadata and builder.configuration(source, target).required_frameworks:
            return source.contents.metadata
        return builder.metadata(source, target, partial(_state_of, local))

    def source(self, name: str, tree: SourceTree) -> BuildSource:
        """Describe a source tree for a build."""
        local = self.locate(tree)
        dist = Distribution(name, None, tree=local.tree)
        return BuildSource(
            dist, partial(self._build_directory, local), local.tree.url, local.shown, self.contents(tree)
        )

    def _build_directory(self, local: LocalTree) -> Path:
        """Return the directory to build in.

        A build writes there, so a VCS checkout is copied: the cache's has to stay as git left it.
        """
        if not local.tree.commit:
            return local.directory
        copy = self._store.downloader.scratch().directory("checkouts") / os.urandom(8).hex()
        try:
            shutil.copytree(local.root, copy, symlinks=True)
        except OSError as error:
            hint = "free some space, or point TMPDIR at a larger disk"
            raise InstallError(f"{local.shown} cannot be copied for its build: {error}", hint=hint) from None
        return copy / local.directory.relative_to(local.root)


class LocalTree(NamedTuple):
    """A source tree and its place on disk."""

    tree: SourceTree
    """The source tree, with its commit if it is a VCS checkout."""
    directory: Path
    root: Path
    """The top of a VCS checkout's repository, or else the directory that the URL names."""

    @property
    def shown(self) -> str:
        return without_secrets(self.tree.url) if self.tree.commit else str(self.directory)

    def beside(self, other: SourceTree) -> SourceTree | None:
        """Express a local directory as a part of this checkout's repository, at the same commit.

        Return None if it lies outside the checkout.
        """
        directory = local_path(other.base_url)
        if directory is None or not directory.is_relative_to(self.root.resolve()):
            return None
        relative = (directory / (other.subdirectory or "")).relative_to(self.root.resolve()).as_posix()
        return self.tree._replace(subdirectory=None if relative == "." else relative, is_virtual=other.is_virtual)


def _state_of(local: LocalTree) -> str | None:
    """Return what tells that a source tree is unchanged, or None if its metadata is not to be cached.

    As with pip, a directory is asked each time, unless it is editable.
    """
    return local.tree.commit or (static_metadata.fingerprint(local.directory) if local.tree.is_editable else None)
