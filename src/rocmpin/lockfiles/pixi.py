"""pixi.lock, and pixi's manifest in pixi.toml or pyproject.toml."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.specifiers import SpecifierSet

from rocmpin.files import TextFile
from rocmpin.lockfiles.conda import conda_need, conda_need_of_url, conda_specifier
from rocmpin.lockfiles.document import Document, Selection, check_count, exactly, find_line, need_of_file, with_askers
from rocmpin.lockfiles.pyproject import read_pyproject
from rocmpin.model import Location, Requirement, normalize

_PLATFORM = "linux-64"
_TARGETS = ("unix", "linux", _PLATFORM)
_PROJECT = re.compile(r"[\w.-]+")


def read_pixi_lock(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    environments = data["environments"]
    platforms = [p["name"] for p in data.get("platforms") or () if p.get("subdir", p["name"]) == _PLATFORM] or [
        _PLATFORM
    ]
    entries: dict[str, list[Any]] = {
        name: next((environment["packages"][p] for p in platforms if p in (environment.get("packages") or {})), [])
        for name, environment in environments.items()
    }
    with_rocm = [name for name, rows in entries.items() if any("rocm" in row.get("pypi", "") for row in rows)]
    chosen = selection.choose(file, environments, [] if "default" in with_rocm else with_rocm)
    details = {row.get("pypi") or row.get("url"): row for row in data.get("packages") or ()}
    needs: list[Requirement] = []
    edges = []
    for row in entries.get(chosen[0] if chosen else "default", []):
        address = row.get("conda") or row.get("pypi") or row["conda_source"]
        place, detail = Location(file.name, address.line), details.get(address, {})
        if "pypi" not in row:
            needs += filter(None, [conda_need_of_url(address, place)])
        elif need := need_of_file(address.removeprefix("direct+"), place):
            need = replace(need, specifier=exactly(detail.get("version")), index=detail.get("index"))
            needs.append(selection.with_best_wheel(need, [(need.url or "", detail.get("sha256"))]))
            wanted = (_PROJECT.match(text) for text in detail.get("requires_dist") or () if "extra" not in text)
            edges += [(need.name, normalize(found[0])) for found in wanted if found]
    check_count(file, len(needs))
    python = next((str(need.specifier) for need in needs if need.name == "python"), None)
    target = selection.on_python(python).target
    return Document(file.name, "pixi.lock", target, with_askers(needs, edges), True, chosen=chosen, remake="pixi lock")


def read_pixi_manifest(file: TextFile, data: Mapping[str, Any], selection: Selection) -> Document:
    environments, features = data.get("environments", {}), data.get("feature", {})
    chosen = selection.choose(file, environments or features)
    environment = _environment(data, chosen)
    tables = [] if environment.get("no-default-feature") else [("", data)]
    tables += [(name, features.get(name, {})) for name in environment.get("features", ())]
    needs: dict[str, Requirement] = {}
    options: dict[str, Any] = dict((data.get("workspace") or data.get("project") or {}).get("pypi-options", {}))
    for feature, table in tables:
        for part in (table, *(table.get("target", {}).get(target, {}) for target in _TARGETS)):
            needs |= {f"{need.name} {bool(need.variant)}": need for need in _needs_in(file, part, feature)}
        own = table.get("pypi-options", {})
        options |= own | {"extra-index-urls": [*options.get("extra-index-urls", ()), *own.get("extra-index-urls", ())]}
    python = next((str(need.specifier) for need in needs.values() if need.name == "python"), None)
    return Document(
        file.name,
        "pixi.toml",
        selection.on_python(python).target,
        list(needs.values()),
        index_url=options.get("index-url"),
        extra_index_urls=options.get("extra-index-urls", ()),
        find_links=[link["url"] for link in options.get("find-links", ()) if "url" in link],
        first_index_wins=options.get("index-strategy") != "unsafe-best-match",
        chosen=chosen,
        remake="pixi lock",
    )


def with_pixi_tables(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    """In a pyproject.toml, pixi adds to the project's dependencies, and takes its extras as features."""
    manifest = data["tool"]["pixi"]
    pixi = read_pixi_manifest(file, manifest, selection)
    offered = {*data.get("project", {}).get("optional-dependencies", ()), *data.get("dependency-groups", ())}
    extras = [name for name in _environment(manifest, pixi.chosen).get("features", ()) if name in offered]
    standard = read_pyproject(file, data, Selection(pixi.target, extras)).requirements
    own = {need.name for need in pixi.requirements}
    return replace(pixi, requirements=[*(need for need in standard if need.name not in own), *pixi.requirements])


def _environment(manifest: Mapping[str, Any], chosen: Sequence[str]) -> Mapping[str, Any]:
    environment = manifest.get("environments", {}).get(chosen[0] if chosen else "default", chosen)
    return environment if isinstance(environment, dict) else {"features": environment}


def _needs_in(file: TextFile, table: Mapping[str, Any], feature: str) -> Iterator[Requirement]:
    def place(name: str) -> Location:
        return find_line(
            file, rf"""^["']?{re.escape(name)}["']? *=""", rf"^\[.*feature\.{re.escape(feature)}\b" if feature else ""
        )

    for name, value in table.get("dependencies", {}).items():
        spec = value if isinstance(value, dict) else {"version": value}
        need = conda_need(name, "", spec.get("build", ""), place(name))
        yield replace(need, specifier=conda_specifier(spec.get("version", "")))
    for name, value in table.get("pypi-dependencies", {}).items():
        spec = value if isinstance(value, dict) else {"version": value}
        yield Requirement(
            normalize(name),
            SpecifierSet(spec.get("version", "").strip().removeprefix("*")),
            frozenset(map(normalize, spec.get("extras", ()))),
            spec.get("url") or spec.get("git"),
            index=spec.get("index"),
            location=place(name),
        )
