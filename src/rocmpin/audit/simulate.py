"""Simulate one run of a script: what its image and modules provide, and what each pip command adds to that."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.audit.discovery import path_from, platform_of
from rocmpin.audit.file import Auditor
from rocmpin.audit.predict import predict
from rocmpin.audit.requirements import dependencies_of, family_of, is_exact, merged_requirements
from rocmpin.files import STDIN
from rocmpin.matrix import Family, Matrix, Part, rocm_named_in
from rocmpin.matrix.rows import Image
from rocmpin.model import Distribution, Finding, Location, Requirement, Severity
from rocmpin.reasons import notes as reasons
from rocmpin.rules import finding_for, waive
from rocmpin.scripts.documents import InstallCommand
from rocmpin.scripts.runs import BlindSpot, Run
from rocmpin.scripts.words import UNKNOWN
from rocmpin.target import Platform, Release, platform_named

# Play the steps of one run, and keep account of what could not be worked out.


_NOT_WORKED_OUT = "not-worked-out"


class Playback:
    def __init__(
        self, auditor: Auditor, machine: Machine, steps: Sequence[InstallCommand | BlindSpot], top: Path
    ) -> None:
        self._auditor, self._matrix, self._top = auditor, auditor.matrix, top
        self.environment = Environment(auditor.matrix, machine)
        self.played: list[InstallCommand] = []
        self.unknowns: list[Finding] = []
        self._before_a_gap: set[str] = set()
        for step in steps:
            self._play(step)

    def _play(self, step: InstallCommand | BlindSpot) -> None:
        environment = self.environment
        if isinstance(step, BlindSpot):
            self._note(step)
        elif step.step.command.action == "uninstall":
            environment.remove(requirement.name for requirement in step.document.requirements)
        else:
            self._install(step)

    def _install(self, install: InstallCommand) -> None:
        document, environment = install.document, self.environment
        if _can_be_played(install):
            self._bring_in(install)
        environment.lose_track_of(one.name for one in install.unreadable if one.name)
        if words := self._unknown_words(install):
            finding = finding_for(self._matrix, _NOT_WORKED_OUT, reasons.NotWorkedOut(words), location=install.place)
            self.unknowns += waive([finding], document.line_waivers.get(install.place, frozenset()))
        # A directory or a checkout with no name may be a framework's own source.
        if words or any(not one.requirement.name for one in document.unpinnable):
            self._note(BlindSpot.UNSEEN)

    def _note(self, gap: BlindSpot) -> None:
        self.environment.note(gap)
        if gap is BlindSpot.UNSEEN:
            self._before_a_gap.update(self.environment.installed)

    def _bring_in(self, install: InstallCommand) -> None:
        # A command that names its builds is judged by those, whatever else may be there unseen.
        is_certain = install.step.command.reinstalls or platform_of(self._matrix, install.document) is not None
        for dist in arrivals(self._auditor, self.environment, install):
            self.environment.put(dist, install, is_certain=is_certain)
        for requirement in install.document.requirements:
            self.environment.add_extras(requirement)
        self.environment.drop_orphans()
        self.played.append(install)

    def _unknown_words(self, install: InstallCommand) -> tuple[str, ...]:
        """The version of an ordinary package, and the index that it comes from, are of no concern."""
        is_managed = self._matrix.is_managed
        unreadable = [one for one in install.unreadable if one.name is None or is_managed(one.name)]
        is_only_an_index = all(one.is_index for one in unreadable)
        if is_only_an_index and not any(is_managed(requirement.name) for requirement in install.document.requirements):
            return ()
        return tuple(dict.fromkeys(one.argument.word.text for one in unreadable))

    @property
    def has_anything_to_judge(self) -> bool:
        asked = (requirement for install in self.played for requirement in install.document.requirements)
        return bool(self.unknowns) or any(self._matrix.is_managed(requirement.name) for requirement in asked)

    def deciding_lines(self) -> list[Requirement]:
        """The requirements by which the packages that are there in the end were installed."""
        installed_by = self.environment.installed_by
        lines = ((one, install) for install in self.played for one in install.document.requirements)
        return [one for one, install in lines if installed_by.get(one.name) is install]

    def qualified(self, findings: Iterable[Finding]) -> list[Finding]:
        """The findings on what was installed, given what the image had and what may have come unseen."""
        return list(filter(None, map(self._qualified, findings)))

    def _qualified(self, finding: Finding) -> Finding | None:
        environment = self.environment
        subject = next((name for name in finding.packages if name in environment.installed), None)
        if subject is None or finding.severity is Severity.NOTE:
            return finding
        if environment.doubts[subject] is BlindSpot.SKIPPED:
            return None  # the run that does not skip the install has its own verdict
        if environment.doubts[subject]:
            reason = reasons.MayBeInstalled(subject)
            return finding_for(self._matrix, _NOT_WORKED_OUT, reason, packages=[subject], location=finding.location)
        if subject in self._before_a_gap and self._is_about_what_is_missing(finding):
            finding = replace(finding, severity=Severity.UNKNOWN)

        finding = self._naming_command(finding, environment.installed_by[subject].place)
        replaced = environment.replaced.get(subject)
        if replaced is None or finding.severity is not Severity.ERROR:
            return finding
        message = reasons.ReplacesProvided(finding.message, *replaced).describe(subject)
        return replace(finding, message=message, severity=Severity.ERROR if replaced.is_certain else Severity.WARNING)

    def _is_about_what_is_missing(self, finding: Finding) -> bool:
        lacks_plugin = any(
            family.has_plugins and family.cpu_rule == finding.rule for family in self._matrix.families.values()
        )
        return lacks_plugin or not self.environment.installed.keys() >= set(finding.packages)

    def _naming_command(self, finding: Finding, command: Location) -> Finding:
        """A line of a file that every platform shares is at fault only by way of the command that reads it."""
        if finding.location is None or finding.location.file == command.file:
            return finding
        name = command.file if command.file == STDIN else path_from(self._top, command.file)
        return replace(finding, message=f"{finding.message}, as installed by {command._replace(file=name)}")


def _can_be_played(install: InstallCommand) -> bool:
    """Not if its index is unknown. With none named, any argument that is unknown may be one."""
    if any(one.is_index for one in install.unreadable):
        return False
    return install.document.names_a_source or all(one.name for one in install.unreadable)


# What one pip command adds to an environment: of all that an empty one would get, the part that this one lacks.


def arrivals(auditor: Auditor, environment: Environment, install: InstallCommand) -> list[Distribution]:
    return _Command(auditor, environment, install).arrivals()


class _Command:
    def __init__(self, auditor: Auditor, environment: Environment, install: InstallCommand) -> None:
        self._matrix, self._environment = auditor.matrix, environment
        self._document, self._command = install.document, install.step.command
        self._asked = list(merged_requirements(self._matrix, self._document).values())
        as_pip_sees_it = replace(self._document, requirements=list(self._pinned_to_what_stays()))
        self._offered = {
            dist.name: dist for dist in predict(self._matrix, as_pip_sees_it, auditor.is_main, frozenset())
        }
        self._arriving: dict[str, Distribution] = {}

    def _pinned_to_what_stays(self) -> Iterator[Requirement]:
        """pip fits the rest round what is installed already."""
        for requirement in self._asked:
            present = self._environment.present(requirement.name)
            if self._command.has("--upgrade") or present is None or not self._is_met(requirement):
                yield requirement
            elif present.version:
                yield replace(requirement, specifier=SpecifierSet(f"=={present.version}"))

    def arrivals(self) -> list[Distribution]:
        self._arriving = {one.name: self._offered[one.name] for one in self._asked if not self._stays(one)}
        if self._command.follows_dependencies:
            self._follow_dependencies()
        return [dist for dist in self._arriving.values() if not self._came_with_image(dist)]

    def _is_met(self, requirement: Requirement) -> bool:
        return not self._command.reinstalls and self._environment.meets(requirement)

    def _stays(self, requirement: Requirement) -> bool:
        """With `--upgrade`, only what is no older than the best on offer."""
        present = self._environment.present(requirement.name)
        if present is None or not self._is_met(requirement):
            return False
        if not self._command.has("--upgrade"):
            return True
        best = self._offered[requirement.name].version
        return present.version is not None and best is not None and present.version >= best

    def _follow_dependencies(self) -> None:
        # A package that stays may be asked for with a new extra.
        parents = {*self._arriving, *(requirement.name for requirement in self._asked if requirement.extras)}
        waiting = deque(dist for dist in self._offered.values() if dist.name in parents)
        while waiting:
            for dependency in self._dependencies(waiting.popleft()):
                if dist := self._newcomer_for(dependency):
                    self._arriving[dist.name] = dist
                    waiting.append(dist)

    def _newcomer_for(self, dependency: Requirement) -> Distribution | None:
        if dependency.name in self._arriving or self._is_met(dependency):
            return None
        offered = self._offered.get(dependency.name)
        return offered if offered and offered.implied else None

    def _dependencies(self, dist: Distribution) -> list[Requirement]:
        stated = dependencies_of(self._matrix, self._document, dist)
        return [*stated, *map(Requirement, self._matrix.depends_on(dist.name))]

    def _came_with_image(self, dist: Distribution) -> bool:
        """A companion that is pinned to go with the image's framework is taken to be the one that the image has."""
        is_plain_pin = not (dist.is_open or dist.url or (dist.version and dist.version.local))
        if self._matrix.part(dist.name) is not Part.COMPANION or not is_plain_pin or self._command.reinstalls:
            return False
        cores = [one.name for one in self._dependencies(dist) if self._matrix.part(one.name) is Part.CORE]
        is_untouched = self._arriving.keys().isdisjoint(cores)
        return bool(cores) and is_untouched and all(map(self._environment.provided, [dist.name, *cores]))


# What is installed at one point of a run.


class Replaced(NamedTuple):
    """A command has put another package in the place of the image's."""

    image: str
    is_certain: bool
    """Not if the image's version is unknown, and may be the very one that was asked for."""


class Environment:
    """The image's own packages are taken to be right. They meet requirements, and are never among `installed`."""

    def __init__(self, matrix: Matrix, machine: Machine) -> None:
        self._matrix, self._machine = matrix, machine
        self._taken_from_image: set[str] = set()
        self.may_hold_more: BlindSpot | None = None if machine.is_known else BlindSpot.UNSEEN
        self.installed: dict[str, Distribution] = {}
        self.installed_by: dict[str, InstallCommand] = {}
        self.doubts: dict[str, BlindSpot | None] = {}
        """For a package that a command asks for, the gap in which it may have been installed already."""
        self.replaced: dict[str, Replaced] = {}

    @property
    def dists(self) -> list[Distribution]:
        return sorted(self.installed.values(), key=lambda dist: dist.name)

    def provided(self, name: str) -> Provided | None:
        """The image's own package of this name, if it is still there."""
        if not self._matrix.has_fixed_source(name) or self._matrix.slot(name) in self._taken_from_image:
            return None
        provided = self._framework_of(name)
        if provided and self._matrix.part(name) is not Part.CORE:
            return provided._replace(version=None)  # an image's name does not give the versions of the companions
        return provided

    def _framework_of(self, name: str) -> Provided | None:
        family = family_of(self._matrix, name)
        return self._machine.frameworks.get(family.name) if family else None

    def present(self, name: str) -> Distribution | None:
        provided = self.provided(name)
        return Distribution(name, provided.version) if provided else self.installed.get(name)

    def meets(self, requirement: Requirement) -> bool:
        present = self.present(requirement.name)
        if present is None or requirement.url:
            return False
        return requirement.allows(present.version) if present.version else not is_exact(requirement)

    def put(self, dist: Distribution, install: InstallCommand, *, is_certain: bool) -> None:
        name = dist.name
        self.doubts[name] = None if is_certain else self._doubt_about(name, install)
        if provided := self.provided(name):
            framework = self._framework_of(name)
            self.replaced[name] = Replaced(provided.by, is_certain or bool(framework and framework.version))
            self._taken_from_image.add(self._matrix.slot(name))
        self.installed[name], self.installed_by[name] = dist, install

    def _doubt_about(self, name: str, install: InstallCommand) -> BlindSpot | None:
        if self._framework_of(name) or not self._matrix.is_managed(name):
            return None
        if name in self.installed:
            return self.doubts[name]
        is_spelled_out = any(self._matrix.is_managed(own.name) for own, _ in install.written)
        return None if is_spelled_out and self.may_hold_more is BlindSpot.PREPARED else self.may_hold_more

    def note(self, gap: BlindSpot) -> None:
        if self.may_hold_more in (None, BlindSpot.PREPARED) or gap is BlindSpot.UNSEEN:
            self.may_hold_more = gap

    def add_extras(self, requirement: Requirement) -> None:
        if dist := self.installed.get(requirement.name):
            self.installed[dist.name] = replace(dist, extras=dist.extras | requirement.extras)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.installed.pop(name, None)
            self._taken_from_image.add(self._matrix.slot(name))

    def lose_track_of(self, names: Iterable[str]) -> None:
        """A command installs these in a way that cannot be worked out, so what was there before no longer counts."""
        for name in names:
            self.installed.pop(name, None)

    def drop_orphans(self) -> None:
        """The Triton that a replaced torch brought is still on disk, but its successor's is written over it."""
        for name, dist in list(self.installed.items()):
            parents = [self.installed_by[parent] for parent in dist.via if parent in self.installed]
            if dist.implied and self._matrix.part(name) is Part.TRITON and self.installed_by[name] not in parents:
                del self.installed[name]


# What a run's container image and cluster modules say: which ROCm and Python, and which frameworks are there.


_REFERENCE = re.compile(
    r"(?:\w+://)?(?:(?:index\.)?docker\.io/)?(?:library/)?(?P<name>[^@]*?)(?::(?P<tag>[^/@]*))?(?:@.*)?"
)
_OFFICIAL = re.compile(r"[a-z0-9-]+")
_RELEASE = re.compile(r"\d{1,3}\.\d{1,3}(?:\.\d{1,3})?")
_ROCM_MODULE = re.compile(r"(?:.*/)?(?:rocm|amd-mixed)(?:/(?P<version>.*))?")
_PYTHON = re.compile(r"(?<![a-z])py(?:thon)?[-_:]?3\.?(\d{1,2})")


class Provided(NamedTuple):
    """A framework that is installed before the first command."""

    version: Version | None
    by: str
    """The image or the module."""


class Machine(NamedTuple):
    platform: Platform | None = None
    rocm: Release | None = None
    python: str | None = None
    frameworks: Mapping[str, Provided] = {}
    """By the family's name."""
    is_known: bool = True
    """If not, it may have any framework."""


def machine_of(matrix: Matrix, run: Run) -> Machine:
    machine = _of_image(matrix, run.image.lower()) if run.image else Machine()
    # A batch script may load ROCm only after its installs, to run the job.
    for module in (*run.modules, *run.commands[-1].modules):
        machine = _with_module(matrix, machine, module)
    if run.is_own_environment:
        machine = machine._replace(frameworks={}, is_known=True)
    return machine._replace(rocm=None) if run.tests_release else machine


def _of_image(matrix: Matrix, image: str) -> Machine:
    reference = _REFERENCE.fullmatch(image)
    assert reference, "every part of the pattern may be empty"
    name, tag = reference["name"], reference["tag"] or ""
    named = Machine(platform_named(image), _rocm_in(image), _python_in(image))
    row = _row_for(matrix, name)
    if row is None:
        # Docker's own images, such as ubuntu and python, have no owner in their names and no framework in them.
        return named._replace(is_known=_OFFICIAL.fullmatch(name) is not None)
    families = map(matrix.families.__getitem__, row.frameworks)
    frameworks = {family.name: Provided(_version_in(tag, family), _shown(image)) for family in families}
    return named._replace(rocm=_release_leading(tag) if row.tag_is_rocm else named.rocm, frameworks=frameworks)


def _row_for(matrix: Matrix, name: str) -> Image | None:
    return next((row for row in matrix.images if any(fnmatchcase(name, pattern) for pattern in row.names)), None)


def _release_leading(text: str) -> Release | None:
    found = _RELEASE.match(text)
    return Release.parse(found[0]) if found else None


def _with_module(matrix: Matrix, machine: Machine, module: str) -> Machine:
    text = module.lower()
    if found := _ROCM_MODULE.fullmatch(text):
        return machine._replace(platform=Platform.ROCM, rocm=_release_leading(found["version"] or "") or machine.rocm)
    if family := _family_called(list(matrix.families.values()), text.partition("/")[0]):
        return machine._replace(
            platform=platform_named(text) or machine.platform,
            rocm=_rocm_in(text) or machine.rocm,
            python=_python_in(text) or machine.python,
            frameworks={**machine.frameworks, family.name: Provided(_version_in(text, family), _shown(module))},
        )
    return machine._replace(python=_python_in(text.replace("/", "-")) or machine.python)


def _family_called(families: Sequence[Family], name: str) -> Family | None:
    return next((family for family in families if name in (family.name, family.title.lower())), None)


def _rocm_in(text: str) -> Release | None:
    """As in `rocm6.2_ubuntu22.04`, `v0.4.5-rocm630` and `2.3.1-rocm-6.0.3`."""
    return rocm_named_in(text.replace("rocm-", "rocm").replace("_", "-"))


def _python_in(text: str) -> str | None:
    found = _PYTHON.search(text)
    return f"3.{found[1]}" if found else None


def _version_in(text: str, family: Family) -> Version | None:
    """Only a whole release number says which pins the framework meets."""
    found = re.search(rf"{re.escape(family.name)}[-_/]?(?:release_)?(\d{{1,3}}\.\d{{1,3}}\.\d{{1,3}})", text)
    return Version(found[1]) if found else None


def _shown(name: str) -> str:
    return name.replace(UNKNOWN, "...")
