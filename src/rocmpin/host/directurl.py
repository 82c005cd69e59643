"""A folder or a checkout in direct_url.json (PEP 610), which is where `pip freeze` looks."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from rocmpin.host.provenance import DIRECT_URL_FILE
from rocmpin.model import SourceTree, TreeKind, is_commit

FINGERPRINT_FILE = "rocmpin-fingerprint"
"""Beside it: the state of an editable folder when it was built, or the contents of another's wheel."""


def direct_url_of(tree: SourceTree) -> dict[str, Any]:
    record: dict[str, Any] = {"url": tree.address.removeprefix("git+")}
    if tree.kind is TreeKind.CHECKOUT:
        asked = {"requested_revision": tree.revision} if tree.revision else {}
        large_files = {"git_lfs": True} if tree.lfs else {}  # as uv records it
        record["vcs_info"] = {"commit_id": tree.commit, **asked, **large_files, "vcs": "git"}
    else:
        record["dir_info"] = {"editable": True} if tree.is_editable else {}
    if tree.subdirectory:
        record["subdirectory"] = tree.subdirectory
    return record


def recorded_tree(info: Path) -> SourceTree | None:
    """None also if the record is damaged, which must not make an environment unusable."""
    try:
        record = json.loads((info / DIRECT_URL_FILE).read_bytes())
        url, subdirectory = str(record["url"]), record.get("subdirectory") and str(record["subdirectory"])
        if "dir_info" in record:
            kind = TreeKind.EDITABLE if record["dir_info"].get("editable") is True else TreeKind.FOLDER
            return SourceTree(kind, url, subdirectory=subdirectory)
        checkout = record["vcs_info"]
        if not is_commit(checkout["commit_id"]):
            return None
        revision = checkout.get("requested_revision") and str(checkout["requested_revision"])
        address, lfs = f"{checkout['vcs']}+{url}", checkout.get("git_lfs") is True
        return SourceTree(TreeKind.CHECKOUT, address, revision, subdirectory, checkout["commit_id"], lfs=lfs)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
