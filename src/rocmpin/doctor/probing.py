"""`doctor --probe` and `--report`: run a kernel with each framework, try the risky imports, and record the outcome."""

from __future__ import annotations

import datetime
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from rocmpin import __version__
from rocmpin.doctor.diagnosis import DoctorReport
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.doctor.imports import FailedImport, Imports
from rocmpin.hook.machine import visible_gpus
from rocmpin.host.installed import Installed
from rocmpin.host.probe import Probe, Prober, Probes
from rocmpin.logs.match import explain_log
from rocmpin.matrix import Family, profile_of, public
from rocmpin.model import Finding, Severity
from rocmpin.project.usage import Reached
from rocmpin.rules import finding_for
from rocmpin.text import counted

_LONGEST_ERROR = 400
_FOR_THE_TRACEBACK = "for the traceback, import it under `rocmpin run -- python`"
_FOR_A_LACKING_NAME = "change that code if you are going to run it"
_AT_MOST = {Reached.ON_START: Severity.ERROR, Reached.ON_LOAD: Severity.WARNING, Reached.MAYBE: Severity.NOTE}
RECORD_FORMAT = 1
"""The version of the record's format."""
FAILED = "failed"
"""The outcome that the record gives a framework whose probe failed."""


def prober_for(host: HostEnvironment, seconds: float) -> Prober:
    assert host.interpreter
    return Prober(host.interpreter.executable, host.variables, _can_use_gpu(host) or host.machine.is_wsl, seconds)


def probe_environment(host: HostEnvironment, seconds: float, projects: Sequence[Path] = ()) -> Probes:
    """Run a kernel with each framework. Then import what may not go with it, and what the projects' code uses."""
    if host.interpreter is None:
        return Probes()
    prober = prober_for(host, seconds)
    kernels, findings, successes = {}, [], []
    for family, lead in _frameworks(host):
        answer = kernels[family.name] = prober.run_kernel(family)
        name = f"{family.title or family.name} {lead.dist.version}"
        if fault := _fault_of(host, family, answer):
            findings.append(_report_failure(host, lead, f"{name} {fault}", answer))
        else:
            successes.append(_describe_success(name, answer))
    if any(answer.error for answer in kernels.values()):
        # Whatever builds on a framework that fails would fail too, and for the same cause.
        return Probes(kernels, findings=tuple(findings), successes=tuple(successes))
    imports = Imports(host, prober, projects)
    findings += (_report_import(host, failure) for failure in imports.failures())
    found = tuple(name for name, answer in imports.answers.items() if not answer.error)
    successes[:0] = _describe_imports(imports.by_package)
    return Probes(kernels, imports.by_package, tuple(findings), tuple(successes), found)


def _describe_success(name: str, answer: Probe) -> str:
    where = {"cpu": "the CPU", "gpu": "the GPU"}.get(answer.ran_on or "", answer.ran_on)
    return f"{name} ran on {where}" if where else f"{name} was imported"


def _describe_imports(imports: Mapping[str, Probe]) -> Iterator[str]:
    if imported := [name for name, answer in imports.items() if not answer.error]:
        yield f"Imported {counted(len(imported), 'package')}: {', '.join(imported)}"


def _report_import(host: HostEnvironment, failure: FailedImport) -> Finding:
    message = failure.describe(str(failure.package.dist))
    fix = _FOR_A_LACKING_NAME if failure.answer.is_lacking else _FOR_THE_TRACEBACK
    if module := failure.answer.missing_module:
        fix = f"install the package that provides {module}; {fix}"
    finding = _report_failure(host, failure.package, message, failure.answer, fix)
    # An attribute may be under a test for some other hardware, but no call is meant to have wrong arguments.
    at_most = Severity.WARNING if failure.is_of_arguments else _AT_MOST[failure.reached]
    # A crash or a hang may come of importing everything at once, which the project never does.
    is_doubtful = failure.uses and not failure.answer.files
    severity = min(finding.severity, at_most, Severity.WARNING if is_doubtful else Severity.ERROR)
    return replace(finding, severity=severity, location=failure.location, reason=failure)


def _frameworks(host: HostEnvironment) -> Iterator[tuple[Family, Installed]]:
    """Yield each family whose leading package is installed, with that package."""
    for package in host.managed:
        family = host.matrix.family(package.dist.name)
        if family and family.lead == package.dist.name:
            yield family, package


def _can_use_gpu(host: HostEnvironment) -> bool:
    """Whether the packages could run on a GPU here.

    They cannot on a login node, or if they are for another machine's GPU or ROCm.
    """
    return _has_target_gpu(host) and (host.rocm is not None or not host.host_linked)


def _has_target_gpu(host: HostEnvironment) -> bool:
    return any(gpu.gfx in host.target.gfx for gpu in visible_gpus(host.gpus, host.variables))


def _fault_of(host: HostEnvironment, family: Family, answer: Probe) -> str | None:
    if answer.error is not None:
        return f"failed its probe: {answer.error}"
    if answer.ran_on == "cpu" and _can_use_gpu(host) and family.name not in host.waivers.cpu:
        if platforms := host.variables.get("JAX_PLATFORMS") if family.has_plugins else None:
            return f"ran on the CPU, though the host has a GPU, with JAX_PLATFORMS={platforms}"
        return "sees no GPU and ran on the CPU, though the host has one"
    return None


def _report_failure(host: HostEnvironment, package: Installed, message: str, answer: Probe, fix: str = "") -> Finding:
    """Make the finding for a failed probe, with its cause if `explain` knows what the probe printed."""
    name, message = package.dist.name, textwrap.shorten(message, _LONGEST_ERROR, placeholder=" ...")
    if cause := _likely_cause(host, answer):
        message, fix = f"{message}; `rocmpin explain {cause.rule}` tells the likely cause", cause.fix
    # What needs a GPU or a ROCm even to be imported may well work where the job runs.
    needs_more = package in host.host_linked or host.matrix.is_add_on(name)
    severity = Severity.WARNING if needs_more and not _has_target_gpu(host) else Severity.ERROR
    return finding_for(host.matrix, "probe-failed", message, packages=[name], severity=severity, fix=fix)


def _likely_cause(host: HostEnvironment, answer: Probe) -> Finding | None:
    # Once a GPU has been reached, what was logged on the way is about other things, such as an integrated GPU.
    log = "" if answer.sees_a_gpu else answer.log
    # That a framework is on the CPU is what has to be explained, and no explanation.
    symptoms = {family.cpu_rule for family in host.matrix.families.values()}
    for finding in explain_log(host.matrix, [f"{answer.error or ''}\n{log}\n"], "the probe").findings:
        if finding.severity > Severity.NOTE and finding.rule not in symptoms:
            return finding
    return None


# The record of `doctor --report`


def record_of(host: HostEnvironment, report: DoctorReport) -> str:
    """Return TOML that says what ran on which GPU, for its owner to share and for `matrix draft` to read.

    It is made of numbers and of the matrix's own words. No message goes into it, as any may hold a name or a path.
    """
    record = {
        "format": RECORD_FORMAT,
        "rocmpin": __version__,
        "date": datetime.date.today(),
        **_machine_keys(host, report),
        "findings": sorted({finding.rule for finding in report.findings if finding.severity > Severity.NOTE}),
        "probe": {family: _outcome(host, report.probed, family) for family in report.probed.kernels},
        **_package_keys(host, report),
    }
    stated = {key: value for key, value in record.items() if value}
    return f"# From `rocmpin doctor --report`.\n{tomli_w.dumps(stated, indent=2)}"


def _machine_keys(host: HostEnvironment, report: DoctorReport) -> dict[str, Any]:
    target = host.target
    return {
        "rocm": target.rocm and str(target.rocm),
        "gfx": list(target.gfx),
        "passes_for": [gfx for gfx in host.runtime_target.gfx if gfx not in target.gfx],
        "python": str(target.python.series),
        "glibc": target.glibc and str(target.glibc),
        target.system.name: ".".join(re.findall(r"\d+", report.host.kernel)[:2]),  # the rest may name a site
        "wsl": report.host.is_wsl,
    }


def _package_keys(host: HostEnvironment, report: DoctorReport) -> dict[str, Any]:
    packages, sources = {}, {}
    for dist in report.packages:
        if dist.version is None:
            continue
        if row := profile_of(host.matrix, dist).row:
            packages[dist.name] = str(dist.version)
            sources[dist.name] = row.source
        else:
            # The label of a build that the matrix lacks may name whoever made it.
            packages[dist.name] = str(public(dist.version))
    return {"packages": packages, "sources": sources}


def _outcome(host: HostEnvironment, probed: Probes, family: str) -> str:
    """Return where a family's kernel ran, or `FAILED`. An unwanted fall back to the CPU is a failure too."""
    has_failed = any(host.matrix.families[family].lead in finding.packages for finding in probed.findings)
    return FAILED if has_failed else probed.kernels[family].ran_on or "imported"
