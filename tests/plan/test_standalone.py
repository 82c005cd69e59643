"""A known GPU, and no ROCm on the host."""

import shlex
from pathlib import Path

import pytest

from rocmpin import UsageError
from rocmpin.matrix import load_matrix
from rocmpin.plan.config import parse_gfx
from support.hosts import add_gpu, needs_old_torch_wheels, needs_rocm7_wheels, rocm_tree, write
from support.projects import project
from support.wheels import sdist, wheel

LOCK = "lock --python-version 3.12 --format json"


@pytest.mark.slow
def test_the_newest_build_is_taken_and_doctor_agrees(rocmpin, replica, env, sysroot):
    add_gpu(sysroot, 1, 110000)
    outcome = rocmpin("install torch")
    assert outcome.status == 0, outcome.err
    assert "no system ROCm is needed" in outcome.err
    assert "rocm-not-found" not in rocmpin("doctor --format json").rules("warning", "error")
    assert rocmpin("doctor").status == rocmpin("env").status == 0
    assert "Nothing to do" in rocmpin("install torch").out


@pytest.mark.slow
def test_a_bundled_build_needs_nothing_of_the_host(rocmpin, replica, env, sysroot):
    add_gpu(sysroot, 1, 110000)
    assert rocmpin("install torch==2.8.0").status == 0
    assert env.versions["torch"] == "2.8.0+rocm6.4"
    assert "these packages need none" in rocmpin("doctor").out
    assert rocmpin("doctor").status == rocmpin("env").status == 0
    assert "Nothing to do" in rocmpin("install torch").out


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_jax_that_no_sdk_serves_is_refused(rocmpin, replica):
    outcome = rocmpin(f"{LOCK} jax==0.4.35 --gfx gfx1100")
    assert outcome.status == 1
    assert "install ROCm 6." in outcome.finding("rocm-not-found")["fix"]


@pytest.mark.slow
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
    assert told.index("remove torch/lib/libhsa-runtime64.so") < told.index("Unpacking")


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "offered"),
    [
        ("jax==0.4.35 --python-version 3.11", "jax==0.10.0 --gfx gfx1100 --python-version 3.11"),
        ("-r in.txt --python-version 3.11", "-r in.txt --gfx gfx1100 --python-version 3.11 --override jax==0.10.0"),
        ("jax --python-version 3.9", "jax --gfx gfx1100 --python-version 3.11"),
        ("jax==0.4.35 --python-version 3.10", "jax==0.10.0 --gfx gfx1100 --python-version 3.11"),
        ("jax toy -f wheels --python-version 3.11", "jax toy --gfx gfx1100 --python-version 3.11 --find-links wheels"),
        ("app -f wheels --python-version 3.11", "app --gfx gfx1100 --python-version 3.11 --override jax"),
    ],
)
def test_a_refusal_offers_a_command_that_brings_its_own_rocm(rocmpin, replica, sysroot, asked, offered):
    add_gpu(sysroot, 1, 110000)
    write(Path("in.txt"), "jax[cuda12]==0.5.3\nflax==0.10.6\n")
    for file in (sdist("toy", "1"), wheel("app", "1", ["jax==0.4.35"])):
        file.save(Path("wheels"))
    command, *_ = rocmpin(f"lock {asked} --format json").json["alternatives"]
    assert command.startswith(f"rocmpin lock {offered}")
    assert "rocm-sdk-device-gfx1100" in rocmpin("", *shlex.split(command)[1:]).versions


@pytest.mark.slow
@needs_old_torch_wheels
def test_a_refused_install_offers_the_nearest_torch_for_the_same_place(rocmpin, replica, sysroot):
    add_gpu(sysroot, 1, 110000)
    refused = rocmpin("install torch==2.4.7 --venv mine -n")
    assert "error: No ROCm build of torch 2.4.7 exists." in refused.err
    command = "install torch==2.4.1 --gfx gfx1100 --venv mine --dry-run"
    assert f"  rocmpin {command}\n" in refused.err
    assert "no system ROCm is needed" in rocmpin(command).err


@pytest.mark.slow
def test_a_bare_override_takes_the_nearest_build_and_not_the_newest(rocmpin, replica):
    assert rocmpin(f"{LOCK} torch==2.4.7 --override torch --gfx gfx1100").versions["torch"].startswith("2.5.0+")


def test_on_an_unsupported_gpu_jax_is_offered_for_the_cpu(rocmpin, replica):
    (command,) = rocmpin(f"{LOCK} jax --gfx gfx803").json["alternatives"]
    assert "--cpu jax" in command
    assert rocmpin("", *shlex.split(command)[1:]).status == 0


@pytest.mark.slow
@needs_rocm7_wheels
def test_doctor_passes_a_jax_on_the_sdk(rocmpin, replica, env, sysroot):
    add_gpu(sysroot, 1, 110000)
    assert rocmpin("install jax").status == 0
    diagnosis = rocmpin("doctor --format json")
    assert (diagnosis.status, diagnosis.rules("error")) == (0, set())
    (env.site / "_rocm_sdk_core/lib/libamdhip64.so.7").unlink()
    assert rocmpin("doctor --format json").rules("error") >= {"library-missing"}


@needs_rocm7_wheels
def test_an_installed_package_with_only_an_sdist_does_not_cost_jax_its_sdk(rocmpin, replica, env, sysroot):
    add_gpu(sysroot, 1, 110000)
    sdist("gym", "1").save(Path("wheels"))
    env.unpack(wheel("gym", "1"))
    assert "rocm-sdk-core" in rocmpin("install jax gym -f wheels -n --format json").versions


@pytest.mark.slow
def test_a_pinned_torch_is_moved_to_the_rocm_that_jax_needs(rocmpin, replica):
    command, *_ = rocmpin(f"{LOCK} jax torch==2.8.0 --gfx gfx1100").json["alternatives"]
    assert "--python-version 3.12" in command
    assert "rocm-sdk-core" in rocmpin("", *shlex.split(command)[1:]).versions


@pytest.mark.parametrize(
    ("extra", "rocm", "brought"),
    [
        ("profiler", "7.14", "rocm-profiler"),
        ("device", "7.14", "rocm-sdk-device-gfx1100"),
        ("invented", "7.10", "rocm-sdk-invented"),
    ],
)
def test_each_extra_of_the_sdk_brings_its_package(rocmpin, replica, extra, rocm, brought):
    outcome = rocmpin(f"lock rocm[{extra}] --rocm {rocm} --gfx gfx1100 --format json")
    assert outcome.versions[brought] == outcome.versions["rocm"]
    assert "unknown-extra" not in outcome.rules()
    assert not replica.hits(f"/simple/{brought}/")


@pytest.mark.slow
def test_an_extra_that_the_sdk_lacks_is_named(rocmpin, replica):
    assert "unknown-extra" in rocmpin("lock rocm[profile] --rocm 7.14 --gfx gfx1100 --format json").rules()
