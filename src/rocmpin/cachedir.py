"""Where the cache is."""

from __future__ import annotations

import os
from pathlib import Path

LAYOUT = "v1"
"""The folder under the root that holds the sections. A change to what they hold gets a new one."""


def cache_root() -> Path:
    if chosen := os.environ.get("ROCMPIN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("rocmpin", appauthor=False)
