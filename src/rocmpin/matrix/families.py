"""The rows that say what a framework is made of. Code knows the kinds of part and of pairing; data chooses."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.matrix.rows import Evidence, Word


class Part(Word):
    """What a role contributes. The first three belong to a family, an extension may, and the rest do not."""

    CORE = "core"
    """In every set of its family, as jaxlib and torch are."""
    PLUGIN = "plugin"
    """Gives the GPU to a core that would otherwise run on the CPU."""
    COMPANION = "companion"
    """Built along with the core, and installed only when something asks for it, as torchvision is."""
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
        """It is installed whether or not anything asks for it."""
        return self in (Part.CORE, Part.PLUGIN)

    @property
    def is_exclusive(self) -> bool:
        """An environment has room for one distribution in the role."""
        return self not in (Part.SDK, Part.CUDA)


class PairedBy(Word):
    """The ways in which two packages can have to agree. `rules/pairing.py` has a function for each."""

    SAME_RELEASE = "same-release"
    SAME_BUILD = "same-build"
    NOT_NEWER = "not-newer"
    METADATA = "metadata"
    LISTED = "listed"


class Pairing(NamedTuple):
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
    patches_alike: bool = False
    """What is known of one patch release may be borrowed for another."""
    title: str = ""
    advice: str = ""
    """For an add-on, how to get it on ROCm."""
    cuda_rule: str | None = None
    """The finding for an add-on's CUDA build, which says how grave that is and what to use instead."""
    flavour_of: str | None = None
    """The role of a framework that installs the same folder as this add-on."""

    def partner_by(self, kind: PairedBy) -> str | None:
        for pairing in self.pairs:
            if pairing.by is kind:
                return pairing.partner
        return None


class Preference(Word):
    """Which of the builds that fit a ROCm comes first."""

    NEAREST_ROCM = "nearest-rocm"
    NEWEST = "newest"


class ProbeScript(Word):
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
    """With None, `doctor --probe` only imports `module`."""
    prefers: Preference = Preference.NEAREST_ROCM
    cuda_packages: tuple[str, ...] = ()
    cuda_libraries: tuple[str, ...] = ()
    """The sonames that only its CUDA builds have."""
    rocm_libraries: tuple[str, ...] = ()
    """The sonames that only its ROCm builds have."""
    cpu_rule: str = "cpu-build"
    brings_triton: bool = False
    preloads_runtime: bool = False
    window_days: int | None = None
    """What builds on it prefers releases from no later than this long after its own. With None, the newest."""
    reach: int = 0
    """How many levels of such a library's dependencies are held back with it."""
    in_step_days: int | None = None
    """A dependency is reached only if the library's minimum for it was no older than this. With None, all are."""
    keeps_current: tuple[str, ...] = ()
    """Packages that are never held back."""
    roles: tuple[Role, ...] = ()
    """Filled in from the [[role]] rows, the core first."""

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
    """The one that people ask for, which requires the others."""
    core: str
    """The one that holds the runtime. Its version is the ROCm release."""
    core_folder: str
    library_folders: str
    """A pattern for the folders beside `core_folder` that hold the other libraries."""
    kernel_prefixes: tuple[str, ...]
    """A package named by one of these and a GPU, or a family of GPUs, holds the kernels for it."""
    evidence: Evidence
    discrete_suffix: str = ""
    """A GPU family whose name ends so leaves out the integrated GPUs."""
    device_wheel: str = ""
    """The package in which a multi-arch build of `{name}` keeps its own kernels for `{gfx}`."""


def other_half(name: str, own: Role, other: Role) -> str | None:
    """The name of the other half of a build: jax-rocm7-pjrt for jax-rocm7-plugin, and the reverse.

    Each half ends in the last word of its role. None if this name does not, and so implies no other.
    """
    stem, _, ending = name.rpartition("-")
    if ending != own.name.rpartition("-")[2]:
        return None
    return f"{stem}-{other.name.rpartition('-')[2]}"
