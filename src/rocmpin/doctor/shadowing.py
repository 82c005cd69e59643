"""Does an import get the environment's own package, or one from PYTHONPATH, the user's folder or the system?"""

from __future__ import annotations

import os
from collections.abc import Iterator

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.host.installed import Installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for


def check_shadowing(host: HostEnvironment) -> Iterator[Finding]:
    interpreter = host.interpreter
    if interpreter is None:
        return
    for package in host.importable:
        if finding := _report_hiding(host, interpreter, package) or _report_outsider(host, interpreter, package):
            yield finding


def _report_hiding(host: HostEnvironment, interpreter: Interpreter, package: Installed) -> Finding | None:
    name = package.dist.name
    hidden = [other for other in host.visible if other.dist.name == name and other is not package]
    hides_own = any(_belongs_to(interpreter, other) for other in hidden)
    # To hide the system's copy of an ordinary package is what an environment is for.
    if not hidden or not (hides_own or host.matrix.role(name)):
        return None
    message = f"{package.dist} in {package.info.parent} hides {hidden[0].dist} in {hidden[0].info.parent}"
    severity = Severity.WARNING if hides_own else Severity.NOTE
    return finding_for(host.matrix, "shadowed", message, packages=[name], severity=severity)


def _report_outsider(host: HostEnvironment, interpreter: Interpreter, package: Installed) -> Finding | None:
    name = package.dist.name
    if not interpreter.is_venv or not host.matrix.governs(name) or _belongs_to(interpreter, package):
        return None
    message = f"{package.dist} comes from {package.info.parent}, outside the environment"
    return finding_for(host.matrix, "shadowed", message, packages=[name])


def _belongs_to(interpreter: Interpreter, package: Installed) -> bool:
    site = package.linked_from or package.info.parent
    return os.path.realpath(site) in map(os.path.realpath, interpreter.sites)
