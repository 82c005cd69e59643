"""pixi's manifest, in pixi.toml or under [tool.pixi] in pyproject.toml. An environment is a list of features."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from rocmpin.addresses import as_url
from rocmpin.files import TextFile
from rocmpin.lockfiles.conda import conda_range, python_pin
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Table, as_table, list_at
from rocmpin.lockfiles.places import find_line, key_pattern
from rocmpin.lockfiles.settings import cutoff_in, ignored_in, unread_cutoff, uv_routing
from rocmpin.lockfiles.trees import at_stated_address
from rocmpin.model import MAIN_INDEX, Location, Override, Requirement, normalize

_TARGETS = ("unix", "linux", "linux-64")
"""The platform tables that apply. A later one overrides an earlier."""
_NOT_HONOURED = {"no-binary": (), "prerelease-mode": ("allow", "if-necessary", "if-necessary-or-explicit")}


def read_pixi_manifest(file: TextFile, manifest: Table, selection: Selection) -> Document:
    chosen = selection.choose(file, manifest.get("environments") or manifest.get("feature", {}))
    features = _Environment.parse(manifest, chosen).features_in(manifest)
    workspace = manifest.get("workspace") or manifest.get("project") or {}
    options = _pypi_options(file, workspace, features)
    # Every feature's word on a package holds.
    requirements = [requirement for feature in reversed(features) for requirement in feature.requirements(file)]
    return Document(
        file.name,
        "pixi.toml",
        selection.on_python(python_pin(requirements)).target,
        requirements,
        index_url=options.get("index-url"),
        find_links=[as_url(link.get("url") or link["path"], Path(file.name).parent) for link in options["find-links"]],
        routing=uv_routing(file, options, [*options["extra-index-urls"], MAIN_INDEX]),
        overrides=list(_overrides(file, options)),
        pre=options.get("prerelease-mode") == "allow",
        exclude_newer=cutoff_in(workspace),
        ignored=[
            *ignored_in(file, options, _NOT_HONOURED),
            *ignored_in(file, manifest, {"pypi-exclude-newer": ()}),
            *unread_cutoff(file, workspace),
        ],
        chosen=chosen,
        remake="pixi lock",
    )


def read_pixi_pyproject(file: TextFile, data: Table, selection: Selection) -> Document:
    """In a pyproject.toml, pixi adds to the project's dependencies, and takes its extras as features."""
    from rocmpin.lockfiles.pyproject import read_pyproject

    manifest = data["tool"]["pixi"]
    pixi = read_pixi_manifest(file, manifest, selection)
    offered = {*data.get("project", {}).get("optional-dependencies", ()), *data.get("dependency-groups", ())}
    extras = [name for name in _Environment.parse(manifest, pixi.chosen).feature_names if name in offered]
    features = Selection(pixi.target, extras, project=selection.project, default_groups=selection.default_groups)
    standard = read_pyproject(file, data, features)
    return _with_project(pixi, standard)


def _with_project(pixi: Document, standard: Document) -> Document:
    """A project nearly always lists itself as an editable folder, and what that brings is in `standard`."""
    itself = [requirement for requirement in pixi.requirements if requirement.name == standard.project]
    added = [requirement for requirement in pixi.requirements if requirement.name != standard.project]
    from_conda = {requirement.name for requirement in added if requirement.variant}
    kept = [requirement for requirement in standard.requirements if requirement.name not in from_conda]
    return replace(
        pixi,
        requirements=[*kept, *added],
        reserved=[*itself, *standard.reserved],
        project=standard.project,
        is_dynamic=standard.is_dynamic,
    )


class _Feature(NamedTuple):
    name: str
    """Empty for the default feature, which is the top of the manifest."""
    table: Table

    def requirements(self, file: TextFile) -> list[Requirement]:
        """The last word on a package holds. One name can stand for both a conda package and a wheel."""
        return list({(one.name, bool(one.variant)): one for one in self._stated(file)}.values())

    def _stated(self, file: TextFile) -> Iterator[Requirement]:
        by_target = self.table.get("target", {})
        for table in (self.table, *(by_target.get(target, {}) for target in _TARGETS)):
            for name, value in table.get("dependencies", {}).items():
                spec = as_table(value)
                yield conda_range(name, spec.get("version", ""), spec.get("build", ""), self._place(file, name))
            for name, value in table.get("pypi-dependencies", {}).items():
                yield _pypi_requirement(file, name, as_table(value), self._place(file, name))

    def _place(self, file: TextFile, package: str) -> Location:
        section = rf"^\[.*feature\.{re.escape(self.name)}\b" if self.name else ""
        return find_line(file, key_pattern(package), section)


class _Environment(NamedTuple):
    feature_names: Sequence[str]
    has_default_feature: bool = True

    @classmethod
    def parse(cls, manifest: Table, chosen: Sequence[str]) -> _Environment:
        """Where the manifest has no such environment, the chosen names are those of features."""
        environments = manifest.get("environments", {})
        if len(chosen) > 1:
            parts = [cls.parse(manifest, [name]) for name in chosen]
            features = dict.fromkeys(name for part in parts for name in part.feature_names)
            return cls(list(features), any(part.has_default_feature for part in parts))
        environment = environments.get(chosen[0] if chosen else "default", chosen)
        if isinstance(environment, dict):
            return cls(environment.get("features", ()), not environment.get("no-default-feature"))
        return cls(environment)

    def features_in(self, manifest: Table) -> list[_Feature]:
        """In the order of their priority."""
        named = [_Feature(name, manifest.get("feature", {}).get(name, {})) for name in self.feature_names]
        return [*named, _Feature("", manifest)] if self.has_default_feature else named


def _pypi_options(file: TextFile, workspace: Table, features: Iterable[_Feature]) -> Table:
    """The lists and the overrides add up. Of any other option, the first feature's holds, and the workspace's last."""
    tables = [*(feature.table.get("pypi-options", {}) for feature in features), workspace.get("pypi-options", {})]
    options: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    for table in reversed(tables):
        options |= table
        overrides |= table.get("dependency-overrides", {})
    for key in ("extra-index-urls", "find-links"):
        options[key] = [item for table in tables for item in list_at(file, table, key)]
    return options | {"dependency-overrides": overrides}


def _overrides(file: TextFile, options: Table) -> Iterator[Override]:
    for name, value in options["dependency-overrides"].items():
        place = find_line(file, key_pattern(name), "dependency-overrides")
        yield Override(_pypi_requirement(file, name, as_table(value), place))


def _pypi_requirement(file: TextFile, name: str, spec: Table, place: Location) -> Requirement:
    requirement = Requirement(
        normalize(name),
        SpecifierSet(spec.get("version", "").strip().removeprefix("*")),
        frozenset(map(normalize, list_at(file, spec, "extras"))),
        marker=Marker(spec["env-markers"]) if "env-markers" in spec else None,
        index=spec.get("index"),
        location=place,
    )
    return at_stated_address(requirement, spec, Path(file.name).parent)
