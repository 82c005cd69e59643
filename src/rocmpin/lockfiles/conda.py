"""conda's environment.yml, and its way of naming a package."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rocmpin.addresses import filename_of
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, Selection, check_count, exactly
from rocmpin.lockfiles.requirements import RequirementsReader
from rocmpin.model import ANY_VERSION, Location, Requirement, normalize

_SPEC = re.compile(
    r"(?:[^\s:]+::)?([\w.-]+)\s*(\[.*\]|[<>=!~]*\s*[^\s=]*(?:\s*[,|]\s*[<>=!~]*[^\s=]*)*)(?:[\s=]+(\S+))?"
)


def conda_need(name: str, version: str, build: str, place: Location) -> Requirement:
    """One package of a conda environment. Those that pip put there have the build `pypi_0`."""
    variant = None if build.startswith("pypi") else _variant(f"{name} {build}")
    return Requirement(normalize(name), exactly(version), variant=variant, location=place)


def conda_need_of_url(url: str, place: Location) -> Requirement | None:
    found = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", filename_of(url))
    return conda_need(found[1], found[2], found[3], place) if found else None


def conda_need_of_spec(spec: str, place: Location) -> Requirement:
    found = _SPEC.fullmatch(spec.strip()[:500])
    if found is None:
        raise InputError(f"{spec[:200]!r} is not a conda package", *place)
    return replace(conda_need(found[1], "", found[3] or "", place), specifier=conda_specifier(found[2]))


def conda_specifier(text: str) -> SpecifierSet:
    """conda's `=1.2` is any 1.2.x; with three numbers it is as good as a pin."""
    text = text.replace(" ", "")
    if loose := re.fullmatch(r"=?(\d[\w.+]*?)(\.?\*)?", text):
        text = f"=={loose[1]}" + (".*" if loose[2] or loose[1].count(".") < 2 else "")
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        return ANY_VERSION


def _variant(build: str) -> str:
    found = re.search(r"rocm[\d.]*|cuda|cu\d+|gpu", build)
    return "cpu" if found is None else found[0] if found[0].startswith("rocm") else "cuda"


def read_environment(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    reader, from_conda = RequirementsReader(), []
    for entry in data["dependencies"] or ():
        if isinstance(entry, dict):
            for line in entry.get("pip") or ():
                if not isinstance(line, str):
                    raise InputError("an entry under pip is not a requirement", file.name, next(iter(entry)).line)
                if line.strip():
                    reader.read_line(line.strip(), Location(file.name, getattr(line, "line", None)))
        elif entry:
            from_conda.append(conda_need_of_spec(entry, Location(file.name, entry.line)))
    reader.needs[:0] = from_conda
    check_count(file, len(reader.needs))
    python = next((str(need.specifier) for need in from_conda if need.name == "python"), None)
    document = reader.document(file.name, "environment.yml", selection.on_python(python))
    return replace(document, remake=f"conda env update --file {file.name}")
