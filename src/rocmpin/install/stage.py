"""Have pip unpack the wheels into a copy of the environment's layout, leaving the environment alone."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.host.installed import PROVENANCE_FILE, Installed, provenance_of, read_installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.pipconfig import without_pip_settings
from rocmpin.install.contents import Contents
from rocmpin.model import MAIN_INDEX, Distribution, Waivers
from rocmpin.wheels import record_hash

_MOST_PIPS = 4
_WORTH_A_PROCESS = 20 * 1024 * 1024
_OPTIONS = ("--ignore-installed", "--no-deps", "--no-index", "--no-cache-dir", "--no-warn-script-location", "--quiet")


class Stage:
    def __init__(self, root: Path, interpreter: Interpreter) -> None:
        self.root, self.interpreter = root, interpreter
        self.prefix = self._staged(interpreter.prefix)

    def _staged(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def fill(self, pip: Sequence[str], wheels: Sequence[Contents], *, bytecode: bool) -> None:
        """Several pips share the work: one uses a single core, and most of that for bytecode."""
        self.prefix.mkdir(parents=True)
        if (self.interpreter.prefix / "lib64").is_symlink():
            (self.prefix / "lib").mkdir()
            (self.prefix / "lib64").symlink_to("lib")
        command = [*pip, "install", "--root", str(self.root), *_OPTIONS, "--compile" if bytecode else "--no-compile"]
        running: list[tuple[subprocess.Popen[bytes], Path]] = []
        try:
            for number, group in enumerate(_share_out(wheels, bytecode)):
                log = self.root.with_name(f"pip-{number}.log")
                with open(log, "wb") as stream:
                    arguments = [*command, *(str(wheel.path) for wheel in group)]
                    env = without_pip_settings() | {"PIP_ROOT_USER_ACTION": "ignore"}
                    running.append(
                        (
                            subprocess.Popen(
                                arguments, env=env, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
                            ),
                            log,
                        )
                    )
            for process, log in running:
                if process.wait():
                    lines = log.read_text(errors="replace").strip().splitlines()
                    said = next(
                        (line for line in reversed(lines) if "rror" in line or "RROR" in line), "".join(lines[-1:])
                    )
                    raise InstallError(
                        f"pip failed with status {process.returncode}: {said}", hint="nothing was changed"
                    )
        finally:
            for process, _ in running:
                process.kill()
                process.wait()
        self._check_inside()

    def _check_inside(self) -> None:
        folder = self.prefix
        while folder != self.root:
            if strays := [path for path in folder.parent.iterdir() if path != folder]:
                raise InstallError(f"a wheel would write outside the environment: /{strays[0].relative_to(self.root)}")
            folder = folder.parent

    def distributions(self) -> list[Installed]:
        return read_installed(map(self._staged, self.interpreter.sites))

    def record_sources(self, dists: Mapping[str, Distribution], waivers: Mapping[str, Waivers]) -> None:
        """Replace pip's note that the file came from the cache with where it really came from."""
        for staged in self.distributions():
            if dist := dists.get(staged.dist.name):
                direct = dist.url and dist.index != MAIN_INDEX
                direct_url = {"url": dist.url, "archive_info": {"hashes": {"sha256": dist.sha256}}}
                files = {
                    PROVENANCE_FILE: provenance_of(dist, waivers.get(dist.name, Waivers())),
                    "direct_url.json": json.dumps(direct_url).encode() if direct else None,
                    "REQUESTED": b"" if dist.requested else None,
                    "INSTALLER": b"rocmpin\n",
                }
                _rewrite(staged.info, files)


def _share_out(wheels: Sequence[Contents], bytecode: bool) -> list[list[Contents]]:
    efforts = {wheel.path: wheel.effort(bytecode=bytecode) for wheel in wheels}
    owners = Counter(name for wheel in wheels for name in wheel.checksums)
    count = min(_MOST_PIPS, len(os.sched_getaffinity(0)), 1 + sum(efforts.values()) // _WORTH_A_PROCESS)
    # Wheels that have a file in common go to one pip, so that no two race for it.
    groups: list[list[Contents]] = [[] for _ in range(count)]
    groups[0] = [wheel for wheel in wheels if any(owners[name] > 1 for name in wheel.checksums)]
    placed = {wheel.path for wheel in groups[0]}
    for wheel in sorted(wheels, key=lambda wheel: -efforts[wheel.path]):
        if wheel.path not in placed:
            min(groups, key=lambda group: sum(efforts[member.path] for member in group)).append(wheel)
    return [group for group in groups if group]


def _rewrite(info: Path, files: Mapping[str, bytes | None]) -> None:
    """Write or remove files of a .dist-info folder, keeping its RECORD true."""
    with open(info / "RECORD", newline="", encoding="utf-8") as stream:
        rows = [row for row in csv.reader(stream) if row and row[0].removeprefix(f"{info.name}/") not in files]
    for name, data in files.items():
        (info / name).unlink(missing_ok=True)
        if data is not None:
            (info / name).write_bytes(data)
            rows.append([f"{info.name}/{name}", record_hash(hashlib.sha256(data).hexdigest()), str(len(data))])
    with open(info / "RECORD", "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(sorted(rows))
