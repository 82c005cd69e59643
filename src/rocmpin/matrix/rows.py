"""The rows of compat_matrix.toml. docs/matrix.md describes each key."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.hook.release import gfx_named_by
from rocmpin.model import Requirement, Severity
from rocmpin.target import Release, Span


class _Word(str, Enum):
    """An enum whose members print as the matrix spells them."""

    def __str__(self) -> str:
        return str(self.value)


class Runtime(_Word):
    """Where a build gets its ROCm libraries, if it has any use for them."""

    HOST = "host"
    """The build links the ROCm that the machine has."""
    BUNDLED = "bundled"
    """The build carries its own ROCm."""
    SDK = "sdk"
    """The build takes ROCm from pip packages."""
    FOLLOWS = "follows"
    """The build uses whichever ROCm is in the process already, as Triton 3 does."""
    NEUTRAL = "neutral"
    """The build has no GPU code, and works beside any."""
    CUDA = "cuda"
    CPU = "cpu"
    UNKNOWN = "unknown"

    @property
    def uses_rocm(self) -> bool:
        return self in (Runtime.HOST, Runtime.BUNDLED, Runtime.SDK)

    @property
    def is_not_for_rocm(self) -> bool:
        """Whether the build stands where a ROCm build should, and is known not to be one."""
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
    driver_since: datetime.date | None = None
    """The date of the oldest display driver that it may run on, where that driver is all that the machine gives."""


class Library(NamedTuple):
    """A shared library, and the releases that do and do not have it."""

    soname: str
    evidence: Evidence
    present: Span | None = None
    absent: Span | None = None
    symbols: str | None = None
    debian: str | None = None
    """The package that has it in Debian's own ROCm."""


class Repository(NamedTuple):
    """A place to get shared libraries from, such as a Linux distribution."""

    name: str
    packages: Mapping[str, tuple[str, ...]]
    """The libraries in each of its packages. A name that ends before `.so` stands for every version."""
    evidence: Evidence


class Vendor(NamedTuple):
    """Another vendor's GPU software, known by its libraries."""

    name: str
    libraries: tuple[str, ...]
    """The names of its libraries, up to `.so`."""
    evidence: Evidence
    optional_in: tuple[str, ...] = ()
    """Packages that have modules for it or are named after it, and work without it."""


class Gpu(NamedTuple):
    """A GPU target, under its names."""

    gfx: str
    evidence: Evidence
    products: tuple[str, ...] = ()
    pci_ids: tuple[str, ...] = ()
    generic: str | None = None
    integrated: bool = False
    sdk_family: str | None = None
    override: Release | None = None
    override_for: tuple[str, ...] = ()
    override_inferred_for: tuple[str, ...] = ()
    """Further families for the override, which nobody is known to have confirmed."""
    override_rocm: Span | None = None

    def has_override_for(self, family: str | None) -> bool:
        return family in (*self.override_for, *self.override_inferred_for)

    def is_override_confirmed_for(self, family: str | None) -> bool:
        return family in self.override_for and self.evidence.kind != "inferred"

    @property
    def passes_for(self) -> str | None:
        """The target that its override makes it pass for."""
        return gfx_named_by(self.override) if self.override else None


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
    """The directories whose rows follow a published plan of which release is built for which ROCm."""
    keeps_days: int | None = None
    device_extras: bool = False
    label: str = ""
    """How the label of its builds for a `{rocm}` begins. Only a source that has one is searched for unlisted builds."""
    channel: str = ""
    """The name of its directory for a `{rocm}`."""
    folder: str = ""
    """How a channel follows from a build's `{release}` and `{label}`, where each build has a directory of its own."""
    serves: str | None = None
    """The add-on that it is there for."""
    supplies: tuple[str, ...] = ()
    """The packages that this add-on pins, and that must come from the same directory."""
    torch_backend: bool | None = None
    """Whether uv's `--torch-backend` names one of its channels."""
    cpu_frameworks: bool = False
    """Whether its builds of the frameworks are for the CPU, where they would be taken to be for CUDA."""
    wrong_metadata: bool = False
    """Whether the metadata files beside its wheels may be those of another platform's."""
    is_for_platform: bool = True
    """Whether it has builds for the matrix's platform. If not, it is there only so that its URLs are recognised."""

    def for_other_platform(self) -> Source:
        return self._replace(is_for_platform=False, label="", channel="", folder="", serves=None, supplies=())

    @property
    def is_main(self) -> bool:
        return self.kind == "main"

    @property
    def is_charted(self) -> bool:
        """Whether its rows show how it names its directories and pairs its builds. They need not list every file."""
        return self.complete or self.build_plan is not None

    @property
    def publisher(self) -> str:
        """The first word of its id, which one publisher's sources share, such as its releases and its nightlies."""
        return self.id.partition("-")[0]

    @property
    def has_channels(self) -> bool:
        """Whether it has a directory for each ROCm, or for each release."""
        return "{channel}" in self.url

    @property
    def is_by_gpu_family(self) -> bool:
        return "{family}" in self.url

    @property
    def has_directories(self) -> bool:
        return "{" in self.url


class Image(NamedTuple):
    """Container images of which it is known what they have installed."""

    names: tuple[str, ...]
    """The images' names, without tags. A name with `*` stands for many."""
    evidence: Evidence
    frameworks: tuple[str, ...] = ()
    tag_is_rocm: bool = False
    """Whether its tags begin with the number of their ROCm, and not with `rocm`."""
    python: str | None = None
    """The Python of its distribution. The names of such a row have tags, and the row says nothing else."""


class Verdict(_Word):
    """What an add-on's own release comes to on an AMD GPU. Each but the first is the id of the rule that says so."""

    WORKS = "works"
    LIMITED = "works-with-limits"
    SOURCE = "source-build"
    CPU = "runs-on-cpu"
    CUDA_KERNELS = "cuda-kernels"
    """Its kernels are for CUDA, and the rest of it works."""
    CUDA_PART = "cuda-part"
    """It is for CUDA alone, and the libraries that require it mostly run without it."""
    CUDA_ONLY = "cuda-only"
    NAMESAKE = "namesake"
    """The main index's project of this name is a placeholder, or has nothing to do with it."""

    @property
    def is_cuda(self) -> bool:
        return self in (Verdict.CUDA_PART, Verdict.CUDA_ONLY)

    @property
    def is_a_fault(self) -> bool:
        return self not in (Verdict.WORKS, Verdict.LIMITED, Verdict.SOURCE)


class Ruling(NamedTuple):
    """A verdict on some releases of a package. A name with `*` stands for many."""

    name: str
    specifier: SpecifierSet
    verdict: Verdict


class Package(NamedTuple):
    """What holds for every release of a project. A name with `*` stands for many."""

    name: str
    evidence: Evidence
    role: str | None = None
    untagged: Runtime = Runtime.NEUTRAL
    hip: int | None = None
    listed: SpecifierSet | None = None
    newest: Version | None = None
    """The main index's newest release, which an audit takes an open requirement to mean."""
    binds_rocm: bool = False
    """Whether each release binds a library of the ROCm whose number it has."""
    conda: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()
    """What every release requires, as far as that bears on a verdict."""
    prefetch: tuple[str, ...] = ()
    """Other projects that it usually leads to. They are only fetched early."""
    sdist_requires: tuple[str, ...] = ()
    sdist_variables: Mapping[str, str] = {}
    rulings: tuple[Ruling, ...] = ()
    """Its entries in its role's `packages`. The first that matches a release counts."""


class Naming(NamedTuple):
    """What packages are called in conda and in imports. In the lists, a name with `*` stands for many."""

    id: str
    evidence: Evidence
    from_conda: Mapping[str, Requirement] = {}
    """What to ask an index for, by conda's name."""
    conda_channels: tuple[str, ...] = ()
    """The public channels, whose Python packages are taken to be the index's."""
    conda_cuda: tuple[str, ...] = ()
    """The conda packages that only give a framework its CUDA, or choose its build."""
    conda_libraries: tuple[str, ...] = ()
    """The conda packages that a wheel or a Python has no need of, since it brings its own."""
    conda_programs: tuple[str, ...] = ()
    """The conda packages that are no Python packages, and that a project may run."""
    imports: Mapping[str, tuple[str, ...]] = {}
    """The packages that provide each top-level module."""
    imports_in_turn: Mapping[str, str] = {}
    """The top-level module that each of these submodules imports, though its package does not require that."""


class Api(NamedTuple):
    """The names that only some releases of a package have, such as a function that was removed."""

    id: str
    package: str
    evidence: Evidence
    names: Mapping[SpecifierSet, tuple[str, ...]] = {}
    """Dotted names, by the releases that have them."""
    arguments: tuple[str, ...] = ()
    """The keyword arguments, as Python would write them, with which any call needs the package."""
    rule: str | None = None
    """The rule that tells of those arguments, or of a changed default."""
    keyword: str | None = None
    """The argument whose default has changed. The other releases then have the names too, and behave otherwise."""
    since: datetime.date | None = None
    """The day of the change. Code that is later knows of it."""


class Recipe(NamedTuple):
    """What a build from source is told. Every row that applies counts, and a later one overrules an earlier one."""

    id: str
    evidence: Evidence
    packages: tuple[str, ...] = ()
    """The packages that it is for. With none, it is for all."""
    framework: str | None = None
    """The family that the package has to be built against."""
    setup_imports: str | None = None
    """The module that a setup.py imports as it starts, if its `requires` are for any package whose setup.py does."""
    gfx: tuple[str, ...] = ()
    """The GPUs that it is for. It applies if they include all of the target's."""
    variables: Mapping[str, str] = {}
    """Templates, which may hold `{gfx}`, `{gfx_commas}` and `{root}`."""
    requires: tuple[Requirement, ...] = ()
    """Build requirements that the package needs and does not declare."""
    gpu_code: bool | None = None
    """Whether the build must compile GPU code. If no row says, `marks` tell."""
    marks: tuple[str, ...] = ()
    """Words that show, in a setup.py, that it compiles GPU code."""
    gpu_variables: Mapping[str, str] = {}
    """Variables that are set only for a build that is to compile GPU code."""
    setup_has: tuple[str, ...] = ()
    builds_against: Requirement | None = None
    """The releases of the framework against which a package compiles, if its setup.py has one of `setup_has`."""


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
    """The newest LLVM whose device bitcode it can read, if it compiles with ROCm's bitcode."""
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


class Port(NamedTuple):
    """A directory that has ROCm builds of an add-on. Its keys are a build's, and hold for every release there."""

    package: str
    source: str
    runtime: Runtime
    rocm: Span
    evidence: Evidence
    channel: str = ""
    built_for: Release | None = None
    python: Span | None = None
    gfx: tuple[str, ...] = ()
    enforces: tuple[str, ...] = ()
    """Requirements, in which `{minor}` is the second number of the release."""
    supplies: tuple[str, ...] = ()
    """Patterns for those of its dependencies that must come from the same directory."""

    def build(self, version: Version | None = None) -> Build:
        """Return a release that is there, or with no version, a build that stands for them all."""
        version = version or Version("0")
        enforces = tuple(text.replace("{minor}", str(version.minor)) for text in self.enforces)
        shared = {key: getattr(self, key) for key in self._fields if key in BuildRow._fields}
        row = BuildRow({self.package: version}, **shared)._replace(enforces={self.package: enforces})
        return Build(self.package, version, row)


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


class Indirect(_Word):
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
    adds_on_move: bool = False
    """Whether its first `unless` package is installed where the resolver has moved a package into `when`."""
    since: datetime.date | None = None
    """The day of the first release in `when`. For a project whose last commit is older, any such release is a move."""
    leave_out: bool = False
    """Whether the fix is to do without the package, so that the resolver changes no other to avoid the rule."""
    in_stacks: bool = False
    """Whether it holds even for a package that an add-on's makers chose, being about the file and the machine."""
    rocm: Span | None = None
    gfx: tuple[str, ...] = ()
    python: Span | None = None
    glibc: Span | None = None
    remedy: Mapping[str, str] = {}
    headers: tuple[str, ...] = ()
    """The ROCm headers that the package compiles with while it runs."""
    offers_command: bool = False
    """Whether its fix names a rocmpin command. `doctor` shows those before any that may need an administrator."""
    logs: tuple[tuple[str, ...], ...] = ()
    blames: tuple[str, ...] = ()
    """The add-ons that its lines of a log are about. No general rule explains those lines again."""
    harmless: bool = False
    """Whether its lines of a log only look like errors."""
    fallback: bool = False
    """Whether it explains a line of a log only if no other rule does."""
    causes: tuple[str, ...] = ()
    """The other rules whose faults lead to the same lines. `explain` looks for them in an environment."""
    example: Example | None = None
    is_for_platform: bool = True
    """Whether its `when` holds on the matrix's platform. Its id and its logs count on any."""

    def for_other_platform(self) -> Rule:
        return self._replace(is_for_platform=False)

    @property
    def subjects(self) -> list[str]:
        """The packages that it is about. A general rule has none."""
        return [*self.blames, *(condition.name for condition in self.when)]

    @property
    def conditions(self) -> list[Requirement]:
        """Everything that it says of a package."""
        return [*self.when, *self.beside, *self.unless, *filter(None, [self.needs])]


# What a framework is made of
# Code knows the kinds of part and of pairing, and the rows choose among them.


class Part(_Word):
    """What a role contributes. The first three belong to a family, an add-on may, and the rest do not."""

    CORE = "core"
    """A package that is in every set of its family, as jaxlib and torch are."""
    PLUGIN = "plugin"
    """A package that gives the GPU to a core that would otherwise run on the CPU."""
    COMPANION = "companion"
    """A package that is built along with the core, and installed only when something asks for it, as torchvision is."""
    EXTENSION = "extension"
    """An add-on. It is built on its own, and any of its releases that the rules allow will do."""
    TRITON = "triton"
    """Any of the distributions that install `triton/`."""
    SDK = "sdk"
    """ROCm itself, as pip packages."""
    CUDA = "cuda"
    """NVIDIA's libraries, which matter only because they give a CUDA build away."""

    @property
    def belongs_to_a_family(self) -> bool:
        return self in (Part.CORE, Part.PLUGIN, Part.COMPANION)

    @property
    def comes_with_the_set(self) -> bool:
        """Whether it is installed even if nothing asks for it."""
        return self in (Part.CORE, Part.PLUGIN)

    @property
    def is_exclusive(self) -> bool:
        """Whether an environment has room for only one distribution in the role."""
        return self not in (Part.SDK, Part.CUDA)


class PairedBy(_Word):
    """The ways in which two packages can have to agree. `rules/pairing.py` has a function for each."""

    SAME_RELEASE = "same-release"
    SAME_BUILD = "same-build"
    NOT_NEWER = "not-newer"
    METADATA = "metadata"
    LISTED = "listed"


class Pairing(NamedTuple):
    """A way in which a role's package must agree with that of another role."""

    partner: str
    """The other package's role."""
    by: PairedBy
    rule: str = "companion-skew"
    unless: str | None = None
    """A role that answers for this pairing when it is filled."""


class Role(NamedTuple):
    """A job in a set, which packages of several names may be able to do."""

    name: str
    part: Part
    evidence: Evidence
    family: str | None = None
    gpu_code: bool = False
    pairs: tuple[Pairing, ...] = ()
    fails_quietly: bool = False
    """Whether its family goes on with the CPU if this package's libraries do not load."""
    patches_alike: bool = False
    """Whether what is known of one patch release may be borrowed for another."""
    title: str = ""
    advice: str = ""
    """How to get an add-on on ROCm."""
    cuda_rule: str | None = None
    """The finding for an add-on's CUDA build, which says how grave that is and what to use instead."""
    flavour_of: str | None = None
    """The role of a framework that installs the same directory as this add-on."""
    packages: tuple[Ruling, ...] = ()
    """An add-on's packages with their verdicts. They need no rows of their own."""
    apart: bool = False
    """Whether its packages only share their advice, and so are no variants of each other."""
    upstream: tuple[str, ...] = ()
    """Where its makers publish besides the main index, as the starts of URLs without a scheme."""
    replaced_by: tuple[str, ...] = ()
    """The variants that are taken unasked in place of its CUDA build. The first that suits the target counts.

    For Triton, the one package that stands for all its names.
    """

    def is_upstream(self, url: str | None) -> bool:
        """Whether a URL is its makers' own, and so no fork's."""
        if not (url and self.upstream):
            return False
        # A repository is written as https://host/path, as ssh://git@host/path.git, and with @ before a revision.
        place = re.sub(r"^[^/]*//([^/]*@)?", "", url.lower())
        return any(re.match(rf"{re.escape(start.lower())}(\.git)?($|[/@#?])", place) for start in self.upstream)

    def partner_by(self, kind: PairedBy) -> str | None:
        """Return the name of the role that this one is paired with in this way."""
        for pairing in self.pairs:
            if pairing.by is kind:
                return pairing.partner
        return None


class Preference(_Word):
    """Which of the builds that fit a ROCm comes first."""

    NEAREST_ROCM = "nearest-rocm"
    NEWEST = "newest"


class ProbeScript(_Word):
    """The small kernels that `doctor --probe` can run. `host/probe.py` has the code of each.

    A row only chooses among them: a cloned project can name an overlay, which therefore must not hold code.
    """

    JAX = "jax"
    TORCH = "torch"
    TENSORFLOW = "tensorflow"


class Family(NamedTuple):
    """A framework, with the packages that are chosen together with it."""

    name: str
    title: str
    evidence: Evidence
    lead: str = ""
    """The package that people ask for and know a set by. It defaults to the family's name."""
    module: str = ""
    """What `doctor --probe` imports. It defaults to the family's name."""
    probe: ProbeScript | None = None
    """The kernel that `doctor --probe` runs. With None, it only imports `module`."""
    prefers: Preference = Preference.NEAREST_ROCM
    cuda_packages: tuple[str, ...] = ()
    cuda_libraries: tuple[str, ...] = ()
    """The sonames that only its CUDA builds have."""
    rocm_libraries: tuple[str, ...] = ()
    """The sonames that only its ROCm builds have."""
    cpu_rule: str = "cpu-build"
    cpu_settings: tuple[str, ...] = ()
    """The ways to tell it to run on the CPU, each as `VARIABLE=value`."""
    brings_triton: bool = False
    preloads_runtime: bool = False
    window_days: int | None = None
    """How long after its own release a library's may be and still be preferred. With None, the newest is."""
    outlives_days: int | None = None
    """How long after its pinned libraries it may have come out before that is a warning. With None, any time."""
    reach: int = 0
    """How many levels of such a library's dependencies are held back with it."""
    in_step_days: int | None = None
    """How old a library's minimum for a dependency may be, for that to be held back too. With None, any age."""
    keeps_current: tuple[Requirement, ...] = ()
    """Packages that are never held back. One with a minimum goes back for an old project, but no further."""
    roles: tuple[Role, ...] = ()
    """Its roles, the core first. They are filled in from the [[role]] rows."""

    def roles_of(self, *parts: Part) -> list[Role]:
        return [role for role in self.roles if role.part in parts]

    @property
    def has_plugins(self) -> bool:
        return any(role.part is Part.PLUGIN for role in self.roles)

    @property
    def gpu_roles(self) -> list[Role]:
        """The roles that can give it a GPU, the core's first."""
        return [role for role in self.roles if role.gpu_code and role.part.comes_with_the_set]

    @property
    def anchor_roles(self) -> list[Role]:
        """The roles that a set is built around, a plugin's first. Of a build in two halves, only the first counts."""
        second_halves = {role.partner_by(PairedBy.SAME_BUILD) for role in self.roles}
        anchors = [role for role in self.gpu_roles if role.name not in second_halves]
        return sorted(anchors, key=lambda role: role.part is not Part.PLUGIN)


class Sdk(NamedTuple):
    """How ROCm's pip packages are named and laid out."""

    package: str
    """The package that people ask for, which requires the others."""
    core: str
    """The package that holds the runtime. Its version is the ROCm release."""
    core_folder: str
    library_folders: str
    """A pattern for the directories beside `core_folder` that hold the other libraries."""
    kernel_prefixes: tuple[str, ...]
    """The prefixes that, followed by a GPU or a GPU family, name the package that holds the kernels for it."""
    evidence: Evidence
    discrete_suffix: str = ""
    """The ending of the name of a GPU family that leaves out the integrated GPUs."""
    device_wheel: str = ""
    """The package in which a multi-arch build of `{name}` keeps its own kernels for `{gfx}`."""
    devel_extra: str | None = None
    """The extra of `package` that brings what a build from source needs."""
    root_command: tuple[str, ...] | None = None
    """The command that unpacks what that extra brings, and prints the root of a whole ROCm."""


def other_half(name: str, own: Role, other: Role) -> str | None:
    """Return the name of the other half of a build: jax-rocm7-pjrt for jax-rocm7-plugin, and the reverse.

    Each half ends in the last word of its role. None if this name does not, and so implies no other.
    """
    stem, _, ending = name.rpartition("-")
    if ending != own.name.rpartition("-")[2]:
        return None
    return f"{stem}-{other.name.rpartition('-')[2]}"
