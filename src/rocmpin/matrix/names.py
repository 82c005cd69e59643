"""What a package is called in conda and in imports, by the matrix's `[[naming]]` rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from fnmatch import fnmatchcase

from rocmpin.matrix.lookup import Matrix
from rocmpin.model import Requirement, normalize

_BUILT_WITHOUT_PYTHON = re.compile(r"h[0-9a-f]{7}_\d+")
"""A build string with only a hash and a number. That of a Python package has `py` in it."""


class CondaKind(Enum):
    """What a conda package is, if it is no Python package of the index."""

    CUDA = auto()
    LIBRARY = auto()
    PROGRAM = auto()


def from_conda(matrix: Matrix, line: Requirement) -> Requirement | None:
    """Return a conda package as a requirement on the index, or None if it is known to be no Python package.

    A name that the matrix lacks is taken to be the same there.
    """
    if conda_kind(matrix, line):
        return None
    renamed = _renamed(matrix, line.name) or line
    return replace(line, name=renamed.name, extras=renamed.extras, variant=None, conda_channel="", conda_build="")


def _renamed(matrix: Matrix, conda_name: str) -> Requirement | None:
    for naming in matrix.namings:
        if conda_name in naming.from_conda:
            return naming.from_conda[conda_name]
    packages = (package for package in matrix.packages.values() if conda_name in package.conda)
    return next((Requirement(package.name) for package in packages), None)


def conda_kind(matrix: Matrix, line: Requirement) -> CondaKind | None:
    """Return what a conda package is, or None for one that may be a Python package."""
    if _renamed(matrix, line.name) or matrix.has_fixed_source(line.name):
        return None
    namings = matrix.namings
    if _matches(line.name, (naming.conda_cuda for naming in namings)):
        return CondaKind.CUDA
    if _matches(line.name, (naming.conda_libraries for naming in namings)):
        return CondaKind.LIBRARY
    # A private channel's package has nothing to do with one of its name on the index.
    is_private = line.conda_channel and not _matches(
        normalize(line.conda_channel), (naming.conda_channels for naming in namings)
    )
    if is_private or _matches(line.name, (naming.conda_programs for naming in namings)):
        return CondaKind.PROGRAM
    return CondaKind.LIBRARY if _BUILT_WITHOUT_PYTHON.fullmatch(line.conda_build) else None


def _matches(name: str, lists: Iterable[Iterable[str]]) -> bool:
    return any(fnmatchcase(name, normalize(pattern)) for patterns in lists for pattern in patterns)


def provides(matrix: Matrix, package: str, module: str) -> bool:
    """Whether a package is known to provide a module, or if none is, has its name. `sklearn` is only a placeholder."""
    known = [name for naming in matrix.namings for name in naming.imports.get(module, ())]
    return package in known if known else package == normalize(module)


def known_provider(matrix: Matrix, module: str) -> Requirement | None:
    """Return the usual package for a module, if that is known. A recipe may know that only some releases have it."""
    for_builds = (line for recipe in matrix.recipes if recipe.setup_imports == module for line in recipe.requires)
    usual = (Requirement(name) for naming in matrix.namings for name in naming.imports.get(module, ()))
    return next(usual, None) or next(for_builds, None)


def imports_in_turn(matrix: Matrix) -> dict[str, str]:
    """Return the top-level module that each of some submodules needs, as `torch.utils.tensorboard` does tensorboard."""
    return {name: module for naming in matrix.namings for name, module in naming.imports_in_turn.items()}


def overlapping(matrix: Matrix, packages: Collection[str]) -> Iterator[list[str]]:
    """Yield each group of these packages that install one module over each other, as OpenCV's four builds do."""
    for naming in matrix.namings:
        groups = ([name for name in providers if name in packages] for providers in naming.imports.values())
        yield from (group for group in groups if len(group) > 1)


def may_provide(matrix: Matrix, package: str, module: str) -> bool:
    """Whether a package's name suggests the module, as dm-haiku does `haiku` and pyyaml `yaml`.

    That is a guess: pytorch-lightning has no `lightning`.
    """
    word, words = normalize(module), f"-{package}-"
    is_in_name = f"-{word}-" in words or f"-py{word}-" in words or word.replace("-", "") == package.replace("-", "")
    return provides(matrix, package, module) or (is_in_name and package != word)
