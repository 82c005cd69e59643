"""Which environment a command means, and making it if it is not there yet."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError, UsageError
from rocmpin.host.interpreter import Interpreter, describe_interpreter, find_executable, interpreters_on_path
from rocmpin.host.machine import Machine
from rocmpin.install.journal import WORK_FOLDER
from rocmpin.install.lease import LOCK_FILE
from rocmpin.releases import Release

logger = logging.getLogger(__name__)

_BEING_MADE = "being-made"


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


def is_environment(prefix: Path) -> bool:
    """Whether it is a venv or a conda environment, and not one that was left half made."""
    if os.path.exists(prefix / WORK_FOLDER / _BEING_MADE):
        return False
    return os.path.exists(prefix / "pyvenv.cfg") or os.path.exists(prefix / "conda-meta")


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
        if _is_taken(prefix):
            raise UsageError(f"{prefix} exists and is not a virtual environment", hint="name another with --venv")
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


def _is_taken(prefix: Path) -> bool:
    """Whether making a venv there would destroy something of the user's."""
    if not os.path.exists(prefix) or os.path.exists(prefix / WORK_FOLDER):
        return False
    # Another install may have finished making it since it was first looked at.
    return not _is_empty(prefix) and not is_environment(prefix)


def _is_empty(prefix: Path) -> bool:
    return prefix.is_dir() and all(name.startswith(LOCK_FILE) for name in os.listdir(prefix))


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


def make_environment(destination: Destination) -> Interpreter:
    """The mark tells the next run, should this one be killed, that what it finds is ours to discard."""
    prefix, python = destination.prefix, str(destination.interpreter.executable)
    (prefix / WORK_FOLDER).mkdir(exist_ok=True)
    (prefix / WORK_FOLDER / _BEING_MADE).touch()
    _empty_out(prefix)
    # Some distributions ship venv without ensurepip. rocmpin needs no pip in there, though people expect one.
    for options in ([], ["--without-pip"]):
        command = [python, "-I", "-m", "venv", *options, str(prefix)]
        logger.debug("running %s", command)
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            (prefix / WORK_FOLDER / _BEING_MADE).unlink()
            return describe_interpreter(prefix / "bin/python")
    raise InstallError(f"{python} could not make {prefix}: {(done.stderr or done.stdout).strip()[-500:]}")


def discard_environment(prefix: Path) -> None:
    """Undo `make_environment`."""
    _empty_out(prefix)
    shutil.rmtree(prefix / WORK_FOLDER, ignore_errors=True)


def _empty_out(prefix: Path) -> None:
    """Remove all but the lease and the work folder."""
    for path in prefix.iterdir():
        if path.name.startswith((LOCK_FILE, WORK_FOLDER)):
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
