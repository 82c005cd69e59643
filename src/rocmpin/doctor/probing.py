"""The probe: run a kernel with each framework, import what is most likely not to go with it, and judge the answers."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w
from packaging.version import Version

from rocmpin import __version__
from rocmpin.doctor.diagnosis import DoctorReport
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.installed import Installed
from rocmpin.host.machine import matches, read, visible_gpus
from rocmpin.host.probe import Probe, Prober, Probes
from rocmpin.logs.match import explain_log
from rocmpin.matrix import Family, profile_of, public
from rocmpin.model import Finding, Severity, normalize
from rocmpin.resolve.library_age import optional_dependencies
from rocmpin.rules import finding_for
from rocmpin.text import counted

_LONGEST_ERROR = 400
_AFTER_A_FAILED_IMPORT = (
    "install any module that is missing; for the traceback, import it under `rocmpin run -- python`"
)
_MODULE = re.compile(r"[A-Za-z]\w*(\.\w+)*")
_NOT_FOR_IMPORT = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "tools")


def probe_environment(host: HostEnvironment, seconds: float) -> Probes:
    if host.interpreter is None:
        return Probes()
    prober = Prober(host.interpreter.executable, host.variables, _has_gpu_for_it(host) or host.machine.is_wsl, seconds)
    kernels, findings, ran = {}, [], []
    for family, lead in _frameworks(host):
        answer = kernels[family.name] = prober.run_kernel(family)
        name = f"{family.title or family.name} {lead.dist.version}"
        if fault := _fault_of(host, family, answer):
            findings.append(_failure(host, lead, f"{name} {fault}", answer))
        else:
            where = {"cpu": "the CPU", "gpu": "the GPU"}.get(answer.ran_on or "", answer.ran_on)
            ran.append(f"{name} ran on {where}" if where else f"{name} was imported")
    # Whatever builds on a framework that fails would fail too, and for the same cause.
    imports = {} if any(answer.error for answer in kernels.values()) else _import_risky_packages(host, prober)
    for package in host.importable:
        if (failed := imports.get(package.dist.name)) and failed.error:
            message = f"{package.dist} cannot be imported: {failed.error}"
            findings.append(_failure(host, package, message, failed, _AFTER_A_FAILED_IMPORT))
    imported = [name for name, answer in imports.items() if not answer.error]
    summary = [f"Imported {counted(len(imported), 'package')}: {', '.join(imported)}"] if imported else []
    return Probes(kernels, imports, tuple(findings), (*summary, *ran))


def _frameworks(host: HostEnvironment) -> Iterator[tuple[Family, Installed]]:
    """Each family whose leading package is installed, with that package."""
    for package in host.governed:
        family = host.matrix.family(package.dist.name)
        if family and family.lead == package.dist.name:
            yield family, package


def _has_gpu_for_it(host: HostEnvironment) -> bool:
    """Not so on a login node, or where the environment is for another machine's GPU or ROCm."""
    return _has_target_gpu(host) and (host.rocm is not None or not host.host_linked)


def _has_target_gpu(host: HostEnvironment) -> bool:
    return any(gpu.gfx in host.target.gfx for gpu in visible_gpus(host.gpus, host.variables))


def _fault_of(host: HostEnvironment, family: Family, answer: Probe) -> str | None:
    if answer.error is not None:
        return f"failed its probe: {answer.error}"
    if answer.ran_on == "cpu" and _has_gpu_for_it(host) and family.name not in host.waivers.cpu:
        if platforms := host.variables.get("JAX_PLATFORMS") if family.has_plugins else None:
            return f"ran on the CPU, though the host has a GPU, with JAX_PLATFORMS={platforms}"
        return "sees no GPU and ran on the CPU, though the host has one"
    return None


def _failure(host: HostEnvironment, package: Installed, message: str, answer: Probe, fix: str = "") -> Finding:
    """With the cause, if `explain` knows what the probe printed."""
    name, message = package.dist.name, message[:_LONGEST_ERROR]
    # Once a GPU has been reached, what was logged on the way is about other things, such as an integrated GPU.
    log = "" if answer.sees_a_gpu else answer.log
    reading = explain_log(host.matrix, [f"{answer.error or ''}\n{log}\n"], "the probe")
    # That a framework is on the CPU is what has to be explained, and no explanation.
    symptoms = {family.cpu_rule for family in host.matrix.families.values()}
    causes = [one for one in reading.findings if one.severity > Severity.NOTE and one.rule not in symptoms]
    if cause := next(iter(causes), None):
        message, fix = f"{message}; `rocmpin explain {cause.rule}` tells the likely cause", cause.fix
    # What needs a GPU or a ROCm even to be imported may well work where the job runs.
    needs_more = package in host.host_linked or host.matrix.is_add_on(name)
    severity = Severity.WARNING if needs_more and not _has_target_gpu(host) else Severity.ERROR
    return finding_for(host.matrix, "probe-failed", message, packages=[name], severity=severity, fix=fix)


def _import_risky_packages(host: HostEnvironment, prober: Prober) -> dict[str, Probe]:
    versions = {package.dist.name: package.dist.version for package in host.importable}
    risky = [package for package in host.importable if _is_risky(host, package, versions)]
    package_of = {module: package.dist.name for package in risky for module in _modules_of(package)}
    projects = {package.dist.name for package in risky if package.dist.tree}
    maybe_scripts = [module for module, name in package_of.items() if name in projects]
    answers = prober.import_each(list(package_of), maybe_scripts) if package_of else {}
    # A package's failure, which sorts last, stands for all its modules.
    by_outcome = sorted(answers, key=lambda module: bool(answers[module].error))
    return {package_of[module]: answers[module] for module in by_outcome}


def _is_risky(host: HostEnvironment, package: Installed, versions: Mapping[str, Version | None]) -> bool:
    """An add-on, the user's own project, a library of the kind that is held back, or one whose pin was overridden."""
    matrix, dist = host.matrix, package.dist
    if matrix.is_managed(dist.name):
        return matrix.is_add_on(dist.name)
    if dist.tree and not dist.tree.commit:
        return True
    offered = matrix.families_of(optional_dependencies(dist))
    if len(offered) == 1 and offered[0].window_days:  # it leaves the choice of a build to the user, as haiku does
        return True
    for requirement in dist.needs(host.target):
        family, version = matrix.family(requirement.name), versions.get(requirement.name)
        if (family and family.window_days) or (version and not requirement.allows(version)):
            return True
    return False


def _modules_of(package: Installed) -> list[str]:
    """The one that has the project's name, or else all that are meant to be imported."""
    found = _editable_packages(package) if package.is_editable else _outermost_packages(package)
    modules = [name for name in found if name.partition(".")[0] not in _NOT_FOR_IMPORT and _MODULE.fullmatch(name)]
    namesakes = [module for module in modules if normalize(module) == package.dist.name]
    return namesakes or modules or [package.dist.name.replace("-", "_")]


def _outermost_packages(package: Installed) -> list[str]:
    site = os.path.realpath(package.info.parent)
    paths = [PurePosixPath(os.path.relpath(path, site)) for path in package.record or ()]
    directories = {path.parent for path in paths if path.name == "__init__.py"}
    return sorted(".".join(directory.parts) for directory in directories if directories.isdisjoint(directory.parents))


def _editable_packages(package: Installed) -> list[str]:
    """Its RECORD has none of its files. setuptools names them, and other tools put a directory on the import path."""
    directories = [
        line for path in package.record or () if path.endswith(".pth") for line in read(Path(path)).splitlines()
    ]
    inits = [
        init
        for directory in directories
        if os.path.isabs(directory)
        for init in matches(Path(directory), "*/__init__.py")
    ]
    return read(package.info / "top_level.txt").split() or [init.parent.name for init in inits]


# `doctor --report`: what ran on which GPU, for its owner to share, and for `matrix draft` to read.
# It is made of numbers and of the matrix's own words. No message goes into it, as any may hold a name or a path.


FORMAT = 1
FAILED = "failed"


def record_of(host: HostEnvironment, report: DoctorReport) -> str:
    target = host.target
    profiles = [profile_of(host.matrix, dist) for dist in report.packages if dist.version]
    record: dict[str, Any] = {
        "format": FORMAT,
        "rocmpin": __version__,
        "date": datetime.date.today(),
        "rocm": target.rocm and str(target.rocm),
        "gfx": list(target.gfx),
        "passes_for": [gfx for gfx in host.runtime_target.gfx if gfx not in target.gfx],
        "python": str(target.python.series),
        "glibc": target.glibc and str(target.glibc),
        "linux": ".".join(re.findall(r"\d+", report.host.kernel)[:2]),  # the rest may name a site
        "wsl": report.host.is_wsl,
        "findings": sorted({finding.rule for finding in report.findings if finding.severity > Severity.NOTE}),
        "probe": {family: _outcome(host, report.probed, family) for family in report.probed.kernels},
        # The label of a build that the matrix lacks may name whoever made it.
        "packages": {one.name: str(one.version if one.row else public(one.version)) for one in profiles if one.version},
        "sources": {one.name: one.row.source for one in profiles if one.row},
    }
    stated = {key: value for key, value in record.items() if value}
    return f"# From `rocmpin doctor --report`.\n{tomli_w.dumps(stated, indent=2)}"


def _outcome(host: HostEnvironment, probed: Probes, family: str) -> str:
    """A fall back to the CPU is a failure too."""
    has_failed = any(host.matrix.families[family].lead in finding.packages for finding in probed.findings)
    return FAILED if has_failed else probed.kernels[family].ran_on or "imported"
