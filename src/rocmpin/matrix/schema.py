"""The matrix's tables, their keys, and a reader for each kind of value. docs/matrix.md says what each key means."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.matrix import rows
from rocmpin.matrix.rows import Evidence, Family, PairedBy, Pairing, Part, Preference, ProbeScript, Role, Runtime, Sdk
from rocmpin.model import Requirement, Severity, normalize
from rocmpin.target import Release, Span

# Readers for the values of a row. Each turns what TOML gave into a typed value, or raises `ValueError`.


T = TypeVar("T")
Reader = Callable[[Any], Any]


def _of_type(kind: type[T], called: str) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        # Not isinstance: true is an int, and a moment is a date.
        if type(value) is not kind:
            raise ValueError(f"must be {called}, not {value!r}")
        return value

    return read


text = _of_type(str, "a quoted string")
flag = _of_type(bool, "true or false")
number = _of_type(int, "a whole number")
date = _of_type(datetime.date, "a date such as 2026-12-25, without quotes")
array = _of_type(list, "a list")
table = _of_type(dict, "a table")


def count(value: Any) -> int:
    if number(value) < 0:
        raise ValueError(f"must be 0 or more, not {value}")
    return number(value)


def parsed(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """Parse each distinct text once: the same few ranges and GPUs stand in hundreds of rows."""
    remembered = cache(parse)
    return lambda value: remembered(value if type(value) is str else text(value))


def matching(pattern: str, example: str) -> Callable[[Any], str]:
    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} should look like {example}")
        return value

    return parsed(parse)


def one_of(*choices: T) -> Callable[[Any], T]:
    by_word = {str(choice): choice for choice in choices}

    def read(value: Any) -> T:
        if text(value) not in by_word:
            raise ValueError(f"{value!r} is not one of {', '.join(by_word)}")
        return by_word[value]

    return read


def each(read: Reader) -> Reader:
    return lambda values: tuple(map(read, array(values)))


def one_or_more(read: Reader) -> Reader:
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


def by_package(read: Reader) -> Reader:
    return lambda values: {normalize(name): read(value) for name, value in table(values).items()}


release = parsed(Release.parse)
span = parsed(Span)
requirement = parsed(Requirement.parse)
texts = each(text)
identifier = matching(r"[a-z0-9]+(-[a-z0-9.]+)*", "lower-case-words")
gfx = matching(r"gfx[0-9a-f]{3,4}|gfx[0-9-]+-generic", "gfx90a")
_variable_name = matching(r"[A-Za-z_][A-Za-z0-9_]*", "ROCM_PATH")
_versions = by_package(parsed(Version))


def variables(values: Any) -> dict[str, str]:
    return {_variable_name(name): text(value) for name, value in table(values).items()}


def versions(values: Any) -> Any:
    if not table(values):
        raise ValueError("must name at least one package")
    return _versions(values)


def clauses(value: Any) -> str:
    """A text, or several that are joined, so that a citation can be a row's own and a named one."""
    return "; ".join(map(text, value)) if isinstance(value, list) else text(value)


# The tables of the matrix and their keys. docs/matrix.md says what each means.


EVIDENCE_KINDS = ("measured", "documented", "reported", "inferred")

_EVIDENCE: dict[str, Reader] = {"evidence": one_of(*EVIDENCE_KINDS), "cite": clauses, "checked": date}
_PAIRING: dict[str, Reader] = {
    "with": identifier,
    "by": one_of(*PairedBy),
    "rule": identifier,
    "unless": identifier,
}
_EXAMPLE: dict[str, Reader] = {
    "run": text,
    "input": texts,
    "installed": each(requirement),
    "host": lambda files: {path: text(content) for path, content in table(files).items()},
    "variables": variables,
    "fixture": text,
    "log": text,
}
_runtime = one_of(*Runtime)
_package_name = parsed(normalize)


class Table(NamedTuple):
    row_type: Any
    identity: Callable[[Any], str]
    """Rows with the same identity replace each other."""
    readers: Mapping[str, Reader]
    inherited: tuple[str, ...] = ()
    """The keys that a row takes from the one that it replaces, if it leaves them out. Their default is None."""


def _build_identity(row: rows.BuildRow) -> str:
    name, version = next(iter(row.packages.items()))
    return f"{name} {version} from {row.source} {row.channel}".rstrip()


def _pairing(value: Any) -> Pairing:
    keys = table(value)
    if not {"with", "by"} <= keys.keys() <= _PAIRING.keys():
        raise ValueError("a pairing has the keys with and by, and may have rule and unless")
    values = {key: _PAIRING[key](keys[key]) for key in keys}
    return Pairing(values.pop("with"), **values)


def _example(value: Any) -> rows.Example:
    values = {}
    for key, item in table(value).items():
        if key not in _EXAMPLE:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_EXAMPLE)}")
        values[key] = _EXAMPLE[key](item)
    if "run" not in values and values.keys() != {"log"}:
        raise ValueError("needs run, unless it has only a log")
    return rows.Example(**values)


TABLES = {
    "rocm": Table(
        rows.Series,
        lambda row: str(row.series),
        {
            "series": release,
            "hip": release,
            "gpus": each(gfx),
            "driver_window": span,
            "sdk_source": identifier,
        },
    ),
    "library": Table(
        rows.Library,
        lambda row: row.soname,
        {"soname": text, "present": span, "absent": span, "symbols": text, "debian": text},
    ),
    "platform": Table(
        rows.Vendor,
        lambda row: row.name,
        {"name": text, "libraries": texts, "optional_in": each(_package_name)},
    ),
    "gpu": Table(
        rows.Gpu,
        lambda row: row.gfx,
        {
            "gfx": gfx,
            "products": texts,
            "generic": gfx,
            "integrated": flag,
            "sdk_family": text,
            "override": release,
            "override_for": each(identifier),
            "override_inferred_for": each(identifier),
            "override_rocm": span,
        },
    ),
    "source": Table(
        rows.Source,
        lambda row: row.id,
        {
            "id": identifier,
            "kind": one_of("main", "index", "listing", "files"),
            "url": matching(r"(https?|file)://\S+/", "https://host/path/, with a final slash"),
            "aliases": texts,
            "absent": each(number),
            "complete": flag,
            "build_plan": span,
            "keeps_days": number,
            "device_extras": flag,
            "label": matching(r"[a-z0-9.]*\{rocm\}", "rocm{rocm}"),
            "channel": matching(r"[\w.-]*\{rocm\}[\w.-]*", "rocm-rel-{rocm}"),
            "folder": matching(r"([\w./-]|\{release\}|\{label\})+", "{release}/{label}"),
            "serves": _package_name,
            "supplies": each(_package_name),
            "torch_backend": flag,
        },
        inherited=("torch_backend",),
    ),
    "image": Table(
        rows.Image,
        lambda row: " ".join(row.names),
        {"names": texts, "frameworks": each(identifier), "tag_is_rocm": flag},
    ),
    "sdk": Table(
        Sdk,
        lambda row: "the SDK",
        {
            "package": _package_name,
            "core": _package_name,
            "core_folder": text,
            "library_folders": text,
            "kernel_prefixes": texts,
            "discrete_suffix": text,
            "device_wheel": matching(r"[\w-]*\{name\}[\w-]*\{gfx\}", "amd-{name}-device-{gfx}"),
        },
    ),
    "family": Table(
        Family,
        lambda row: row.name,
        {
            "name": identifier,
            "title": text,
            "lead": _package_name,
            "module": matching(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "tensorflow"),
            "probe": one_of(*ProbeScript),
            "prefers": one_of(*Preference),
            "cuda_packages": texts,
            "cuda_libraries": texts,
            "rocm_libraries": texts,
            "cpu_rule": identifier,
            "brings_triton": flag,
            "preloads_runtime": flag,
            "window_days": count,
            "reach": count,
            "in_step_days": count,
            "keeps_current": each(_package_name),
        },
        inherited=("probe",),
    ),
    "role": Table(
        Role,
        lambda row: row.name,
        {
            "name": identifier,
            "part": one_of(*Part),
            "family": identifier,
            "gpu_code": flag,
            "pairs": one_or_more(_pairing),
            "patches_alike": flag,
            "title": text,
            "advice": text,
            "cuda_rule": identifier,
            "flavour_of": identifier,
        },
    ),
    "package": Table(
        rows.Package,
        lambda row: row.name,
        {
            "name": _package_name,
            "role": identifier,
            "untagged": _runtime,
            "hip": number,
            "listed": parsed(SpecifierSet),
            "binds_rocm": flag,
            "conda": texts,
            "depends_on": texts,
            "prefetch": texts,
            "sdist_requires": texts,
            "sdist_variables": variables,
        },
    ),
    "build": Table(
        rows.BuildRow,
        _build_identity,
        {
            "packages": versions,
            "source": identifier,
            "channel": text,
            "tag": text,
            "runtime": _runtime,
            "built_for": release,
            "rocm": span,
            "hip": number,
            "python": span,
            "glibc": release,
            "gfx": each(gfx),
            "accepts": each(gfx),
            "partial": each(one_of("python", "gfx")),
            "sonames": texts,
            "opens": texts,
            "bitcode": number,
            "requires": by_package(texts),
            "enforces": by_package(texts),
            "extras": texts,
            "broken": text,
            "yanked": flag,
            "avoid": flag,
            "released": date,
        },
    ),
    "set": Table(
        rows.SetRow,
        lambda row: row.id,
        {
            "id": identifier,
            "members": versions,
            "rocm": span,
            "sources": by_package(identifier),
        },
    ),
    "rule": Table(
        rows.Rule,
        lambda row: row.id,
        {
            "id": identifier,
            "summary": text,
            "fix": text,
            "severity": one_of(*Severity),
            "when": one_or_more(requirement),
            "runtime": each(_runtime),
            "sources": each(identifier),
            "built_for": span,
            "beside": one_or_more(requirement),
            "beside_built_for": span,
            "unless": one_or_more(requirement),
            "needs": requirement,
            "adds": flag,
            "leave_out": flag,
            "in_stacks": flag,
            "indirect": one_of(*rows.Indirect),
            "rocm": span,
            "gfx": each(gfx),
            "python": span,
            "glibc": span,
            "remedy": variables,
            "headers": texts,
            "offers_command": flag,
            "logs": each(one_or_more(text)),
            "blames": each(_package_name),
            "harmless": flag,
            "example": _example,
        },
    ),
}


class BadRow(ValueError):
    """Everything that is wrong with one row."""

    def __init__(self, faults: list[str]) -> None:
        self.faults = faults


def read_row(table: Table, raw: Mapping[str, Any], expand: Reader) -> Any:
    """The typed row. `expand` replaces the references to names in a value."""
    values, faults = {}, []
    for key, value in raw.items():
        reader = table.readers.get(key) or _EVIDENCE.get(key)
        if reader is None:
            faults.append(f"unknown key {key!r}; the keys are {', '.join([*table.readers, *_EVIDENCE])}")
            continue
        try:
            values[key] = reader(expand(value))
        except ValueError as error:
            faults.append(f"{key}: {str(error).splitlines()[0]}")
    faults += [f"{key} is missing" for key in _required_keys(table.row_type) if key not in raw]
    if faults:
        raise BadRow(faults)
    values["evidence"] = Evidence(values["evidence"], values.pop("cite"), values.pop("checked"))
    return table.row_type(**values)


@cache
def _required_keys(row_type: Any) -> list[str]:
    return [*(key for key in row_type._fields if key not in row_type._field_defaults), "cite", "checked"]
