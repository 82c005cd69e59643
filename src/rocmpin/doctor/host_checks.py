"""Is there a ROCm, and is the environment in a state to be used?"""

from __future__ import annotations

import os
from collections.abc import Iterator

from rocmpin.doctor.causes import misfits_among
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.comparison import compare_with_host
from rocmpin.install.journal import Journal
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for
from rocmpin.wording import join_words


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
