"""direct_url.json (PEP 610): the archive, directory or VCS checkout that a distribution was installed from."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.direct_url import ArchiveInfo, DirectUrl, DirectUrlValidationError, DirInfo, VcsInfo

from rocmpin.model import SourceTree, TreeKind, is_commit

DIRECT_URL_FILE = "direct_url.json"
FINGERPRINT_FILE = "rocmpin-fingerprint"
"""Beside it: the state of an editable folder when it was built, or the contents of another's wheel."""

# uv adds this key to `vcs_info`. It is not in the standard, so `DirectUrl` neither reads nor writes it.
_LFS_KEY = "git_lfs"
_RELATIVE_FILE_URL = re.compile(r"file:(?!/)")


class RecordedUrl(NamedTuple):
    """The contents of a direct_url.json."""

    direct_url: DirectUrl
    uses_lfs: bool = False

    @classmethod
    def read(cls, info: Path) -> RecordedUrl | None:
        """None if the .dist-info directory has none, or a damaged one, which must not make an environment unusable."""
        try:
            table = json.loads((info / DIRECT_URL_FILE).read_bytes())
            if not isinstance(table, dict):
                return None
            direct_url = _validated(table)
        except (OSError, ValueError, RecursionError, DirectUrlValidationError):
            return None
        return cls(direct_url, direct_url.vcs_info is not None and table["vcs_info"].get(_LFS_KEY) is True)

    @classmethod
    def of_archive(cls, url: str, sha256: str | None) -> RecordedUrl:
        return cls(DirectUrl(url=url, archive_info=ArchiveInfo(hashes={"sha256": sha256} if sha256 else None)))

    @classmethod
    def of_tree(cls, tree: SourceTree) -> RecordedUrl:
        url, subdirectory = tree.address.removeprefix("git+"), tree.subdirectory or None
        if tree.kind is not TreeKind.CHECKOUT:
            return cls(
                DirectUrl(url=url, dir_info=DirInfo(editable=tree.is_editable or None), subdirectory=subdirectory)
            )
        assert tree.commit is not None, "a checkout is pinned before it is built"
        vcs_info = VcsInfo(vcs="git", commit_id=tree.commit, requested_revision=tree.revision or None)
        return cls(DirectUrl(url=url, vcs_info=vcs_info, subdirectory=subdirectory), tree.lfs)

    def to_json(self) -> bytes:
        # A plan's URLs hold no secret, and the user name in ssh://name@host is needed to fetch from there again.
        table = self.direct_url.to_dict(strip_user_password=False)
        if self.uses_lfs:
            table["vcs_info"][_LFS_KEY] = True
        return json.dumps(table).encode()

    @property
    def sha256(self) -> str | None:
        archive = self.direct_url.archive_info
        return archive.hashes.get("sha256") if archive and archive.hashes else None

    @property
    def tree(self) -> SourceTree | None:
        """None for an archive, and for a checkout whose commit is not one of Git's."""
        url, subdirectory = self.direct_url.url, self.direct_url.subdirectory
        if directory := self.direct_url.dir_info:
            return SourceTree(TreeKind.EDITABLE if directory.editable else TreeKind.FOLDER, url, None, subdirectory)
        vcs = self.direct_url.vcs_info
        if vcs is None or not is_commit(vcs.commit_id):
            return None
        return SourceTree(
            TreeKind.CHECKOUT,
            f"{vcs.vcs}+{url}",
            vcs.requested_revision,
            subdirectory,
            vcs.commit_id,
            lfs=self.uses_lfs,
        )


def _validated(table: dict[str, Any]) -> DirectUrl:
    """A requirement may say `file:sub`, and is recorded so. `DirectUrl` would refuse a directory that is relative."""
    url = table.get("url")
    if isinstance(url, str) and _RELATIVE_FILE_URL.match(url):
        return replace(DirectUrl.from_dict({**table, "url": "file:///"}), url=url)
    return DirectUrl.from_dict(table)
