"""uv.lock, which holds every platform's and every extra's packages at once. Walk it as uv would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, Places, Selection, check_count, damage_at, exactly, with_askers
from rocmpin.model import Requirement

_Table = Mapping[str, Any]
_SECTIONS = {"extra": "optional-dependencies", "group": "dev-dependencies"}


def read_uv_lock(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    packages: Sequence[_Table] = data.get("package", [])
    check_count(file, len(packages))
    selection = selection.on_python(data.get("requires-python"))
    members = data.get("manifest", {}).get("members", ())
    roots = [
        package
        for package in packages
        if package["name"] in members or "." in (package["source"].get("editable"), package["source"].get("virtual"))
    ]
    choices = [
        (root, kind, name, edges)
        for root in roots
        for kind, key in _SECTIONS.items()
        for name, edges in root.get(key, {}).items()
    ]
    by_content = [
        name for _, _, name, edges in choices if any("rocm" in f"{e['name']} {e.get('source', '')}" for e in edges)
    ]
    chosen = selection.choose(file, [name for _, _, name, _ in choices], by_content)
    in_conflict = {item.get("group") for conflict in data.get("conflicts", ()) for item in conflict}
    taken = [
        c for c in choices if c[2] in chosen or (c[1:3] == ("group", "dev") and not (chosen and "dev" in in_conflict))
    ]
    # uv writes conflicts as markers on made-up extras, such as extra-8-invokeai-rocm.
    switches = [f"{kind}-{len(root['name'])}-{root['name']}-{name}" for root, kind, name, _ in taken]
    switches += [f"project-{len(root['name'])}-{root['name']}" for root in roots]
    pending = [("", edge) for root in roots for edge in root.get("dependencies", ())]
    pending += [("", edge) for *_, edges in taken for edge in edges]
    pending += [("", edge) for edge in data.get("manifest", {}).get("requirements", ()) if not roots]  # a script's lock

    rows_by_name: dict[str, list[int]] = {}
    for row, package in enumerate(packages):
        rows_by_name.setdefault(package["name"], []).append(row)
    reached: dict[int, set[str]] = {}
    links = []
    while pending:
        parent, edge = pending.pop()
        if not selection.admits(edge.get("marker"), switches):
            continue
        row = next((row for row in rows_by_name.get(edge["name"], ()) if _is_meant(edge, packages[row])), -1)
        if row < 0:
            raise InputError(
                f"{parent or 'the project'} depends on {edge['name']}, which the lock does not hold", file.name
            )
        package = packages[row]
        asker = "" if package in roots else package["name"]
        links.append((parent, package["name"]))
        for extra in {"", *edge.get("extra", ())} - reached.setdefault(row, set()):
            reached[row].add(extra)
            edges = (
                package.get("optional-dependencies", {}).get(extra, ()) if extra else package.get("dependencies", ())
            )
            pending += [(asker, other) for other in edges]

    places, needs = Places(file, "package"), []
    for row in sorted(reached):
        with damage_at(places[row]):
            if packages[row] not in roots:
                extras = frozenset(reached[row] - {""})
                needs.append(replace(_need_of(packages[row], selection), extras=extras, location=places[row]))
    needs = with_askers(needs, links, {child for parent, child in links if not parent})
    return Document(file.name, "uv.lock", selection.target, needs, closed=True, chosen=chosen, remake="uv lock")


def _is_meant(edge: _Table, package: _Table) -> bool:
    return all(edge[key] == package.get(key) for key in ("version", "source") if key in edge)


def _need_of(package: _Table, selection: Selection) -> Requirement:
    source = package["source"]
    need = Requirement(
        package["name"],
        exactly(package.get("version")),
        url=source.get("url") or source.get("git"),
        index=source.get("registry"),
    )
    files = [*package.get("wheels", ()), *filter(None, [package.get("sdist")])]
    addresses = (file.get("url") or file.get("filename") or file.get("path") or need.url or "" for file in files)
    return selection.with_best_wheel(need, zip(addresses, (file.get("hash") for file in files), strict=True))
