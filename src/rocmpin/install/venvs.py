"""Making a venv, and taking one away again without taking anything that the user put there."""

from __future__ import annotations

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.host.disk import flush_file_system
from rocmpin.host.eggs import files_under
from rocmpin.host.interpreter import Interpreter, describe_interpreter
from rocmpin.install.journal import WORK_FOLDER, Journal, signals_ignored
from rocmpin.install.lease import LOCK_FILE
from rocmpin.install.paths import is_folder

logger = logging.getLogger(__name__)

Seeder = Callable[[Interpreter, Path, Path], bool]
"""Takes a Python, a venv's prefix and a root. Stages the venv's pip under that root, and says whether it could."""

_MARK = f"{WORK_FOLDER}/being-made"
_ACTIVATE = "bin/activate"
"""venv writes this after all else, pip included."""
_MADE_BY_VENV = re.compile(
    r"""
    pyvenv\.cfg | \.gitignore | lib64
    | bin/( (python|pip)[\d.]*t? | \U0001d70bthon | activate(\.csh|\.fish)? | Activate\.ps1 )
    | lib(64)?/python[\d.]+t?/site-packages/(
        (pip|setuptools|pkg_resources|_distutils_hack)(-[^/]+\.dist-info)?/.+ | distutils-precedence\.pth
    )
    """,
    re.VERBOSE,
)


def is_environment(prefix: Path) -> bool:
    """Whether it is a venv or a conda environment, and not one that was left half made."""
    if os.path.exists(prefix / "conda-meta"):
        return True
    if not is_marked(prefix):
        return os.path.exists(prefix / "pyvenv.cfg")
    has_python = os.path.exists(prefix / "pyvenv.cfg") and os.path.exists(prefix / "bin/python")
    return has_python and not _is_half_made(prefix)


def is_marked(prefix: Path) -> bool:
    """Whether an install began to make or discard it. That says nothing of what has happened there since."""
    return os.path.exists(prefix / _MARK)


def is_free(prefix: Path) -> bool:
    """Whether a venv can be made there at no loss to the user."""
    if not os.path.exists(prefix):
        return True
    return prefix.is_dir() and (not _contents(prefix) or _is_half_made(prefix))


def _is_half_made(prefix: Path) -> bool:
    return is_marked(prefix) and not os.path.exists(prefix / _ACTIVATE) and users_file_in(prefix) is None


def users_file_in(prefix: Path) -> Path | None:
    """One that `python -m venv` does not write. A folder that cannot be listed counts as one."""
    try:
        for entry in _contents(prefix):
            for path in files_under(entry):
                if not _MADE_BY_VENV.fullmatch(str(path.relative_to(prefix))):
                    return path
    except OSError as error:
        return Path(error.filename)
    return None


def _contents(prefix: Path) -> list[Path]:
    """All but the lease and the work folder."""
    return sorted(path for path in prefix.iterdir() if path.name != WORK_FOLDER and not path.name.startswith(LOCK_FILE))


def make_environment(prefix: Path, base: Interpreter, seeder: Seeder, journal: Journal) -> Interpreter:
    root = journal.scratch / "seeds"
    has_pip = seeder(base, prefix, root)
    journal.check_lease()
    if not is_free(prefix):  # it was before the downloads, which take a while
        raise InstallError(f"something else has put files in {prefix}", hint="nothing was changed; run this again")
    try:
        _empty_out(prefix)
        if has_pip:  # first, so that a venv with its `activate` is whole
            for directory in (root / prefix.relative_to("/")).iterdir():
                directory.rename(prefix / directory.name)
        _run_venv(prefix, base.executable, has_pip=has_pip)
        interpreter = describe_interpreter(prefix / "bin/python")
        flush_file_system(prefix)  # or a power cut could leave a venv of empty files with no mark
        journal.check_lease()
        (prefix / _MARK).unlink()
        return interpreter
    except BaseException:
        discard_environment(prefix, journal)
        raise


def _run_venv(prefix: Path, python: Path, *, has_pip: bool) -> None:
    # Some distributions ship venv without ensurepip. rocmpin needs no pip in there, though people expect one.
    attempts: list[list[str]] = [["--without-pip"]] if has_pip else [[], ["--without-pip"]]
    for options in attempts:
        command = [str(python), "-I", "-m", "venv", *options, str(prefix)]
        logger.debug("running %s", command)
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            return
    raise InstallError(f"{python} could not make {prefix}: {(done.stderr or done.stdout).strip()[-500:]}")


def discard_environment(prefix: Path, journal: Journal) -> None:
    """Undo `make_environment`, unless another install has taken over or someone has put anything there since."""
    with signals_ignored():
        if journal.has_lease and users_file_in(prefix) is None:
            _empty_out(prefix)
            journal.clean_up()


def _empty_out(prefix: Path) -> None:
    """Mark it first, so that the next run, should this one be killed, finds a venv that is half made."""
    (prefix / WORK_FOLDER).mkdir(exist_ok=True)
    (prefix / _MARK).touch()
    (prefix / _ACTIVATE).unlink(missing_ok=True)
    for path in _contents(prefix):
        if is_folder(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
