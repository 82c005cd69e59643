"""Tell a file's format from its content, and read it.

Each format's module is imported only when a file needs it, since importing is most of a short audit.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmpin.errors import InputError, NoDependencies
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.document import Document, line_waivers
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.header import Header, check_is_whole, header_in_comments, header_in_table
from rocmpin.lockfiles.locations import damage_at
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import Location

_FIRST_STATEMENT = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_TOML_START = re.compile(r"""\[\[?[\w."' -]+\]\]?\s*(#.*)?$|["']?[\w.-]+["']? *= *(["'\[{]|\d+\s*$|true|false)""")
_YAML_START = re.compile(r"---|(name|channels|dependencies|prefix|variables|version|environments|platforms):(\s|$)")
_JSON_START = re.compile(r"\{|\[\s*(\{|\]|$)")


def read_document(file: TextFile, selection: Selection) -> Document:
    """Read a dependency file of any format. Raises `InputError`."""
    check_is_whole(file)
    try:
        with damage_at(Location(file.name)):
            document = _completed_by_header(_read(file, selection))
            _check_urls(document)
    except MemoryError:
        raise InputError("holds more than fits in the memory that this process may use", file.name) from None
    return replace(document, line_waivers={**document.line_waivers, **line_waivers(file)})


def read_project(directory: Path, selection: Selection) -> Document:
    """Read the project in a directory, as its pyproject.toml would be read. With only a setup.py it is all dynamic."""
    path = directory / "pyproject.toml"
    file = read_text(path) if path.is_file() else TextFile(str(directory / "setup.py"), "")
    with damage_at(Location(file.name)):
        document = _read_project(file, parse_toml(file), selection)
        _check_urls(document)
    return replace(document, header=None)  # it is no lock, even if it has settings that rocmpin wrote for uv


def header_of(file: TextFile) -> Header | None:
    """Return a rocmpin lock's header, or None for any other file. It is needed first, as it can name the target."""
    if "rocmpin" not in file.raw:
        return None
    if header := header_in_comments(file.text, file.name):
        return header
    with damage_at(Location(file.name)):
        if file.text.lstrip().startswith("{"):
            return header_in_table(_parse_json(file).get("lock"), file.name)
        if "\n[tool.rocmpin]" in file.text and "lock-version" in file.text:
            return header_in_table(parse_toml(file)["tool"]["rocmpin"], file.name)
    return None


def _completed_by_header(document: Document) -> Document:
    """Return a rocmpin lock with the source trees and the build settings that its header records.

    In every format, only the header has all their details.
    """
    header = document.header
    if header is None or header.kind != "lock" or not (header.trees or header.builds):
        return document
    trees = {tree.name: tree.requirement(Location(document.name)) for tree in header.trees}
    files = [entry for entry in document.requirements if entry.name not in trees]
    return replace(document, requirements=[*files, *trees.values()], build_settings=header.builds)


def _read(file: TextFile, selection: Selection) -> Document:
    """Choose a reader by the file's first statement, and then by its name.

    The content goes first, since standard input has no name and people rename files.
    """
    first = _FIRST_STATEMENT.search(file.text)
    if first is None:
        return _read_lines(file, selection)
    start, name = first[1][:500], Path(file.name).name.lower()
    if _JSON_START.match(start):
        return _read_json(file, selection)
    if _TOML_START.match(start) or name.endswith(".toml"):
        return _read_toml(file, selection)
    if _YAML_START.match(start) or name.endswith((".yml", ".yaml")):
        return _read_yaml(file, selection)
    return _read_lines(file, selection)


def _read_lines(file: TextFile, selection: Selection) -> Document:
    from rocmpin.lockfiles.listings import is_listing, read_listing
    from rocmpin.lockfiles.requirements import read_requirements

    if is_listing(file):
        return read_listing(file, selection)
    return read_requirements(file, selection)


def _read_json(file: TextFile, selection: Selection) -> Document:
    data = _parse_json(file)
    if isinstance(data, list):
        from rocmpin.lockfiles.listings import read_json_listing

        return read_json_listing(file, data, selection)
    if "_meta" in data:
        from rocmpin.lockfiles.pipfile import read_pipfile_lock

        return read_pipfile_lock(file, data, selection)
    if header := header_in_table(data.get("lock"), file.name):
        from rocmpin.lockfiles.listings import read_json_lock

        return read_json_lock(file, data, header, selection)
    raise _unrecognised(file, "JSON")


def _read_toml(file: TextFile, selection: Selection) -> Document:
    """Read a TOML file. The locks are tried first, since their keys are the more telling."""
    data = parse_toml(file)
    if "lock-version" in data:
        from rocmpin.lockfiles.pylock import read_pylock

        return read_pylock(file, data, selection)
    if "version" in data and ("package" in data or "requires-python" in data):
        from rocmpin.lockfiles.uvlock import read_uv_lock

        return read_uv_lock(file, data, selection)
    if "lock_version" in data.get("metadata", {}):
        from rocmpin.lockfiles.pdm import read_pdm_lock

        return read_pdm_lock(file, data, selection)
    if "content-hash" in data.get("metadata", {}):
        from rocmpin.lockfiles.poetry import read_poetry_lock

        return read_poetry_lock(file, data, selection)
    return _read_manifest(file, data, selection)


def _read_manifest(file: TextFile, data: Table, selection: Selection) -> Document:
    if "packages" in data or "dev-packages" in data:
        from rocmpin.lockfiles.pipfile import read_pipfile

        return read_pipfile(file, data, selection)
    # Older pixi manifests have [project] for [workspace], so only the channels tell one from a pyproject.toml.
    if "channels" in data.get("workspace", data.get("project", {})) or "pypi-dependencies" in data:
        from rocmpin.lockfiles.pixi import read_pixi_manifest

        return read_pixi_manifest(file, data, selection)
    if not _describes_a_project(file, data, selection):
        raise _unrecognised(file, "TOML")
    return _read_project(file, data, selection)


def _describes_a_project(file: TextFile, data: Table, selection: Selection) -> bool:
    tools = data.get("tool", {})
    lists_dependencies = "project" in data or "dependency-groups" in data or "poetry" in tools
    can_be_built = selection.project is not None and Path(file.name).with_name("setup.py").is_file()
    return lists_dependencies or can_be_built or "workspace" in tools.get("uv", {})


def _read_project(file: TextFile, data: Table, selection: Selection) -> Document:
    if "pixi" in data.get("tool", {}) and (selection.project is None or selection.project.is_working_copy):
        from rocmpin.lockfiles.pixi import read_pixi_pyproject

        return read_pixi_pyproject(file, data, selection)
    from rocmpin.lockfiles.pyproject import read_pyproject

    return read_pyproject(file, data, selection)


def _read_yaml(file: TextFile, selection: Selection) -> Document:
    from rocmpin.lockfiles.safeyaml import load_yaml

    data = load_yaml(file)
    if isinstance(data, dict) and "environments" in data:
        from rocmpin.lockfiles.pixi import read_pixi_lock

        return read_pixi_lock(file, data, selection)
    if isinstance(data, dict) and isinstance(data.get("dependencies"), list):
        from rocmpin.lockfiles.conda import read_environment

        return read_environment(file, data, selection)
    raise _unrecognised(file, "YAML")


def _parse_json(file: TextFile) -> Any:
    import json

    try:
        return json.loads(file.text)
    except json.JSONDecodeError as error:
        raise InputError(f"invalid JSON: {error.msg}", file.name, error.lineno) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"invalid JSON: {error}", file.name) from None


def _unrecognised(file: TextFile, syntax: str) -> InputError:
    return NoDependencies(
        f"is {syntax}, but not a dependency file that rocmpin knows", file.name, hint="docs/audit.md lists them"
    )


def _check_urls(document: Document) -> None:
    """Refuse a URL that is not a string. Readers pass URLs on unread, so it would otherwise fail far from the file."""
    whole_file = Location(document.name)
    _check_strings(whole_file, document.index_url, *document.extra_index_urls)
    _check_strings(whole_file, *document.find_links, *document.trusted_hosts)
    _check_strings(whole_file, *document.routing.shared, *document.routing.tied)
    for requirement in (*document.requirements, *document.reserved):
        _check_strings(requirement.location or whole_file, requirement.url, requirement.index)


def _check_strings(place: Location, *urls: object) -> None:
    for url in urls:
        if not isinstance(url, str | None):
            raise InputError(f"is damaged: {url!r:.80} is not a URL", *place)
