"""What an install would do to an environment as it is now. Nothing here changes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from rocmpin.errors import NetworkError
from rocmpin.hashes import NO_HASHES
from rocmpin.host.installed import Installed
from rocmpin.host.provenance import own_provenance
from rocmpin.index.cache import digest
from rocmpin.index.catalog import IndexCatalog
from rocmpin.install.changes import Changes, compare
from rocmpin.install.keeping import remarks_on_removed, solve_keeping
from rocmpin.model import Distribution, Finding, SourceTree, Waivers
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.locked import with_locks
from rocmpin.plan.planner import Planner
from rocmpin.plan.requests import build_request
from rocmpin.resolve.installed import environment_after
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.solution import Solution
from rocmpin.rules import waive
from rocmpin.wheels import BadWheel, parse_record


class Proposal:
    VERB = "install"

    def __init__(
        self, inputs: Inputs, catalog: IndexCatalog, installed: Sequence[Installed], prefix: Path, *, on_wsl: bool
    ) -> None:
        self.inputs, self.installed, self._prefix = inputs, installed, prefix
        self._matrix, self._catalog, self._on_wsl = inputs.matrix, catalog, on_wsl
        self.request, self.solution = self._request_and_solution()
        self.planner = Planner(self._matrix, catalog, self.request, self.solution)

    def _request_and_solution(self) -> tuple[Request, Solution]:
        """A recorded waiver was given for the builds that are installed, so it holds for as long as those stay."""
        present = {package.dist.name: package.dist for package in self.installed}
        request = replace(build_request(self.inputs, present, self._catalog), installed=present)
        request = with_locks(self.inputs, request, self._catalog)
        recorded = Waivers()
        for package in self.installed:
            recorded |= package.waivers
        if not any(map(self._matrix.role, (*request.names, *request.locked))):
            # Adding some library does not reopen what was decided when the framework went in.
            request = replace(request, waivers=request.waivers | recorded)
        elif recorded.allow - request.waivers.allow:
            lenient = replace(request, waivers=request.waivers | Waivers(allow=recorded.allow))
            solution = self._solve(lenient)
            if not solution.refused and self._keeps_the_builds(solution):
                return lenient, solution
        return request, self._solve(request)

    def _solve(self, request: Request) -> Solution:
        return solve_keeping(partial(resolve, self._matrix, self._catalog), request, self.installed, self._prefix)

    def _keeps_the_builds(self, solution: Solution) -> bool:
        versions = {(package.dist.name, package.dist.version) for package in self.installed}
        builds = [dist for dist in solution.dists if self._matrix.role(dist.name)]
        return all((dist.name, dist.version) in versions and dist.name not in solution.artifacts for dist in builds)

    def extras_asked_for(self, name: str) -> frozenset[str]:
        """Now or by an earlier install. Those of a governed package follow the target, and are not remembered."""
        if self._matrix.dictates(name):
            return frozenset()
        request = self.request
        extras = set(request.installed[name].extras if name in request.installed else ())
        for line in (*request.requirements, *request.lock_entries):
            if line.name == name and line.applies(request.target):
                extras |= line.extras
        return frozenset(extras)

    @cached_property
    def kept_with_new_extras(self) -> list[Installed]:
        """Only rocmpin's own installs have a place to record them."""
        outdated = [old for old in self.changes.keep if self.extras_asked_for(old.dist.name) - old.dist.extras]
        return [old for old in outdated if own_provenance(old.info) and old.record]

    @cached_property
    def remarks(self) -> list[Finding]:
        """On the packages that leave. An error among them refuses the install."""
        found = remarks_on_removed(
            self._matrix, self.request, self.changes.remove, self.environment_after, self._prefix
        )
        return waive(list(found), self.request.waivers.allow)

    @cached_property
    def environment_after(self) -> dict[str, Distribution]:
        return environment_after(self._matrix, self.request, self.solution.dists)

    @cached_property
    def changes(self) -> Changes:
        wanted, remaining = self.solution.dists, self.environment_after
        return compare(self._matrix, wanted, self.installed, remaining, self._is_same_build, on_wsl=self._on_wsl)

    def _is_same_build(self, old: Installed, new: Distribution) -> bool:
        is_chosen_anew = new.name in self.solution.artifacts or new.name in self.request.locked
        if is_chosen_anew and (old.dist.tree or new.tree):
            return new.tree is not None and self._is_built_from(old, new.tree)
        return self._is_same_file(old, new)

    def _is_built_from(self, old: Installed, tree: SourceTree) -> bool:
        was = old.dist.tree
        if was is None or not tree.is_met_by(was) or was.is_editable != tree.is_editable:
            return False
        return tree.commit is not None or old.fingerprint == self.fingerprint(tree)

    def fingerprint(self, tree: SourceTree) -> str:
        """Of a folder as it is now. Its requirements count too, since they may be read from any file in it."""
        from rocmpin.index.folders import fingerprint

        trees = self._catalog.trees
        files = fingerprint(trees.locate(tree).folder, editable=tree.is_editable)
        return digest(f"{files} {trees.metadata(tree, self.request.target).requires}")

    def _is_same_file(self, old: Installed, new: Distribution) -> bool:
        # What is installed stands for a stated hash only if its record shows it. Otherwise the file is looked at.
        chosen = self.solution.artifacts.get(new.name)
        stated = self.request.stated_hashes(new.name) & (chosen.stated if chosen else NO_HASHES)
        if stated.confirmed_by(old.dist.sha256):
            if chosen is None and new.name not in self.request.locked:
                return True  # the resolver chose the installed copy itself
            if old.dist.sha256 and new.sha256:
                return old.dist.sha256 == new.sha256
        file = self.planner.file(new)
        if old.dist.sha256:
            return old.dist.sha256 == self._catalog.sha256(file)
        # Something else installed it and left no hash, so compare the two lists of files.
        try:
            return old.holds(parse_record(self._catalog.read_dist_info(file, self.request.target, "RECORD")))
        except BadWheel as error:
            raise NetworkError(file.url, str(error)) from None
