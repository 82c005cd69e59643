"""CuPy links more than it says, and compiles each kernel with ROCm's headers."""

import pytest

from support.rocm.debian import ROCM_7

pytestmark = pytest.mark.rocm
KERNEL = "import cupy; cupy.sin(cupy.ones(8)); cupy.cuda.Device().synchronize()"


def test_it_runs_once_nothing_is_said_to_be_missing(machine):
    here = machine(ROCM_7, "gfx1100")
    assert "libroctracer64.so.4" in here.rocmpin("install cupy-rocm-7-0 --no-compile").stderr
    assert here.rocmpin("run -- python -c", KERNEL).returncode != 0

    here.stand_in("libroctracer64.so.4", ["roctracer_start", "roctracer_stop"], version="ROCTRACER_4.0")
    assert here.rocmpin("install cupy-rocm-7-0 --strict").returncode == 0
    done = here.rocmpin("run -- python -c", KERNEL)
    assert (done.returncode, here.kernels_dispatched > 0) == (0, True), done.stderr[-2000:]
