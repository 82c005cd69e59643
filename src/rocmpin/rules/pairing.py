"""Checks that packages belong together: the members of a family, and a framework and its Triton.

Each role's row says which kind of pairing applies to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from packaging.version import Version

from rocmpin.matrix import Evidence, Family, Matrix, PairedBy, Pairing, Part, Profile, Role, Runtime, public
from rocmpin.matrix.profile import names_back_end
from rocmpin.model import Reason, Requirement, Severity, Waivers
from rocmpin.reasons import pairing as reasons
from rocmpin.reasons.builds import CarriesOtherHip
from rocmpin.reasons.pairing import NoTriton, OtherTriton, TritonForOtherHip
from rocmpin.rules.addons import is_cuda_add_on
from rocmpin.rules.findings import Environment, Violation


def check_rivals(environment: Environment) -> Iterator[Violation]:
    """Check that no two distributions share a slot. Two Tritons, for one, overwrite or shut out each other."""
    by_slot: dict[str, dict[str, Profile]] = {}
    for profile in environment.with_a_role:
        by_slot.setdefault(environment.matrix.slot(profile.name), {})[profile.name] = profile
    for slot, role in environment.matrix.roles.items():
        if len(rivals := by_slot.get(slot, {})) > 1:
            yield _report_rivals(role, *sorted(rivals.values(), key=lambda profile: profile.dist.implied))


def _report_rivals(role: Role, first: Profile, *rest: Profile) -> Violation:
    # A file that names no source may be a freeze of an environment from which the implied one was removed.
    may_be_removed = not first.dist.index and any(rival.dist.implied for rival in rest)
    severity = Severity.WARNING if may_be_removed else Severity.ERROR
    rivals = tuple(rival.dist for rival in rest)
    if role.part is Part.PLUGIN:
        return Violation("two-plugins", first, reasons.SameDevice(rivals), rest, severity)
    if add_on := next((rival.role for rival in (first, *rest) if rival.part is Part.EXTENSION), None):
        # Whichever variant is installed last works, and many environments live with that.
        return Violation("same-folder", first, reasons.SameDirectory(rivals, add_on.name), rest, Severity.WARNING)
    return Violation("same-folder", first, reasons.SameDirectory(rivals, role.name), rest, severity)


def check_pairs(environment: Environment) -> Iterator[Violation]:
    """Check each member of a family against the partners that its role's `pairs` names."""
    for family in environment.families:
        # Rivals for a core overwrite each other, so only one is left to pair. Others each stand by themselves.
        subjects = environment.members(family.roles_of(Part.CORE))
        for part in (Part.PLUGIN, Part.COMPANION, Part.EXTENSION):
            subjects += [profile for profile in environment.of_part(part) if profile.role in family.roles]
        for subject in subjects:
            for pairing in subject.role.pairs if subject.role else ():
                yield from _check_pairing(environment, subject, pairing)


def check_cores_on_the_cpu(environment: Environment) -> Iterator[Violation]:
    """Check that the cores of a family that is meant for the CPU suit each other. An old jax does not say which do."""
    cores = [profile for profile in environment.profiles if profile.role and profile.part is Part.CORE]
    on_cpu = [profile.dist for profile in cores if profile not in environment.with_a_role]
    if len(on_cpu) > 1:
        yield from check_pairs(Environment(environment.matrix, environment.target, on_cpu, Waivers(), closed=False))


def _check_pairing(environment: Environment, subject: Profile, pairing: Pairing) -> Iterator[Violation]:
    partner = environment.member(pairing.partner)
    if partner is None or environment.in_role(pairing.unless or ""):
        return
    if is_cuda_add_on(environment.matrix, subject):
        return  # the rows pair the builds that can work, and this one has its own finding
    if subject.version and partner.version:
        yield from _PAIRING_CHECKS[pairing.by](
            _Pair(environment, pairing, subject, subject.version, partner, partner.version)
        )
    if subject.part in (Part.COMPANION, Part.EXTENSION):
        yield from _check_same_rocm(pairing, subject, partner)


def _check_same_rocm(pairing: Pairing, subject: Profile, partner: Profile) -> Iterator[Violation]:
    """Check that a companion or an add-on is built for its partner's ROCm, on which it runs."""
    if subject.built_for and partner.built_for and subject.built_for.series != partner.built_for.series:
        severity = Severity.WARNING if subject.hip == partner.hip else Severity.ERROR
        mismatch = reasons.BuiltForDifferentRocms(subject.built_for, partner.dist, partner.built_for)
        yield Violation(pairing.rule, subject, mismatch, [partner], severity)


# The kinds of pairing: a function for each `PairedBy`


class _StatedBound(NamedTuple):
    requirement: Requirement
    evidence: Evidence


class _Pair(NamedTuple):
    """Two packages that must agree, both of known version."""

    environment: Environment
    pairing: Pairing
    subject: Profile
    version: Version
    partner: Profile
    partner_version: Version

    def violation(
        self, reason: Reason, severity: Severity | None = None, evidence: Sequence[Evidence] = ()
    ) -> Violation:
        return Violation(self.pairing.rule, self.subject, reason, [self.partner], severity, evidence)

    def stated_bound(self) -> _StatedBound | None:
        """Return what the subject's upstream release, or else its own build, asks of the partner."""
        matrix, name = self.environment.matrix, self.subject.name
        # A pre-release has no row of its own, and goes by the release that it leads to.
        upstream = Version(self.version.base_version) if self.version.is_prerelease else public(self.version)
        builds = (*matrix.builds(name, public(self.version)), *matrix.builds(name, self.version))
        if not builds and self.subject.build:
            builds = (self.subject.build,)  # a port's
        for build in builds or (matrix.builds(name, upstream) if self.pairing.by is PairedBy.METADATA else ()):
            for text in (*build.requires, *build.row.enforces.get(name, ())):
                requirement = Requirement.parse(text)
                if requirement.name == self.partner.name and requirement.marker is None:
                    return _StatedBound(requirement, build.row.evidence)
        return None

    def is_listed(self) -> bool:
        """Whether a set, or one row of builds, shows that the two releases work together."""
        matrix, subject = self.environment.matrix, self.subject
        # Where its source is listed in full, another vendor's pairing of the same numbers proves nothing.
        builds = matrix.builds(subject.name, self.version if subject.pairs_as_listed else None)
        releases = {subject.name: self.version.release, self.partner.name: self.partner_version.release}
        for group in (*(row.members for row in matrix.sets), *(build.row.packages for build in builds)):
            if all(name in group and group[name].release == release for name, release in releases.items()):
                return True
        return False


def _check_same_release(pair: _Pair) -> Iterator[Violation]:
    """Check that the release numbers are equal, as a JAX plugin's and jaxlib's must be, though no metadata says so."""
    if pair.version.release == pair.partner_version.release or pair.is_listed():
        return
    built_for = f"{pair.pairing.partner} {pair.version.base_version}"
    violation = pair.violation(reasons.BuiltForOtherRelease(built_for, pair.partner.dist))
    # The lead is a party too: it is the package whose version people choose.
    matrix = pair.environment.matrix
    leads = [pair.environment.member(matrix.slot(family.lead)) for family in matrix.families_of([pair.subject.name])]
    yield violation._replace(others=[pair.partner, *leads])


def _check_same_build(pair: _Pair) -> Iterator[Violation]:
    """Check that they are halves of one build, as a JAX plugin and its pjrt are: one stem, one release, one label."""
    subject, partner = pair.subject, pair.partner
    if _has_rivals(pair.environment, subject) or _has_rivals(pair.environment, partner):
        return  # that is reported already, and leaves it open which halves are meant to match
    same_stem = subject.name.rpartition("-")[0] == partner.name.rpartition("-")[0]
    if not same_stem or pair.version.release != pair.partner_version.release:
        yield pair.violation(reasons.UnmatchedHalves(partner.dist))
    else:
        yield from _check_same_label(pair)


def _has_rivals(environment: Environment, profile: Profile) -> bool:
    return len(environment.in_role(environment.matrix.slot(profile.name))) > 1


def _check_same_label(pair: _Pair) -> Iterator[Violation]:
    """Check the halves by the subject's metadata, and by their labels where that does not name this very build."""
    partner = pair.partner
    stated = [bound for bound in map(Requirement.parse, pair.subject.requires) if bound.name == partner.name]
    for bound in stated:
        if not bound.allows(pair.partner_version):
            yield pair.violation(reasons.RequirementUnmet(bound, partner.dist), evidence=pair.subject.evidence)
            return
    if pair.subject.label != partner.label and all(bound.pin != pair.partner_version for bound in stated):
        yield pair.violation(reasons.DifferentBuilds(partner.dist), Severity.WARNING)


def _check_not_newer(pair: _Pair) -> Iterator[Violation]:
    """Check that the partner is no newer than the subject, nor older than it allows, as jax checks jaxlib on import."""
    partner = pair.partner
    if partner.name != pair.pairing.partner:
        return  # a rebuild under another name has numbers of its own
    # Only the leading numbers are compared, so a development build counts as its release.
    release = Version(pair.partner_version.base_version)
    if stated := pair.stated_bound():
        if not stated.requirement.allows(release):
            yield pair.violation(reasons.RequirementUnmet(stated.requirement, partner.dist), evidence=[stated.evidence])
    elif release.release[:3] > pair.version.release[:3]:
        yield pair.violation(reasons.PartnerNewer(partner.dist))
    elif release.release[:3] < pair.version.release[:3]:
        yield pair.violation(reasons.PartnerOlder(partner.dist), Severity.UNKNOWN)


def _check_by_metadata(pair: _Pair) -> Iterator[Violation]:
    """Check the partner against the subject's metadata, as torchvision's names a torch."""
    stated = pair.stated_bound()
    if not stated or not _versions_are_comparable(pair) or _is_accepted(pair, stated.requirement):
        return
    if _is_of_an_unknown_builder(pair.subject) or _may_be_numbered_ahead(pair, stated.requirement):
        yield pair.violation(reasons.PairNotListed(pair.partner.dist), Severity.UNKNOWN)
    else:
        mismatch = reasons.GoesWithOtherRelease(stated.requirement, pair.partner.dist)
        yield pair.violation(mismatch, evidence=[stated.evidence])


def _is_of_an_unknown_builder(profile: Profile) -> bool:
    """Whether its label is a commit or the like. It goes with whatever it was built against, not as upstream's does."""
    return profile.build is None and bool(profile.label) and not names_back_end(profile.label)


def _may_be_numbered_ahead(pair: _Pair, bound: Requirement) -> bool:
    """Whether a build with no row may be from a later branch, as AMD's torchvision 0.24 for its torch 2.8 is."""
    subject, partner = pair.subject, pair.partner
    are_from_commits = all(".git" in (profile.label or "") for profile in (subject, partner))
    is_ahead = bound.pin is not None and bound.pin > pair.partner_version
    return subject.build is None and are_from_commits and is_ahead and subject.built_for == partner.built_for


def _versions_are_comparable(pair: _Pair) -> bool:
    """Whether the version numbers show if the two fit.

    Main branches are numbered out of step, and what a user builds from source suits the partner at hand.
    """
    subject = pair.subject
    if pair.partner_version.is_prerelease:
        return subject.uses_rocm and subject.pairs_as_listed and subject.build is not None
    return not pair.version.is_prerelease or (subject.part is Part.COMPANION and subject.uses_rocm)


def _is_accepted(pair: _Pair, bound: Requirement) -> bool:
    partner = pair.partner_version
    if bound.allows(Version(partner.base_version) if partner.is_prerelease else public(partner)) or pair.is_listed():
        return True
    # Vendors rebuild a companion for each patch release of torch without changing its number.
    is_rebuilt = pair.version.is_prerelease or (bool(pair.subject.label) and not pair.subject.pairs_as_listed)
    return is_rebuilt and bound.pin is not None and bound.pin.release[:2] == pair.partner_version.release[:2]


def _check_listed(pair: _Pair) -> Iterator[Violation]:
    """Check a pair that no metadata ties against the matrix: a set, one row of builds, or `enforces`."""
    stated = pair.stated_bound()
    if stated and not stated.requirement.allows(public(pair.partner_version)) and not pair.is_listed():
        mismatch = reasons.GoesWithOtherRelease(stated.requirement, pair.partner.dist)
        yield pair.violation(mismatch, evidence=[stated.evidence])
    elif not stated and not pair.is_listed():
        yield pair.violation(reasons.PairNotListed(pair.partner.dist), Severity.UNKNOWN)


_PAIRING_CHECKS: dict[PairedBy, Callable[[_Pair], Iterator[Violation]]] = {
    PairedBy.SAME_RELEASE: _check_same_release,
    PairedBy.SAME_BUILD: _check_same_build,
    PairedBy.NOT_NEWER: _check_not_newer,
    PairedBy.METADATA: _check_by_metadata,
    PairedBy.LISTED: _check_listed,
}


# Triton
# It has three names, 2.x carries a HIP of its own, and torch is built for one release of it.


def triton_family(matrix: Matrix) -> Family | None:
    """Return the family whose builds each name a Triton of their own."""
    return next((family for family in matrix.families.values() if family.brings_triton), None)


def _triton_framework(environment: Environment) -> Profile | None:
    return environment.framework(triton_family(environment.matrix))


def must_match_host(profile: Profile) -> bool:
    """Whether a package works only with the host's HIP major.

    Triton 2.x hands its own HIP to kernels that the host's ROCm links.
    """
    return profile.part is Part.TRITON and profile.version is not None and profile.version.major == 2


def check_triton_hip(environment: Environment) -> Iterator[Violation]:
    """Check that a Triton that bundles HIP has the host's major."""
    rocm = environment.target.rocm
    hip = environment.matrix.hip_major(rocm) if rocm else None
    if rocm is None or hip is None:
        return
    for triton in environment.of_part(Part.TRITON):
        if triton.runtime is Runtime.BUNDLED and triton.hip and triton.hip != hip:
            parent = _framework_requiring(environment, triton)
            reason = CarriesOtherHip(triton.hip, rocm, hip, parent.dist if parent else None)
            yield Violation("triton-hip-major", triton, reason, others=[parent], evidence=triton.evidence)


def _framework_requiring(environment: Environment, triton: Profile) -> Profile | None:
    framework = _triton_framework(environment)
    return framework if framework and framework.name in triton.dist.via else None


def check_triton_suits_framework(environment: Environment) -> Iterator[Violation]:
    """Check that each Triton is of the series and for the HIP that the framework was built for."""
    framework = _triton_framework(environment)
    if framework is None or framework.version is None or framework.runtime.is_not_for_rocm:
        return
    # A nightly's Triton moves on between releases, so that the release's own says nothing of it.
    own = None if framework.version.is_prerelease else _own_triton(environment.matrix, framework)
    for triton in environment.of_part(Part.TRITON):
        yield from _check_triton(triton, framework, own)


def _check_triton(triton: Profile, framework: Profile, own: Requirement | None) -> Iterator[Violation]:
    if triton.version is None:
        return
    if own and not _is_release_of(own, triton.version):
        reason = OtherTriton(framework.dist, own, None if framework.build else str(framework.similar))
        yield Violation("triton-skew", triton, reason, others=[framework], evidence=framework.evidence)
    elif triton.runtime is Runtime.FOLLOWS and triton.built_for and framework.hip not in (None, triton.hip):
        yield Violation("triton-skew", triton, TritonForOtherHip(framework.dist), others=[framework])


def _is_release_of(own: Requirement, version: Version) -> bool:
    """Whether a Triton is of the required series. Labels and patch numbers differ between its builders."""
    if own.pin:
        return own.pin.release[:2] == version.release[:2]
    return own.allows(Version(version.base_version))


def check_triton_is_present(environment: Environment) -> Iterator[Violation]:
    """Check that a framework that needs a Triton has one."""
    family = triton_family(environment.matrix)
    framework = environment.framework(family)
    if family is None or framework is None or not framework.uses_rocm or environment.of_part(Part.TRITON):
        return
    own = _own_triton(environment.matrix, framework)
    # In an open file it would come by itself, unless its marker leaves this Python out.
    if own and (environment.closed or not own.applies(environment.target)):
        yield Violation("no-triton", framework, NoTriton(family.module), others=[own.name])


def _own_triton(matrix: Matrix, framework: Profile) -> Requirement | None:
    """Return the framework's requirement on Triton, by its row or a similar build's."""
    for text in framework.similar.requires if framework.similar else ():
        requirement = Requirement.parse(text)
        if matrix.part(requirement.name) is Part.TRITON:
            return requirement
    return None
