"""From TOML values to typed rows, collecting every fault on the way."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.matrix import rows
from rocmpin.matrix.rows import FAMILIES, Evidence, Role, Runtime
from rocmpin.model import Requirement, Severity, normalize
from rocmpin.releases import Release, Span

T = TypeVar("T")
Reader = Callable[[Any], Any]
EVIDENCE_KINDS = ("measured", "documented", "reported", "inferred")


def _typed(kind: type[T], called: str) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        if type(value) is not kind:
            raise ValueError(f"must be {called}, not {value!r}")
        return value

    return read


_text = _typed(str, "a quoted string")
_flag = _typed(bool, "true or false")
_number = _typed(int, "a whole number")
_date = _typed(datetime.date, "a date such as 2026-12-25, without quotes")
_list = _typed(list, "a list")
_table = _typed(dict, "a table")


def _parsed(parse: Callable[[str], T]) -> Callable[[Any], T]:
    remembered = cache(parse)
    return lambda value: remembered(value if type(value) is str else _text(value))


def _matching(pattern: str, example: str) -> Reader:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} should look like {example}")
        return text

    return _parsed(parse)


def _one_of(*choices: object) -> Reader:
    by_word = {str(choice): choice for choice in choices}

    def read(value: Any) -> object:
        if _text(value) not in by_word:
            raise ValueError(f"{value!r} is not one of {', '.join(by_word)}")
        return by_word[value]

    return read


def _each(read: Reader) -> Reader:
    return lambda values: tuple(map(read, _list(values)))


def _one_or_more(read: Reader) -> Reader:
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


def _by_package(read: Reader) -> Reader:
    return lambda table: {normalize(name): read(value) for name, value in _table(table).items()}


def _variables(table: Any) -> dict[str, str]:
    return {_variable(name): _text(value) for name, value in _table(table).items()}


def _versions(table: Any) -> Any:
    if not _table(table):
        raise ValueError("must name at least one package")
    return _by_package(_version)(table)


_release, _span, _version, _need = _parsed(Release.parse), _parsed(Span), _parsed(Version), _parsed(Requirement.parse)
_texts = _each(_text)
_id = _matching(r"[a-z0-9]+(-[a-z0-9.]+)*", "lower-case-words")
_gfx = _matching(r"gfx[0-9a-f]{3,4}|gfx[0-9-]+-generic", "gfx90a")
_variable = _matching(r"[A-Za-z_][A-Za-z0-9_]*", "ROCM_PATH")
_runtime = _one_of(*Runtime)
_EVIDENCE: dict[str, Reader] = {"evidence": _one_of(*EVIDENCE_KINDS), "cite": _text, "checked": _date}


class Table(NamedTuple):
    row_type: Any
    identity: Callable[[Any], str]
    """Rows with the same identity replace each other."""
    readers: Mapping[str, Reader]


def _build_identity(row: rows.BuildRow) -> str:
    name, version = next(iter(row.packages.items()))
    return f"{name} {version} from {row.source} {row.channel}".rstrip()


TABLES = {
    "rocm": Table(
        rows.Series,
        lambda row: str(row.series),
        {"series": _release, "hip": _release, "gpus": _each(_gfx), "driver_window": _span, "sdk_source": _id},
    ),
    "library": Table(
        rows.Library, lambda row: row.soname, {"soname": _text, "present": _span, "absent": _span, "symbols": _text}
    ),
    "gpu": Table(
        rows.Gpu,
        lambda row: row.gfx,
        {
            "gfx": _gfx,
            "products": _texts,
            "generic": _gfx,
            "integrated": _flag,
            "sdk_family": _text,
            "override": _release,
            "override_for": _each(_one_of(*FAMILIES)),
            "override_rocm": _span,
        },
    ),
    "source": Table(
        rows.Source,
        lambda row: row.id,
        {
            "id": _id,
            "kind": _one_of("main", "index", "listing", "files"),
            "url": _matching(r"(https?|file)://\S+/", "https://host/path/, with a final slash"),
            "aliases": _texts,
            "absent": _each(_number),
            "complete": _flag,
            "keeps_days": _number,
            "device_extras": _flag,
        },
    ),
    "package": Table(
        rows.Package,
        lambda row: row.name,
        {
            "name": _parsed(normalize),
            "role": _one_of(*Role),
            "untagged": _runtime,
            "hip": _number,
            "listed": _parsed(SpecifierSet),
            "conda": _texts,
            "expects": _texts,
            "sdist_requires": _texts,
            "sdist_variables": _variables,
        },
    ),
    "build": Table(
        rows.BuildRow,
        _build_identity,
        {
            "packages": _versions,
            "source": _id,
            "channel": _text,
            "tag": _text,
            "runtime": _runtime,
            "built_for": _release,
            "rocm": _span,
            "hip": _number,
            "python": _span,
            "glibc": _release,
            "gfx": _each(_gfx),
            "partial": _each(_one_of("python", "gfx")),
            "sonames": _texts,
            "requires": _by_package(_texts),
            "enforces": _by_package(_texts),
            "extras": _texts,
            "broken": _text,
            "yanked": _flag,
            "avoid": _flag,
        },
    ),
    "set": Table(
        rows.SetRow, lambda row: row.id, {"id": _id, "members": _versions, "rocm": _span, "sources": _by_package(_id)}
    ),
    "rule": Table(
        rows.Rule,
        lambda row: row.id,
        {
            "id": _id,
            "summary": _text,
            "fix": _text,
            "severity": _one_of(*Severity),
            "when": _one_or_more(_need),
            "runtime": _each(_runtime),
            "sources": _each(_id),
            "built_for": _span,
            "beside": _one_or_more(_need),
            "unless": _one_or_more(_need),
            "needs": _need,
            "adds": _flag,
            "rocm": _span,
            "gfx": _each(_gfx),
            "python": _span,
            "glibc": _span,
            "remedy": _variables,
            "logs": _each(_one_or_more(_text)),
        },
    ),
}


@cache
def _required_keys(row_type: Any) -> list[str]:
    return [*(key for key in row_type._fields if key not in row_type._field_defaults), "cite", "checked"]


def read_row(table: Table, raw: Mapping[str, Any]) -> tuple[Any, list[str]]:
    """The typed row, or None and everything that is wrong with it."""
    values, faults = {}, []
    for key, value in raw.items():
        read = table.readers.get(key) or _EVIDENCE.get(key)
        if read is None:
            faults.append(f"unknown key {key!r}; the keys are {', '.join([*table.readers, *_EVIDENCE])}")
            continue
        try:
            values[key] = read(value)
        except ValueError as error:
            faults.append(f"{key}: {str(error).splitlines()[0]}")
    faults += [f"{key} is missing" for key in _required_keys(table.row_type) if key not in raw]
    if faults:
        return None, faults
    values["evidence"] = Evidence(values["evidence"], values.pop("cite"), values.pop("checked"))
    return table.row_type(**values), []
