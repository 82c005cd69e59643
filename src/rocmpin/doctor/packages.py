"""Checks of the installed packages: their files are those that RECORD lists, and no other copy hides them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from rocmpin.doctor.devices import is_repaired_for_wsl
from rocmpin.doctor.environment import HostEnvironment, ManualFix
from rocmpin.host.installed import Installed, differs_from_record, read_remains
from rocmpin.host.interpreter import Interpreter
from rocmpin.install.changes import files_to_restore
from rocmpin.model import Finding, Severity
from rocmpin.rules import finding_for
from rocmpin.rules.built import check_still_suits
from rocmpin.text import counted, join_words

_Owners = Mapping[str, set[str]]
"""The names of the packages that list each file."""


def check_files(host: HostEnvironment) -> Iterator[Finding]:
    """Check that the installed files are still those that each package's RECORD lists."""
    packages = [*host.importable, *read_remains(host.interpreter.sites if host.interpreter else ())]
    owners = _owners_of_files(packages)
    for package in packages:
        changed = {*package.damaged_files(), *_overwritten_files(package, owners)}
        if paths := sorted(
            path for path in changed if not (is_repaired_for_wsl(host, path) or package.ships_by_mistake(path))
        ):
            yield _report_damage(host, package, paths, owners)


def check_builds(host: HostEnvironment) -> Iterator[Finding]:
    """Check that what was built from source still has the framework, the ROCm and the GPUs that it was built for."""
    dists = {package.dist.name: package.dist for package in host.importable}
    for package in host.importable:
        if package.built_against:
            yield from check_still_suits(host.matrix, host.target, package.dist, package.built_against, dists)


def _owners_of_files(packages: Sequence[Installed]) -> _Owners:
    owners: dict[str, set[str]] = {}
    for package in packages:
        for path in package.record or ():
            owners.setdefault(path, set()).add(package.dist.name)
    return owners


def _overwritten_files(package: Installed, owners: _Owners) -> Iterator[str]:
    """Yield the files that another package has overwritten.

    To hash everything would read gigabytes, so only the files that two packages claim are hashed.
    """
    for path, entry in (package.record or {}).items():
        is_shared = len(owners[path]) > 1 and not path.endswith(".pyc")
        if is_shared and differs_from_record(path, entry.digest):
            yield path


def _report_damage(host: HostEnvironment, package: Installed, paths: Sequence[str], owners: _Owners) -> Finding:
    name = package.dist.name
    rivals = sorted({owner for path in paths for owner in owners.get(path, ())} - {name})
    cause = f"overwritten by {join_words(rivals)}" if rivals else "missing or changed"
    example = os.path.relpath(paths[0], package.info.parent)
    message = f"{package.dist} has {counted(len(paths), 'file')} {cause}, such as {example}"
    parties = [name, *rivals]
    if host.matrix.role(name) or package.is_from_rocmpin:
        # A file that has only changed may be the user's own edit.
        is_broken = host.matrix.role(name) or files_to_restore(package, host.importable, on_wsl=host.machine.is_wsl)
        severity = Severity.ERROR if is_broken else Severity.WARNING
        return finding_for(host.matrix, "files-damaged", message, packages=parties, severity=severity)
    reason = ManualFix(message, f"pip install --force-reinstall --no-deps {name}=={package.dist.version}")
    return finding_for(host.matrix, "files-damaged", reason, packages=parties, severity=Severity.WARNING)


def check_shadowing(host: HostEnvironment) -> Iterator[Finding]:
    """Check that an import gets the environment's own package, not one from PYTHONPATH, the user site or the system."""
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
    if not interpreter.is_venv or not host.matrix.is_managed(name) or _belongs_to(interpreter, package):
        return None
    message = f"{package.dist} comes from {package.info.parent}, outside the environment"
    return finding_for(host.matrix, "shadowed", message, packages=[name])


def _belongs_to(interpreter: Interpreter, package: Installed) -> bool:
    site = package.linked_from or package.info.parent
    return os.path.realpath(site) in map(os.path.realpath, interpreter.sites)
