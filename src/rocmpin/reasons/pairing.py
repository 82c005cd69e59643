"""Reasons that concern several packages: a mismatched pair, an incomplete framework, or an add-on."""

from __future__ import annotations

from typing import NamedTuple

from packaging.version import Version

from rocmpin.model import Distribution, Requirement
from rocmpin.target import Release
from rocmpin.text import join_words, with_verb

# Packages that do not belong together


class SameDevice(NamedTuple):
    rivals: tuple[Distribution, ...]

    def describe(self, subject: str) -> str:
        return f"{subject} and {join_words(self.rivals)} register the same device, and only one of them can"


class SameDirectory(NamedTuple):
    rivals: tuple[Distribution, ...]
    directory: str

    def describe(self, subject: str) -> str:
        rivals = join_words(self.rivals)
        return f"{subject} and {rivals} install the same directory, {self.directory}/, and overwrite each other"


class RequirementUnmet(NamedTuple):
    requirement: Requirement
    partner: Distribution

    def describe(self, subject: str) -> str:
        return f"{with_verb(subject, 'requires')} {self.requirement}, not {self.partner}"


class PinContradicts(NamedTuple):
    """A file pins a version that another of its packages does not allow."""

    parent: Distribution
    requirement: Requirement

    def describe(self, subject: str) -> str:
        wanted = f"{self.requirement.name}{self.requirement.specifier}"
        return f"{self.parent} requires {wanted}, not {subject}, so no resolver can install this file"


class PartnerNewer(NamedTuple):
    partner: Distribution

    def describe(self, subject: str) -> str:
        return f"{subject} refuses to start with the newer {self.partner}"


class PartnerOlder(NamedTuple):
    partner: Distribution

    def describe(self, subject: str) -> str:
        return f"it is not known whether {subject} accepts the older {self.partner}"


class BuiltForOtherRelease(NamedTuple):
    built_for: str
    """The partner's role and release."""
    partner: Distribution

    def describe(self, subject: str) -> str:
        brought = f" (which {join_words(self.partner.via)} would bring)" if self.partner.implied else ""
        return f"{with_verb(subject, 'was')} built for {self.built_for}, not for {self.partner}{brought}"


class UnmatchedHalves(NamedTuple):
    """The two halves of a plugin differ in name or in release."""

    partner: Distribution

    def describe(self, subject: str) -> str:
        return f"{subject} and {self.partner} belong to different plugins"


class DifferentBuilds(NamedTuple):
    partner: Distribution

    def describe(self, subject: str) -> str:
        return f"{subject} and {self.partner} come from different builds"


class GoesWithOtherRelease(NamedTuple):
    requirement: Requirement
    partner: Distribution

    def describe(self, subject: str) -> str:
        return f"{with_verb(subject, 'goes')} with {self.requirement}, not with {self.partner}"


class PairNotListed(NamedTuple):
    partner: Distribution

    def describe(self, subject: str) -> str:
        return f"{with_verb(subject, 'is')} not known to work with {self.partner}"


class BuiltForDifferentRocms(NamedTuple):
    own: Release
    partner: Distribution
    partners: Release

    def describe(self, subject: str) -> str:
        return f"{with_verb(subject, 'was')} built for ROCm {self.own}, and {self.partner} for {self.partners}"


class OtherTriton(NamedTuple):
    """The Triton is not of the series that the framework was built for."""

    framework: Distribution
    own: Requirement
    borrowed_from: str | None = None

    def describe(self, subject: str) -> str:
        release = self.own.pin.base_version if self.own.pin else self.own.specifier
        if self.borrowed_from:
            return f"{self.framework} probably needs Triton {release}, as {self.borrowed_from} does, not {subject}"
        return f"{self.framework} was built for Triton {release}, not {subject}"


class TritonForOtherHip(NamedTuple):
    framework: Distribution

    def describe(self, subject: str) -> str:
        return f"{subject} was built for another HIP than {self.framework}"


class KnownFault(NamedTuple):
    """A fault that a row of the matrix describes, in the row's own words."""

    summary: str

    def describe(self, subject: str) -> str:
        return f"{subject}: {self.summary}"


class BoundBroken(NamedTuple):
    """The subject is outside the bound that a rule's `needs` sets on behalf of another package."""

    dependent: Distribution
    bound: Requirement
    summary: str
    is_open: bool = False
    """Whether the subject has no one version, and its range reaches both inside and outside the bound."""

    def describe(self, subject: str) -> str:
        if self.is_open:
            fault = f"needs {self.bound}, but nothing keeps {self.bound.name} in that range"
        elif all(clause.operator == "!=" for clause in self.bound.specifier):
            fault = f"does not work with {subject}"
        else:
            fault = f"needs {self.bound}, not {subject}"
        return f"{self.dependent} {fault}: {self.summary}"


# A framework that is incomplete, or is not a ROCm build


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
    """A framework runs on the CPU, and that seems to be intended."""

    asked_by: tuple[str, ...]

    def describe(self, subject: str) -> str:
        why = f"since only {with_verb(join_words(self.asked_by), 'asks')} for it" if self.asked_by else "as asked"
        return f"{subject} runs on the CPU, {why}"


class MayHoldGpuCode(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject} has no plugin beside it, and it is not known whether this build holds the ROCm code itself"


class FallsBackToCpu(NamedTuple):
    """A framework has no ROCm plugin, and silently runs on the CPU."""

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
        why = ", and pip prefers that to what the ROCm index has" if self.outranks_rocm_index else ""
        return f"{with_verb(subject, 'is')} built for CUDA{why}"


class CpuBuild(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{with_verb(subject, 'has')} no ROCm support"


class ComesWithCudaLibrary(NamedTuple):
    library: str

    def describe(self, subject: str) -> str:
        return f"{with_verb(subject, 'comes')} with {self.library}, which only a CUDA build needs"


class NoTriton(NamedTuple):
    module: str

    def describe(self, subject: str) -> str:
        return f"{subject} has no Triton beside it, so {self.module}.compile cannot make GPU kernels"


class SdkAbsent(NamedTuple):
    package: str

    def describe(self, subject: str) -> str:
        return f"{with_verb(subject, 'needs')} the ROCm libraries in the {self.package} package, which is missing"


class SdkKernelsAbsent(NamedTuple):
    framework: str
    extra: str

    def describe(self, subject: str) -> str:
        return f"{subject} was given the ROCm SDK without the package for any GPU, so it imports but cannot run on one"

    @property
    def fix(self) -> str:
        return f"ask for {self.framework}[{self.extra}]"


class DeviceWheelAbsent(NamedTuple):
    framework: str
    wheel: str
    extra: str

    def describe(self, subject: str) -> str:
        return f"{subject} keeps its kernels in {self.wheel}, which is missing, so it sees the GPU but cannot run on it"

    @property
    def fix(self) -> str:
        return f"ask for {self.framework}[{self.extra}]"


# Add-ons


class BindsNewerRocm(NamedTuple):
    name: str
    bound: Release
    rocm: Release

    def describe(self, subject: str) -> str:
        return f"{subject} was written for ROCm {self.bound}, and calls functions that ROCm {self.rocm} may lack"

    @property
    def cap(self) -> Requirement:
        """The requirement that keeps the binding at or below the ROCm's series."""
        major, minor = self.rocm.series
        return Requirement.parse(f"{self.name}<{major}.{minor + 1}")

    @property
    def fix(self) -> str:
        return f"use {self.cap}, or leave it out"


class BindsOlderRocm(NamedTuple):
    bound: Release
    rocm: Release

    def describe(self, subject: str) -> str:
        return f"{subject} was written for ROCm {self.bound}, and may not work with ROCm {self.rocm}"


class RunsOnCpu(NamedTuple):
    """A CUDA build that is no fault, though whoever asked for it may have wanted the GPU."""

    summary: str

    def describe(self, subject: str) -> str:
        return f"{subject}: {self.summary}"


class HoldsBack(NamedTuple):
    """An add-on does not work with the best set, so a lesser one was taken."""

    best: Distribution
    taken: Distribution

    def describe(self, subject: str) -> str:
        return f"taking {self.taken} instead of {self.best}, which does not work with {subject}"


class StandsIn(NamedTuple):
    """A variant of an add-on was taken in the place of the names that were asked for."""

    names: tuple[str, ...]

    def describe(self, subject: str) -> str:
        return f"{subject} stands in for {join_words(self.names)}"


class Ruled(NamedTuple):
    """A verdict of the matrix on an add-on, with the advice of its role."""

    summary: str
    fix: str
    required_by: tuple[str, ...] = ()

    def describe(self, subject: str) -> str:
        parents = f" (for {join_words(self.required_by)})" if self.required_by else ""
        return f"{subject}{parents}: {self.summary}"


class NotTheMakersOwn(NamedTuple):
    """An add-on whose own release has a fault comes from somewhere else, and so may be a port."""

    fix: str

    def describe(self, subject: str) -> str:
        return f"{subject} may be a port to ROCm, but nothing shows that it is"


class LooksLikeCuda(NamedTuple):
    """A package that the matrix lacks has CUDA in its name or its version."""

    where: str

    def describe(self, subject: str) -> str:
        return f"{subject}: probably for NVIDIA GPUs only, going by the {self.where}"


class Replaced(NamedTuple):
    """A variant of an add-on was taken, unasked, in place of its CUDA build."""

    names: tuple[str, ...]
    is_for_the_cpu: bool

    def describe(self, subject: str) -> str:
        loss = "; it runs on the CPU only" if self.is_for_the_cpu else ""
        return f"taking {subject} in place of {join_words(self.names)}{loss}"


class TakenFromPort(NamedTuple):
    """An add-on comes from a directory of ROCm builds that the user did not name."""

    url: str

    def describe(self, subject: str) -> str:
        return f"taking the ROCm build of {subject} from {self.url}"
