"""Seed a new venv with pip, as any other wheel is installed."""

from __future__ import annotations

import subprocess
from functools import partial
from pathlib import Path

from rocmpin.files import sha256_of
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.host.interpreter import Interpreter
from rocmpin.install.wheel import Scheme, WheelInstaller
from rocmpin.network.download import LocalFile
from rocmpin.store.wheels import Store
from rocmpin.target import FIRST_PYTHON_WITHOUT_SETUPTOOLS

_ASK_FOR_WHEELS = "import ensurepip, sysconfig; print(sysconfig.get_config_var('WHEEL_PKG_DIR') or '')"


def seed(store: Store, base: Interpreter, prefix: Path, stage: Path, *, bytecode: bool) -> bool:
    """Put in `stage` what ensurepip would put in a venv at `prefix`.

    Return False if its wheels are not to be found.

    They are installed as any other wheel is, since ensurepip would take seconds over it.
    """
    paths = _seed_wheels_in(base.stdlib / "ensurepip/_bundled", base) or _system_seed_wheels(base)
    if not paths:
        return False
    wheels = [store.add(partial(LocalFile, path, sha256_of(path))) for path in paths]
    venv = base._replace(
        executable=THIS_SYSTEM.python_in(prefix),
        prefix=prefix,
        is_venv=True,
        sites=(THIS_SYSTEM.site_in(prefix, base.label),),
        scripts=prefix / THIS_SYSTEM.scripts,
    )
    installer = WheelInstaller(store, Scheme.of(venv, stage), python=base.executable, bytecode=bytecode)
    installer.install(wheels)
    installer.save_manifests()
    return True


def _system_seed_wheels(base: Interpreter) -> list[Path]:
    """Find ensurepip's wheels outside the standard library, where Debian and Fedora keep them."""
    command = [str(base.executable), "-I", "-S", "-c", _ASK_FOR_WHEELS]
    directory = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout.strip()
    return _seed_wheels_in(Path(directory), base) if directory else []


def _seed_wheels_in(directory: Path, base: Interpreter) -> list[Path]:
    """Return ensurepip's wheels in a directory: all or none. Of several versions, it takes the last by name."""
    projects = ["pip"] if base.version >= FIRST_PYTHON_WITHOUT_SETUPTOOLS else ["pip", "setuptools"]
    found = [sorted(directory.glob(f"{project}-*.whl")) for project in projects]
    return [versions[-1] for versions in found] if all(found) else []
