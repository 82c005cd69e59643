"""Every Triton 3 on the main index, held against its row. Compiling needs no GPU."""

import json

import pytest

from rocmpin.matrix import load_matrix
from support.rocm import COMPILE_FOR_EACH_GPU
from support.rocm.debian import ROCM_7

pytestmark = pytest.mark.rocm
MATRIX = load_matrix()
TRITONS = [build for build in MATRIX.builds("triton") if build.row.accepts]


@pytest.mark.parametrize("build", TRITONS, ids=str)
def test_its_gpus_and_its_need_for_a_linker_are_as_the_matrix_says(machine, build):
    here = machine(ROCM_7)
    # Some of them are for other releases of ROCm, but none loads it before a kernel is launched.
    installed = here.rocmpin(f"install triton=={build.version} setuptools --no-compile --format json")
    assert installed.returncode == 0, installed.stdout + installed.stderr
    needs_linker = "triton-needs-lld" in {finding["rule"] for finding in json.loads(installed.stdout)["findings"]}
    script = [".venv/bin/python", "-I", COMPILE_FOR_EACH_GPU]
    assert here.run(*script, "gfx90a", TRITON_CACHE_DIR="/tmp").stdout.split() == ([] if needs_linker else ["gfx90a"])
    compiled = here.rocmpin("run --", *script, *MATRIX.gpus, TRITON_CACHE_DIR="/tmp")
    assert set(compiled.stdout.split()) == set(build.row.accepts), compiled.stderr[-2000:]
