"""Checks of the host's ROCm: that there is one, and that it has what the installed packages need."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.doctor.libraries import Missing, check_libraries, missing_libraries
from rocmpin.doctor.toolchain import check_bitcode, check_triton_linker, check_xla_linker
from rocmpin.host.rocm import compare_with_host
from rocmpin.install.journal import Journal
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for, waive
from rocmpin.text import join_words

# Is there a ROCm, and is the environment in a state to be used?


def check_install_finished(host: HostEnvironment) -> Iterator[Finding]:
    if host.interpreter and Journal(host.interpreter.prefix).unfinished:
        message = f"an install into {host.interpreter.prefix} was cut off, or is still running"
        yield finding_for(host.matrix, "unfinished-install", message)


def check_rocm(host: HostEnvironment) -> Iterator[Finding]:
    """For `doctor`: that the host has a ROCm, and the one that the target names."""
    if not host.installs:
        names = _host_linked_names(host)
        message = "no ROCm was found on this host"
        if host.governed and not names:
            message += ", and these packages need none"
            yield finding_for(host.matrix, "rocm-not-found", message, severity=Severity.NOTE, fix="nothing to do")
        else:
            yield finding_for(host.matrix, "rocm-not-found", message, packages=names)
    yield from compare_with_host(host.matrix, host.target, host.installs, [gpu.gfx for gpu in host.gpus])
    if host.governed and (earlier := host.former_rocm) and not misfits_among(host.findings):
        message = (
            f"this environment was installed for ROCm {earlier}, but is being checked against ROCm {host.target.rocm}"
        )
        yield finding_for(host.matrix, "target-differs", message)


def check_rocm_for_run(host: HostEnvironment) -> Iterator[Finding]:
    """For `env` and `run`: that there is a ROCm for the variables to point at, if anything needs one."""
    if host.host_linked and host.rocm is None:
        message = "the ROCm that these packages need was not found"
        yield finding_for(host.matrix, "rocm-not-found", message, packages=_host_linked_names(host))


def check_headers(host: HostEnvironment) -> Iterator[Finding]:
    """For what compiles its kernels with ROCm's headers while it runs."""
    root = host.rocm.root if host.rocm else None
    for finding in host.findings if root else ():
        headers = host.matrix.rules[finding.rule].headers
        if lacking := [header for header in headers if not os.path.exists(f"{root}/include/{header}")]:
            message = f"{join_words(finding.packages)} compiles with {join_words(lacking)}, which {root}/include lacks"
            yield finding_for(host.matrix, finding.rule, message, packages=finding.packages, severity=Severity.WARNING)


def _host_linked_names(host: HostEnvironment) -> list[str]:
    return [package.dist.name for package in host.host_linked]


# What the packages need of this host's ROCm, and will not find. `doctor`, `run` and `install` all tell it.


def check_lacks(host: HostEnvironment, missing: Mapping[str, Missing]) -> Iterator[Finding]:
    yield from check_libraries(host, missing)
    yield from check_xla_linker(host)
    yield from check_bitcode(host)
    yield from check_triton_linker(host)
    yield from check_headers(host)


def warn_of_lacks(mended: HostEnvironment) -> list[Finding]:
    """Those that are left with `run`'s variables set. A host with no ROCm is not the one that the job runs on."""
    if mended.rocm is None:
        return []
    # A framework that carries its ROCm has hundreds of libraries, and `run` does not wait for them to be read.
    lacks = check_lacks(mended, missing_libraries(mended, mended.host_linked))
    return waive((replace(lack, severity=Severity.WARNING) for lack in lacks), mended.waivers.allow)


# One cause is one finding. A build for another ROCm also lacks its libraries and its linker, which is no news.


_FOR_ANOTHER_ROCM = ("hip-major", "soname-missing", "rocm-too-old")
_FOLLOW_FROM_THAT = (*_FOR_ANOTHER_ROCM, "library-missing", "lld-missing", "bitcode-unusable", "probe-failed")


def misfits_among(findings: Iterable[Finding]) -> list[Finding]:
    """Those that say that a build cannot work with this ROCm."""
    return [one for one in findings if one.rule in _FOR_ANOTHER_ROCM and one.severity is Severity.ERROR]


def without_consequences(host: HostEnvironment, findings: Sequence[Finding]) -> list[Finding]:
    """Of all that follows from a family's or an add-on's being for another ROCm, only the first finding stays."""
    causes: dict[str, Finding] = {}
    for misfit in misfits_among(host.findings):
        causes.setdefault(_whole_of(host, misfit.packages[0]), misfit)

    def is_consequence(finding: Finding) -> bool:
        wholes = {_whole_of(host, name) for name in finding.packages}
        is_minor = finding.rule in _FOLLOW_FROM_THAT or finding.severity is Severity.NOTE
        return is_minor and bool(wholes) and wholes <= causes.keys()

    told = [_with_history(host, cause) for cause in dict.fromkeys(causes.values())]
    return [*told, *(finding for finding in findings if not is_consequence(finding))]


def _whole_of(host: HostEnvironment, name: str) -> str:
    """A framework's packages are replaced together."""
    family = host.matrix.family(name)
    return family.lead if family and not host.matrix.is_add_on(name) else name


def _with_history(host: HostEnvironment, cause: Finding) -> Finding:
    """As after a cluster has changed its default module."""
    earlier = host.former_rocm
    if earlier is None:
        return cause
    message = f"{cause.message}; this environment was installed for ROCm {earlier}"
    return replace(cause, message=message, fix=f"load ROCm {earlier.series} again, or {cause.fix}")
