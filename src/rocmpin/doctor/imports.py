"""The probe's imports: the packages that may not go with their framework, and what a project takes from any package."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from packaging.version import Version

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.files import relative_path
from rocmpin.hook.machine import matches, read
from rocmpin.host.installed import Installed
from rocmpin.host.probe import Probe, Prober
from rocmpin.model import Distribution, Location, normalize
from rocmpin.project.code import ProjectCode
from rocmpin.project.usage import ForeignName, Reached, foreign_names
from rocmpin.resolve.library_age import optional_dependencies
from rocmpin.text import join_first

_MODULE = re.compile(r"[A-Za-z]\w*(\.\w+)*")
_NOT_FOR_IMPORT = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "tools")
_MOST_SUSPECTS = 2
_MOST_NAMED = 2


class FailedImport(NamedTuple):
    """Some names that cannot be imported, for one cause."""

    names: Sequence[str]
    package: Installed
    """The package to blame."""
    suspects: Sequence[Distribution]
    """The packages of which another release may cure it: the one where it failed, and the one that led there."""
    answer: Probe
    uses: Sequence[ForeignName] = ()
    """Where a project's code has the names. There is none if a package was imported for its own sake."""
    is_unused: bool = False
    """Whether it is such a package, and a project's own names import without it."""

    @property
    def reached(self) -> Reached:
        if self.uses:
            return self.uses[0].reached
        return Reached.ON_LOAD if self.is_unused else Reached.ON_START

    @property
    def is_of_arguments(self) -> bool:
        return self.reached is Reached.MAYBE and any("(" in name for name in self.names)

    @property
    def location(self) -> Location | None:
        return self.uses[0].location if self.uses else None

    def describe(self, subject: str) -> str:
        if not self.uses:
            return f"{subject} cannot be imported: {self.answer.error}"
        first, *others = (f"{use.name} ({use.location})" for use in self.uses)
        likewise = f"; it fails on {join_first(others, _MOST_NAMED)} too" if others else ""
        return f"the code uses {first}, and with {subject} that fails: {self.answer.error}{likewise}"


class Imports:
    """Imports an environment's risky packages, and the names that the code in some `projects` uses."""

    def __init__(self, host: HostEnvironment, prober: Prober, projects: Sequence[Path]) -> None:
        self._host = host
        versions = {package.dist.name: package.dist.version for package in host.importable}
        risky = [package for package in host.importable if _is_risky(host, package, versions)]
        self._package_of = {module: package for package in risky for module in _modules_of(package)}
        self._uses = [use for directory in projects for use in foreign_names(ProjectCode(host.matrix, directory))]
        # A library may need more once a framework is loaded, as TensorFlow Probability then needs tf-keras.
        used = {use.name.partition(".")[0] for use in self._uses}
        frameworks = [family.module for family in host.matrix.families.values() if family.module in used]
        names = list(dict.fromkeys([*frameworks, *self._package_of, *(use.name for use in self._uses)]))
        maybe_scripts = [module for module, package in self._package_of.items() if package.dist.tree]
        self.answers = prober.import_each(names, maybe_scripts) if names else {}

    @property
    def by_package(self) -> dict[str, Probe]:
        """One answer for each risky package. Its failure, which sorts last, stands for all its modules."""
        modules = [module for module in self._package_of if module in self.answers]
        modules.sort(key=lambda module: bool(self.answers[module].error))
        return {self._package_of[module].dist.name: self.answers[module] for module in modules}

    def failures(self) -> list[FailedImport]:
        of_packages = {failure.package.dist.name: failure for failure in self._failed_packages()}
        # A project that fails on one of its libraries fails with all those in between, and is told so once.
        of_projects = {failure.answer.error for failure in of_packages.values() if failure.package.dist.tree}
        apart = [one for one in of_packages.values() if one.package.dist.tree or one.answer.error not in of_projects]
        told = {failure.answer.error for failure in apart}
        return [*apart, *(failure for failure in self._failed_uses() if failure.answer.error not in told)]

    def _failed_packages(self) -> Iterator[FailedImport]:
        for module, package in self._package_of.items():
            if (answer := self.answers.get(module)) and answer.error:
                is_unused = self._is_unused(package, answer)
                if is_unused and answer.missing_module:
                    continue  # a library may bring another for a feature that needs more, as flax brings orbax-export
                suspects = [suspect.dist for suspect in self._packages_behind(answer)]
                yield FailedImport([module], package, suspects, answer, is_unused=is_unused)

    def _is_unused(self, package: Installed, failure: Probe) -> bool:
        if package.dist.tree or self._host.matrix.is_add_on(package.dist.name):
            return False
        errors = {self.answers[use.name].error for use in self._uses if use.name in self.answers}
        return bool(errors) and failure.error not in errors

    def _failed_uses(self) -> Iterator[FailedImport]:
        """Yield one failure for each package, with those of its names that the code is surest to come to."""
        by_package: dict[str, FailedImport] = {}
        for use, answer in self._uses_to_tell():
            if behind := self._packages_behind(answer) or self._providers(use.name):
                new = FailedImport([], behind[0], [suspect.dist for suspect in behind], answer, [use])
                first = by_package.setdefault(behind[0].dist.name, new)
                if use.reached is first.reached:
                    uses = list(dict.fromkeys([*first.uses, use]))
                    by_package[behind[0].dist.name] = first._replace(names=[use.name for use in uses], uses=uses)
        yield from by_package.values()

    def _uses_to_tell(self) -> Iterator[tuple[ForeignName, Probe]]:
        """Yield each use that failed, with its answer, unless it may not matter or has another cause that is told."""
        absent = [use for use in self._uses if use.reached is not Reached.MAYBE and use.name not in self.answers]
        stopped = {use.location.file for use in absent}
        for use in self._uses:
            answer = self.answers.get(use.name)
            # What is imported only now and then may well need a package that the project does without.
            if not (answer and answer.error) or (use.reached is Reached.MAYBE and not answer.is_lacking):
                continue
            if "(" in use.name and self._has_failed(use.name.partition("(")[0]):
                continue  # the name itself is told
            if answer.is_lacking and use.location.file in stopped:
                continue  # a library may hide what needs the missing package, as ogb hides its classes for dgl
            yield use, answer

    def _has_failed(self, name: str) -> bool:
        return name in self.answers and self.answers[name].error is not None

    def _packages_behind(self, answer: Probe) -> list[Installed]:
        """Return the last packages on a failure's way, the very last first."""
        paths = map(os.path.realpath, filter(os.path.isabs, reversed(answer.files)))
        importable = self._host.importable
        owners = {each.dist.name: each for path in paths for each in importable if path in (each.record or ())}
        return list(owners.values())[:_MOST_SUSPECTS]

    def _providers(self, name: str) -> list[Installed]:
        """Return the package that has a name's top-level module. A crash leaves no more than that to go by."""
        top = name.partition(".")[0]
        return [package for package in self._host.importable if top in (package.top_level_names or ())][:1]


def _is_risky(host: HostEnvironment, package: Installed, versions: Mapping[str, Version | None]) -> bool:
    """Whether a package is likely not to go with its framework.

    That is an add-on, the user's own project, a library of the kind that is held back, or one whose pin was overridden.
    """
    matrix, dist = host.matrix, package.dist
    if matrix.is_managed(dist.name):
        return matrix.is_add_on(dist.name)
    if dist.is_users_project:
        return True
    offered = matrix.families_of(optional_dependencies(dist))
    if len(offered) == 1 and offered[0].window_days:  # it leaves the choice of a build to the user, as haiku does
        return True
    for requirement in dist.needs(host.target):
        family, version = matrix.family(requirement.name), versions.get(requirement.name)
        if (family and family.window_days) or (version and not requirement.allows(version)):
            return True
    return False


def _modules_of(package: Installed) -> list[str]:
    """Return the modules to import: the one that has the project's name, or else all that are meant to be imported."""
    found = _editable_packages(package) if package.is_editable else _outermost_packages(package)
    modules = [name for name in found if name.partition(".")[0] not in _NOT_FOR_IMPORT and _MODULE.fullmatch(name)]
    namesakes = [module for module in modules if normalize(module) == package.dist.name]
    return namesakes or modules or [package.dist.name.replace("-", "_")]


def _outermost_packages(package: Installed) -> list[str]:
    site = os.path.realpath(package.info.parent)
    paths = [PurePosixPath(relative_path(path, site)) for path in package.record or ()]
    directories = {path.parent for path in paths if path.name == "__init__.py"}
    return sorted(".".join(directory.parts) for directory in directories if directories.isdisjoint(directory.parents))


def _editable_packages(package: Installed) -> list[str]:
    """Return the import packages of an editable install, whose RECORD has none of its files.

    setuptools names them, and other tools put a directory on the import path.
    """
    if named := read(package.info / "top_level.txt").split():
        return named
    directories: list[str] = []
    for path in package.record or ():
        if path.endswith(".pth"):
            directories += filter(os.path.isabs, read(Path(path)).splitlines())
    return [init.parent.name for directory in directories for init in matches(Path(directory), "*/__init__.py")]
