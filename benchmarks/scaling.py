"""Time a warm lock beside uv and pip as the request grows tenfold, and on boto3's long walk back through its releases.

Run it as `python benchmarks/scaling.py [SHAPE...]`. The first run of `boto3` also records from pip's default index.
pip is timed only with `--tools rocmpin uv pip`, as it is slow at these sizes and overflows its stack on the long chain.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

import httpx
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from run import PIP, ROCMPIN, UV, compile_everything, in_turn, replica

from rocmpin.network.cache import Cache
from rocmpin.network.pipconfig import default_index

BOTO3 = ["boto3", "botocore", "urllib3<1.25"]
OLDEST_BOTO = Version("1.14")
"""A little older than the answer. The replica fetches a wheel that has no stand-in whole, if a tool asks for it."""


class Wheel(NamedTuple):
    name: str
    version: int
    requires: Sequence[str] = ()
    build: int = 0

    @property
    def filename(self) -> str:
        return f"{self.name}-{self.version}-{self.build}-py3-none-any.whl"

    @property
    def metadata(self) -> str:
        requires = "".join(f"Requires-Dist: {text}\n" for text in self.requires)
        return f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n{requires}"


# Each shape gives the wheels for a size. The request is always for `top`.


def chain(size: int) -> Iterator[Wheel]:
    yield Wheel("top", 1, ["p0"])
    for number in range(size):
        yield Wheel(f"p{number}", 1, [f"p{number + 1}>=1"] if number + 1 < size else [])


def fan(size: int) -> Iterator[Wheel]:
    """All of them need one more package, as so many need numpy."""
    yield Wheel("top", 1, [f"p{number}" for number in range(size)])
    yield from (Wheel(f"p{number}", 1, [f"base>={number % 5}"]) for number in range(size))
    yield from (Wheel("base", version) for version in range(10))


def late_conflict(size: int) -> Iterator[Wheel]:
    """A chain whose last link makes the search step back."""
    yield from chain(size)
    yield Wheel(f"p{size - 1}", 2, ["broken"])
    yield Wheel("broken", 1, ["top>1"])


def backtracking(size: int) -> Iterator[Wheel]:
    """Each release but the oldest fails, and only two packages further down."""
    for version in range(1, size + 1):
        yield Wheel("top", version, [f"middle=={version}"])
        yield Wheel("middle", version, [f"bottom>={version}"])
    yield Wheel("bottom", 1)


def ranges(size: int) -> Iterator[Wheel]:
    """As boto3, but worse: each release allows all later ones of another package, and all of those fail."""
    yield Wheel("top", 1, ["client", "http<2"])
    yield from (Wheel("http", version) for version in (1, 2))
    for version in range(1, size + 1):
        yield Wheel("client", version, [f"core>={version}"])
        yield Wheel("core", version, ["http>=2"] if version > 1 else [])


def many_files(size: int) -> Iterator[Wheel]:
    return (Wheel("top", version, build=build) for version in range(20) for build in range(size))


def crowd(size: int) -> Iterator[Wheel]:
    """Ten releases of each package, all in one place."""
    yield Wheel("top", 1, [f"p{number}" for number in range(size // 10)])
    yield from (Wheel(f"p{number // 10}", number % 10) for number in range(size))


class Shape(NamedTuple):
    wheels: Callable[[int], Iterator[Wheel]]
    size: int
    """The smaller of the two."""
    unit: str
    served_as: str = "index"


SHAPES = {
    "chain": Shape(chain, 120, "packages"),
    "fan": Shape(fan, 120, "packages"),
    "late-conflict": Shape(late_conflict, 120, "packages"),
    "backtracking": Shape(backtracking, 100, "versions"),
    "ranges": Shape(ranges, 100, "versions"),
    "files": Shape(many_files, 50, "files a version"),
    "directory": Shape(crowd, 1000, "files", "directory"),
    "listing": Shape(crowd, 1000, "files", "listing"),
}


def write_wheel(path: Path, metadata: str | bytes) -> str:
    """One that holds only its metadata. Returns its hash."""
    name, version, *_ = path.name.split("-")
    files = {"METADATA": metadata, "WHEEL": f"Wheel-Version: 1.0\nGenerator: {path.name}\n", "RECORD": ""}
    with zipfile.ZipFile(path, "w") as archive:
        for file, content in files.items():
            archive.writestr(f"{name}-{version}.dist-info/{file}", content)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def publish(shape: Shape, size: int, store: Path, index: str) -> list[str]:
    """Put the wheels where the replica serves them from. Returns the options that lead a tool to them."""
    hashes = {wheel.filename: write_wheel(store / wheel.filename, wheel.metadata) for wheel in shape.wheels(size)}
    if shape.served_as == "directory":
        return ["--no-index", "--find-links", str(store)]
    if shape.served_as == "listing":
        link = '<a href="{0}#sha256={1}" data-core-metadata="true">{0}</a>\n'
        (store / "all.html").write_text("".join(link.format(*file) for file in hashes.items()))
        return ["--no-index", "--find-links", urljoin(index, "/files/all.html")]
    pages: dict[str, list[object]] = {}
    for filename, sha256 in hashes.items():
        file = {"filename": filename, "url": "", "hashes": {"sha256": sha256}}
        pages.setdefault(filename.partition("-")[0], []).append(file)
    for project, files in pages.items():
        (store / f"{project}.json").write_text(json.dumps({"meta": {"api-version": "1.0"}, "files": files}))
    return []


def record_metadata(project: str, store: Path) -> None:
    """The replica reads metadata out of whole wheels, and botocore's come to many gigabytes. These stand in."""
    page = store / f"{project}.json"
    if page.exists():
        return
    url = f"{default_index(Cache()).url}/{project}/"
    with httpx.Client(follow_redirects=True, timeout=60) as client, ThreadPoolExecutor(8) as pool:
        response = client.get(url, headers={"Accept": "application/vnd.pypi.simple.v1+json"}).raise_for_status()

        def record(file: Mapping[str, str]) -> None:
            path = store / file["filename"]
            if path.suffix == ".whl" and parse_wheel_filename(path.name)[1] >= OLDEST_BOTO and not path.exists():
                metadata = client.get(f"{urljoin(url, file['url'])}.metadata")
                if metadata.status_code != httpx.codes.NOT_FOUND:
                    write_wheel(path, metadata.raise_for_status().content)

        list(pool.map(record, response.json()["files"]))
    page.write_bytes(response.content)


def warm_locks(
    options: argparse.Namespace, env: Mapping[str, str], scratch: Path, lines: Sequence[str], sources: Sequence[str]
) -> dict[str, float]:
    """Each tool's seconds."""
    request = scratch / "in.txt"
    request.write_text("\n".join(lines))
    wheels_only = ["--only-binary", ":all:"]
    commands = {
        "rocmpin": [*ROCMPIN, "lock", *sources, "-r", request],
        "uv": [*UV, "pip", "compile", "--python", sys.executable, "--generate-hashes", *wheels_only, *sources, request],
        "pip": [*PIP, "lock", "-o", "-", *wheels_only, *sources, "-r", request],
    }
    timed = partial(in_turn, {tool: commands[tool] for tool in options.tools}, env, before=lambda tool: None)
    timed(runs=1)  # fills the caches
    return {tool: seconds for tool, (seconds, _) in timed(runs=options.runs).items()}


def time_shape(options: argparse.Namespace, shape: Shape, size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        serving = argparse.Namespace(store=scratch / "store", round_trip=0, ranges_only=False)
        with replica(serving, scratch) as env:
            sources = publish(shape, size, serving.store, env["PIP_INDEX_URL"])
            return warm_locks(options, env, scratch, ["top"], sources)


def time_boto3(options: argparse.Namespace) -> dict[str, float]:
    serving = argparse.Namespace(store=options.store, round_trip=0, ranges_only=False)
    with tempfile.TemporaryDirectory() as directory, replica(serving, Path(directory)) as env:
        for project in ("boto3", "botocore"):
            record_metadata(project, options.store)
        return warm_locks(options, env, Path(directory), BOTO3, [])


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    cases = [*SHAPES, "boto3"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, metavar="SHAPE", help=", ".join(cases))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tools", nargs="+", choices=("rocmpin", "uv", "pip"), default=("rocmpin", "uv"))
    parser.add_argument(
        "--store", type=Path, default=Path(tempfile.gettempdir(), "rocmpin-scaling"), help="what is recorded for boto3"
    )
    options = parser.parse_args()
    if unknown := set(options.cases).difference(cases):
        parser.error(f"no such shape: {', '.join(sorted(unknown))}")
    compile_everything()
    print_row("case", "size", *options.tools)
    print("|---" * (2 + len(options.tools)) + "|")
    for name, shape in SHAPES.items():
        if name in options.cases:
            small, big = time_shape(options, shape, shape.size), time_shape(options, shape, shape.size * 10)
            cells = [f"{small[tool]:.2f} s, {big[tool]:.2f} s ({big[tool] / small[tool]:.1f} times)" for tool in small]
            print_row(name, f"{shape.size:,} and {shape.size * 10:,} {shape.unit}", *cells)
    if "boto3" in options.cases:
        print_row("boto3", f"`{' '.join(BOTO3)}`", *(f"{seconds:.2f} s" for seconds in time_boto3(options).values()))


if __name__ == "__main__":
    main()
