"""The tables of the matrix and their keys. docs/matrix.md says what each means."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet

from rocmpin.matrix import readers as read
from rocmpin.matrix import rows
from rocmpin.matrix.families import Family, PairedBy, Pairing, Part, Preference, ProbeScript, Role, Sdk
from rocmpin.matrix.readers import Reader
from rocmpin.matrix.rows import Evidence, Runtime
from rocmpin.model import Severity, normalize

EVIDENCE_KINDS = ("measured", "documented", "reported", "inferred")

_EVIDENCE: dict[str, Reader] = {"evidence": read.one_of(*EVIDENCE_KINDS), "cite": read.clauses, "checked": read.date}
_PAIRING: dict[str, Reader] = {
    "with": read.identifier,
    "by": read.one_of(*PairedBy),
    "rule": read.identifier,
    "unless": read.identifier,
}
_EXAMPLE: dict[str, Reader] = {
    "run": read.text,
    "input": read.texts,
    "installed": read.each(read.requirement),
    "host": lambda files: {path: read.text(content) for path, content in read.table(files).items()},
    "variables": read.variables,
    "fixture": read.text,
    "log": read.text,
}
_runtime = read.one_of(*Runtime)
_package_name = read.parsed(normalize)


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
    keys = read.table(value)
    if not {"with", "by"} <= keys.keys() <= _PAIRING.keys():
        raise ValueError("a pairing has the keys with and by, and may have rule and unless")
    values = {key: _PAIRING[key](keys[key]) for key in keys}
    return Pairing(values.pop("with"), **values)


def _example(value: Any) -> rows.Example:
    values = {}
    for key, item in read.table(value).items():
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
            "series": read.release,
            "hip": read.release,
            "gpus": read.each(read.gfx),
            "driver_window": read.span,
            "sdk_source": read.identifier,
        },
    ),
    "library": Table(
        rows.Library,
        lambda row: row.soname,
        {"soname": read.text, "present": read.span, "absent": read.span, "symbols": read.text, "debian": read.text},
    ),
    "platform": Table(
        rows.Vendor,
        lambda row: row.name,
        {"name": read.text, "libraries": read.texts, "optional_in": read.each(_package_name)},
    ),
    "gpu": Table(
        rows.Gpu,
        lambda row: row.gfx,
        {
            "gfx": read.gfx,
            "products": read.texts,
            "generic": read.gfx,
            "integrated": read.flag,
            "sdk_family": read.text,
            "override": read.release,
            "override_for": read.each(read.identifier),
            "override_inferred_for": read.each(read.identifier),
            "override_rocm": read.span,
        },
    ),
    "source": Table(
        rows.Source,
        lambda row: row.id,
        {
            "id": read.identifier,
            "kind": read.one_of("main", "index", "listing", "files"),
            "url": read.matching(r"(https?|file)://\S+/", "https://host/path/, with a final slash"),
            "aliases": read.texts,
            "absent": read.each(read.number),
            "complete": read.flag,
            "build_plan": read.span,
            "keeps_days": read.number,
            "device_extras": read.flag,
            "label": read.matching(r"[a-z0-9.]*\{rocm\}", "rocm{rocm}"),
            "channel": read.matching(r"[\w.-]*\{rocm\}[\w.-]*", "rocm-rel-{rocm}"),
            "folder": read.matching(r"([\w./-]|\{release\}|\{label\})+", "{release}/{label}"),
            "serves": _package_name,
            "supplies": read.each(_package_name),
            "torch_backend": read.flag,
        },
        inherited=("torch_backend",),
    ),
    "image": Table(
        rows.Image,
        lambda row: " ".join(row.names),
        {"names": read.texts, "frameworks": read.each(read.identifier), "tag_is_rocm": read.flag},
    ),
    "sdk": Table(
        Sdk,
        lambda row: "the SDK",
        {
            "package": _package_name,
            "core": _package_name,
            "core_folder": read.text,
            "library_folders": read.text,
            "kernel_prefixes": read.texts,
            "discrete_suffix": read.text,
            "device_wheel": read.matching(r"[\w-]*\{name\}[\w-]*\{gfx\}", "amd-{name}-device-{gfx}"),
        },
    ),
    "family": Table(
        Family,
        lambda row: row.name,
        {
            "name": read.identifier,
            "title": read.text,
            "lead": _package_name,
            "module": read.matching(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "tensorflow"),
            "probe": read.one_of(*ProbeScript),
            "prefers": read.one_of(*Preference),
            "cuda_packages": read.texts,
            "cuda_libraries": read.texts,
            "rocm_libraries": read.texts,
            "cpu_rule": read.identifier,
            "brings_triton": read.flag,
            "preloads_runtime": read.flag,
            "window_days": read.count,
            "reach": read.count,
            "in_step_days": read.count,
            "keeps_current": read.each(_package_name),
        },
        inherited=("probe",),
    ),
    "role": Table(
        Role,
        lambda row: row.name,
        {
            "name": read.identifier,
            "part": read.one_of(*Part),
            "family": read.identifier,
            "gpu_code": read.flag,
            "pairs": read.one_or_more(_pairing),
            "patches_alike": read.flag,
            "title": read.text,
            "advice": read.text,
            "cuda_rule": read.identifier,
            "flavour_of": read.identifier,
        },
    ),
    "package": Table(
        rows.Package,
        lambda row: row.name,
        {
            "name": _package_name,
            "role": read.identifier,
            "untagged": _runtime,
            "hip": read.number,
            "listed": read.parsed(SpecifierSet),
            "binds_rocm": read.flag,
            "conda": read.texts,
            "depends_on": read.texts,
            "prefetch": read.texts,
            "sdist_requires": read.texts,
            "sdist_variables": read.variables,
        },
    ),
    "build": Table(
        rows.BuildRow,
        _build_identity,
        {
            "packages": read.versions,
            "source": read.identifier,
            "channel": read.text,
            "tag": read.text,
            "runtime": _runtime,
            "built_for": read.release,
            "rocm": read.span,
            "hip": read.number,
            "python": read.span,
            "glibc": read.release,
            "gfx": read.each(read.gfx),
            "accepts": read.each(read.gfx),
            "partial": read.each(read.one_of("python", "gfx")),
            "sonames": read.texts,
            "opens": read.texts,
            "bitcode": read.number,
            "requires": read.by_package(read.texts),
            "enforces": read.by_package(read.texts),
            "extras": read.texts,
            "broken": read.text,
            "yanked": read.flag,
            "avoid": read.flag,
            "released": read.date,
        },
    ),
    "set": Table(
        rows.SetRow,
        lambda row: row.id,
        {
            "id": read.identifier,
            "members": read.versions,
            "rocm": read.span,
            "sources": read.by_package(read.identifier),
        },
    ),
    "rule": Table(
        rows.Rule,
        lambda row: row.id,
        {
            "id": read.identifier,
            "summary": read.text,
            "fix": read.text,
            "severity": read.one_of(*Severity),
            "when": read.one_or_more(read.requirement),
            "runtime": read.each(_runtime),
            "sources": read.each(read.identifier),
            "built_for": read.span,
            "beside": read.one_or_more(read.requirement),
            "beside_built_for": read.span,
            "unless": read.one_or_more(read.requirement),
            "needs": read.requirement,
            "adds": read.flag,
            "leave_out": read.flag,
            "in_stacks": read.flag,
            "indirect": read.one_of(*rows.Indirect),
            "rocm": read.span,
            "gfx": read.each(read.gfx),
            "python": read.span,
            "glibc": read.span,
            "remedy": read.variables,
            "headers": read.texts,
            "offers_command": read.flag,
            "logs": read.each(read.one_or_more(read.text)),
            "blames": read.each(_package_name),
            "harmless": read.flag,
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
