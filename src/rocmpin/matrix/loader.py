"""Load the shipped matrix, with overlays on top."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rocmpin.errors import UsageError
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.matrix.lookup import Matrix
from rocmpin.matrix.schema import TABLES, read_row
from rocmpin.model import Location

SCHEMA = 1
SHIPPED = Path(__file__).parent.parent / "compat_matrix.toml"


class MatrixError(UsageError):
    """Every fault of a matrix, with its place."""

    def __init__(self, faults: Sequence[tuple[Location, str]]) -> None:
        lines = "".join(f"\n  {place}: {fault}" for place, fault in faults)
        super().__init__(f"the matrix has {len(faults)} fault{'s' * (len(faults) != 1)}:{lines}")
        self.faults = faults


def load_matrix(overlays: Iterable[str | Path] = (), *, lint: bool = False) -> Matrix:
    """The shipped rows are cross-checked by the tests, so only overlays, or `lint`, pay for that here."""
    files = [read_text(path) for path in overlays]
    return build_matrix([read_text(SHIPPED), *files]) if files or lint else _shipped()


@cache
def _shipped() -> Matrix:
    return build_matrix([read_text(SHIPPED)], lint=False)


def build_matrix(files: Sequence[TextFile], *, lint: bool = True) -> Matrix:
    """Merge the files. A later file's rows come first, and replace those of the same identity."""
    tables: dict[str, dict[str, Any]] = {name: {} for name in TABLES}
    places: dict[int, Location] = {}
    faults: list[tuple[Location, str]] = []
    dates = []
    for file in files:
        document = parse_toml(file)
        faults += [(Location(file.name), fault) for fault in _top_level_faults(document)]
        if type(document.get("date")) is datetime.date:
            dates.append(document["date"])
        for name, earlier in tables.items():
            own = _read_table(file, name, document.get(name), places, faults)
            tables[name] = own | {identity: row for identity, row in earlier.items() if identity not in own}
    rows = {name: list(table.values()) for name, table in tables.items()}
    matrix = Matrix(max(dates, default=datetime.date.min), rows)
    if lint:
        from rocmpin.matrix.lint import contradictions

        faults += [(places[id(row)], fault) for row, fault in contradictions(matrix)]
    if faults:
        raise MatrixError(sorted(faults, key=lambda fault: (fault[0].file, fault[0].line or 0)))
    return matrix


def _top_level_faults(document: dict[str, Any]) -> Iterable[str]:
    if document.get("schema") != SCHEMA:
        yield f"schema must be {SCHEMA}, the format that this rocmpin reads; found {document.get('schema')!r}"
    if "date" in document and type(document["date"]) is not datetime.date:
        yield "date must be a date such as 2026-12-25, without quotes"
    for key, value in document.items():
        if key not in ("schema", "date", *TABLES):
            yield f"unknown table {key!r}; the tables are {', '.join(TABLES)}"
        elif key in TABLES and not _is_row_list(value):
            yield f"{key} must be written as [[{key}]] rows"


def _is_row_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _read_table(
    file: TextFile, name: str, raw_rows: Any, places: dict[int, Location], faults: list[tuple[Location, str]]
) -> dict[str, Any]:
    if not _is_row_list(raw_rows):
        return {}
    table, found = TABLES[name], {}
    lines = iter(_header_lines(file.text, name))
    for raw in raw_rows:
        place = Location(file.name, next(lines, None))
        row, problems = read_row(table, raw)
        faults += [(place, f"[[{name}]] {problem}") for problem in problems]
        if row is not None:
            identity = table.identity(row)
            if identity in found:
                faults.append((place, f"[[{name}]] {identity} is given twice"))
            found[identity] = row
            places[id(row)] = place
    return found


def _header_lines(text: str, name: str) -> Iterable[int]:
    line, offset = 1, 0
    for header in re.finditer(rf"\[\[{name}\]\](?<![^\n]\[\[{name}\]\])", text):
        line += text.count("\n", offset, header.start())
        offset = header.start()
        yield line
