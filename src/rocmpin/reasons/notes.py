"""Reasons that explain a result: why a set, a library or a CUDA package was not taken, and what was not judged."""

from __future__ import annotations

import datetime
from typing import NamedTuple

from packaging.version import Version

from rocmpin.model import Distribution, Finding, Reason, Requirement
from rocmpin.reasons.builds import index_name
from rocmpin.target import Release, Target
from rocmpin.text import counted, join_first, join_words

_MOST_NAMED = 3


# Why the best set was not taken as listed


class TakenFromIndex(NamedTuple):
    """The subject was paired with a set by its metadata, since the set's row does not give a build that fits."""

    anchor: Distribution
    url: str | None
    listed: Distribution | None
    """The build that the row names, if it names one."""
    is_absent: bool
    """Whether the index lacks that build. Otherwise its metadata asks for another release of the anchor."""

    def describe(self, subject: str) -> str:
        if self.listed is None:
            fault = "the matrix lists none for it"
        elif self.is_absent:
            fault = f"the matrix lists {self.listed}, but {index_name(self.url)} does not offer that for this target"
        else:
            fault = f"the matrix lists {self.listed}, but that requires another {self.anchor.name}"
        return f"taking {subject}, which fits {self.anchor} by its metadata; {fault}"

    @property
    def fix(self) -> str:
        return "nothing; an overlay given with --matrix can correct the row"


class SetSkipped(NamedTuple):
    """A better set than the one that was taken could not be had. Each is named by its anchor."""

    best: Distribution
    taken: Distribution
    cause: Reason

    def describe(self, subject: str) -> str:
        return f"taking {self.taken} instead of {self.best}: {self.cause.describe(str(self.best))}"

    @property
    def fix(self) -> str:
        pin = Requirement.pinning(self.best.name, self.best.version)
        return f"nothing; ask for {pin} to see what would have to change"


# Causes of a `SetSkipped`
# The subject of each is the anchor of the set that was skipped.


class RejectedByFinding(NamedTuple):
    """A finding against the set, from a rule, the index or a file's metadata."""

    finding: Finding

    def describe(self, subject: str) -> str:
        return self.finding.message


class RequiredBy(NamedTuple):
    """A requirement, with the package that has it."""

    requirement: Requirement
    parent: Distribution | None
    """The package that requires it, or None if the user asked for it."""

    def describe(self, subject: str) -> str:
        return f"{self.parent} requires {self.requirement}" if self.parent else f"you asked for {self.requirement}"


class DependencyConflicts(NamedTuple):
    own: RequiredBy
    other: RequiredBy

    def describe(self, subject: str) -> str:
        return f"{self.own.describe(subject)}, but {self.other.describe(subject)}"


class DependencyNotOffered(NamedTuple):
    own: RequiredBy
    url: str | None
    target: Target

    def describe(self, subject: str) -> str:
        return f"{self.own.describe(subject)}, which {index_name(self.url)} does not offer for {self.target}"


class NoCompanion(NamedTuple):
    name: str
    target: Target

    def describe(self, subject: str) -> str:
        return f"no {self.name} was found that goes with it on {self.target}"


class SharesRocm(NamedTuple):
    """Another framework in the request is on a different ROCm than the set."""

    other: Distribution
    rocm: Release

    def describe(self, subject: str) -> str:
        return f"the frameworks must share one ROCm, and {self.other} is on ROCm {self.rocm}"


class BundlesRuntimeOnWsl(NamedTuple):
    def describe(self, subject: str) -> str:
        return "the runtime that it bundles does not reach the GPU under WSL"


class ConflictsWithTheRest(NamedTuple):
    """No one package or rule is to blame."""

    def describe(self, subject: str) -> str:
        return "no choice of the other packages goes with it"


# Libraries that are held back


class HeldBack(NamedTuple):
    """Libraries were held back to releases from before the framework's cutoff."""

    releases: tuple[str, ...]
    framework_released: datetime.date

    def describe(self, subject: str) -> str:
        return (
            f"held back to {join_words(self.releases)}, since later releases often fail on {subject} "
            f"(from {self.framework_released}); --newest-libraries turns this off"
        )


_FOR_A_LATER_RELEASE = "for a later release of one package, give it a lower bound"


class OfTheProjectsTime(NamedTuple):
    """Packages were held back to releases from the time of the project's last commit."""

    releases: tuple[str, ...]
    last_commit: datetime.date
    cutoff: datetime.date

    @property
    def fix(self) -> str:
        return _FOR_A_LATER_RELEASE

    def describe(self, subject: str) -> str:
        return (
            f"held back to {join_first(self.releases)}, as of {self.cutoff}, since the project's code last changed "
            f"on {self.last_commit}; --newest-libraries turns this off"
        )


class OfThePinsTime(NamedTuple):
    """Packages were held back to the major versions that the project's pinned packages were made for."""

    releases: tuple[str, ...]

    @property
    def fix(self) -> str:
        return _FOR_A_LATER_RELEASE

    def describe(self, subject: str) -> str:
        return (
            f"held back to {join_first(self.releases)}, since the packages that the project pins are older than the "
            "next major version; --newest-libraries turns this off"
        )


class NotHeldBack(NamedTuple):
    """Libraries could not be held back, because of a fetch error."""

    names: tuple[str, ...]
    error: str

    @property
    def fix(self) -> str:
        return "once the index can be read, run it again with -P NAME for each of them"

    def describe(self, subject: str) -> str:
        return (
            f"{join_words(self.names)} may be too new for {subject}, and no older release could be read: {self.error}"
        )


class GoesWith(NamedTuple):
    """The subject was chosen by a bound in a library's extra, though nobody asked for that extra."""

    library: Distribution
    bound: Requirement

    def describe(self, subject: str) -> str:
        return f"taking {subject}, since {self.library} is made for {self.bound}"


# A framework that moves away from its earlier pin


class MovedWithFramework(NamedTuple):
    """Installed or locked libraries were chosen again, for the release that the subject has moved to."""

    names: tuple[str, ...]
    old: Version
    new: Version

    def describe(self, subject: str) -> str:
        return f"moving {join_words(self.names)} along with {subject}, which goes from {self.old} to {self.new}"

    @property
    def fix(self) -> str:
        return "nothing; to keep a library where it is, pin it"


class NotMoved(NamedTuple):
    """Installed or locked libraries may fail on the release that the subject has moved to, and could not follow it."""

    names: tuple[str, ...]
    old: Version
    new: Version

    def describe(self, subject: str) -> str:
        return (
            f"{subject} goes from {self.old} to {self.new}, where {join_words(self.names)} may fail, "
            "and no other release could be taken"
        )

    @property
    def fix(self) -> str:
        return f"run `rocmpin install --upgrade {' '.join(self.names)}`, or make the lock again with --upgrade"


class AddedForMove(NamedTuple):
    """A package was added, which the subject needs in the release that it was moved to."""

    added: Distribution
    why: str

    def describe(self, subject: str) -> str:
        return f"adding {self.added} for {subject}: {self.why}"

    @property
    def fix(self) -> str:
        return f"nothing; --without {self.added.name} leaves it out"


class FromBeforeAChange(NamedTuple):
    """The subject was taken for an old project, instead of a release that needs more than the project asks for."""

    instead_of: Distribution
    why: str

    def describe(self, subject: str) -> str:
        return (
            f"taking {subject}, since the project is older than {self.instead_of}: {self.why}; "
            "--newest-libraries turns this off"
        )


# Libraries that are pinned to old releases


class SteeredBack(NamedTuple):
    """The subject was taken instead of a later framework, for the sake of old libraries."""

    instead_of: Version
    libraries: tuple[str, ...]

    def describe(self, subject: str) -> str:
        return (
            f"taking {subject} instead of {self.instead_of}, to be nearer in age to {join_words(self.libraries)}; "
            "--newest-libraries turns this off"
        )

    @property
    def fix(self) -> str:
        return "nothing; for a later framework, give it a lower bound"


class TooOldForFramework(NamedTuple):
    """Pinned libraries are far older than the subject, which is the framework that was taken."""

    libraries: tuple[str, ...]
    days: int
    """The days from the latest version that the request names to the framework's release."""

    def describe(self, subject: str) -> str:
        return f"{join_words(self.libraries)} may fail on {subject}, which came out at least {self.days} days later"


# Requests that were written for NVIDIA


class TakenForRocm(NamedTuple):
    """Requirements for CUDA builds were replaced with ROCm's, or left out."""

    spellings: tuple[str, ...]
    left_out: tuple[str, ...]

    def describe(self, subject: str) -> str:
        clauses = [f"taking the ROCm build for {join_words(self.spellings)}"] if self.spellings else []
        if self.left_out:
            clauses.append(f"leaving out {_some_of(self.left_out)}, which only the CUDA build needs")
        return "; ".join(clauses)


class CudaExtrasLeftOut(NamedTuple):
    extras: tuple[str, ...]

    def describe(self, subject: str) -> str:
        return f"taking {subject} without {join_words(self.extras)}, which only an NVIDIA GPU needs"


class NeedsCudaLibraries(NamedTuple):
    libraries: tuple[str, ...]

    def describe(self, subject: str) -> str:
        return f"{subject} requires {_some_of(self.libraries)}, which an AMD GPU cannot use"


class BelowMinimum(NamedTuple):
    """An override gives a package an older dependency than it requires."""

    asker: str
    requirement: Requirement
    given: Version

    def describe(self, subject: str) -> str:
        name = self.requirement.name
        return f"{subject} requires {name}{self.requirement.specifier}, but an override gives it {name} {self.given}"


def _some_of(names: tuple[str, ...]) -> str:
    if len(names) <= _MOST_NAMED:
        return join_words(names)
    return f"{names[0]} and {len(names) - 1} other CUDA libraries"


# Changes to an environment


class ReplacesCondaPackage(NamedTuple):
    """The install would replace or remove a package that conda installed."""

    successor: str | None

    def describe(self, subject: str) -> str:
        return f"conda installed {subject}, and this install {_fate(self.successor)}"


class ReplacesEditable(NamedTuple):
    checkout: str
    successor: str | None

    def describe(self, subject: str) -> str:
        return f"{subject} is an editable install of {self.checkout}, and this install {_fate(self.successor)}"


class CannotRepair(NamedTuple):
    """An installed package has lost files, and there is nowhere to get them from."""

    lost: int
    example: str

    def describe(self, subject: str) -> str:
        files = f"{counted(self.lost, 'file')}, such as {self.example}"
        return f"{subject} has lost {files}, and what it was installed from cannot be found"

    @property
    def fix(self) -> str:
        return "name its wheel or its directory in the request, or take an index's build with --reinstall-package NAME"


def _fate(successor: str | None) -> str:
    return f"replaces it with {successor}" if successor else "removes it"


# Why a lock fails `lock --check`


class LockMissing(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject} does not exist"


class LockOutdated(NamedTuple):
    changed_pins: int

    def describe(self, subject: str) -> str:
        if self.changed_pins:
            return f"{subject} is out of date: {counted(self.changed_pins, 'package')} would change"
        return f"{subject} is out of date: its versions would stay, but its header, a source or a hash would change"


# Settings that change the answer of a file's own tool, and that rocmpin does not follow


class SettingIgnored(NamedTuple):
    """The file has a setting that rocmpin ignores."""

    setting: str

    def describe(self, subject: str) -> str:
        return f"rocmpin ignores the setting {self.setting}, so the file's own tool may choose other versions"


class LegacyVersion(NamedTuple):
    """A requirement has a version that pip took until 24.1."""

    written: str
    taken: str

    def describe(self, subject: str) -> str:
        return f"pip 24.1 and later refuse {self.written}; it is read as {self.taken}"

    @property
    def fix(self) -> str:
        return f"write {self.taken}"


class OnlyForUvPip(NamedTuple):
    setting: str

    def describe(self, subject: str) -> str:
        return f"{self.setting} applies only to `uv pip`; it is ignored here, as by `uv lock` and `uv sync`"


class OnlyLastAlternative(NamedTuple):
    """A version constraint has alternatives, of which only the last is tried."""

    name: str
    versions: str

    def describe(self, subject: str) -> str:
        return f"of the alternatives in {self.name} = {self.versions!r}, only the last is tried"


class ForOtherPython(NamedTuple):
    required: str
    python: Release

    def describe(self, subject: str) -> str:
        return f"the project requires Python {self.required}, and this is for Python {self.python}"


class TiedToOtherHardware(NamedTuple):
    """The file ties a package to an index that has no ROCm build of it."""

    name: str
    url: str

    def describe(self, subject: str) -> str:
        return f"{self.name} is tied to {index_name(self.url)}, which is ignored as it has no ROCm build of it"


# What an audit cannot judge


class NamesNoPackage(NamedTuple):
    url: str
    looks_like: str | None

    def describe(self, subject: str) -> str:
        hint = f"; it may be {self.looks_like}" if self.looks_like else ""
        return f"{self.url} does not say which package it holds, so it was not judged{hint}"


class ForWindows(NamedTuple):
    def describe(self, subject: str) -> str:
        return f"{subject}: built for Windows, and the target is Linux"


class UnresolvedWords(NamedTuple):
    """A script's command has words whose values are known only when it runs."""

    words: tuple[str, ...]

    def describe(self, subject: str) -> str:
        shown = [word if len(word) <= 80 else f"{word[:77]}..." for word in self.words[:3]]
        them = "it" if len(shown) == 1 else "them"
        return f"rocmpin cannot tell what {join_words(shown)} will be when this runs, so it did not judge {them}"


class MayBeInstalled(NamedTuple):
    """A script relies on its image or an earlier step for a ROCm build."""

    name: str

    def describe(self, subject: str) -> str:
        return f"this asks for no ROCm build of {self.name}, so it works only if the image or an earlier step has one"


class ReplacesProvided(NamedTuple):
    """A script replaces the build that its image or an earlier step provides."""

    fault: str
    provider: str
    is_certain: bool

    def describe(self, subject: str) -> str:
        unless = "" if self.is_certain else ", unless that is this very release"
        return f"{self.fault}; this replaces the {subject} that {self.provider} comes with{unless}"
