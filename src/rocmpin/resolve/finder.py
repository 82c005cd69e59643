"""The packages that could meet a group of wants, best first, and the file behind each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.addresses import filename_of, parse_filename, split_hash
from rocmpin.errors import UsageError
from rocmpin.matrix import FAMILIES, Matrix, Origin, Role, profile_of, public
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.resolve.catalog import Artifact, Catalog, Listing
from rocmpin.resolve.nodes import Package, Want
from rocmpin.resolve.options import Options, is_doubt, satisfies
from rocmpin.resolve.request import Request
from rocmpin.rules import check, errors_in


def may_build(matrix: Matrix, request: Request, name: str) -> bool:
    package = matrix.package(name)
    return name in request.allow_sdist or bool(package and package.sdist_requires)


class Finder:
    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request) -> None:
        self.matrix, self.catalog, self.request, self.target = matrix, catalog, request, request.target
        self._packages: dict[Hashable, Package] = {}
        self._best_files: dict[tuple[str, Origin | None], dict[Version, Artifact]] = {}
        self._matching: dict[Hashable, list[Version]] = {}
        self._options: dict[str, Options] = {}
        self._objections: dict[Distribution, list[Finding]] = {}
        self._stated: dict[str, list[Requirement]] = {}
        self._constraints: dict[str, list[Requirement]] = {}
        for need in request.constraints:
            self._constraints.setdefault(need.name, []).append(need)
        self._asked = {need.name for need in request.requirements}
        for need in (*request.requirements, *request.constraints):
            self._stated.setdefault(need.name, []).append(need)

    def family(self, name: str) -> str | None:
        """The family whose sets govern a package, unless the user has opted out or locked it."""
        family = self.matrix.family(name)
        return None if family in self.request.waivers.cpu or name in self.request.locked else family

    def options(self, family: str) -> Options:
        if self.target.rocm is None:
            raise UsageError(
                f"{family} needs a ROCm release to be resolved for, and none was found on this host",
                hint="pass it, as in --rocm 6.2, or set ROCM_PATH",
            )
        if family not in self._options:
            self._options[family] = Options(self.matrix, self.request, family)
        return self._options[family]

    def constraints(self, name: str) -> list[Requirement]:
        return self._constraints.get(name, [])

    def candidates(self, wants: Sequence[Want]) -> Iterator[Package]:
        """Lazily, so that no page is fetched while what is installed will do."""
        needs = [want.need for want in wants if want.need]
        if not needs:
            return
        name, role = needs[0].name, self.matrix.role(needs[0].name)
        needs += self.constraints(name)
        locked = [dist for dist in self.request.locked.values() if self._share_slot(dist.name, name)]
        found: Iterable[Package]
        if locked:
            found = [self.package(locked[0], present=True)]
        elif family := self.family(name):
            assert role
            members = (option.members.get(role) for option in self.options(family).usable())
            found = (self.package(member) for member in members if member)
        elif url := next((need.url for need in needs if need.url), None):
            found = [self._direct(name, url)]
        elif role is Role.TRITON:
            found = self._tritons(wants, needs)
        elif role is Role.SDK:
            found = self._sdk_parts(wants, needs)
        else:
            found = self._indexed(name, needs, None)
        seen = set()
        for package in found:
            if package not in seen and all(satisfies(package.dist, c) for c in self.constraints(package.dist.name)):
                seen.add(package)
                yield package

    def _share_slot(self, first: str, second: str) -> bool:
        return self.matrix.slot(first) == self.matrix.slot(second)

    def package(self, dist: Distribution, artifact: Artifact | None = None, *, present: bool = False) -> Package:
        """The one object for a build: resolvelib tells choices apart by identity."""
        present = present or dist is self.request.installed.get(dist.name)
        identity = (dist.name, str(dist.version), dist.index, dist.url, present)
        if identity not in self._packages:
            self._packages[identity] = Package(self.matrix.slot(dist.name), dist, artifact, present)
        package = self._packages[identity]
        package.artifact = package.artifact or artifact
        return package

    def _from_file(self, artifact: Artifact) -> Package:
        dist = Distribution(
            artifact.name, artifact.version, artifact.index, artifact.url, artifact.sha256, artifact.size
        )
        return self.package(dist, artifact)

    def _direct(self, name: str, address: str) -> Package:
        url, sha256 = split_hash(address)
        filename = filename_of(url)
        parsed = parse_filename(filename)
        if parsed is None or url.startswith(("git+", "hg+", "svn+", "bzr+")):
            raise UsageError(
                f"{name} @ {url}: only a wheel or an sdist can be pinned by hash",
                hint="build a wheel with `pip wheel --no-deps` and name that, or install it afterwards with pip",
            )
        if parsed[0] != name:
            raise UsageError(f"{name} @ {url}: the file's name says that it is {parsed[0]}")
        return self._from_file(Artifact(name, parsed[1], filename, url, sha256=sha256))

    def may_build(self, name: str) -> bool:
        return may_build(self.matrix, self.request, name)

    def hashes(self, name: str) -> frozenset[str] | None:
        stated = [need.hashes for need in self._stated.get(name, ()) if need.hashes]
        return frozenset.intersection(*stated) if stated else None

    def _eligible(self, name: str, listing: Listing) -> list[Artifact]:
        hashes, may_build = self.hashes(name), self.may_build(name)
        return [
            file
            for file in listing.files
            if (may_build or file.is_wheel) and (hashes is None or file.sha256 is None or file.sha256 in hashes)
        ]

    def _indexed(self, name: str, needs: Sequence[Requirement], origin: Origin | None) -> Iterator[Package]:
        """In pip's order and by its rules for pre-releases and yanks, after the pin that is to be kept."""
        specifier = reduce(SpecifierSet.__and__, (need.specifier for need in needs))
        installed, earlier = self.request.installed.get(name), self.request.preferred.get(name)
        if installed and installed.version and specifier.contains(installed.version, prereleases=True):
            if earlier is installed and self._is_acceptable_copy(installed, origin):
                yield self.package(installed)
            if installed.url and not installed.index and name not in self._asked and origin is None:
                return  # a checkout or a file of the user's own, which an index's namesake must not replace
        releases = self._releases(name, origin)
        matching = self._matching.get((name, origin, specifier))
        if matching is None:
            matching = list(specifier.filter(releases, prereleases=self.request.pre or None))
            self._matching[name, origin, specifier] = matching
        if earlier and earlier.version in releases and specifier.contains(earlier.version, prereleases=True):
            yield self._from_file(releases[earlier.version])
        pinned = any(need.pin for need in needs)
        take_yanked = pinned and all(releases[version].yanked is not None for version in matching)
        for version in matching:
            if releases[version].yanked is None or take_yanked:
                yield self._from_file(releases[version])

    def _releases(self, name: str, origin: Origin | None) -> dict[Version, Artifact]:
        """The best file of each version, newest first. A yanked one counts only if it is all there is."""
        if (name, origin) not in self._best_files:
            best: dict[Version, Artifact] = {}
            for file in self._eligible(name, self.catalog.listing(name, self.target, origin)):
                if best.setdefault(file.version, file).yanked is not None and file.yanked is None:
                    best[file.version] = file
            self._best_files[name, origin] = best
        return self._best_files[name, origin]

    def _is_acceptable_copy(self, installed: Distribution, origin: Origin | None) -> bool:
        hashes = self.hashes(installed.name)
        if hashes is not None and installed.sha256 not in hashes:
            return False
        return origin is None or origin.address == installed.index

    def objections(self, dist: Distribution, needs: Iterable[Requirement]) -> list[Finding]:
        """What speaks against one build on its own."""
        if dist not in self._objections:
            self._objections[dist] = check(self.matrix, self.target, [dist], self.request.waivers, closed=False)
        findings = self._objections[dist]
        return errors_in(findings) or ([] if any(need.pin for need in needs) else list(filter(is_doubt, findings)))

    def _tritons(self, wants: Sequence[Want], needs: Sequence[Requirement]) -> Iterator[Package]:
        own = next((want for want in wants if want.origin and want.need), None)
        if own and own.need:
            yield from self._indexed(own.need.name, needs, own.origin)
            return
        installed = [dist for dist in self.request.installed.values() if self.matrix.role(dist.name) is Role.TRITON]
        if (
            len(installed) == 1
            and installed[0].name in self.request.preferred
            and not self.objections(installed[0], ())
        ):
            yield self.package(installed[0])
        known = self.known_tritons(needs)
        yield from (self.package(dist) for dist in known if not self.objections(dist, needs))
        if not known and (pinned := next((need for need in needs if need.pin), None)):
            yield from (p for p in self._indexed(pinned.name, needs, None) if not self.objections(p.dist, needs))

    def known_tritons(self, needs: Sequence[Requirement]) -> list[Distribution]:
        """The matrix's Tritons that match: by the name asked for, then of this ROCm's age, then the newest."""
        matrix, rocm = self.matrix, self.target.rocm
        torches = [option.anchor.index or "" for option in self.options("torch").matching]
        builds = [build for build in matrix.builds_in(Role.TRITON) if not build.row.avoid]
        of_age = {build.version.release[:2] for build in builds if rocm and build.row.rocm and rocm in build.row.rocm}
        builds = [b for b in builds if b.row.source not in self.request.skip_sources]
        builds = [build for build in builds if all(need.allows(build.version) for need in needs)]
        builds.sort(key=lambda build: public(build.version), reverse=True)
        earlier = {(dist.name, dist.version) for dist in self.request.preferred.values()}
        builds.sort(
            key=lambda build: (
                all(build.name != need.name for need in needs),
                (build.name, build.version) not in earlier,
                build.version.local is not None,
                build.version.release[:2] not in of_age,
            )
        )
        dists = [matrix.distribution(build) for build in builds]
        # A file at the root of a source is listed in each of its folders, so take the nearest torch's.
        return [replace(d, index=next((i for i in torches if i.startswith(d.index or "")), d.index)) for d in dists]

    def sdk_origin(self) -> Origin | None:
        series = self.matrix.series.get(self.target.rocm.series) if self.target.rocm else None
        if series is None or series.sdk_source is None:
            return None
        origin = self.matrix.origin_for_gpus(self.matrix.sources[series.sdk_source], self.target.gfx)
        return origin if origin.channel or "{" not in origin.source.url else None

    def _sdk_parts(self, wants: Sequence[Want], needs: Sequence[Requirement]) -> Iterator[Package]:
        hinted = next((want.origin for want in wants if want.origin), None)
        origin = hinted or next(iter(self.request.named_origins), None) or self.sdk_origin()
        if origin is None:
            return
        rocm = None if hinted or any(need.pin for need in needs) else self.target.rocm
        for package in self._indexed(needs[0].name, needs, origin):
            assert package.dist.version
            if rocm is None or package.dist.version.release[:2] == rocm.series:
                yield package

    def realise(self, package: Package) -> bool:
        """Find the file of a build that the matrix names. False if its source does not offer one."""
        if package.artifact or package.present:
            return True
        dist = package.dist
        origin = self.matrix.locate(dist.index) if dist.index else None
        installed = self.request.installed.get(dist.name)
        same_place = installed and (installed.index, installed.version) == (dist.index, dist.version) and not dist.url
        if installed and same_place and self._is_acceptable_copy(installed, None):
            package.dist, package.present = installed, True
            return True
        artifact = self._direct(dist.name, dist.url).artifact if dist.url else self._file_of(dist, origin)
        if artifact:
            package.artifact = replace(artifact, sha256=artifact.sha256 or dist.sha256)
            package.dist = self._from_file(package.artifact).dist
        return artifact is not None

    def _file_of(self, dist: Distribution, origin: Origin | None) -> Artifact | None:
        version = dist.version
        assert version
        # A label names a build wherever the file lies, and so does the main index's lack of one.
        unmistakable = version.local or (origin and origin.source.kind == "main")
        if unmistakable and (file := self._best(dist, self.catalog.supplied(dist.name, self.target), version.__eq__)):
            return file
        if origin and origin.source.kind == "files":
            return self._fixed_file(dist, origin)
        listing = self.catalog.listing(dist.name, self.target, origin)
        # A pin without a label means whichever label the ROCm index gives that release.
        unlabelled = profile_of(self.matrix, dist).build is None and self.matrix.role(dist.name) in FAMILIES["torch"]
        return self._best(dist, listing, lambda found: version in (found, public(found) if unlabelled else found))

    def _best(self, dist: Distribution, listing: Listing, matches: Callable[[Version], bool]) -> Artifact | None:
        pinned = dist.name in self.request.preferred or any(need.pin for need in self._stated.get(dist.name, ()))
        files = [file for file in self._eligible(dist.name, listing) if matches(file.version)]
        return next((file for file in files if file.yanked is None), files[0] if files and pinned else None)

    def _fixed_file(self, dist: Distribution, origin: Origin) -> Artifact | None:
        build = profile_of(self.matrix, dist).build
        url = self.matrix.fixed_address(build, self.target.python) if build else None
        if build is None or url is None or self.target.wheel_rank(url) is None:
            return None
        return Artifact(dist.name, build.version, filename_of(url), url, origin.address)

    def expect(self, dist: Distribution) -> None:
        origin = self.matrix.locate(dist.index) if dist.index else None
        if not dist.url and not (origin and origin.source.kind == "files"):
            self.catalog.expect(Requirement(dist.name, SpecifierSet(f"=={dist.version}")), self.target, origin)
