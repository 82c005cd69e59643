"""The steps of `install`: choose the destination, propose, take the lease, recover, apply, report."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from rocmpin.errors import InputError, NetworkError, UsageError
from rocmpin.files import LinkMode
from rocmpin.host.comparison import compare_with_host
from rocmpin.host.installed import Installed, read_installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.host.provenance import NO_TARGET, TARGET_FILE, RememberedTarget, remembered_target
from rocmpin.index.catalog import IndexCatalog
from rocmpin.install.changes import InstallReport, Outcome
from rocmpin.install.editable import restore_binaries, with_working_copies
from rocmpin.install.hook import Hook, left_to_the_hook, variables_that_cure
from rocmpin.install.journal import Journal
from rocmpin.install.lease import LOCK_FILE, lease_on
from rocmpin.install.proposal import Proposal, not_ours_to_replace
from rocmpin.install.python import PythonChooser
from rocmpin.install.uv import commands_to_add_sources, outdated_scripts, write_scripts
from rocmpin.install.venv import Destination, choose_destination, is_environment, is_marked_unfinished
from rocmpin.matrix import Matrix, Part, Runtime, profile_of
from rocmpin.model import Distribution, Finding, Report, Severity, normalize
from rocmpin.network.pipconfig import PipConfig
from rocmpin.plan.builds import BuildRefused, open_building_catalog
from rocmpin.plan.command import CommandWriter, Invocation, repeated
from rocmpin.plan.conda import without_what_conda_installed
from rocmpin.plan.config import Config, TargetFinder
from rocmpin.plan.indexes import index_options
from rocmpin.plan.inputs import InputFiles, Inputs
from rocmpin.plan.planner import Planner, make_planner
from rocmpin.plan.projects import read_projects
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact
from rocmpin.rules import errors_in, finding_for, waive
from rocmpin.target import Release, Target
from rocmpin.text import counted, join_words
from rocmpin.urls import as_url, local_path


class Installer:
    """Runs one `install` or `sync`, from the parsed files to the report."""

    def __init__(
        self, files: InputFiles, wheelhouse: Path | None, progress: Progress, proposer: type[Proposal] = Proposal
    ) -> None:
        files.config.check_is_for_this_system()
        self._proposer = proposer
        self._files, self._wheelhouse, self._progress = files, wheelhouse, progress
        self._config, self._matrix = files.config, files.config.matrix
        self._link_mode = LinkMode.parse(files.config.settings.link_mode)
        self._targets = TargetFinder(files.config, progress)
        self._pythons = PythonChooser(files, self._targets, self._catalog_for, progress)
        self._destination = self._choose_destination()
        self._journal = Journal(self._destination.prefix)
        self._installed = self._read_installed()

    def dry_run(self, *, is_asked_for: bool = True) -> Report:
        """Report what an install would change, and change nothing. A refusal offers dry runs if it `is_asked_for`."""
        options = ["--dry-run"] if is_asked_for else []
        inputs = self._inputs(*options)
        if isinstance(inputs, Report):
            return inputs
        with self._catalog(inputs) as catalog:
            proposal = self._propose(inputs, catalog, *options)
            if isinstance(proposal, Report):
                return proposal
            try:
                self._files_to_add(proposal)
            except BuildRefused as refused:
                return refused.report
            return self._report(proposal, Outcome.DRY_RUN)

    def install(self, *, bytecode: bool) -> Report:
        """Change the environment, and report what was done or why it was refused."""
        inputs = self._inputs()
        if isinstance(inputs, Report):
            return inputs
        with self._catalog(inputs) as catalog:
            # Most runs that change nothing need not wait for the lease, or be able to write it.
            proposal = None if self._is_in_use() else self._propose(inputs, catalog)
            if isinstance(proposal, Report):
                return proposal
            if proposal and self._is_in_place(proposal) and not proposal.kept_with_new_request and self._has_hook():
                return self._unchanged(proposal)
            with self._lease():
                try:
                    return self._install_under_lease(proposal, catalog, bytecode)
                except BuildRefused as refused:
                    return refused.report

    @contextlib.contextmanager
    def planning(self) -> Iterator[tuple[Planner, IndexCatalog, CommandWriter] | None]:
        """Resolve, and give what it takes to try variants of the request and to write their commands.

        There is none of that if the request is refused.
        """
        inputs = self._inputs()
        if isinstance(inputs, Report):
            yield None
            return
        with self._catalog(inputs) as catalog:
            proposal = self._propose(inputs, catalog)
            if isinstance(proposal, Report):
                yield None
            else:
                writer = CommandWriter(proposal.inputs, self._invocation(inputs, ()), proposal.request)
                yield proposal.planner, catalog, writer

    def _install_under_lease(self, earlier: Proposal | None, catalog: IndexCatalog, bytecode: bool) -> Report:
        """Recover and install. The `earlier` proposal is reused if the environment has not changed since."""
        self._recover()
        if earlier and earlier.installed == self._installed:
            return self._apply(earlier, catalog, bytecode)
        inputs = self._inputs()
        proposal = inputs if isinstance(inputs, Report) else self._propose(inputs, catalog)
        return proposal if isinstance(proposal, Report) else self._apply(proposal, catalog, bytecode)

    def _propose(self, inputs: Inputs, catalog: IndexCatalog, *options: str) -> Proposal | Report:
        """Return what the install would change, or the report of its refusal."""
        prefix, invocation = self._destination.prefix, self._invocation(inputs, options)
        shown = self._proposer.shown_to_resolver(inputs, self._installed)
        pins = {package.dist.name: package.dist for package in shown}
        managed = not_ours_to_replace(shown, prefix)
        planner = make_planner(
            inputs, catalog, invocation, self._progress, preferred=pins, installed=shown, not_ours_to_replace=managed
        )
        if isinstance(planner, Report):
            return self._pythons.complete_refusal(planner, inputs.target, invocation)
        proposal = self._proposer(planner, catalog, self._installed, prefix, on_wsl=self._targets.machine.is_wsl)
        _check_names_to_reinstall(proposal)
        if errors := errors_in(proposal.remarks):
            from rocmpin.plan.refusal import report_refusal

            return report_refusal(planner.inputs, catalog, planner.request, errors, invocation)
        return proposal

    def _files_to_add(self, proposal: Proposal) -> list[Artifact]:
        """Find each new package's file, and check before any large download that a source can be built."""
        planner = proposal.planner
        proposal.check_stale_builds_have_sources()
        for dist in (dist for dist in proposal.changes.add if dist.name in planner.stale):
            reason = planner.stale[dist.name].message
            self._progress.say(f"{reason}, so it has to be built again")
            try:
                planner.buildable_files([dist])  # by itself, so that an error can say why it is needed
            except (InputError, NetworkError) as error:
                error.hint = f"{reason}; put its source back, uninstall it, or keep it with --allow stale-build"
                raise
        files = planner.buildable_files(proposal.changes.add)
        at_hand = {file.name: path for file in files if not file.is_source and (path := local_path(file.url))}
        planner.builds(list).check_built_earlier(at_hand)
        return files

    def _is_in_place(self, proposal: Proposal) -> bool:
        return self._destination.exists and not proposal.changes.any

    # Where to install, and for what

    def _choose_destination(self) -> Destination:
        settings, stated = self._config.settings, self._config.stated_python
        venv = Path(settings.venv) if settings.venv else None
        version = stated.release if stated else None
        return choose_destination(venv, settings.python, version, self._targets.machine, self._pythons)

    def _read_installed(self) -> list[Installed]:
        return read_installed(self._destination.interpreter.sites) if self._destination.exists else []

    @cached_property
    def _target(self) -> _InstallTarget:
        return _InstallTarget(self._config, self._targets, self._destination.prefix, self._installed, self._progress)

    def _inputs(self, *options: str) -> Inputs | Report:
        """Read the inputs for the destination, or return the refusal of its Python."""
        target = self._target.on(self._destination.interpreter)
        prefix = self._destination.prefix
        pip = PipConfig.load(prefix)
        # A lock may refuse to be read for a Python that it rules out, and then nothing could be offered.
        parsed = self._files.parse(target, pip, python_is_given=not self._destination.exists)
        if self._destination.exists and (
            refusal := self._pythons.check_environment(parsed, prefix, self._invocation(parsed, options))
        ):
            return refusal
        if any(document.target != target for document in parsed.requirements):
            parsed = self._files.parse(target, pip)
        parsed = parsed._replace(is_for_pip=False, python_follows_builds=self._pythons.follows_builds)
        inputs = without_what_conda_installed(with_working_copies(parsed, prefix), prefix)
        return read_projects(inputs, {package.dist.name: package.dist for package in self._installed}, self._catalog)

    def _catalog(self, inputs: Inputs) -> AbstractContextManager[IndexCatalog]:
        return self._catalog_for(
            inputs, self._destination.interpreter, self._installed if self._destination.exists else None
        )

    def _catalog_for(
        self, inputs: Inputs, python: Interpreter, installed: Sequence[Installed] | None
    ) -> AbstractContextManager[IndexCatalog]:
        """Open a catalog that builds with this Python. `installed` is None if its environment is yet to be made."""
        earlier = {package.dist.name: package.dist for package in installed or ()}
        open_catalog = partial(open_building_catalog, earlier=earlier, python=python, is_existing=installed is not None)
        if self._wheelhouse is None:
            return open_catalog(inputs, self._progress)
        only_there = replace(index_options(inputs), no_index=True, find_links=(as_url(str(self._wheelhouse)),))
        return open_catalog(inputs, self._progress, only_there, offline=True)

    # Changing the environment

    def _is_in_use(self) -> bool:
        """Whether another install is at work in the environment, or one that was cut off has left files there."""
        return os.path.lexists(self._journal.work) or os.path.lexists(self._destination.prefix / LOCK_FILE)

    @contextlib.contextmanager
    def _lease(self) -> Iterator[None]:
        """Hold the environment's lease. The directories that were made for it are removed if they stay empty."""
        prefix = self._destination.prefix
        made_for_the_lease = [directory for directory in (prefix, *prefix.parents) if not directory.exists()]
        try:
            with lease_on(prefix, self._progress) as lease:
                self._journal = Journal(prefix, lease)
                yield
        finally:
            with contextlib.suppress(OSError):
                for directory in made_for_the_lease:
                    directory.rmdir()  # fails, as it should, unless nothing came of it

    def _recover(self) -> None:
        """Undo or clean up whatever another run left behind, which is safe once the lease is taken."""
        if self._journal.unfinished:
            self._undo_unfinished()
        if not self._destination.exists:
            self._destination = self._choose_destination()  # another install may have made it meanwhile
        if self._destination.exists:
            self._remark_on_unfinished_venv()
            restore_binaries(self._journal, self._read_installed, self._progress)
            self._journal.clean_up()
        self._installed = self._read_installed()

    def _undo_unfinished(self) -> None:
        from rocmpin.install.recovery import recover

        self._progress.say("Putting back the files of an install that was cut off")
        sites = self._destination.interpreter.sites if self._destination.exists else ()
        superseded, users_files = recover(self._journal, sites)
        if superseded:
            self._progress.say(f"Leaving what has been installed or removed since as it is: {join_words(superseded)}")
        if users_files:
            self._progress.say(f"Keeping {counted(len(users_files), 'file')} of no package, such as {users_files[0]}")

    def _remark_on_unfinished_venv(self) -> None:
        prefix = self._destination.prefix
        if is_marked_unfinished(prefix):
            self._progress.say(
                f"Keeping {prefix}, which has been finished or used since an install was cut off while making it. "
                "If it lacks pip or `activate`, `python -m venv` on that directory adds them"
            )

    def _apply(self, proposal: Proposal, catalog: IndexCatalog, bytecode: bool) -> Report:
        from rocmpin.install.apply import apply_plan, with_urls
        from rocmpin.install.wheel import record_new_requests

        if self._is_in_place(proposal):
            self._journal.check_lease()
            record_new_requests(proposal)
            self._renew_hook(bytecode)
            return self._unchanged(proposal)
        self._progress.planned(self._report(proposal, Outcome.PLANNED))
        plan = proposal.planner.plan_of(proposal.changes.add, self._files_to_add(proposal))
        if self._wheelhouse is None:  # a wheelhouse is only a copy, and not where the builds come from
            plan = with_urls(plan)
        findings = apply_plan(
            proposal,
            plan,
            catalog,
            self._destination,
            journal=self._journal,
            link_mode=self._link_mode,
            bytecode=bytecode,
            hook_for=self._hook,
            progress=self._progress,
        )
        if errors := errors_in(findings):
            target = proposal.request.target
            return Report(target, (), tuple(errors), f"the wheels' own binaries cannot be used with {target}")
        record_new_requests(proposal)
        if is_environment(self._destination.prefix):  # and not a system's own Python
            self._target.remember(self._destination.interpreter)
            self._edit_activation()
        for command in commands_to_add_sources(proposal):
            self._progress.say(f"A plain `uv sync` would undo this. To edit the project for uv, run `{command}`")
        return self._report(proposal, Outcome.INSTALLED, plan.dists, findings)

    def _unchanged(self, proposal: Proposal) -> Report:
        self._target.remember(self._destination.interpreter, only_to_correct=True)
        return self._report(proposal, Outcome.UNCHANGED)

    # The start-up hook

    def _hook(self, interpreter: Interpreter, packages: Sequence[Installed]) -> Hook:
        return Hook(self._matrix, self._target.on(interpreter), interpreter, packages)

    def _has_hook(self) -> bool:
        """Whether the hook is as it should be. Someone else's environment, which cannot be written, stays as it is."""
        interpreter = self._destination.interpreter
        is_current = self._hook(interpreter, self._installed).is_current and not outdated_scripts(interpreter.prefix)
        return is_current or not os.access(interpreter.sites[0], os.W_OK)

    def _renew_hook(self, bytecode: bool) -> None:
        from rocmpin.install.transaction import renew_hook

        hook = self._hook(self._destination.interpreter, self._installed)
        if not hook.is_current:
            self._progress.say(f"Bringing the start-up hook of {self._destination.prefix} up to date")
            renew_hook(self._destination.interpreter, hook, self._journal, bytecode=bytecode)
        self._edit_activation()

    def _edit_activation(self) -> None:
        """Add the lines for uv. They do nothing without the hook, so they need not be part of the transaction."""
        try:
            write_scripts(outdated_scripts(self._destination.prefix))
        except OSError as error:
            self._progress.warn(f"{error.filename}: {error.strerror}, so uv is not held to the ROCm builds")

    # Reporting

    def _report(
        self,
        proposal: Proposal,
        outcome: Outcome,
        added: Sequence[Distribution] = (),
        new_findings: Sequence[Finding] = (),
    ) -> InstallReport:
        """Make the report. `added` are the packages as they were installed, with their URLs and hashes."""
        as_installed = {dist.name: dist for dist in added}
        findings = [*new_findings, *proposal.solution.findings, *proposal.remarks, *self._remarks_on_host(proposal)]
        if new_findings:
            from rocmpin.rules.binaries import drop_identified_unknowns

            findings = drop_identified_unknowns(findings, proposal.solution.dists)
        return InstallReport(
            proposal.request.target,
            tuple(as_installed.get(dist.name, dist) for dist in proposal.solution.dists),
            tuple(left_to_the_hook(self._matrix, each) for each in waive(findings, proposal.request.waivers.allow)),
            environment=self._destination.prefix,
            outcome=outcome,
            added=tuple(proposal.changes.add),
            removed=tuple(old.dist for old in proposal.changes.remove),
            repaired=tuple(old.dist.name for old in proposal.changes.repaired),
            reinstalled=tuple(filter(proposal.inputs.wanted.reinstalls, (dist.name for dist in proposal.changes.add))),
            needs_variables=self._needs_variables(proposal.solution.dists, findings),
            projects=tuple(proposal.inputs.code_directories),
        )

    def _needs_variables(self, dists: Sequence[Distribution], findings: Sequence[Finding]) -> bool:
        """Whether programs need variables to find the host's ROCm, to pass for another GPU, or to avoid a known bug."""
        profiles = (profile_of(self._matrix, dist) for dist in dists if self._matrix.is_managed(dist.name))
        has_remedy = any(variables_that_cure(self._matrix, finding) for finding in findings)
        return has_remedy or any(profile.runtime is Runtime.HOST for profile in profiles)

    def _remarks_on_host(self, proposal: Proposal) -> Iterator[Finding]:
        if any(self._matrix.is_managed(dist.name) for dist in proposal.solution.dists):
            installs = self._targets.rocm_installs(proposal.changes.keep)
            gpus = [gpu.gfx for gpu in self._targets.gpus]
            yield from compare_with_host(self._matrix, proposal.request.target, installs, gpus)
        if self._targets.machine.is_wsl:
            repaired = {old.dist.name for old in proposal.changes.repaired}  # these keep the user's HSA runtime
            yield from _remarks_on_wsl(self._matrix, [new for new in proposal.changes.add if new.name not in repaired])
        if self._journal.unfinished:
            message = "an earlier install was cut off, and undoing it may change this plan"
            yield finding_for(self._matrix, "unfinished-install", message)

    def _invocation(self, inputs: Inputs, options: Sequence[str]) -> Invocation:
        verb, operand = self._proposer.VERB, None
        if verb == "sync":
            operand = str(self._wheelhouse or inputs.wanted.files[0])
        elif self._wheelhouse:
            options = ["--wheelhouse", str(self._wheelhouse), *options]
        return Invocation(verb, lambda asked, other: [*self._destination_options(asked, other), *options], operand)

    def _destination_options(self, asked: Target, other: Target) -> list[str]:
        """Return the --venv and --python of a suggested alternative.

        It goes where this install would have gone, unless it is for another Python.
        """
        venv, python = self._config.given.venv, self._config.given.python
        if other.python != asked.python:
            python = None
            if self._destination.exists:
                venv = f"{venv or '.venv'}-py{other.python.series}"
        values = {"--venv": venv, "--python": python}
        return [word for option, value in values.items() if value for word in repeated(option, [value])]


def _check_names_to_reinstall(proposal: Proposal) -> None:
    """Refuse a --reinstall-package that would have no effect, since the user would take the package for repaired."""
    planned = {dist.name for dist in proposal.solution.dists}
    strays = [name for name in proposal.inputs.wanted.reinstall_packages if normalize(name) not in planned]
    if strays:
        message = f"--reinstall-package names {join_words(strays)}, which is neither asked for nor needed here"
        raise UsageError(message, hint="check the name, or ask for the package too")


def _remarks_on_wsl(matrix: Matrix, added: Sequence[Distribution]) -> Iterator[Finding]:
    """Warn of each build that `doctor` would fail under WSL, so that the user hears it before the download."""
    for dist in added:
        family = matrix.family(dist.name)
        is_loaded_first = family and family.preloads_runtime and matrix.part(dist.name) is Part.CORE
        if is_loaded_first and profile_of(matrix, dist).runtime is Runtime.BUNDLED:
            message = f"this is WSL, and {dist} bundles an HSA runtime that cannot reach the GPU there"
            yield finding_for(matrix, "wsl-runtime", message, packages=[dist.name], severity=Severity.WARNING)


class _InstallTarget:
    """Chooses the target of an install, and records it.

    What is stated for this install wins over what was stated for the environment before, and that over the host.
    """

    def __init__(
        self, config: Config, finder: TargetFinder, prefix: Path, installed: Sequence[Installed], progress: Progress
    ) -> None:
        self._config, self._finder, self._prefix, self._progress = config, finder, prefix, progress
        self._earlier = remembered_target(prefix)
        self._states_gfx = config.settings.gfx is not None or bool(config.settings.rocminfo)
        self._rocm = self._choose_rocm(installed)

    def _choose_rocm(self, installed: Sequence[Installed]) -> Release | None:
        if self._config.stated_rocm:
            return self._config.stated_rocm
        if self._earlier.rocm and self._earlier.rocm_was_stated:
            self._progress.say(f"Using ROCm {self._earlier.rocm}, which this environment was installed for")
            return self._earlier.rocm
        return self._finder.detected_rocm(self._finder.rocm_installs(installed), self._earlier.rocm)

    def on(self, interpreter: Interpreter) -> Target:
        """Return the target for an environment with this interpreter."""
        target = self._finder.for_an_environment(interpreter, self._rocm)
        if not self._states_gfx and (self._earlier.gfx_was_stated or not target.gfx):
            return replace(target, gfx=self._earlier.gfx)
        return target

    def remember(self, interpreter: Interpreter, *, only_to_correct: bool = False) -> None:
        """Record the target in the environment.

        A ROCm that was picked only to go with a self-contained build is not the user's, and is not kept.
        """
        earlier = self._earlier
        record = RememberedTarget(
            self._rocm,
            self.on(interpreter).gfx,
            rocm_was_stated=bool(self._config.stated_rocm) or earlier.rocm_was_stated,
            gfx_was_stated=self._states_gfx or earlier.gfx_was_stated,
        )
        if record == earlier or (only_to_correct and earlier == NO_TARGET):
            return
        try:
            record.save(self._prefix)
        except OSError as error:
            self._progress.warn(f"the target cannot be recorded in {self._prefix / TARGET_FILE}: {error.strerror}")
