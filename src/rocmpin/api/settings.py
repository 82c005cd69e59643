"""Options, and the order in which their sources count."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rocmpin.addresses import is_url
from rocmpin.errors import InputError, UsageError
from rocmpin.files import parse_toml, read_text
from rocmpin.lockfiles.header import Header

FORMAT = 1


@dataclass(frozen=True)
class Wanted:
    """What to resolve: requirements, and the files of `-r` and `-c`."""

    requirements: Sequence[str] = ()
    files: Sequence[str | Path] = ()
    constraint_files: Sequence[str | Path] = ()
    extras: Sequence[str] = ()
    """The extras and groups to take from a pyproject.toml."""
    upgrade: bool = False
    upgrade_packages: Sequence[str] = ()


@dataclass(frozen=True)
class Settings:
    """The options of the same names, with values as people type them. None means not given."""

    rocm: str | None = None
    gfx: Sequence[str] | None = None
    rocminfo: str | None = None
    python_version: str | None = None
    glibc: str | None = None
    index_url: str | None = None
    extra_index_url: Sequence[str] | None = None
    find_links: Sequence[str] | None = None
    no_index: bool | None = None
    mirror: Sequence[str] | None = None
    skip_source: Sequence[str] | None = None
    exclude_newer: str | None = None
    pre: bool | None = None
    offline: bool | None = None
    refresh: bool | None = None
    timeout: str | None = None
    retries: str | None = None
    matrix: Sequence[str] | None = None
    allow: Sequence[str] | None = None
    without: Sequence[str] | None = None
    allow_sdist: Sequence[str] | None = None
    cpu: Sequence[str] | None = None
    venv: str | None = None
    python: str | None = None

    def completed(self, header: Header | None = None, near: Path | None = None) -> Settings:
        """Fill the gaps from ROCMPIN_* variables, then a lock's header, then [tool.rocmpin]. Waivers add up."""
        layers = [vars(self), _from_variables(os.environ), _from_header(header), _from_project(near)]
        values: dict[str, Any] = {
            name: next((layer[name] for layer in layers if layer.get(name) is not None), None) for name in _KINDS
        }
        for name in ("allow", "without", "cpu"):
            values[name] = [item for layer in layers for item in _as_list(layer.get(name))]
        # Both name the GPUs, so the stronger source's choice between them stands.
        gpus = next((layer for layer in layers if layer.get("gfx") is not None or layer.get("rocminfo")), {})
        values |= {"gfx": gpus.get("gfx"), "rocminfo": gpus.get("rocminfo")}
        values |= {
            name: _as_list(value) for name, value in values.items() if _KINDS[name] is list and value is not None
        }
        return Settings(**values)


_KINDS = {
    f.name: list if "Sequence" in str(f.type) else bool if "bool" in str(f.type) else str for f in fields(Settings)
}
_PATHS = ("rocminfo", "find_links", "matrix", "venv")


def _as_list(value: Any) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else list(map(str, value))


def _from_variables(variables: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, kind in _KINDS.items():
        if text := variables.get(f"ROCMPIN_{name.upper()}", "").strip():
            if kind is bool and text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
                raise UsageError(f"ROCMPIN_{name.upper()} is {text!r}", hint="set it to 1 or 0")
            words = [text] if name == "gfx" else text.split()
            values[name] = (
                words if kind is list else text.lower() in ("1", "true", "yes", "on") if kind is bool else text
            )
    return values


def _from_header(header: Header | None) -> dict[str, Any]:
    values = dict(header.values) if header else {}
    values["python_version"] = values.pop("python", None)
    values.pop("matrix", None)  # the header's is a date
    return values


def _from_project(near: Path | None) -> dict[str, Any]:
    folders = [
        folder for start in filter(None, (near, Path())) for folder in (start.absolute(), *start.absolute().parents)
    ]
    path = next((folder / "pyproject.toml" for folder in folders if os.path.isfile(folder / "pyproject.toml")), None)
    file = read_text(path) if path else None
    if path is None or file is None or not re.search(r"tool\.rocmpin|^rocmpin\b", file.text, re.MULTILINE):
        return {}
    tools = parse_toml(file).get("tool")
    table = tools.get("rocmpin", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict) or table.get("format", FORMAT) != FORMAT:
        raise InputError(f"[tool.rocmpin] must be a table of format {FORMAT}", file.name)
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if key == "format":
            continue
        if name not in _KINDS:
            known = ", ".join(name.replace("_", "-") for name in _KINDS)
            raise InputError(f"[tool.rocmpin] has no setting {key!r}", file.name, hint=f"the settings are {known}")
        value = str(value) if name in ("timeout", "retries") else value
        items = value if _KINDS[name] is list and isinstance(value, list) else [value]
        if not all(isinstance(item, bool if _KINDS[name] is bool else str) for item in items):
            kind = "true or false" if _KINDS[name] is bool else "in quotes: as a number, 3.10 would be 3.1"
            raise InputError(f"[tool.rocmpin] {key} must be {kind}", file.name)
        if name in _PATHS:
            items = [item if is_url(item) else str(path.parent / os.path.expanduser(item)) for item in items]
        values[name] = items if _KINDS[name] is list else items[0]
    return values
