"""Fetch and unpack a plan's wheels. Each is unpacked while the others are still being downloaded."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.workers import in_parallel
from rocmpin.install.editables import Editable
from rocmpin.plan.planner import DOWNLOADS_AT_ONCE, Plan, Planned, builds_after
from rocmpin.resolve.catalog import Artifact
from rocmpin.store.wheels import Store, StoredWheel
from rocmpin.wheels import CoreMetadata

if TYPE_CHECKING:
    from rocmpin.index.framework_builds import FrameworkBuilds

_LARGE_WHEEL = 1_000_000
_LARGE_AT_ONCE = 2
"""With more, they would share the link and all arrive last, and the largest would then be unpacked by itself."""


class Gathered(NamedTuple):
    wheels: list[StoredWheel]
    """In the plan's order."""
    editables: list[Editable]


def gather(catalog: IndexCatalog, store: Store, plan: Plan, resolved: Collection[str]) -> Gathered:
    """`resolved` names the packages that were chosen by their metadata, and not taken from a lock."""
    return _Gatherer(catalog, store, plan, resolved).gather()


class _Gatherer:
    def __init__(self, catalog: IndexCatalog, store: Store, plan: Plan, resolved: Collection[str]) -> None:
        self._catalog, self._store, self._resolved = catalog, store, resolved
        self._target = plan.request.target
        self._editables = [file for file in plan.files if file.tree and file.tree.is_editable]
        self._plan = plan._replace(packages=[one for one in plan.packages if one.file not in self._editables])
        self._wheels: dict[str, StoredWheel] = {}
        self._is_over = False

    def gather(self) -> Gathered:
        self._get([package for package in self._plan.packages if not self._catalog.is_built_late(package.file)])
        wheels = [self._wheels.get(dist.name) or self._build(file) for dist, file in self._plan.packages]
        return Gathered(wheels, [self._editable(file) for file in self._editables])

    def _get(self, packages: Sequence[Planned]) -> None:
        lacking = []
        for package in packages:
            if wheel := self._find(package):
                self._wheels[package.dist.name] = wheel
            else:
                lacking.append(package)
        lacking.sort(key=lambda package: -(package.file.size or 0))  # the largest takes longest, so it starts first
        large = [package for package in lacking if (package.file.size or 0) >= _LARGE_WHEEL]
        small_at_once = DOWNLOADS_AT_ONCE - min(len(large), _LARGE_AT_ONCE)
        lanes = [(large, _LARGE_AT_ONCE), (lacking[len(large) :], small_at_once)]
        try:
            in_parallel(lambda lane: in_parallel(self._add, *lane), lanes, len(lanes))
        finally:
            self._is_over = True  # a failure in one lane ends the other

    def _find(self, package: Planned) -> StoredWheel | None:
        """With no need of the wheel itself. Where there is a doubt, fetching that gives the verdict."""
        dist, file = package
        if not file.is_wheel or dist.sha256 is None:
            return None
        wheel = self._store.find(dist.sha256, partial(self._catalog.verified_wheel, file, self._target))
        return wheel if wheel and self._is_as_planned(wheel.contents.metadata, file) else None

    def _is_as_planned(self, own: CoreMetadata, file: Artifact) -> bool:
        if own.name != file.name or own.version.partition("+")[0] != file.version.public:
            return False
        if file.name not in self._resolved:
            return True
        planned = self._catalog.metadata(file, self._target)
        return (tuple(planned.requires), planned.requires_python) == (own.requires, own.requires_python)

    def _add(self, package: Planned) -> None:
        if not self._is_over:
            fetch = partial(self._catalog.verified_wheel, package.file, self._target)
            self._wheels[package.dist.name] = self._store.add(fetch)

    def _build(self, file: Artifact) -> StoredWheel:
        wheel = self._catalog.late_wheel(file, self._builds)
        return self._store.add(lambda: wheel)

    @cached_property
    def _builds(self) -> FrameworkBuilds:
        """pip gives a build its framework, and needs the wheels themselves for that."""
        files = in_parallel(lambda wheel: wheel.fetch(), list(self._wheels.values()), DOWNLOADS_AT_ONCE)
        return builds_after(self._catalog, self._plan, files)

    def _editable(self, file: Artifact) -> Editable:
        assert file.tree
        if self._catalog.is_built_late(file):
            environment = self._builds.environment(self._catalog.source(file))
        else:
            environment = self._catalog.trees.environment(file.tree, self._target)
        return Editable(self._catalog.trees.locate(file.tree).folder, environment)
