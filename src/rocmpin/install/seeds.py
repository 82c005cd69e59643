"""Give a new venv its pip as any other wheel is installed. ensurepip would take seconds over it."""

from __future__ import annotations

import subprocess
from functools import partial
from pathlib import Path

from rocmpin.files import sha256_of
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.downloads import LocalFile
from rocmpin.install.placing import Placer
from rocmpin.install.scheme import Scheme
from rocmpin.store.wheels import Store

_WITHOUT_SETUPTOOLS = (3, 12)
_ASK_FOR_WHEELS = "import ensurepip, sysconfig; print(sysconfig.get_config_var('WHEEL_PKG_DIR') or '')"


def seed(store: Store, base: Interpreter, prefix: Path, root: Path, *, bytecode: bool) -> bool:
    """Stage under `root` what ensurepip would put in a venv at `prefix`. False if its wheels are not to be found."""
    paths = _wheels_in(base.stdlib / "ensurepip/_bundled", base) or _wheels_of_the_distribution(base)
    if not paths:
        return False
    wheels = [store.add(partial(LocalFile, path, sha256_of(path))) for path in paths]
    site = prefix / f"lib/python{base.version.series}{'t' if base.free_threaded else ''}/site-packages"
    venv = base._replace(executable=prefix / "bin/python", is_venv=True, sites=(site,), scripts=prefix / "bin")
    placer = Placer(store, Scheme.of(venv, root), python=base.executable, bytecode=bytecode)
    placer.install(wheels)
    placer.save_manifests()
    return True


def _wheels_of_the_distribution(base: Interpreter) -> list[Path]:
    """Debian and Fedora keep them outside the standard library."""
    command = [str(base.executable), "-I", "-S", "-c", _ASK_FOR_WHEELS]
    folder = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout.strip()
    return _wheels_in(Path(folder), base) if folder else []


def _wheels_in(folder: Path, base: Interpreter) -> list[Path]:
    """All or none. Of several versions, ensurepip takes the last by name."""
    projects = ["pip"] if base.version >= _WITHOUT_SETUPTOOLS else ["pip", "setuptools"]
    found = [sorted(folder.glob(f"{project}-*.whl")) for project in projects]
    return [versions[-1] for versions in found] if all(found) else []
