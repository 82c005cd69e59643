"""pylock.toml (PEP 751). Only the entries that apply are looked into: an audit need not validate a whole lock."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rocmpin.addresses import as_url
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, Places, Selection, check_count, damage_at, exactly, with_askers
from rocmpin.lockfiles.header import header_in_table
from rocmpin.model import Requirement, normalize


def read_pylock(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    if str(data["lock-version"]).partition(".")[0] != "1":
        raise InputError(f"lock-version {data['lock-version']} is not one that rocmpin reads", file.name)
    check_count(file, len(data["packages"]))
    selection = selection.on_python(data.get("requires-python"))
    if not selection.target.accepts(data.get("requires-python", "")):
        python = selection.target.python
        raise InputError(
            f"requires Python {data['requires-python']}, not {python}", file.name, hint="pass --python-version"
        )
    if not any(map(selection.admits, data.get("environments") or [None])):
        raise InputError(
            f"none of its environments is Linux on x86-64 with Python {selection.target.python}", file.name
        )
    extras, groups = data.get("extras", []), data.get("dependency-groups", [])
    chosen = selection.choose(file, [*extras, *groups]) if extras or groups else []
    on_groups = [*data.get("default-groups", ()), *(name for name in chosen if name in groups)]
    places, folder = Places(file, "packages"), Path(file.name).parent
    needs, edges = [], []
    for row, package in enumerate(data["packages"]):
        with damage_at(places[row]):
            if not selection.admits(package.get("marker"), chosen, on_groups):
                continue
            name = normalize(package["name"])
            source = package.get("tool", {}).get("rocmpin", {}).get("source")
            need = Requirement(
                name,
                exactly(package.get("version")),
                url=package.get("vcs", {}).get("url"),
                index=f"source: {source}" if source else package.get("index"),
                location=places[row],
            )
            files = [*package.get("wheels", ()), *(package[key] for key in ("sdist", "archive") if key in package)]
            pairs = [
                (file.get("url") or as_url(file["path"], folder), file.get("hashes", {}).get("sha256"))
                for file in files
            ]
            needs.append(selection.with_best_wheel(need, pairs))
            edges += [(name, normalize(other["name"])) for other in package.get("dependencies", ()) if "name" in other]
    return Document(
        file.name,
        "pylock.toml",
        selection.target,
        with_askers(needs, edges),
        closed=True,
        chosen=chosen,
        header=header_in_table(data.get("tool", {}).get("rocmpin"), file.name),
        remake=f"the {data.get('created-by', 'locking')} command that wrote it",
    )
