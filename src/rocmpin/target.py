"""The machine that a plan is for, which need not be this one, and the releases and platforms that describe it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, lru_cache
from itertools import product

from packaging.specifiers import SpecifierSet

from rocmpin.hook.release import Release as Release
from rocmpin.hook.release import Span as Span
from rocmpin.hook.release import describe_range
from rocmpin.hook.system import LINUX, System


def describe_runs(chosen: Iterable[Release], every: Sequence[Release], between: str = " to ") -> str:
    """Name the chosen releases briefly, joining those that are neighbours in `every`. A row has `..` between."""
    runs: list[list[Release]] = []
    previous = None
    for position in sorted(map(every.index, chosen)):
        if position - 1 != previous:
            runs.append([])
        runs[-1].append(every[position])
        previous = position
    return ", ".join(describe_range(run[0], run[-1], between) for run in runs)


# The target


DEFAULT_GLIBC = Release((2, 28))
PYTHONS = [Release((3, minor)) for minor in range(8, 16)]
FIRST_PYTHON_WITHOUT_SETUPTOOLS = Release((3, 12))
"""An earlier one seeds each new venv with setuptools."""


@dataclass(frozen=True)
class Target:
    """CPython on x86-64, with a ROCm release and GPUs where they are known."""

    python: Release
    rocm: Release | None = None
    gfx: tuple[str, ...] = ()
    glibc: Release | None = None
    free_threaded: bool = False
    system: System = LINUX

    @cached_property
    def markers(self) -> dict[str, str]:
        """The value of every PEP 508 marker variable, so that none of this machine's leaks in."""
        full_version = str(Release((*self.python, 0)[:3]))
        return {
            "implementation_name": "cpython",
            "implementation_version": full_version,
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_version": "",
            "python_full_version": full_version,
            "python_version": str(self.python.series),
            **self.system.markers,
        }

    def accepts(self, requires_python: str) -> bool:
        """Whether the target's Python meets a `Requires-Python` specifier."""
        return _is_within(self.markers["python_full_version"], requires_python)

    def with_python(self, python: Release) -> Target:
        """Return the target with this Python's ordinary build, as `--python-version` means it without a `t`."""
        return replace(self, python=python, free_threaded=False)

    @property
    def python_label(self) -> str:
        """The Python as `--python-version` takes it."""
        return f"{self.python}{'t' if self.free_threaded else ''}"

    @cached_property
    def _tag_ranks(self) -> dict[tuple[str, str, str], int]:
        """Each tag that the target can install, with its place in pip's order of preference."""
        from packaging.tags import compatible_tags, cpython_tags

        platforms = self.system.platform_tags(self.glibc or DEFAULT_GLIBC)
        version = self.python[:2]
        interpreter = f"cp{version[0]}{version[1]}"
        abi = interpreter + ("t" if self.free_threaded else "")
        tags = [*cpython_tags(version, [abi], platforms), *compatible_tags(version, interpreter, platforms)]
        return {(tag.interpreter, tag.abi, tag.platform): rank for rank, tag in enumerate(tags)}

    @cached_property
    def _ranks_seen(self) -> dict[tuple[str, ...], int | None]:
        """A cache for `wheel_rank`: a page has thousands of wheels and only a few different tags."""
        return {}

    def wheel_rank(self, filename: str) -> int | None:
        """Return how well a wheel suits the target, lower being better, or None if it cannot be installed."""
        tags = tuple(filename.removesuffix(".whl").rsplit("-", 3)[1:])
        if len(tags) != 3:
            return None
        if tags not in self._ranks_seen:
            self._ranks_seen[tags] = self._best_rank(*tags)
        return self._ranks_seen[tags]

    def _best_rank(self, pythons: str, abis: str, platforms: str) -> int | None:
        """Return the best rank in a compressed tag set, whose parts may list several values, as `py2.py3` does."""
        tags = product(pythons.lower().split("."), abis.lower().split("."), platforms.lower().split("."))
        return min((self._tag_ranks[tag] for tag in tags if tag in self._tag_ranks), default=None)

    def __str__(self) -> str:
        parts = [f"ROCm {self.rocm}"] if self.rocm else []
        system = "" if self.system is LINUX else f" on {self.system}"
        return ", ".join([*parts, *self.gfx, f"Python {self.python.series}{system}"])


def is_free_threaded() -> bool:
    """Whether the Python that runs rocmpin is a free-threaded build."""
    return "free-threading" in sys.version


@lru_cache(maxsize=512)
def _is_within(version: str, specifier: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(version, prereleases=True)
    except ValueError:
        return True  # pip too skips a specifier that it cannot read


# The platform that a file's name, a heading or a shell condition mentions


# `amd64` is a processor, `procmon` has the letters by chance, and `rocmpin` is only our own name.
_ROCM = re.compile(
    r"(?<![a-z])rocm(?!pin)|rocm(?![a-z])|radeon|(?<![a-z])(?:amd|amdgpu|hip|gfx\d\w+|mi\d{3}[ax]?)(?![a-z0-9])"
)
_OTHER = re.compile(
    r"cuda|nvidia|nvcc|darwin|macos|windows|mingw|msys|cygwin|gaudi|ascend"
    r"|(?<![a-z])(?:cu\d{2,3}|cpu|mac|osx|mps|mlx|apple|win|win32|win64|xpu|intel|tpu|npu|hpu|aarch64|arm64)(?![a-z0-9])"
)


class Platform(Enum):
    """The hardware that a name or a heading is about."""

    ROCM = "ROCm"
    OTHER = "another platform"


def platform_named(text: str) -> Platform | None:
    """Return the platform that the text names, or None if it names neither ROCm nor another, or both."""
    is_rocm, is_other = names_rocm(text), _OTHER.search(text.lower()) is not None
    if is_rocm == is_other:
        return None
    return Platform.ROCM if is_rocm else Platform.OTHER


def names_rocm(text: str) -> bool:
    return _ROCM.search(text.lower()) is not None


def platform_of_last(texts: list[str]) -> Platform | None:
    """Return the platform of the last text to name one: in a path or a chain of headings, that is the most specific."""
    return next(filter(None, map(platform_named, reversed(texts))), None)
