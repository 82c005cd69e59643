"""The places that a setting can come from, and the order in which they count."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from rocmpin.addresses import is_url
from rocmpin.errors import InputError, UsageError
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.header import Header
from rocmpin.model import normalize
from rocmpin.plan.recorded import CHOICES, recorded_command
from rocmpin.plan.settings import Settings

FORMAT = 1
"""Of the [tool.rocmpin] table."""

_Layer = Mapping[str, Any]

_NAMES = [field.name for field in fields(Settings)]
_LISTS = {field.name for field in fields(Settings) if "Sequence" in str(field.type)}
_SWITCHES = {field.name for field in fields(Settings) if "bool" in str(field.type)}
_WAIVERS = ("allow", "without", "cpu")
_ADD_TO_A_LOCKS = ("allow_sdist", "skip_source", "override")
_SHAPE_A_LOCK = ("exclude_newer", "pre", "allow_sdist", "newest_libraries", "no_default_groups")
"""The variables that say nothing of this machine, and which a header therefore records as it does their flags."""
_PATHS = ("rocminfo", "find_links", "matrix", "venv")
_NUMBERS = ("timeout", "retries")
_TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_MENTIONS_US = re.compile(r"tool\.rocmpin|^rocmpin\b", re.MULTILINE)


def complete(given: Settings, header: Header | None, near: Path | None) -> Settings:
    layers = [vars(given), _from_variables(os.environ), _from_header(header), _from_project(near)]
    values = {name: _strongest(layers, name) for name in _NAMES}
    for name in _WAIVERS:
        values[name] = [item for layer in layers for item in _as_list(layer.get(name))]
    values |= _choice_of_gpus(layers)
    if (recorded := recorded_command(header)) and recorded.settings.allow_sdist:
        # Whoever installs a lock needs the permission that it was made with.
        values["allow_sdist"] = [*_as_list(values["allow_sdist"]), *recorded.settings.allow_sdist]
    for name in _LISTS:
        if values[name] is not None:
            values[name] = _as_list(values[name])
    return Settings(**values)


def is_from_caller(given: Settings, name: str) -> bool:
    """Whether a flag or a variable sets it, which counts for more than anything that a file says."""
    return _strongest([vars(given), _from_variables(os.environ)], name) is not None


def with_recorded(given: Settings, recorded: Settings) -> Settings:
    """`given`, with a lock's choices wherever no flag or variable speaks. Permissions and overrides add up."""
    variables = _from_variables(os.environ)
    values: dict[str, Any] = {}
    for name in CHOICES:
        earlier, now = getattr(recorded, name), _strongest([vars(given), variables], name)
        if now is None:
            values[name] = earlier
        elif earlier and name in _ADD_TO_A_LOCKS:
            restated = set(map(_subject_of, _as_list(now)))
            values[name] = [item for item in earlier if _subject_of(item) not in restated] + _as_list(now)
    return replace(given, **values)


def _subject_of(requirement: str) -> str:
    return normalize(re.split(r"[^\w.:-]", requirement.strip())[0])


def as_recorded(given: Settings) -> Settings:
    """What a header's command states. It names the GPUs themselves, so that it needs no saved rocminfo."""
    layers = [vars(given), _from_variables(os.environ)]
    return replace(given, rocminfo=None, **{name: _strongest(layers, name) for name in _SHAPE_A_LOCK})


def _strongest(layers: Sequence[_Layer], name: str) -> Any:
    return next((layer[name] for layer in layers if layer.get(name) is not None), None)


def _choice_of_gpus(layers: Sequence[_Layer]) -> dict[str, Any]:
    """Both settings name the GPUs, so the stronger source's choice between them stands."""
    for layer in layers:
        if layer.get("gfx") is not None or layer.get("rocminfo"):
            return {"gfx": layer.get("gfx"), "rocminfo": layer.get("rocminfo")}
    return {"gfx": None, "rocminfo": None}


def _as_list(value: Any) -> list[str]:
    if value is None:
        return []
    return [value] if isinstance(value, str) else [str(item) for item in value]


def _from_variables(variables: Mapping[str, str]) -> _Layer:
    texts = {name: variables.get(f"ROCMPIN_{name.upper()}", "").strip() for name in _NAMES}
    return {name: _parse_variable(name, text) for name, text in texts.items() if text}


def _parse_variable(name: str, text: str) -> Any:
    if name in _SWITCHES:
        if text.lower() not in _TRUTH:
            raise UsageError(f"ROCMPIN_{name.upper()} is {text!r}", hint="set it to 1 or 0")
        return _TRUTH[text.lower()]
    # A GPU's name has spaces in it, and is split later.
    return text.split() if name in _LISTS and name != "gfx" else text


def _from_header(header: Header | None) -> _Layer:
    values = dict(header.values) if header else {}
    values["python_version"] = values.pop("python", None)
    values.pop("matrix", None)  # the header's is a date
    return values


def _from_project(near: Path | None) -> _Layer:
    path = _nearest_pyproject(near)
    if path is None:
        return {}
    file = read_text(path)
    if not _MENTIONS_US.search(file.text):
        return {}  # most do not, and then a fault in the file is no business of ours
    table = _our_table(file)
    return {key.replace("-", "_"): _parse_entry(file, key, value) for key, value in table.items() if key != "format"}


def _nearest_pyproject(near: Path | None) -> Path | None:
    """Upwards from beside the file that is being read, and then from the working folder."""
    for start in filter(None, (near, Path())):
        for folder in (start.absolute(), *start.absolute().parents):
            if os.path.isfile(folder / "pyproject.toml"):
                return folder / "pyproject.toml"
    return None


def _our_table(file: TextFile) -> dict[str, Any]:
    tools = parse_toml(file).get("tool")
    table = tools.get("rocmpin", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict) or table.get("format", FORMAT) != FORMAT:
        raise InputError(f"[tool.rocmpin] must be a table of format {FORMAT}", file.name)
    return table


def _parse_entry(file: TextFile, key: str, value: Any) -> Any:
    name = key.replace("-", "_")
    if name not in _NAMES:
        known = ", ".join(name.replace("_", "-") for name in _NAMES)
        raise InputError(f"[tool.rocmpin] has no setting {key!r}", file.name, hint=f"the settings are {known}")
    if name in _NUMBERS:
        return str(value)
    if name in _SWITCHES:
        if not isinstance(value, bool):
            raise InputError(f"[tool.rocmpin] {key} must be true or false", file.name)
        return value
    if name in _LISTS and isinstance(value, list):
        return [_parse_text(file, key, item) for item in value]
    return _parse_text(file, key, value)


def _parse_text(file: TextFile, key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"[tool.rocmpin] {key} must be in quotes: as a number, 3.10 would be 3.1", file.name)
    if key.replace("-", "_") in _PATHS and not is_url(value):
        return str(Path(file.name).parent / os.path.expanduser(value))
    return value
