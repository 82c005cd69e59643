"""Hold a solution against the code of the projects that it is for, before anything is downloaded."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.errors import RocmpinError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.matrix import Rule
from rocmpin.matrix.names import may_provide, provides
from rocmpin.model import Distribution, Finding, Location, Requirement, Severity, normalize
from rocmpin.network.workers import in_parallel
from rocmpin.plan.command import CommandWriter, Invocation, repeated
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.names_used import NameFitter
from rocmpin.project.code import ProjectCode
from rocmpin.project.guide import Record
from rocmpin.project.layout import PYPROJECT, ProjectDirectory
from rocmpin.project.records import Addition, Records
from rocmpin.project.review import CodeReview, describe_imports
from rocmpin.project.usage import uses_needing
from rocmpin.reasons.candidates import SdistNotAllowed
from rocmpin.reasons.projects import Use, warns_of_a_lacking_name
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.files import has_wheels_for_others
from rocmpin.resolve.installed import environment_after
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.solution import Solution
from rocmpin.rules import errors_in, finding_for, waive
from rocmpin.target import FIRST_PYTHON_WITHOUT_SETUPTOOLS
from rocmpin.text import join_first, join_words
from rocmpin.urls import local_path

if TYPE_CHECKING:
    from rocmpin.host.installed import Installed
    from rocmpin.resolve.suggest.relax import Alternative

_WHEELS_AT_ONCE = 16
_ANYTHING = "*"
_OF_SEEDED_SETUPTOOLS = ("setuptools", "pkg_resources")


class _NeedOfCalls(NamedTuple):
    """A package that some calls into `parent` need, and that the plan lacks."""

    package: str
    parent: Distribution
    rule: Rule
    uses: Sequence[Use]
    is_in_main_code: bool

    @property
    def addition(self) -> Addition:
        return Addition((Record(self.package, self.package, self.uses[0].location),))


class PlannedInstallation:
    """A solution as the review of a project's code sees it.

    `for_trials` is the catalog to resolve with, where the request allows builds that the user has not.
    """

    is_whole = True

    def __init__(
        self,
        inputs: Inputs,
        catalog: IndexCatalog,
        invocation: Invocation,
        installed: Sequence[Installed],
        request: Request,
        solution: Solution,
        for_trials: Catalog | None = None,
    ) -> None:
        self._inputs, self._catalog, self._invocation, self._installed = inputs, catalog, invocation, installed
        self._matrix, self.request, self.solution = inputs.matrix, request, solution
        self._for_trials = for_trials or catalog
        self._dists = environment_after(self._matrix, request, solution.dists)
        self._unresolved: Sequence[str] = ()
        """The git repositories that its command names, which are not cloned to find out what they hold."""
        self._modules: dict[str, frozenset[str] | None] = {}

    def reviewed(self) -> tuple[Request, Solution]:
        """Return the request and the solution with what the code needs, and with the review's findings."""
        planned, findings = self, []
        codes = [ProjectCode(self._matrix, directory) for directory in self._inputs.project_directories]
        for code in codes:
            review = self._review_of(code)
            planned, added = planned._with_companions(review)
            findings += [*added, *(self._heeding_without(code, finding) for finding in review.findings(planned))]
        fitter = planned._name_fitter(codes)
        findings += fitter.fit()
        fitted = planned._with_solution(fitter.request, fitter.solution)
        needs = [finding for code in codes for finding in fitted._on_packages_that_calls_need(code)]
        # Such a warning takes the place of its rule's note, which is for those who may make no such call.
        others = [finding for finding in fitter.solution.findings if all(finding.rule != need.rule for need in needs)]
        findings = waive([*others, *findings, *needs], self.request.waivers.allow)
        return fitter.request, fitter.solution._replace(findings=tuple(findings))

    def fitted_to_code_here(self) -> tuple[Request, Solution]:
        """Return the same for a clone with no dependency file, by its names alone: more commands may follow this."""
        fitter = self._name_fitter([ProjectCode(self._matrix, Path())])
        findings = fitter.fit()
        findings = waive([*fitter.solution.findings, *findings], self.request.waivers.allow)
        return fitter.request, fitter.solution._replace(findings=tuple(findings))

    def completing(self, offer: Alternative, codes: Sequence[ProjectCode]) -> Alternative:
        """Return the offer that this stands for, with what the code imports, and with the faults that are left.

        It is the one command that the user will run, so it takes in what its own warnings would tell them to add.
        """
        planned, remarks, faults = self, list[str](), list[Finding]()
        # Only a package's file tells which modules it has. An answer by the matrix alone has no files.
        has_files = all(dist.name in self.solution.artifacts for dist in self.solution.dists)
        for code in codes if self._inputs.project_directories and has_files else ():
            review = self._review_of(code)
            planned, _ = planned._with_companions(review)
            missing = self._except_of(self.request.waivers.without, review.needed_imports(planned))
            # Where the README shows no way to start, any of them may be needed.
            if found := review.completion(self._vital(code, missing) if code.started else missing, planned):
                planned = found.installation
                remarks.append(f"adds what the code imports: {describe_imports(found.imports)}")
            for need in list(planned._needs_of_calls(code)):
                if need.is_in_main_code and (fuller := planned.including(need.addition)):
                    planned = fuller
                    remarks.append(f"adds {need.package}, for {join_first(need.uses)}")
            faults += planned._on_what_stops_it(code, review)
        faults += filter(warns_of_a_lacking_name, self._name_fitter(codes).fit())
        asked, wanted = self._inputs.wanted, planned._inputs.wanted
        arguments = wanted.requirements[len(asked.requirements) :]
        return offer._replace(
            request=replace(offer.request, allow_sdist=planned._allowing_its_sdists().allow_sdist),
            arguments=(*arguments, *repeated("--extra", wanted.extras[len(asked.extras) :])),
            remarks=(*offer.remarks, *remarks),
            faults=(*waive(faults, offer.request.waivers.allow), *offer.faults),
        )

    def _on_what_stops_it(self, code: ProjectCode, review: CodeReview) -> Iterator[Finding]:
        """Tell of the vital imports that would fail, unless the user has left their packages out."""
        lacking = self._vital(code, {**review.needed_imports(self), **review.cuda_imports(self)})
        if lacking := self._except_of(self._inputs.config.waivers.without, lacking):
            message = f"the code imports {describe_imports(lacking)}, which nothing in it provides"
            yield finding_for(self._matrix, "import-missing", message, packages=map(normalize, lacking))

    def _vital(self, code: ProjectCode, imports: Mapping[str, Location]) -> dict[str, Location]:
        """Return the imports of a framework, and those that the README's first example comes to."""
        is_framework = self._matrix.has_fixed_source
        return {name: place for name, place in imports.items() if is_framework(name) or place.file in code.started}

    def _except_of(self, packages: Collection[str], imports: Mapping[str, Location]) -> dict[str, Location]:
        """Return the imports that none of these packages would provide."""
        return {
            module: place
            for module, place in imports.items()
            if not any(may_provide(self._matrix, name, module) for name in packages)
        }

    def _review_of(self, code: ProjectCode) -> CodeReview:
        metadata = self._inputs.tree_metadata.get(Path(os.path.realpath(code.directory)))
        records = Records(self._matrix, self.request.target, code.directory, self._inputs.local_files, metadata)
        return CodeReview(self._matrix, code, records)

    def _name_fitter(self, codes: Sequence[ProjectCode]) -> NameFitter:
        return NameFitter(self._inputs, self._for_trials, self._catalog.trees, codes, self.request, self.solution)

    def _heeding_without(self, code: ProjectCode, finding: Finding) -> Finding:
        """Do not tell the user to add what the command leaves out by name."""
        is_left_out = finding.packages and self.request.waivers.without.issuperset(finding.packages)
        if not is_left_out or finding.rule not in ("import-missing", "framework-missing"):
            return finding
        options = " ".join(repeated("--without", finding.packages))
        if finding.location and finding.location.file in code.started:
            return replace(finding, fix=f"drop {options}, since what the README runs cannot start without that")
        return replace(finding, fix=f"nothing, unless you will run that code; then drop {options}")

    def _with_companions(self, review: CodeReview) -> tuple[PlannedInstallation, list[Finding]]:
        imported = review.missing_companions(self.names)
        missing = {name: place for name, place in imported.items() if name not in self.request.waivers.without}
        if not missing or self.request.locked:
            return self, []
        lines = [Requirement(name, location=place) for name, place in missing.items()]
        fuller = self._solved(self._inputs, lines)
        if fuller is None or fuller.solution.refused:
            return self, []  # the review reports them as missing
        message = f"adding {join_words(f'{name}, which {place} imports' for name, place in missing.items())}"
        note = finding_for(self._matrix, "import-added", message, packages=missing, location=lines[0].location)
        return fuller, [note]

    def _on_packages_that_calls_need(self, code: ProjectCode) -> Iterator[Finding]:
        """Warn of a call that needs a package which its own does not bring, as `torchaudio.load` needs torchcodec.

        It is not added: it may break the rest, and the project's authors have run that without it.
        """
        for need in self._needs_of_calls(code):
            fuller = self.including(need.addition)
            yield finding_for(
                self._matrix,
                need.rule.id,
                f"the code uses {join_first(need.uses)} of {need.parent}: {need.rule.summary}",
                packages=[need.parent.name, need.package],
                severity=Severity.WARNING if need.is_in_main_code else None,
                fix=fuller.command if fuller else "",
                location=need.uses[0].location,
            )

    def _needs_of_calls(self, code: ProjectCode) -> Iterator[_NeedOfCalls]:
        for rule in (rule for rule in self._matrix.rules.values() if rule.adds_on_move):
            needed = rule.unless[0].name
            parent = next(
                (dist for when in rule.when if (dist := self._dists.get(when.name)) and when.is_met_by(dist)), None
            )
            if parent is None or needed in self._dists or needed in self.request.waivers.without:
                continue
            if uses := uses_needing(self._matrix, code, needed):
                is_in_main_code = not all(code.is_side_script(use.location.file) for use in uses)
                yield _NeedOfCalls(needed, parent, rule, uses, is_in_main_code)

    def _with_solution(self, request: Request, solution: Solution, inputs: Inputs | None = None) -> PlannedInstallation:
        same = (self._catalog, self._invocation, self._installed)
        return PlannedInstallation(inputs or self._inputs, *same, request, solution, self._for_trials)

    def _solved(self, inputs: Inputs, lines: Sequence[Requirement]) -> PlannedInstallation | None:
        request = replace(self.request, requirements=(*self.request.requirements, *lines))
        try:
            return self._with_solution(request, resolve(self._matrix, self._for_trials, request), inputs)
        except RocmpinError:
            return None  # the plan as it was asked for is still good

    def _allowing_its_sdists(self) -> Request:
        from rocmpin.reasons.refusals import sdist_needed

        sdists = filter(None, map(sdist_needed, self.solution.findings))
        return replace(self.request, allow_sdist=self.request.allow_sdist.union(sdists))

    # What the review asks

    @property
    def names(self) -> list[str]:
        return list(self._dists)

    @cached_property
    def directories(self) -> set[str]:
        paths = (local_path(dist.tree.base_url) for dist in self._dists.values() if dist.tree)
        return {os.path.abspath(path) for path in paths if path}

    @property
    def command(self) -> str:
        from rocmpin.resolve.suggest.relax import Alternative

        writer = CommandWriter(self._inputs, self._invocation, self.request)
        return writer.for_alternative(Alternative(self._allowing_its_sdists()))

    def including(self, addition: Addition) -> PlannedInstallation | None:
        from rocmpin.reasons.refusals import sdist_needed

        if self._invocation.operand:
            return None  # `sync` takes one lock, and nothing beside it
        wanted, typed = self._inputs.wanted, [record.text for record in addition.records]
        if addition.extra and all(Path(file).name == PYPROJECT for file in wanted.files):
            wanted = replace(wanted, extras=[*wanted.extras, addition.extra])
        else:
            typed += map(str, addition.of_extra)  # `--extra` would be taken to be for the other files
        wanted = replace(wanted, requirements=[*wanted.requirements, *typed])
        fuller = self._solved(self._inputs._replace(wanted=wanted), addition.requirements)
        if fuller is None or not all(map(sdist_needed, errors_in(fuller.solution.findings))):
            return None
        if any(map(self._is_unlikely_to_build, errors_in(fuller.solution.findings))):
            return None
        fuller._unresolved = [name for name in addition.names if name not in fuller.names]
        return fuller

    def _is_unlikely_to_build(self, error: Finding) -> bool:
        """Whether it is about the sdist of a release that has wheels, but only for other Pythons."""
        from rocmpin.reasons.refusals import OnlySdist, root_cause

        sdist = root_cause(error)
        if not isinstance(sdist, OnlySdist | SdistNotAllowed) or self._matrix.is_managed(sdist.name):
            return False
        return has_wheels_for_others(self._catalog.listing(sdist.name, self.request.target, None), sdist.version)

    def provides(self, module: str) -> bool:
        """Whether some package has the module. Files are read only where names do not tell, the likeliest first."""
        matrix = self._matrix
        if any(provides(matrix, name, module) for name in self._dists):
            return True
        is_seeded = not self._installed and self.request.target.python < FIRST_PYTHON_WITHOUT_SETUPTOOLS
        if is_seeded and module in _OF_SEEDED_SETUPTOOLS and "setuptools" not in self._dists:
            return True
        if matrix.has_fixed_source(module):
            return matrix.slot(module) in map(matrix.slot, self._dists)
        likely = [name for name in (*self._dists, *self._unresolved) if may_provide(matrix, name, module)]
        if any(modules is None or not modules.isdisjoint([module, _ANYTHING]) for modules in self._modules_of(likely)):
            return True
        others = [name for name in self._dists if not matrix.has_fixed_source(name)]
        return any(module in (modules or ()) for modules in self._modules_of(others))

    def _modules_of(self, names: Sequence[str]) -> list[frozenset[str] | None]:
        """Return each package's top-level modules, or None where they cannot be told without building it."""
        new = [name for name in names if name not in self._modules]
        self._modules.update(zip(new, in_parallel(self._read_modules, new, _WHEELS_AT_ONCE), strict=True))
        return [self._modules[name] for name in names]

    def _read_modules(self, name: str) -> frozenset[str] | None:
        dist = self._dists.get(name)
        if dist and dist.tree:
            return frozenset(self._in_tree(dist))
        if file := self.solution.artifacts.get(name):
            return self._catalog.top_level_names(file)
        installed = next((package for package in self._installed if package.dist.name == name), None)
        return installed.top_level_names if installed else None

    def _in_tree(self, dist: Distribution) -> Iterator[str]:
        """Yield all that a source tree may install: its own name, and what it has near its top."""
        assert dist.tree
        yield from (dist.name.replace("-", "_"), *dist.name.split("-"))
        if dist.name in self.solution.artifacts:
            directory = self._catalog.trees.locate(dist.tree).directory
            yield from (path.stem for pattern in ("*", "src/*", "python/*") for path in directory.glob(pattern))
            yield from ProjectDirectory(directory).renamed_packages
