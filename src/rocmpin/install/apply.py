"""Bring a plan into its destination: fetch the wheels, make the environment if need be, and run the transaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.host.binaries import read_binaries
from rocmpin.host.installed import Installed, read_installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.downloads import LocalFile
from rocmpin.install.changes import Changes, compare
from rocmpin.install.contents import Contents, read_contents
from rocmpin.install.destination import Destination
from rocmpin.install.editables import Editable
from rocmpin.install.pips import older_pip, pip_command
from rocmpin.install.proposal import Proposal
from rocmpin.install.records import source_files
from rocmpin.install.transaction import carry_out, check_space
from rocmpin.install.venvs import discard_environment, make_environment
from rocmpin.model import Distribution, Finding
from rocmpin.plan.planner import Plan, builds_after, fetch_wheels
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact
from rocmpin.rules import check, errors_in
from rocmpin.rules.binaries import news_from_binaries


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
    bytecode: bool,
    progress: Progress,
) -> list[Finding]:
    """If the findings hold an error, or anything is raised, the destination is as it was."""
    check_space(destination.prefix, sum(file.size or 0 for file in plan.files))
    pip_wheel = _pip_wheel(catalog, plan)
    catalog.pip_command = pip_command(destination.interpreter.executable, pip_wheel)
    wheels, editables = _fetch(catalog, plan)
    should_discard = False
    try:
        interpreter, changes = _prepare(proposal, plan.dists, destination, progress)
        should_discard = not destination.exists
        findings = carry_out(
            proposal.inputs.matrix,
            interpreter,
            changes,
            wheels,
            [editable.built_by(pip_command(interpreter.executable, pip_wheel)) for editable in editables],
            pip=pip_command(interpreter.executable, pip_wheel),
            bytecode=bytecode,
            sources=lambda: {dist.name: source_files(proposal, dist, catalog.sources) for dist in plan.dists},
            verify=partial(_check_binaries, proposal, changes.keep),
            progress=progress,
        )
        if not errors_in(findings):
            should_discard = False
        return findings
    except OSError as error:
        raise InstallError(f"{destination.prefix}: {error.strerror}") from None
    finally:
        if should_discard:
            discard_environment(destination.prefix)


def _pip_wheel(catalog: IndexCatalog, plan: Plan) -> Path | None:
    older = older_pip(catalog, plan.request.target)
    return catalog.file(older).path if older else None


def _fetch(catalog: IndexCatalog, plan: Plan) -> tuple[list[Contents], list[Editable]]:
    editable = [file for file in plan.files if file.tree and file.tree.is_editable]
    rest = plan._replace(packages=[package for package in plan.packages if package.file not in editable])
    wheels = fetch_wheels(catalog, rest)
    contents = [read_contents(dist, wheel.path) for dist, wheel in zip(rest.dists, wheels, strict=True)]
    return contents, list(_editables(catalog, rest, wheels, editable))


def _editables(
    catalog: IndexCatalog, rest: Plan, wheels: Sequence[LocalFile], files: Sequence[Artifact]
) -> Iterator[Editable]:
    """`wheels` are those of the rest of the plan."""
    builds = builds_after(catalog, rest, wheels)
    for file in files:
        assert file.tree
        if catalog.is_built_late(file):
            environment = builds.environment(catalog.source(file))
        else:
            environment = catalog.trees.environment(file.tree, rest.request.target)
        yield Editable(catalog.trees.locate(file.tree).folder, environment)


def _prepare(
    proposal: Proposal, added: Sequence[Distribution], destination: Destination, progress: Progress
) -> tuple[Interpreter, Changes]:
    if destination.exists:
        return destination.interpreter, proposal.changes
    progress.say(f"Making {destination.prefix} with Python {destination.interpreter.version}")
    interpreter = make_environment(destination.prefix, destination.interpreter.executable)
    # A new venv comes with a pip and perhaps a setuptools, which the plan may replace.
    seeded = read_installed(interpreter.sites)
    names = [package.dist.name for package in seeded]
    return interpreter, compare(proposal.inputs.matrix, added, seeded, names, is_same_build=lambda old, new: False)


def _check_binaries(proposal: Proposal, kept: Sequence[Installed], staged: Sequence[Installed]) -> list[Finding]:
    """Read the staged binaries before anything changes, in case the matrix is wrong or silent about them."""
    matrix, request = proposal.inputs.matrix, proposal.request
    binaries = read_binaries(matrix, staged, kept, gpu_code=bool(request.target.gfx))
    dists = list(proposal.environment_after.values())
    return news_from_binaries(matrix, check(matrix, request.target, dists, request.waivers, binaries=binaries))
