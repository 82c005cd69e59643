"""A build has no code for the target's Python, C library or GPU, or its compiler refuses the GPU."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.model import Distribution, Reason
from rocmpin.releases import Release, Span
from rocmpin.wording import join_words, with_verb

_MOST_TAGS_NAMED = 4


class NoWheelAmong(NamedTuple):
    python: Release
    wheels: tuple[str, ...]

    def describe(self, subject: str) -> str:
        tags = sorted({wheel.removesuffix(".whl").split("-", 2)[-1] for wheel in self.wheels})
        only = join_words(tags[:_MOST_TAGS_NAMED])
        return f"{with_verb(subject, 'has')} no wheel for Python {self.python} on this platform, only {only}"


class NoWheelForPython(NamedTuple):
    python: Release
    offered: Span
    list_is_partial: bool

    def describe(self, subject: str) -> str:
        if self.list_is_partial:
            return f"no wheel of {subject} has been seen for Python {self.python}, only for {self.offered}"
        return f"there is no wheel of {subject} for Python {self.python}, only for {self.offered}"


class NeedsNewerGlibc(NamedTuple):
    needed: Release
    present: Release | None

    def describe(self, subject: str) -> str:
        target = f"the target machine has {self.present}" if self.present else "--glibc was not given"
        return f"{with_verb(subject, 'needs')} glibc {self.needed}, and {target}"


class NoGpuCode(NamedTuple):
    gfx: str
    built: tuple[str, ...]

    def describe(self, subject: str) -> str:
        others = f", only for {join_words(self.built)}" if self.built else ""
        return f"{with_verb(subject, 'has')} no code for {self.gfx}{others}"


class LikeBuildLacksGpuCode(NamedTuple):
    gfx: str
    like: Distribution

    def describe(self, subject: str) -> str:
        return f"there is probably no code for {self.gfx} in {subject}: {self.like}, from the same builder, has none"


class GpuCodeAddedLater(NamedTuple):
    gfx: str
    release: Distribution

    def describe(self, subject: str) -> str:
        return f"{subject} may have no code for {self.gfx}, which came only during the development of {self.release}"


class GpuCodeUnknown(NamedTuple):
    gfx: str

    def describe(self, subject: str) -> str:
        return f"it is not known whether there is code for {self.gfx} in {subject}"


class CompilerRefusesGpu(NamedTuple):
    gfx: str
    accepted: tuple[str, ...]
    like: Distribution | None
    """The build that the list was read from, if that is another one."""

    def describe(self, subject: str) -> str:
        if self.like:
            return f"the compiler in {subject} is taken to refuse {self.gfx}, as the one in {self.like} does"
        others = f", and takes only {join_words(self.accepted)}" if self.accepted else ""
        return f"the compiler in {subject} refuses {self.gfx}{others}"


class RunsWithOverride(NamedTuple):
    lack: Reason
    gfx: str
    override: Release
    passes_for: str
    is_confirmed: bool
    """Somebody has said that it works. Otherwise it is inferred from similar GPUs."""

    def describe(self, subject: str) -> str:
        # Which other GPUs would do no longer matters, and they would fill the line.
        lack = self.lack
        if isinstance(lack, NoGpuCode):
            lack = lack._replace(built=())
        elif isinstance(lack, CompilerRefusesGpu):
            lack = lack._replace(accepted=())
        if self.is_confirmed:
            return f"{lack.describe(subject)}, but this GPU is reported to run the code for {self.passes_for}"
        return f"{lack.describe(subject)}; this GPU may run the code for {self.passes_for}, but that is unconfirmed"

    @property
    def fix(self) -> str:
        return f"export HSA_OVERRIDE_GFX_VERSION={self.override} (`rocmpin run` sets it)"


class IndexForOtherGpus(NamedTuple):
    folder: str
    gfx: str
    own_folder: str

    def describe(self, subject: str) -> str:
        origin = f"{with_verb(subject, 'comes')} from the index for {self.folder}"
        return f"{origin}, and {self.gfx} needs the one for {self.own_folder}"


class GpuFamilyNotNamed(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"AMD keeps {subject} on a separate index for each GPU family, and --gfx does not pick one of them"

    @property
    def fix(self) -> str:
        return "pass --gfx with GPUs of one family"


class SdkMayLackGpu(NamedTuple):
    series: Release
    gfx: str

    def describe(self, subject: str) -> str:
        return f"the ROCm {self.series} SDK, used by {subject}, is not known to have a package for {self.gfx}"


class SdkKernelsForOtherGpus(NamedTuple):
    present: tuple[str, ...]
    gfx: str
    gpu_family: str
    sdk_package: str

    def describe(self, subject: str) -> str:
        return f"the SDK here has kernels for {join_words(self.present)}, and none for {self.gfx}"

    @property
    def fix(self) -> str:
        return f"install {self.sdk_package}[device-{self.gfx}], or take the SDK from the index for {self.gpu_family}"
