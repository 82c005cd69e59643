"""The API of `install` and `sync`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rocmpin.errors import BuildFailed, RocmpinError
from rocmpin.install.changes import InstallReport
from rocmpin.install.installer import Installer
from rocmpin.matrix import Matrix
from rocmpin.model import Finding, Report, Severity
from rocmpin.plan.config import Config, TargetFinder
from rocmpin.plan.default_project import (
    PackageListsNothing,
    ProjectUnclear,
    command_without_build,
    default_to_current_project,
    way_round_sdist,
    with_offer_of_imports_alone,
    with_spare_files,
)
from rocmpin.plan.inputs import InputFiles
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.progress import Progress
from rocmpin.rules import finding_for, waive
from rocmpin.text import join_words

if TYPE_CHECKING:
    from rocmpin.host.probe import Probes


def install_requirements(
    wanted: Wanted,
    settings: Settings | None = None,
    *,
    wheelhouse: Path | None = None,
    dry_run: bool = False,
    bytecode: bool = True,
    probe_seconds: float | None = None,
    progress: Progress | None = None,
) -> Report:
    """Resolve, or take a lock as it is, and bring it into the environment: all or nothing.

    With `probe_seconds`, it is then tried out as by `diagnose`.
    Unless it is a refusal, the result is an `InstallReport`.
    """
    progress = progress or Progress()
    if wheelhouse:
        from rocmpin.install.wheelhouse import Wheelhouse

        wanted = Wheelhouse(wheelhouse).as_source_of(wanted)
    command = ["install", "--dry-run"] if dry_run else ["install"]
    attempt = partial(_try_out, settings=settings, dry_run=dry_run)
    names_nothing = wanted.is_empty
    try:
        wanted = default_to_current_project(wanted, settings, progress)
    except ProjectUnclear as unclear:
        return unclear.report(command, settings, attempt)

    def run_quietly(wanted: Wanted) -> Report:
        return install_requirements(
            wanted, settings, wheelhouse=wheelhouse, bytecode=bytecode, probe_seconds=probe_seconds
        )

    def run(wanted: Wanted) -> Report:
        files = InputFiles(wanted, settings)
        try:
            installer = Installer(files, wheelhouse, progress)
            if dry_run:
                return installer.dry_run()
            again = partial(Installer, files, wheelhouse, Progress())
            report = _check_on_host(installer.install(bytecode=bytecode), files.config, probe_seconds, progress, again)
            return _cured(report, wanted, files.config.matrix, run_quietly, progress)
        except PackageListsNothing:
            return run(with_spare_files(wanted, progress))
        except BuildFailed as error:
            way = None
            if error.sdist:
                way = way_round_sdist(error.sdist, wanted, command, settings or Settings(), attempt)
            elif not wheelhouse:
                way = command_without_build(Path(error.shown), wanted, command, settings, attempt)
            if way:
                error.hint += f"; {way}"
            raise

    report = run(wanted)
    return with_offer_of_imports_alone(report, wanted, command, settings, attempt) if names_nothing else report


def _cured(
    report: Report, wanted: Wanted, matrix: Matrix, install: Callable[[Wanted], Report], progress: Progress
) -> Report:
    """Install the releases that the probe has found to cure its failures, unless one replaces what the user had."""
    if not isinstance(report, InstallReport) or not (pins := report.probed.cure if report.probed else ()):
        return report
    chosen = {dist.name: dist for dist in report.added}
    kept = {dist.name for dist in report.packages} - chosen.keys()
    if any(pin.name in kept for pin in pins):
        return report  # something else may need that release
    replaced = [chosen[pin.name] for pin in pins if pin.name in chosen]
    progress.say(f"Installing {join_words(pins)} {'instead' if replaced else 'too'}, and trying again")
    requirements = [*wanted.requirements, *map(str, pins)]
    try:
        cured = install(replace(wanted, requirements=requirements, reinstall=False, reinstall_packages=()))
    except RocmpinError:
        return report  # the first install stands, and its report offers this one
    failed = f"with {join_words(replaced)}" if replaced else "without that"
    message = f"taking {join_words(pins)}, since an import failed {failed}"
    note = finding_for(matrix, "name-needed", message, packages=[pin.name for pin in pins])
    return report.followed_by(cured, note) if isinstance(cured, InstallReport) else report


def _try_out(wanted: Wanted, settings: Settings | None, *, dry_run: bool) -> Report:
    """Resolve quietly. A refusal offers commands that are dry runs only if the user's is."""
    return Installer(InputFiles(wanted, settings), None, Progress()).dry_run(is_asked_for=dry_run)


def sync_lock(
    lock: str | Path,
    settings: Settings | None = None,
    *,
    extras: Sequence[str] = (),
    reinstall: bool = False,
    reinstall_packages: Sequence[str] = (),
    dry_run: bool = False,
    bytecode: bool = True,
    probe_seconds: float | None = None,
    progress: Progress | None = None,
) -> Report:
    """Install a lock, or a wheelhouse, and remove what it lacks in the same all-or-nothing step.

    pip's own tools stay, and so does what conda installed. Unless it is a refusal, the result is an `InstallReport`.
    """
    from rocmpin.install.proposal import SyncProposal
    from rocmpin.install.wheelhouse import Wheelhouse

    wheelhouse = Path(lock) if os.path.isdir(lock) else None
    wanted = Wheelhouse(wheelhouse).as_source_of(Wanted()) if wheelhouse else Wanted(files=[lock], extras=extras)
    wanted = replace(wanted, reinstall=reinstall, reinstall_packages=reinstall_packages)
    files, progress = InputFiles(wanted, settings), progress or Progress()
    installer = Installer(files, wheelhouse, progress, SyncProposal)
    if dry_run:
        return installer.dry_run()
    return _check_on_host(installer.install(bytecode=bytecode), files.config, probe_seconds, progress)


def _check_on_host(
    report: Report,
    config: Config,
    probe_seconds: float | None,
    progress: Progress,
    new_installer: Callable[[], Installer] | None = None,
) -> Report:
    """Add to an install's report what the environment will lack on this host, and the probe's result.

    With `new_installer`, other releases are tried for an import that fails.
    """
    if not isinstance(report, InstallReport) or not (probe_seconds or _uses_a_rocm_here(report, config)):
        return report
    from rocmpin.doctor.environment import find_interpreter, read_environment
    from rocmpin.doctor.host import missing_component_warnings

    host = read_environment(config, find_interpreter(config.settings))
    findings = [*report.findings, *missing_component_warnings(host.with_remedies())]
    if probe_seconds:
        from rocmpin.doctor.cures import with_cures
        from rocmpin.doctor.probing import probe_environment, prober_for

        progress.say("Trying it out; --no-probe skips this")
        as_run = host if host.has_hook else host.with_remedies()
        probed = probe_environment(as_run, probe_seconds, report.projects)
        if new_installer:
            probed = with_cures(probed, prober_for(as_run, probe_seconds), new_installer, progress)
        report, findings = replace(report, probed=probed), [*findings, *_probe_findings(report, probed, config)]
    return replace(report, findings=tuple(waive(findings, host.waivers.allow)))


def _uses_a_rocm_here(report: InstallReport, config: Config) -> bool:
    """Whether the packages use a ROCm that is on this host. If not, the install need not wait for a look at it."""
    has_sdk = any(config.matrix.is_sdk_core(dist.name) for dist in report.packages)
    if not config.system.has_system_rocm:
        return has_sdk  # which needs a driver and a C++ runtime
    return report.needs_variables and (has_sdk or bool(TargetFinder(config).rocm_installs()))


def _probe_findings(report: InstallReport, probed: Probes, config: Config) -> Iterator[Finding]:
    """Yield the probe's findings, with those on packages outside this install lowered to warnings.

    Such a package does not fail the install, unless its framework has changed.
    """
    unrelated = probed.imports.keys() - {dist.name for dist in report.packages}
    has_new_framework = any(config.matrix.is_managed(dist.name) for dist in report.added)
    told = {finding.packages for finding in report.findings if finding.rule == "name-lacking"}
    for finding in probed.findings:
        if finding.severity is Severity.NOTE and finding.packages in told:
            continue
        is_unrelated = not has_new_framework and unrelated.issuperset(finding.packages)
        yield replace(finding, severity=Severity.WARNING) if is_unrelated else finding
