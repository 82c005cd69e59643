"""Hold a repository's dependency files against its code, as `install` holds its plan.

An audit resolves nothing. So unless the project has a lock, it cannot tell what the listed packages would bring.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.file import Auditor
from rocmpin.errors import InputError
from rocmpin.files import read_text
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.reader import read_document
from rocmpin.lockfiles.selection import Selection
from rocmpin.matrix import Matrix
from rocmpin.matrix.names import from_conda, may_provide
from rocmpin.model import Finding, normalize
from rocmpin.project.code import ProjectCode
from rocmpin.project.layout import PYPROJECT, Choice, ProjectDirectory, find_choices
from rocmpin.project.records import Addition, Records
from rocmpin.project.review import CodeReview
from rocmpin.rules import waive

_NAMED_IN_BUILD_FILE = re.compile(r"""(?m)(?:["']|^[ \t]+)([A-Za-z][\w.-]*)(?=[\s"'\[<>=!~;@]|$)""")


class _ListedInstallation(NamedTuple):
    """What a project's files list, as the review of its code sees it."""

    matrix: Matrix
    names: frozenset[str]
    directories: Sequence[str]
    is_whole: bool
    arguments: Sequence[str]

    @property
    def command(self) -> str:
        return THIS_SYSTEM.join(["rocmpin", "install", *self.arguments])

    def provides(self, module: str) -> bool:
        if self.matrix.has_fixed_source(module):
            return self.matrix.slot(module) in map(self.matrix.slot, self.names)
        return any(may_provide(self.matrix, name, module) for name in self.names)

    def including(self, addition: Addition) -> _ListedInstallation:
        more = [*(record.text for record in addition.records), *(["--extra", addition.extra] if addition.extra else [])]
        names = _with_what_they_bring(self.matrix, {*self.names, *addition.names})
        return self._replace(names=names, arguments=[*self.arguments, *more])


def review_code(auditor: Auditor, directory: Path) -> list[Finding]:
    """Return the findings on the code of the project in a directory, if it is clear how that is installed."""
    with contextlib.suppress(InputError):  # the audit of the file itself reports that
        if len(choices := find_choices(directory)) == 1:
            (choice,), matrix = choices, auditor.matrix
            records = Records(matrix, auditor.selection.target, directory, choice.files, may_guess=False)
            review = CodeReview(matrix, ProjectCode(matrix, directory), records)
            return waive(review.findings(_listed_by(auditor, choice)), auditor.waivers.allow)
    return []


def _listed_by(auditor: Auditor, choice: Choice) -> _ListedInstallation:
    matrix, selection = auditor.matrix, Selection(auditor.selection.target, python_is_given=False)
    project = ProjectDirectory(choice.package or choice.files[0].parent)
    locks = project.locks_of(choice.files[0].name if choice.files else PYPROJECT)[:1]
    documents = [read_document(read_text(file), selection) for file in (*choice.files, *locks)]
    names = {name for document in documents for name in _names_in(matrix, document)}
    if choice.package and not locks:
        names.update(_names_in_build(matrix, project, selection))
    arguments = [word for file in choice.files for word in ("-r", os.path.relpath(file))]
    return _ListedInstallation(
        matrix,
        _with_what_they_bring(matrix, names),
        [os.path.abspath(project.path)],
        is_whole=any(document.closed for document in documents),
        arguments=[*(["-e", os.path.relpath(choice.package)] if choice.package else []), *arguments],
    )


def _names_in(matrix: Matrix, document: Document) -> Iterator[str]:
    for stated in document.requirements:
        if line := from_conda(matrix, stated) if stated.variant else stated:
            yield line.name
    for unnamed in document.unpinnable:
        yield normalize(re.split(r"[@#]", unnamed.url.rpartition("/")[2])[0].removesuffix(".git"))


def _names_in_build(matrix: Matrix, project: ProjectDirectory, selection: Selection) -> Iterator[str]:
    """Yield what a package requires. If only running its build would tell, yield all that it may require."""
    with contextlib.suppress(InputError):
        if stated := list(_names_in(matrix, read_document(read_text(project.path / PYPROJECT), selection))):
            yield from stated
            return
    yield from map(normalize, _NAMED_IN_BUILD_FILE.findall(project.build_files))
    for file in project.lists:
        yield from _names_in(matrix, read_document(read_text(file), selection))


def _with_what_they_bring(matrix: Matrix, names: set[str]) -> frozenset[str]:
    """Add the dependencies that the matrix knows of, and the Triton that comes with a framework."""
    pending = list(names)
    while pending:
        name = pending.pop()
        package, family = matrix.package(name), matrix.family(name)
        brought = [*package.depends_on, *package.prefetch] if package else []
        if family and matrix.has_fixed_source(name):
            brought += [family.lead, *(["triton"] if family.brings_triton else [])]
        pending += [other for other in brought if other not in names]
        names.update(brought)
    return frozenset(names)
