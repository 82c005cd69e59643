"""What to type for the project in the working directory, by its guide and its imports and not by a whole file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.matrix import Matrix
from rocmpin.matrix.names import known_provider, may_provide
from rocmpin.model import Location, Requirement
from rocmpin.plan.inputs import Inputs
from rocmpin.project.layout import find_choices
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.project.code import ProjectCode
    from rocmpin.project.guide import Record

_FEWEST_FOR_A_LIST = 3
"""Whoever names fewer packages is adding to an environment, and need not wait for the code to be read."""


def is_typed_for_current_project(inputs: Inputs) -> bool:
    """Whether the working directory is a clone, and the command takes the place of a dependency file for it.

    That is so if it names all that the code imports, or if there is no such file and it names some of that.
    """
    matrix, typed = inputs.matrix, {line.name for line in inputs.requirements[0].requirements}
    if not typed or inputs.wanted.files or not os.path.exists(".git"):
        return False
    if not find_choices(Path()):
        return not typed.isdisjoint(needs_without_a_file(matrix).requirements)
    imported = imported_packages(matrix, inputs.target) if len(typed) >= _FEWEST_FOR_A_LIST else {}
    return len(imported) >= _FEWEST_FOR_A_LIST and typed.issuperset(imported)


class Needs(NamedTuple):
    """What a project with no dependency file needs."""

    requirements: dict[str, str]
    """What to type for each package, by name."""
    unknown: list[str]
    """The modules and packages that it needs too, and for which no requirement can be written."""
    places: list[Location]
    """The lines of its guides that install something."""
    optional: set[str]
    """The names of those requirements that its main work does without."""


def needs_without_a_file(matrix: Matrix) -> Needs:
    """Return what the project's guide installs, and what its code imports where the matrix knows the package."""
    from rocmpin.project.code import ProjectCode
    from rocmpin.project.guide import read_guides

    lines = read_guides(matrix, Path())
    if not lines and not os.path.exists(".git"):
        return Needs({}, [], [], set())  # it may be a home directory
    code = ProjectCode(matrix, Path())
    optional = _optional_in_guide(matrix, code, lines)
    typed = {line.name: line.text for line in lines if not line.has_own_index}
    to_add = [line.name for line in lines if line.has_own_index]
    for module in _modules_needed(matrix, code, optional):
        if not any(may_provide(matrix, line.name, module) for line in lines) or matrix.has_fixed_source(module):
            if known := _package_of(matrix, module):
                typed.setdefault(known.name, str(known))
            else:
                to_add.append(module)
    return Needs(typed, to_add, [line.location for line in lines], optional)


def _modules_needed(matrix: Matrix, code: ProjectCode, optional: set[str]) -> list[str]:
    """Return the frameworks that the code imports, and what else it needs outside the files for `optional` packages."""
    of_optional = [module for module in code.modules if any(may_provide(matrix, name, module) for name in optional)]
    optional_files = {path for module in of_optional for path in code.files_importing(module)}
    others = [module for module in code.foreign_modules() if code.unguarded_import(module, optional_files)]
    return list(dict.fromkeys([*code.framework_imports(), *others]))


def _optional_in_guide(matrix: Matrix, code: ProjectCode, lines: Sequence[Record]) -> set[str]:
    """Return the packages of the guide's later sections, less those from an index that the code cannot do without."""
    from rocmpin.project.guide import in_first_section

    def is_needed(line: Record) -> bool:
        modules = (module for module in code.modules if may_provide(matrix, line.name, module))
        return "://" not in line.text and any(map(code.unguarded_import, modules))

    main = in_first_section(lines)
    return {line.name for line in lines if line not in main and not is_needed(line)}


def imported_packages(matrix: Matrix, target: Target) -> dict[str, str]:
    """Return what to type for each package that the code imports anywhere, with the pin that the project gives it."""
    from rocmpin.project.code import ProjectCode
    from rocmpin.project.records import Records

    code = ProjectCode(matrix, Path())
    records = map(Records(matrix, target, Path(), taken=()).record_of, sorted(code.all_foreign_modules()))
    typed = {one.name: one.text for one in records if one and not (one.has_own_index or "://" in one.text)}
    for module in _modules_needed(matrix, code, set()):
        if not any(may_provide(matrix, name, module) for name in typed) and (known := _package_of(matrix, module)):
            typed.setdefault(known.name, str(known))
    return typed


def _package_of(matrix: Matrix, module: str) -> Requirement | None:
    return Requirement(module) if matrix.has_fixed_source(module) else known_provider(matrix, module)
