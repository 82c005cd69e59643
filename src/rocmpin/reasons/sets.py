"""Why an answer is not the matrix's best set as its rows give it."""

from __future__ import annotations

from typing import NamedTuple

from rocmpin.model import Distribution
from rocmpin.reasons.provenance import index_name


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
            fault = f"the matrix lists {self.listed}, but {index_name(self.address)} does not offer that for this target"
        else:
            fault = f"the matrix lists {self.listed}, but that requires another {self.anchor.name}"
        return f"taking {subject}, which fits {self.anchor} by its metadata; {fault}"

    @property
    def fix(self) -> str:
        return "nothing; an overlay given with --matrix can correct the row"
