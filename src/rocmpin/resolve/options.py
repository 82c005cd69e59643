"""The sets that a family of packages could be installed as, best first, each judged by the rule engine.

This needs no network, so it also answers `matrix show` and gives an audit its replacements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from packaging.version import Version

from rocmpin.addresses import filename_of, parse_filename, split_hash
from rocmpin.matrix import FAMILIES, Build, Matrix, Origin, Role, Runtime, profile_of, rocm_named_in
from rocmpin.model import MAIN_INDEX, Distribution, Finding, Requirement, Severity
from rocmpin.resolve.request import Request
from rocmpin.rules import check, errors_in, finding_for

Members = Mapping[Role, Distribution]
_COMPANIONS = (Role.TORCHVISION, Role.TORCHAUDIO)
_ANCHORS = (Role.TORCH, Role.PLUGIN, Role.JAXLIB)
_NEEDS_THE_BUILD_NAMED = ("rocm-unknown", "rocm-too-old")
_BUILT_FOR_ANOTHER_ROCM = ("rocm-too-old", "bundled-rocm-major", "driver-window")


def is_doubt(finding: Finding) -> bool:
    """A reason not to choose a build unasked, though none to refuse it to someone who pins it."""
    return finding.severity is Severity.UNKNOWN or (
        finding.severity is Severity.WARNING and finding.rule in _BUILT_FOR_ANOTHER_ROCM
    )


class Option:
    """One build for each role of a family."""

    def __init__(self, members: Members, judge: Callable[[Option], list[Finding]], *, adapted: bool) -> None:
        self.members = members
        self.adapted = adapted
        """Bent to fit a pin, rather than listed in the matrix."""
        self._judge = judge

    @cached_property
    def anchor(self) -> Distribution:
        """The member that holds the GPU code."""
        return next(self.members[role] for role in _ANCHORS if role in self.members)

    @property
    def lead(self) -> Distribution:
        """The member that people know the set by."""
        return self.members.get(Role.JAX) or self.anchor

    @property
    def required(self) -> list[Role]:
        """The roles that come whether or not anything asks for them."""
        return [role for role in self.members if role not in (*_COMPANIONS, Role.TRITON)]

    @cached_property
    def findings(self) -> list[Finding]:
        return self._judge(self)

    @property
    def lacks_triton(self) -> bool:
        """Its torch has none for this Python."""
        return any(finding.rule == "no-triton" for finding in self.findings)


class Options:
    def __init__(self, matrix: Matrix, request: Request, family: str) -> None:
        self.matrix, self.request, self.family = matrix, request, family
        self._target = request.target
        self._asked = [need for need in request.requirements if matrix.family(need.name) == family]
        self._constraints = [need for need in request.constraints if matrix.family(need.name) == family]
        self._pins = [need for need in (*self._asked, *self._constraints) if need.url or need.pin]

    @cached_property
    def matching(self) -> list[Option]:
        """Those that agree with what was asked, whether they can work or not."""
        return self._arranged(self._listed(lambda build: True))

    def usable(self) -> Iterator[Option]:
        return (option for option in self._candidates if not self.objections(option))

    @cached_property
    def _candidates(self) -> list[Option]:
        """Only a pin or a waiver can bring in a build for another Python or ROCm, so without one none is judged."""
        if self._pins or self.request.waivers.allow:
            return self.matching
        return self._arranged(self._listed(self._is_near))

    def _is_near(self, build: Build) -> bool:
        row, rocm = build.row, self._target.rocm
        if rocm is None or (row.python and self._target.python.series not in row.python):
            return rocm is None
        if row.runtime is Runtime.HOST:
            return bool(row.rocm and rocm in row.rocm)
        return row.built_for is None or self.matrix.hip_major(row.built_for) == self.matrix.hip_major(rocm)

    def _arranged(self, listed: list[Members]) -> list[Option]:
        listed = [members for members in listed if self._reachable(members)]
        exact = [members for members in listed if self._agrees(members)]
        exact.sort(key=lambda members: (not self._from_named_origin(members), -self._kept(members)))
        adapted = [members for members in self._adapted(listed, exact) if self._agrees(members)]
        unique = {tuple(members.values()): members for members in (*self._installed_stranger(), *exact, *adapted)}
        return [Option(members, self._judge, adapted=members not in exact) for members in unique.values()]

    def objections(self, option: Option) -> list[Finding]:
        """Why an option is not chosen: its errors, or else the doubts that no pin overrules."""
        if errors := errors_in(option.findings):
            return errors
        doubts = [finding for finding in option.findings if is_doubt(finding)]
        anchor = option.anchor
        if anchor is self.request.installed.get(anchor.name):
            return []
        if any(finding.rule in _NEEDS_THE_BUILD_NAMED for finding in doubts):
            pinned = any(need.name == anchor.name and (need.url or need.pin == anchor.version) for need in self._pins)
        else:
            pinned = any(need.name == member.name for need in self._pins for member in self._judged(option))
        return [] if pinned and doubts and not self._has_failed_twin(option) else doubts

    def _has_failed_twin(self, option: Option) -> bool:
        """A pin that also matches a better-known build means that one, and is no leave to try a namesake."""
        earlier = takewhile(lambda other: other is not option, self.matching)
        twins = (other for other in earlier if str(other.anchor) == str(option.anchor))
        return any(errors_in(twin.findings) for twin in twins if not twin.adapted)

    def _judged(self, option: Option) -> list[Distribution]:
        asked = {self.matrix.role(need.name) for need in self._asked}
        left_out = {self.matrix.slot(name) for name in self.request.waivers.without}
        return [
            member
            for role, member in option.members.items()
            if (role not in _COMPANIONS or role in asked) and self.matrix.slot(member.name) not in left_out
        ]

    def _judge(self, option: Option) -> list[Finding]:
        findings = check(self.matrix, self._target, self._judged(option), self.request.waivers, closed=False)
        origin = self.matrix.locate(option.anchor.index or "")
        if origin and "{family}" in origin.source.url and not origin.channel:
            message = f"{option.anchor} is on an index for each GPU family, and --gfx does not name one that has one"
            fix = "pass --gfx with GPUs of one family"
            findings.append(finding_for(self.matrix, "gfx-missing", message, packages=[option.anchor.name], fix=fix))
        return findings

    def _agrees(self, members: Members) -> bool:
        by_name = {member.name: member for member in members.values()}
        binding = [need for need in self._constraints if self.matrix.role(need.name) not in _COMPANIONS]
        needs = [*self._asked, *(need for need in binding if need.name in by_name)]
        return all(need.name in by_name and satisfies(by_name[need.name], need) for need in needs)

    def _reachable(self, members: Members) -> bool:
        origins = (self.matrix.locate(member.index or "") for member in members.values())
        return not self.request.skip_sources or all(o and o.source.id not in self.request.skip_sources for o in origins)

    def _kept(self, members: Members) -> int:
        """How many of the earlier pins a set keeps, if it keeps the one that matters."""
        earlier = {name: dist.version for name, dist in self.request.preferred.items()}
        same = [member for member in members.values() if earlier.get(member.name) == member.version]
        anchor = next(members[role] for role in _ANCHORS if role in members)
        return len(same) if anchor in same else 0

    def _from_named_origin(self, members: Members) -> bool:
        return any(
            origin.address == member.index for origin in self.request.named_origins for member in members.values()
        )

    def _listed(self, keep: Callable[[Build], bool]) -> list[Members]:
        """The matrix's sets for this ROCm in their order, then one around each build that holds GPU code."""
        matrix, rocm = self.matrix, self._target.rocm
        roles = [role for role in _ANCHORS if role in FAMILIES[self.family]]
        anchors = [b for role in roles for b in matrix.builds_in(role) if b.row.runtime.uses_rocm and keep(b)]
        recipes = [(row, builds) for row, builds in matrix.set_builds if any(build in anchors for build in builds)]
        listed = [self._members(builds) for row, builds in recipes if row.rocm and rocm and rocm in row.rocm]
        anchors.sort(key=lambda build: (build.version.release, build.version.post or 0), reverse=True)
        for build in sorted((build for build in anchors if not build.row.avoid), key=self._distance):
            around = [(bool(row.rocm), self._members(builds)) for row, builds in recipes if build in builds]
            listed += [members for preferred, members in around if preferred]
            listed.append(self._around(self._distribution(build), build))
            listed += [members for preferred, members in around if not preferred]
        return listed

    def _distance(self, build: Build) -> tuple[int, ...]:
        """How far a build is from the target's ROCm. Equally near ones stay in order, newest first."""
        matrix, row, rocm = self.matrix, build.row, self._target.rocm
        source_rank = list(matrix.sources).index(row.source)
        if rocm is None or row.built_for is None:
            return (0, 0, 0, source_rank, 0) if rocm and row.rocm and rocm in row.rocm else (2, 0, 0, source_rank, 0)
        if row.rocm and rocm in row.rocm and self.family == "jax":
            return 0, 0, 0, source_rank, 0
        every = sorted({*matrix.series, rocm.series, row.built_for.series})
        steps = every.index(row.built_for.series) - every.index(rocm.series)
        crosses = matrix.hip_major(row.built_for) != matrix.hip_major(rocm)
        exact_patch = row.runtime is not Runtime.HOST or row.built_for.agrees_with(rocm)
        return 1 + 2 * crosses, abs(steps), steps > 0, source_rank, not exact_patch

    def _distribution(self, build: Build) -> Distribution:
        return self.matrix.distribution(build, self._target.gfx)

    def _members(self, builds: Sequence[Build]) -> Members:
        members = {role: self._distribution(build) for build in builds if (role := self.matrix.role(build.name))}
        return members if Role.TRITON in members or Role.TORCH not in members else self._with_triton(members)

    def _around(self, anchor: Distribution, build: Build | None) -> Members:
        """A build with the partners that its row, or else its number, gives it."""
        role = self.matrix.role(anchor.name)
        assert role and anchor.version
        row_mates = [Build(name, version, build.row) for name, version in build.row.packages.items()] if build else []
        members = {**self._members(row_mates), role: anchor}
        if role is Role.TORCH:
            return members
        release = Version(anchor.version.base_version)
        for name in (Role.JAX, Role.JAXLIB):
            members.setdefault(name, Distribution(name.value, release, MAIN_INDEX))
        if role in (Role.PLUGIN, Role.PJRT):
            stem = anchor.name.rpartition("-")[0]
            stated = next((need.pin for need in map(Requirement.parse, anchor.requires) if need.pin), anchor.version)
            members.setdefault(Role.PLUGIN, Distribution(f"{stem}-plugin", anchor.version, anchor.index))
            homes = [self._distribution(other).index for other in self.matrix.builds(f"{stem}-pjrt", stated)]
            home = homes[0] if homes and anchor.index not in homes else anchor.index
            members.setdefault(Role.PJRT, Distribution(f"{stem}-pjrt", stated, home))
        return {role: members[role] for role in FAMILIES["jax"] if role in members}

    def _with_triton(self, members: Members) -> Members:
        torch = members[Role.TORCH]
        origin = self.matrix.locate(torch.index or "")
        for need in torch.needs(self._target):
            if origin and self.matrix.role(need.name) is Role.TRITON:
                builds = [b for b in self.matrix.builds(need.name) if origin.holds(b) and need.allows(b.version)]
                if builds:
                    version = max(build.version for build in builds)
                    triton = Distribution(need.name, version, torch.index, via=(torch.name,), requested=False)
                    return {**members, Role.TRITON: triton}
        return members

    def _installed_stranger(self) -> list[Members]:
        """A ROCm build that the user installed and the matrix lacks stays, as long as nothing speaks against it."""
        mine = {
            role: dist
            for name, dist in self.request.installed.items()
            if name in self.request.preferred and (role := self.matrix.role(name)) and role.family == self.family
        }
        anchor = next((profile_of(self.matrix, mine[role]) for role in _ANCHORS if role in mine), None)
        if anchor and anchor.build is None and (anchor.uses_rocm or anchor.runtime is Runtime.UNKNOWN):
            return [mine] if self._agrees(mine) else []
        return []

    def _adapted(self, listed: list[Members], exact: list[Members]) -> Iterator[Members]:
        """Sets with the user's own pins put in, for requests that no listed set matches as it stands."""
        pins = {role: need for need in reversed(self._pins) if (role := self.matrix.role(need.name))}
        if not pins or (exact and self.family == "torch"):
            return
        bases: list[Members] = []
        for role in (*_ANCHORS, Role.PJRT):
            if role in pins and not any(role in base and satisfies(base[role], pins[role]) for base in listed):
                for anchor in self._unlisted(pins[role], listed):
                    profile = profile_of(self.matrix, anchor)
                    if role is not Role.JAXLIB or profile.uses_rocm:
                        bases.append(self._around(replace(anchor, requires=profile.requires), profile.build))
        for base in bases or listed:
            members = dict(base)
            for role, need in pins.items():
                if role not in members or members[role].name != need.name or not satisfies(members[role], need):
                    members.update(zip([role], self._unlisted(need, [base]), strict=False))
            yield members

    def _unlisted(self, need: Requirement, nearest: Sequence[Members]) -> list[Distribution]:
        """Where a pinned build that is in no set might be found."""
        if need.url:
            url, sha256 = split_hash(need.url)
            filename = filename_of(url)
            parsed = parse_filename(filename)
            wheels = (filename,) if filename.endswith(".whl") else ()
            return [Distribution(need.name, parsed[1], url=url, sha256=sha256, wheels=wheels)] if parsed else []
        version = need.pin
        assert version
        if self.family == "jax":
            plain = self.matrix.role(need.name) in (Role.JAX, Role.JAXLIB) and not version.local
            named = next((origin.address for origin in self.request.named_origins if version.local), None)
            return [Distribution(need.name, version, MAIN_INDEX if plain else named)]
        indexes: list[str | None] = [origin.address for origin in self.request.named_origins]
        if version.local is None:
            nearby = (members[Role.TORCH].index for members in nearest)
            indexes += [
                next((i for i in nearby if (o := self.matrix.locate(i or "")) and o.source.kind == "index"), None)
            ]
        elif version.local == f"rocm{rocm_named_in(version.local)}":
            # On an index with a folder for each ROCm, the label is the folder.
            sources = (source for source in self.matrix.sources.values() if source.kind == "index")
            source = next((s for s in sources if (s.keeps_days if version.is_devrelease else s.complete)), None)
            indexes += [None, Origin(source, version.local).address] if source else [None]
        else:
            indexes.append(None)
        return [Distribution(need.name, version, index) for index in indexes]


def satisfies(dist: Distribution, need: Requirement) -> bool:
    if need.url:
        return dist.url == split_hash(need.url)[0]
    return dist.version is not None and need.allows(dist.version)
