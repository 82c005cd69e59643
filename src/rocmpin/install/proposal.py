"""What an install would do to an environment as it is now. Nothing here changes it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from rocmpin.addresses import local_path
from rocmpin.errors import InputError, NetworkError
from rocmpin.hashes import NO_HASHES
from rocmpin.host.installed import Installed
from rocmpin.host.provenance import own_provenance
from rocmpin.index.cache import digest
from rocmpin.index.catalog import IndexCatalog
from rocmpin.install.changes import Changes, Repair, compare
from rocmpin.install.keeping import remarks_on_removed
from rocmpin.install.repair import files_to_put_back
from rocmpin.model import Distribution, Finding, Severity, SourceTree
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.planner import Planner
from rocmpin.reasons.environments import CannotRepair
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.installed import environment_after
from rocmpin.rules import finding_for, waive
from rocmpin.wheels import BadWheel, parse_record


class Proposal:
    VERB = "install"

    def __init__(
        self, planner: Planner, catalog: IndexCatalog, installed: Sequence[Installed], prefix: Path, *, on_wsl: bool
    ) -> None:
        self.planner, self.installed, self._prefix = planner, installed, prefix
        self.inputs, self.request, self.solution = planner.inputs, planner.request, planner.solution
        self._matrix, self._catalog, self.on_wsl = planner.inputs.matrix, catalog, on_wsl

    @staticmethod
    def shown_to_resolver(inputs: Inputs, installed: Sequence[Installed]) -> Sequence[Installed]:
        """The installed packages whose versions and requirements have a say in the solution."""
        return installed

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
        """The findings on packages that leave, or that stay damaged. An error among them refuses the install."""
        found = remarks_on_removed(
            self._matrix, self.request, self.changes.remove, self.environment_after, self._prefix
        )
        return waive([*found, *self._remarks_on_unrepaired()], self.request.waivers.allow)

    def _remarks_on_unrepaired(self) -> Iterator[Finding]:
        for old, lost in self._damaged:
            if old in self.changes.keep:
                reason = CannotRepair(len(lost), os.path.relpath(min(lost), old.info.parent))
                name, subject = old.dist.name, str(old.dist)
                yield finding_for(
                    self._matrix, "files-damaged", reason, subject=subject, packages=[name], severity=Severity.WARNING
                )

    @cached_property
    def environment_after(self) -> dict[str, Distribution]:
        return environment_after(self._matrix, self.request, self.solution.dists)

    @cached_property
    def changes(self) -> Changes:
        repairs = [repair for repair in self._damaged if self._can_get_again(repair.package)]
        return self._changes_of_builds.with_repairs(repairs, self.solution.dists)

    @cached_property
    def _changes_of_builds(self) -> Changes:
        """The changes that it would take if no file had been lost."""
        return compare(self._matrix, self.solution.dists, self.installed, self.environment_after, self._is_same_build)

    @cached_property
    def _damaged(self) -> list[Repair]:
        """The solution's packages that are installed, but have lost files. conda looks after its own."""
        names = {dist.name for dist in self.solution.dists}
        kept = [old for old in self._changes_of_builds.keep if old.dist.name in names]
        repairs = (Repair(old, files_to_put_back(old, self.installed, on_wsl=self.on_wsl)) for old in kept)
        return [repair for repair in repairs if repair.lost and not repair.package.is_from_conda(self._prefix)]

    def _can_get_again(self, old: Installed) -> bool:
        """Whether the very build that is installed can be had. A namesake's files must not get in among its own."""
        if self._is_chosen_anew(old.dist.name):
            return True  # `_is_same_build` has compared the two
        if old.dist.tree:
            return old.dist.tree.commit is not None  # a directory may have changed, and nobody asked to build it
        try:
            file = self.planner.file(next(dist for dist in self.solution.dists if dist.name == old.dist.name))
            if local_path(file.url):
                self._catalog.file(file)  # it may have been removed or rebuilt
            return self._was_installed_from(old, file)
        except (InputError, NetworkError):
            return False

    def _is_chosen_anew(self, name: str) -> bool:
        """Whether the solution has it from a source or a lock, and not as the installed copy."""
        return name in self.solution.artifacts or name in self.request.locked

    def _is_same_build(self, old: Installed, new: Distribution) -> bool:
        if self.inputs.wanted.reinstalls(new.name):
            return False
        if self._is_chosen_anew(new.name) and (old.dist.tree or new.tree):
            return new.tree is not None and self._is_built_from(old, new.tree)
        return self._is_same_file(old, new)

    def _is_built_from(self, old: Installed, tree: SourceTree) -> bool:
        was = old.dist.tree
        if was is None or not tree.is_met_by(was) or was.is_editable != tree.is_editable:
            return False
        return tree.commit is not None or (
            bool(old.fingerprint) and old.fingerprint == self.fingerprint(old.dist, tree)
        )

    def fingerprint(self, dist: Distribution, tree: SourceTree) -> str | None:
        """Of what a folder would install now. None if that cannot be told, so that it is installed again."""
        from rocmpin.index.folders import fingerprint, wheel_contents

        trees, target = self._catalog.trees, self.request.target
        if tree.is_editable:
            # Its requirements count too, since they may be read from any file in it.
            files = fingerprint(trees.locate(tree).folder, compiled_only=True)
            return files and digest(f"{files} {trees.metadata(tree, target).requires}")
        # A build may read any file, so only its wheel can tell. One that needs the framework is built later.
        artifact = trees.artifact(dist.name, tree, target)
        if self._catalog.is_built_late(artifact):
            return None
        return digest(wheel_contents(self._catalog.wheel(artifact, target).path))

    def _is_same_file(self, old: Installed, new: Distribution) -> bool:
        # What is installed stands for a stated hash only if its record shows it. Otherwise the file is looked at.
        chosen = self.solution.artifacts.get(new.name)
        stated = self.request.stated_hashes(new.name) & (chosen.stated if chosen else NO_HASHES)
        if stated.confirmed_by(old.dist.sha256):
            if not self._is_chosen_anew(new.name):
                return True  # the resolver chose the installed copy itself
            if old.dist.sha256 and new.sha256:
                return old.dist.sha256 == new.sha256
        return self._was_installed_from(old, self.planner.file(new))

    def _was_installed_from(self, old: Installed, file: Artifact) -> bool:
        if old.dist.sha256:
            return old.dist.sha256 == self._catalog.sha256(file)
        # Something else installed it and left no hash, so compare the two lists of files.
        try:
            return old.holds(parse_record(self._catalog.read_dist_info(file, self.request.target, "RECORD")))
        except BadWheel as error:
            raise NetworkError(file.url, str(error)) from None
