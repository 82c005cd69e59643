"""The matrix's tables, their keys, and a reader for each kind of value. docs/matrix.md says what each key means."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.hook.system import SYSTEMS
from rocmpin.matrix import rows
from rocmpin.matrix.rows import Evidence, Family, PairedBy, Pairing, Part, Preference, ProbeScript, Role, Runtime, Sdk
from rocmpin.model import Requirement, Severity, normalize
from rocmpin.target import Release, Span

_EVIDENCE_KINDS = ("measured", "documented", "reported", "inferred")
T = TypeVar("T")
Reader = Callable[[Any], Any]


# Value readers
# Each turns what TOML gave into a typed value, or raises `ValueError`.


def _of_type(kind: type[T], called: str) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        # Not isinstance: true is an int, and a moment is a date.
        if type(value) is not kind:
            raise ValueError(f"must be {called}, not {value!r}")
        return value

    return read


_read_text = _of_type(str, "a quoted string")
_read_flag = _of_type(bool, "true or false")
_read_number = _of_type(int, "a whole number")
read_date = _of_type(datetime.date, "a date such as 2026-12-25, without quotes")
_read_array = _of_type(list, "a list")
_read_table = _of_type(dict, "a table")


def _read_count(value: Any) -> int:
    if _read_number(value) < 0:
        raise ValueError(f"must be 0 or more, not {value}")
    return _read_number(value)


def _parsed_by(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """Make a reader that parses each distinct text once: the same few ranges and GPUs stand in hundreds of rows."""
    remembered = cache(parse)
    return lambda value: remembered(value if type(value) is str else _read_text(value))


def _matching(pattern: str, example: str) -> Callable[[Any], str]:
    """Make a reader for a text that matches the pattern."""

    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} should look like {example}")
        return value

    return _parsed_by(parse)


def _one_of(*choices: T) -> Callable[[Any], T]:
    by_word = {str(choice): choice for choice in choices}

    def read(value: Any) -> T:
        if _read_text(value) not in by_word:
            raise ValueError(f"{value!r} is not one of {', '.join(by_word)}")
        return by_word[value]

    return read


def list_of(read: Reader) -> Reader:
    """Make a reader for a list."""
    return lambda values: tuple(map(read, _read_array(values)))


def _one_or_more(read: Reader) -> Reader:
    """Make a reader for a list, or for a single value that stands for a list of one."""
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


def table_by_package(read: Reader) -> Reader:
    """Make a reader for a table whose keys are project names."""
    return lambda values: {normalize(name): read(value) for name, value in _read_table(values).items()}


read_release = _parsed_by(Release.parse)
_read_span = _parsed_by(Span)
_read_requirement = _parsed_by(Requirement.parse)
_read_texts = list_of(_read_text)
read_identifier = _matching(r"[a-z0-9]+(-[a-z0-9.]+)*", "lower-case-words")
read_gfx = _matching(r"gfx[0-9a-f]{3,4}|gfx[0-9-]+-generic", "gfx90a")
_read_variable_name = _matching(r"[A-Za-z_][A-Za-z0-9_]*", "ROCM_PATH")
read_platforms = list_of(_one_of(*SYSTEMS))
_read_version_table = table_by_package(_parsed_by(Version))


def _read_variables(values: Any) -> dict[str, str]:
    return {_read_variable_name(name): _read_text(value) for name, value in _read_table(values).items()}


def _read_contents(values: Any) -> dict[str, tuple[str, ...]]:
    return {package: _read_texts(libraries) for package, libraries in _read_table(values).items()}


def _read_providers(values: Any) -> dict[str, tuple[str, ...]]:
    return {module: tuple(map(normalize, _read_texts(names))) for module, names in _read_table(values).items()}


_read_dotted_name = _matching(r"[A-Za-z_]\w*(\.\w+)*", "jax.tree_map")


def _read_imports_in_turn(values: Any) -> dict[str, str]:
    return {_read_dotted_name(name): _read_dotted_name(module) for name, module in _read_table(values).items()}


def _read_names_by_releases(values: Any) -> dict[SpecifierSet, tuple[str, ...]]:
    read_names = list_of(_read_dotted_name)
    return {SpecifierSet(releases): read_names(names) for releases, names in _read_table(values).items()}


def read_versions(values: Any) -> Any:
    if not _read_table(values):
        raise ValueError("must name at least one package")
    return _read_version_table(values)


def _read_clauses(value: Any) -> str:
    """Read a text, or join several, so that a citation can be made of a row's own and a named one."""
    return "; ".join(map(_read_text, value)) if isinstance(value, list) else _read_text(value)


# The tables and their keys


_OF_EVERY_ROW: dict[str, Reader] = {
    "platforms": read_platforms,
    "evidence": _one_of(*_EVIDENCE_KINDS),
    "cite": _read_clauses,
    "checked": read_date,
}
_PAIRING: dict[str, Reader] = {
    "with": read_identifier,
    "by": _one_of(*PairedBy),
    "rule": read_identifier,
    "unless": read_identifier,
}
_EXAMPLE: dict[str, Reader] = {
    "run": _read_text,
    "input": _read_texts,
    "installed": list_of(_read_requirement),
    "host": lambda files: {path: _read_text(content) for path, content in _read_table(files).items()},
    "variables": _read_variables,
    "fixture": _read_text,
    "log": _read_text,
}
_read_runtime = _one_of(*Runtime)
_read_verdict = _one_of(*rows.Verdict)
_read_package_name = _parsed_by(normalize)


class Table(NamedTuple):
    """How to read the rows of one `[[table]]`."""

    row_type: Any
    identity: Callable[[Any], str]
    """A function that names a row. Rows with the same identity replace each other."""
    readers: Mapping[str, Reader]
    inherited: tuple[str, ...] = ()
    """The keys that a row takes from the one that it replaces, if it leaves them out. Their default is None."""
    is_of_binaries: bool = False
    """Whether its rows are about compiled files, and so are for Linux unless they say otherwise themselves."""


def _build_identity(row: rows.BuildRow) -> str:
    name, version = next(iter(row.packages.items()))
    return f"{name} {version} from {row.source} {row.channel}".rstrip()


def _read_pairing(value: Any) -> Pairing:
    keys = _read_table(value)
    if not {"with", "by"} <= keys.keys() <= _PAIRING.keys():
        raise ValueError("a pairing has the keys with and by, and may have rule and unless")
    values = {key: _PAIRING[key](keys[key]) for key in keys}
    return Pairing(values.pop("with"), **values)


def _read_rulings(value: Any) -> tuple[rows.Ruling, ...]:
    """Read a table of verdicts. Each key is a name or a pattern, and may go on with versions."""
    rulings = []
    for key, verdict in _read_table(value).items():
        name, specifier = re.split(r"(?=[<>=!~])|$", key, maxsplit=1)
        if not re.fullmatch(r"[\w.*-]+", name):
            raise ValueError(f"{key!r} should look like spconv-cu* or apex<1")
        rulings.append(rows.Ruling(normalize(name), SpecifierSet(specifier), _read_verdict(verdict)))
    return tuple(rulings)


def _read_example(value: Any) -> rows.Example:
    values = {}
    for key, item in _read_table(value).items():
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
            "series": read_release,
            "hip": read_release,
            "gpus": list_of(read_gfx),
            "driver_window": _read_span,
            "sdk_source": read_identifier,
            "driver_since": read_date,
        },
        is_of_binaries=True,
    ),
    "library": Table(
        rows.Library,
        lambda row: row.soname,
        {
            "soname": _read_text,
            "present": _read_span,
            "absent": _read_span,
            "symbols": _read_text,
            "debian": _read_text,
        },
    ),
    "repository": Table(rows.Repository, lambda row: row.name, {"name": _read_text, "packages": _read_contents}),
    "platform": Table(
        rows.Vendor,
        lambda row: row.name,
        {"name": _read_text, "libraries": _read_texts, "optional_in": list_of(_read_package_name)},
    ),
    "gpu": Table(
        rows.Gpu,
        lambda row: row.gfx,
        {
            "gfx": read_gfx,
            "products": _read_texts,
            "pci_ids": list_of(_matching(r"[0-9a-f]{4}", "744c")),
            "generic": read_gfx,
            "integrated": _read_flag,
            "sdk_family": _read_text,
            "override": read_release,
            "override_for": list_of(read_identifier),
            "override_inferred_for": list_of(read_identifier),
            "override_rocm": _read_span,
        },
    ),
    "source": Table(
        rows.Source,
        lambda row: row.id,
        {
            "id": read_identifier,
            "kind": _one_of("main", "index", "listing", "files"),
            "url": _matching(r"(https?|file)://\S+/", "https://host/path/, with a final slash"),
            "aliases": _read_texts,
            "absent": list_of(_read_number),
            "complete": _read_flag,
            "build_plan": _read_span,
            "keeps_days": _read_number,
            "device_extras": _read_flag,
            "label": _matching(r"[a-z0-9.]*\{rocm\}", "rocm{rocm}"),
            "channel": _matching(r"[\w.-]*\{rocm\}[\w.-]*", "rocm-rel-{rocm}"),
            "folder": _matching(r"([\w./-]|\{release\}|\{label\})+", "{release}/{label}"),
            "serves": _read_package_name,
            "supplies": list_of(_read_package_name),
            "torch_backend": _read_flag,
            "cpu_frameworks": _read_flag,
            "wrong_metadata": _read_flag,
        },
        inherited=("torch_backend",),
        is_of_binaries=True,
    ),
    "image": Table(
        rows.Image,
        lambda row: " ".join(row.names),
        {"names": _read_texts, "frameworks": list_of(read_identifier), "tag_is_rocm": _read_flag, "python": _read_text},
    ),
    "sdk": Table(
        Sdk,
        lambda row: "the SDK",
        {
            "package": _read_package_name,
            "core": _read_package_name,
            "core_folder": _read_text,
            "library_folders": _read_text,
            "kernel_prefixes": _read_texts,
            "discrete_suffix": _read_text,
            "devel_extra": _read_text,
            "root_command": _read_texts,
            "device_wheel": _matching(r"[\w-]*\{name\}[\w-]*\{gfx\}", "amd-{name}-device-{gfx}"),
        },
        inherited=("devel_extra", "root_command"),
    ),
    "family": Table(
        Family,
        lambda row: row.name,
        {
            "name": read_identifier,
            "title": _read_text,
            "lead": _read_package_name,
            "module": _matching(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "tensorflow"),
            "probe": _one_of(*ProbeScript),
            "prefers": _one_of(*Preference),
            "cuda_packages": _read_texts,
            "cuda_libraries": _read_texts,
            "rocm_libraries": _read_texts,
            "cpu_rule": read_identifier,
            "cpu_settings": list_of(_matching(r"\w+=\S+", "JAX_PLATFORMS=cpu")),
            "brings_triton": _read_flag,
            "preloads_runtime": _read_flag,
            "window_days": _read_count,
            "outlives_days": _read_count,
            "reach": _read_count,
            "in_step_days": _read_count,
            "keeps_current": list_of(_read_requirement),
        },
        inherited=("probe",),
    ),
    "role": Table(
        Role,
        lambda row: row.name,
        {
            "name": read_identifier,
            "part": _one_of(*Part),
            "family": read_identifier,
            "gpu_code": _read_flag,
            "pairs": _one_or_more(_read_pairing),
            "fails_quietly": _read_flag,
            "patches_alike": _read_flag,
            "title": _read_text,
            "advice": _read_text,
            "cuda_rule": read_identifier,
            "flavour_of": read_identifier,
            "packages": _read_rulings,
            "apart": _read_flag,
            "upstream": _read_texts,
            "replaced_by": list_of(_read_package_name),
        },
    ),
    "package": Table(
        rows.Package,
        lambda row: row.name,
        {
            "name": _read_package_name,
            "role": read_identifier,
            "untagged": _read_runtime,
            "hip": _read_number,
            "listed": _parsed_by(SpecifierSet),
            "newest": _parsed_by(Version),
            "binds_rocm": _read_flag,
            "conda": _read_texts,
            "depends_on": _read_texts,
            "prefetch": _read_texts,
            "sdist_requires": _read_texts,
            "sdist_variables": _read_variables,
        },
    ),
    "naming": Table(
        rows.Naming,
        lambda row: row.id,
        {
            "id": read_identifier,
            "from_conda": table_by_package(_read_requirement),
            "conda_channels": _read_texts,
            "conda_cuda": _read_texts,
            "conda_libraries": _read_texts,
            "conda_programs": _read_texts,
            "imports": _read_providers,
            "imports_in_turn": _read_imports_in_turn,
        },
    ),
    "api": Table(
        rows.Api,
        lambda row: row.id,
        {
            "id": read_identifier,
            "package": _read_package_name,
            "names": _read_names_by_releases,
            "arguments": _read_texts,
            "rule": read_identifier,
            "keyword": _read_text,
            "since": read_date,
        },
    ),
    "recipe": Table(
        rows.Recipe,
        lambda row: row.id,
        {
            "id": read_identifier,
            "packages": list_of(_read_package_name),
            "framework": read_identifier,
            "gfx": list_of(read_gfx),
            "variables": _read_variables,
            "gpu_variables": _read_variables,
            "setup_imports": _read_text,
            "marks": _read_texts,
            "requires": list_of(_read_requirement),
            "gpu_code": _read_flag,
            "setup_has": _read_texts,
            "builds_against": _read_requirement,
        },
    ),
    "build": Table(
        rows.BuildRow,
        _build_identity,
        {
            "packages": read_versions,
            "source": read_identifier,
            "channel": _read_text,
            "tag": _read_text,
            "runtime": _read_runtime,
            "built_for": read_release,
            "rocm": _read_span,
            "hip": _read_number,
            "python": _read_span,
            "glibc": read_release,
            "gfx": list_of(read_gfx),
            "accepts": list_of(read_gfx),
            "partial": list_of(_one_of("python", "gfx")),
            "sonames": _read_texts,
            "opens": _read_texts,
            "bitcode": _read_number,
            "requires": table_by_package(_read_texts),
            "enforces": table_by_package(_read_texts),
            "extras": _read_texts,
            "broken": _read_text,
            "yanked": _read_flag,
            "avoid": _read_flag,
            "released": read_date,
        },
        is_of_binaries=True,
    ),
    "port": Table(
        rows.Port,
        lambda row: f"{row.package} from {row.source} {row.channel}".rstrip(),
        {
            "package": _read_package_name,
            "source": read_identifier,
            "channel": _read_text,
            "runtime": _read_runtime,
            "built_for": read_release,
            "rocm": _read_span,
            "python": _read_span,
            "gfx": list_of(read_gfx),
            "enforces": _read_texts,
            "supplies": _read_texts,
        },
        is_of_binaries=True,
    ),
    "set": Table(
        rows.SetRow,
        lambda row: row.id,
        {
            "id": read_identifier,
            "members": read_versions,
            "rocm": _read_span,
            "sources": table_by_package(read_identifier),
        },
        is_of_binaries=True,
    ),
    "rule": Table(
        rows.Rule,
        lambda row: row.id,
        {
            "id": read_identifier,
            "summary": _read_text,
            "fix": _read_text,
            "severity": _one_of(*Severity),
            "when": _one_or_more(_read_requirement),
            "runtime": list_of(_read_runtime),
            "sources": list_of(read_identifier),
            "built_for": _read_span,
            "beside": _one_or_more(_read_requirement),
            "beside_built_for": _read_span,
            "unless": _one_or_more(_read_requirement),
            "needs": _read_requirement,
            "adds": _read_flag,
            "adds_on_move": _read_flag,
            "since": read_date,
            "leave_out": _read_flag,
            "in_stacks": _read_flag,
            "indirect": _one_of(*rows.Indirect),
            "rocm": _read_span,
            "gfx": list_of(read_gfx),
            "python": _read_span,
            "glibc": _read_span,
            "remedy": _read_variables,
            "headers": _read_texts,
            "offers_command": _read_flag,
            "logs": list_of(_one_or_more(_read_text)),
            "blames": list_of(_read_package_name),
            "harmless": _read_flag,
            "fallback": _read_flag,
            "causes": list_of(read_identifier),
            "example": _read_example,
        },
    ),
}


class BadRow(ValueError):
    """Everything that is wrong with one row."""

    def __init__(self, faults: list[str]) -> None:
        self.faults = faults


def read_row(table: Table, raw: Mapping[str, Any], expand: Reader) -> tuple[Any, tuple[str, ...]]:
    """Read one row and the platforms that it names, or raise `BadRow`.

    `expand` replaces the references to names in a value.
    """
    values, faults = {}, []
    for key, value in raw.items():
        reader = table.readers.get(key) or _OF_EVERY_ROW.get(key)
        if reader is None:
            faults.append(f"unknown key {key!r}; the keys are {', '.join([*table.readers, *_OF_EVERY_ROW])}")
            continue
        try:
            values[key] = reader(expand(value))
        except ValueError as error:
            faults.append(f"{key}: {str(error).splitlines()[0]}")
    faults += [f"{key} is missing" for key in _required_keys(table.row_type) if key not in raw]
    if faults:
        raise BadRow(faults)
    values["evidence"] = Evidence(values["evidence"], values.pop("cite"), values.pop("checked"))
    platforms = values.pop("platforms", ())
    return table.row_type(**values), platforms


@cache
def _required_keys(row_type: Any) -> list[str]:
    return [*(key for key in row_type._fields if key not in row_type._field_defaults), "cite", "checked"]
