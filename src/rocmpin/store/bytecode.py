"""A wheel's bytecode: compiled once for each Python, and from then on linked like its other files."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from rocmpin.errors import InstallError
from rocmpin.files import sha256_of
from rocmpin.store.entry import Entry, Placement
from rocmpin.store.linker import Linker, make_directories_for, usable_cores
from rocmpin.wheels import record_hash

logger = logging.getLogger(__name__)


class Bytecode:
    def __init__(self, entry: Entry, tag: str, sources: Sequence[Placement]) -> None:
        """`tag` is as in `cpython-311`. The entry has the bytecode of `a/b.py` as `a/b.pyc`."""
        self.entry = entry
        self._failures: list[str] = entry.facts.setdefault("failures", [])
        """Those whose source this Python cannot compile, which are not tried again."""
        self._sources = {f"{source.name}c": source.destination for source in sources}
        self._wanted = [Placement(name, _compiled_path(path, tag)) for name, path in self._sources.items()]
        self._lacking: list[Placement] = []

    @property
    def files(self) -> list[Placement]:
        failures = set(self._failures)
        return [file for file in self._wanted if file.name not in failures]

    def hand_out(self, linker: Linker) -> list[Source]:
        """Link what the store has. Returns what is left to compile."""
        files = self.files
        make_directories_for(file.destination for file in files)
        self._lacking = self.entry.hand_out(files, linker)
        sources = []
        for name, compiled, _ in self._lacking:
            Path(compiled).unlink(missing_ok=True)  # a damaged one may have been linked before that showed
            sources.append(
                Source(self._sources[name], compiled, name.removesuffix("c"), os.path.getsize(self._sources[name]))
            )
        return sources

    def take_in(self, linker: Linker) -> None:
        """Keep what has been compiled since `hand_out`."""
        compiled = [file for file in self._lacking if os.path.exists(file.destination)]
        digests = {file.name: record_hash(sha256_of(Path(file.destination))) for file in compiled}
        self._failures += [file.name for file in self._lacking if file.name not in digests]
        self.entry.take_in(compiled, digests, linker)


def _compiled_path(source: str, tag: str) -> str:
    directory, _, filename = source.rpartition("/")
    return f"{directory}/__pycache__/{filename.removesuffix('.py')}.{tag}.pyc"


# Have the environment's own Python compile sources, in several processes.


_WORTH_A_PROCESS = 200_000  # bytes of source
# Runs on Python 3.8 and later. Bytecode that is checked by its source's hash, and not by its date, is valid beside any
# copy of that source. Python corrects the file name in it on import. As with pip, a source may fail to compile.
_PROGRAM = """
import gc, json, os, py_compile, sys
gc.disable()
parent = os.getppid()
for source, compiled, name, _ in json.load(sys.stdin):
    if os.getppid() != parent:
        sys.exit("the install was killed")
    try:
        py_compile.compile(source, compiled, name, True, 0, py_compile.PycInvalidationMode.CHECKED_HASH)
    except py_compile.PyCompileError:
        pass
"""


class Source(NamedTuple):
    path: str
    compiled: str
    """Where its bytecode goes."""
    name: str
    size: int


def compile_sources(python: Path, sources: Sequence[Source]) -> None:
    count = min(usable_cores(), len(sources), 1 + sum(source.size for source in sources) // _WORTH_A_PROCESS)
    # Dealt out in order of size, the shares come out about equal.
    by_size = sorted(sources, key=lambda source: -source.size)
    with contextlib.ExitStack() as stack:
        running = [_start(python, by_size[number::count], stack) for number in range(count)]
        for process, log in running:
            if status := process.wait():
                log.seek(0)
                cause = log.read().decode(errors="replace").strip().rpartition("\n")[2] or f"status {status}"
                hint = "nothing was changed; --no-compile installs without it"
                raise InstallError(f"{python} could not write bytecode: {cause}", hint=hint)


def _start(
    python: Path, sources: Sequence[Source], stack: contextlib.ExitStack
) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    """It reads and writes files, as a pipe that nobody attends to would fill up. The stack ends it."""
    logger.debug("running %s to compile %d files", python, len(sources))
    jobs, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
    jobs.write(json.dumps(sources).encode())
    jobs.seek(0)
    command = [str(python), "-I", "-S", "-W", "ignore", "-c", _PROGRAM]
    process = stack.enter_context(subprocess.Popen(command, stdin=jobs, stdout=log, stderr=log))
    stack.callback(process.kill)
    return process, log
