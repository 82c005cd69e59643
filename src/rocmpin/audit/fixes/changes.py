"""What a fix does, in terms that every format shares, and the editor that each format provides."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from rocmpin.errors import InstallError
from rocmpin.files import TextFile, read_text, save
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import exact_specifier
from rocmpin.matrix import Matrix, Origin, Part, profile_of
from rocmpin.matrix.availability import ALL_DEVICES, DEVICE_EXTRA
from rocmpin.model import Distribution, Requirement
from rocmpin.target import Platform, Target, names_rocm, platform_of_last

CUDA_EXTRA = "cuda"
# These extras choose a back end, which the pins now do.
_BACK_END_EXTRAS = ("rocm", CUDA_EXTRA, "cpu", DEVICE_EXTRA)


@dataclass(frozen=True, eq=False)
class _BaseChange:
    essential: bool = field(default=False, kw_only=True)
    """Whether installing the result needs it, though the audit would pass without it."""


@dataclass(frozen=True, eq=False)
class Replace(_BaseChange):
    """Replace one of the document's requirements. Its marker stays as it is written, and the name may change."""

    old: Requirement
    new: Requirement


@dataclass(frozen=True, eq=False)
class Remove(_BaseChange):
    """Remove one of the document's requirements."""

    old: Requirement


@dataclass(frozen=True, eq=False)
class Add(_BaseChange):
    """Add a requirement beside one of the document's own, which another change may replace or remove."""

    new: Requirement
    beside: Requirement


@dataclass(frozen=True, eq=False)
class UseIndex(_BaseChange):
    """Let the installer look at an index. A file that does so already stays as it is."""

    origin: Origin
    needed_by: Requirement
    """The first of the document's requirements that the index must be known for."""
    supplies: tuple[str, ...]
    """The packages that must come from it, dependencies included, for a tool that ties each to an index."""
    supplies_more: bool
    """Whether those packages have further dependencies there, which only their metadata names."""
    instead_of: str | None
    """A URL of the document's that is no longer needed, and whose place this one should take."""

    @property
    def is_listing(self) -> bool:
        """Whether it has all its files on one page, as `--find-links` takes them."""
        return self.origin.source.kind == "listing"

    @property
    def flag(self) -> str:
        """pip's option for it."""
        return "--find-links" if self.is_listing else "--extra-index-url"

    @property
    def url(self) -> str:
        return self.origin.url if self.is_listing else self.origin.url.rstrip("/")


Change = Replace | Remove | Add | UseIndex


def pin_for(matrix: Matrix, target: Target, member: Distribution, own_extras: Collection[str] = ()) -> Requirement:
    """Return the requirement for exactly one member of a set: its version, or its URL if its source has no index.

    `own_extras` are those of the user's line.
    """
    extras = {extra for extra in own_extras if not extra.startswith(_BACK_END_EXTRAS)}
    if _takes_device_extras(matrix, member):
        devices = {extra for extra in own_extras if extra.startswith(DEVICE_EXTRA)}
        if ALL_DEVICES not in devices:
            devices.update(DEVICE_EXTRA + gfx for gfx in target.gfx)
        extras |= devices or {ALL_DEVICES}
    build = profile_of(matrix, member).build
    if url := matrix.fixed_url(build, target.python) if build else None:
        return Requirement(member.name, extras=frozenset(extras), url=url)
    return Requirement(member.name, exact_specifier(member.version), frozenset(extras))


def _takes_device_extras(matrix: Matrix, member: Distribution) -> bool:
    """Whether its kernels are in a wheel that only an extra brings, as on an index that serves every GPU."""
    origin = matrix.locate(member.index)
    if matrix.sdk is None or origin is None or not origin.source.device_extras:
        return False
    return matrix.part(matrix.sdk.device_wheel.format(name=member.name, gfx="all")) is Part.SDK


def format_requirement(requirement: Requirement) -> str:
    """Return a requirement as PEP 508 text, without its marker."""
    if requirement.url:
        return str(requirement)
    return str(Requirement(requirement.name, extras=requirement.extras)) + format_specifier(requirement)


def format_specifier(requirement: Requirement) -> str:
    """Return a requirement's specifier with a lower bound before an upper one, as people write them."""
    return ",".join(sorted(map(str, requirement.specifier), key=lambda clause: (clause[0] not in ">~", clause)))


def same_url(url: str, other: str | None) -> bool:
    return other is not None and url.rstrip("/") == other.rstrip("/")


# What the search for a fix asks of a format


class EditedFile(NamedTuple):
    """A file before and after a fix."""

    before: TextFile
    after: TextFile
    install_options: tuple[str, ...] = ()
    """What pip must be given from now on, as the format has no place for it."""


def write_all(files: Sequence[EditedFile]) -> None:
    """Write every file of a fix. If one cannot be written, those before it are put back."""
    with ExitStack() as undo:
        for before, after, _ in files:
            if read_text(before.name).raw != before.raw:
                raise InstallError(f"{before.name}: has changed since it was read", hint="run the command again")
            _write(after)
            undo.callback(_write, before)
        undo.pop_all()


def _write(file: TextFile) -> None:
    save(Path(file.name), file.encode(file.raw))


class CannotEdit(Exception):
    """The file cannot take one of the changes. The message tells the user why."""


class UnsafeEdit(CannotEdit):
    """The change is the right one, and only writing it is unsafe. That is no reason to try another release."""


class Editor(Protocol):
    """Writes changes in one file format."""

    def apply(self, changes: Sequence[Change]) -> Sequence[EditedFile]:
        """Return the files after these changes, or raise `CannotEdit`. Each call starts afresh, and none writes."""


def check_uses_indexes(document: Document) -> None:
    """Raise `CannotEdit` under `--no-index`, where a new index is ignored and the files may lack a new pin."""
    if document.no_index:
        raise CannotEdit("it installs with --no-index, so the new wheels must first be put where it looks")


def check_not_shared(file: TextFile) -> None:
    """Raise `CannotEdit` unless an included file's path or text says that it is for ROCm."""
    path = os.path.relpath(file.name)
    if platform_of_last(path.split(os.sep)) is not Platform.ROCM and not names_rocm(file.text):
        raise CannotEdit(f"it belongs in {path}, which other platforms may use too")
