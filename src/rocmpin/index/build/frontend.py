"""Build a wheel from an sdist or a source tree by running pip. This runs the project's code, so it needs permission."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError
from rocmpin.files import has_sha256, sha256_of
from rocmpin.index.build.static_metadata import SourceContents
from rocmpin.model import Distribution
from rocmpin.network.cache import Cache, digest
from rocmpin.network.download import LocalFile
from rocmpin.target import Target
from rocmpin.urls import conceal, expand, without_secrets

logger = logging.getLogger(__name__)
_LINES_TO_QUOTE = 20


class BuildSource(NamedTuple):
    """An sdist, a directory or a VCS checkout that is to be built."""

    dist: Distribution
    fetch: Callable[[], Path]
    """A function that gives its path on disk."""
    identity: str
    """The hash of an sdist, or the URL of a source tree."""
    shown: str
    """What messages call it."""
    contents: SourceContents

    @property
    def is_immutable(self) -> bool:
        """Whether it cannot change, so that its wheel may be cached.

        A directory can, and nothing tells all that its build reads. So, as with pip, its wheel is never cached.
        """
        return self.dist.tree is None or self.dist.tree.commit is not None


def build_wheel(
    source: BuildSource, key: str, target: Target, environment: BuildEnvironment, caches: Sequence[Cache]
) -> LocalFile:
    """Build a wheel, and store it under `key` in the first cache that can take it."""
    shown = source.shown
    with tempfile.TemporaryDirectory(prefix="rocmpin-") as directory:
        environment.run_pip(["wheel", "--wheel-dir", directory, str(source.fetch())], shown)
        built = next(Path(directory).glob("*.whl"), None)
        if built is None:
            raise InstallError(f"pip built no wheel from {shown}")
        if target.wheel_rank(built.name) is None:
            hint = "build it on a machine like the target, and pass its directory with --find-links"
            raise InstallError(f"{shown} built as {built.name}, which does not suit {target}", hint=hint)
        sha256 = sha256_of(built)
        for cache in caches:
            with contextlib.suppress(OSError):
                return _store(cache, key, built, sha256)
    raise InstallError(f"the wheel built from {shown} cannot be stored")


def build_key(state: str, target: Target, variables: Mapping[str, str]) -> str:
    """Return the cache key of a build, from all that decides its wheel.

    pip's own variables are left out: they only say where the build's requirements come from.
    """
    deciding = sorted((name, value) for name, value in variables.items() if not name.startswith("PIP_"))
    return digest(f"{state} {target.python_label} {deciding}")


def cached_wheel(cache: Cache, key: str) -> LocalFile | None:
    """Return the wheel that is cached under `key`, if it is intact."""
    stored = cache.read("facts", f"built {key}")
    if not stored:
        return None
    filename, sha256 = stored
    path = cache.directory("built") / key / filename
    return LocalFile(path, sha256) if has_sha256(path, sha256) else None


def _store(cache: Cache, key: str, wheel: Path, sha256: str) -> LocalFile:
    """Copy a wheel into the cache, under another name first, so that other processes never see half of it."""
    destination = cache.directory("built") / key / wheel.name
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(os.urandom(8).hex())
    shutil.copyfile(wheel, draft)
    os.replace(draft, destination)
    cache.write("facts", f"built {key}", [wheel.name, sha256])
    return LocalFile(destination, sha256)


class BuildEnvironment(NamedTuple):
    """The pip, variables and constraints that a build runs with. `ArtifactStore.build_environment` decides them."""

    pip: Sequence[str]
    """The command that runs pip, and so the Python that builds."""
    variables: Mapping[str, str]
    """The environment variables to set on top of this process's."""
    barred: Sequence[str] = ()
    """Packages that the build must not fetch, since the main index has them for other hardware."""
    constraints: Callable[[], Sequence[str]] = list
    """A function that gives the constraint lines for the build's requirements.

    It may make requests, so it is called only for a build.
    """
    layers: Sequence[Path] = ()
    """Directories of unpacked packages that the build runs with, in place of pip's isolated environment."""

    def run_pip(self, arguments: Sequence[str], subject: str) -> None:
        """Run a pip command that builds `subject`, and so runs its code.

        A failure is an `InstallError` with the build's last lines.
        """
        isolation = ["--use-pep517", "--no-build-isolation"] if self.layers else []
        self._run([*arguments, *isolation, "--no-deps"], f"pip could not build {subject}")

    def install_into(self, directory: Path, arguments: Sequence[str], subject: str) -> None:
        """Install wheels into a directory that can serve as one of `layers`."""
        options = ["--target", str(directory), "--no-compile", "--only-binary", ":all:"]
        self._run(["install", *options, *arguments], f"pip could not unpack {subject}")

    def _run(self, arguments: Sequence[str], failure: str) -> None:
        command = [*self.pip, *arguments, "--no-cache-dir", "--no-input"]
        logger.debug("running %s", command)  # not the variables: pip's may hold credentials
        with tempfile.TemporaryDirectory(prefix="rocmpin-") as directory:
            done = subprocess.run(
                command,
                env=self._environment(Path(directory)),
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        if done.returncode:
            output = conceal(done.stdout, " ".join(self.variables.values()))
            raise InstallError(f"{failure}:\n{last_lines(output)}", hint="nothing was changed")

    def _environment(self, scratch: Path) -> dict[str, str]:
        # A fixed date makes a pure wheel the same bytes each time, and so the wheelhouse's lock too.
        env = {"SOURCE_DATE_EPOCH": "315532800", **os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        env |= {name: expand(value) for name, value in self.variables.items()}
        # These are about the user's own installs, and would make pip refuse a directory or put it elsewhere.
        env |= {"PIP_REQUIRE_HASHES": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0"}
        if self.layers:
            env["PYTHONPATH"] = os.pathsep.join(map(str, self.layers))
            env["PATH"] = os.pathsep.join([*(str(layer / "bin") for layer in self.layers), env.get("PATH", os.defpath)])
        if lines := [*(f"{name}<0" for name in self.barred), *map(expand, self.constraints())]:
            constraints = scratch / "not-from-the-main-index.txt"
            constraints.write_text("".join(f"{line}\n" for line in lines))
            for name in ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"):  # which of them reaches a build depends on the pip
                env[name] = f"{env.get(name, '')} {constraints.as_uri()}".strip()
        return env


def last_lines(output: str) -> str:
    """Return the end of a command's output, without secrets, for an error message."""
    lines = [line for line in output.splitlines() if line.strip()]
    return without_secrets("\n".join(lines[-_LINES_TO_QUOTE:]))
