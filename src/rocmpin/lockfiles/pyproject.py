"""pyproject.toml: the standard tables, with uv's, Poetry's or PDM's sources."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.addresses import as_url
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, Selection, check_count, find_line
from rocmpin.lockfiles.header import header_in_comments
from rocmpin.model import MAIN_INDEX, Location, Requirement, normalize

_Table = Mapping[str, Any]
_MOST_LOCATED = 500


def read_pyproject(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    project, tools = data.get("project", {}), data.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    selection = selection.on_python(project.get("requires-python"))
    lists = {**data.get("dependency-groups", {}), **project.get("optional-dependencies", {})}
    sources = {normalize(name): _listed(value) for name, value in uv.get("sources", {}).items()}
    indexes = {
        index["name"]: index["url"]
        for index in (*uv.get("index", ()), *poetry.get("source", ()))
        if "name" in index and "url" in index
    }
    by_content = [
        source.get("extra") or source["group"]
        for options in sources.values()
        for source in options
        if "rocm" in indexes.get(source.get("index"), "") and ("extra" in source or "group" in source)
    ]
    chosen = selection.choose(file, [*lists, *poetry.get("extras", ()), *poetry.get("group", ())], by_content)

    reader = _Lists(file, lists, normalize(project.get("name", "")), selection)
    needs = list(reader.expand(project.get("dependencies", ()), "dependencies"))
    for name in chosen:
        needs += reader.named(name)
    on = [*chosen, *reader.taken]
    needs = [_with_uv_source(file, need, sources.get(need.name, ()), indexes, on, selection) for need in needs]
    needs = _with_poetry(file, needs, poetry, indexes, chosen, selection)
    check_count(file, len(needs))
    if not needs and "dependencies" in project.get("dynamic", ()):
        raise InputError("its dependencies are dynamic", file.name, hint="name the file that lists them")

    overrides = list(
        _Lists(file, {}, "", selection).parsed(uv.get("override-dependencies", ()), "override-dependencies")
    )
    left_out = {need.name for need in overrides} - {need.name for need in overrides if need.applies(selection.target)}
    left_out |= set(map(normalize, filter(lambda name: isinstance(name, str), uv.get("exclude-dependencies", ()))))
    main, extra, flat = _shared_indexes(tools)
    return Document(
        file.name,
        "pyproject.toml",
        selection.target,
        [need for need in needs if need.name not in left_out],
        constraints=list(reader.parsed(uv.get("constraint-dependencies", ()), "constraint-dependencies")),
        index_url=main or (MAIN_INDEX if indexes else None),
        extra_index_urls=extra,
        find_links=flat,
        fallback_index_urls=_poetry_sources(tools, "supplemental", "secondary"),
        routes=_routes(tools),
        first_index_wins=bool(uv) and uv.get("index-strategy") != "unsafe-best-match",
        left_out=frozenset(left_out),
        chosen=chosen,
        header=header_in_comments(file.text, file.name),
        remake="poetry lock" if poetry else "pdm lock" if "pdm" in tools else "uv lock" if uv else "your installer",
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class _Lists:
    """Extras and dependency groups, which can include each other."""

    def __init__(self, file: TextFile, lists: _Table, project: str, selection: Selection) -> None:
        self.file, self.project, self.selection = file, project, selection
        self.lists = {normalize(name): (name, entries) for name, entries in lists.items()}
        self.taken: set[str] = set()

    def named(self, name: str) -> list[Requirement]:
        key = normalize(name)
        if key in self.taken or key not in self.lists:
            return []
        self.taken.add(key)
        written, entries = self.lists[key]
        return list(self.expand(entries, written))

    def expand(self, entries: Sequence[Any], key: str) -> Iterator[Requirement]:
        for entry in entries:
            if isinstance(entry, dict):
                if normalize(entry["include-group"]) not in self.lists:
                    raise InputError(
                        f"{key} includes the group {entry['include-group']}, which does not exist", self.file.name
                    )
                yield from self.named(entry["include-group"])
        for need in self.parsed([entry for entry in entries if not isinstance(entry, dict)], key):
            if not need.applies(self.selection.target, self.taken):
                continue
            if need.name == self.project:
                yield from (other for extra in sorted(need.extras) for other in self.named(extra))
            else:
                yield replace(need, marker=None)

    def parsed(self, entries: Iterable[str], key: str) -> Iterator[Requirement]:
        if isinstance(entries, str):
            raise InputError(f"{key} must be a list", *find_line(self.file, rf"^{re.escape(key)} *="))
        for count, text in enumerate(entries):
            pattern = "[\"']" + re.escape(text.partition('"')[0][:80])
            place = (
                find_line(self.file, pattern, rf"""^["']?{re.escape(key)}["']? *=""")
                if count < _MOST_LOCATED
                else Location(self.file.name)
            )
            try:
                yield replace(Requirement.parse(text), location=place)
            except InvalidRequirement as error:
                raise InputError(f"{text[:200]!r} is not a requirement: {str(error).splitlines()[0]}", *place) from None


def _with_uv_source(
    file: TextFile,
    need: Requirement,
    sources: Iterable[_Table],
    indexes: _Table,
    chosen: Sequence[str],
    selection: Selection,
) -> Requirement:
    on = set(map(normalize, chosen))
    for source in sources:
        scope = source.get("extra") or source.get("group")
        if (scope is None or normalize(scope) in on) and selection.admits(source.get("marker"), on):
            return _from_source(file, need, source, "index", indexes)
    return need


def _from_source(file: TextFile, need: Requirement, source: _Table, key: str, indexes: _Table) -> Requirement:
    if key in source:
        if source[key] not in indexes and source[key].lower() != "pypi":
            raise InputError(
                f"{need.name} names the index {source[key]!r}, which is not defined", *(need.location or (file.name,))
            )
        return replace(need, index=indexes.get(source[key], MAIN_INDEX))
    if address := source.get("url") or source.get("path") or ("git" in source and f"git+{source['git']}"):
        return replace(need, url=as_url(address, Path(file.name).parent))
    return replace(need, url=as_url(".", Path(file.name).parent)) if source.get("workspace") else need


def _with_poetry(
    file: TextFile,
    needs: list[Requirement],
    poetry: _Table,
    indexes: _Table,
    chosen: Sequence[str],
    selection: Selection,
) -> list[Requirement]:
    """Poetry's tables list the dependencies, or add sources to those that [project] lists."""
    wanted = {normalize(name) for extra in chosen for name in poetry.get("extras", {}).get(extra, ())}
    tables = [("tool.poetry.dependencies", poetry.get("dependencies", {}))]
    tables += [
        (f"group.{name}", group.get("dependencies", {}))
        for name, group in poetry.get("group", {}).items()
        if name in chosen
    ]
    standard = {need.name: need for need in needs}
    found: dict[str, Requirement] = {}
    for section, table in tables:
        for name, value in table.items():
            variants = [variant if isinstance(variant, dict) else {"version": variant} for variant in _listed(value)]
            key = normalize(name)
            spec = next((v for v in variants if _poetry_applies(v, chosen, selection)), None)
            if key == "python" or spec is None or (spec.get("optional") and key not in wanted and key not in standard):
                continue
            if key in standard or set(spec) - {"source", "markers", "develop"}:
                place = find_line(file, rf"""^["']?{re.escape(name)}["']? *=""", rf"^\[.*{re.escape(section)}")
                extras = frozenset(map(normalize, spec.get("extras", ())))
                own = Requirement(key, poetry_specifier(spec.get("version", "*")), extras, location=place)
                found[key] = _from_source(file, standard.get(key, own), spec, "source", indexes)
    return [*(need for need in needs if need.name not in found), *found.values()]


def _poetry_applies(spec: _Table, chosen: Sequence[str], selection: Selection) -> bool:
    return (
        spec.get("platform", "linux") == "linux"
        and selection.target.accepts(str(poetry_specifier(spec.get("python", "*"))))
        and selection.admits(spec.get("markers"), chosen)
    )


def poetry_specifier(text: str) -> SpecifierSet:
    """Poetry's carets and tildes as PEP 440. Of alternatives, the last is the one that a resolver tries first."""
    clauses = []
    for operator, number in re.findall(r"([\^~<>=!]*)\s*([\w.*+!-]+)", text.rpartition("|")[2]):
        if number == "*":
            continue
        if operator not in ("^", "~"):
            clauses.append(f"{operator if operator.strip('=') else '=='}{number}")
            continue
        version = Version(number)
        release = version.release
        fixed = (
            next((i for i, part in enumerate(release) if part), len(release) - 1)
            if operator == "^"
            else min(1, len(release) - 1)
        )
        ceiling = ".".join(map(str, (*release[:fixed], release[fixed] + 1)))
        clauses += [f"=={version}"] if version.local else [f">={version}", f"<{ceiling}"]
    return SpecifierSet(",".join(clauses))


def _shared_indexes(tools: _Table) -> tuple[str | None, list[str], list[str]]:
    """The indexes that any package may come from: the main one, the others, and flat listings."""
    uv = tools.get("uv", {})
    main = uv.get("index-url")
    extra, flat = list(uv.get("extra-index-url", ())), list(uv.get("find-links", ()))
    for index in (*uv.get("index", ()), *tools.get("pdm", {}).get("source", ())):
        if index.get("default") or (index.get("name", "").lower() == "pypi" and "url" in index):
            main = index["url"]
        elif "url" in index and not index.get("explicit"):
            (flat if index.get("format") == "flat" or index.get("type") == "find_links" else extra).append(index["url"])
    # Poetry's primary sources take the place of the main index, unless it is one of them.
    primary = _poetry_sources(tools, "primary", "default")
    return (primary[-1], [*extra, *primary[:-1]], flat) if primary else (main, extra, flat)


def _poetry_sources(tools: _Table, *priorities: str) -> list[str]:
    sources = tools.get("poetry", {}).get("source", ())
    return [
        source.get("url", MAIN_INDEX)
        for source in sources
        if source.get("priority", "secondary" if source.get("secondary") else "primary") in priorities
    ]


def _routes(tools: _Table) -> list[tuple[str, str]]:
    sources = tools.get("pdm", {}).get("source", ())
    routes = [(pattern, source["url"]) for source in sources for pattern in source.get("include_packages", ())]
    uv = tools.get("uv", {})
    if backend := uv.get("torch-backend") or uv.get("pip", {}).get("torch-backend"):
        index = "the index that uv picks for the machine" if backend == "auto" else f"source: pytorch {backend}"
        routes += [(pattern, index) for pattern in ("torch", "torchvision", "torchaudio", "*triton*")]
    return routes
