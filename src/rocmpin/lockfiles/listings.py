"""What `pip list` and `conda list` print."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.conda import conda_need, conda_need_of_url
from rocmpin.lockfiles.document import Document, Selection, check_count, exactly
from rocmpin.lockfiles.pasted import clean_lines
from rocmpin.model import Location, Requirement, normalize

_HEADING = re.compile(
    r"\s*(package\s+version\b|name\s+version\s+build\b|list of packages in environment)", re.IGNORECASE
)
_RULE = re.compile(r"[-=\u2500\s]{3,}$")
_ROW = re.compile(r"\s*([A-Za-z0-9_][\w.-]*)\s+\(?(v?\d[\w.+!-]*)\)?(?:\s+(\S+)(?:\s+(\S+))?.*|\s*)$")
_EXPORTED = re.compile(r"\s*([\w.-]+)=([^=\s]+)=(\S+)\s*$")


def is_listing(file: TextFile) -> bool:
    rows = [line for line in clean_lines(file.text[:65536]) if line.strip() and not line.lstrip().startswith("#")]
    return bool(rows) and (rows[0].strip() == "@EXPLICIT" or any(p.match(rows[0]) for p in (_HEADING, _ROW, _EXPORTED)))


def read_listing(file: TextFile, selection: Selection) -> Document:
    from_conda = bool(re.search(r"(?im)^#?\s*name\s+version\s+build\b|^@EXPLICIT|\spypi_0\s|=pypi_0", file.text))
    needs, whole = [], from_conda
    for number, line in enumerate(clean_lines(file.text), 1):
        place, text = Location(file.name, number), line.strip()
        whole = whole or bool(_HEADING.match(text))
        if not text or text.startswith(("#", "@EXPLICIT")) or _HEADING.match(text) or _RULE.match(text):
            continue
        if "://" in text.split()[0] and (need := conda_need_of_url(text, place)):
            needs.append(need)
        elif found := _EXPORTED.match(text):
            from_conda = whole = True
            needs.append(conda_need(found[1], found[2], found[3], place))
        elif found := _ROW.match(text):
            needs.append(
                conda_need(found[1], found[2], found[3] or "", place)
                if from_conda
                else _pip_need(found[1], found[2], place)
            )
        elif not (from_conda and len(text.split()) > 2):  # conda's versions need not start with a digit
            raise InputError(f"{text[:200]!r} is not a package's name and version", file.name, number)
    return _document(file, "conda list" if from_conda else "pip list", needs, selection, whole)


def read_json_listing(file: TextFile, rows: Sequence[Any], selection: Selection) -> Document:
    """`pip list --format json` and `conda list --json`."""
    place = Location(file.name)
    needs = [
        conda_need(row["name"], row["version"], row["build_string"], place)
        if "build_string" in row
        else _pip_need(row["name"], row["version"], place)
        for row in rows
    ]
    return _document(file, "package list", needs, selection, True)


def _pip_need(name: str, version: str, place: Location) -> Requirement:
    return Requirement(normalize(name), exactly(version), location=place)


def _document(
    file: TextFile, format_name: str, needs: list[Requirement], selection: Selection, whole: bool
) -> Document:
    check_count(file, len(needs))
    python = next((str(need.specifier) for need in needs if need.name == "python"), None)
    # Rows without their heading have been through grep, so what they lack may well be installed.
    return Document(
        file.name, format_name, selection.on_python(python).target, needs, closed=whole, remake="rocmpin install"
    )
