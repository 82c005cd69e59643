"""The target that an environment was last installed for, kept in a file at its top."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.files import write_atomically
from rocmpin.host.disk import flush
from rocmpin.host.machine import read
from rocmpin.releases import Release

TARGET_FILE = "rocmpin-target.json"
FORMAT = 1


class RememberedTarget(NamedTuple):
    rocm: Release | None = None
    gfx: tuple[str, ...] = ()
    rocm_was_stated: bool = False
    """As against found on the host."""
    gfx_was_stated: bool = False

    def save(self, prefix: Path) -> None:
        """A newer rocmpin's file is left as it is. Raises `OSError`."""
        if _table_in(prefix).get("format", FORMAT) == FORMAT:
            table = {"format": FORMAT, **self._asdict(), "rocm": str(self.rocm) if self.rocm else None}
            write_atomically(prefix / TARGET_FILE, f"{json.dumps(table, indent=2)}\n".encode())
            flush(prefix)


NO_TARGET = RememberedTarget()


def remembered_target(prefix: Path) -> RememberedTarget:
    """A file that is damaged, or of a newer format, counts as none."""
    table = _table_in(prefix)
    rocm, gfx = table.get("rocm"), table.get("gfx")
    if table.get("format") != FORMAT or not isinstance(gfx, list) or not _all_match(r"gfx[0-9a-f]{3,4}", gfx):
        return NO_TARGET
    if rocm is not None and not _all_match(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", [rocm]):
        return NO_TARGET
    return RememberedTarget(
        Release.parse(rocm) if rocm else None,
        tuple(gfx),
        rocm_was_stated=table.get("rocm_was_stated") is True,
        gfx_was_stated=table.get("gfx_was_stated") is True,
    )


def _table_in(prefix: Path) -> dict[str, Any]:
    try:
        table = json.loads(read(prefix / TARGET_FILE))
    except (ValueError, RecursionError):
        return {}
    return table if isinstance(table, dict) else {}


def _all_match(pattern: str, values: Sequence[object]) -> bool:
    return all(isinstance(value, str) and re.fullmatch(pattern, value) for value in values)
