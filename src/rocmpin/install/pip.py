"""pip in an environment: the copy that a new venv is seeded with, and the one that runs its builds."""

from __future__ import annotations

import subprocess
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.files import sha256_of
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.catalog import IndexCatalog, is_ordinary_wheel
from rocmpin.install.wheel import Scheme, WheelInstaller
from rocmpin.network.download import LocalFile
from rocmpin.resolve.catalog import Artifact
from rocmpin.store.wheels import Store
from rocmpin.target import Target
from rocmpin.wheels import parse_metadata

_WITHOUT_SETUPTOOLS = (3, 12)
_ASK_FOR_WHEELS = "import ensurepip, sysconfig; print(sysconfig.get_config_var('WHEEL_PKG_DIR') or '')"


def seed(store: Store, base: Interpreter, prefix: Path, root: Path, *, bytecode: bool) -> bool:
    """Stage under `root` what ensurepip would put in a venv at `prefix`.

    Return False if its wheels are not to be found.

    They are installed as any other wheel is, since ensurepip would take seconds over it.
    """
    paths = _seed_wheels_in(base.stdlib / "ensurepip/_bundled", base) or _system_seed_wheels(base)
    if not paths:
        return False
    wheels = [store.add(partial(LocalFile, path, sha256_of(path))) for path in paths]
    site = prefix / f"lib/python{base.version.series}{'t' if base.free_threaded else ''}/site-packages"
    venv = base._replace(executable=prefix / "bin/python", is_venv=True, sites=(site,), scripts=prefix / "bin")
    installer = WheelInstaller(store, Scheme.of(venv, root), python=base.executable, bytecode=bytecode)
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
    projects = ["pip"] if base.version >= _WITHOUT_SETUPTOOLS else ["pip", "setuptools"]
    found = [sorted(directory.glob(f"{project}-*.whl")) for project in projects]
    return [versions[-1] for versions in found] if all(found) else []


# Choosing the pip that builds


# The first Python that every pip which rocmpin can be installed with runs on.
_ALWAYS_SUPPORTED = (3, 10)


def _own_pip() -> Path:
    spec = PathFinder.find_spec("pip")
    if spec is None or spec.origin is None:
        raise InstallError("pip is missing from rocmpin's own environment", hint="install rocmpin again")
    return Path(spec.origin).parent


def older_pip(catalog: IndexCatalog, target: Target) -> Artifact | None:
    """Return the newest pip wheel that runs on the target, if rocmpin's own pip might not.

    A build runs pip under the target's Python, and current pip refuses the oldest ones.
    """
    own_bounds = _own_pip_bounds()
    own_pip_fits = all(map(target.accepts, own_bounds))
    if own_pip_fits and target.python >= _ALWAYS_SUPPORTED:
        return None
    # Below that, a wheelhouse needs a pip even if this one fits: the rocmpin that installs it may have a newer one.
    for file in catalog.listing("pip", target, None).files:
        if is_ordinary_wheel(file) and target.accepts(catalog.metadata(file, target).requires_python):
            return file
    if own_bounds and own_pip_fits:
        return None
    raise InstallError(f"no pip that runs on Python {target.python.series} was found on the index")


def _own_pip_bounds() -> list[str]:
    """Return the Requires-Python of rocmpin's own pip, if its metadata is there."""
    paths = _own_pip().parent.glob("pip-*.dist-info/METADATA")
    return [parse_metadata(path.read_bytes()).requires_python for path in paths]


def pip_command(python: Path, wheel: Path | None) -> list[str]:
    """Return the command that runs pip under a Python.

    It is one process, unlike `pip --python`, so that stopping it leaves nothing running.
    """
    return [str(python), "-I", str(wheel / "pip" if wheel else _own_pip())]
