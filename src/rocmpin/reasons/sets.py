"""Why an answer is not the matrix's best set as its rows give it."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.model import Distribution, Finding, Reason, Requirement
from rocmpin.reasons.provenance import index_name
from rocmpin.releases import Release
from rocmpin.target import Target


class TakenFromIndex(NamedTuple):
    """The subject was paired with a set by its metadata, since the set's row does not give a build that fits."""

    anchor: Distribution
    address: str | None
    listed: Distribution | None
    """The build that the row names, if it names one."""
    is_absent: bool
    """Whether the index lacks that build. If not, its metadata asks for another release of the anchor."""

    def describe(self, subject: str) -> str:
        if self.listed is None:
            fault = "the matrix lists none for it"
        elif self.is_absent:
            fault = (
                f"the matrix lists {self.listed}, but {index_name(self.address)} does not offer that for this target"
            )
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


# The causes. The subject of each is the anchor of the set that was skipped.


class Found(NamedTuple):
    """A rule, the index or a file's metadata holds this against the set."""

    finding: Finding

    def describe(self, subject: str) -> str:
        return self.finding.message


class RequiredBy(NamedTuple):
    requirement: Requirement
    parent: Distribution | None
    """None if the user asked for it."""

    def describe(self, subject: str) -> str:
        return f"{self.parent} requires {self.requirement}" if self.parent else f"you asked for {self.requirement}"


class DependencyConflicts(NamedTuple):
    own: RequiredBy
    other: RequiredBy

    def describe(self, subject: str) -> str:
        return f"{self.own.describe(subject)}, but {self.other.describe(subject)}"


class DependencyNotOffered(NamedTuple):
    own: RequiredBy
    address: str | None
    target: Target

    def describe(self, subject: str) -> str:
        return f"{self.own.describe(subject)}, which {index_name(self.address)} does not offer for {self.target}"


class NoCompanion(NamedTuple):
    name: str
    target: Target

    def describe(self, subject: str) -> str:
        return f"no {self.name} was found that goes with it on {self.target}"


class SharesRocm(NamedTuple):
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
