"""Folders and checkouts: where each lies, what it is and requires, and the wheel that is built from it."""

from __future__ import annotations

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from rocmpin.addresses import local_path, without_secrets
from rocmpin.errors import InputError
from rocmpin.index import folders
from rocmpin.index.builds import BuildEnvironment
from rocmpin.index.checkouts import Repository
from rocmpin.index.downloads import LocalFile
from rocmpin.index.sdist_contents import SdistContents, read_folder
from rocmpin.index.sdists import build_wheel
from rocmpin.index.store import FileStore
from rocmpin.index.workers import Workers
from rocmpin.model import Distribution, SourceTree, TreeKind, normalize
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target
from rocmpin.variables import as_literal
from rocmpin.wheels import CoreMetadata


class LocalTree(NamedTuple):
    tree: SourceTree
    """A checkout has its commit."""
    folder: Path

    @property
    def shown(self) -> str:
        return without_secrets(self.tree.url) if self.tree.commit else str(self.folder)

    def state(self) -> str:
        """The same for as long as a build would give the same."""
        return self.tree.url if self.tree.commit else folders.fingerprint(self.folder)


class Trees:
    def __init__(self, store: FileStore, workers: Workers) -> None:
        self._store, self._workers = store, workers
        self._cache, self._progress = store.downloader.cache, store.downloader.progress

    def locate(self, tree: SourceTree) -> LocalTree:
        return self._workers.once(("tree", tree), partial(self._locate, tree))

    def _locate(self, tree: SourceTree) -> LocalTree:
        if tree.kind is TreeKind.CHECKOUT:
            root, commit = Repository(tree, self._store.downloader).check_out()
            local = LocalTree(tree._replace(commit=commit), root / (tree.subdirectory or ""))
            if not local.folder.resolve().is_relative_to(root.resolve()):
                raise InputError("its subdirectory is outside the repository", local.shown)
        elif folder := local_path(tree.address):
            local = LocalTree(tree, folder / (tree.subdirectory or ""))
        else:
            raise InputError("is neither a folder nor a git repository", without_secrets(tree.address))
        folders.check_is_project(local.folder, local.shown)
        return local

    def name(self, tree: SourceTree, target: Target) -> str:
        return folders.static_name(self.locate(tree).folder) or self.metadata(tree, target).name

    def artifact(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        local, metadata = self.locate(tree), self.metadata(tree, target)
        if metadata.name != name:
            raise InputError(f"was asked for as {name}, and its project is {metadata.name}", local.shown)
        return Artifact.of_tree(name, Version(metadata.version), local.tree)

    def contents(self, tree: SourceTree) -> SdistContents:
        return read_folder(self.locate(tree).folder)

    def metadata(self, tree: SourceTree, target: Target) -> CoreMetadata:
        local = self.locate(tree)
        return self._workers.once(("tree metadata", local.folder), partial(self._read, local, target))

    def _read(self, local: LocalTree, target: Target) -> CoreMetadata:
        if static := folders.static_metadata(local.folder):
            return static
        if stored := self._cache.read("metadata", f"tree {local.state()} {target.python_label}"):
            name, version, requires, extras, requires_python, *_ = stored
            return CoreMetadata(name, version, tuple(requires), tuple(extras), requires_python)
        metadata = self._ask_back_end(local, target)
        # The state is taken again, since a build may write into the folder.
        self._cache.write("metadata", f"tree {local.state()} {target.python_label}", metadata)
        return metadata

    def _ask_back_end(self, local: LocalTree, target: Target) -> CoreMetadata:
        """A dry run has the back end prepare the metadata alone, which compiles nothing."""
        environment = self._environment(local, target)
        self._progress.say(f"Building the metadata of {local.shown}")
        with tempfile.TemporaryDirectory(prefix="rocmpin-") as scratch:
            report = Path(scratch, "report.json")
            options = ["--dry-run", "--ignore-installed", "--ignore-requires-python", "--report", str(report)]
            environment.run_pip(["install", *options, "--use-pep517", str(local.folder)], local.shown)
            fields = json.loads(report.read_bytes())["install"][0]["metadata"]
        return CoreMetadata(
            normalize(fields["name"]),
            fields["version"],
            tuple(map(as_literal, fields.get("requires_dist", ()))),
            tuple(map(normalize, fields.get("provides_extra", ()))),
            fields.get("requires_python", ""),
        )

    def wheel(self, tree: SourceTree, target: Target) -> LocalFile:
        """An ordinary one, also of an editable folder."""
        local = self.locate(tree)
        environment = self._environment(local, target)
        self._progress.say(f"Building {local.shown}")
        return build_wheel(local.folder, local.state(), target, environment, self._store.caches(), shown=local.shown)

    def environment(self, tree: SourceTree, target: Target) -> BuildEnvironment:
        return self._environment(self.locate(tree), target)

    def _environment(self, local: LocalTree, target: Target) -> BuildEnvironment:
        requirements = [one for one in folders.build_requirements(local.folder) if one.applies(target)]
        project = Distribution(folders.static_name(local.folder) or local.shown, None, tree=local.tree)
        return self._store.build_environment(project, target, requirements)
