"""What a .dist-info folder records of where its distribution came from, and of what was asked for with it."""

from __future__ import annotations

import json
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rocmpin.addresses import without_credentials
from rocmpin.host.directurl import RecordedUrl
from rocmpin.model import Waivers, normalize

logger = logging.getLogger(__name__)

PROVENANCE_FILE = "rocmpin.json"
PROVENANCE_FORMAT = 1


@dataclass(frozen=True)
class Provenance:
    index: str | None = None
    url: str | None = None
    sha256: str | None = None
    waivers: Waivers = field(default_factory=Waivers)
    extras: frozenset[str] = frozenset()
    """Those that the user asked for."""

    def to_json(self) -> bytes:
        """The contents of `PROVENANCE_FILE`."""
        facts = {
            "format": PROVENANCE_FORMAT,
            "index": self.index,
            "url": self.url,
            "sha256": self.sha256,
            "allow": sorted(self.waivers.allow),
            "without": sorted(self.waivers.without),
            "cpu": sorted(self.waivers.cpu),
            "extras": sorted(self.extras),
        }
        return json.dumps(facts, indent=1).encode() + b"\n"


def read_provenance(info: Path) -> Provenance:
    """A value of the wrong shape counts as not recorded: one damaged note must not make an environment unusable."""
    return own_provenance(info) or _from_direct_url(RecordedUrl.read(info))


def own_provenance(info: Path) -> Provenance | None:
    """None if rocmpin did not install it, or wrote a format whose keys may mean something else."""
    facts = _read_table(info / PROVENANCE_FILE)
    if not facts:
        return None
    if facts.get("format", PROVENANCE_FORMAT) != PROVENANCE_FORMAT:
        logger.debug("passed over %s, which is not in format %d", info / PROVENANCE_FILE, PROVENANCE_FORMAT)
        return None
    return Provenance(
        index=_address(facts.get("index")),
        url=_address(facts.get("url")),
        sha256=_sha256(facts.get("sha256")),
        waivers=Waivers(_names(facts.get("allow")), _names(facts.get("without")), _names(facts.get("cpu"))),
        extras=frozenset(map(normalize, _names(facts.get("extras")))),
    )


def _from_direct_url(recorded: RecordedUrl | None) -> Provenance:
    if recorded is None:
        return Provenance()
    return Provenance(url=_address(recorded.direct_url.url), sha256=_sha256(recorded.sha256))


def _read_table(path: Path) -> dict[str, Any]:
    try:
        table = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return table if isinstance(table, dict) else {}


def _names(value: object) -> frozenset[str]:
    if not isinstance(value, list):
        return frozenset()
    return frozenset(name for name in value if isinstance(name, str) and name.isprintable())


def _sha256(value: object) -> str | None:
    return value.lower() if isinstance(value, str) and re.fullmatch(r"[0-9a-fA-F]{64}", value) else None


def _address(value: object) -> str | None:
    if not (isinstance(value, str) and value and value.isprintable()):
        return None
    try:
        urlsplit(value)
        return without_credentials(value)
    except ValueError:
        return None
