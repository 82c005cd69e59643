"""Ask a Python interpreter about itself, without running anything that is installed in its environment."""

from __future__ import annotations

import ast
import logging
import os
import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.errors import InstallError, UsageError
from rocmpin.hook.machine import Machine, distinct_directories, read
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.target import PYTHONS, Release

logger = logging.getLogger(__name__)

# Run with -S, so that no .pth file runs. It must work out the venv's prefix, as `site` would have.
# The answer is a Python literal, because importing json would double the time that it takes.
_QUESTIONS = f"""
import os, site, sys, sysconfig
prefix = os.path.dirname(os.path.dirname(sys.executable))
is_venv = os.path.isfile(os.path.join(prefix, "pyvenv.cfg"))
prefix = prefix if is_venv else sys.prefix
in_venv = {THIS_SYSTEM.install_scheme!r}, dict(base=prefix, platbase=prefix)
paths = sysconfig.get_paths(*in_venv) if is_venv else sysconfig.get_paths()
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
except (AttributeError, OSError, ValueError):
    libc = ""
print(ascii(dict(
    version=sys.version_info[:3], free_threaded="free-threading" in sys.version, libc=libc, prefix=prefix,
    is_venv=is_venv, kind=" ".join([sys.implementation.name, sysconfig.get_platform()]), paths=paths,
    user_site=site.getusersitepackages(), base_sites=site.getsitepackages([sys.base_prefix]),
)))
"""
_SUPPORTED = f"cpython {THIS_SYSTEM.python_platform}"


class Interpreter(NamedTuple):
    """A Python, with its version and the directories of its environment."""

    executable: Path
    version: Release
    free_threaded: bool
    glibc: Release | None
    prefix: Path
    is_venv: bool
    sites: tuple[Path, ...]
    scripts: Path
    stdlib: Path
    user_site: Path
    base_sites: tuple[Path, ...]

    def search_path(self, machine: Machine) -> list[Path]:
        """Return the directories that hold distributions, in the order in which imports try them."""
        directories = machine.directories_in("PYTHONPATH")
        if self._is_isolated():
            return distinct_directories([*directories, *self.sites])
        user = [] if machine.variables.get("PYTHONNOUSERSITE") else [self.user_site]
        # The user's own packages hide a system's, but not a venv's.
        directories += [*self.sites, *user] if self.is_venv else [*user, *self.sites]
        return distinct_directories([*directories, *self.base_sites])

    @property
    def label(self) -> str:
        """Its version as its directories have it, such as `3.12` or `3.13t`."""
        return f"{self.version.series}{'t' if self.free_threaded else ''}"

    def staged(self, path: Path, stage: Path) -> Path:
        """Return where one of the environment's paths is in a directory that stands for its prefix."""
        if not path.is_relative_to(self.prefix):
            raise InstallError(f"{self.executable} keeps packages outside its environment, in {path}")
        return stage / path.relative_to(self.prefix)

    def _is_isolated(self) -> bool:
        if not self.is_venv:
            return False
        return not re.search(r"include-system-site-packages *= *true", read(self.prefix / "pyvenv.cfg"), re.IGNORECASE)


def describe_interpreter(executable: Path) -> Interpreter:
    """Run a Python to learn about it. Raises `UsageError` unless it is one that rocmpin can install for."""
    command = [str(executable), "-I", "-S", "-c", _QUESTIONS]
    logger.debug("running %s to ask for its version and directories", executable)
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=60, stdin=subprocess.DEVNULL)
        return _parse_answer(executable, ast.literal_eval(done.stdout))
    except OSError as error:
        raise UsageError(f"{executable} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired as error:
        raise UsageError(f"{executable} gave no answer in {error.timeout:.0f} seconds") from None
    except (SyntaxError, ValueError, KeyError, TypeError):
        last_words = "".join(f": {line}" for line in done.stderr.strip().splitlines()[-1:])
        ending = f"it exited with {done.returncode}{last_words}"
        raise UsageError(f"{executable} did not answer as Python {PYTHONS[0]} or later would; {ending}") from None


def _parse_answer(executable: Path, facts: dict[str, Any]) -> Interpreter:
    paths, version = facts["paths"], Release(facts["version"])
    if facts["kind"] != _SUPPORTED or version < PYTHONS[0]:
        raise UsageError(
            f"{executable} is {facts['kind']} {version}; rocmpin installs for {_SUPPORTED} {PYTHONS[0]} and later"
        )
    glibc = re.search(r"\d+\.\d+", facts["libc"])
    return Interpreter(
        executable=executable,
        version=version,
        free_threaded=facts["free_threaded"],
        glibc=Release.parse(glibc[0]) if glibc else None,
        prefix=Path(facts["prefix"]),
        is_venv=facts["is_venv"],
        sites=tuple(dict.fromkeys([Path(paths["purelib"]), Path(paths["platlib"])])),
        scripts=Path(paths["scripts"]),
        stdlib=Path(paths["stdlib"]),
        user_site=Path(facts["user_site"]),
        base_sites=tuple(map(Path, facts["base_sites"])),
    )


def find_executable(name: str, machine: Machine) -> Path:
    """Find the Python that `--python` names: by path, by its environment's directory or on PATH.

    Links are not resolved, since they are what makes a venv's Python.
    """
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.is_dir():
        return THIS_SYSTEM.python_in(path)
    if os.path.dirname(name):
        return path
    if name[:1].isdigit():
        name = f"python{name}"
    name = name.removesuffix(THIS_SYSTEM.program_suffix) + THIS_SYSTEM.program_suffix
    for directory in machine.directories_in("PATH"):
        if os.access(directory / name, os.X_OK):
            return Path(os.path.abspath(directory / name))
    raise UsageError(f"there is no {name} on PATH")
