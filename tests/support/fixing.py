"""Files made from the matrix's own sets, and what must hold once they are fixed."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.matrix import Part, load_matrix
from rocmpin.model import MAIN_INDEX, Requirement
from rocmpin.resolve.listed_sets import ListedSets
from rocmpin.target import Release, Target
from support.hosts import write
from support.server import Server

MATRIX = load_matrix()
_ADVICE = re.compile(
    r"(?:use (?P<pins>.+?)(?: \(from (?P<indexes>.+?)(?:, in place of (?P<former>.+))?\))?)?"
    r"(?:(?:, and |^)remove (?P<removed>.+))?"
)


class Case(NamedTuple):
    lines: tuple[str, ...]
    rocm: str
    python: str
    gfx: str

    @property
    def options(self):
        gpu = f"--gfx {self.gfx}" if self.gfx else ""
        return f"--rocm {self.rocm} --python-version {self.python} {gpu} --format json"


def all_cases():
    machines = [("3.10", ""), ("3.11", "gfx1100"), ("3.12", "gfx942"), ("3.12", "")]
    files = dict.fromkeys(_files())
    return [Case(lines, str(rocm), *machine) for lines in files for rocm in MATRIX.series for machine in machines]


def _files():
    """Each set as it is on its own index, as its releases alone, and as a range."""
    anywhere = Target(rocm=None, python=Release.parse("3.12"))
    for family in MATRIX.families.values():
        for members in ListedSets(MATRIX, family, anywhere).all():
            dists = [dist for dist in members.values() if MATRIX.part(dist.name) is not Part.TRITON]
            indexes = dict.fromkeys(dist.index for dist in dists if dist.index and dist.index != MAIN_INDEX)
            options = [option_for(index) for index in indexes if MATRIX.locate(index).has_pages]
            yield (*options, *(f"{dist.name}=={dist.version}" for dist in dists))
            yield tuple(f"{dist.name}=={dist.version.public}" for dist in dists if _is_upstreams(dist))
            major, minor = dists[0].version.release[:2]
            yield (f"{dists[0].name}>={major}.{minor},<{major}.{minor + 2}",)
    for build in [*MATRIX.builds("vllm"), *MATRIX.builds("xformers")]:
        torch = Requirement.parse(build.requires[0])
        if torch.pin:
            yield (f"torch=={torch.pin.public}", "torchvision", f"{build.name}=={build.version.public}")


def _is_upstreams(dist):
    return MATRIX.part(dist.name) in (Part.CORE, Part.COMPANION)


def option_for(index):
    flag = "--find-links" if MATRIX.locate(index).source.kind == "listing" else "--extra-index-url"
    return f"{flag} {index}"


def audited(rocmpin, case, lines, more=""):
    """The result, and the file's lines afterwards."""
    path = write(Path("r.txt"), "".join(f"{line}\n" for line in lines))
    return rocmpin(f"audit r.txt {case.options} {more}"), path.read_text().splitlines()


def with_advice_followed(lines, findings):
    """The lines as a reader would leave them who did just what the `fix:` lines say."""
    for advice in dict.fromkeys(finding["fix"] for finding in findings):
        found = _ADVICE.fullmatch(advice)
        if not found or not (found["removed"] or re.search("==|https:", found["pins"] or "")):
            continue
        pins = (found["pins"] or "").split()
        gone = {*map(_name_in, pins), *_listed(found["removed"])}
        kept = [line for line in lines if line.startswith("-") or _name_in(line) not in gone]
        kept = [line for line in kept if line.split()[-1] not in _listed(found["former"])]
        lines = [*kept, *map(option_for, _listed(found["indexes"])), *pins]
    return lines


def _listed(words):
    return re.split(", | and ", words) if words else []


def _name_in(line):
    return Requirement.parse(line.rpartition("/")[2].partition("-")[0] if line.startswith("https:") else line).name


@contextmanager
def closed_mirror(replica):
    """The replica, with every link on its pages led back to loopback: pip and uv know nothing of rocmpin's mirrors."""
    mirror = Server()

    def answer(path):
        reply = replica.fallback(path)
        return replace(reply, body=on_mirror(mirror, reply.body.decode()).encode()) if path.endswith("/") else reply

    mirror.fallback = answer
    try:
        yield mirror
    finally:
        mirror.close()


def on_mirror(mirror, text):
    return text.replace("https://", f"{mirror.url}/")


def pip_dry_run(mirror, lines, python=sys.executable):
    """`--python-version` would not do for another Python, as pip goes on judging markers by its own."""
    path = write(Path("on-mirror.txt"), on_mirror(mirror, "\n".join(lines)))
    command = [sys.executable, "-m", "pip", "--python", python, "install", "--dry-run", "--ignore-installed"]
    command += ["--no-cache-dir", "--retries", "0", "--index-url", f"{mirror.url}/simple/", "-r", path]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "ROCM_SDK_TARGET_FAMILY": "any"})
