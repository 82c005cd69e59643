"""The distributions in a site-packages folder, and where each came from."""

from __future__ import annotations

import contextlib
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
from rocmpin.model import Distribution, Waivers
from rocmpin.wheels import BadWheel, parse_metadata, parse_record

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
    def record(self) -> Mapping[str, tuple[str, int | None]] | None:
        """Its files by absolute path, with their hashes and sizes. None if it does not list them."""
        try:
            rows = parse_record((self.info / "RECORD").read_bytes())
        except (OSError, BadWheel):
            return None
        site = os.path.realpath(self.info.parent)
        return {os.path.normpath(os.path.join(site, path)): facts for path, facts in rows.items()}

    @property
    def libraries(self) -> list[Path]:
        return [Path(path) for path in self.record or () if is_library_name(path)]

    def holds(self, wheel_record: Mapping[str, tuple[str, int | None]]) -> bool:
        """Whether it was installed from a wheel with this RECORD. Scripts and data move, so they are not compared."""
        site, own = os.path.realpath(self.info.parent), self.record or {}
        rows = [(path, digest) for path, (digest, _) in wheel_record.items() if digest and ".data/" not in path]
        return bool(rows) and all(
            own.get(os.path.normpath(os.path.join(site, path)), ("",))[0] == digest for path, digest in rows
        )

    def damaged_files(self) -> list[str]:
        """Files that are gone, or no longer of the size that was installed. Bytecode comes and goes."""
        damaged = []
        for path, (_, size) in (self.record or {}).items():
            try:
                if not path.endswith(".pyc") and size not in (os.stat(path).st_size, None) and "/bin/" not in path:
                    damaged.append(path)
            except OSError:
                damaged.append(path)
        return damaged


def provenance_of(dist: Distribution, waivers: Waivers) -> bytes:
    lists = {"allow": sorted(waivers.allow), "without": sorted(waivers.without), "cpu": sorted(waivers.cpu)}
    facts = {"format": PROVENANCE_FORMAT, "index": dist.index, "url": dist.url, "sha256": dist.sha256, **lists}
    return json.dumps(facts, indent=1).encode() + b"\n"


def read_installed(sites: Iterable[Path]) -> list[Installed]:
    found = []
    for site in {os.path.realpath(site): site for site in sites}.values():
        with contextlib.suppress(OSError):
            names = sorted(name for name in os.listdir(site) if name.endswith((".dist-info", ".egg-info")))
            found += [_read_one(site / name) for name in names if not name.startswith("~")]
    return [installed for installed in found if installed]


def _read_one(info: Path) -> Installed | None:
    try:
        path = info / "METADATA" if info.suffix == ".dist-info" else info / "PKG-INFO" if info.is_dir() else info
        metadata = parse_metadata(path.read_bytes())
        version = Version(metadata.version)
    except (OSError, BadWheel, InvalidVersion):
        return None
    own = _json(info / PROVENANCE_FILE)
    direct = {} if own else _json(info / "direct_url.json")
    archive = direct.get("archive_info")
    hashes = archive.get("hashes") if isinstance(archive, dict) else None
    url = own.get("url") or direct.get("url")
    dist = Distribution(
        metadata.name,
        version,
        own.get("index"),
        without_credentials(url) if isinstance(url, str) else None,
        own.get("sha256") or (hashes.get("sha256") if isinstance(hashes, dict) else None),
        requires=metadata.requires,
    )
    return Installed(dist, info, Waivers(*(frozenset(own.get(key, ())) for key in ("allow", "without", "cpu"))))


def _json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return data if isinstance(data, dict) else {}
