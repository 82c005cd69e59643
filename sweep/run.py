"""Give JAX's libraries a small real job on each ROCm set. docs/evidence.md has the method and the table."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from jobs import JOBS
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version
from trial import SETS, Bench, Outcome

import rocmpin

EXAMPLES = """\
examples:
  python sweep/run.py --work ../sweep-work
  python sweep/run.py --work ../sweep-work --jax 0.7.1 equinox==0.11.5 flax
  python sweep/run.py --work ../sweep-work --jax 0.4.35 dm-haiku --bisect 0.0.13 0.0.17
"""


def main() -> int:
    arguments = parse_arguments()
    settings = rocmpin.Settings(
        python_version=version_of(arguments.python),
        matrix=arguments.matrix,
        allow=arguments.allow,
        newest_libraries=arguments.newest_libraries,
    )
    bench = Bench(arguments.work.resolve(), arguments.python, arguments.uv, settings)
    releases = arguments.jax or list(SETS)
    if arguments.bisect:
        for jax in releases:
            print(bisect(bench, jax, arguments.libraries[0], *arguments.bisect))
        return 0
    columns = {jax: [attempt(bench, jax, library) for library in arguments.libraries] for jax in releases}
    print(table(columns))
    return 1 if any(outcome.error for column in columns.values() for outcome in column) else 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("libraries", nargs="*", default=list(JOBS), metavar="REQ", help="(default: every library)")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="where wheels and outcomes are kept")
    parser.add_argument("--jax", action="append", metavar="VERSION", help="(default: every set)")
    parser.add_argument("--bisect", nargs=2, type=Version, metavar=("RUNS", "FAILS"), help="two releases of a library")
    parser.add_argument("--python", default=sys.executable, help="runs the jobs; only 3.12 has every set")
    parser.add_argument("--uv", default="uv", help="installs the wheels")
    parser.add_argument("--newest-libraries", action="store_true", help="as for rocmpin")
    parser.add_argument("--matrix", action="append", metavar="FILE", help="as for rocmpin, to try another window")
    parser.add_argument(
        "--allow", action="append", metavar="RULE", help="as for rocmpin, to run a pair that it refuses"
    )
    arguments = parser.parse_args()
    for program in (arguments.python, arguments.uv):
        if not shutil.which(program):
            parser.error(f"{program} is not a program")
    for library in arguments.libraries:
        try:
            name = Requirement(library).name
        except InvalidRequirement:
            parser.error(f"{library!r} is not a requirement")
        if name not in JOBS:
            parser.error(f"jobs.py has no job for {name}")
    if arguments.bisect and (len(arguments.libraries) != 1 or arguments.libraries[0] not in JOBS):
        parser.error("--bisect needs the name of one library")
    return arguments


def version_of(python: str) -> str:
    ask = "import sysconfig; print(sysconfig.get_python_version())"
    return subprocess.check_output([python, "-c", ask], text=True).strip()


def attempt(bench: Bench, jax: str, requirement: str) -> Outcome:
    outcome = bench.attempt(jax, requirement)
    print(f"jax {jax}, {outcome}", file=sys.stderr)
    return outcome


def bisect(bench: Bench, jax: str, library: str, runs: Version, fails: Version) -> str:
    """Find the neighbouring releases between which a library stops running. `fails` may be the older one."""

    def is_running(release: Version) -> bool:
        return not attempt(bench, jax, f"{library}=={release}").error

    if not is_running(runs) or is_running(fails):
        sys.exit(f"error: on jax {jax}, {library} {runs} must run and {fails} must fail")
    releases = releases_of(library)
    while between := [release for release in releases if min(runs, fails) < release < max(runs, fails)]:
        middle = between[len(between) // 2]
        if is_running(middle):
            runs = middle
        else:
            fails = middle
    return f"on jax {jax}, {library} {runs} runs and {fails} does not"


def releases_of(library: str) -> list[Version]:
    ask = [sys.executable, "-m", "pip", "index", "versions", "--json", "--ignore-requires-python", library]
    return sorted(map(Version, json.loads(subprocess.check_output(ask))["versions"]))


def table(columns: Mapping[str, Sequence[Outcome]]) -> str:
    """In Markdown: the release of each library that was locked beside each JAX, struck out if its job failed."""
    rows = [["jax", *columns], ["---"] * (len(columns) + 1)]
    rows += [[outcomes[0].library, *map(cell, outcomes)] for outcomes in zip(*columns.values(), strict=True)]
    rows.append(["**Run**", *(str(sum(not outcome.error for outcome in column)) for column in columns.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def cell(outcome: Outcome) -> str:
    if not outcome.pins:
        return "refused"
    release = outcome.pins[outcome.library]
    return f"~~{release}~~" if outcome.error else release


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (rocmpin.RocmpinError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
