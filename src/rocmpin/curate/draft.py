"""`matrix draft`: turn wheels, or a record of `doctor --report`, into rows for review or for a site's overlay."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from packaging.version import Version

from rocmpin.audit.wheel import InspectedWheel
from rocmpin.curate.rows import DraftRow, as_shipped_rows, as_site_overlay, pythons_of
from rocmpin.doctor.probing import FAILED, RECORD_FORMAT
from rocmpin.errors import InputError
from rocmpin.files import TextFile, parse_toml
from rocmpin.matrix import Family, Matrix, Part, Runtime, rocm_named_in, schema
from rocmpin.matrix.rows import Gpu
from rocmpin.model import Requirement
from rocmpin.rules.binaries import hip_major_in
from rocmpin.target import Release, describe_runs

_SITE = "site"
_ROCM_IN_SUMMARY = re.compile(r"ROCm:? ?(\d+\.\d+(?:\.\d+)?)")


def draft_rows(matrix: Matrix, wheels: Sequence[InspectedWheel], source: str | None, channel: str, url: str) -> str:
    """Return rows for these wheels as TOML. With no `source` of the matrix's, they describe a flat listing at `url`."""
    for wheel in wheels:
        if not matrix.is_managed(wheel.dist.name):
            raise InputError(f"{wheel.dist.name} is not a package that the matrix covers", str(wheel.path))
    builds = [_row_of_files(matrix, files, source or _SITE, channel) for files in _by_build(wheels)]
    rows = [*vocabulary_rows(matrix, wheels), *builds]
    if source:
        return as_shipped_rows(rows)
    listing = {"id": _SITE, "kind": "listing", "url": url.rstrip("/") + "/"}
    site = DraftRow("source", listing, ["where the wheels were read"])
    return as_site_overlay([site, *rows, *_site_sets(matrix, wheels)])


def vocabulary_rows(matrix: Matrix, wheels: Sequence[InspectedWheel]) -> Iterator[DraftRow]:
    """Yield rows for the libraries and GPUs that the matrix lacks, without which a build's row would not load."""
    sonames: set[str] = set()
    gpus: set[str] = set()
    for wheel in wheels:
        sonames.update(wheel.binaries.from_host)
        gpus.update(gfx for gfx in wheel.binaries.gfx if "generic" not in gfx)
        gpus.update(wheel.binaries.accepts)
    for soname in sorted(sonames - matrix.libraries.keys()):
        yield DraftRow("library", {"soname": soname}, ["a wheel links it", "add the releases that have it"])
    for gfx in sorted(gpus - matrix.gpus.keys()):
        yield DraftRow("gpu", {"gfx": gfx}, ["a wheel has code for it, or its compiler takes it"])


def _by_build(wheels: Sequence[InspectedWheel]) -> list[list[InspectedWheel]]:
    """Group the wheels by name and version, since one build has a wheel for each Python."""
    builds: dict[tuple[str, Version | None], list[InspectedWheel]] = {}
    for wheel in wheels:
        builds.setdefault((wheel.dist.name, wheel.dist.version), []).append(wheel)
    return list(builds.values())


def _row_of_files(matrix: Matrix, files: Sequence[InspectedWheel], source: str, channel: str) -> DraftRow:
    wheel = files[-1]
    pythons = pythons_of(file.path.name for file in files)
    # There may be wheels for other Pythons than those that were given.
    partial = ["python"] if pythons else []
    python = ", ".join(map(str, pythons))
    return build_row(matrix, wheel, source, channel=channel, python=python, partial=partial)


def build_row(
    matrix: Matrix,
    wheel: InspectedWheel,
    source: str,
    *,
    python: str,
    channel: str = "",
    glibc: Release | None = None,
    partial: Sequence[str] = (),
    yanked: bool = False,
) -> DraftRow:
    """Draft a build's row from what its wheel shows, and what the caller knows of its release."""
    name, binaries = wheel.dist.name, wheel.binaries
    built_for = _built_for(wheel)
    runtime = _runtime_of(matrix, wheel)
    rocm = _rocm_range(matrix, wheel)
    requirements = _managed_requirements(matrix, wheel)
    if binaries.gfx_unread or binaries.has_spirv:  # SPIR-V is compiled for whichever GPU is there
        partial = [*partial, "gfx"]
    keys: dict[str, Any] = {
        "packages": {name: str(wheel.dist.version)},
        "source": source,
        "channel": channel,
        "runtime": str(runtime),
        "built_for": built_for and str(built_for),
        "rocm": rocm,
        "hip": hip_major_in(binaries.bundled),
        "python": python,
        "glibc": glibc and str(glibc),
        "gfx": binaries.gfx,
        "accepts": binaries.accepts,
        "partial": partial,
        "sonames": binaries.from_host if runtime is Runtime.HOST else None,
        "requires": {name: requirements} if requirements else None,
        "yanked": yanked,
    }
    cite = [f"the wheel, sha256 {wheel.dist.sha256!s:.12}"]
    if rocm:
        cite.append("its ROCm range is inferred")
    return DraftRow("build", _without_empty_values(keys), cite)


def _without_empty_values(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _built_for(wheel: InspectedWheel) -> Release | None:
    """Return the ROCm that a wheel was built for: by its label, else by its compiler's note, else by its Summary."""
    label = wheel.dist.version.local if wheel.dist.version else None
    if release := rocm_named_in(label or "") or wheel.binaries.compiler_rocm:
        return release
    summary = _ROCM_IN_SUMMARY.search(wheel.summary)
    return rocm_named_in(f"rocm{summary[1]}") if summary else None


def _managed_requirements(matrix: Matrix, wheel: InspectedWheel) -> list[str]:
    unconditional = [text for text in wheel.dist.requires if "extra" not in text.partition(";")[2]]
    return [text for text in unconditional if matrix.is_managed(Requirement.parse(text).name)]


def _runtime_of(matrix: Matrix, wheel: InspectedWheel) -> Runtime:
    required = [Requirement.parse(text).name for text in _managed_requirements(matrix, wheel)]
    if _built_for(wheel) and any(matrix.part(name) is Part.SDK for name in required):
        return Runtime.SDK
    if hip_major_in(wheel.binaries.bundled):
        return Runtime.BUNDLED
    if wheel.binaries.from_host:
        return Runtime.HOST
    return Runtime.FOLLOWS if matrix.part(wheel.dist.name) is Part.TRITON else Runtime.NEUTRAL


def _rocm_range(matrix: Matrix, *wheels: InspectedWheel) -> str:
    """Return the releases that all of these are likely to work on, as a row writes them.

    Empty if none uses the host's.
    """
    likely = [set(series) for wheel in wheels if (series := _likely_series(matrix, wheel))]
    return describe_runs(set.intersection(*likely), list(matrix.series), "..") if likely else ""


def _likely_series(matrix: Matrix, wheel: InspectedWheel) -> Sequence[Release]:
    if _runtime_of(matrix, wheel) is not Runtime.HOST:
        return ()
    # The headers only rule releases out. Of the rest, those from the one that it was built on are likely.
    likely = wheel.fits
    if built_for := _built_for(wheel):
        likely = [series for series in likely if series >= built_for.series and series.major == built_for.major]
    return likely


def _site_sets(matrix: Matrix, wheels: Sequence[InspectedWheel]) -> Iterator[DraftRow]:
    """Yield a set for each plugin, which joins it to its upstream core and puts it before the shipped sets."""
    for family in matrix.families.values():
        own = [wheel for wheel in wheels if matrix.family(wheel.dist.name) is family]
        if family.has_plugins and (row := _site_set(matrix, family, own)):
            yield row


def _site_set(matrix: Matrix, family: Family, wheels: Sequence[InspectedWheel]) -> DraftRow | None:
    rocm = _rocm_range(matrix, *wheels)
    if not rocm:
        return None
    own = {wheel.dist.name: str(wheel.dist.version) for wheel in wheels}
    release = Version(str(wheels[0].dist.version)).base_version
    cores = [matrix.usual_package(role) for role in family.roles_of(Part.CORE)]
    upstream = {name: release for name in cores if matrix.builds(name, Version(release))}
    members = upstream | own
    if not members.keys() >= set(cores) or _has_part_of_a_plugin(matrix, family, members):
        return None
    keys = {
        "id": f"{_SITE}-{family.name}",
        "rocm": rocm,
        "members": members,
        "sources": dict.fromkeys(own, _SITE),
    }
    return DraftRow("set", keys, ["the site's own wheels go first"], evidence="inferred")


def _has_part_of_a_plugin(matrix: Matrix, family: Family, names: Iterable[str]) -> bool:
    """Whether only some of a plugin's halves are there.

    A set has the whole plugin, or none if its core holds the GPU code itself.
    """
    filled = set(map(matrix.slot, names))
    present = [role.name in filled for role in family.roles_of(Part.PLUGIN)]
    return any(present) and not all(present)


# Rows from a record of `doctor --report`


_RECORD_READERS: dict[str, schema.Reader] = {
    "date": schema.read_date,
    "rocm": schema.read_release,
    "gfx": schema.list_of(schema.read_gfx),
    "passes_for": schema.list_of(schema.read_gfx),
    "probe": schema.table_by_package(schema.read_identifier),
    "packages": schema.read_versions,
    "sources": schema.table_by_package(schema.read_identifier),
}


class _DoctorRecord(NamedTuple):
    """The keys of a record of `doctor --report` that rows are drafted from."""

    date: object
    packages: Mapping[str, Version] = {}
    sources: Mapping[str, str] = {}
    """The source of each build that the matrix had."""
    probe: Mapping[str, str] = {}
    rocm: Release | None = None
    gfx: Sequence[str] = ()
    passes_for: Sequence[str] = ()

    @classmethod
    def parse(cls, file: TextFile) -> _DoctorRecord:
        table = parse_toml(file)
        if table.get("format") != RECORD_FORMAT or "date" not in table:
            hint = "`matrix draft` takes wheels, requirements, or what `rocmpin doctor --report` has printed"
            raise InputError(f"is not a record of format {RECORD_FORMAT}", file.name, hint=hint)
        values = {}
        for key in _RECORD_READERS.keys() & table.keys():
            try:
                values[key] = _RECORD_READERS[key](table[key])
            except ValueError as error:
                raise InputError(f"{key}: {error}", file.name) from None
        return cls(**values)

    def row(self, table: str, keys: Mapping[str, Any], what: str) -> DraftRow:
        """Draft a row that cites this record."""
        rocm = f" with ROCm {self.rocm}" if self.rocm else ""
        return DraftRow(table, keys, [f"a record of {self.date}: {what} on {' and '.join(self.gfx)}{rocm}"], "reported")


def rows_from_record(matrix: Matrix, file: TextFile) -> list[DraftRow]:
    """Draft rows from a record: a set that ran, an override that worked, or a rule for what failed."""
    record = _DoctorRecord.parse(file)
    families = [family for family in matrix.families.values() if record.gfx and family.name in record.probe]
    rows = [row for family in families for row in _rows_for(matrix, record, family)]
    if not rows:
        is_unlisted = record.gfx and record.packages.keys() - record.sources.keys()
        hint = "for a build that the matrix lacks, draft its row from the wheel first" if is_unlisted else ""
        raise InputError("shows no build of the matrix's that ran or failed on a GPU", file.name, hint=hint)
    return rows


def _rows_for(matrix: Matrix, record: _DoctorRecord, family: Family) -> Iterator[DraftRow]:
    members = {name: str(version) for name, version in record.packages.items() if matrix.is_member(name, family)}
    outcome = record.probe[family.name]
    if not members or not members.keys() <= record.sources.keys():
        return
    if outcome == FAILED:
        yield _rule_row(matrix, record, family, members)
    elif outcome.startswith("g"):  # `gpu`, or its target
        yield _set_row(record, family, members)
        yield from _override_rows(matrix, record, family)


def _set_row(record: _DoctorRecord, family: Family, members: Mapping[str, str]) -> DraftRow:
    keys = {
        "id": f"{family.name}-ran-on-{record.gfx[0]}",
        "rocm": record.rocm and str(record.rocm.series),
        "members": members,
        "sources": {name: record.sources[name] for name in members},
    }
    return record.row("set", keys, "its kernel ran")


def _override_rows(matrix: Matrix, record: _DoctorRecord, family: Family) -> Iterator[DraftRow]:
    for gpu in filter(None, map(matrix.gpus.get, record.gfx)):
        if gpu.passes_for in record.passes_for and not gpu.is_override_confirmed_for(family.name):
            yield record.row("gpu", _with_override_confirmed(gpu, family), f"{family.name} ran with the override")


def _rule_row(matrix: Matrix, record: _DoctorRecord, family: Family, members: Mapping[str, str]) -> DraftRow:
    """Draft a rule for a failure. That may have a cause on the one machine alone, so it is only a warning."""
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
    """Return a GPU's keys, with its override confirmed for a family.

    They are the whole row, since it replaces the earlier one. What that only inferred stays inferred.
    """
    families = [*gpu.override_for, *gpu.override_inferred_for]
    confirmed = [name for name in families if gpu.is_override_confirmed_for(name)] + [family.name]
    keys = gpu._asdict() | {
        "products": list(gpu.products),
        "override": str(gpu.override),
        "override_for": confirmed,
        "override_inferred_for": [name for name in families if name not in confirmed],
        "override_rocm": gpu.override_rocm and gpu.override_rocm.as_written,
    }
    return {key: value for key, value in keys.items() if value and key != "evidence"}
