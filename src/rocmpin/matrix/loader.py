"""Load the shipped matrix, with overlays on top."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmpin.errors import UsageError
from rocmpin.files import TextFile, read_text
from rocmpin.matrix.lookup import Matrix
from rocmpin.matrix.snapshot import remembered
from rocmpin.model import Location
from rocmpin.wording import counted

if TYPE_CHECKING:
    from rocmpin.matrix.document import MatrixDocument

SHIPPED = Path(__file__).parent.parent / "compat_matrix.toml"


class MatrixError(UsageError):
    """Every fault of a matrix, with its place."""

    def __init__(self, faults: Sequence[tuple[Location, str]]) -> None:
        lines = "".join(f"\n  {place}: {fault}" for place, fault in faults)
        super().__init__(f"the matrix has {counted(len(faults), 'fault')}:{lines}")
        self.faults = faults


def load_matrix(overlays: Iterable[str | Path] = (), *, lint: bool = False) -> Matrix:
    """The shipped rows are cross-checked by the tests, so only overlays, or `lint`, pay for that here."""
    files = [read_text(path) for path in overlays]
    if files or lint:
        return build_matrix([read_text(SHIPPED), *files])
    return _shipped()


@cache
def _shipped() -> Matrix:
    return remembered(SHIPPED, lambda: build_matrix([read_text(SHIPPED)], lint=False))


def build_matrix(files: Sequence[TextFile], *, lint: bool = True) -> Matrix:
    """Merge the files, or raise `MatrixError` with all their faults."""
    from rocmpin.matrix.document import MatrixDocument
    from rocmpin.matrix.schema import TABLES

    documents = [MatrixDocument(file) for file in files]
    for number, document in enumerate(documents):
        for earlier in reversed(documents[:number]):
            document.inherit_from(earlier)
    date = max(document.date or datetime.date.min for document in documents)
    matrix = Matrix(date, {table: _merged_rows(documents, table) for table in TABLES})
    faults = [fault for document in documents for fault in document.faults]
    if lint:
        faults += _faults_between_rows(matrix, documents)
    if faults:
        raise MatrixError(sorted(faults, key=lambda fault: (fault[0].file, fault[0].line or 0)))
    return matrix


def _merged_rows(documents: Sequence[MatrixDocument], table: str) -> list[Any]:
    """A later file's rows come first, and replace those of the same identity."""
    rows: dict[str, Any] = {}
    for document in reversed(documents):
        for identity, row in document.tables[table].items():
            rows.setdefault(identity, row)
    return list(rows.values())


def _faults_between_rows(matrix: Matrix, documents: Sequence[MatrixDocument]) -> list[tuple[Location, str]]:
    from rocmpin.matrix.lint import contradictions

    places = {row_id: place for document in documents for row_id, place in document.places.items()}
    return [(places[id(row)], fault) for row, fault in contradictions(matrix)]
