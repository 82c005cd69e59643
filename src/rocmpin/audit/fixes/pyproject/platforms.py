"""The markers that keep a fix to x86-64 Linux, as a project's one file serves its users on every platform."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from packaging.markers import Marker

from rocmpin.model import holds
from rocmpin.target import Target


class System(NamedTuple):
    """A platform that the ROCm builds are not for, by the values that markers see there."""

    sys_platform: str
    platform_system: str
    platform_machine: str
    os_name: str = "posix"


_LINUX_ON_ARM = System("linux", "Linux", "aarch64")
_SYSTEMS = (
    System("darwin", "Darwin", "arm64"),
    System("darwin", "Darwin", "x86_64"),
    System("win32", "Windows", "AMD64", "nt"),
    _LINUX_ON_ARM,
)


class Halves(NamedTuple):
    """A marker cut in two."""

    for_rocm: str
    for_others: str


class OtherSystems:
    """The platforms beside x86-64 Linux that a project is for."""

    def __init__(self, target: Target, extras: Collection[str], environments: Sequence[str]) -> None:
        """`environments` are the markers that the project is limited to, if it has any."""
        self._target, self._extras = target, extras
        self.all = [one for one in _SYSTEMS if any(self.admits(marker, one) for marker in environments or [""])]

    def admits(self, marker: Marker | str | None, system: System) -> bool:
        """Raises `InvalidMarker`."""
        if not marker:
            return True
        parsed = Marker(str(marker))
        return any(holds(parsed, self._target, extra=extra, **system._asdict()) for extra in ("", *self._extras))

    def split(self, marker: Marker | str | None, systems: Iterable[System]) -> Halves | None:
        """Take these systems out of a marker. None if it holds on none of them."""
        leaving = [system for system in systems if self.admits(marker, system)]
        names = {system.sys_platform for system in leaving} - {"linux"}
        # Each test that keeps some of them out, with its opposite.
        tests = [(f"sys_platform != '{name}'", f"sys_platform == '{name}'") for name in names]
        if len(names) > 1:
            tests = [("sys_platform == 'linux'", "sys_platform != 'linux'")]
        if _LINUX_ON_ARM in leaving:
            tests.append(("platform_machine == 'x86_64'", "platform_machine != 'x86_64'"))
        if not tests:
            return None
        keeping_out, letting_in = zip(*tests, strict=True)
        return Halves(_both(marker, " and ".join(keeping_out)), _both(marker, " or ".join(letting_in)))

    def confined(self, marker: Marker | str | None, systems: Iterable[System]) -> str:
        """The marker without these systems. Empty if there is none, and none is needed."""
        halves = self.split(marker, systems)
        return halves.for_rocm if halves else _spelled(marker)


def _both(marker: Marker | str | None, condition: str) -> str:
    if not marker:
        return condition
    return " and ".join(f"({part})" if " or " in part else part for part in (_spelled(marker), condition))


def _spelled(marker: Marker | str | None) -> str:
    """With the single quotes that suit a TOML string."""
    return str(marker or "").replace('"', "'")
