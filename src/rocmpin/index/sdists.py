"""Build a wheel from an sdist. This runs the sdist's code, so callers must have leave to do it."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmpin.addresses import without_secrets
from rocmpin.errors import InstallError
from rocmpin.files import sha256_of
from rocmpin.index.cache import Cache, digest
from rocmpin.index.downloads import LocalFile
from rocmpin.target import Target


def build_wheel(
    sdist: LocalFile, target: Target, pip: Sequence[str], variables: Mapping[str, str], caches: Sequence[Cache]
) -> LocalFile:
    """`pip` is the command that runs pip, and `variables` are set on top of the environment."""
    stable = sorted(item for item in variables.items() if not item[0].startswith("PIP_"))
    key = digest(f"{sdist.sha256} {target.python_label} {stable}")
    known = caches[0].read("facts", f"built {key}")
    with contextlib.suppress(OSError):
        if known and sha256_of(path := caches[0].folder("built") / key / known[0]) == known[1]:
            return LocalFile(path, known[1])
    with tempfile.TemporaryDirectory(prefix="rocmpin-") as folder:
        command = [*pip, "wheel", "--no-deps", "--no-cache-dir", "--no-input", "--wheel-dir", folder, str(sdist.path)]
        # A fixed date makes a pure wheel the same bytes each time, and so the wheelhouse's lock too.
        env = {"SOURCE_DATE_EPOCH": "315532800", **os.environ, **variables}
        done = subprocess.run(command, env=env, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        wheel = next(Path(folder).glob("*.whl"), None)
        if done.returncode or wheel is None:
            output = without_secrets("\n".join(done.stdout.strip().splitlines()[-15:]))
            raise InstallError(f"pip could not build {sdist.path.name}:\n{output}")
        if target.wheel_rank(wheel.name) is None:
            hint = "build it on a machine like the target, and pass its folder with --find-links"
            raise InstallError(f"{sdist.path.name} built as {wheel.name}, which does not suit {target}", hint=hint)
        sha256 = sha256_of(wheel)
        for cache in caches:
            with contextlib.suppress(OSError):
                home = cache.folder("built") / key / wheel.name
                home.parent.mkdir(parents=True, exist_ok=True)
                draft = home.with_name(os.urandom(8).hex())
                shutil.copyfile(wheel, draft)
                os.replace(draft, home)
                cache.write("facts", f"built {key}", [wheel.name, sha256])
                return LocalFile(home, sha256)
    raise InstallError(f"the wheel built from {sdist.path.name} cannot be stored")
