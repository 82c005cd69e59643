"""A HIP extension is built by the real hipcc, by itself and through the real torch.utils.cpp_extension."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from rocmpin.binaries.reader import read_shared_object
from rocmpin.host.binaries import rocm_symbols
from support.hosts import write
from support.replica import MATRIX
from support.rocm.debian import ROCM_7_FOR_BUILDS

pytestmark = pytest.mark.rocm

KERNEL = """
#include <cuda_runtime.h>

__global__ void fill(float *values) { values[threadIdx.x] = 1; }

extern "C" int launch() {
    float *values;
    if (cudaMalloc(&values, 8 * sizeof(float)) != cudaSuccess) return -1;
    fill<<<1, 8>>>(values);
    return cudaGetLastError() ?: cudaDeviceSynchronize();
}
"""
WITH_HIPCC = """
import os, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Hipcc(build_ext):
    def build_extension(self, extension):
        output = self.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        subprocess.run(["hipcc", "-shared", "-fPIC", "-o", output, *extension.sources], check=True)

setup(name="fill", version="1", ext_modules=[Extension("fill", ["fill.hip"])], cmdclass={"build_ext": Hipcc})
"""
WITH_TORCH = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

module = CUDAExtension("fill", ["fill.cu"])
setup(name="fill", version="1", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
"""
LAUNCH = (
    "import ctypes, importlib.util; raise SystemExit(ctypes.CDLL(importlib.util.find_spec('fill').origin).launch())"
)


def gpus_in_the_module(here, editable=False):
    (module,) = (here.directory / "fill").glob("*.so") if editable else here.directory.glob(".venv/lib/*/*/fill.*.so")
    return list(read_shared_object(module, symbols=rocm_symbols(MATRIX), gpu_code=True).gfx)


def check_runs_on_two_gpus_in_turn(here, asked, imports=""):
    """The first build is made with no GPU in sight, as on a login node."""
    for gfx, command in (("gfx1100", f"install {asked}"), ("gfx90a", "install setuptools")):
        done = here.rocmpin(f"{command} --gfx {gfx} --no-compile")
        assert done.returncode == 0, done.stderr[-3000:]
        assert gpus_in_the_module(here, asked.startswith("-e")) == [gfx]
        here.plug_in(gfx)
        here.check(".venv/bin/python", "-I", "-c", imports + LAUNCH)
        assert here.kernels_dispatched > 0


@pytest.mark.parametrize("asked", ["./fill", "-e ./fill"])
def test_plain_hipcc_builds_for_the_target(machine, asked):
    here = machine(ROCM_7_FOR_BUILDS)
    write(here.directory / "fill/setup.py", WITH_HIPCC)
    write(here.directory / "fill/fill.hip", KERNEL.replace("<cuda_", "<hip/hip_").replace("cuda", "hip"))
    check_runs_on_two_gpus_in_turn(here, asked)


def install_torch_as_if_for_rocm(here):
    """Install a CPU torch, and make it pass for one that was built from source for ROCm."""
    wheel = shutil.copy(os.environ["TEST_CPU_TORCH"], here.directory)
    here.check(Path(sys.base_prefix, "bin/python3"), "-m", "venv", "--clear", "--without-pip", ".venv")
    here.check(sys.executable, "-m", "pip", "--python", ".venv/bin/python", "install", "--no-compile", wheel)
    (info,) = here.directory.glob(".venv/lib/*/site-packages/torch-*.dist-info")
    torch = info.with_name("torch")
    write(info / "METADATA", (info / "METADATA").read_text().replace("+cpu\n", "+gitabc\n", 1))
    write(torch / "version.py", f"{(torch / 'version.py').read_text()}\nhip = '7.2.4'\n")
    with open(torch / "__init__.py", "a") as module:
        module.write("\ncuda._is_compiled, cuda.is_available = (lambda: True), (lambda: False)\n")
    for name in ("c10_hip", "torch_hip"):  # which every extension for HIP is linked with
        here.check("gcc", "-shared", "-x", "c", "/dev/null", "-o", torch / f"lib/lib{name}.so")


@pytest.mark.skipif("TEST_CPU_TORCH" not in os.environ, reason="TEST_CPU_TORCH names no wheel")
def test_torch_turns_cuda_into_hip_for_the_target(machine):
    here = machine(ROCM_7_FOR_BUILDS)
    install_torch_as_if_for_rocm(here)
    write(here.directory / "fill/setup.py", WITH_TORCH)
    write(here.directory / "fill/fill.cu", KERNEL)
    check_runs_on_two_gpus_in_turn(here, "./fill", imports="import torch; ")
