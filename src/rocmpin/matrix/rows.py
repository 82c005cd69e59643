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
    """It links the ROCm that the machine has."""
    BUNDLED = "bundled"
    """It carries its own."""
    SDK = "sdk"
    """It takes ROCm from pip packages."""
    FOLLOWS = "follows"
    """It uses whichever is in the process already, as Triton 3 does."""
    NEUTRAL = "neutral"
    """It has no GPU code, and serves beside any."""
    CUDA = "cuda"
    CPU = "cpu"
    UNKNOWN = "unknown"

    @property
    def uses_rocm(self) -> bool:
        return self in (Runtime.HOST, Runtime.BUNDLED, Runtime.SDK)

    @property
    def is_not_for_rocm(self) -> bool:
        """It stands where a ROCm build should, and is known to be none."""
        return self in (Runtime.CUDA, Runtime.CPU)


class Evidence(NamedTuple):
    """How a row is known."""

    kind: str
    cite: str
    checked: datetime.date

    def __str__(self) -> str:
        return f"{self.kind}: {self.cite} ({self.checked})"


class Series(NamedTuple):
    """A ROCm release without its patch number."""

    series: Release
    hip: Release
    evidence: Evidence
    gpus: tuple[str, ...] = ()
    driver_window: Span | None = None
    sdk_source: str | None = None


class Library(NamedTuple):
    """A shared library, and the releases that do and do not have it."""

    soname: str
    evidence: Evidence
    present: Span | None = None
    absent: Span | None = None
    symbols: str | None = None
    debian: str | None = None
    """The package that has it in Debian's own ROCm."""


class Vendor(NamedTuple):
    """Another vendor's GPU software, known by its libraries."""

    name: str
    libraries: tuple[str, ...]
    """Their names, up to `.so`."""
    evidence: Evidence
    optional_in: tuple[str, ...] = ()
    """Packages that have modules for it, and work without them."""


class Gpu(NamedTuple):
    """A GPU target, under its names."""

    gfx: str
    evidence: Evidence
    products: tuple[str, ...] = ()
    generic: str | None = None
    integrated: bool = False
    sdk_family: str | None = None
    override: Release | None = None
    override_for: tuple[str, ...] = ()
    override_inferred_for: tuple[str, ...] = ()
    """Further families, of which nobody is known to have said that they work with it."""
    override_rocm: Span | None = None

    def has_override_for(self, family: str | None) -> bool:
        return family in (*self.override_for, *self.override_inferred_for)

    def is_override_confirmed_for(self, family: str | None) -> bool:
        return family in self.override_for and self.evidence.kind != "inferred"

    @property
    def passes_for(self) -> str | None:
        """The target that its override makes it pass for."""
        return gfx_named_by(self.override) if self.override else None


def gfx_named_by(version: Release) -> str:
    """The target of a version as the driver and HSA_OVERRIDE_GFX_VERSION give it: 9.0.10 is gfx90a."""
    major, minor, stepping = (*version, 0)[:3]
    return f"gfx{major}{minor:x}{stepping:x}"


class Source(NamedTuple):
    """A place that publishes builds."""

    id: str
    kind: str
    evidence: Evidence
    url: str = ""
    aliases: tuple[str, ...] = ()
    absent: tuple[int, ...] = (404,)
    complete: bool = False
    build_plan: Span | None = None
    """The folders whose rows follow a published plan of which release is built for which ROCm."""
    keeps_days: int | None = None
    device_extras: bool = False
    label: str = ""
    """How the label of its builds for a `{rocm}` begins. Only a source that has one is searched for unlisted builds."""
    channel: str = ""
    """The name of its folder for a `{rocm}`."""
    folder: str = ""
    """How a channel follows from a build's `{release}` and `{label}`, where each build has a folder of its own."""
    serves: str | None = None
    """The add-on that it is there for."""
    supplies: tuple[str, ...] = ()
    """The packages that this add-on pins, and that must come from the same folder."""
    torch_backend: bool | None = None
    """uv's `--torch-backend` names one of its channels."""

    @property
    def is_main(self) -> bool:
        return self.kind == "main"

    @property
    def is_charted(self) -> bool:
        """Its rows show how it names its folders and pairs its builds, whether or not they list every file."""
        return self.complete or self.build_plan is not None

    @property
    def publisher(self) -> str:
        """The ids of one publisher's sources, such as its releases and its nightlies, start with the same word."""
        return self.id.partition("-")[0]

    @property
    def has_channels(self) -> bool:
        """It has a folder for each ROCm, or for each release."""
        return "{channel}" in self.url

    @property
    def is_by_gpu_family(self) -> bool:
        return "{family}" in self.url

    @property
    def has_folders(self) -> bool:
        return "{" in self.url


class Image(NamedTuple):
    """Container images of which it is known what they have installed."""

    names: tuple[str, ...]
    """Without tags. A name with `*` stands for many."""
    evidence: Evidence
    frameworks: tuple[str, ...] = ()
    tag_is_rocm: bool = False
    """Its tags begin with the number of their ROCm, and not with `rocm`."""


class Package(NamedTuple):
    """What holds for every release of a project. A name with `*` stands for many."""

    name: str
    evidence: Evidence
    role: str | None = None
    untagged: Runtime = Runtime.NEUTRAL
    hip: int | None = None
    listed: SpecifierSet | None = None
    binds_rocm: bool = False
    """Each release binds a library of the ROCm whose number it has."""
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
    accepts: tuple[str, ...] = ()
    """The GPUs on its compiler's own list. It refuses any other, whatever code the wheel holds."""
    partial: tuple[str, ...] = ()
    sonames: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    """The libraries that it does not link, and opens when a program first needs them."""
    bitcode: int | None = None
    """It compiles with ROCm's device bitcode, and reads that of any LLVM up to this one."""
    requires: Mapping[str, tuple[str, ...]] = {}
    enforces: Mapping[str, tuple[str, ...]] = {}
    extras: tuple[str, ...] | None = None
    broken: str = ""
    yanked: bool = False
    avoid: bool = False
    released: datetime.date | None = None
    """The day of its first upload, in the row of a lead whose libraries follow its age."""

    @property
    def builds(self) -> list[Build]:
        return [Build(name, version, self) for name, version in self.packages.items()]

    def fits(self, rocm: Release | None) -> bool:
        """Whether the row states that it suits this ROCm."""
        return bool(rocm and self.rocm and rocm in self.rocm)

    def lacks_python(self, python: Release) -> bool:
        """Whether no wheel for this Python has been seen. If `partial` says so, there may still be one."""
        return bool(self.python and python.series not in self.python)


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
    """Builds that work together, and the ROCm releases on which they are the first choice."""

    id: str
    members: Mapping[str, Version]
    evidence: Evidence
    rocm: Span | None = None
    sources: Mapping[str, str] = {}

    def is_first_choice_on(self, rocm: Release | None) -> bool:
        return bool(rocm and self.rocm and rocm in self.rocm)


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


class Indirect(Word):
    """What a rule's finding becomes for a package that only another one asked for."""

    WARNING = "warning"
    QUIET = "quiet"


class Rule(NamedTuple):
    """A known fault. With `when` the row itself says what sets it off; without, a built-in check does."""

    id: str
    summary: str
    fix: str
    evidence: Evidence
    severity: Severity = Severity.ERROR
    indirect: Indirect | None = None
    when: tuple[Requirement, ...] = ()
    runtime: tuple[Runtime, ...] = ()
    sources: tuple[str, ...] = ()
    built_for: Span | None = None
    beside: tuple[Requirement, ...] = ()
    beside_built_for: Span | None = None
    unless: tuple[Requirement, ...] = ()
    needs: Requirement | None = None
    adds: bool = False
    leave_out: bool = False
    """The cure is to do without the package, so the resolver moves no other to avoid the rule."""
    in_stacks: bool = False
    """It is about the file and the machine, and so holds even for a package that an add-on's makers chose."""
    rocm: Span | None = None
    gfx: tuple[str, ...] = ()
    python: Span | None = None
    glibc: Span | None = None
    remedy: Mapping[str, str] = {}
    headers: tuple[str, ...] = ()
    """Those of ROCm's that the package compiles with while it runs."""
    offers_command: bool = False
    """Its fix names a rocmpin command, so that `doctor` tells it before those that may need an administrator."""
    logs: tuple[tuple[str, ...], ...] = ()
    blames: tuple[str, ...] = ()
    """The add-ons that its lines of a log are about. No general rule explains those lines again."""
    harmless: bool = False
    """Its lines of a log look like errors, and are none."""
    example: Example | None = None

    @property
    def conditions(self) -> list[Requirement]:
        """Everything that it says of a package."""
        return [*self.when, *self.beside, *self.unless, *filter(None, [self.needs])]
