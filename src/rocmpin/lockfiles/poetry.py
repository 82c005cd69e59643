"""poetry.lock and pdm.lock: flat lists of packages, each marked with its groups."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.document import Document, Places, Selection, check_count, damage_at, exactly, with_askers
from rocmpin.model import MAIN_INDEX, Requirement, normalize

_Table = Mapping[str, Any]
_PROJECT = re.compile(r"\s*([\w.-]*)")


def _name_in(requirement: str) -> str:
    found = _PROJECT.match(requirement)
    return normalize(found[1]) if found else ""


def read_poetry_lock(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    packages: Sequence[_Table] = data.get("package", [])
    check_count(file, len(packages))
    python = data["metadata"].get("python-versions", "")
    selection = selection.on_python(python if python.startswith((">", "<", "=")) else None)
    extras = data.get("extras", {})
    groups = {group for package in packages for group in package.get("groups", ())} - {"main"}
    chosen = selection.choose(file, [*extras, *sorted(groups)])
    on_groups = {"main", *(chosen or groups - {"cpu", "cuda"})}

    def applies(package: _Table) -> bool:
        markers, own = package.get("markers"), on_groups.intersection(package.get("groups", ["main"]))
        return any(selection.admits(markers.get(g) if isinstance(markers, dict) else markers, chosen) for g in own)

    rows = [row for row, package in enumerate(packages) if applies(package)]
    edges = [(normalize(packages[row]["name"]), child) for row in rows for child in _children(packages[row], selection)]
    asked = _asked_beside(file)
    if not groups and not any("groups" in package for package in packages):
        # Before lock-version 2.1 the markers are on the edges, and `optional` is all that tells an extra's packages.
        anyones = {normalize(name) for package in packages for name in package.get("dependencies", {})}
        live = {
            normalize(p["name"])
            for p in packages
            if not p.get("optional") and normalize(p["name"]) not in anyones - asked
        }
        live |= {_name_in(text) for extra in chosen for text in extras.get(extra, ())}
        while more := {child for parent, child in edges if parent in live} - live:
            live |= more
        rows = [row for row in rows if normalize(packages[row]["name"]) in live]
    places, needs = Places(file, "package"), []
    for row in rows:
        with damage_at(places[row]):
            package, source = packages[row], packages[row].get("source", {})
            is_index = source.get("type", "legacy") == "legacy"
            need = Requirement(
                normalize(package["name"]),
                exactly(package["version"]),
                url=None if is_index else source["url"],
                index=source.get("url", MAIN_INDEX) if is_index else None,
                location=places[row],
            )
            needs.append(
                selection.with_best_wheel(need, ((file["file"], file.get("hash")) for file in package.get("files", ())))
            )
    needs = with_askers(_one_of_each(needs), edges, asked)
    return Document(file.name, "poetry.lock", selection.target, needs, closed=True, chosen=chosen, remake="poetry lock")


def _children(package: _Table, selection: Selection) -> Iterator[str]:
    for name, value in package.get("dependencies", {}).items():
        variants = value if isinstance(value, list) else [value]
        markers = (variant.get("markers") if isinstance(variant, dict) else None for variant in variants)
        if any(selection.admits(marker, package.get("extras", ())) for marker in markers):
            yield normalize(name)


def _one_of_each(needs: list[Requirement]) -> list[Requirement]:
    """Where an old lock gives no way to tell two entries apart, take the one that is for ROCm."""
    ordered = sorted(needs, key=lambda need: "rocm" in f"{need.specifier} {need.index} {need.url}")
    kept = {need.name: need for need in ordered}
    return [need for need in needs if kept[need.name] is need]


def _asked_beside(file: TextFile) -> set[str]:
    """The lock does not say which packages the project asked for itself; the pyproject.toml beside it does."""
    path = Path(file.name).with_name("pyproject.toml")
    if not path.is_file():
        return set()
    data = parse_toml(read_text(path))
    project = data.get("project", {})
    texts = [*project.get("dependencies", ()), *data.get("tool", {}).get("poetry", {}).get("dependencies", ())]
    texts += [text for extra in project.get("optional-dependencies", {}).values() for text in extra]
    return set(map(_name_in, texts))


def read_pdm_lock(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    packages: Sequence[_Table] = data.get("package", [])
    check_count(file, len(packages))
    metadata = data["metadata"]
    selection = selection.on_python(next((t.get("requires_python") for t in metadata.get("targets", ())), None))
    groups = [group for group in metadata.get("groups", ()) if group != "default"]
    chosen = selection.choose(file, groups)
    on_groups = {"default", *(chosen or groups)}
    places, needs, edges = Places(file, "package"), [], []
    for row, package in enumerate(packages):
        with damage_at(places[row]):
            if not (
                on_groups.intersection(package.get("groups", ["default"])) and selection.admits(package.get("marker"))
            ):
                continue
            name = normalize(package["name"])
            edges += [(name, _name_in(text)) for text in package.get("dependencies", ())]
            if not package.get("extras"):  # an entry with extras repeats the plain one
                url = package.get("url") or package.get("git")
                need = Requirement(name, exactly(package.get("version")), url=url, location=places[row])
                files = ((file.get("url") or file["file"], file.get("hash")) for file in package.get("files", ()))
                needs.append(selection.with_best_wheel(need, files))
    needs = with_askers(_one_of_each(needs), edges, _asked_beside(file))
    return Document(file.name, "pdm.lock", selection.target, needs, closed=True, chosen=chosen, remake="pdm lock")
