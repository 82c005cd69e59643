"""Ask a Python about itself, without running anything that is installed in its environment."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import UsageError
from rocmpin.host.machine import Machine, matches, read
from rocmpin.releases import Release
from rocmpin.target import PYTHONS

# Run with -S, so that no .pth file runs. It must work out the venv's prefix, as `site` would have.
_QUESTIONS = """
import json, os, site, sys, sysconfig
prefix = os.path.dirname(os.path.dirname(sys.executable))
is_venv = os.path.isfile(os.path.join(prefix, "pyvenv.cfg"))
prefix = prefix if is_venv else sys.prefix
paths = sysconfig.get_paths("posix_prefix", {"base": prefix, "platbase": prefix}) if is_venv else sysconfig.get_paths()
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
except (OSError, ValueError):
    libc = ""
print(json.dumps({
    "version": sys.version_info[:3], "abiflags": sys.abiflags, "libc": libc, "prefix": prefix, "is_venv": is_venv,
    "kind": " ".join([sys.implementation.name, sys.platform, os.uname().machine]), "paths": paths,
    "user_site": site.getusersitepackages(), "base_sites": site.getsitepackages([sys.base_prefix]),
}))
"""
_SUPPORTED = "cpython linux x86_64"


class Interpreter(NamedTuple):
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
        """The folders that hold distributions, in the order in which imports try them."""
        shares = not self.is_venv or re.search(
            r"include-system-site-packages *= *true", read(self.prefix / "pyvenv.cfg"), re.I
        )
        user = [self.user_site] if shares and not machine.variables.get("PYTHONNOUSERSITE") else []
        order = [*self.sites, *user] if self.is_venv else [*user, *self.sites]
        folders = [*machine.folders_in("PYTHONPATH"), *order, *(self.base_sites if shares else ())]
        return list({os.path.realpath(folder): folder for folder in folders}.values())


def describe_interpreter(executable: Path) -> Interpreter:
    try:
        command = [str(executable), "-I", "-S", "-c", _QUESTIONS]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL)
        facts = json.loads(done.stdout)
        paths, version = facts["paths"], Release(facts["version"])
    except OSError as error:
        raise UsageError(f"{executable} cannot be run: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, subprocess.TimeoutExpired):
        raise UsageError(f"{executable} did not answer as Python {PYTHONS[0]} or later would") from None
    if facts["kind"] != _SUPPORTED or version < PYTHONS[0]:
        raise UsageError(
            f"{executable} is {facts['kind']} {version}; rocmpin installs for {_SUPPORTED} {PYTHONS[0]} and later"
        )
    glibc = re.search(r"\d+\.\d+", facts["libc"])
    return Interpreter(
        executable,
        version,
        "t" in facts["abiflags"],
        Release.parse(glibc[0]) if glibc else None,
        Path(facts["prefix"]),
        facts["is_venv"],
        tuple(dict.fromkeys(Path(paths[key]) for key in ("purelib", "platlib"))),
        Path(paths["scripts"]),
        Path(paths["stdlib"]),
        Path(facts["user_site"]),
        tuple(map(Path, facts["base_sites"])),
    )


def find_executable(name: str, machine: Machine) -> Path:
    """`--python` as a path, an environment's folder or a name on PATH. Links stay: they make a venv's Python."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if "/" in name or path.is_dir():
        return path / "bin/python" if path.is_dir() else path
    name = f"python{name}" if name[:1].isdigit() else name
    found = next((folder / name for folder in machine.folders_in("PATH") if os.access(folder / name, os.X_OK)), None)
    if found is None:
        raise UsageError(f"there is no {name} on PATH")
    return Path(os.path.abspath(found))


def interpreters_on_path(machine: Machine) -> Iterator[Interpreter]:
    """rocmpin's own Python, then the others, newest first."""
    candidates = []
    for folder in machine.folders_in("PATH"):
        # pyenv's shims refuse to run any but the selected version, so look behind them.
        paths = (
            matches(folder.parent, "versions/*/bin/python3.*")
            if folder.name == "shims"
            else matches(folder, "python3.*")
        )
        candidates += [path for path in paths if re.fullmatch(r"python3\.\d+t?", path.name)]
    candidates.sort(key=lambda path: -int(path.name[8:].rstrip("t")))
    for path in {os.path.realpath(path): None for path in (Path(sys.executable), *candidates)}:
        try:
            yield describe_interpreter(Path(path))
        except UsageError:
            continue
