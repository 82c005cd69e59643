"""The files that public lock files show on the vendors' hosts, from observed.toml. It knows nothing of the matrix."""

from pathlib import Path
from typing import NamedTuple

import tomli
from packaging.version import Version


class SeenFile(NamedTuple):
    tag: str | None
    """None for an sdist."""
    directory: str | None
    """None if the lock gave only its name."""
    hashed: bool


class SeenBuild(NamedTuple):
    index: str
    name: str
    version: Version
    requires: list[str] | None
    """None if no lock gave them."""
    files: list[SeenFile]
    seen_in: list[str]

    def __str__(self):
        return f"{self.name} {self.version} on {self.index}"


def _files(group):
    tags = [
        f"{python if '-' in python else f'{python}-{python}'}-{group['platform']}"
        for python in group.get("pythons", "").split()
    ]
    return [SeenFile(tag, group.get("at"), group["hashed"]) for tag in tags or [None]]


def _read():
    for index, builds in tomli.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        for title, build in builds.items():
            name, version = title.split()
            files = [file for group in build["files"] for file in _files(group)]
            yield SeenBuild(index, name, Version(version), build.get("requires"), files, build["seen_in"])


OBSERVED = list(_read())


def seen_on(index, name=None):
    return [build for build in OBSERVED if build.index == index and name in (build.name, None)]
