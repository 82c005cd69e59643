"""What an install would do to an environment as it is now. Nothing here changes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from rocmpin.errors import NetworkError
from rocmpin.hashes import NO_HASHES
from rocmpin.host.installed import Installed
from rocmpin.index.catalog import IndexCatalog
from rocmpin.install.changes import Changes, compare
from rocmpin.model import Distribution
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.locked import with_locks
from rocmpin.plan.planner import Planner
from rocmpin.plan.requests import build_request
from rocmpin.resolve.installed import environment_after
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.wheels import BadWheel, parse_record


class Proposal:
    def __init__(self, inputs: Inputs, catalog: IndexCatalog, installed: Sequence[Installed]) -> None:
        self.inputs, self.installed = inputs, installed
        self._matrix, self._catalog = inputs.matrix, catalog
        self.request = self._request()
        self.solution = resolve(self._matrix, catalog, self.request)
        self.planner = Planner(self._matrix, catalog, self.request, self.solution)

    def _request(self) -> Request:
        present = {package.dist.name: package.dist for package in self.installed}
        request = replace(build_request(self.inputs, earlier=present), installed=present)
        request = with_locks(self.inputs, request, self._catalog)
        if any(map(self._matrix.role, (*request.names, *request.locked))):
            return request
        # Adding some library does not reopen what was decided when the framework went in.
        waivers = request.waivers
        for package in self.installed:
            waivers |= package.waivers
        return replace(request, waivers=waivers)

    @cached_property
    def environment_after(self) -> dict[str, Distribution]:
        return environment_after(self._matrix, self.request, self.solution.dists)

    @cached_property
    def changes(self) -> Changes:
        return compare(self._matrix, self.solution.dists, self.installed, self.environment_after, self._is_same_build)

    def _is_same_build(self, old: Installed, new: Distribution) -> bool:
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
