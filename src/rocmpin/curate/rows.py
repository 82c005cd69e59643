"""What the drafting of rows shares: a project's releases on an index, and rows written as TOML."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tomli_w
from packaging.version import Version

from rocmpin.files import parse_toml, read_text
from rocmpin.index.pages import Link
from rocmpin.matrix import Matrix, Origin
from rocmpin.matrix.loader import SHIPPED
from rocmpin.matrix.parser import Names
from rocmpin.target import Release, describe_runs
from rocmpin.urls import parse_filename

_FOR_ONE_PYTHON = re.compile(r"-cp3(\d+)-cp3")
# The shipped file names each list for one key, so that equal lists of different meaning stay apart.
_NAME_PREFIXES = {"gfx": "gfx-", "accepts": "xla-", "sonames": "links-"}


# Releases on an index


class ListedRelease(NamedTuple):
    """One version of a project, with the files that an index lists for it."""

    name: str
    version: Version
    files: Sequence[Link]

    @property
    def yanked(self) -> bool:
        return all(file.yanked is not None for file in self.files)

    @property
    def has_wheel(self) -> bool:
        return any(file.filename.endswith(".whl") for file in self.files)

    @property
    def has_usable_wheel(self) -> bool:
        return any(file.filename.endswith(".whl") and file.yanked is None for file in self.files)

    @property
    def python_range(self) -> str:
        """Its Pythons as a row writes them: `3.11..3.12, 3.14`. Empty if no wheel is compiled for one Python."""
        pythons = pythons_of(file.filename for file in self.files)
        if not pythons:
            return ""
        every = [Release((3, minor)) for minor in range(pythons[-1][1] + 1)]
        return describe_runs(pythons, every, "..")

    @property
    def upload_day(self) -> str | None:
        """The day of its first file, as in 2026-12-25. Not every index says."""
        return min((file.uploaded[:10] for file in self.files if file.uploaded), default=None)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def releases_in(links: Iterable[Link], name: str) -> dict[Version, ListedRelease]:
    """Group a project's links by release, the oldest first. A flat listing holds other projects too."""
    files: dict[Version, list[Link]] = {}
    for link in links:
        parsed = parse_filename(link.filename)
        if parsed is None:
            continue
        project, version = parsed
        if project == name:
            files.setdefault(version, []).append(link)
    return {version: ListedRelease(name, version, files[version]) for version in sorted(files)}


def is_new(matrix: Matrix, release: ListedRelease, origin: Origin) -> bool:
    """Whether a release should have a row and has none. What is older than every row was left out on purpose."""
    if release.version.is_prerelease or not release.has_usable_wheel:
        return False
    known = {build.version for build in matrix.builds(release.name) if build.row.source == origin.source.id}
    if not known:
        return True
    if matrix.is_add_on(release.name):
        return release.version > max(known)  # rules speak for the releases between its rows
    return release.version not in known and release.version > min(known)


def pythons_of(filenames: Iterable[str]) -> list[Release]:
    """Return the Pythons that wheels were compiled for. A pure or stable-ABI wheel names none."""
    tags = filter(None, map(_FOR_ONE_PYTHON.search, filenames))
    return sorted({Release((3, int(tag[1]))) for tag in tags})


# Rows as TOML, one key to a line, as the shipped file has them


class DraftRow(NamedTuple):
    """A row that is yet to be written as TOML."""

    table: str
    keys: Mapping[str, Any]
    """Its keys and values. Those that are None are left out."""
    cite: Sequence[str]
    evidence: str = "measured"


def as_site_overlay(rows: Sequence[DraftRow]) -> str:
    """Write rows as an overlay. It has schema 1, as they use no names, and nothing else whose meaning differs in 2."""
    header = f"schema = 1\ndate = {datetime.date.today()}\n"
    return "\n".join([header, *(_row_text(row, row.keys, "; ".join(row.cite)) for row in rows)])


def as_shipped_rows(rows: Sequence[DraftRow]) -> str:
    """Write rows with the shipped file's names. Those that are used are defined above, so it is an overlay too."""
    names = _ShippedNames()
    texts = []
    for row in rows:
        keys = {key: names.for_list(key, value) for key, value in _dotted(row.keys).items()}
        texts.append(_row_text(row, keys, names.for_citation(row.cite)))
    sections = [f"schema = 2\ndate = {datetime.date.today()}\n"]
    if names.used:
        definitions = {_inline(name) if "." in name else name: value for name, value in names.used.items()}
        sections.append(f"# compat_matrix.toml has these already.\n[names]\n{_assignments(definitions)}")
    return "\n".join([*sections, *texts])


class _ShippedNames:
    """Replaces a value with a reference to the shipped file's name for it, if there is one."""

    def __init__(self) -> None:
        definitions = parse_toml(read_text(SHIPPED)).get("names", {})
        expand = Names(definitions).expand
        self._values = {name: expand(value) for name, value in definitions.items()}
        self.used: dict[str, Any] = {}

    def for_list(self, key: str, items: Any) -> Any:
        if key not in _NAME_PREFIXES or not items:
            return items
        for name, value in self._values.items():
            if name.startswith(_NAME_PREFIXES[key]) and set(value) == set(items):
                return self._refer_to(name)
        return items

    def for_citation(self, clauses: Sequence[str]) -> str | list[str]:
        named = [self._for_text(clause) for clause in clauses]
        return named[0] if len(named) == 1 else named

    def _for_text(self, text: str) -> str:
        for name, value in self._values.items():
            if value == text:
                return self._refer_to(name)
        return text

    def _refer_to(self, name: str) -> str:
        self.used[name] = self._values[name]
        return f"@{name}"


def _dotted(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten `requires` into dotted keys, so that each package gets a line."""
    lines: dict[str, Any] = {}
    for key, value in keys.items():
        if key == "requires":
            lines |= {f"requires.{name}": requirements for name, requirements in value.items()}
        else:
            lines[key] = value
    return lines


def _row_text(row: DraftRow, keys: Mapping[str, Any], cite: str | list[str]) -> str:
    provenance = {"evidence": row.evidence, "cite": cite, "checked": datetime.date.today()}
    return f"[[{row.table}]]\n{_assignments({**keys, **provenance})}"


def _assignments(values: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_inline(value)}\n" for key, value in values.items() if value is not None)


def _inline(value: Any) -> str:
    """Write a value as TOML on one line. tomli_w would spread a list or a table over many, so it gets only scalars."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n")
