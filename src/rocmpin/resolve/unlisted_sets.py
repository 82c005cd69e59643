"""The sets that one source offers, whatever the matrix lists: read from its pages, and paired by their metadata."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from rocmpin.matrix import Family, Matrix, Origin, PairedBy, Part, Role, profile_of, public, rocm_named_in
from rocmpin.matrix.profile import label_of
from rocmpin.matrix.rows import other_half
from rocmpin.model import Distribution, Requirement
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.files import FileFinder
from rocmpin.resolve.listed_sets import ListedSets, Members, series_apart
from rocmpin.resolve.request import Request
from rocmpin.target import Release


class UnlistedSets:
    """Makes a family's sets for one ROCm from the files of an origin."""

    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request, family: Family, rocm: Release) -> None:
        self._matrix, self._request, self._family, self._rocm = matrix, request, family, rocm
        self._files = FileFinder(matrix, catalog, request)
        self._partners = PartnerFinder(matrix, catalog, request)
        self._listed = ListedSets(matrix, family, request.target)

    def at(self, origin: Origin, name: str) -> list[Members]:
        """A set around each ROCm build of this package that the request allows, the likeliest to fit first."""
        wheels = _wheels(self._files, self._request, name, origin)
        anchors = [file for file in wheels if self._is_worth_trying(file, origin)]
        sets = [self._around(anchor, origin) for anchor in self._best_first(anchors)]
        return [members for members in sets if members]

    # The builds that hold the GPU code

    def _is_worth_trying(self, file: Artifact, origin: Origin) -> bool:
        profile = profile_of(self._matrix, _build_of(file))
        if not profile.uses_rocm or not self._is_labelled_for_rocm(file, origin):
            return False
        if profile.row and (profile.row.avoid or (self._family.has_plugins and not self._member(file).wheels)):
            return False  # a listed framework may have a new companion, but a listed plugin has had its turn
        if profile.built_for is None or profile.built_for.series == self._rocm.series:
            return True
        return profile.hip is not None and profile.hip == self._matrix.hip_major(self._rocm)

    def _is_labelled_for_rocm(self, file: Artifact, origin: Origin) -> bool:
        """Whether the file's label, or else its name, says ROCm.

        A ROCm directory also lists files that are for none.
        """
        package, label = self._matrix.package(file.name), label_of(file.version)
        if not label:
            return package is not None and package.untagged.uses_rocm
        rocm = rocm_named_in(label)
        return rocm is not None and label.startswith(origin.source.label.format(rocm=rocm))

    def _best_first(self, anchors: Iterable[Artifact]) -> list[Artifact]:
        """Sort the builds by nearness to the ROCm, and then newest first.

        Where nothing says what a build is for, later releases are for later ROCms. So on a ROCm that the matrix knows,
        the release that is closest to the listed ones comes first.
        """
        is_known_rocm = self._matrix.series_of(self._rocm) is not None

        def rank(file: Artifact) -> tuple[tuple[int, bool], tuple[int, ...]]:
            if built_for := profile_of(self._matrix, _build_of(file)).built_for:
                return series_apart(self._matrix, self._rocm, built_for), (not built_for.agrees_with(self._rocm),)
            return (0, False), file.version.release if is_known_rocm else ()

        return sorted(anchors, key=rank)

    # Their partners

    def _around(self, anchor: Artifact, origin: Origin) -> Members | None:
        """The set of this anchor and its partners, or None if the request rules it out.

        Its Triton, its SDK and its device wheels are no members: the search follows its metadata to those.
        """
        members = dict(self._listed.around(self._member(anchor), None))
        if not all(map(self._may_be_asked_for, members.values())):
            return None
        for role in self._family.roles:
            if partner := next(self._partners.fitting(role, anchor, origin), None):
                members[role.name] = self._member(partner)
        return members

    def _may_be_asked_for(self, member: Distribution) -> bool:
        """Whether the request may allow this member. The lead may be a release ahead of the rest.

        This is asked first, so that no metadata is read for a set that is ruled out.
        """
        if self._matrix.part(member.name) is not Part.CORE or member.version is None:
            return True
        series = member.version.release[:2]
        return all(
            line.allows(member.version) or (line.pin is not None and line.pin.release[:2] == series)
            for line in self._request.lines_on(member.name)
        )

    def _member(self, file: Artifact) -> Distribution:
        """The file as a member of a set.

        A listed build may have gained a wheel for this Python, and the file is better evidence than the row.
        """
        build = _build_of(file)
        row = profile_of(self._matrix, build).row
        if row and row.lacks_python(self._request.target.python):
            return replace(build, wheels=(file.filename,))
        return build


class PartnerFinder:
    """Finds the files that go with a build of the GPU code, by what their metadata and its own require."""

    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request) -> None:
        self._matrix, self._catalog, self._request = matrix, catalog, request
        self._files = FileFinder(matrix, catalog, request)
        self._files_with_prereleases = FileFinder(matrix, catalog, replace(request, pre=True))

    def fitting(self, role: Role, anchor: Artifact, origin: Origin) -> Iterator[Artifact]:
        """The anchor's companions or other halves in this role, best first. Any other role has none."""
        own_role = self._matrix.role(anchor.name)
        assert own_role
        if role.part is Part.COMPANION:
            yield from self._companions(role, anchor, origin)
        elif role.name == own_role.partner_by(PairedBy.SAME_BUILD):
            name = other_half(anchor.name, own_role, role)
            if name:
                yield from self._other_halves(name, anchor, origin)

    def rules_out(self, companion: Artifact, anchor: Distribution) -> bool:
        """Whether the companion's own metadata asks for another release."""
        assert anchor.version
        return not _all_allow(_bounds_on(anchor.name, self._needs(companion)), anchor.version)

    def _other_halves(self, name: str, anchor: Artifact, origin: Origin) -> list[Artifact]:
        bounds = _bounds_on(name, self._needs(anchor))
        allowed = [file for file in self._built_with(anchor, name, origin) if _all_allow(bounds, file.version)]
        same_release = [file for file in allowed if file.version.release == anchor.version.release]
        return sorted(same_release, key=lambda file: file.version != anchor.version)

    def _companions(self, role: Role, anchor: Artifact, origin: Origin) -> Iterator[Artifact]:
        """Yield the companions that were made for the anchor's release, and then those that only allow it."""
        tolerant = []
        for file in self._built_with(anchor, self._matrix.usual_package(role), origin):
            if self.rules_out(file, anchor.distribution):
                continue
            bounds = _bounds_on(anchor.name, self._needs(file)) or self._upstream_bounds(file, anchor.name)
            pins = [bound.pin.release[:2] for bound in bounds if bound.pin]
            if anchor.version.release[:2] in (*pins, file.version.release[:2]):
                yield file
            elif _all_allow(bounds, anchor.version):
                tolerant.append(file)
        yield from tolerant

    def _upstream_bounds(self, companion: Artifact, partner: str) -> list[Requirement]:
        """The bounds on the partner that the same release has on the main index.

        A vendor's build may leave them out.
        """
        version = companion.version
        release = Version(version.base_version) if version.is_prerelease else public(version)
        if builds := self._matrix.builds(companion.name, release):
            return _bounds_on(partner, map(Requirement.parse, builds[0].requires))
        files = self._catalog.listing(companion.name, self._request.target, None).files
        namesake = next((file for file in files if file.version == release and file.is_wheel), None)
        return _bounds_on(partner, self._needs(namesake)) if namesake else []

    def _built_with(self, anchor: Artifact, name: str, origin: Origin) -> Iterator[Artifact]:
        """Yield a package's wheels from the anchor's origin and for its ROCm.

        The rest of a label is each one's commit.
        """
        rocm = rocm_named_in(label_of(anchor.version))
        for file in self._releases_then_prereleases(name, origin):
            label = label_of(file.version)
            if rocm_named_in(label) == rocm and (rocm or not label):
                yield file

    def _releases_then_prereleases(self, name: str, origin: Origin) -> list[Artifact]:
        """A package's wheels at an origin, with pre-releases last.

        A vendor may number its only build for a framework as an alpha. A nightly still needs asking for.
        """
        usual = _wheels(self._files, self._request, name, origin)
        every = _wheels(self._files_with_prereleases, self._request, name, origin)
        return [*usual, *(file for file in every if file not in usual and not file.version.is_devrelease)]

    def _needs(self, file: Artifact) -> list[Requirement]:
        target = self._request.target
        return replace(_build_of(file), requires=self._catalog.metadata(file, target).requires).needs(target)


def _wheels(finder: FileFinder, request: Request, name: str, origin: Origin) -> list[Artifact]:
    """The best wheel of each version that the request allows, newest first."""
    files = finder.matching(name, [Requirement(name), *request.lines_on(name)], origin)
    return list({file.version: file for file in files if file.is_wheel}.values())


def _build_of(file: Artifact) -> Distribution:
    """The file's build without its URL, as a row would give it, so that the file is chosen as any member's is."""
    return Distribution(file.name, file.version, file.index)


def _bounds_on(name: str, requirements: Iterable[Requirement]) -> list[Requirement]:
    return [requirement for requirement in requirements if requirement.name == name and requirement.specifier]


def _all_allow(bounds: Sequence[Requirement], version: Version) -> bool:
    return all(bound.allows(version) for bound in bounds)
