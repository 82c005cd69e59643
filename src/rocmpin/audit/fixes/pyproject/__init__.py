"""The editor for pyproject.toml. `lists` has the standard tables, and each tool has its own way to name an index."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import tomlkit
from packaging.markers import InvalidMarker
from tomlkit.exceptions import TOMLKitError

from rocmpin.audit.fixes.changes import Change, ReachIndex
from rocmpin.audit.fixes.editor import CannotEdit, EditedFile
from rocmpin.audit.fixes.pyproject.layout import laid_out_like
from rocmpin.audit.fixes.pyproject.lists import Lists
from rocmpin.audit.fixes.pyproject.pdm import Pdm
from rocmpin.audit.fixes.pyproject.poetry import Poetry
from rocmpin.audit.fixes.pyproject.toml import at
from rocmpin.audit.fixes.pyproject.tool import Pip, Tool
from rocmpin.audit.fixes.pyproject.uv import Uv
from rocmpin.files import TextFile
from rocmpin.lockfiles.damage import first_line
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix


class PyprojectEditor:
    def __init__(self, matrix: Matrix, file: TextFile, document: Document) -> None:
        self._matrix, self._file, self._document = matrix, file, document

    def apply(self, changes: Sequence[Change]) -> list[EditedFile]:
        try:
            return [self._edited(changes)]
        except TOMLKitError as error:
            raise CannotEdit(f"its TOML cannot be edited in place: {error}") from None
        except InvalidMarker as error:
            raise CannotEdit(f"it has a marker that is not valid: {first_line(error)}") from None

    def _edited(self, changes: Sequence[Change]) -> EditedFile:
        toml = tomlkit.parse(self._file.with_line_feeds)
        if at(toml, "tool", "uv", "pip").get("no-index"):
            raise CannotEdit("it sets no-index for uv pip, so the new wheels must first be put where that looks")
        tool = self._tool_of(toml)(self._matrix, toml, Lists(toml, self._file, self._document))
        for change in changes:
            if isinstance(change, ReachIndex):
                tool.reach(change)
            else:
                tool.change(change)
        after = self._file._replace(raw=laid_out_like(self._file, tomlkit.dumps(toml)))
        # Beside dotted keys, tomlkit may write a new table under the wrong header.
        if tomlkit.parse(after.with_line_feeds).unwrap() != toml.unwrap():
            raise CannotEdit("its tables are laid out in a way that cannot be edited in place")
        return EditedFile(self._file, after, tuple(tool.install_options))

    def _tool_of(self, toml: tomlkit.TOMLDocument) -> type[Tool]:
        """The one that installs the project. A table that only sets up a build back end says nothing of that."""
        signs: dict[type[Tool], tuple[str, list[str]]] = {
            Uv: ("uv", ["index", "sources"]),
            Poetry: ("poetry", ["dependencies", "group", "source", "package-mode"]),
            Pdm: ("pdm", ["source", "resolution", "dev-dependencies", "distribution"]),
        }
        for tool, (name, keys) in signs.items():
            if any(key in at(toml, "tool", name) for key in keys):
                return tool
        for tool, (name, _) in signs.items():
            if Path(self._file.name).with_name(f"{name}.lock").is_file():
                return tool
        return Uv if "uv" in at(toml, "tool") else Pip
