"""Have pip unpack the wheels into a copy of the environment's layout, leaving the environment alone."""

from __future__ import annotations

import logging
import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.host.installed import Installed, read_installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.pipconfig import without_pip_settings
from rocmpin.install.contents import Contents
from rocmpin.install.records import MetadataFiles, rewrite

logger = logging.getLogger(__name__)

_MOST_PIPS = 4
_WORTH_A_PROCESS = 20 * 1024 * 1024
_OPTIONS = ("--ignore-installed", "--no-deps", "--no-index", "--no-cache-dir", "--no-warn-script-location", "--quiet")
_ERROR_LINE = re.compile(r"error", re.IGNORECASE)


class _PipProcess:
    """A running pip. Its output goes to a file, as a pipe that nobody reads yet would fill up."""

    def __init__(self, command: Sequence[str], log: Path) -> None:
        self._log = log
        env = without_pip_settings() | {"PIP_ROOT_USER_ACTION": "ignore"}
        logger.debug("running %s", command)
        with open(log, "wb") as stream:
            self._process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream)

    def finish(self) -> None:
        status = self._process.wait()
        logger.debug("pip exited with status %d", status)
        if status:
            raise InstallError(f"pip failed with status {status}: {self._line_to_quote()}", hint="nothing was changed")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _line_to_quote(self) -> str:
        """The status alone says that pip failed. Its last line about an error is the likeliest to say why."""
        lines = self._log.read_text(errors="replace").strip().splitlines()
        for line in reversed(lines):
            if _ERROR_LINE.search(line):
                return line
        return lines[-1] if lines else ""


class Stage:
    def __init__(self, root: Path, interpreter: Interpreter) -> None:
        self.root = root
        self.interpreter = interpreter
        self.prefix = self._staged(interpreter.prefix)

    def _staged(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def fill(self, pip: Sequence[str], wheels: Sequence[Contents], *, bytecode: bool) -> None:
        """Several pips share the work: one uses a single core, and most of that for bytecode."""
        self.prefix.mkdir(parents=True)
        if (self.interpreter.prefix / "lib64").is_symlink():  # as in the environment, so that platlib is purelib
            (self.prefix / "lib").mkdir()
            (self.prefix / "lib64").symlink_to("lib")
        command = [*pip, "install", "--root", str(self.root), *_OPTIONS, "--compile" if bytecode else "--no-compile"]
        running: list[_PipProcess] = []
        try:
            for number, group in enumerate(_share_out(wheels, bytecode)):
                paths = [str(wheel.path) for wheel in group]
                running.append(_PipProcess([*command, *paths], log=self.root.with_name(f"pip-{number}.log")))
            for process in running:
                process.finish()
        finally:
            for process in running:
                process.stop()

    def check_inside(self) -> None:
        """The folders on the way down to the staged prefix must hold nothing else."""
        folder = self.prefix
        while folder != self.root:
            if strays := [path for path in folder.parent.iterdir() if path != folder]:
                raise InstallError(f"a wheel would write outside the environment: /{strays[0].relative_to(self.root)}")
            folder = folder.parent

    def distributions(self) -> list[Installed]:
        return read_installed(map(self._staged, self.interpreter.sites))

    def record_sources(self, sources: Mapping[str, MetadataFiles]) -> None:
        """Replace pip's note that the file came from the cache with where it really came from."""
        for staged in self.distributions():
            if files := sources.get(staged.dist.name):
                rewrite(staged.info, files)


def _share_out(wheels: Sequence[Contents], bytecode: bool) -> list[list[Contents]]:
    """Groups of about equal effort, one for each pip: the largest wheel first, to the group with the least."""

    def effort(group: Sequence[Contents]) -> int:
        return sum(wheel.effort(bytecode=bytecode) for wheel in group)

    count = min(_MOST_PIPS, len(os.sched_getaffinity(0)), 1 + effort(wheels) // _WORTH_A_PROCESS)
    # Wheels that have a file in common go to one pip, so that no two race for it.
    overlapping, independent = _split_by_overlap(wheels)
    groups = [overlapping, *([] for _ in range(count - 1))]
    for wheel in sorted(independent, key=lambda wheel: -wheel.effort(bytecode=bytecode)):
        min(groups, key=effort).append(wheel)
    return [group for group in groups if group]


def _split_by_overlap(wheels: Sequence[Contents]) -> tuple[list[Contents], list[Contents]]:
    """Those that share a file's name with another wheel, and those that do not."""
    owners = Counter(name for wheel in wheels for name in wheel.checksums)
    overlapping, independent = [], []
    for wheel in wheels:
        if any(owners[name] > 1 for name in wheel.checksums):
            overlapping.append(wheel)
        else:
            independent.append(wheel)
    return overlapping, independent
