"""Simulate one run of a script: what its image and modules provide, and what each pip command adds to that."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.audit.file import Auditor
from rocmpin.audit.predict import predict
from rocmpin.audit.report import AS_INSTALLED_BY
from rocmpin.audit.requirements import dependencies_of, family_of, is_exact, merged_requirements
from rocmpin.files import STDIN
from rocmpin.matrix import Family, Matrix, Part, Runtime, profile_of, rocm_named_in
from rocmpin.matrix.rows import Image
from rocmpin.model import Distribution, Finding, Location, Requirement, Severity
from rocmpin.project.platform import platform_of
from rocmpin.project.walk import relative_path
from rocmpin.reasons import notes as reasons
from rocmpin.reasons.pairing import SameDirectory
from rocmpin.rules import finding_for, waive
from rocmpin.scripts.documents import InstallCommand
from rocmpin.scripts.runs import BlindSpot, Run
from rocmpin.scripts.words import UNKNOWN
from rocmpin.target import Platform, Release, platform_named

_NOT_WORKED_OUT = "not-worked-out"
_CUDA_TRITON = Distribution("triton", None)

_REFERENCE = re.compile(
    r"(?:\w+://)?(?:(?:index\.)?docker\.io/)?(?:library/)?(?P<name>[^@]*?)(?::(?P<tag>[^/@]*))?(?:@.*)?"
)
_OFFICIAL = re.compile(r"[a-z0-9-]+")
_RELEASE = re.compile(r"\d{1,3}\.\d{1,3}(?:\.\d{1,3})?")
_ROCM_MODULE = re.compile(r"(?:.*/)?(?:rocm|amd-mixed)(?:/(?P<version>.*))?")
_PYTHON = re.compile(r"(?<![a-z])py(?:thon)?[-_:]?3\.?(\d{1,2})")


class Simulation:
    """Simulates the steps of one run, and keeps account of what could not be worked out."""

    def __init__(
        self, auditor: Auditor, system: BaseSystem, steps: Sequence[InstallCommand | BlindSpot], root: Path
    ) -> None:
        self._auditor, self._matrix, self._root = auditor, auditor.matrix, root
        self.environment = _SimulatedEnvironment(auditor.matrix, system)
        self.simulated: list[InstallCommand] = []
        self.unknowns: list[Finding] = []
        self._before_blind_spot: set[str] = set()
        for number, step in enumerate(steps, 1):
            self._simulate(step, later=[other for other in steps[number:] if isinstance(other, InstallCommand)])

    def _simulate(self, step: InstallCommand | BlindSpot, later: Sequence[InstallCommand]) -> None:
        environment = self.environment
        if isinstance(step, BlindSpot):
            self._note_blind_spot(step)
        elif step.step.command.tool == "uv sync" and Part.CORE not in map(self._matrix.part, environment.installed):
            self._note_blind_spot(BlindSpot.UNSEEN)  # it has no framework to replace, and its project is judged apart
        elif step.step.command.action == "uninstall":
            environment.remove(requirement.name for requirement in step.document.requirements)
        else:
            self._install(step, later)

    def _install(self, install: InstallCommand, later: Sequence[InstallCommand]) -> None:
        document, environment = install.document, self.environment
        if _can_simulate(install):
            self._add_packages(install, _cores_of_libraries(self._matrix, install, later))
        environment.lose_track_of(argument.name for argument in install.unreadable if argument.name)
        if words := self._unknown_words(install):
            finding = finding_for(self._matrix, _NOT_WORKED_OUT, reasons.UnresolvedWords(words), location=install.place)
            self.unknowns += waive([finding], document.line_waivers.get(install.place, frozenset()))
        # A directory or a VCS checkout with no name may be a framework's own source.
        if words or any(not line.requirement.name for line in document.unpinnable):
            self._note_blind_spot(BlindSpot.UNSEEN)

    def _note_blind_spot(self, spot: BlindSpot) -> None:
        self.environment.note_blind_spot(spot)
        if spot is BlindSpot.UNSEEN:
            self._before_blind_spot.update(self.environment.installed)

    def _add_packages(self, install: InstallCommand, cores: Sequence[Requirement]) -> None:
        for dist in _InstallSimulator(self._auditor, self.environment, install, cores).newly_installed():
            self.environment.put(dist, install, is_certain=self._comes_in_any_case(dist, install))
        for requirement in install.document.requirements:
            self.environment.add_extras(requirement)
        self.environment.drop_orphans()
        self.simulated.append(install)

    def _comes_in_any_case(self, dist: Distribution, install: InstallCommand) -> bool:
        """Whether a command installs this build, whatever else may be there unseen. It does if it names its builds."""
        platform = platform_of(self._matrix, install.document)
        if install.step.command.reinstalls or platform is None:
            return install.step.command.reinstalls
        is_labelled = bool(dist.version and dist.version.local)
        if is_labelled or platform is Platform.OTHER or self.environment.blind_spot is BlindSpot.SKIPPED:
            return True
        # To name a ROCm index is not enough. Where pip would pass that over, a ROCm build that is there would stay.
        is_pinned = any(line.pin for line in install.document.requirements if line.name == dist.name)
        is_open_add_on = self._matrix.is_add_on(dist.name) and not is_pinned
        return not is_open_add_on and profile_of(self._matrix, dist).runtime is not Runtime.CUDA

    def _unknown_words(self, install: InstallCommand) -> tuple[str, ...]:
        """Return the words that could not be worked out. An ordinary package's version and index do not matter."""
        is_managed = self._matrix.is_managed
        unreadable = [unknown for unknown in install.unreadable if unknown.name is None or is_managed(unknown.name)]
        is_only_an_index = all(unknown.is_index for unknown in unreadable)
        if is_only_an_index and not any(is_managed(requirement.name) for requirement in install.document.requirements):
            return ()
        return tuple(dict.fromkeys(unknown.argument.word.text for unknown in unreadable))

    @property
    def has_anything_to_judge(self) -> bool:
        asked = (requirement for install in self.simulated for requirement in install.document.requirements)
        return bool(self.unknowns) or any(self._matrix.is_managed(requirement.name) for requirement in asked)

    def deciding_lines(self) -> list[Requirement]:
        """Return the requirements that installed the packages that are there in the end, or came too late to."""
        installed_by = self.environment.installed_by
        too_late = {dist.name for dist in self.environment.dists if dist.via and not dist.implied}
        return [
            requirement
            for install in self.simulated
            for requirement in install.document.requirements
            if installed_by.get(requirement.name) is install or requirement.name in too_late
        ]

    def label_warnings(self) -> Iterator[Finding]:
        """Yield a warning for each command that takes a labelled build from a file, and names no index that has it."""
        environment = self.environment
        for install in (install for install in self.simulated if not install.document.names_a_source):
            pins = [line for line in install.document.requirements if line.pin and line.pin.local and not line.url]
            if new := [line for line in pins if environment.installed_by.get(line.name) is install]:
                message = f"this names no index, and pip's own has no build with a label, such as {new[0]}"
                found = finding_for(
                    self._matrix,
                    "not-on-index",
                    f"{message}; it fails unless that is installed already, or pip's settings name its index",
                    packages=[line.name for line in new],
                    severity=Severity.WARNING,
                    location=install.place,
                )
                yield from waive([found], install.document.line_waivers.get(install.place, frozenset()))

    def leftover_warnings(self) -> Iterator[Finding]:
        """Yield a warning for each Triton that is installed over the one of an earlier torch, which pip leaves."""
        environment = self.environment
        tritons = [dist for dist in environment.dists if dist.implied and self._matrix.part(dist.name) is Part.TRITON]
        for (old, earlier), new in product(environment.orphans.values(), tritons):
            install = environment.installed_by[new.name]
            if install.step.command.destination == earlier.step.command.destination:
                found = finding_for(
                    self._matrix,
                    "same-folder",
                    SameDirectory((old,), "triton"),
                    subject=str(new),
                    packages=[new.name, old.name],
                    severity=Severity.WARNING,
                    fix=f"run `pip uninstall -y {old.name}` before this command, or install this torch first",
                    location=install.place,
                ).with_remark(f"pip leaves {old.name} behind when it replaces the torch that brought it")
                yield from waive([found], install.document.line_waivers.get(install.place, frozenset()))

    def qualify(self, findings: Iterable[Finding]) -> list[Finding]:
        """Adjust the findings on what was installed, given what the image had and what may have come unseen."""
        return list(filter(None, map(self._qualify, findings)))

    def _qualify(self, finding: Finding) -> Finding | None:
        environment = self.environment
        subject = next((name for name in finding.packages if name in environment.installed), None)
        if subject is None or finding.severity is Severity.NOTE:
            return finding
        if environment.blind_spots[subject] is BlindSpot.SKIPPED:
            return None  # the run that does not skip the install has its own verdict
        if environment.blind_spots[subject]:
            reason = reasons.MayBeInstalled(subject)
            return finding_for(self._matrix, _NOT_WORKED_OUT, reason, packages=[subject], location=finding.location)
        if subject in self._before_blind_spot and self._is_about_what_is_missing(finding):
            finding = replace(finding, severity=Severity.UNKNOWN)

        finding = self._mention_command(finding, environment.installed_by[subject].place)
        return self._mention_replaced(finding, subject)

    def _mention_replaced(self, finding: Finding, subject: str) -> Finding:
        """Say in an error that its package took the place of the image's. If that is uncertain, it is a warning."""
        replaced = self.environment.replaced.get(subject)
        if replaced is None or finding.severity is not Severity.ERROR:
            return finding
        message = reasons.ReplacesProvided(finding.message, *replaced).describe(subject)
        return replace(finding, message=message, severity=Severity.ERROR if replaced.is_certain else Severity.WARNING)

    def _is_about_what_is_missing(self, finding: Finding) -> bool:
        lacks_plugin = any(
            family.has_plugins and family.cpu_rule == finding.rule for family in self._matrix.families.values()
        )
        return lacks_plugin or not self.environment.installed.keys() >= set(finding.packages)

    def _mention_command(self, finding: Finding, command: Location) -> Finding:
        """Name the command in a finding on another file, which is at fault only by way of the command that reads it."""
        if finding.location is None or finding.location.file == command.file:
            return finding
        name = command.file if command.file == STDIN else relative_path(self._root, command.file)
        return replace(finding, message=f"{finding.message}{AS_INSTALLED_BY}{command._replace(file=name)}")


def _cores_of_libraries(matrix: Matrix, install: InstallCommand, later: Sequence[InstallCommand]) -> list[Requirement]:
    """Return the frameworks that a command's libraries bring, if a later command asks for them.

    That shows them not to be there yet. Otherwise a library is as a rule installed on top of its framework.
    """
    document = install.document
    asked = {line.name for other in later for line in other.document.requirements}
    cores = {name for name in asked if matrix.part(name) is Part.CORE} - {line.name for line in document.requirements}
    libraries = [line for line in document.requirements if not matrix.role(line.name) and line.applies(document.target)]
    return [
        Requirement(core, via=(library.name,), location=library.location)
        for library in (libraries if install.step.command.follows_dependencies else ())
        for core in sorted(cores.intersection(matrix.depends_on(library.name)))
    ]


def _brings_unlisted_triton(matrix: Matrix, dist: Distribution) -> bool:
    """Whether it is a CUDA torch that requires Triton, as each has since 2.0. Only the ROCm builds' rows say so."""
    family, profile = matrix.family(dist.name), profile_of(matrix, dist)
    is_cuda_core = profile.part is Part.CORE and profile.runtime is Runtime.CUDA
    return bool(is_cuda_core and family and family.brings_triton and dist.version and dist.version.major >= 2)


def _can_simulate(install: InstallCommand) -> bool:
    """Whether a command's indexes are known. With none named, any argument that is unknown may be one."""
    if any(argument.is_index for argument in install.unreadable):
        return False
    return install.document.names_a_source or all(argument.name for argument in install.unreadable)


# What one pip command adds to an environment


class _InstallSimulator:
    """Works out what one command installs: of all that an empty environment would get, the part that this one lacks."""

    def __init__(
        self,
        auditor: Auditor,
        environment: _SimulatedEnvironment,
        install: InstallCommand,
        brought: Sequence[Requirement],
    ) -> None:
        """`brought` has what the command gets through libraries whose metadata the prediction does not follow."""
        self._matrix, self._environment = auditor.matrix, environment
        self._document, self._command = install.document, install.step.command
        whole = replace(self._document, requirements=[*self._document.requirements, *brought])
        self._asked = list(merged_requirements(self._matrix, whole).values())
        self._is_main = auditor.is_main
        self._given_up: set[str] = set()
        self._offered = self._predict()
        # pip keeps what is installed only as long as some release of the new packages goes with it.
        if given_up := self._kept_in_vain():
            self._given_up = given_up
            self._offered = self._predict()
        self._new: dict[str, Distribution] = {}

    def _predict(self) -> dict[str, Distribution]:
        as_pip_sees_it = replace(self._document, requirements=list(self._requirements_as_installed()))
        return {dist.name: dist for dist in predict(self._matrix, as_pip_sees_it, self._is_main, frozenset())}

    def _kept_in_vain(self) -> set[str]:
        """Return the packages that are asked for and installed, in a version that one of the new ones rules out."""
        kept = {asked.name for asked in self._asked if self._is_met(asked)}
        new = [self._offered[asked.name] for asked in self._asked if asked.name not in kept]
        needs = [line for dist in new for line in dependencies_of(self._matrix, self._document, dist)]
        unmet = {line.name for line in needs if line.name in self._environment.installed and not self._is_met(line)}
        return kept & unmet if self._command.follows_dependencies else set()

    def _requirements_as_installed(self) -> Iterator[Requirement]:
        """Yield the requirements, pinned to any installed version that stays, as pip fits the rest round those."""
        for requirement in self._asked:
            present = self._environment.present(requirement.name)
            if self._command.has("--upgrade") or present is None or not self._is_met(requirement):
                yield requirement
            elif present.version:
                yield replace(requirement, specifier=SpecifierSet(f"=={present.version}"))

    def newly_installed(self) -> list[Distribution]:
        self._new = {asked.name: self._offered[asked.name] for asked in self._asked if not self._stays(asked)}
        if self._command.follows_dependencies:
            self._follow_dependencies()
        return [dist for dist in self._new.values() if not self._came_with_image(dist)]

    def _is_met(self, requirement: Requirement) -> bool:
        if requirement.name in self._given_up:
            return False
        earlier = self._environment.installed_by.get(requirement.name)
        is_seen = self._command.counts_as_installed(earlier.step.command.destination if earlier else None)
        return is_seen and not self._command.reinstalls and self._environment.meets(requirement)

    def _stays(self, requirement: Requirement) -> bool:
        """Whether the installed version is kept. With `--upgrade`, it must be no older than the best on offer."""
        present = self._environment.present(requirement.name)
        if present is None or not self._is_met(requirement):
            return False
        if not self._command.has("--upgrade"):
            return True
        best = self._offered[requirement.name].version
        return present.version is not None and best is not None and present.version >= best

    def _follow_dependencies(self) -> None:
        # A package that stays may be asked for with a new extra.
        parents = {*self._new, *(requirement.name for requirement in self._asked if requirement.extras)}
        waiting = deque(dist for dist in self._offered.values() if dist.name in parents)
        while waiting:
            for dependency in self._dependencies(waiting.popleft()):
                if dist := self._new_distribution_for(dependency):
                    self._new[dist.name] = dist
                    waiting.append(dist)

    def _new_distribution_for(self, dependency: Requirement) -> Distribution | None:
        if dependency.name in self._new or self._is_met(dependency):
            return None
        offered = self._offered.get(dependency.name)
        return offered if offered and offered.implied else None

    def _dependencies(self, dist: Distribution) -> list[Requirement]:
        stated = dependencies_of(self._matrix, self._document, dist)
        return [*stated, *map(Requirement, self._matrix.depends_on(dist.name))]

    def _came_with_image(self, dist: Distribution) -> bool:
        """Whether it is a companion that is pinned to go with the image's framework, and so taken to be there."""
        if self._matrix.part(dist.name) is not Part.COMPANION or not _is_plain_pin(dist) or self._command.reinstalls:
            return False
        cores = [needed.name for needed in self._dependencies(dist) if self._matrix.part(needed.name) is Part.CORE]
        is_untouched = self._new.keys().isdisjoint(cores)
        return bool(cores) and is_untouched and all(map(self._environment.provided, [dist.name, *cores]))


def _is_plain_pin(dist: Distribution) -> bool:
    """Whether it is asked for by one release number, with no label or URL."""
    return not (dist.is_open or dist.url or (dist.version and dist.version.local))


# What is installed at one point of a run


class _ReplacedPackage(NamedTuple):
    """A package of the image, in whose place a command has put another."""

    image: str
    is_certain: bool
    """Whether the two surely differ. An unknown version in the image may be the very one that was asked for."""


class _SimulatedEnvironment:
    """The packages that a run has installed so far.

    The image's own packages are taken to be right. They meet requirements, and are never among `installed`.
    """

    def __init__(self, matrix: Matrix, system: BaseSystem) -> None:
        self._matrix, self._system = matrix, system
        self._taken_from_image: set[str] = set()
        self.blind_spot: BlindSpot | None = None if system.is_known else BlindSpot.UNSEEN
        self.installed: dict[str, Distribution] = {}
        self.installed_by: dict[str, InstallCommand] = {}
        self.blind_spots: dict[str, BlindSpot | None] = {}
        """For a package that a command asks for, the blind spot in which it may have been installed already."""
        self.replaced: dict[str, _ReplacedPackage] = {}
        self.orphans: dict[str, tuple[Distribution, InstallCommand]] = {}
        """The Tritons that are on disk and not judged, as a CUDA or a replaced torch's is, with their commands."""

    @property
    def dists(self) -> list[Distribution]:
        return sorted(self.installed.values(), key=lambda dist: dist.name)

    def provided(self, name: str) -> _ProvidedFramework | None:
        """Return the image's own package of this name, if it is still there."""
        if not self._matrix.has_fixed_source(name) or self._matrix.slot(name) in self._taken_from_image:
            return None
        provided = self._framework_of(name)
        if provided and self._matrix.part(name) is not Part.CORE:
            return provided._replace(version=None)  # an image's name does not give the versions of the companions
        return provided

    def _framework_of(self, name: str) -> _ProvidedFramework | None:
        family = family_of(self._matrix, name)
        return self._system.frameworks.get(family.name) if family else None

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
        self.blind_spots[name] = None if is_certain else self._blind_spot_for(name, install)
        if provided := self.provided(name):
            framework = self._framework_of(name)
            # Whatever index a command names, the image's build may meet a pin that has no label.
            may_stay = any(
                line.pin and not line.pin.local for line in install.document.requirements if line.name == name
            )
            differs = install.step.command.reinstalls or (is_certain and not may_stay)
            self.replaced[name] = _ReplacedPackage(provided.by, differs or bool(framework and framework.version))
            self._taken_from_image.add(self._matrix.slot(name))
        self.installed[name], self.installed_by[name] = dist, install
        self.orphans.pop(name, None)
        is_seen = not self.blind_spots[name] and install.step.command.follows_dependencies
        if is_seen and _brings_unlisted_triton(self._matrix, dist) and _CUDA_TRITON.name not in self.installed:
            self.orphans[_CUDA_TRITON.name] = _CUDA_TRITON, install

    def _blind_spot_for(self, name: str, install: InstallCommand) -> BlindSpot | None:
        if self._framework_of(name) or not self._matrix.is_managed(name):
            return None
        if name in self.installed:
            return self.blind_spots[name]
        is_spelled_out = any(self._matrix.is_managed(own.name) for own, _ in install.written)
        return None if is_spelled_out and self.blind_spot is BlindSpot.PREPARED else self.blind_spot

    def note_blind_spot(self, spot: BlindSpot) -> None:
        if self.blind_spot in (None, BlindSpot.PREPARED) or spot is BlindSpot.UNSEEN:
            self.blind_spot = spot

    def add_extras(self, requirement: Requirement) -> None:
        if dist := self.installed.get(requirement.name):
            self.installed[dist.name] = replace(dist, extras=dist.extras | requirement.extras)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.installed.pop(name, None)
            self.orphans.pop(name, None)
            self._taken_from_image.add(self._matrix.slot(name))

    def lose_track_of(self, names: Iterable[str]) -> None:
        """Forget packages that a command installs in a way that cannot be worked out."""
        for name in names:
            self.installed.pop(name, None)

    def drop_orphans(self) -> None:
        """Set aside the Triton that a replaced torch brought. It is still on disk, but is not the one that runs."""
        for name, dist in list(self.installed.items()):
            parents = [self.installed_by[parent] for parent in dist.via if parent in self.installed]
            if dist.implied and self._matrix.part(name) is Part.TRITON and self.installed_by[name] not in parents:
                del self.installed[name]
                if not self.blind_spots[name]:  # or else it may never have been installed
                    self.orphans[name] = dist, self.installed_by[name]


# What a run's container image and cluster modules provide


class _ProvidedFramework(NamedTuple):
    """A framework that is installed before the first command."""

    version: Version | None
    by: str
    """The image or the module."""


class BaseSystem(NamedTuple):
    """What a run starts from, as far as the names of its image and modules tell."""

    platform: Platform | None = None
    rocm: Release | None = None
    python: str | None = None
    frameworks: Mapping[str, _ProvidedFramework] = {}
    """The frameworks that are installed already, by the family's name."""
    is_known: bool = True
    """Whether its contents are known. If not, it may have any framework."""
    default_python: str | None = None
    """The Python of its distribution, where its name gives none. A script often installs another."""


def base_system_of(matrix: Matrix, run: Run) -> BaseSystem:
    system = _system_of_image(matrix, run.image.lower()) if run.image else BaseSystem()
    # A batch script may load ROCm only after its installs, to run the job.
    for module in (*run.modules, *run.commands[-1].modules):
        system = _load_module(matrix, system, module)
    if run.is_own_environment:
        system = system._replace(frameworks={}, is_known=True)
    return system._replace(rocm=None) if run.tests_release else system


def _system_of_image(matrix: Matrix, image: str) -> BaseSystem:
    reference = _REFERENCE.fullmatch(image)
    assert reference, "every part of the pattern may be empty"
    name, tag = reference["name"], reference["tag"] or ""
    named = BaseSystem(platform_named(image), _rocm_in(image), _python_in(image))
    if of_distribution := _row_for(matrix, f"{name}:{tag}", with_python=True):
        named = named._replace(default_python=of_distribution.python)
    row = _row_for(matrix, name, with_python=False)
    if row is None:
        # Docker's own images, such as ubuntu and python, have no owner in their names and no framework in them.
        return named._replace(is_known=_OFFICIAL.fullmatch(name) is not None)
    families = map(matrix.families.__getitem__, row.frameworks)
    frameworks = {
        family.name: _ProvidedFramework(_version_in(tag, family), _display_name(image)) for family in families
    }
    return named._replace(rocm=_leading_release(tag) if row.tag_is_rocm else named.rocm, frameworks=frameworks)


def _row_for(matrix: Matrix, name: str, *, with_python: bool) -> Image | None:
    rows = (row for row in matrix.images if bool(row.python) == with_python)
    return next((row for row in rows if any(fnmatchcase(name, pattern) for pattern in row.names)), None)


def _leading_release(text: str) -> Release | None:
    found = _RELEASE.match(text)
    return Release.parse(found[0]) if found else None


def _load_module(matrix: Matrix, system: BaseSystem, module: str) -> BaseSystem:
    text = module.lower()
    if found := _ROCM_MODULE.fullmatch(text):
        return system._replace(platform=Platform.ROCM, rocm=_leading_release(found["version"] or "") or system.rocm)
    name = text.partition("/")[0]
    if family := next((one for one in matrix.families.values() if name in (one.name, one.title.lower())), None):
        return system._replace(
            platform=platform_named(text) or system.platform,
            rocm=_rocm_in(text) or system.rocm,
            python=_python_in(text) or system.python,
            frameworks={
                **system.frameworks,
                family.name: _ProvidedFramework(_version_in(text, family), _display_name(module)),
            },
        )
    return system._replace(python=_python_in(text.replace("/", "-")) or system.python)


def _rocm_in(text: str) -> Release | None:
    """Return the ROCm release in a name such as `rocm6.2_ubuntu22.04`, `v0.4.5-rocm630` or `2.3.1-rocm-6.0.3`."""
    return rocm_named_in(text.replace("rocm-", "rocm").replace("_", "-"))


def _python_in(text: str) -> str | None:
    found = _PYTHON.search(text)
    return f"3.{found[1]}" if found else None


def _version_in(text: str, family: Family) -> Version | None:
    """Return a framework's version in a name. Only a whole release number says which pins it meets."""
    found = re.search(rf"{re.escape(family.name)}[-_/]?(?:release[-_])?(\d{{1,3}}\.\d{{1,3}}\.\d{{1,3}})", text)
    return Version(found[1]) if found else None


def _display_name(name: str) -> str:
    return name.replace(UNKNOWN, "...")
