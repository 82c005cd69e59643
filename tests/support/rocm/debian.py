"""Build a Debian root that holds a real ROCm, or reuse the one that is there. That needs root and debootstrap."""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

HOME = Path(os.environ.get("TEST_ROCM_HOME") or Path.home() / ".cache/rocmpin-tests")
"""Where the roots and the downloaded wheels are kept between runs."""

# The compiler builds the mock driver. The rest is what a Python from another Debian release links.
_ALWAYS = "gcc libc6-dev libsqlite3-0 libffi8 libbz2-1.0 liblzma5 libssl3t64 ca-certificates"


class Recipe(NamedTuple):
    name: str
    suite: str
    """The one that its packages are taken from first. Any other is laid over sid."""
    packages: str


ROCM_7 = Recipe(
    "rocm7",
    "experimental",
    "hipcc libhipblas3 libhipblaslt1 libhipsolver1 libhipsolver-fortran1 libhipsparse4 libhipsparselt0 libhipfft0 "
    "libhipfftw0 librccl1 libmiopen1 libhiprand1 libroctx64-4 librocm-smi64-7 librocm-core1 "
    "librocprofiler-register-0 librocthrust-dev",
)
ROCM_7_FOR_BUILDS = Recipe(
    "rocm7-builds",
    "experimental",
    "hipcc g++ librocthrust-dev librocm-core1 libhipblas-dev libhipblaslt-dev libhipsolver-dev libhipsparse-dev",
)
ROCM_6 = Recipe("rocm6", "sid", "hipcc libhipblas-dev librocblas-dev libhipsolver0 libhipsparse1 libhipfft0 libmiopen1")


def root_for(recipe):
    """One of the tests' processes builds it, and the others wait."""
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / f"{recipe.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _built(recipe)


def _built(recipe):
    """A root that was cut off while it was built, or was built from another recipe, is built again."""
    root, description = HOME / recipe.name, json.dumps([*recipe, _ALWAYS])
    stamp = root / "recipe.json"
    if stamp.is_file() and stamp.read_text() == description:
        return root
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    mirror = _mirror()
    _run("debootstrap", "--variant=minbase", "sid", root, mirror)
    suites = dict.fromkeys(["sid", recipe.suite])
    (root / "etc/apt/sources.list").write_text("".join(f"deb {mirror} {suite} main\n" for suite in suites))
    # Such as a proxy, or leave to use a snapshot whose release files have expired.
    settings = _run("apt-config", "dump", "--no-empty", "Acquire::Check-Valid-Until", "Acquire::http")
    (root / "etc/apt/apt.conf.d/99host").write_text(settings)
    apt = ["chroot", root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes"]
    _run(*apt, "update")
    _run(*apt, "install", "--no-install-recommends", "-t", recipe.suite, *f"{recipe.packages} {_ALWAYS}".split())
    _run(*apt, "clean")
    stamp.write_text(description)
    return root


def _mirror():
    """The one that this machine's apt uses."""
    mirrors = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    assert mirrors, "apt knows no Debian mirror: run this on Debian, after `apt-get update`"
    return mirrors[0]


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout
