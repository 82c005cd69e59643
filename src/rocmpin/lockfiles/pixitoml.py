"""pixi's manifest, in pixi.toml or under [tool.pixi] in pyproject.toml. An environment is a list of features."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet

from rocmpin.files import TextFile
from rocmpin.lockfiles.conda import conda_range, python_pin
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Table, as_table
from rocmpin.lockfiles.places import find_line, key_pattern
from rocmpin.model import Location, Requirement, normalize

_TARGETS = ("unix", "linux", "linux-64")
"""The platform tables that apply. A later one overrides an earlier."""


def read_pixi_manifest(file: TextFile, manifest: Table, selection: Selection) -> Document:
    chosen = selection.choose(file, manifest.get("environments") or manifest.get("feature", {}))
    features = _Environment.parse(manifest, chosen).features_in(manifest)
    options = _PypiOptions.parse(manifest, features)
    requirements = _requirements(file, features)
    return Document(
        file.name,
        "pixi.toml",
        selection.on_python(python_pin(requirements)).target,
        requirements,
        index_url=options.index_url,
        extra_index_urls=options.extra_index_urls,
        find_links=options.find_links,
        first_index_wins=options.first_index_wins,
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
    standard = read_pyproject(file, data, Selection(pixi.target, extras)).requirements
    overridden = {requirement.name for requirement in pixi.requirements}
    kept = [requirement for requirement in standard if requirement.name not in overridden]
    return replace(pixi, requirements=[*kept, *pixi.requirements])


class _Feature(NamedTuple):
    name: str
    """Empty for the default feature, which is the top of the manifest."""
    table: Table

    def requirements(self, file: TextFile) -> Iterator[Requirement]:
        by_target = self.table.get("target", {})
        for table in (self.table, *(by_target.get(target, {}) for target in _TARGETS)):
            for name, value in table.get("dependencies", {}).items():
                spec = as_table(value)
                yield conda_range(name, spec.get("version", ""), spec.get("build", ""), self._place(file, name))
            for name, value in table.get("pypi-dependencies", {}).items():
                yield _pypi_requirement(name, as_table(value), self._place(file, name))

    def _place(self, file: TextFile, package: str) -> Location:
        section = rf"^\[.*feature\.{re.escape(self.name)}\b" if self.name else ""
        return find_line(file, key_pattern(package), section)


class _Environment(NamedTuple):
    feature_names: Sequence[str]
    has_default_feature: bool = True

    @classmethod
    def parse(cls, manifest: Table, chosen: Sequence[str]) -> _Environment:
        """Where the manifest has no such environment, the chosen names are those of features."""
        environment = manifest.get("environments", {}).get(chosen[0] if chosen else "default", chosen)
        if isinstance(environment, dict):
            return cls(environment.get("features", ()), not environment.get("no-default-feature"))
        return cls(environment)

    def features_in(self, manifest: Table) -> list[_Feature]:
        named = [_Feature(name, manifest.get("feature", {}).get(name, {})) for name in self.feature_names]
        return [_Feature("", manifest), *named] if self.has_default_feature else named


class _PypiOptions(NamedTuple):
    index_url: str | None
    extra_index_urls: Sequence[str]
    find_links: Sequence[str]
    first_index_wins: bool

    @classmethod
    def parse(cls, manifest: Table, features: Iterable[_Feature]) -> _PypiOptions:
        """A feature's options replace the workspace's, except that the extra indexes add up."""
        workspace = manifest.get("workspace") or manifest.get("project") or {}
        options: dict[str, Any] = dict(workspace.get("pypi-options", {}))
        for feature in features:
            own = feature.table.get("pypi-options", {})
            extra_index_urls = [*options.get("extra-index-urls", ()), *own.get("extra-index-urls", ())]
            options |= own | {"extra-index-urls": extra_index_urls}
        return cls(
            options.get("index-url"),
            options.get("extra-index-urls", ()),
            find_links=[link["url"] for link in options.get("find-links", ()) if "url" in link],
            first_index_wins=options.get("index-strategy") != "unsafe-best-match",
        )


def _requirements(file: TextFile, features: Iterable[_Feature]) -> list[Requirement]:
    """The last word on a package holds. One name can stand for both a conda package and a wheel."""
    latest: dict[tuple[str, bool], Requirement] = {}
    for feature in features:
        for requirement in feature.requirements(file):
            is_conda = bool(requirement.variant)
            latest[requirement.name, is_conda] = requirement
    return list(latest.values())


def _pypi_requirement(name: str, spec: Table, place: Location) -> Requirement:
    return Requirement(
        normalize(name),
        SpecifierSet(spec.get("version", "").strip().removeprefix("*")),
        frozenset(map(normalize, spec.get("extras", ()))),
        url=spec.get("url") or spec.get("git"),
        index=spec.get("index"),
        location=place,
    )
