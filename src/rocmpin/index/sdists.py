"""Build a wheel from an sdist or a folder. This runs its code, so callers must have leave to do it."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError
from rocmpin.files import has_sha256, sha256_of
from rocmpin.index.builds import BuildEnvironment
from rocmpin.index.cache import Cache, digest
from rocmpin.index.downloads import LocalFile
from rocmpin.index.sdist_contents import SdistContents
from rocmpin.model import Distribution
from rocmpin.target import Target


class Source(NamedTuple):
    """An sdist, a folder or a checkout that is to be built."""

    dist: Distribution
    fetch: Callable[[], Path]
    """Gives its place on disk."""
    identity: str
    """The hash of an sdist, or the URL of a tree."""
    shown: str
    """What messages call it."""
    contents: SdistContents

    @property
    def is_immutable(self) -> bool:
        """A folder is not, and nothing tells all that its build reads. So, as with pip, its wheel is never cached."""
        return self.dist.tree is None or self.dist.tree.commit is not None


def build_wheel(
    source: Source, key: str, target: Target, environment: BuildEnvironment, caches: Sequence[Cache]
) -> LocalFile:
    """Build it, and store the wheel under `key` in the first cache that can take it."""
    shown = source.shown
    with tempfile.TemporaryDirectory(prefix="rocmpin-") as folder:
        environment.run_pip(["wheel", "--wheel-dir", folder, str(source.fetch())], shown)
        built = next(Path(folder).glob("*.whl"), None)
        if built is None:
            raise InstallError(f"pip built no wheel from {shown}")
        if target.wheel_rank(built.name) is None:
            hint = "build it on a machine like the target, and pass its folder with --find-links"
            raise InstallError(f"{shown} built as {built.name}, which does not suit {target}", hint=hint)
        sha256 = sha256_of(built)
        for cache in caches:
            with contextlib.suppress(OSError):
                return _store(cache, key, built, sha256)
    raise InstallError(f"the wheel built from {shown} cannot be stored")


def build_key(state: str, target: Target, variables: Mapping[str, str]) -> str:
    """What decides the wheel. pip's own variables only say where the build's requirements come from."""
    deciding = sorted((name, value) for name, value in variables.items() if not name.startswith("PIP_"))
    return digest(f"{state} {target.python_label} {deciding}")


def built_before(cache: Cache, key: str) -> LocalFile | None:
    stored = cache.read("facts", f"built {key}")
    if not stored:
        return None
    filename, sha256 = stored
    path = cache.folder("built") / key / filename
    return LocalFile(path, sha256) if has_sha256(path, sha256) else None


def _store(cache: Cache, key: str, wheel: Path, sha256: str) -> LocalFile:
    """Copied under another name first, so that other processes never see half a wheel."""
    destination = cache.folder("built") / key / wheel.name
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(os.urandom(8).hex())
    shutil.copyfile(wheel, draft)
    os.replace(draft, destination)
    cache.write("facts", f"built {key}", [wheel.name, sha256])
    return LocalFile(destination, sha256)
