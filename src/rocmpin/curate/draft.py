"""Turn wheels into rows: for review, or as they stand for a site's overlay."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w

from rocmpin.curate.examine import Examined
from rocmpin.errors import InputError
from rocmpin.matrix import Matrix, Role, Runtime, rocm_named_in
from rocmpin.model import Requirement
from rocmpin.rules.binaries import hip_major_in

_SITE = "site"
_SCHEMA = 1  # these rows use nothing newer, so every release can read them


def draft_rows(matrix: Matrix, wheels: Sequence[Examined], source: str | None, channel: str, url: str) -> str:
    """With no `source` of the matrix's, the rows describe a flat listing at `url`."""
    today = datetime.date.today()
    rows: list[tuple[str, dict[str, Any]]] = []

    def add(table: str, evidence: str, cite: str, **keys: Any) -> None:
        row = {key: value for key, value in keys.items() if value} | {
            "evidence": evidence,
            "cite": cite,
            "checked": today,
        }
        rows.append((table, row))

    if source is None:
        add("source", "measured", "where the wheels were read", id=_SITE, kind="listing", url=url.rstrip("/") + "/")
    for soname in sorted({s for wheel in wheels for s in wheel.binaries.from_host} - matrix.libraries.keys()):
        add("library", "measured", "a wheel links it; add the releases that have it", soname=soname)
    for gfx in sorted({g for wheel in wheels for g in wheel.binaries.gfx if "generic" not in g} - matrix.gpus.keys()):
        add("gpu", "measured", "a wheel has code for it", gfx=gfx)
    builds = {(wheel.dist.name, wheel.dist.version): wheel for wheel in wheels}
    ranges = []
    for key, wheel in builds.items():
        if not matrix.governs(wheel.dist.name):
            raise InputError(f"{wheel.dist.name} is not a package that the matrix governs", str(wheel.path))
        keys = _build_keys(matrix, wheel, [other for other in wheels if (other.dist.name, other.dist.version) == key])
        cite = f"the wheel, sha256 {(wheel.dist.sha256 or '')[:12]}" + (
            "; its ROCm range is inferred" if keys["rocm"] else ""
        )
        add(
            "build",
            "measured",
            cite,
            packages={wheel.dist.name: str(wheel.dist.version)},
            source=source or _SITE,
            channel=channel,
            **keys,
        )
        ranges += [keys["rocm"]] if matrix.family(wheel.dist.name) == "jax" and keys["rocm"] else []
    if source is None and ranges and (members := _jax_set(matrix, wheels)):
        own = {wheel.dist.name: _SITE for wheel in wheels if wheel.dist.name in members}
        add(
            "set",
            "inferred",
            "the site's own wheels go first",
            id=f"{_SITE}-jax",
            rocm=min(ranges, key=len),
            members=members,
            sources=own,
        )
    return "\n".join([f"schema = {_SCHEMA}\ndate = {today}\n", *(_row_text(table, row) for table, row in rows)])


def _build_keys(matrix: Matrix, wheel: Examined, variants: Sequence[Examined]) -> dict[str, Any]:
    binaries, dist = wheel.binaries, wheel.dist
    carried = hip_major_in(binaries.bundled)
    built_for = rocm_named_in(dist.version.local or "") if dist.version else None
    summary = re.search(r"ROCm:? ?(\d+\.\d+(?:\.\d+)?)", wheel.summary)
    built_for = built_for or binaries.compiler_rocm or (rocm_named_in(f"rocm{summary[1]}") if summary else None)
    needs = {text: Requirement.parse(text) for text in dist.requires}
    governed = [text for text, need in needs.items() if matrix.governs(need.name) and "extra" not in text]
    if any(matrix.role(needs[text].name) is Role.SDK for text in governed) and built_for:
        runtime = Runtime.SDK
    elif carried or binaries.from_host:
        runtime = Runtime.BUNDLED if carried else Runtime.HOST
    else:
        runtime = Runtime.FOLLOWS if matrix.role(dist.name) is Role.TRITON else Runtime.NEUTRAL
    # The headers rule releases out; of the rest, only those from the one that it was built on are likely.
    fits = [
        series
        for series in wheel.fits
        if not built_for or (series >= built_for.series and series.major == built_for.major)
    ]
    pythons = sorted({int(found[1]) for other in variants if (found := re.search(r"-cp3(\d+)-cp3", other.path.name))})
    return {
        "runtime": str(runtime),
        "built_for": str(built_for or ""),
        "rocm": matrix.describe_series(fits).replace(" to ", "..") if runtime is Runtime.HOST else "",
        "hip": carried,
        "python": ", ".join(f"3.{minor}" for minor in pythons),
        "gfx": binaries.gfx,
        "partial": ["python"] * bool(pythons) + ["gfx"] * any(found.gfx_unread for found in binaries.objects),
        "sonames": binaries.from_host if runtime is Runtime.HOST else [],
        "requires": {dist.name: governed} if governed else None,
    }


def _jax_set(matrix: Matrix, wheels: Sequence[Examined]) -> dict[str, str]:
    members = {wheel.dist.name: wheel.dist.version for wheel in wheels if matrix.family(wheel.dist.name) == "jax"}
    roles = {matrix.role(name) for name in members}
    release = next(version for version in members.values() if version).base_version
    upstream = {
        name: build.version
        for name in ("jax", "jaxlib")
        for build in matrix.builds(name)
        if str(build.version) == release
    }
    whole = (Role.PLUGIN in roles) == (Role.PJRT in roles) and {"jax", "jaxlib"} <= {*upstream, *members}
    return {name: str(version) for name, version in (upstream | members).items()} if whole else {}


def _row_text(table: str, row: Mapping[str, Any]) -> str:
    """One key to a line, as the shipped file has it."""
    return f"[[{table}]]\n" + "".join(f"{key} = {_inline(value)}\n" for key, value in row.items())


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")
