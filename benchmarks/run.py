"""Time rocmpin beside pip and uv, and measure its memory. docs/evidence.md has the method and the figures."""

from __future__ import annotations

import argparse
import compileall
import hashlib
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import rocmpin

SCRIPTS = Path(sysconfig.get_path("scripts"))
ROCMPIN, UV, PIP = [str(SCRIPTS / "rocmpin")], [str(SCRIPTS / "uv")], [sys.executable, "-m", "pip"]
PINS = [f"{name}==0.4.35" for name in ("jax", "jaxlib", "jax-rocm60-plugin", "jax-rocm60-pjrt")]
RECORDINGS = Path(tempfile.gettempdir(), "rocmpin-benchmark")
WORKLOADS = {"JAX": [], "JAX, flax, optax": ["flax", "optax"]}


def compile_everything() -> None:
    """A checkout may have no bytecode, nor may the libraries that uv has put beside it. After pip, all have."""
    for directory in (Path(rocmpin.__file__).parent, sysconfig.get_path("purelib")):
        compileall.compile_dir(directory, quiet=2)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: Sequence[object], env: Mapping[str, str]) -> tuple[float, float]:
    """Seconds on the wall, and peak megabytes."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), env=env, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return seconds, usage.ru_maxrss / 1000


def in_turn(
    commands: Mapping[str, Sequence[object]], env: Mapping[str, str], runs: int, before: Callable[[str], None]
) -> dict[str, tuple[float, float]]:
    """Medians. The tools alternate, so that a busy moment falls on all of them."""
    samples: dict[str, list[tuple[float, float]]] = {tool: [] for tool in commands}
    for _ in range(runs):
        for tool, command in commands.items():
            before(tool)
            samples[tool].append(measure(command, env))
    return {
        tool: (statistics.median(s for s, _ in taken), max(mb for _, mb in taken)) for tool, taken in samples.items()
    }


@contextmanager
def replica(options: argparse.Namespace, scratch: Path, megabytes_per_second: float = 0) -> Iterator[dict[str, str]]:
    """Yields the variables that point all three tools at it. A bandwidth of 0 means no limit."""
    options.store.mkdir(parents=True, exist_ok=True)
    kind = "ranges" if options.ranges_only else "metadata"
    command = [sys.executable, Path(__file__).with_name("replica.py"), options.store, options.round_trip / 1000, kind]
    command.append(megabytes_per_second * 1e6)
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as server:
        index = f"{server.stdout.readline().strip()}/simple"
        env = {
            k: v
            for k, v in os.environ.items()
            if not re.match(r"PIP_|UV_|ROCMPIN_|SSL_|VIRTUAL_ENV|.*_(CA_BUNDLE|PROXY)", k)
        }
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "UV_NO_CONFIG": "1"}
        env |= {"PIP_INDEX_URL": index, "UV_DEFAULT_INDEX": index, "SSL_CERT_FILE": str(options.store / "ca.pem")}
        env |= {f"{tool.upper()}_CACHE_DIR": str(scratch / f"{tool}-cache") for tool in ("rocmpin", "pip", "uv")}
        try:
            yield env
        finally:
            server.terminate()


def peers(options: argparse.Namespace, scratch: Path) -> None:
    def cold(tool: str) -> None:
        shutil.rmtree(scratch / f"{tool}-cache", ignore_errors=True)

    print(
        "| workload | case | rocmpin | pip | uv | pip / rocmpin | rocmpin / uv | rocmpin's peak |\n" + "|---" * 8 + "|"
    )
    with replica(options, scratch) as env:
        for workload, more in WORKLOADS.items():
            (scratch / "in.txt").write_text("\n".join([*PINS, *more]))
            ours, theirs = ["jax", *more, "--rocm", "6.0"], ["--only-binary", ":all:", "-r", scratch / "in.txt"]
            lock = {
                "rocmpin": [*ROCMPIN, "lock", *ours],
                "pip": [*PIP, "lock", "-o", "-", *theirs],
                "uv": [*UV, "pip", "compile", "--python", sys.executable, "--generate-hashes", *theirs[:2], theirs[3]],
            }
            for case, before in {"lock, cold": cold, "lock, warm": lambda tool: None}.items():
                if "cold" in case:
                    in_turn(lock, env, 1, before)  # lets the replica record what it lacks
                taken = in_turn(lock, env, options.runs, before)
                (own, peak), (pip, _), (uv, _) = taken.values()
                cells = [
                    f"{own:.2f} s",
                    f"{pip:.2f} s",
                    f"{uv:.3f} s",
                    f"{pip / own:.1f}",
                    f"{own / uv:.1f}",
                    f"{peak:.0f} MB",
                ]
                print(f"| {workload} | {case} | {' | '.join(cells)} |", flush=True)


def synthetic_pylock() -> str:
    """About 1.3 MB, shaped like a universal lock: a few hundred packages with many wheels each."""
    tags = [
        f"cp3{m}-cp3{m}-{os}_{cpu}"
        for m in range(11, 14)
        for os in ("manylinux_2_28", "musllinux_1_2")
        for cpu in ("x86_64", "aarch64", "s390x")
    ]
    packages = {f"package{number}": "1.0" for number in range(320)} | {
        "torch": "2.7.1+rocm6.3",
        "pytorch-triton-rocm": "3.3.1",
    }
    text = 'lock-version = "1.0"\ncreated-by = "benchmark"\n'
    for name, version in packages.items():
        text += f'\n[[packages]]\nname = "{name}"\nversion = "{version}"\n'
        text += "marker = \"sys_platform == 'linux'\"\nwheels = [\n"
        for tag in tags:
            text += f'    {{ url = "https://files.example/{name.replace("-", "_")}-{version}-{tag}.whl", '
            text += f'upload-time = 2025-01-01T00:00:00Z, size = 1000, hashes = {{ sha256 = "{"0" * 64}" }} }},\n'
        text += "]\n"
    return text


def audit(options: argparse.Namespace, scratch: Path) -> None:
    text = options.pylock.read_text() if options.pylock else synthetic_pylock()
    packages = text[text.index("[[packages]]") :]
    copies = (re.sub(r'(?m)^name = "', f'name = "copy{number}-', packages) for number in range(9))
    print("| pylock | audit | Python and tomli | ratio | audit's peak |\n" + "|---" * 5 + "|")
    for content in (text, "\n".join([text, *copies])):
        path = scratch / "pylock.toml"
        path.write_text(content)
        commands = {
            "audit": [*ROCMPIN, "audit", path, "--rocm", "6.3", "--python-version", "3.12"],
            "parse": [sys.executable, "-c", "import sys, tomli; tomli.load(open(sys.argv[1], 'rb'))", path],
        }
        (own, peak), (floor, _) = in_turn(commands, os.environ, options.runs * 3, lambda tool: None).values()
        print(
            f"| {len(content) / 1e6:.1f} MB | {own:.3f} s | {floor:.3f} s | {own / floor:.1f} | {peak:.0f} MB |",
            flush=True,
        )


def repository(options: argparse.Namespace, scratch: Path) -> None:
    """An audit of a few files for ROCm, alone, among 10,000 others and beside 2,000 modules; and reading them all."""
    index = "--index-url https://download.pytorch.org/whl/rocm6.2"
    for_rocm = {
        ".gitignore": "".join(f"*.made{number}\n" for number in range(100)),
        "Dockerfile": f"FROM rocm/dev-ubuntu-22.04:6.2\nRUN pip install torch==2.5.1 {index}\n",
        "README.md": f"```\npip install torch {index}\n```\n",
        "requirements-rocm.txt": f"{index}\ntorch==2.5.1\n",
    }
    suffixes = [".py"] * 5 + [".md", ".md", ".sh", ".yml", ".json"]
    others = {f"p{n // 500}/q{n // 10}/f{n}{suffixes[n % 10]}": "pip install a\n" * 300 for n in range(10_000)}
    function = "def step(x):\n    import json\n    return torch.relu(x) + len(json.dumps([1, 2, 3]))\n\n\n"
    imports = "import os\nimport torch\nfrom demo import part\n"
    code = {f"demo/p{n // 20}/m{n}.py": f"{imports}import absent{n % 5}\n{function * 60}" for n in range(2_000)}
    repositories = {"few": for_rocm, "many": for_rocm | others, "2,000 Python": for_rocm | code}
    for directory, files in repositories.items():
        for name, text in files.items():
            (scratch / directory / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / directory / name).write_text(text)
    read_all = "import os, sys; [len(open(f'{d}/{n}').read()) for d, _, names in os.walk(sys.argv[1]) for n in names]"
    commands = {
        f"{tool}, {directory} files": [*command, scratch / directory]
        for tool, command in {"audit": [*ROCMPIN, "audit"], "reading": [sys.executable, "-c", read_all]}.items()
        for directory in repositories
    }
    print("| command | time |\n|---|---|")
    for name, (seconds, _) in in_turn(commands, os.environ, options.runs * 3, lambda tool: None).items():
        print(f"| {name} | {seconds:.3f} s |")


def memory(options: argparse.Namespace, scratch: Path) -> None:
    options.store = scratch / "store"
    print("| wheel | download | peak |\n|---|---|---|")
    with replica(options, scratch) as env:
        for megabytes in (40, 4000):
            path = options.store / f"big{megabytes}-1-py3-none-any.whl"
            with zipfile.ZipFile(path, "w") as archive:
                with archive.open("blob", "w", force_zip64=True) as blob:
                    for _ in range(megabytes):
                        blob.write(bytes(10**6))
                archive.writestr(f"big{megabytes}-1.dist-info/METADATA", f"Name: big{megabytes}\nVersion: 1\n")
            hasher = hashlib.sha256()
            with open(path, "rb") as stream:
                while block := stream.read(1 << 20):
                    hasher.update(block)
            file = {"filename": path.name, "url": "", "hashes": {"sha256": hasher.hexdigest()}}
            (options.store / f"big{megabytes}.json").write_text(json.dumps({"files": [file]}))
            seconds, peak = measure([*ROCMPIN, "download", f"big{megabytes}", "-d", scratch / "wheels"], env)
            print(f"| {megabytes} MB | {seconds:.1f} s | {peak:.0f} MB |", flush=True)


def main() -> None:
    suites = {"peers": peers, "audit": audit, "repository": repository, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--round-trip", type=float, default=40, metavar="MS")
    parser.add_argument("--store", type=Path, default=RECORDINGS, help="the replica's files")
    parser.add_argument("--ranges-only", action="store_true", help="serve no metadata files, as many mirrors do not")
    parser.add_argument("--pylock", type=Path, help="for the audit, a lock for ROCm 6.3 and Python 3.12")
    options = parser.parse_args()
    compile_everything()
    with tempfile.TemporaryDirectory() as scratch:
        suites[options.suite](options, Path(scratch))


if __name__ == "__main__":
    main()
