"""What an editable install changes outside the environment's packages, and how that is taken back.

Its build compiles extension modules in the project's own directory. An editable git URL also gets a working copy in
the environment's `src` directory, as with pip.
"""

from __future__ import annotations

import contextlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

from rocmpin.errors import UsageError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import in_tree
from rocmpin.model import Distribution, Requirement, SourceTree, TreeKind, normalize
from rocmpin.plan.builds import PlanBuilds
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.planner import Plan
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact
from rocmpin.urls import as_url, without_credentials, without_secrets

_ORIGIN_FILE = ".git/rocmpin-origin.json"
"""The file in a working copy that says which revision of which repository it was made from."""


def is_editable(file: Artifact) -> bool:
    return file.tree is not None and (file.tree.is_editable or file.tree.as_editable)


class EditableBuilds:
    """Builds the editable packages of an install, and adds to `undo` what takes their traces back if it fails."""

    def __init__(
        self,
        catalog: IndexCatalog,
        builds: PlanBuilds,
        prefix: Path,
        undo: contextlib.ExitStack,
        progress: Progress,
    ) -> None:
        self._catalog, self._builds, self._undo, self._progress = catalog, builds, undo, progress
        self._prefix = prefix

    def build_all(self, plan: Plan) -> list[Distribution]:
        """Build those of a plan, and return all its packages as they are to be recorded."""
        return [self._build(dist, file) if is_editable(file) else dist for dist, file in plan.packages]

    def _build(self, dist: Distribution, file: Artifact) -> Distribution:
        """Build a package, and return it with the directory that it is installed from."""
        assert file.tree
        tree = self._make_working_copy(file.tree) if file.tree.as_editable else file.tree
        self._back_up_extension_modules(self._catalog.trees.locate(tree).directory)
        self._builds.build_editable(Artifact.of_tree(file.name, file.version, tree))
        return replace(dist, url=tree.base_url, tree=tree)

    def _make_working_copy(self, tree: SourceTree) -> SourceTree:
        """Copy a checkout out of the cache, for the user to edit."""
        directory = working_copy_of(tree, self._prefix)
        if not directory.exists():  # another package of the same repository may have made it
            self._progress.say(f"Making a working copy of {without_secrets(tree.url)} in {directory}")
            self._undo.callback(_remove_working_copy, directory)
            shutil.copytree(self._catalog.trees.locate(tree).root, directory, symlinks=True)
            origin = [without_credentials(tree.base_url), tree.revision, tree.commit]
            (directory / _ORIGIN_FILE).write_text(json.dumps(origin))
        _check_origin(tree, directory)
        return in_working_copy(tree, self._prefix)

    def _back_up_extension_modules(self, directory: Path) -> None:
        from rocmpin.index.build.static_metadata import shared_objects_under

        before = shared_objects_under(directory)
        backup = self._catalog.scratch_directory()
        copies = {path: shutil.copy2(path, backup / str(number)) for number, path in enumerate(before)}

        def restore() -> None:
            after = shared_objects_under(directory)
            for path in before.keys() | after.keys():
                if before.get(path) != after.get(path):
                    path.unlink(missing_ok=True)  # not written over, as a running program may have it mapped
                    if path in copies:
                        shutil.copy2(copies[path], path)

        self._undo.callback(restore)


# Editable git URLs


def working_copy_of(tree: SourceTree, prefix: Path) -> Path:
    """Return where an environment keeps the working copy of a repository."""
    return prefix / "src" / normalize(tree.base_url.rstrip("/").removesuffix(".git").rpartition("/")[2])


def in_working_copy(tree: SourceTree, prefix: Path) -> SourceTree:
    """Return a VCS checkout as the editable directory that it is installed from."""
    return SourceTree(TreeKind.EDITABLE, as_url(".", working_copy_of(tree, prefix) / (tree.subdirectory or "")))


def _remove_working_copy(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with contextlib.suppress(OSError):
        directory.parent.rmdir()  # fails, as it should, if it has others


def with_working_copies(inputs: Inputs, prefix: Path) -> Inputs:
    """Return the inputs with each editable git URL that has a working copy already as that directory.

    From then on it is the user's, and is never reset or updated.
    """

    def relocated(line: Requirement) -> Requirement:
        if line.tree is None or not line.tree.as_editable or not working_copy_of(line.tree, prefix).exists():
            return line
        _check_origin(line.tree, working_copy_of(line.tree, prefix))
        return in_tree(line, in_working_copy(line.tree, prefix))

    def document_with_copies(document: Document) -> Document:
        unnamed = [entry._replace(requirement=relocated(entry.requirement)) for entry in document.unpinnable]
        return replace(document, requirements=list(map(relocated, document.requirements)), unpinnable=unnamed)

    return inputs._replace(requirements=list(map(document_with_copies, inputs.requirements)))


def _check_origin(tree: SourceTree, directory: Path) -> None:
    """Raise unless the working copy was made from this revision of this repository."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        url, revision, commit = json.loads((directory / _ORIGIN_FILE).read_bytes())
        is_that_revision = tree.commit == commit if tree.commit else tree.revision == revision
        if url == without_credentials(tree.base_url) and is_that_revision:
            return
    message = f"{directory} is in the way: it was not made from {without_secrets(tree.url)}"
    raise UsageError(message, hint="move it away, or keep it by naming that directory with -e in the place of the URL")
