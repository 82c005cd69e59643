"""Bring a plan into its destination: fetch the wheels, make the environment if need be, and run the transaction."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.host.binaries import LibraryReader, read_binaries
from rocmpin.host.installed import Installed, read_installed, read_remains
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.catalog import IndexCatalog
from rocmpin.install.changes import Changes, compare
from rocmpin.install.destination import Destination
from rocmpin.install.gathering import gather
from rocmpin.install.journal import Journal, signals_ignored
from rocmpin.install.pips import older_pip, pip_command
from rocmpin.install.proposal import Proposal
from rocmpin.install.records import source_files
from rocmpin.install.repair import with_remains
from rocmpin.install.seeds import seed
from rocmpin.install.transaction import carry_out, check_space
from rocmpin.install.venvs import Seeder, discard_environment, make_environment
from rocmpin.linkmode import LinkMode
from rocmpin.model import Distribution, Finding
from rocmpin.plan.planner import Plan
from rocmpin.progress import Progress
from rocmpin.rules import check, errors_in
from rocmpin.rules.binaries import news_from_binaries
from rocmpin.store.wheels import Store


def with_addresses(plan: Plan) -> Plan:
    """Each package with the address of its file, which a lock's entry need not give and the environment records."""
    packages = [package._replace(dist=replace(package.dist, url=package.file.url)) for package in plan.packages]
    return plan._replace(packages=packages)


def apply_plan(
    proposal: Proposal,
    plan: Plan,
    catalog: IndexCatalog,
    destination: Destination,
    *,
    journal: Journal,
    link_mode: LinkMode,
    bytecode: bool,
    progress: Progress,
) -> list[Finding]:
    """If the findings hold an error, or anything is raised, the destination is as it was."""
    should_discard = False
    try:
        with _open_store(catalog, link_mode, journal, progress) as store:
            check_space(destination.prefix, sum(file.size or 0 for file in plan.files if not store.has(file.sha256)))
            pip_wheel = _pip_wheel(catalog, plan)
            catalog.pip_command = pip_command(destination.interpreter.executable, pip_wheel)
            wheels, editables = gather(catalog, store, plan, proposal.solution.artifacts)
            seeder = partial(seed, store, bytecode=bytecode)
            interpreter, changes = _prepare(proposal, plan.dists, destination, seeder, journal, progress)
            should_discard = not destination.exists
            findings = carry_out(
                proposal.inputs.matrix,
                interpreter,
                changes,
                wheels,
                [editable.built_by(pip_command(interpreter.executable, pip_wheel)) for editable in editables],
                store=store,
                journal=journal,
                bytecode=bytecode,
                sources=lambda: {dist.name: source_files(proposal, dist, catalog.sources) for dist in plan.dists},
                verify=partial(_check_binaries, proposal, changes.keep),
                progress=progress,
            )
            if not errors_in(findings):
                should_discard = False
            return findings
    except OSError as error:
        raise InstallError(f"{error.filename or destination.prefix}: {error.strerror}") from None
    finally:
        if should_discard:
            discard_environment(destination.prefix, journal)


@contextlib.contextmanager
def _open_store(catalog: IndexCatalog, link_mode: LinkMode, journal: Journal, progress: Progress) -> Iterator[Store]:
    """Make this run's scratch directory, and a store that works in it. Neither leaves anything behind."""
    store = None
    try:
        journal.scratch.mkdir(parents=True)
        store = Store(catalog.sources.cache, link_mode, journal.scratch, progress)
        yield store
    finally:
        with signals_ignored():
            if store:
                store.close()
            journal.clean_up()


def _pip_wheel(catalog: IndexCatalog, plan: Plan) -> Path | None:
    """An older pip, if the plan has something to build and rocmpin's own pip will not run on its Python."""
    if all(file.is_wheel and not file.tree for file in plan.files):
        return None
    older = older_pip(catalog, plan.request.target)
    return catalog.file(older).path if older else None


def _prepare(
    proposal: Proposal,
    added: Sequence[Distribution],
    destination: Destination,
    seeder: Seeder,
    journal: Journal,
    progress: Progress,
) -> tuple[Interpreter, Changes]:
    if destination.exists:
        remains = read_remains(destination.interpreter.sites)
        changes = with_remains(proposal.changes, remains, proposal.inputs.wanted.reinstalls, on_wsl=proposal.on_wsl)
        return destination.interpreter, changes
    progress.say(f"Making {destination.prefix} with Python {destination.interpreter.version}")
    interpreter = make_environment(destination.prefix, destination.interpreter, seeder, journal)
    # A new venv comes with a pip and perhaps a setuptools, which the plan may replace.
    seeded = read_installed(interpreter.sites)
    names = [package.dist.name for package in seeded]
    return interpreter, compare(proposal.inputs.matrix, added, seeded, names, is_same_build=lambda old, new: False)


def _check_binaries(
    proposal: Proposal, kept: Sequence[Installed], staged: Sequence[Installed], reader: LibraryReader
) -> list[Finding]:
    """Read the staged binaries before anything changes, in case the matrix is wrong or silent about them."""
    matrix, request = proposal.inputs.matrix, proposal.request
    binaries = read_binaries(matrix, staged, kept, gpu_code=bool(request.target.gfx), reader=reader)
    dists = list(proposal.environment_after.values())
    return news_from_binaries(matrix, check(matrix, request.target, dists, request.waivers, binaries=binaries))
