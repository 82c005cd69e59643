"""Hold what would be installed against a project's code, and say what is missing or needs the user's hand."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.matrix import Matrix, Part, Role, profile_of
from rocmpin.matrix.names import may_provide
from rocmpin.model import MAIN_INDEX, Distribution, Finding, Location, Severity, normalize
from rocmpin.project.code import NativePart, ProjectCode
from rocmpin.project.records import Addition, Records
from rocmpin.project.usage import first_argument
from rocmpin.rules import finding_for
from rocmpin.text import join_first, join_words

_MOST_OF_A_KIND = 3

_Imports = Mapping[str, Location]
"""Top-level modules, each with a place that cannot do without it."""


_Planned = TypeVar("_Planned", bound="Installation")


class Installation(Protocol):
    """What an install would bring."""

    @property
    def names(self) -> Collection[str]: ...

    @property
    def directories(self) -> Collection[str]:
        """The absolute paths of the source trees that it builds."""

    @property
    def is_whole(self) -> bool:
        """Whether `names` has the dependencies' own dependencies too."""

    @property
    def command(self) -> str:
        """The command that installs it."""

    def provides(self, module: str) -> bool: ...

    def including(self: _Planned, addition: Addition) -> _Planned | None:
        """Return it with more asked for, or None if that cannot be installed."""


class _Lack(NamedTuple):
    """What an installation leaves a project without, by kind."""

    needed: _Imports
    aside: _Imports
    """The imports that its main work does without."""
    for_cuda: Mapping[str, tuple[Role, Location]]
    parts: Mapping[NativePart, tuple[str, Location] | None]
    """The parts that are not built, each with an import that needs it."""


@dataclass(frozen=True)
class Completion(Generic[_Planned]):
    """An addition from the project's records, the installation with it, and the imports that it provides."""

    addition: Addition
    installation: _Planned
    imports: _Imports


class CodeReview:
    """The review of one project. `records` tell where the project names what its dependency files lack."""

    def __init__(self, matrix: Matrix, code: ProjectCode, records: Records) -> None:
        self._matrix, self._code, self._records = matrix, code, records
        self._family_imports = code.framework_imports()

    def missing_companions(self, names: Collection[str]) -> _Imports:
        """Return the packages that the code imports, and that `names` lacks though it has their framework."""
        return {
            name: place
            for name, place in self._family_imports.items()
            if name not in names and self._matrix.part(name) is Part.COMPANION
            if self._matrix.family(name) in self._matrix.families_of(names)
        }

    def findings(self, installation: Installation) -> Iterator[Finding]:
        lack = self._lack(installation)
        yield from self._on_imports(lack.needed, installation, None if installation.is_whole else Severity.NOTE)
        yield from self._on_imports(lack.aside, installation, Severity.NOTE)
        yield from self._on_optional_framework(installation)
        yield from self._on_extras_in_guide(lack.needed, installation)
        for module, (role, place) in lack.for_cuda.items():
            message = f"this imports {module}, which is written for CUDA and is not installed"
            yield finding_for(
                self._matrix, "cuda-import", message, packages=[role.name], fix=role.advice or "", location=place
            )
        yield from self._on_arguments(installation)
        yield from self._on_native_parts(lack.parts, installation)
        yield from self._on_nvidia_calls()

    def needed_imports(self, installation: Installation) -> _Imports:
        """Return the imports that the project's main work needs, and that an ordinary package would provide."""
        return self._lack(installation).needed

    def cuda_imports(self, installation: Installation) -> _Imports:
        return {module: place for module, (_, place) in self._lack(installation).for_cuda.items()}

    def completion(self, missing: _Imports, installation: _Planned) -> Completion[_Planned] | None:
        """Return what provides some of these imports, if the project has a record of it and it can be installed."""
        addition = self._addition_for(missing)
        if not addition or not (fuller := self._including(installation, addition)):
            return None
        solved = {module: place for module, place in missing.items() if fuller.provides(module)}
        # A package that only looked like a module's is no part of the fix.
        leaner = self._addition_for(solved)
        if leaner and leaner != addition and (enough := self._including(installation, leaner)):
            return Completion(leaner, enough, solved)
        return Completion(addition, fuller, solved) if solved else None

    def _including(self, installation: _Planned, addition: Addition) -> _Planned | None:
        """Return the installation with an addition. The framework of an old guide may have no ROCm build."""
        if not addition.names:
            return None
        ever_looser = (addition, addition.without_pins(self._matrix.is_managed), addition.without_pins(bool))
        return next(filter(None, map(installation.including, dict.fromkeys(ever_looser))), None)

    def _addition_for(self, missing: _Imports) -> Addition | None:
        return self._records.addition_for(missing, missing.keys() & self._family_imports.keys())

    def _lack(self, installation: Installation) -> _Lack:
        missing = self._missing(installation)
        for_cuda = {module: (role, place) for module, place in missing.items() if (role := self._cuda_role(module))}
        parts = {part: self._import_of(part) for part in self._unbuilt_parts(installation)}
        explained = {*for_cuda, *(found[0] for found in parts.values() if found)}
        unexplained = {name: at for name, at in missing.items() if name not in explained}
        aside = {name: at for name, at in unexplained.items() if self._is_aside(name, at, installation)}
        needed = {name: at for name, at in unexplained.items() if name not in aside}
        return _Lack(needed, aside, for_cuda, parts)

    # Imports

    def _missing(self, installation: Installation) -> _Imports:
        """Return the imports that nothing provides, less those of an extra that the README's own code does without."""
        modules = dict.fromkeys([*self._family_imports, *self._code.foreign_modules()])
        doubtful = [module for module in modules if not self._is_provided_by_name(module, installation)]
        doubtful = list(filterfalse(self._records.is_for_other_hardware, doubtful))
        # With no framework at all the project does nothing, whichever extra was meant to bring one.
        needed = [] if self._has_a_framework(installation) else list(self._family_imports)
        optional = set(filter(self._records.is_optional, doubtful)).difference(needed)
        for_extras = self._files_for_extras(optional, installation)
        missing = {}
        for module in doubtful:
            place = self._code.import_on_start(module)
            if place is None and module not in optional:
                place = self._code.unguarded_import(module, () if module in needed else for_extras)
            if place and not installation.provides(module):
                missing[module] = place
        return missing

    def _files_for_extras(self, optional: Iterable[str], installation: Installation) -> set[str]:
        """Return the files that import what only an extra brings, and so are for those who take that extra."""
        lacking = filterfalse(installation.provides, optional)
        return {path for module in lacking for path in self._code.files_importing(module)}

    def _is_provided_by_name(self, module: str, installation: Installation) -> bool:
        """Whether it has a package of the module's name or role, which settles most without parsing or fetching."""
        return self._matrix.slot(normalize(module)) in map(self._matrix.slot, installation.names)

    def _is_aside(self, module: str, place: Location, installation: Installation) -> bool:
        """Whether the project does its main work without an import. With no framework at all, it hardly does."""
        if module in self._family_imports and not self._has_a_framework(installation):
            return self._code.is_side_script(place.file)
        is_for_a_later_step = self._code.only_scripts_import(module) and self._records.comes_after_first_run(module)
        return is_for_a_later_step or self._code.is_side_code(place.file)

    def _on_imports(
        self, missing: _Imports, installation: Installation, severity: Severity | None
    ) -> Iterator[Finding]:
        """Yield a finding with a command for the imports that the project has a record of, and one for the others."""
        if found := self.completion(missing, installation):
            yield self._finding(found.imports, installation, found.addition, found.installation.command, severity)
            missing = {module: place for module, place in missing.items() if module not in found.imports}
        if missing:
            fix = "" if installation.is_whole else "`rocmpin install --dry-run` tells whether a dependency brings that"
            if not fix and (frameworks := [module for module in missing if module in self._family_imports]):
                rest = ", with the package of each other module" if len(frameworks) < len(missing) else ""
                fix = f"add {join_words(frameworks)} to the command{rest}"
            yield self._finding(missing, installation, self._records.addition_for(missing, ()), fix, severity)

    def _finding(
        self,
        missing: _Imports,
        installation: Installation,
        addition: Addition | None,
        fix: str,
        severity: Severity | None,
    ) -> Finding:
        lack = "which nothing in the plan provides" if installation.is_whole else "which the main requirements omit"
        records = f"; see {join_first(addition.sources, _MOST_OF_A_KIND)}" if addition and addition.sources else ""
        return finding_for(
            self._matrix,
            "import-missing" if self._family_imports.keys().isdisjoint(missing) else "framework-missing",
            f"the code imports {describe_imports(missing)}, {lack}{records}",
            packages=map(normalize, missing),
            severity=severity,
            fix=fix,
            location=next(iter(missing.values())),
        )

    def _on_optional_framework(self, installation: Installation) -> Iterator[Finding]:
        """Warn if the project runs without a framework, and so off the GPU, unless one of its extras is taken."""
        if self._family_imports or not installation.is_whole or self._has_a_framework(installation):
            return
        frameworks = sorted(filter(self._matrix.has_fixed_source, self._code.all_foreign_modules()))
        addition = self._records.addition_for(frameworks, frameworks)
        if addition and addition.extra and (fuller := installation.including(addition._replace(records=()))):
            usable = join_words(frameworks, "or")
            message = f"the plan has no framework, and the code can use {usable}; see {addition.sources[0]}"
            yield finding_for(self._matrix, "framework-missing", message, packages=frameworks, fix=fuller.command)

    def _has_a_framework(self, installation: Installation) -> bool:
        return any(map(self._matrix.has_fixed_source, installation.names))

    def _on_extras_in_guide(self, missing: _Imports, installation: Installation) -> Iterator[Finding]:
        """Warn of the extras that the README starts with. The code may import what they bring in any way at all."""
        offered = self._addition_for(missing) or Addition()
        extras = [extra for extra in self._records.extras_to_start_with() if self._lacking(extra, installation)]
        if not installation.is_whole or all(extra.extra == offered.extra for extra in extras):
            return
        fuller: Installation | None = installation
        for extra in extras:
            fuller = fuller and fuller.including(extra)
        names = [name for extra in extras for name in self._lacking(extra, installation)]
        options = " ".join(f"--extra {extra.extra}" for extra in extras)
        message = f"the README installs the project with {options}, and without that the plan lacks {join_first(names)}"
        fix = fuller.command if fuller else f"add {options} to see why that is refused, and what comes nearest"
        yield finding_for(self._matrix, "import-missing", message, packages=names, fix=fix)

    def _on_arguments(self, installation: Installation) -> Iterator[Finding]:
        """Warn of an argument that makes a library load a package which is not there."""
        slots = set(map(self._matrix.slot, installation.names))
        for row in self._matrix.apis:
            is_lacking = row.arguments and self._matrix.slot(row.package) not in slots
            if is_lacking and row.rule and (found := first_argument(self._code, row.arguments)):
                argument, place = found
                yield finding_for(
                    self._matrix,
                    row.rule,
                    f"this passes {argument}, which fails without {row.package}",
                    packages=[row.package],
                    severity=Severity.WARNING if installation.is_whole else Severity.NOTE,
                    location=place,
                )

    def _lacking(self, addition: Addition, installation: Installation) -> list[str]:
        """Return the packages that an addition would bring, less those that are of no use without CUDA."""
        slots = set(map(self._matrix.slot, installation.names))
        return [name for name in addition.names if not (self._matrix.slot(name) in slots or self._cuda_role(name))]

    def _cuda_role(self, module: str) -> Role | None:
        """Return the add-on that a module is named for, if its makers' own build is for CUDA."""
        name = normalize(module)
        role = self._matrix.role(name) or self._matrix.roles.get(name)
        if role is None or role.part is not Part.EXTENSION:
            return None
        profile = profile_of(self._matrix, Distribution(self._matrix.usual_package(role), None, MAIN_INDEX))
        if profile.verdict and profile.verdict.is_a_fault:
            return role
        # One that stands alone mostly runs on the CPU. And one that the project tells how to install is only missing.
        has_own_builds = role.family and role.cuda_rule and role.advice
        return role if has_own_builds and not self._records.addition_for([module], ()) else None

    # What needs the user's hand

    def _unbuilt_parts(self, installation: Installation) -> list[NativePart]:
        parts = self._code.native_parts()
        return [part for part in parts if os.path.abspath(part.directory) not in installation.directories]

    def _import_of(self, part: NativePart) -> tuple[str, Location] | None:
        """Return a module that the code imports and that the part seems to give, with the place of the import."""
        if part.is_package or part.is_missing:
            name = normalize(Path(os.path.abspath(part.directory)).name)
            for module in self._code.modules:
                if may_provide(self._matrix, name, module) and (place := self._code.unguarded_import(module)):
                    return module, place
        return None

    def _on_native_parts(
        self, parts: Mapping[NativePart, tuple[str, Location] | None], installation: Installation
    ) -> Iterator[Finding]:
        if missing := [part for part in parts if part.is_missing]:
            names = join_first(part.directory for part in missing)
            message = f"git has not checked out {names}, which {missing[0].location} lists"
            yield self._not_compiled(message, missing, parts, "git submodule update --init --recursive")
        if packages := [part for part in parts if part.is_package]:
            paths = [os.path.join(".", os.path.relpath(part.directory)) for part in packages]
            message = f"this install does not build {join_first(paths)} (see {packages[0].location})"
            yield self._not_compiled(message, packages, parts, f"{installation.command} {THIS_SYSTEM.join(paths)}")
        if loose := [part for part in parts if not (part.is_package or part.is_missing)]:
            sources = join_first((part.location for part in loose), _MOST_OF_A_KIND)
            message = f"this install does not compile the project's CUDA sources, such as {sources}"
            yield self._not_compiled(message, loose, parts, "if the project compiles them as it runs, it needs hipcc")

    def _not_compiled(
        self,
        message: str,
        parts: Sequence[NativePart],
        imports: Mapping[NativePart, tuple[str, Location] | None],
        fix: str,
    ) -> Finding:
        needed = next(filter(None, map(imports.get, parts)), None)
        if needed:
            message = f"{message}, and {needed[1]} imports {needed[0]}"
        severity = Severity.WARNING if needed else Severity.NOTE
        return finding_for(
            self._matrix, "not-compiled", message, severity=severity, fix=fix, location=parts[0].location
        )

    def _on_nvidia_calls(self) -> Iterator[Finding]:
        first_in_file = {call.location.file: call for call in reversed(list(self._code.nvidia_calls()))}
        if calls := list(reversed(first_in_file.values())):
            others = f", as does the code at {join_first(call.location for call in calls[1:])}" if calls[1:] else ""
            assumptions = dict.fromkeys(call.assumption for call in calls)
            message = f"this {join_words((one.what for one in assumptions), 'or')}{others}, which fails on an AMD GPU"
            fix = "; ".join(one.advice for one in assumptions)
            yield finding_for(self._matrix, "nvidia-call", message, fix=fix, location=calls[0].location)


def describe_imports(imports: _Imports) -> str:
    return join_first(f"{module} ({where})" for module, where in imports.items())
