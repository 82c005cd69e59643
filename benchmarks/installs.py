"""Time installs beside pip and uv, with their memory and disk. docs/evidence.md has the method and the figures."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import random
import shutil
import statistics
import sys
import sysconfig
import tempfile
import venv
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from run import PINS, PIP, RECORDINGS, ROCMPIN, UV, children_cpu, compile_everything, measure, replica

from rocmpin.files import sha256_of
from rocmpin.wheels import record_hash

CASES = ("cold", "second environment", "nothing to do")
TOOLS = ("rocmpin", "rocmpin-hardlink", "pip", "uv")
SHAPED = "torchshaped"
HUGE_FILES_MB = (1400, 900, 600, 400, 300, 200, 100)
SMALL_FILES = 10_000


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    disk_mb: float
    """What the step added to the tool's cache and environments together."""


class Tool(NamedTuple):
    name: str
    program: Sequence[object]
    arguments: Sequence[object]
    """Those after `--python`, which pip takes only before its command."""

    def one_round(self, env: Mapping[str, str], scratch: Path) -> Iterator[Sample]:
        """A sample for each of the cases. The venvs are made beforehand, as pip and uv need them."""
        cache, first, second = directories = [scratch / f"{self.name}-{part}" for part in ("cache", "first", "second")]
        env = {**env, "ROCMPIN_CACHE_DIR": str(cache)}  # each link mode has its own
        try:
            for prefix in (first, second):
                venv.create(prefix, symlinks=True)
            for prefix in (first, second, second):
                os.sync()  # or this step pays for writing out the last one's files
                disk, cpu = disk_used(directories), children_cpu()
                seconds, peak = measure([*self.program, "--python", prefix / "bin/python", *self.arguments], env)
                yield Sample(seconds, children_cpu() - cpu, peak, (disk_used(directories) - disk) / 1e6)
        finally:
            for directory in directories:
                shutil.rmtree(directory, ignore_errors=True)


def disk_used(directories: Sequence[Path]) -> int:
    """As `du` counts it: a file with several links once."""
    found = (path.lstat() for directory in directories for path in directory.rglob("*"))
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())


def tools(ours: Sequence[str], theirs: Sequence[str], options: argparse.Namespace) -> list[Tool]:
    plain, compiled = ([], ["--compile-bytecode"]) if options.bytecode else (["--no-compile"], [])
    wanted = ["--only-binary", ":all:", *theirs]
    known = [
        Tool("rocmpin", [*ROCMPIN, "install"], [*ours, *plain]),
        Tool("rocmpin-hardlink", [*ROCMPIN, "install"], [*ours, *plain, "--link-mode", "hardlink"]),
        Tool("pip", PIP, ["install", *wanted, *plain]),
        Tool("uv", [*UV, "pip", "install"], [*wanted, *compiled]),
    ]
    return [tool for tool in known if tool.name in options.tools]


def compare(contenders: Sequence[Tool], env: Mapping[str, str], scratch: Path, runs: int) -> None:
    """Medians. The tools alternate, so that a busy moment falls on all of them."""
    rounds: dict[str, list[list[Sample]]] = {tool.name: [] for tool in contenders}
    for _ in range(runs):
        for tool in contenders:
            rounds[tool.name].append(list(tool.one_round(env, scratch)))
    print("| case | tool | time | CPU | peak memory | disk added |\n" + "|---" * 6 + "|")
    for number, case in enumerate(CASES):
        for name, taken in rounds.items():
            seconds, cpu, peak, disk = map(statistics.median, zip(*(samples[number] for samples in taken), strict=True))
            print(f"| {case} | {name} | {seconds:.2f} s | {cpu:.2f} s | {peak:.0f} MB | {disk:.0f} MB |", flush=True)


def jax(options: argparse.Namespace, scratch: Path) -> None:
    contenders = tools(["jax", "--rocm", "6.0"], PINS, options)
    with replica(options, scratch, options.bandwidth) as env:
        for tool in contenders:
            list(tool.one_round(env, scratch))  # lets the replica record what it lacks
        compare(contenders, env, scratch, options.runs or 3)


def torch_shaped(options: argparse.Namespace, scratch: Path) -> None:
    options.store = scratch / "store"
    options.store.mkdir()
    path = options.store / f"{SHAPED}-1-py3-none-any.whl"
    write_torch_shaped(path)
    file = {"filename": path.name, "url": "", "hashes": {"sha256": sha256_of(path)}, "size": path.stat().st_size}
    page = {"meta": {"api-version": "1.0"}, "name": SHAPED, "files": [file]}
    (options.store / f"{SHAPED}.json").write_text(json.dumps(page))
    print(f"The wheel has {path.stat().st_size / 1e6:.0f} MB.")
    with replica(options, scratch, options.bandwidth) as env:
        compare(tools([SHAPED], [SHAPED], options), env, scratch, options.runs or 1)


def write_torch_shaped(path: Path) -> None:
    """4 GB in 10,000 files. The huge ones repeat this Python's machine code, and the rest are cut from its library."""
    from isal import isal_zlib

    zipfile.zlib = isal_zlib  # with zlib itself, packing it would take minutes
    library = Path(sysconfig.get_path("stdlib"))
    code = b"".join(file.read_bytes() for file in sorted(library.glob("lib-dynload/*.so")))
    code = code or Path(sys.executable).read_bytes()
    modules = [file.read_bytes() for file in sorted(library.glob("*.py")) if file.stat().st_size < 30_000]
    info, choose = f"{SHAPED}-1.dist-info", random.Random(0).choice
    files = {f"{SHAPED}/lib/lib{size}.so": [code] * (size * 10**6 // len(code)) for size in HUGE_FILES_MB}
    for number in range(SMALL_FILES):  # as in torch, most are headers
        files[f"{SHAPED}/d{number // 25}/f{number}.{'h' if number % 5 else 'py'}"] = [choose(modules)]
    files[f"{info}/METADATA"] = [f"Metadata-Version: 2.1\nName: {SHAPED}\nVersion: 1\n".encode()]
    files[f"{info}/WHEEL"] = [b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"]
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=2) as archive:
        for name, blocks in files.items():
            hasher = hashlib.sha256()
            with archive.open(name, "w") as member:
                for block in blocks:
                    member.write(block)
                    hasher.update(block)
            record += f"{name},{record_hash(hasher.hexdigest())},{sum(map(len, blocks))}\n"
        archive.writestr(f"{info}/RECORD", record)


def main() -> None:
    suites = {"jax": jax, "torch-shaped": torch_shaped}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--runs", type=int, help="default: 3 for jax, 1 for torch-shaped")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--bytecode", action="store_true", help="have all of them compile bytecode")
    parser.add_argument("--round-trip", type=float, default=40, metavar="MS")
    parser.add_argument("--bandwidth", type=float, default=0, metavar="MB/S", help="default: no limit")
    parser.add_argument("--store", type=Path, default=RECORDINGS, help="the replica's files")
    parser.set_defaults(ranges_only=False)
    options = parser.parse_args()
    compile_everything()
    with tempfile.TemporaryDirectory() as scratch:
        suites[options.suite](options, Path(scratch))


if __name__ == "__main__":
    main()
