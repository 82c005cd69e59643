"""Recognise a distribution: which build it is, or failing that what its name, label and address give away."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.version import Version

from rocmpin.matrix.lookup import Matrix, Origin
from rocmpin.matrix.rows import Build, BuildRow, Package, Role, Runtime
from rocmpin.model import Distribution
from rocmpin.releases import Release

_DOTTED_LABEL = re.compile(r"rocm(?:-rel-)?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?")
_PACKED_LABEL = re.compile(r"rocm(\d)(\d)(\d)\b")
_CUDA_LABEL = re.compile(r"cu\d+|cuda")
_CPU_LABEL = re.compile(r"cpu|xpu")


def rocm_named_in(text: str) -> Release | None:
    """The release in a label or a folder: `rocm6.2.4`, `rocm570`, `rocm-rel-7.2`. Labels do not sort."""
    found = _DOTTED_LABEL.search(text) or _PACKED_LABEL.search(text)
    return Release(int(part) for part in found.groups() if part) if found else None


def public(version: Version) -> Version:
    return Version(version.public) if version.local else version


@dataclass(frozen=True)
class Profile:
    dist: Distribution
    role: Role | None = None
    runtime: Runtime = Runtime.NEUTRAL
    build: Build | None = None
    """The matrix's own row for it."""
    kin: Build | None = None
    """That row, or else one for the same release built elsewhere."""
    origin: Origin | None = None
    built_for: Release | None = None
    hip: int | None = None
    """The HIP major that it links or carries."""

    @property
    def name(self) -> str:
        return self.dist.name

    @property
    def version(self) -> Version | None:
        return self.dist.version

    @property
    def row(self) -> BuildRow | None:
        return self.build.row if self.build else None

    @property
    def requires(self) -> tuple[str, ...]:
        """What the matrix says that it requires of other governed packages."""
        return self.build.requires if self.build else ()

    @property
    def uses_rocm(self) -> bool:
        return self.runtime.uses_rocm

    @property
    def foreign(self) -> bool:
        """It comes from an address that the matrix does not know, such as a private mirror."""
        return self.origin is None and bool(self.dist.url or self.dist.index)

    def __str__(self) -> str:
        return str(self.dist)


def profile_of(matrix: Matrix, dist: Distribution) -> Profile:
    package = matrix.package(dist.name)
    if package is None or package.role is None:
        return Profile(dist)
    role, version = package.role, dist.version
    addresses = [address for address in (dist.index, dist.url) if address]
    origin = next(filter(None, map(matrix.locate, addresses)), None)
    if role in (Role.SDK, Role.CUDA):
        build = next(iter(matrix.builds(dist.name, version)), None) if version else None
        return Profile(dist, role, package.untagged, build, build, origin)

    build = _build_of(matrix, package, dist, origin) if version and not dist.variant else None
    if build:
        row = build.row
        hip = row.hip or (matrix.hip_major(row.built_for) if row.built_for else package.hip)
        if not addresses:
            origin = matrix.origin(build)
        return Profile(dist, role, row.runtime, build, build, origin, row.built_for, hip)

    label = (version.local if version else None) or ""
    hint = label or dist.variant or (origin.channel if origin else _folder_of(addresses))
    built_for = rocm_named_in(hint)
    runtime = _guess_runtime(matrix, package, dist, origin, hint, built_for)
    kin = _kin_of(matrix, role, version, runtime) if version else None
    hip = matrix.hip_major(built_for) if built_for else package.hip
    if role is Role.TRITON and runtime is not Runtime.CUDA:
        # Triton's runtime model goes with its release, and every ROCm index lists the same file.
        runtime = kin.row.runtime if kin else Runtime.UNKNOWN
        if not rocm_named_in(label):
            built_for, hip = None, kin.row.hip if kin else None
    return Profile(dist, role, runtime, None, kin, origin, built_for, hip)


def _folder_of(addresses: Sequence[str]) -> str:
    """A private mirror often keeps the ROCm release in its path."""
    found = _DOTTED_LABEL.search(unquote(" ".join(addresses)).lower())
    return found[0] if found else ""


def _build_of(matrix: Matrix, package: Package, dist: Distribution, origin: Origin | None) -> Build | None:
    assert dist.version
    builds = matrix.builds(dist.name, dist.version)
    if dist.version.local:
        return max(builds, key=lambda build: bool(origin and origin.holds(build)), default=None)
    if origin:
        # pip matches `==2.4.1` to `2.4.1+rocm6.0`, and some locks keep only what was matched.
        if origin.channel or origin.source.kind != "main":
            named = origin.channel or "{" not in origin.source.url
            builds = [
                b for b in matrix.builds(dist.name) if (public(b.version) if named else b.version) == dist.version
            ]
        return next((build for build in builds if origin.holds(build)), None)
    if (dist.url or dist.index) and package.untagged is Runtime.CUDA:
        return None  # a private index may mirror the main one, or hold a ROCm build under the same name
    if package.role is Role.TRITON:
        return max(builds, key=lambda build: (not build.row.avoid, matrix.on_main_index(build)), default=None)
    return next((build for build in builds if matrix.on_main_index(build)), None)


def _guess_runtime(
    matrix: Matrix, package: Package, dist: Distribution, origin: Origin | None, hint: str, built_for: Release | None
) -> Runtime:
    """`hint` is its label, or failing that the folder that it came from."""
    label = (dist.version.local if dist.version else None) or ""
    if _CUDA_LABEL.match(hint):
        return Runtime.CUDA
    if _CPU_LABEL.match(hint) and package.role is not Role.TRITON:
        return Runtime.CPU
    if package.role is Role.JAXLIB and package.untagged is not Runtime.HOST:
        holds_gpu_code = dist.version and rocm_named_in(label) and predates_plugins(matrix, dist.name, dist.version)
        return Runtime.HOST if holds_gpu_code else package.untagged
    if package.untagged is not Runtime.CUDA:
        return package.untagged
    off_main = origin is not None and origin.source.kind != "main"
    from_sdk_index = origin is not None and off_main and "{channel}" not in origin.source.url
    if "rocm" in label or (off_main and "rocm" in hint) or from_sdk_index:
        if "lw" in label.split("."):
            return Runtime.HOST
        series = matrix.series.get(built_for.series) if built_for else None
        return Runtime.SDK if (series and series.sdk_source) or not built_for else Runtime.BUNDLED
    self_built = label or (dist.version and dist.version.is_prerelease)
    elsewhere = off_main or (origin is None and (dist.url or dist.index))
    return Runtime.UNKNOWN if self_built or elsewhere else Runtime.CUDA


def predates_plugins(matrix: Matrix, name: str, version: Version) -> bool:
    """Whether a jaxlib is of the time when a ROCm build of it held the GPU code itself."""
    monoliths = (build.version.release for build in matrix.builds(name) if build.row.runtime is Runtime.HOST)
    return version.release <= max(monoliths, default=())


def _kin_of(matrix: Matrix, role: Role, version: Version, runtime: Runtime) -> Build | None:
    """A build of the same release, preferring one with the same runtime model."""
    builds = [build for build in matrix.builds_in(role) if build.version.release[:2] == version.release[:2]]
    if role not in (Role.TRITON, Role.TORCH):
        builds = [build for build in builds if build.version.release == version.release]
    if role is Role.TRITON:
        builds = [build for build in builds if build.row.runtime is not Runtime.CUDA and not build.version.local]

    def likeness(build: Build) -> tuple[bool, ...]:
        rocm_alike = build.row.runtime.uses_rocm == (runtime not in (Runtime.CUDA, Runtime.CPU, Runtime.NEUTRAL))
        return rocm_alike, not build.row.avoid, build.version.release == version.release, not build.row.partial

    return max(builds, key=likeness, default=None)
