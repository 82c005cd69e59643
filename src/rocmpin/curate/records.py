"""Turn a record of `doctor --report` into rows: a set that ran, an override that worked, or a rule for what failed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from packaging.version import Version

from rocmpin.curate.rowtext import DraftRow
from rocmpin.doctor.record import FAILED, FORMAT
from rocmpin.errors import InputError
from rocmpin.files import TextFile, parse_toml
from rocmpin.matrix import Family, Matrix
from rocmpin.matrix import readers as read
from rocmpin.matrix.rows import Gpu
from rocmpin.releases import Release

_READERS: dict[str, read.Reader] = {
    "date": read.date,
    "rocm": read.release,
    "gfx": read.each(read.gfx),
    "passes_for": read.each(read.gfx),
    "probe": read.by_package(read.identifier),
    "packages": read.versions,
    "sources": read.by_package(read.identifier),
}


class Record(NamedTuple):
    date: object
    packages: Mapping[str, Version] = {}
    sources: Mapping[str, str] = {}
    """Of the builds that the matrix had."""
    probe: Mapping[str, str] = {}
    rocm: Release | None = None
    gfx: Sequence[str] = ()
    passes_for: Sequence[str] = ()

    @classmethod
    def parse(cls, file: TextFile) -> Record:
        table = parse_toml(file)
        if table.get("format") != FORMAT or "date" not in table:
            hint = "`matrix draft` takes wheels, requirements, or what `rocmpin doctor --report` has printed"
            raise InputError(f"is not a record of format {FORMAT}", file.name, hint=hint)
        values = {}
        for key in _READERS.keys() & table.keys():
            try:
                values[key] = _READERS[key](table[key])
            except ValueError as error:
                raise InputError(f"{key}: {error}", file.name) from None
        return cls(**values)

    def row(self, table: str, keys: Mapping[str, Any], what: str) -> DraftRow:
        rocm = f" with ROCm {self.rocm}" if self.rocm else ""
        return DraftRow(table, keys, [f"a record of {self.date}: {what} on {' and '.join(self.gfx)}{rocm}"], "reported")


def rows_from_record(matrix: Matrix, file: TextFile) -> list[DraftRow]:
    record = Record.parse(file)
    families = [family for family in matrix.families.values() if record.gfx and family.name in record.probe]
    rows = [row for family in families for row in _rows_for(matrix, record, family)]
    if not rows:
        is_unlisted = record.gfx and record.packages.keys() - record.sources.keys()
        hint = "for a build that the matrix lacks, draft its row from the wheel first" if is_unlisted else ""
        raise InputError("shows no build of the matrix's that ran or failed on a GPU", file.name, hint=hint)
    return rows


def _rows_for(matrix: Matrix, record: Record, family: Family) -> Iterator[DraftRow]:
    members = {name: str(version) for name, version in record.packages.items() if matrix.is_member(name, family)}
    outcome = record.probe[family.name]
    if not members or not members.keys() <= record.sources.keys():
        return
    if outcome == FAILED:
        yield _rule_row(matrix, record, family, members)
    elif outcome.startswith("g"):  # `gpu`, or its target
        keys = {
            "id": f"{family.name}-ran-on-{record.gfx[0]}",
            "rocm": record.rocm and str(record.rocm.series),
            "members": members,
            "sources": {name: record.sources[name] for name in members},
        }
        yield record.row("set", keys, "its kernel ran")
        for gpu in filter(None, map(matrix.gpus.get, record.gfx)):
            if gpu.passes_for in record.passes_for and not gpu.is_override_confirmed_for(family.name):
                yield record.row("gpu", _with_override_confirmed(gpu, family), f"{family.name} ran with the override")


def _rule_row(matrix: Matrix, record: Record, family: Family, members: Mapping[str, str]) -> DraftRow:
    """One failure may have a cause on that machine alone, so it is only a warning."""
    anchor = next((name for name in members if matrix.role(name) in family.anchor_roles), next(iter(members)))
    keys = {
        "id": f"{family.name}-fails-on-{record.gfx[0]}",
        "severity": "warning",
        "when": f"{anchor}=={members[anchor]}",
        "rocm": record.rocm and str(record.rocm.series),
        "gfx": [gfx for gfx in record.gfx if gfx in matrix.gpus],
        "summary": "a small kernel has been reported to fail with it on this GPU",
        "fix": "try another release",
    }
    return record.row("rule", keys, "its kernel failed")


def _with_override_confirmed(gpu: Gpu, family: Family) -> dict[str, Any]:
    """The whole row, since it replaces the earlier one. What that only inferred stays inferred."""
    families = [*gpu.override_for, *gpu.override_inferred_for]
    confirmed = [name for name in families if gpu.is_override_confirmed_for(name)] + [family.name]
    keys = gpu._asdict() | {
        "products": list(gpu.products),
        "override": str(gpu.override),
        "override_for": confirmed,
        "override_inferred_for": [name for name in families if name not in confirmed],
        "override_rocm": gpu.override_rocm and str(gpu.override_rocm),
    }
    return {key: value for key, value in keys.items() if value and key != "evidence"}
