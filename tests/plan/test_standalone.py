"""A known GPU, and no ROCm on the host."""

from pathlib import Path

import pytest

from rocmpin import UsageError
from rocmpin.matrix import load_matrix
from rocmpin.matrix.values import parse_gfx
from support.hosts import add_gpu, rocm_tree, write
from support.projects import project
from support.wheels import wheel

LOCK = "lock --python-version 3.12 --format json"


def test_the_newest_build_is_taken_and_doctor_agrees(rocmpin, replica, env, sysroot):
    add_gpu(sysroot, 1, 110000)
    outcome = rocmpin("install torch")
    assert outcome.status == 0, outcome.err
    assert "no system ROCm is needed" in outcome.err
    assert "rocm-not-found" not in rocmpin("doctor --format json").rules("warning", "error")
    assert rocmpin("doctor").status == rocmpin("env").status == 0
    assert "Nothing to do" in rocmpin("install torch").out


def test_a_bundled_build_needs_nothing_of_the_host(rocmpin, replica, env, sysroot):
    add_gpu(sysroot, 1, 110000)
    assert rocmpin("install torch==2.8.0").status == 0
    assert env.versions["torch"] == "2.8.0+rocm6.4"
    assert "these packages need none" in rocmpin("doctor").out
    assert rocmpin("doctor").status == rocmpin("env").status == 0
    assert "Nothing to do" in rocmpin("install torch").out


def test_a_dependency_may_bring_and_pin_the_framework(rocmpin, replica):
    wheel("app", "1", ["torch==2.8.0"]).save(Path("wheels"))
    assert rocmpin(f"{LOCK} app -f wheels --gfx gfx1100").versions["torch"] == "2.8.0+rocm6.4"


def test_no_rocm_is_picked_for_ordinary_packages(rocmpin, replica):
    assert not rocmpin(f"{LOCK} numpy --gfx gfx1100").json["target"]["rocm"]


def test_jax_gets_the_sdk_and_its_lock_can_be_repeated(rocmpin, replica):
    outcome = rocmpin("lock jax --gfx gfx1100 --python-version 3.12 -o lock.txt")
    assert outcome.status == 0, outcome.err
    assert "rocm-sdk-device-gfx1100" in Path("lock.txt").read_text()
    assert rocmpin("lock --check").status == 0


def test_a_jax_that_no_sdk_serves_is_refused(rocmpin, replica):
    outcome = rocmpin(f"{LOCK} jax==0.4.35 --gfx gfx1100")
    assert outcome.status == 1
    assert "install ROCm 6." in outcome.finding("rocm-not-found")["fix"]


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_an_unsupported_gpu_is_said_to_be(rocmpin, replica, framework):
    outcome = rocmpin(f"{LOCK} {framework} --gfx", "RX 580")
    assert "gfx803 is not supported" in outcome.finding("gfx-missing")["message"]


def test_on_wsl_the_sdk_is_taken(rocmpin, replica, env, sysroot):
    write(sysroot / "dev/dxg")
    outcome = rocmpin("install torch -n --gfx gfx1100 --format json")
    assert "rocm-sdk-core" in outcome.versions
    assert "wsl-runtime" not in outcome.rules()


def test_on_wsl_a_bundled_runtime_is_warned_of_before_the_download(rocmpin, replica, env, sysroot):
    write(sysroot / "dev/dxg")
    rocm_tree(sysroot / "opt/rocm", "6.4.1")
    told = rocmpin("install torch").err
    assert told.index("replace torch/lib/libhsa-runtime64.so") < told.index("Unpacking")


def test_on_wsl_the_next_install_keeps_that_repair(rocmpin, replica, env, sysroot):
    write(sysroot / "dev/dxg")
    rocm_tree(sysroot / "opt/rocm", "6.4.1")
    assert rocmpin("install torch --no-compile").status == 0
    (env.site / "torch/lib/libhsa-runtime64.so").unlink()
    assert "Nothing to do" in rocmpin("install torch --no-compile").out


@pytest.mark.parametrize(
    ("name", "gfx"),
    [("Strix Halo", "gfx1151"), ("AMD Radeon(TM) 8060S Graphics", "gfx1151"), ("rx580", "gfx803"), ("890M", "gfx1150")],
)
def test_gpus_go_by_the_names_that_people_use(name, gfx):
    assert parse_gfx(load_matrix(()), [name]) == (gfx,)


def test_a_number_is_not_taken_for_the_start_of_another():
    with pytest.raises(UsageError, match="unknown GPU"):
        parse_gfx(load_matrix(()), ["RX 550"])


def test_a_project_that_needs_jax_gets_the_sdk(rocmpin, replica):
    project(Path.cwd(), "demo", ["jax[cuda12]"])
    assert rocmpin("lock --gfx gfx1100 --python-version 3.12 -o lock.txt").status == 0
    assert "rocm-sdk-core" in Path("lock.txt").read_text()
    assert rocmpin("lock --check").status == 0
