"""Pipenv's Pipfile.lock."""

from __future__ import annotations

import re
from typing import Any

from packaging.specifiers import SpecifierSet

from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, Selection, check_count, lines_of
from rocmpin.model import Location, Requirement, normalize


def read_pipfile_lock(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    meta = data["_meta"]
    python = meta.get("requires", {}).get("python_version")
    selection = selection.on_python(f"=={python}.*" if python else None)
    indexes = {source["name"]: source["url"] for source in meta.get("sources", ())}
    chosen = selection.choose(file, [key for key in data if key not in ("_meta", "default")])
    lines = _lines_by_entry(file)
    needs = {}
    for category in ("default", *chosen):
        check_count(file, len(data.get(category, {})))
        for name, entry in data.get(category, {}).items():
            if selection.admits(entry.get("markers")):
                needs[name] = Requirement(
                    normalize(name),
                    SpecifierSet(entry.get("version", "").removeprefix("*")),
                    frozenset(map(normalize, entry.get("extras", ()))),
                    entry.get("file") or entry.get("git"),
                    hashes=frozenset(text.removeprefix("sha256:") for text in entry.get("hashes", ())),
                    index=indexes.get(entry.get("index")),
                    location=Location(file.name, lines.get((category, name))),
                )
    return Document(
        file.name, "Pipfile.lock", selection.target, list(needs.values()), True, chosen=chosen, remake="pipenv lock"
    )


def _lines_by_entry(file: TextFile) -> dict[tuple[str, str], int]:
    """Pipenv indents by four, so depth shows in the margin."""
    texts, lines, category = file.text.split("\n"), {}, ""
    for number in lines_of(file, r' {4}(?: {4})?"[^"\n]+": \{'):
        key = re.split('"', texts[number - 1])[1]
        if texts[number - 1][4] == '"':
            category = key
        else:
            lines[category, key] = number
    return lines
