import os
import shutil

import pytest

from support.rocm.debian import root_for
from support.rocm.machine import Machine, python_for_jax


@pytest.fixture
def machine(tmp_path):
    """Makes a machine from a recipe and its GPUs, with an empty environment in `.venv`."""
    assert os.geteuid() == 0, "these tests make a chroot, and must run as root"
    assert python_for_jax(), "run these tests on Python 3.12, or set TEST_ROCM_PYTHON to one"

    def make(recipe, *gpus):
        made = Machine(root_for(recipe), gpus, tmp_path / "work")
        made.check(python_for_jax(), "-m", "venv", "--without-pip", ".venv")
        return made

    yield make
    shutil.rmtree(tmp_path / "work/.venv", ignore_errors=True)  # a gigabyte
