"""Tell a file's format from its content, and read it."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmpin.errors import InputError
from rocmpin.files import TextFile, parse_toml
from rocmpin.lockfiles.document import Document, Selection, check_count, damage_at, exactly
from rocmpin.lockfiles.header import Header, header_in_comments, header_in_table
from rocmpin.lockfiles.waivers import line_waivers
from rocmpin.model import Location, Requirement, normalize

_FIRST_STATEMENT = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_TOML_START = re.compile(r"""\[\[?[\w."' -]+\]\]?\s*(#.*)?$|["']?[\w.-]+["']? *= *(["'\[{]|\d+\s*$|true|false)""")
_YAML_START = re.compile(r"---|(name|channels|dependencies|prefix|variables|version|environments|platforms):(\s|$)")
_JSON_START = re.compile(r"\{|\[\s*(\{|\]|$)")


def read_document(file: TextFile, selection: Selection) -> Document:
    with damage_at(Location(file.name)):
        document = _read(file, selection)
        _check_addresses(document)
    return replace(document, line_waivers={**document.line_waivers, **line_waivers(file)})


def _check_addresses(document: Document) -> None:
    """Readers pass these on unread, so a number or a list in the place of one would fail far from the file."""
    whole = Location(document.name)
    indexes = (document.index_url, *document.extra_index_urls, *document.find_links, *document.fallback_index_urls)
    placed: list[tuple[object, Location]] = [(address, whole) for address in indexes]
    placed += [(value, whole) for route in document.routes for value in route]
    placed += [
        (address, need.location or whole) for need in document.requirements for address in (need.url, need.index)
    ]
    for address, place in placed:
        if not isinstance(address, str | None):
            raise InputError(f"is damaged: {address!r:.80} is not an address", *place)


def header_of(file: TextFile) -> Header | None:
    """What a rocmpin lock records, which must be known before the lock can be read for its target."""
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


def _read(file: TextFile, selection: Selection) -> Document:
    first = _FIRST_STATEMENT.search(file.text)
    start, name = first[1][:500] if first else "", Path(file.name).name.lower()
    if _JSON_START.match(start):
        return _read_json(file, _parse_json(file), selection)
    if _TOML_START.match(start) or (start and name.endswith(".toml")):
        return _read_toml(file, parse_toml(file), selection)
    if _YAML_START.match(start) or (start and name.endswith((".yml", ".yaml"))):
        return _read_yaml(file, selection)
    from rocmpin.lockfiles.listings import is_listing, read_listing
    from rocmpin.lockfiles.requirements import read_requirements

    return (read_listing if is_listing(file) else read_requirements)(file, selection)


def _parse_json(file: TextFile) -> Any:
    import json

    try:
        return json.loads(file.text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"invalid JSON: {getattr(error, 'msg', error)}", file.name, getattr(error, "lineno", None)
        ) from None


def _unrecognised(file: TextFile, syntax: str) -> InputError:
    return InputError(
        f"is {syntax}, but not a dependency file that rocmpin knows", file.name, hint="docs/audit.md lists them"
    )


def _read_json(file: TextFile, data: Any, selection: Selection) -> Document:
    if isinstance(data, list):
        from rocmpin.lockfiles.listings import read_json_listing

        return read_json_listing(file, data, selection)
    if "_meta" in data:
        from rocmpin.lockfiles.pipfile import read_pipfile_lock

        return read_pipfile_lock(file, data, selection)
    if header := header_in_table(data.get("lock"), file.name):
        check_count(file, len(data["packages"]))
        sources = data["lock"].get("sources", {})
        needs = [
            Requirement(
                normalize(row["name"]),
                exactly(row["version"]),
                url=str(row["url"]),
                hashes=frozenset([str(row["sha256"])]),
                index=f"source: {sources[row['name']]}" if row["name"] in sources else None,
                via=tuple(row["via"]),
                location=Location(file.name),
            )
            for row in data["packages"]
        ]
        return Document(file.name, "json", selection.target, needs, closed=True, header=header)
    raise _unrecognised(file, "JSON")


def _read_toml(file: TextFile, data: dict[str, Any], selection: Selection) -> Document:
    metadata, tools = data.get("metadata", {}), data.get("tool", {})
    if "lock-version" in data:
        from rocmpin.lockfiles.pylock import read_pylock

        return read_pylock(file, data, selection)
    if "version" in data and ("package" in data or "requires-python" in data):
        from rocmpin.lockfiles.uvlock import read_uv_lock

        return read_uv_lock(file, data, selection)
    if "content-hash" in metadata or "lock_version" in metadata:
        from rocmpin.lockfiles.poetry import read_pdm_lock, read_poetry_lock

        return (read_pdm_lock if "lock_version" in metadata else read_poetry_lock)(file, data, selection)
    if "channels" in data.get("workspace", data.get("project", {})) or "pypi-dependencies" in data:
        from rocmpin.lockfiles.pixi import read_pixi_manifest

        return read_pixi_manifest(file, data, selection)
    if "project" in data or "dependency-groups" in data or "poetry" in tools:
        from rocmpin.lockfiles.pixi import with_pixi_tables
        from rocmpin.lockfiles.pyproject import read_pyproject

        return with_pixi_tables(file, data, selection) if "pixi" in tools else read_pyproject(file, data, selection)
    raise _unrecognised(file, "TOML")


def _read_yaml(file: TextFile, selection: Selection) -> Document:
    from rocmpin.lockfiles.conda import read_environment
    from rocmpin.lockfiles.pixi import read_pixi_lock
    from rocmpin.lockfiles.safeyaml import load_yaml

    data = load_yaml(file)
    if isinstance(data, dict) and "environments" in data:
        return read_pixi_lock(file, data, selection)
    if isinstance(data, dict) and isinstance(data.get("dependencies"), list):
        return read_environment(file, data, selection)
    raise _unrecognised(file, "YAML")
