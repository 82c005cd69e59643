"""`install`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path

from rocmpin.addresses import as_url
from rocmpin.api.commands import refusal
from rocmpin.api.job import Job
from rocmpin.api.locked import artifacts_for, with_locks
from rocmpin.api.locking import DOWNLOADS_AT_ONCE
from rocmpin.api.settings import Settings, Wanted
from rocmpin.doctor.host_checks import compare_with_host
from rocmpin.errors import InputError, InstallError, NetworkError
from rocmpin.host.installed import Installed, read_installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.sources import IndexOptions
from rocmpin.index.workers import in_parallel
from rocmpin.install.changes import Changes, compare
from rocmpin.install.destination import Destination, choose_destination, discard_environment, make_environment
from rocmpin.install.journal import Journal, signals_ignored
from rocmpin.install.lease import LOCK_FILE, lease_on
from rocmpin.lockfiles.writers import WHEELHOUSE_LOCK
from rocmpin.model import Distribution, Finding, Report, Waivers
from rocmpin.progress import Progress
from rocmpin.releases import Release
from rocmpin.resolve.installed import environment_after
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.sets import SetFinder
from rocmpin.resolve.solution import Solution
from rocmpin.rules import errors_in, finding_for, waive
from rocmpin.wheels import BadWheel, parse_record


def install_requirements(
    wanted: Wanted,
    settings: Settings | None = None,
    *,
    wheelhouse: Path | None = None,
    dry_run: bool = False,
    bytecode: bool = True,
    progress: Progress | None = None,
) -> Report:
    """Resolve, or take a lock as it is, and bring it into the environment: all or nothing."""
    if wheelhouse:
        lock = wheelhouse / WHEELHOUSE_LOCK
        if not lock.is_file():
            raise InputError(
                f"has no {WHEELHOUSE_LOCK}", str(wheelhouse), hint="make a wheelhouse with `rocmpin download`"
            )
        whole = not (wanted.requirements or wanted.files)
        wanted = (
            replace(wanted, files=[lock])
            if whole
            else replace(wanted, constraint_files=[*wanted.constraint_files, lock])
        )
    install = _Install(Job(wanted, settings, progress), wheelhouse, bytecode)
    prefix = install.destination.prefix
    journal = Journal(prefix)
    with install.job.catalog(install.index_options(), offline=wheelhouse is not None) as catalog:
        if dry_run:
            trial = install.plan(catalog)
            artifacts_for(install.job, catalog, trial.request, trial.solution, trial.changes.add)  # they must be there
            return install.report(catalog, trial, "dry-run")
        # Most runs that change nothing need not wait for, or be able to write, the lock.
        busy = os.path.lexists(journal.work) or os.path.lexists(prefix / LOCK_FILE)
        plan = None if busy else install.plan(catalog)
        if plan and (plan.solution.refused or (install.destination.exists and not plan.changes.any)):
            return install.report(catalog, plan, "unchanged")
        new_folders = [path for path in (prefix, *prefix.parents) if not path.exists()]
        try:
            with lease_on(prefix, install.job.context.progress):
                install.recover(journal)
                if plan is None or plan.installed != install.installed():
                    plan = install.plan(catalog)
                if plan.solution.refused or (install.destination.exists and not plan.changes.any):
                    return install.report(catalog, plan, "unchanged")
                return install.carry_out(catalog, plan)
        finally:
            with contextlib.suppress(OSError):
                for folder in new_folders:
                    folder.rmdir()  # fails, as it should, unless nothing came of it


@dataclass(frozen=True)
class _Plan:
    installed: list[Installed]
    request: Request
    solution: Solution
    changes: Changes
    host_findings: Sequence[Finding]


class _Install:
    def __init__(self, job: Job, wheelhouse: Path | None, bytecode: bool) -> None:
        self.job, self.context, self.matrix = job, job.context, job.matrix
        self.wheelhouse, self.bytecode = wheelhouse, bytecode
        self.destination = self._choose_destination()
        job.use_pip_settings(self.destination.prefix)

    def _choose_destination(self) -> Destination:
        settings, stated = self.context.settings, self.context.stated_python
        venv = Path(settings.venv) if settings.venv else None
        return choose_destination(
            venv, settings.python, stated[0] if stated else None, self.context.machine, self._has_set
        )

    def _has_set(self, interpreter: Interpreter) -> bool:
        rocm = self.context.stated_rocm or next((install.release for install in self.context.rocm_installs()), None)
        request = self.job.request(self.context.target_on(interpreter, rocm))
        rows = (self.matrix.packages.get(need.name) for need in request.requirements)
        names = [name for row in rows if row for name in (row.name, *row.depends_on)]
        families = [f for f in self.matrix.families_of(names) if f.name not in request.waivers.cpu]
        best = (next(SetFinder(self.matrix, request, family).usable(), None) for family in families if family)
        # A Python that has no Triton escapes a refusal of that Triton, which is for the user to choose.
        return not rocm or all(one and not one.lacks_triton for one in best)

    def index_options(self) -> IndexOptions:
        options = self.job.index_options(self.context.target_on(self.destination.interpreter, self.context.stated_rocm))
        return (
            replace(options, no_index=True, find_links=(as_url(str(self.wheelhouse)),)) if self.wheelhouse else options
        )

    def installed(self) -> list[Installed]:
        return read_installed(self.destination.interpreter.sites) if self.destination.exists else []

    def recover(self, journal: Journal) -> None:
        """With the turn taken, whatever another run left behind is ours to finish."""
        if journal.unfinished:
            self.context.progress.say("Putting back the files of an install that was cut off")
            journal.roll_back()
        self.destination = self.destination if self.destination.exists else self._choose_destination()
        if self.destination.exists:
            journal.clean_up()

    @cached_property
    def _rocm(self) -> Release | None:
        return self.context.stated_rocm or self.context.detected_rocm(self.context.rocm_installs(self.installed()))

    def plan(self, catalog: IndexCatalog) -> _Plan:
        installed = self.installed()
        target = self.context.target_on(self.destination.interpreter, self._rocm)
        present = {one.dist.name: one.dist for one in installed}
        request = with_locks(self.job, self.job.request(target, present), catalog)
        asked = {need.name for need in request.requirements}
        if self.job.wanted.upgrade:
            families = {self.matrix.family(name) for name in asked} - {None}
            kept = {
                n: d for n, d in request.preferred.items() if n not in asked and self.matrix.family(n) not in families
            }
            request = replace(request, preferred=kept)
        if not any(map(self.matrix.role, (*asked, *request.locked))):
            # Adding some library does not reopen what was decided when the framework went in.
            request = replace(
                request, waivers=reduce(Waivers.__or__, (one.waivers for one in installed), request.waivers)
            )
        request = replace(request, installed=present)
        solution = resolve(self.matrix, catalog, request)
        if solution.refused:
            return _Plan(installed, request, solution, Changes([], [], installed), ())
        changes = self._changes(catalog, request, solution, installed)
        findings: list[Finding] = []
        if any(self.matrix.governs(dist.name) for dist in solution.dists):
            gfx = [gpu.gfx for gpu in self.context.gpus]
            findings += compare_with_host(self.matrix, target, self.context.rocm_installs(changes.keep), gfx)
        if Journal(self.destination.prefix).unfinished:
            message = "an earlier install was cut off, and undoing it may change this plan"
            findings.append(finding_for(self.matrix, "unfinished-install", message))
        return _Plan(installed, request, solution, changes, waive(findings, request.waivers.allow))

    def _changes(
        self, catalog: IndexCatalog, request: Request, solution: Solution, installed: Sequence[Installed]
    ) -> Changes:
        def is_same_build(old: Installed, new: Distribution) -> bool:
            if new.name not in solution.artifacts and new.name not in request.locked:
                return True  # the resolver chose the installed copy itself
            if old.dist.sha256 and new.sha256:
                return old.dist.sha256 == new.sha256
            (artifact,) = artifacts_for(self.job, catalog, request, solution, [new])
            if old.dist.sha256:
                return old.dist.sha256 == catalog.sha256(artifact)
            # Something else installed it and left no hash, so compare the two lists of files.
            try:
                return old.holds(parse_record(catalog.read_dist_info(artifact, request.target, "RECORD")))
            except BadWheel as error:
                raise NetworkError(artifact.url, str(error)) from None

        remaining = environment_after(self.matrix, request, solution.dists)
        return compare(self.matrix, solution.dists, installed, remaining, is_same_build)

    def report(self, catalog: IndexCatalog, plan: _Plan, outcome: str, more: Sequence[Finding] = ()) -> Report:
        solution, changes = plan.solution, plan.changes
        if solution.refused:
            return refusal(
                self.job,
                "install",
                catalog,
                plan.request,
                solution.findings,
                lambda other: [*self._where(plan.request, other), *["--dry-run"] * (outcome == "dry-run")],
            )
        details = {
            "environment": str(self.destination.prefix),
            "outcome": outcome,
            "add": [{"name": dist.name, "version": str(dist.version), "size": dist.size} for dist in changes.add],
            "remove": [{"name": old.dist.name, "version": str(old.dist.version)} for old in changes.remove],
        }
        findings = waive([*more, *solution.findings, *plan.host_findings], plan.request.waivers.allow)
        return Report(plan.request.target, solution.dists, tuple(findings), details=details)

    def _where(self, asked: Request, other: Request) -> list[str]:
        given, words = self.context.given, ["--wheelhouse", str(self.wheelhouse)] if self.wheelhouse else []
        if other.target.python == asked.target.python:
            return [
                *words,
                *(["--venv", given.venv] if given.venv else []),
                *(["--python", given.python] if given.python else []),
            ]
        suffix = f"-py{other.target.python.series}" if self.destination.exists else ""
        return [*words, "--venv", f"{given.venv or '.venv'}{suffix}"] if suffix or given.venv else words

    def carry_out(self, catalog: IndexCatalog, plan: _Plan) -> Report:
        from rocmpin.install.contents import read_contents
        from rocmpin.install.pips import older_pip, pip_command
        from rocmpin.install.transaction import carry_out, check_space

        request, destination, progress = plan.request, self.destination, self.context.progress
        target = request.target
        progress.planned(self.report(catalog, plan, "planned"))
        artifacts = artifacts_for(self.job, catalog, request, plan.solution, plan.changes.add)
        check_space(destination.prefix, sum(artifact.size or 0 for artifact in artifacts))
        older = older_pip(catalog, target)
        pip_wheel = catalog.file(older).path if older else None
        catalog.pip_command = pip_command(destination.interpreter.executable, pip_wheel)
        files = in_parallel(lambda artifact: catalog.verified_wheel(artifact, target), artifacts, DOWNLOADS_AT_ONCE)
        added = [
            replace(dist, url=dist.url if self.wheelhouse else artifact.url, sha256=catalog.sha256(artifact))
            for dist, artifact in zip(plan.changes.add, artifacts, strict=True)
        ]
        wheels = [read_contents(dist, file.path) for dist, file in zip(added, files, strict=True)]
        finished = False
        try:
            interpreter, changes = destination.interpreter, plan.changes
            if not destination.exists:
                progress.say(f"Making {destination.prefix} with Python {interpreter.version}")
                interpreter = make_environment(destination)
                seeded = read_installed(interpreter.sites)
                changes = compare(self.matrix, added, seeded, [one.dist.name for one in seeded], lambda old, new: False)
            findings = carry_out(
                self.matrix,
                interpreter,
                changes,
                wheels,
                pip=pip_command(interpreter.executable, pip_wheel),
                bytecode=self.bytecode,
                waivers=request.waivers,
                verify=lambda staged: self._verify(plan, staged, changes.keep),
                progress=progress,
            )
            finished = not errors_in(findings)
        except OSError as error:
            raise InstallError(f"{destination.prefix}: {error.strerror}") from None
        finally:
            if not (finished or destination.exists):
                with signals_ignored():
                    discard_environment(destination.prefix)
        if not finished:
            return Report(
                target, (), tuple(errors_in(findings)), f"the wheels' own binaries cannot be used with {target}"
            )
        hashed = {dist.name: dist for dist in added}
        solution = plan.solution._replace(dists=tuple(hashed.get(dist.name, dist) for dist in plan.solution.dists))
        return self.report(catalog, replace(plan, solution=solution), "installed", findings)

    def _verify(self, plan: _Plan, staged: Sequence[Installed], kept: Sequence[Installed]) -> list[Finding]:
        from rocmpin.host.binaries import read_binaries
        from rocmpin.rules import check
        from rocmpin.rules.binaries import news_from_binaries

        request = plan.request
        binaries = read_binaries(self.matrix, staged, kept, gpu_code=bool(request.target.gfx))
        after = list(environment_after(self.matrix, request, plan.solution.dists).values())
        findings = check(self.matrix, request.target, after, request.waivers, binaries=binaries)
        return news_from_binaries(self.matrix, findings)
