"""The distributions in a site-packages folder, and where each came from."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from rocmpin.addresses import without_credentials
from rocmpin.elf import is_library_name
from rocmpin.host.machine import distinct_folders
from rocmpin.model import Distribution, Waivers
from rocmpin.wheels import BadWheel, RecordEntry, parse_metadata, parse_record

PROVENANCE_FILE = "rocmpin.json"
PROVENANCE_FORMAT = 1


@dataclass(frozen=True)
class Installed:
    dist: Distribution
    info: Path
    """Its .dist-info folder."""
    waivers: Waivers
    """Those that it was installed under."""

    @cached_property
    def record(self) -> Mapping[str, RecordEntry] | None:
        """Its files by absolute path, with their hashes and sizes. None if it does not list them."""
        try:
            rows = parse_record((self.info / "RECORD").read_bytes())
        except (OSError, BadWheel):
            return None
        return {self._absolute(path): entry for path, entry in rows.items()}

    @cached_property
    def _site(self) -> str:
        return os.path.realpath(self.info.parent)

    def _absolute(self, recorded_path: str) -> str:
        return os.path.normpath(os.path.join(self._site, recorded_path))

    @property
    def libraries(self) -> list[Path]:
        return [Path(path) for path in self.record or () if is_library_name(path)]

    def holds(self, wheel_record: Mapping[str, RecordEntry]) -> bool:
        """Whether it was installed from a wheel with this RECORD. Scripts and data move, so they are not compared."""
        installed = self.record or {}
        compared = False
        for path, entry in wheel_record.items():
            if not entry.digest or ".data/" in path:
                continue
            own = installed.get(self._absolute(path))
            if own is None or own.digest != entry.digest:
                return False
            compared = True
        return compared

    def damaged_files(self) -> list[str]:
        """Files that are gone, or no longer of the size that was installed."""
        return [path for path, entry in (self.record or {}).items() if _is_damaged(path, entry)]


def _is_damaged(path: str, entry: RecordEntry) -> bool:
    if path.endswith(".pyc"):
        return False  # bytecode comes and goes
    try:
        size = os.stat(path).st_size
    except OSError:
        return True
    # A script's first line is rewritten when its environment is moved.
    return entry.size not in (size, None) and "/bin/" not in path


def provenance_of(dist: Distribution, waivers: Waivers) -> bytes:
    """The contents of `PROVENANCE_FILE`."""
    lists = {"allow": sorted(waivers.allow), "without": sorted(waivers.without), "cpu": sorted(waivers.cpu)}
    facts = {"format": PROVENANCE_FORMAT, "index": dist.index, "url": dist.url, "sha256": dist.sha256, **lists}
    return json.dumps(facts, indent=1).encode() + b"\n"


def read_installed(sites: Iterable[Path]) -> list[Installed]:
    """Those whose metadata cannot be read are passed over."""
    found = []
    for site in distinct_folders(sites):
        for info in _info_paths(site):
            if installed := _read_one(info):
                found.append(installed)
    return found


def _info_paths(site: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(site))
    except OSError:
        return []
    # pip renames a folder to start with ~ while it removes it, and leaves that behind if it is killed.
    return [site / name for name in names if name.endswith((".dist-info", ".egg-info")) and not name.startswith("~")]


def _read_one(info: Path) -> Installed | None:
    try:
        metadata = parse_metadata(_metadata_path(info).read_bytes())
        version = Version(metadata.version)
    except (OSError, BadWheel, InvalidVersion):
        return None
    provenance = _read_json(info / PROVENANCE_FILE) or _provenance_from_pip(info)
    url = provenance.get("url")
    dist = Distribution(
        metadata.name,
        version,
        provenance.get("index"),
        without_credentials(url) if url and isinstance(url, str) else None,
        provenance.get("sha256") or None,
        requires=metadata.requires,
    )
    waivers = Waivers(
        allow=frozenset(provenance.get("allow", ())),
        without=frozenset(provenance.get("without", ())),
        cpu=frozenset(provenance.get("cpu", ())),
    )
    return Installed(dist, info, waivers)


def _metadata_path(info: Path) -> Path:
    if info.suffix == ".dist-info":
        return info / "METADATA"
    # An .egg-info is a folder, or from distutils the metadata file itself.
    return info / "PKG-INFO" if info.is_dir() else info


def _provenance_from_pip(info: Path) -> dict[str, Any]:
    """What direct_url.json tells, under the keys of `PROVENANCE_FILE`."""
    direct = _read_json(info / "direct_url.json")
    hashes = _table(_table(direct.get("archive_info")).get("hashes"))
    return {"url": direct.get("url"), "sha256": hashes.get("sha256")}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return _table(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
