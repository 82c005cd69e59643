"""`doctor`, `env` and `run`."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from rocmpin.doctor.remedies import remedies
from rocmpin.doctor.situation import Situation
from rocmpin.errors import UsageError
from rocmpin.host.installed import read_installed
from rocmpin.host.interpreter import describe_interpreter
from rocmpin.install.destination import existing_environment
from rocmpin.install.journal import Journal
from rocmpin.lockfiles.header import as_comment
from rocmpin.model import Finding, Report, Severity, Waivers
from rocmpin.plan.config import Config
from rocmpin.plan.settings import Settings
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress
from rocmpin.rules import errors_in, finding_for, waive

# A list, not a pattern, so that no secret can get into a report by its name.
_REPORTED_VARIABLES = (
    *(
        "ROCM_PATH",
        "HIP_PATH",
        "LLVM_PATH",
        "LD_LIBRARY_PATH",
        "LD_PRELOAD",
        "PYTHONPATH",
        "XLA_FLAGS",
        "JAX_PLATFORMS",
    ),
    *(
        "HSA_OVERRIDE_GFX_VERSION",
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "TRITON_HIP_LLD_PATH",
    ),
)


def _situation(config: Config, progress: Progress | None = None, *, needs_environment: bool) -> Situation:
    targets = TargetFinder(config, progress)
    settings, machine = config.settings, targets.machine
    interpreter = existing_environment(Path(settings.venv) if settings.venv else None, settings.python, machine)
    if interpreter is None and (needs_environment or settings.venv):
        where = (
            f"{settings.venv} is not a virtual environment"
            if settings.venv
            else "no environment is active, and there is no .venv here"
        )
        raise UsageError(where, hint="name one with --venv or --python")
    visible = read_installed(interpreter.search_path(machine)) if interpreter else []
    installs, stated = targets.rocm_installs(visible), config.stated_rocm
    # The host knows the patch release, which some remedies depend on.
    exact = next(
        (
            install.release
            for install in installs
            if stated and len(stated) == 2 and install.release.agrees_with(stated)
        ),
        None,
    )
    rocm = exact or stated or targets.detected_rocm(installs)
    target = targets.for_an_environment(interpreter or describe_interpreter(Path(sys.executable)), rocm)
    waivers = reduce(Waivers.__or__, (one.waivers for one in visible), config.waivers)
    return Situation(config.matrix, machine, target, installs, targets.gpus, interpreter, visible, waivers)


def _unfinished(situation: Situation) -> list[Finding]:
    if situation.interpreter and Journal(situation.interpreter.prefix).unfinished:
        message = f"an install into {situation.interpreter.prefix} was cut off, or is still running"
        return [finding_for(situation.matrix, "unfinished-install", message)]
    return []


def environment_variables(settings: Settings | None = None, *, progress: Progress | None = None) -> Report:
    """The variables that the installed set needs here: in `details`, and as POSIX lines in `text`."""
    situation = _situation(Config(settings), progress, needs_environment=True)
    assert situation.interpreter
    needed, findings = remedies(situation), _unfinished(situation)
    if situation.host_linked and situation.rocm is None:
        names = [installed.dist.name for installed in situation.host_linked]
        findings.append(
            finding_for(
                situation.matrix, "rocm-not-found", "the ROCm that this set needs was not found", packages=names
            )
        )
    # No variable mends these, but the user may know better, so they do not stop a run.
    findings += [replace(finding, severity=Severity.WARNING) for finding in errors_in(situation.findings)]
    lines = [f"{as_comment(remedy.why)}\nexport {remedy.variable}={shlex.quote(remedy.value)}\n" for remedy in needed]
    details = {
        "environment": str(situation.interpreter.prefix),
        "scripts": str(situation.interpreter.scripts),
        "is_venv": situation.interpreter.is_venv,
        "variables": [{"name": remedy.variable, "value": remedy.value, "why": remedy.why} for remedy in needed],
    }
    return Report(
        situation.target, (), tuple(findings), text="".join(lines) or "# Nothing needs to be set.\n", details=details
    )


def diagnose(settings: Settings | None = None, *, probe_seconds: float | None = None) -> Report:
    """Judge this host and an environment. Nothing in it is imported unless `probe_seconds` is given."""
    from rocmpin.doctor import package_checks
    from rocmpin.doctor.host_checks import check_host

    situation = _situation(Config(settings), needs_environment=False)
    missing = package_checks.missing_libraries(situation)
    probes = _probe(situation, probe_seconds) if probe_seconds else {}
    findings = [
        *_unfinished(situation),
        *package_checks.known_findings(situation),
        *package_checks.check_libraries(situation, missing),
        *check_host(situation),
        *package_checks.check_binaries(situation),
        *package_checks.check_shadowing(situation),
        *package_checks.check_files(situation),
        *(finding for family, facts in probes.items() for finding in _probe_findings(situation, family, facts)),
    ]
    findings.sort(key=lambda finding: "`rocmpin" not in finding.fix)  # what needs no administrator comes first
    variables, interpreter = situation.machine.variables, situation.interpreter
    details = {
        "host": {
            "rocm": [
                {
                    "version": str(i.release),
                    "root": str(i.root) if i.root else None,
                    "found_by": i.found_by,
                    "summary": str(i),
                }
                | {
                    "readings": [
                        {"version": str(r.release), "source": r.source, "from_hip": r.from_hip} for r in i.readings
                    ]
                }
                for i in situation.installs
            ],
            "gpus": [{"gfx": gpu.gfx, "source": gpu.source} for gpu in situation.gpus],
            "glibc": str(situation.target.glibc or ""),
            "kernel": os.uname().release,
            "wsl": situation.machine.is_wsl,
            "variables": {name: variables[name] for name in _REPORTED_VARIABLES if name in variables},
        },
        "environment": str(interpreter.prefix) if interpreter else None,
        "matrix": str(situation.matrix.date),
        "missing_libraries": {name: sorted(sonames) for name, sonames in missing.items()},
        "probes": probes,
    }
    dists = tuple(installed.dist for installed, _ in situation.governed)
    return Report(situation.target, dists, tuple(waive(findings, situation.waivers.allow)), details=details)


def _probe(situation: Situation, seconds: float) -> dict[str, dict[str, Any]]:
    from rocmpin.host.probe import probe

    families = [profile.name for _, profile in situation.governed if profile.name in ("jax", "torch")]
    python = situation.interpreter.executable if situation.interpreter else None
    return {family: probe(python, family, situation.machine.variables, seconds) for family in families if python}


def _probe_findings(situation: Situation, family: str, facts: dict[str, Any]) -> list[Finding]:
    on_gpu = any(not device.startswith("cpu") for device in facts.get("devices", ()))
    if "error" in facts:
        message = f"probing {family}: {str(facts['error'])[:400]}"
    elif situation.gpus and not on_gpu and family not in situation.waivers.cpu:
        message = f"{family} sees no GPU, though the host has one"
    else:
        return []
    severity = Severity.ERROR if situation.gpus or "triton" not in facts else Severity.NOTE
    return [finding_for(situation.matrix, "probe-failed", message, packages=[family], severity=severity)]
