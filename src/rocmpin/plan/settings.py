"""What a command is given: what is wanted, and the settings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rocmpin.model import normalize

if TYPE_CHECKING:
    from rocmpin.lockfiles.header import Header


@dataclass(frozen=True)
class Wanted:
    """What to resolve: requirements, and the files of `-r` and `-c`."""

    requirements: Sequence[str] = ()
    files: Sequence[str | Path] = ()
    constraint_files: Sequence[str | Path] = ()
    extras: Sequence[str] = ()
    """The extras and groups to take from a pyproject.toml."""
    upgrade: bool = False
    upgrade_packages: Sequence[str] = ()
    reinstall: bool = False
    """For an install: replace every package that is asked for or needed, even one that is there already."""
    reinstall_packages: Sequence[str] = ()

    def reinstalls(self, name: str) -> bool:
        """Whether the package of this normalized name is to be installed afresh."""
        return self.reinstall or name in map(normalize, self.reinstall_packages)

    @property
    def is_empty(self) -> bool:
        return not (self.requirements or self.files)


def editable(folder: str) -> str:
    """The requirement that `-e` stands for, as a line of a requirements file."""
    return f"-e {folder}"


@dataclass(frozen=True)
class Settings:
    """The options of the same names, with values as people type them. None means not given."""

    rocm: str | None = None
    gfx: Sequence[str] | None = None
    rocminfo: str | None = None
    python_version: str | None = None
    glibc: str | None = None
    index_url: str | None = None
    extra_index_url: Sequence[str] | None = None
    find_links: Sequence[str] | None = None
    no_index: bool | None = None
    mirror: Sequence[str] | None = None
    skip_source: Sequence[str] | None = None
    exclude_newer: str | None = None
    pre: bool | None = None
    offline: bool | None = None
    refresh: bool | None = None
    timeout: str | None = None
    retries: str | None = None
    matrix: Sequence[str] | None = None
    allow: Sequence[str] | None = None
    without: Sequence[str] | None = None
    allow_sdist: Sequence[str] | None = None
    cpu: Sequence[str] | None = None
    venv: str | None = None
    python: str | None = None
    override: Sequence[str] | None = None
    newest_libraries: bool | None = None
    link_mode: str | None = None
    no_default_groups: bool | None = None

    def completed(self, header: Header | None = None, near: Path | None = None) -> Settings:
        """Fill the gaps from ROCMPIN_* variables, then a lock's header, then [tool.rocmpin]. Waivers add up."""
        from rocmpin.plan.precedence import complete

        return complete(self, header, near)


def as_words(settings: Settings, names: Iterable[str]) -> list[str]:
    """Those of the named settings that are given, as they would be typed."""
    words = []
    for name in names:
        option, value = f"--{name.replace('_', '-')}", getattr(settings, name)
        if value is True:
            words.append(option)
        elif value:
            for item in [value] if isinstance(value, str) else value:
                words += [option, str(item)]
    return words
