"""A framework is not there whole, or not as a ROCm build."""

from __future__ import annotations

from typing import NamedTuple

from packaging.version import Version

from rocmpin.wording import join_words


class MembersMissing(NamedTuple):
    names: tuple[str, ...]
    version: Version | None

    def describe(self, subject: str) -> str:
        return f"{subject} cannot work without {join_words(self.names)}"

    @property
    def fix(self) -> str:
        pin = f"=={self.version.base_version}" if self.version else ""
        return f"add {join_words(name + pin for name in self.names)}"


class CpuIsMeant(NamedTuple):
    asked_by: tuple[str, ...]

    def describe(self, subject: str) -> str:
        why = f"only {join_words(self.asked_by)} asks for it" if self.asked_by else "as asked"
        return f"{subject} runs on the CPU; {why}"


class MayHoldGpuCode(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject} has no plugin beside it, and it is not known whether this build holds the ROCm code itself"


class FallsBackToCpu(NamedTuple):
    set_up_for_cuda: bool

    def describe(self, subject: str) -> str:
        why = "is set up for CUDA" if self.set_up_for_cuda else "has no ROCm plugin beside it"
        return f"{subject} {why}, so it runs on the CPU"


class ExtraMissing(NamedTuple):
    extra: str

    def describe(self, subject: str) -> str:
        return f"{subject} has no extra {self.extra!r}: pip warns, installs no plugin for it, and exits with 0"


class CudaBuild(NamedTuple):
    outranks_rocm_index: bool

    def describe(self, subject: str) -> str:
        why = ", which outranks the ROCm index's" if self.outranks_rocm_index else ""
        return f"{subject}: a CUDA build{why}"


class CpuBuild(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject}: a build with no ROCm support"


class ComesWithCudaLibrary(NamedTuple):
    library: str

    def describe(self, subject: str) -> str:
        return f"{subject} comes with {self.library}, so it is a CUDA build"


class NoTriton(NamedTuple):
    module: str

    def describe(self, subject: str) -> str:
        return f"{subject} has no Triton beside it, so {self.module}.compile cannot make GPU kernels"


class SdkAbsent(NamedTuple):
    package: str

    def describe(self, subject: str) -> str:
        return f"{subject} takes its libraries from the {self.package} package, which is absent"


class SdkKernelsAbsent(NamedTuple):
    framework: str
    extra: str

    def describe(self, subject: str) -> str:
        return f"{subject} has no GPU's package of the SDK beside it: it imports, and its kernels fail"

    @property
    def fix(self) -> str:
        return f"ask for {self.framework}[{self.extra}]"


class DeviceWheelAbsent(NamedTuple):
    framework: str
    wheel: str
    extra: str

    def describe(self, subject: str) -> str:
        return f"{subject} keeps its kernels in {self.wheel}, which is absent: it lists the GPU, and nothing launches"

    @property
    def fix(self) -> str:
        return f"ask for {self.framework}[{self.extra}]"
