"""Recognise a distribution: which build it is, or failing that what its name, label and URL give away."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

from packaging.version import Version

from rocmpin.matrix.lookup import Matrix, Origin
from rocmpin.matrix.rows import Build, BuildRow, Evidence, Package, Part, Role, Ruling, Runtime, Verdict
from rocmpin.model import MAIN_INDEX, Distribution
from rocmpin.target import Release

_DOTTED = re.compile(r"rocm(?:-rel-)?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?")
_PACKED = re.compile(r"rocm(10|[4-9])(\d)(\d)?\b")
_SDK_PREVIEW = re.compile(r"devrocm|rocm\d+\.\d+\.\d+(?:a|rc)\d")
# As in cu128, cu12torch2.8, pt113cu117 and torch2.5.cuda12.
_CUDA = re.compile(r"^(?:cu\d|cuda)|(?<![a-z])cu(?:da)?\d\d")
_CUDA_DIRECTORY = re.compile(r"[/+_]cu\d{2,3}(?:/|\.html|$)")
_CUDA_IN_NAME = re.compile(r"(?:^|(?<!\bno)(?<!\bnon)-)(?:cu\d{2,3}x?|cuda\d*x?)(?:-|$)")
_CPU = re.compile(r"cpu|xpu")


class Profile(NamedTuple):
    """A distribution, with all that the matrix can tell about it."""

    dist: Distribution
    role: Role | None = None
    runtime: Runtime = Runtime.NEUTRAL
    build: Build | None = None
    """The matrix's own row for it."""
    similar: Build | None = None
    """The same as `build`, or else a row for the same release built elsewhere."""
    origin: Origin | None = None
    built_for: Release | None = None
    hip: int | None = None
    """The HIP major that it links or carries."""
    verdict: Verdict | None = None
    """What its role's `packages` says of it, if that is about this build."""

    @property
    def name(self) -> str:
        return self.dist.name

    @property
    def version(self) -> Version | None:
        return self.dist.version

    @property
    def label(self) -> str:
        return label_of(self.dist.version)

    @property
    def part(self) -> Part | None:
        return self.role.part if self.role else None

    @property
    def row(self) -> BuildRow | None:
        return self.build.row if self.build else None

    @property
    def requires(self) -> tuple[str, ...]:
        """What the matrix says that it requires of other managed packages."""
        return self.build.requires if self.build else ()

    @property
    def uses_rocm(self) -> bool:
        return self.runtime.uses_rocm

    @property
    def foreign(self) -> bool:
        """Whether it comes from a URL that the matrix does not know, such as a private mirror."""
        return self.origin is None and bool(self.dist.url or self.dist.index)

    @property
    def pairs_as_listed(self) -> bool:
        """Whether the matrix lists every way in which its source pairs releases."""
        return self.origin is not None and self.origin.source.is_charted

    @property
    def evidence(self) -> list[Evidence]:
        """How the facts about it are known. What is borrowed from a similar build is an inference."""
        if self.build:
            return [self.build.row.evidence]
        if self.similar:
            borrowed = self.similar.row.evidence
            return [Evidence("inferred", f"from {self.similar}, {borrowed.kind}: {borrowed.cite}", borrowed.checked)]
        return []

    def __str__(self) -> str:
        return str(self.dist)


def profile_of(matrix: Matrix, dist: Distribution) -> Profile:
    """Recognise a distribution. One that has no role gets an empty profile."""
    package, role = matrix.package(dist.name), matrix.role(dist.name)
    if package is None or role is None:
        return Profile(dist)
    return _Recogniser(matrix, dist, package, role).profile()


def predates_plugins(matrix: Matrix, name: str, version: Version) -> bool:
    """Whether a core package, such as jaxlib, is of the time when a ROCm build of it held the GPU code itself."""
    with_gpu_code = [build.version.release for build in matrix.builds(name) if build.row.runtime is Runtime.HOST]
    return version.release <= max(with_gpu_code, default=())


def has_same_builder(matrix: Matrix, profile: Profile, other: Build) -> bool:
    """Whether a distribution comes from the same publisher as a listed build.

    Its source tells, or else a label in the style of the other's, which is the name of a directory.
    """
    source = matrix.sources[other.row.source]
    if profile.origin and not profile.origin.source.is_main:
        return profile.origin.source.publisher == source.publisher
    if profile.built_for is None or label_of(other.version) != other.row.channel:
        return False
    directories = {row.channel for row in matrix.build_rows if row.source == source.id}
    return (profile.label or f"rocm{profile.built_for}") in {*directories, f"rocm{profile.built_for.series}"}


class _Recogniser:
    """Works out the profile of one distribution that has a role, from its version, its label and its URLs."""

    def __init__(self, matrix: Matrix, dist: Distribution, package: Package, role: Role) -> None:
        self.matrix, self.dist, self.package, self.role = matrix, dist, package, role
        self.label = label_of(dist.version)
        self.has_url = bool(dist.index or dist.url)
        self.origin = matrix.locate(dist.index) or matrix.locate(dist.url)

    def profile(self) -> Profile:
        dist = self.dist
        if not self.role.part.is_exclusive:
            # The SDK's packages and NVIDIA's are what their names say, wherever they come from.
            builds = self.matrix.builds(dist.name, dist.version) if dist.version else ()
            build = next(iter(builds), None)
            return Profile(dist, self.role, self.package.untagged, build, build, self.origin)
        # A variant marks a conda package, which is never the wheel of the same number.
        if dist.version and not dist.variant and (build := self._listed_build(dist.version)):
            return self._from_row(build)
        if self.role.part is Part.EXTENSION:
            return self._add_on()
        return self._guess_triton() if self.role.part is Part.TRITON else self._guess()

    def _listed_build(self, version: Version) -> Build | None:
        """Return the matrix's build that this distribution is, if that is certain."""
        builds = self.matrix.builds(self.dist.name, version)
        origin = self.origin
        if version.local:
            # A label names the build wherever its file lies.
            return max(builds, key=lambda build: bool(origin and origin.holds(build)), default=None)
        if origin:
            return self._build_at(origin, version)
        if self.has_url and self.package.untagged is Runtime.CUDA:
            return None  # a private index may mirror the main one, or hold a ROCm build under the same name
        if self.role.part is Part.EXTENSION and self.has_url and "rocm" in self._hint:
            return None  # a private index for ROCm is there for builds of its own
        on_main_index = self.matrix.on_main_index
        if self.role.part is Part.TRITON:
            # With no source named, the ROCm indexes' Triton is likelier meant than a namesake on the main index.
            return max(builds, key=lambda build: (not build.row.avoid, on_main_index(build)), default=None)
        if self._may_be_its_rocm_namesake():
            return None
        return next(filter(on_main_index, builds), None)

    def _may_be_its_rocm_namesake(self) -> bool:
        """Whether it is an add-on with no source, and only the source could tell which build it is.

        Some add-ons have builds of one version for CUDA and ROCm, or for two HIPs.
        """
        if self.role.part is not Part.EXTENSION or self.has_url or self.label or self.dist.version is None:
            return False
        builds = self.matrix.builds(self.dist.name, self.dist.version)
        if self.package.untagged is Runtime.CUDA:
            return not all(map(self.matrix.on_main_index, builds))
        return len({self._hip_for(build.row.built_for) for build in builds}) > 1

    def _build_at(self, origin: Origin, version: Version) -> Build | None:
        # pip matches `==2.4.1` to `2.4.1+rocm6.0`, and some locks keep only what was matched.
        label_is_implied = bool(origin.channel) or not (origin.source.is_main or origin.lacks_directory)
        for build in self.matrix.builds(self.dist.name):
            listed = public(build.version) if label_is_implied else build.version
            if listed == version and origin.holds(build):
                return build
        return None

    def _from_row(self, build: Build) -> Profile:
        row = build.row
        origin = self.origin if self.has_url else self.matrix.origin(build)
        hip = row.hip or self._hip_for(row.built_for)
        return Profile(self.dist, self.role, row.runtime, build, build, origin, row.built_for, hip)

    def _hip_for(self, built_for: Release | None) -> int | None:
        return self.matrix.hip_major(built_for) if built_for else self.package.hip

    @property
    def _hint(self) -> str:
        """Its label, or failing that conda's variant or the directory that it came from."""
        if stated := self.label or self.dist.variant:
            return stated
        if self.origin:
            return self.origin.channel
        return _rocm_directory_in(f"{self.dist.index} {self.dist.url}")

    def _guess(self) -> Profile:
        runtime, built_for = self._guess_runtime(), rocm_named_in(self._hint)
        similar = self._similar_build(runtime)
        return Profile(self.dist, self.role, runtime, None, similar, self.origin, built_for, self._hip_for(built_for))

    def _presumed_origin(self) -> Origin | None:
        """Return its origin. A plain version that names no source is the main index's."""
        return self.origin if self.has_url or self.label or self.dist.variant else self.matrix.locate(MAIN_INDEX)

    def _add_on(self) -> Profile:
        if port := self.matrix.port_at(self.dist.name, self._presumed_origin()):
            return self._from_row(port.build(self.dist.version))
        return self._by_rulings() if self.package.rulings else self._guess_add_on()

    def _by_rulings(self) -> Profile:
        """Apply the role's verdict. A fault holds of the makers' own release, and is unknown of anyone else's."""
        dist, guess, origin = self.dist, self._guess(), self._presumed_origin()
        is_upstream = any(map(self.role.is_upstream, (dist.url, dist.index)))
        is_from_main = origin is not None and origin.source.is_main and not self.label
        verdict = self._verdict(is_from_main, is_upstream)
        is_plain = is_from_main or is_upstream or name_says_cuda(dist.name)
        # Rules about the main index's releases hold for the makers' other places too.
        guess = guess._replace(origin=self.origin or (self.matrix.locate(MAIN_INDEX) if is_plain else None))

        is_cuda_wheel = self._is_cuda_wheel()
        if verdict and verdict.is_cuda and (is_plain or is_cuda_wheel):
            return guess._replace(runtime=Runtime.CUDA, verdict=verdict)
        if is_cuda_wheel:
            return guess._replace(runtime=Runtime.CUDA)
        if verdict is None or (verdict.is_a_fault and not is_plain):
            return guess._replace(runtime=Runtime.UNKNOWN)
        if verdict is Verdict.SOURCE and self._is_prebuilt():
            verdict = None
        return guess._replace(runtime=Runtime.NEUTRAL, verdict=verdict)

    def _verdict(self, is_from_main: bool, is_upstream: bool) -> Verdict | None:
        for ruling in self.package.rulings:
            if self._holds(ruling, is_from_main):
                return ruling.verdict
        return Verdict.CUDA_ONLY if is_upstream else None  # only its namesake has a verdict, and this is the real one

    def _holds(self, ruling: Ruling, is_from_main: bool) -> bool:
        version, allowed = self.dist.version, self.dist.specifier
        if ruling.verdict is Verdict.NAMESAKE and not is_from_main:
            return False
        if version:
            return ruling.specifier.contains(version, prereleases=True)
        if ruling.verdict is Verdict.NAMESAKE:
            return not allowed.is_disjoint(ruling.specifier)  # the main index has no other release to take
        return not ruling.specifier or allowed.is_subset(ruling.specifier)

    def _is_cuda_wheel(self) -> bool:
        """Whether its label says CUDA, or the directory that it is in, as some makers' wheels have no label."""
        dist = self.dist
        if names_cuda(self.label or dist.variant or ""):
            return True
        if dist.url and (not dist.url.endswith(".whl") or dist.url.endswith("-any.whl")):
            return False
        # A CUDA index that is named for the framework's sake need not have this package.
        is_its_own = dist.index and (dist.name in dist.index or self.role.is_upstream(dist.index))
        places = [dist.url, dist.index if is_its_own else None]
        return any(_CUDA_DIRECTORY.search(unquote(place)) for place in places if place)

    def _is_prebuilt(self) -> bool:
        dist = self.dist
        is_from_a_vendor = self.origin is not None and not self.origin.source.is_main
        return bool(self.label or dist.variant or is_from_a_vendor or (dist.url or "").endswith(".whl"))

    def _guess_add_on(self) -> Profile:
        guess = self._guess()
        if self._may_be_its_rocm_namesake() or (guess.runtime is Runtime.CUDA and self._follows_a_portable_release()):
            return guess._replace(runtime=Runtime.UNKNOWN)
        if self.has_url or self.dist.variant or self._may_be_privately_built():
            return guess
        # As with torch, a plain version that names no source is the main index's.
        return guess._replace(origin=self.matrix.locate(MAIN_INDEX))

    def _follows_a_portable_release(self) -> bool:
        """Whether it is later than the main index's newest known release, and that is not a CUDA build."""
        known = filter(self.matrix.on_main_index, self.matrix.builds(self.dist.name))
        newest = max(known, key=lambda build: build.version, default=None)
        if newest is None or self.label or self.dist.version is None:
            return False
        return newest.row.runtime is not Runtime.CUDA and self.dist.version > newest.version

    def _guess_triton(self) -> Profile:
        """Guess a Triton's profile from its release. Its directory says nothing, since each lists the same file."""
        guess = self._guess()
        if guess.runtime is Runtime.CUDA:
            return guess
        row = guess.similar.row if guess.similar else None
        guess = guess._replace(runtime=row.runtime if row else Runtime.UNKNOWN)
        if rocm_named_in(self.label):
            return guess
        return guess._replace(built_for=None, hip=row.hip if row else None)

    def _guess_runtime(self) -> Runtime:
        if names_cuda(self._hint):
            return Runtime.CUDA
        if names_cpu_or_xpu(self._hint) and self.role.part is not Part.TRITON:
            return Runtime.CPU
        if self._is_core_with_gpu_code_built_in():
            return Runtime.HOST
        if self.package.untagged is not Runtime.CUDA:
            return self.package.untagged
        # From here on it is a package such as torch, whose plain name means the CUDA build.
        if self._shows_rocm():
            return self._rocm_runtime()
        if self._may_be_privately_built():
            return Runtime.UNKNOWN
        origin = self._presumed_origin()
        is_for_the_cpu = origin and origin.source.cpu_frameworks and self.role.part.belongs_to_a_family
        return Runtime.CPU if is_for_the_cpu else Runtime.CUDA

    def _is_core_with_gpu_code_built_in(self) -> bool:
        """Whether it is a core from before the plugins, as jaxlib 0.4.23+rocm570 is.

        Later builds have such labels too, and leave the GPU to the plugin.
        """
        family, version = self.matrix.family(self.dist.name), self.dist.version
        if not (family and family.has_plugins and self.role.part is Part.CORE and self.role.gpu_code):
            return False
        return bool(version and rocm_named_in(self.label) and predates_plugins(self.matrix, self.dist.name, version))

    def _shows_rocm(self) -> bool:
        if "rocm" in self.label:
            return True
        if self.origin is None or self.origin.source.is_main:
            return False
        # A vendor's source that has no directory for each back end holds ROCm builds alone.
        return "rocm" in self._hint or not self.origin.source.has_channels

    def _rocm_runtime(self) -> Runtime:
        if self.role.part is Part.EXTENSION:
            family = self.matrix.family(self.dist.name)
            return Runtime.FOLLOWS if family and family.preloads_runtime else Runtime.HOST
        if _is_lightweight(self.label):
            return Runtime.HOST
        if names_sdk_preview(self.label):
            return Runtime.SDK
        built_for = rocm_named_in(self._hint)
        series = self.matrix.series_of(built_for)
        has_sdk = built_for is None or (series is not None and series.sdk_source is not None)
        return Runtime.SDK if has_sdk else Runtime.BUNDLED

    def _may_be_privately_built(self) -> bool:
        version = self.dist.version
        if self.label or (version and version.is_prerelease):
            return True
        return not self.origin.source.is_main if self.origin else self.has_url

    def _similar_build(self, runtime: Runtime) -> Build | None:
        """Return a build of the same release, preferring one that is for ROCm if this one may be, and not if not."""
        version = self.dist.version
        if version is None:
            return None
        may_use_rocm = not (runtime.is_not_for_rocm or runtime is Runtime.NEUTRAL)

        def likeness(build: Build) -> tuple[bool, ...]:
            row = build.row
            same_patch = build.version.release == version.release
            return row.runtime.uses_rocm == may_use_rocm, not row.avoid, same_patch, not row.partial

        builds = [build for build in self.matrix.builds_in(self.role) if self._may_stand_in(build, version)]
        return max(builds, key=likeness, default=None)

    def _may_stand_in(self, build: Build, version: Version) -> bool:
        if self.role.part is Part.TRITON and (build.row.runtime is Runtime.CUDA or build.version.local):
            return False  # only the plain ROCm Triton of a release speaks for the others
        other = self.matrix.package(build.name)
        if other and self.package.hip and other.hip not in (None, self.package.hip):
            return False  # a plugin's name says which HIP it links
        if self.role.patches_alike:
            return build.version.release[:2] == version.release[:2]
        return build.version.release == version.release


# Labels
# What a local version label, such as `+rocm6.2`, or the name of an index's directory says of a build.


def public(version: Version) -> Version:
    """Return the version without its local label."""
    return Version(version.public) if version.local else version


def label_of(version: Version | None) -> str:
    """Return the local label of a version, such as `rocm6.2`, or an empty string."""
    return (version.local if version else None) or ""


def rocm_named_in(text: str) -> Release | None:
    """Return the ROCm release in a label or a directory: `rocm6.2.4`, `rocm570`, `rocm100`, `rocm-rel-7.2`.

    Compare these, since the labels themselves do not sort.
    """
    found = _DOTTED.search(text) or _PACKED.search(text)
    return Release(int(part) for part in found.groups() if part) if found else None


def _rocm_directory_in(url: str) -> str:
    """Return the part of a URL that names a ROCm release, as a private mirror's path often does."""
    found = _DOTTED.search(unquote(url).lower())
    return found[0] if found else ""


def names_cuda(label: str) -> bool:
    return _CUDA.search(label) is not None


def name_says_cuda(name: str) -> bool:
    """Whether a word of a project's name is CUDA, as in `cudf-cu12`, `mxnet-cu112` and `dask-cuda`."""
    return "cu" in name and _CUDA_IN_NAME.search(name) is not None


def names_cpu_or_xpu(label: str) -> bool:
    """Whether a label marks a CPU build, or Intel's, which on an AMD machine comes to the same."""
    return _CPU.match(label) is not None


def _is_lightweight(label: str) -> bool:
    """Whether a label has `.lw.`, AMD's mark for a build that leaves ROCm out and links the host's."""
    return "lw" in label.split(".")


def names_sdk_preview(label: str) -> bool:
    """Whether a label names a preview of the pip SDK, as a nightly's `rocm7.0.0rc20250815` does.

    AMD labels its builds on the SDK with the SDK's version.
    """
    return _SDK_PREVIEW.match(label) is not None


def names_back_end(directory: str) -> bool:
    """Whether a directory is named for one back end, as `rocm6.2`, `cu124` and `cpu` are and `rocm-preview` is not."""
    return bool(rocm_named_in(directory)) or names_cuda(directory) or names_cpu_or_xpu(directory)
