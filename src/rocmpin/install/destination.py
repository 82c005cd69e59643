"""Which environment a command means."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import UsageError
from rocmpin.host.interpreter import Interpreter, describe_interpreter, find_executable, interpreters_on_path
from rocmpin.host.machine import Machine
from rocmpin.install.venvs import is_environment, is_free, is_marked, users_file_in
from rocmpin.releases import Release


class Destination(NamedTuple):
    prefix: Path
    interpreter: Interpreter
    """The environment's own, or if it does not exist, the one to make it with."""
    exists: bool


def _named_prefix(venv: Path | None, machine: Machine) -> Path:
    """`--venv`, else the active environment, else ./.venv."""
    variables = machine.variables
    # conda's base is active in every shell, so that is no sign that the user means it.
    conda = variables.get("CONDA_PREFIX") if variables.get("CONDA_DEFAULT_ENV") != "base" else None
    prefix = venv or variables.get("VIRTUAL_ENV") or conda or ".venv"
    return Path(os.path.abspath(os.path.expanduser(prefix)))


def existing_environment(venv: Path | None, python: str | None, machine: Machine) -> Interpreter | None:
    """`--venv` or `--python`, else the active environment, else ./.venv."""
    if python and not venv:
        return describe_interpreter(find_executable(python, machine))
    prefix = _named_prefix(venv, machine)
    return describe_interpreter(prefix / "bin/python") if is_environment(prefix) else None


def choose_destination(
    venv: Path | None,
    python: str | None,
    wanted: Release | None,
    machine: Machine,
    has_set: Callable[[Interpreter], bool],
) -> Destination:
    """`wanted` is the target's Python if the user gave one; otherwise a new venv gets one for which `has_set`."""
    # Alone, --python names the environment. With --venv, it names the Python to make that from.
    base = describe_interpreter(find_executable(python, machine)) if python and venv else None
    if interpreter := existing_environment(venv, python, machine):
        _check_existing(interpreter, base)
        destination = Destination(interpreter.prefix, interpreter, exists=True)
    else:
        prefix = _named_prefix(venv, machine)
        _check_free(prefix)
        destination = Destination(prefix, base or _best_python(wanted, machine, has_set), exists=False)
    version = destination.interpreter.version
    if wanted and wanted.series != version.series:
        hint = "name a new folder with --venv, or an interpreter of that version with --python"
        raise UsageError(
            f"the target is Python {wanted}, but {destination.interpreter.executable} is {version}", hint=hint
        )
    return destination


def _check_existing(interpreter: Interpreter, base: Interpreter | None) -> None:
    if base and base.version.series != interpreter.version.series:
        raise UsageError(f"{interpreter.prefix} has Python {interpreter.version}, and --python is {base.version}")
    if not interpreter.is_venv and os.path.exists(interpreter.stdlib / "EXTERNALLY-MANAGED"):
        raise UsageError(f"{interpreter.executable} belongs to the system's package manager", hint="add --venv .venv")


def _check_free(prefix: Path) -> None:
    # Another install may have finished making it since it was first looked at.
    if is_free(prefix) or is_environment(prefix):
        return
    message = f"{prefix} exists and is not a virtual environment"
    if is_marked(prefix) and (found := users_file_in(prefix)):
        hint = f"finish it with `python -m venv {shlex.quote(str(prefix))}`, or name another with --venv"
        raise UsageError(f"{message}: an install began to make one, and {found} is not of its making", hint=hint)
    raise UsageError(message, hint="name another with --venv")


def _best_python(wanted: Release | None, machine: Machine, has_set: Callable[[Interpreter], bool]) -> Interpreter:
    """If none has a set, the first is taken, so that the resolver gets to say why."""
    fallback = None
    for interpreter in interpreters_on_path(machine):
        if wanted:
            if wanted.series == interpreter.version.series:
                return interpreter
        elif has_set(interpreter):
            return interpreter
        elif fallback is None:
            fallback = interpreter
    if fallback is None:
        raise UsageError(f"there is no Python {wanted or 3} on PATH", hint="load its module, or name it with --python")
    return fallback
