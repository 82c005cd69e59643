"""What a package requires on the target: its metadata, with the GPU's extras filled in."""

from __future__ import annotations

from dataclasses import replace

from packaging.requirements import InvalidRequirement

from rocmpin.matrix import Role, profile_of
from rocmpin.matrix.sdk import stated_requirements
from rocmpin.model import MAIN_INDEX, Finding, Requirement, applicable
from rocmpin.resolve.catalog import Metadata
from rocmpin.resolve.finder import Finder
from rocmpin.resolve.nodes import Package
from rocmpin.rules import finding_for

_ALL_DEVICES = "device-all"


class Unusable(Exception):
    """This build cannot be had, though another may."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Dependencies:
    def __init__(self, finder: Finder) -> None:
        self.finder, self.matrix, self.target = finder, finder.matrix, finder.target
        self._metadata: dict[Package, Metadata] = {}

    def for_this_target(self, need: Requirement) -> Requirement:
        """The set stands in for jax's ROCm extras, and the target's GPUs for all of them."""
        role, extras = self.matrix.role(need.name), need.extras
        if role is Role.JAX:
            extras = frozenset(extra for extra in extras if not extra.startswith("rocm"))
        elif role and _ALL_DEVICES in extras and self.target.gfx:
            extras = extras - {_ALL_DEVICES} | {f"device-{gfx}" for gfx in self.target.gfx}
        return need if extras == need.extras else replace(need, extras=extras)

    def of(self, package: Package, extras: frozenset[str] = frozenset()) -> list[Requirement]:
        if package.dist.name in self.finder.request.locked:
            return []
        metadata = self.metadata(package)
        extras = extras or self.device_extras(package)
        try:
            needs = applicable(metadata.requires, self.target, extras)
        except InvalidRequirement as error:
            message = f"{package.dist} has invalid metadata: {str(error).splitlines()[0]}"
            raise self._unusable("no-solution", package, message) from None
        if _ALL_DEVICES in extras and package.artifact and not package.artifact.is_wheel:
            needs = self._published_devices(package, needs)
        return needs

    def metadata(self, package: Package) -> Metadata:
        if package not in self._metadata:
            self._metadata[package] = self._read_metadata(package)
        return self._metadata[package]

    def _read_metadata(self, package: Package) -> Metadata:
        finder = self.finder
        if not finder.realise(package):
            place = "the main index" if package.dist.index in (MAIN_INDEX, None) else package.dist.index
            hashed = " with the hash that was asked for" if finder.hashes(package.dist.name) is not None else ""
            raise self._unusable("not-on-index", package, f"{place} offers no {package.dist} for {self.target}{hashed}")
        artifact, dist = package.artifact, package.dist
        if artifact is None:
            return Metadata(dist.requires)
        if artifact.is_wheel and self.target.wheel_rank(artifact.filename) is None:
            raise self._unusable("python-unsupported", package, f"{artifact.filename} is not for {self.target}")
        if not artifact.is_wheel and not finder.may_build(dist.name):
            message = f"{artifact.filename} is an sdist, and building it would run its code"
            raise self._unusable("no-solution", package, message, f"pass --allow-sdist {dist.name}")
        if not artifact.is_wheel and (stated := stated_requirements(self.matrix, dist, self.target)):
            return Metadata(stated)
        metadata = finder.catalog.metadata(artifact, self.target)
        if metadata.requires_python and not self.target.accepts(metadata.requires_python):
            raise self._unusable("python-unsupported", package, f"{dist} requires Python {metadata.requires_python}")
        return metadata

    def device_extras(self, package: Package) -> frozenset[str]:
        """On an index that serves every GPU, a build has no kernels unless an extra names the GPU."""
        origin = profile_of(self.matrix, package.dist).origin
        if not (origin and origin.source.device_extras and self.matrix.family(package.dist.name) == "torch"):
            return frozenset()
        wanted = frozenset(f"device-{gfx}" for gfx in self.target.gfx)
        offered = frozenset(extra for extra in self.metadata(package).extras if extra.startswith("device-"))
        if offered and (lacking := sorted(wanted - offered)):
            raise self._unusable("gfx-missing", package, f"{package.dist} has no extra {lacking[0]}")
        return wanted & offered if wanted else offered & {_ALL_DEVICES} or offered

    def _published_devices(self, package: Package, needs: list[Requirement]) -> list[Requirement]:
        """Stated metadata names every GPU that the matrix knows; a release may have packages for fewer."""
        catalog, origin = self.finder.catalog, profile_of(self.matrix, package.dist).origin
        devices = [need for need in needs if "-device-" in need.name]
        for need in devices:
            catalog.expect(need, self.target, origin)
        absent = [
            need
            for need in devices
            if not any(need.allows(file.version) for file in catalog.listing(need.name, self.target, origin).files)
        ]
        return [need for need in needs if need not in absent]

    def _unusable(self, rule_id: str, package: Package, message: str, fix: str = "") -> Unusable:
        evidence = ["measured: the index's listing and the file's metadata"]
        return Unusable(
            finding_for(self.matrix, rule_id, message, packages=[package.dist.name], fix=fix, evidence=evidence)
        )
