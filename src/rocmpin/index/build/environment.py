"""The virtual environment that a build runs in, and the log of what it prints."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from rocmpin import hook
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.urls import conceal, expand, without_secrets

logger = logging.getLogger(__name__)

_LINES_TO_QUOTE = 20
_ERRORS_TO_QUOTE = 6
_LINES_TO_KEEP = 200
_LONGEST_QUOTE = 300
_ERROR = re.compile(
    r"(?i)\b(fatal )?error\b\s*(:|at )|^\s*[\w.]+(Error|Exception)\b:|^[\w.]+(Error|Exception)\b|undefined reference"
    r"|^\s*could not find a "
)
# What setuptools, ninja, make and a nested pip print around the real error says nothing of it.
_AFTERMATH = re.compile(
    r"Error compiling objects|failed with exit (code|status)|returned non-zero exit status|debugging tips|\*\*\*"
    r"|subprocess-exited-with-error|failed-wheel-build-for-install|╰─>"
)
# These are about the user's own installs, and would make pip refuse a requirement or put it elsewhere.
_FOR_PIP = {"PIP_REQUIRE_HASHES": "0", "PIP_USER": "0", "PIP_TARGET": "", "PIP_PREFIX": "", "PIP_ROOT": ""}


class BuildLog:
    """All that the commands of one build print, written to a file without secrets."""

    def __init__(self, path: Path, secret_urls: str) -> None:
        self.path, self._secret_urls = path, secret_urls
        self.on_line: Callable[[str], None] = lambda line: None
        self._errors: list[str] = []
        self._tail: deque[str] = deque(maxlen=_LINES_TO_KEEP)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.touch(mode=0o600)  # a build may print its variables

    def record(self, output: Iterable[str]) -> None:
        """Write down the output of one command, as it comes."""
        self._errors.clear()
        self._tail.clear()
        with open(self.path, "a", encoding="utf-8", buffering=1) as stream:
            for raw in output:
                line = without_secrets(conceal(raw.rstrip(), self._secret_urls))
                print(line, file=stream)
                if line:
                    self._note(line)

    def _note(self, line: str) -> None:
        self._tail.append(line)
        self.on_line(line)
        if len(self._errors) < _ERRORS_TO_QUOTE and _ERROR.search(line) and not _AFTERMATH.search(line):
            self._errors.append(line)

    @property
    def tail(self) -> str:
        """The end of the last command's output."""
        return "\n".join(self._tail)

    @property
    def cause(self) -> str:
        """The few lines that best say why the last command failed: its first errors, and its last words."""
        ending = list(self._tail)[-_ERRORS_TO_QUOTE:]
        if self._errors:
            ending = [line for line in ending[-1:] if not _AFTERMATH.search(line)]
        return "\n".join(line[:_LONGEST_QUOTE] for line in dict.fromkeys([*self._errors, *ending]))


class BuildEnvironment:
    """A temporary virtual environment, which may also see the packages of others."""

    def __init__(self, directory: Path, python: Path, pip: Path, log: BuildLog) -> None:
        """Make it in `directory` with the interpreter `python`. Raises `CalledProcessError`."""
        self.directory, self.log = directory, log
        self.python = THIS_SYSTEM.python_in(directory)
        self.scripts = [self.python.parent]
        """The directories of its programs, and of those of the environments that it sees."""
        self.variables: Mapping[str, str] = {}
        """The variables to set on top of this process's."""
        self.run([str(python), "-I", "-m", "venv", "--without-pip", str(directory)])
        self.sites = [next(directory.glob("**/site-packages"))]
        self._own_pip = pip

    @cached_property
    def _pip(self) -> Path:
        # pip puts its own parent directory on the path, and would take all that is there for installed.
        return _linked_into(self.directory / "pip-alone", self._own_pip) if self._own_pip.is_dir() else self._own_pip

    def see(self, sites: Sequence[Path], scripts: Sequence[Path]) -> None:
        """Put another environment's packages and programs behind this one's own."""
        self.sites += sites
        self.scripts += scripts
        lines = [f"import site; site.addsitedir({str(site)!a})\n" for site in self.sites[1:]]
        (self.sites[0] / "other-environments.pth").write_text("".join(lines))

    def install(self, arguments: Sequence[str], pip_variables: Mapping[str, str], constraints: Sequence[str]) -> None:
        """Run `pip install`. The constraints also hold for whatever pip has to build. Raises `CalledProcessError`."""
        variables = {name: expand(value) for name, value in pip_variables.items()} | _FOR_PIP
        if constraints:
            file = self.directory / "constraints.txt"
            file.write_text("".join(f"{expand(line)}\n" for line in constraints))
            file.chmod(0o600)
            for name in ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"):
                # What this installs are build requirements, so the user's constraints of both kinds apply.
                users = [os.environ.get("PIP_CONSTRAINT", ""), os.environ.get("PIP_BUILD_CONSTRAINT", "")]
                variables[name] = " ".join([*users, file.as_uri()]).strip()
        options = ["--no-compile", "--no-cache-dir", "--no-input", "--disable-pip-version-check"]
        # One process, unlike with `pip --python`, so that stopping it leaves nothing running.
        self.run([str(self.python), "-I", str(self._pip), "install", *options, *arguments], None, variables)

    def run(self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        """Run a command, with its output in the log. Raises `CalledProcessError`.

        The parameters have the names that `build` calls a runner with.
        """
        logger.debug("running %s", cmd)  # not the variables: pip's may hold credentials
        with subprocess.Popen(
            cmd,
            cwd=cwd or self.directory.parent,
            env=self._environ() | dict(extra_environ or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                self.log.record(process.stdout or ())
            except BaseException:
                process.terminate()
                raise
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, cmd)

    def last_line_of(self, command: Sequence[str]) -> str | None:
        """Run a command, and return the last line that it prints. Return None if it is not there, or fails."""
        with contextlib.suppress(FileNotFoundError, subprocess.CalledProcessError):
            self.run(command)
            return self.log.tail.rpartition("\n")[2]
        return None

    def _environ(self) -> dict[str, str]:
        # A fixed date makes a pure wheel the same bytes each time, and so the wheelhouse's lock too.
        environ = {"SOURCE_DATE_EPOCH": "315532800", **os.environ, **self.variables}
        environ.pop("PYTHONPATH", None)  # as pip does, or the build would not be isolated
        environ[hook.OFF] = "1"  # a setup.py imports torch, and may well build for a GPU that is not this machine's
        path = os.pathsep.join([*map(str, self.scripts), environ.get("PATH", os.defpath)])
        return environ | {"PATH": path, "VIRTUAL_ENV": str(self.directory), "PYTHONUNBUFFERED": "1"}


def _linked_into(directory: Path, package: Path) -> Path:
    directory.mkdir()
    THIS_SYSTEM.link_directory(directory / package.name, package)
    return directory / package.name


def last_lines(output: str) -> str:
    """Return the end of a command's output, without secrets, for an error message."""
    lines = [line for line in output.splitlines() if line.strip()]
    return without_secrets("\n".join(lines[-_LINES_TO_QUOTE:]))
