"""Build a wheel from an sdist. This runs the sdist's code, so callers must have leave to do it."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmpin.addresses import without_secrets
from rocmpin.errors import InstallError
from rocmpin.files import has_sha256, sha256_of
from rocmpin.index.cache import Cache, digest
from rocmpin.index.downloads import LocalFile
from rocmpin.target import Target
from rocmpin.variables import conceal, expand

logger = logging.getLogger(__name__)


def build_wheel(
    sdist: LocalFile, target: Target, pip: Sequence[str], variables: Mapping[str, str], caches: Sequence[Cache]
) -> LocalFile:
    """`pip` is the command that runs pip, and `variables` are set on top of the environment."""
    key = _build_key(sdist, target, variables)
    if wheel := _built_before(caches[0], key):
        logger.debug("cache hit: wheel built from %s", sdist.path.name)
        return wheel
    logger.debug("cache miss: wheel built from %s", sdist.path.name)
    with tempfile.TemporaryDirectory(prefix="rocmpin-") as folder:
        built = _run_pip(pip, sdist.path, folder, variables)
        if target.wheel_rank(built.name) is None:
            hint = "build it on a machine like the target, and pass its folder with --find-links"
            raise InstallError(f"{sdist.path.name} built as {built.name}, which does not suit {target}", hint=hint)
        sha256 = sha256_of(built)
        for cache in caches:
            with contextlib.suppress(OSError):
                return _store(cache, key, built, sha256)
    raise InstallError(f"the wheel built from {sdist.path.name} cannot be stored")


def _build_key(sdist: LocalFile, target: Target, variables: Mapping[str, str]) -> str:
    """What decides the wheel. pip's own variables only say where the build's requirements come from."""
    deciding = sorted((name, value) for name, value in variables.items() if not name.startswith("PIP_"))
    return digest(f"{sdist.sha256} {target.python_label} {deciding}")


def _built_before(cache: Cache, key: str) -> LocalFile | None:
    stored = cache.read("facts", f"built {key}")
    if not stored:
        return None
    filename, sha256 = stored
    path = cache.folder("built") / key / filename
    return LocalFile(path, sha256) if has_sha256(path, sha256) else None


def _run_pip(pip: Sequence[str], sdist: Path, folder: str, variables: Mapping[str, str]) -> Path:
    command = [*pip, "wheel", "--no-deps", "--no-cache-dir", "--no-input", "--wheel-dir", folder, str(sdist)]
    # A fixed date makes a pure wheel the same bytes each time, and so the wheelhouse's lock too.
    env = {"SOURCE_DATE_EPOCH": "315532800", **os.environ}
    env |= {name: expand(value) for name, value in variables.items()}
    logger.debug("running %s", command)  # not the variables: pip's may hold logins
    done = subprocess.run(command, env=env, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wheels = list(Path(folder).glob("*.whl"))
    if done.returncode or not wheels:
        output = conceal(done.stdout, " ".join(variables.values()))
        last_lines = without_secrets("\n".join(output.strip().splitlines()[-15:]))
        raise InstallError(f"pip could not build {sdist.name}:\n{last_lines}")
    return wheels[0]


def _store(cache: Cache, key: str, wheel: Path, sha256: str) -> LocalFile:
    """Copied under another name first, so that other processes never see half a wheel."""
    destination = cache.folder("built") / key / wheel.name
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(os.urandom(8).hex())
    shutil.copyfile(wheel, draft)
    os.replace(draft, destination)
    cache.write("facts", f"built {key}", [wheel.name, sha256])
    return LocalFile(destination, sha256)
