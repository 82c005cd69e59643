"""Every edit that would put the replacements into a requirements file. `fix` then drops those it can do without."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from rocmpin.audit.bounds import Bound, bounds_after
from rocmpin.audit.edits import Delete, Edit, InsertBelow, Rewrite
from rocmpin.audit.index_options import edit_to_reach
from rocmpin.audit.judge import Audit
from rocmpin.audit.replacement import Replacement, family_of
from rocmpin.files import TextFile
from rocmpin.matrix import Family, Matrix, PairedBy, Part, profile_of
from rocmpin.model import Distribution, Location, Requirement

# These extras choose a back end, which the pins now do.
_CUDA_EXTRA = "cuda"
_BACK_END_EXTRAS = ("rocm", _CUDA_EXTRA, "cpu")


class _Line(NamedTuple):
    requirement: Requirement
    place: Location
    is_constraint: bool


def propose_edits(matrix: Matrix, file: TextFile, audit: Audit, replacements: Sequence[Replacement]) -> list[Edit]:
    proposal = _Proposal(matrix, file, audit)
    for replacement in replacements:
        proposal.put_in_set(replacement)
    proposal.put_in_bounds(bounds_after(matrix, audit, replacements))
    return proposal.edits


class _Proposal:
    def __init__(self, matrix: Matrix, file: TextFile, audit: Audit) -> None:
        self._matrix, self._file, self._dists = matrix, file, audit.dists
        self._document, self._target = audit.document, audit.document.target
        self._lines = [
            *self._lines_of(self._document.requirements, is_constraint=False),
            *self._lines_of(self._document.constraints, is_constraint=True),
        ]
        self._last_pin: Location | None = None
        self.edits: list[Edit] = []

    def _lines_of(self, requirements: Iterable[Requirement], *, is_constraint: bool) -> list[_Line]:
        applying = [requirement for requirement in requirements if requirement.applies(self._target)]
        return [_Line(one, one.location, is_constraint) for one in applying if one.location]

    def put_in_set(self, replacement: Replacement) -> None:
        """Pin each member on the line that has its role, or on a new one, and delete the family's other lines."""
        lines = [line for line in self._lines if self._goes_with(replacement, line.requirement.name)]
        places = [line.place for line in lines if not line.is_constraint]
        if not places:
            return
        marker = _first_marker(lines)
        for slot, member in replacement.members.items():
            own = self._lines_for(slot, member, lines)
            lines = [line for line in lines if line not in own]
            if own:
                self._repin(own, member)
            else:
                essential = self._would_drift(replacement.family, slot)
                self._add_pin(InsertBelow(places[-1], self._pin(member) + marker, essential=essential))
        self._delete(lines)
        self._reach_indexes(replacement.members.values(), places[0])

    def _goes_with(self, replacement: Replacement, name: str) -> bool:
        """A CUDA plugin is replaced along with its family. NVIDIA's libraries stay, as others may need them."""
        family = replacement.family
        if self._matrix.is_add_on(name):
            return self._matrix.slot(name) in replacement.members
        if family.has_plugins and self._matrix.part(name) is Part.CUDA:
            return any(fnmatchcase(name, pattern) for pattern in family.cuda_packages)
        return family_of(self._matrix, name) is family

    def _lines_for(self, slot: str, member: Distribution, lines: Sequence[_Line]) -> list[_Line]:
        """All that name the member, or else the first that has its role under another name."""
        named = [line for line in lines if line.requirement.name == member.name]
        in_role = [line for line in lines if self._matrix.slot(line.requirement.name) == slot]
        return named or in_role[:1]

    def _repin(self, lines: Iterable[_Line], member: Distribution) -> None:
        for line in lines:
            extras = line.requirement.extras
            kept = [extra for extra in extras if not extra.startswith(_BACK_END_EXTRAS)]
            # Beside a ROCm plugin a CUDA extra is no fault, but it would still bring gigabytes of CUDA.
            brings_cuda = any(extra.startswith(_CUDA_EXTRA) for extra in extras)
            self._add_pin(Rewrite(line.place, self._pin(member, kept), essential=brings_cuda))

    def _add_pin(self, edit: Edit) -> None:
        self.edits.append(edit)
        self._last_pin = edit.place

    def _pin(self, member: Distribution, extras: Sequence[str] = ()) -> str:
        """By its version, or by its address if its source has no index."""
        name = f"{member.name}[{','.join(sorted(extras))}]" if extras else member.name
        build = profile_of(self._matrix, member).build
        url = self._matrix.fixed_address(build, self._target.python) if build else None
        return f"{name} @ {url}" if url else f"{name}=={member.version}"

    def _would_drift(self, family: Family, slot: str) -> bool:
        """No plugin's metadata holds the core that it must match, so a later one would come in under it."""
        if all(plugin.partner_by(PairedBy.SAME_RELEASE) != slot for plugin in family.roles_of(Part.PLUGIN)):
            return False
        core = self._matrix.usual_package(self._matrix.roles[slot])
        return all(dist.name != core for dist in self._dists)

    def _delete(self, lines: Iterable[_Line]) -> None:
        """A constraint may stay, since it installs nothing."""
        self.edits += [Delete(line.place) for line in lines if not line.is_constraint]

    def _reach_indexes(self, members: Iterable[Distribution], first_use: Location) -> None:
        # A file that had labelled pins and no index gets its index some other way, and may go on doing so.
        essential = not any(one.pin and one.pin.local for one in self._document.requirements)
        for index in _indexes_of_labelled(members):
            if edit := edit_to_reach(self._matrix, self._file, index, first_use, essential=essential):
                self.edits.append(edit)

    def put_in_bounds(self, bounds: Iterable[Bound]) -> None:
        """Narrow the line that asks for each package, or add one below the pins."""
        rewritten: dict[Location, Edit] = {}
        inserted: list[Edit] = []
        for bound in bounds:
            if line := self._line_to_bound(bound.requirement):
                text = str(replace(line.requirement, specifier=bound.requirement.specifier, url=None))
                rewritten[line.place] = Rewrite(line.place, text)
            elif self._last_pin and bound.wants_a_line:
                inserted.append(InsertBelow(self._last_pin, str(bound.requirement), essential=True))
        self.edits += [*self._on_free_lines(rewritten.values()), *inserted]

    def _line_to_bound(self, bound: Requirement) -> _Line | None:
        """The last to ask for the package. A framework's version is for its set to decide."""
        slot = self._matrix.slot(bound.name)
        for line in reversed(self._lines):
            if not line.is_constraint and self._matrix.slot(line.requirement.name) == slot:
                name = line.requirement.name
                return None if self._matrix.family(name) and self._matrix.dictates(name) else line
        return None

    def _on_free_lines(self, edits: Iterable[Edit]) -> list[Edit]:
        """A line that a set has claimed keeps the set's pin."""
        taken = {edit.place for edit in self.edits if isinstance(edit, Rewrite | Delete)}
        return [edit for edit in edits if edit.place not in taken]


def _first_marker(lines: Iterable[_Line]) -> str:
    """A new line is for the same platforms as the family's others."""
    for line in lines:
        if line.requirement.marker:
            return f" ; {line.requirement.marker}"
    return ""


def _indexes_of_labelled(members: Iterable[Distribution]) -> list[str]:
    """Only a labelled pin is sure to be taken from its own index when the main one is pooled with it."""
    labelled = [member for member in members if member.version and member.version.local]
    return list(dict.fromkeys(member.index for member in labelled if member.index))
