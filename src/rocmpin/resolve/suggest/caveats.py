"""What keeps an alternative that resolves from being called working, such as a minimum that it breaks."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Family, Matrix, Part, Verdict, public
from rocmpin.model import Caveat, Distribution, Finding, Requirement, Severity
from rocmpin.reasons.candidates import UnknownExtra, UnknownExtraOfParent
from rocmpin.resolve.cuda import for_rocm
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.suggest.narrow import is_among
from rocmpin.resolve.suggest.outgrown import is_a_fault
from rocmpin.resolve.suggest.relax import Alternative, unlikely_builds
from rocmpin.resolve.suggest.trials import Trials
from rocmpin.resolve.versions import is_above_maximum, is_below_minimum
from rocmpin.text import join_words, with_verb

_A_YEAR = datetime.timedelta(days=365)
_NO_KERNELS = "no-gpu-kernels"
LACKS_A_COMPILER = ("hip-compiler-missing", "cpp-compiler-missing", "windows-gpu-build")
_KINDS_OF_FAULTS = {"import-missing": "lacks-import", **dict.fromkeys(LACKS_A_COMPILER, "may-not-compile")}


def as_it_would_run(trials: Trials, alternative: Alternative) -> Alternative:
    """Return the alternative with the solution that its command comes to, and with the faults that this warns of.

    The search for it went by the newest releases, which is quicker. The command goes by age too.
    """
    trial = trials.with_budget(1).heeding_library_age(and_the_projects=True).run(alternative.request)
    if not trial.works or trial.solution is None or not trial.solution.artifacts:
        return alternative
    faults = [*alternative.faults, *filter(is_a_fault, trial.solution.findings)]
    one_of_each = {(fault.rule, fault.packages): fault for fault in faults}
    return alternative._replace(solution=trial.solution, faults=tuple(one_of_each.values()))


def warnings_of_no_kernels(matrix: Matrix, solution: Solution) -> list[Finding]:
    """Return the warnings of an add-on that imports, and then fails or takes the CPU where it is to use the GPU."""
    rules = {str(Verdict.CUDA_KERNELS), *(role.cuda_rule for role in matrix.roles.values())}
    return [finding for finding in solution.findings if finding.rule in rules and finding.severity is Severity.WARNING]


class CaveatFinder:
    """Holds alternatives against the request that was `asked`, and that was refused for the `errors`."""

    def __init__(self, trials: Trials, asked: Request, errors: Sequence[Finding]) -> None:
        self._matrix, self._catalog, self._asked = trials.matrix, trials.catalog, asked
        self._blamed = {name for error in errors for name in error.packages}

    def of(self, alternative: Alternative) -> list[Caveat]:
        """Return the alternative's caveats. With none, it may be said to work."""
        caveats = list(self._broken_bounds(alternative))
        told = {name for caveat in caveats for name in caveat.packages}
        caveats += [caveat for caveat in self._other_majors(alternative) if told.isdisjoint(caveat.packages)]
        if lost := [*self._lost_packages(alternative), *self._lost_extras(alternative)]:
            names = tuple(dict.fromkeys(package.name for package in lost))
            caveats.append(Caveat("loses-package", names, f"loses {join_words(lost)}"))
        if sdists := unlikely_builds(self._catalog, self._asked, alternative):
            releases = with_verb(join_words(file.distribution for file in sdists), "has")
            message = f"{releases} wheels only for other Pythons or systems, and may not compile"
            caveats.append(Caveat("may-not-compile", tuple(file.name for file in sdists), message))
        for warning in warnings_of_no_kernels(self._matrix, alternative.solution):
            caveats.append(Caveat(_NO_KERNELS, warning.packages, warning.message))
        for fault in alternative.faults:
            caveats.append(Caveat(_KINDS_OF_FAULTS.get(fault.rule, "outgrows-library"), fault.packages, fault.message))
        return caveats

    def frameworks_in_doubt(self, alternative: Alternative) -> list[Family]:
        """Return the families whose release is what one of the alternative's caveats is about."""
        names = {name for caveat in self.of(alternative) if caveat.kind != "loses-package" for name in caveat.packages}
        return [family for family in self._matrix.families.values() if family.lead in names]

    def have_all(self, alternatives: Sequence[Alternative]) -> bool:
        """Whether each alternative, if there is any, has a caveat that another target may be rid of."""
        return all(any(caveat.kind != _NO_KERNELS for caveat in self.of(each)) for each in alternatives)

    def last_if_any(self, alternatives: Sequence[Alternative]) -> list[Alternative]:
        """Return the alternatives in their order, except that those with a caveat come after the others."""
        return sorted(alternatives, key=lambda alternative: bool(self.of(alternative)))

    def _moved(self, alternative: Alternative) -> set[str]:
        """The names that the alternative gives other versions. The user answers for the overrides that were there."""
        new = [override for override in alternative.request.overrides if override not in self._asked.overrides]
        return {override.requirement.name for override in new}.union(alternative.retyped)

    # Bounds

    def _broken_bounds(self, alternative: Alternative) -> Iterator[Caveat]:
        """Yield caveats for the project, and for each library, whose lower or upper bounds an override sets aside.

        An exact pin is neither: it says what was tried, and not what is needed.
        """
        moved = self._moved(alternative)
        if not moved:
            return
        versions = {dist.name: dist.version for dist in alternative.solution.dists if dist.version}
        for library, requirements in self._stated_requirements(alternative):
            lines = [for_rocm(self._matrix, line) for line in requirements]
            # A library that has moved may need more than an old override of the user's gives it.
            if not (library and is_among(self._matrix, library.name, moved)):
                lines = [line for line in lines if is_among(self._matrix, line.name, moved)]
            for kind, is_beyond in (("below-minimum", is_below_minimum), ("above-maximum", is_above_maximum)):
                if broken := [line for line in lines if line.name in versions and is_beyond(line, versions[line.name])]:
                    yield _breaking(kind, library, broken)

    def _own_lines(self, alternative: Alternative) -> list[Requirement]:
        """What the user's files and projects require. What was typed is a wish, and says nothing of any code."""
        target = alternative.request.target
        return [line for line in self._asked.lines if (line.location or line.declared_by) and line.applies(target)]

    def _stated_requirements(self, alternative: Alternative) -> Iterator[tuple[Distribution | None, list[Requirement]]]:
        """Yield what the user's files and projects require, with None, and then what each library published."""
        target, solution = alternative.request.target, alternative.solution
        own = self._own_lines(alternative)
        yield None, own
        projects = {line.declared_by for line in own}
        for dist in (dist for dist in solution.dists if dist.name not in projects):
            file = solution.artifacts.get(dist.name)
            # The solution has the requirements as overridden. An sdist's own might take a build to read.
            if file and file.is_wheel:
                yield dist, replace(dist, requires=self._catalog.metadata(file, target).requires).needs(target)
            elif not file and (installed := self._asked.installed.get(dist.name)):
                yield dist, installed.needs(target)

    def _other_majors(self, alternative: Alternative) -> Iterator[Caveat]:
        """Yield a caveat for each framework that leaves the major version to which the user's files hold it.

        Before 1.0, as with JAX, each minor release counts as a major one.
        """
        leads = {family.lead for family in self._matrix.families.values()}
        for dist in alternative.solution.dists:
            if dist.name not in leads or dist.version is None:
                continue
            major = SpecifierSet(f"=={dist.version.major or f'0.{dist.version.minor}'}.*")
            lines = [for_rocm(self._matrix, line) for line in self._asked.lines_on(dist.name) if line.location]
            held = [line for line in lines if line.applies(alternative.request.target) and not line.is_minimum]
            far = (line for line in held if line.specifier.is_disjoint(major) or self._has_outlived(line, dist))
            if left := next(far, None):
                taken, asked = f"{dist.name} {public(dist.version)}", f"{left.name}{left.specifier}"
                yield Caveat("changes-major", (dist.name,), f"takes {taken} for code that was written for {asked}")

    def _has_outlived(self, line: Requirement, taken: Distribution) -> bool:
        """Whether a framework came out over a year after the pinned release, by when much of that has been removed."""
        family = self._matrix.family(taken.name)
        if not (family and family.window_days and line.pin and taken.version):
            return False
        try:
            days = {
                file.version: file.day for file in self._catalog.listing(taken.name, self._asked.target, None).files
            }
        except RocmpinError:
            return False
        old, new = days.get(public(line.pin)), days.get(public(taken.version))
        return bool(old and new and new - old > _A_YEAR)

    # Packages

    def _lost_packages(self, alternative: Alternative) -> list[Requirement]:
        """The packages that `--without` leaves out, and the refused add-ons that other versions do not bring.

        One that a port stands in for is not lost. Nor is Triton, which only comes with a framework that runs without.
        """
        matrix, request, solution = self._matrix, alternative.request, alternative.solution
        left_out = request.waivers.without - self._asked.waivers.without
        names = {name for name in left_out if matrix.part(name) is not Part.TRITON}
        if solution.artifacts:  # an answer by the matrix alone has only the frameworks
            names.update(name for name in self._blamed if matrix.is_add_on(name) and name not in request.installed)
        present = {matrix.slot(dist.name) for dist in solution.dists}
        return [Requirement(name) for name in sorted(names) if matrix.slot(name) not in present]

    def _lost_extras(self, alternative: Alternative) -> Iterator[Requirement]:
        """Yield each package that has moved to a release without an extra that is asked of it, with that extra."""
        moved = self._moved(alternative)
        for finding in alternative.solution.findings:
            if isinstance(finding.reason, UnknownExtra | UnknownExtraOfParent) and finding.packages[0] in moved:
                yield Requirement(finding.packages[0], extras=frozenset(finding.reason.extras))


def _breaking(kind: str, library: Distribution | None, broken: Sequence[Requirement]) -> Caveat:
    bounds = join_words(dict.fromkeys(f"{line.name}{line.specifier}" for line in broken))
    names = tuple(dict.fromkeys(line.name for line in broken))
    if library is None:
        askers = join_words(map(_asker_of, broken))
        return Caveat(kind, names, f"breaks {bounds}, which {with_verb(askers, 'requires')}")
    return Caveat(kind, (*names, library.name), f"breaks {bounds}, which {library} requires")


def _asker_of(line: Requirement) -> str:
    """A git dependency's requirements are among the request's own, and are not the user's project's."""
    is_in_a_checkout = line.location is not None and line.location.file.startswith("git+")
    return line.declared_by if is_in_a_checkout and line.declared_by else "the project"
