"""The rows of compat_matrix.toml. docs/matrix.md describes each key."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.model import Requirement, Severity
from rocmpin.releases import Release, Span


class Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Runtime(Word):
    """Where a build gets its ROCm libraries, if it has any use for them."""

    HOST = "host"
    BUNDLED = "bundled"
    SDK = "sdk"
    FOLLOWS = "follows"
    NEUTRAL = "neutral"
    CUDA = "cuda"
    CPU = "cpu"
    UNKNOWN = "unknown"

    @property
    def uses_rocm(self) -> bool:
        return self in (Runtime.HOST, Runtime.BUNDLED, Runtime.SDK)


class Role(Word):
    """The job that a package does in a set. One distribution fills each role, except the last two."""

    JAX = "jax"
    JAXLIB = "jaxlib"
    PLUGIN = "jax-plugin"
    PJRT = "jax-pjrt"
    TORCH = "torch"
    TORCHVISION = "torchvision"
    TORCHAUDIO = "torchaudio"
    TRITON = "triton"
    SDK = "sdk"
    CUDA = "cuda"

    @property
    def family(self) -> str | None:
        return next((family for family, roles in FAMILIES.items() if self in roles), None)


FAMILIES = {
    "jax": (Role.JAX, Role.JAXLIB, Role.PLUGIN, Role.PJRT),
    "torch": (Role.TORCH, Role.TORCHVISION, Role.TORCHAUDIO),
}


class Evidence(NamedTuple):
    kind: str
    cite: str
    checked: datetime.date

    def __str__(self) -> str:
        return f"{self.kind}: {self.cite} ({self.checked})"


class Series(NamedTuple):
    series: Release
    hip: Release
    evidence: Evidence
    gpus: tuple[str, ...] = ()
    driver_window: Span | None = None
    sdk_source: str | None = None


class Library(NamedTuple):
    soname: str
    evidence: Evidence
    present: Span | None = None
    absent: Span | None = None
    symbols: str | None = None


class Gpu(NamedTuple):
    gfx: str
    evidence: Evidence
    products: tuple[str, ...] = ()
    generic: str | None = None
    integrated: bool = False
    sdk_family: str | None = None
    override: Release | None = None
    override_for: tuple[str, ...] = ()
    override_rocm: Span | None = None


class Source(NamedTuple):
    id: str
    kind: str
    evidence: Evidence
    url: str = ""
    aliases: tuple[str, ...] = ()
    absent: tuple[int, ...] = (404,)
    complete: bool = False
    keeps_days: int | None = None
    device_extras: bool = False


class Package(NamedTuple):
    name: str
    evidence: Evidence
    role: Role | None = None
    untagged: Runtime = Runtime.NEUTRAL
    hip: int | None = None
    listed: SpecifierSet | None = None
    conda: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()
    """What every release requires, as far as that bears on a verdict."""
    prefetch: tuple[str, ...] = ()
    """Other projects that it usually leads to. They are only fetched early."""
    sdist_requires: tuple[str, ...] = ()
    sdist_variables: Mapping[str, str] = {}


class BuildRow(NamedTuple):
    """Packages that were built together. The first one names the row."""

    packages: Mapping[str, Version]
    source: str
    runtime: Runtime
    evidence: Evidence
    channel: str = ""
    tag: str | None = None
    built_for: Release | None = None
    rocm: Span | None = None
    hip: int | None = None
    python: Span | None = None
    glibc: Release | None = None
    gfx: tuple[str, ...] = ()
    partial: tuple[str, ...] = ()
    sonames: tuple[str, ...] = ()
    requires: Mapping[str, tuple[str, ...]] = {}
    enforces: Mapping[str, tuple[str, ...]] = {}
    extras: tuple[str, ...] | None = None
    broken: str = ""
    yanked: bool = False
    avoid: bool = False


class Build(NamedTuple):
    """One package of a `BuildRow`: a name, a version and a source."""

    name: str
    version: Version
    row: BuildRow

    @property
    def requires(self) -> tuple[str, ...]:
        return self.row.requires.get(self.name, ())

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class SetRow(NamedTuple):
    id: str
    members: Mapping[str, Version]
    evidence: Evidence
    rocm: Span | None = None
    sources: Mapping[str, str] = {}


class Example(NamedTuple):
    """What sets a rule off: a command with its circumstances, some lines of a log, or both."""

    run: str = ""
    """The arguments of `rocmpin`."""
    input: tuple[str, ...] = ()
    """The lines on its standard input."""
    installed: tuple[Requirement, ...] = ()
    host: Mapping[str, str] = {}
    """Files of the machine, with their contents."""
    variables: Mapping[str, str] = {}
    fixture: str = ""
    """The test fixture that sets up what would be unreadable as data, such as a binary."""
    log: str = ""


class Rule(NamedTuple):
    id: str
    summary: str
    fix: str
    evidence: Evidence
    severity: Severity = Severity.ERROR
    when: tuple[Requirement, ...] = ()
    runtime: tuple[Runtime, ...] = ()
    sources: tuple[str, ...] = ()
    built_for: Span | None = None
    beside: tuple[Requirement, ...] = ()
    unless: tuple[Requirement, ...] = ()
    needs: Requirement | None = None
    adds: bool = False
    rocm: Span | None = None
    gfx: tuple[str, ...] = ()
    python: Span | None = None
    glibc: Span | None = None
    remedy: Mapping[str, str] = {}
    logs: tuple[tuple[str, ...], ...] = ()
    example: Example | None = None
