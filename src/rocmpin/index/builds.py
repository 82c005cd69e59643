"""The environment of every build, be it of an sdist, a folder or a checkout, and pip run in it."""

from __future__ import annotations

import logging
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.addresses import without_secrets
from rocmpin.errors import InstallError
from rocmpin.variables import conceal, expand

logger = logging.getLogger(__name__)

_LINES_TO_QUOTE = 20


class BuildEnvironment(NamedTuple):
    """`FileStore.build_environment` decides it."""

    pip: Sequence[str]
    """The command that runs pip, and so the Python that builds."""
    variables: Mapping[str, str]
    """Set on top of this process's."""
    barred: Sequence[str] = ()
    """Packages that the build must not fetch, since the main index has them for other hardware."""
    constraints: Callable[[], Sequence[str]] = list
    """Gives the lines that hold its requirements to their sources. That may take requests, so it waits for a build."""
    layers: Sequence[Path] = ()
    """Folders of unpacked packages that the build runs with, in place of the isolated environment that pip makes."""

    def run_pip(self, arguments: Sequence[str], subject: str) -> None:
        """This runs the code of `subject`. A failure is an `InstallError` with the build's last lines."""
        isolation = ["--use-pep517", "--no-build-isolation"] if self.layers else []
        self._run([*arguments, *isolation, "--no-deps"], f"pip could not build {subject}")

    def install_into(self, folder: Path, arguments: Sequence[str], subject: str) -> None:
        options = ["--target", str(folder), "--no-compile", "--only-binary", ":all:"]
        self._run(["install", *options, *arguments], f"pip could not unpack {subject}")

    def _run(self, arguments: Sequence[str], failure: str) -> None:
        command = [*self.pip, *arguments, "--no-cache-dir", "--no-input"]
        logger.debug("running %s", command)  # not the variables: pip's may hold logins
        with tempfile.TemporaryDirectory(prefix="rocmpin-") as folder:
            done = subprocess.run(
                command,
                env=self._environment(Path(folder)),
                cwd=folder,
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
        # These are about the user's own installs, and would make pip refuse a folder or put it elsewhere.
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
    lines = [line for line in output.splitlines() if line.strip()]
    return without_secrets("\n".join(lines[-_LINES_TO_QUOTE:]))
