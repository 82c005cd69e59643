"""What `install`, `run` and `doctor` say of the GPUs and the ROCm that are really here."""

import pytest

from support.elf import shared_object
from support.hosts import OPENED_LATER, add_gpu, needs_rocm7_wheels, needs_rocm60_wheels, rocm_tree, write
from support.wheels import wheel

RX_580, RAPHAEL, RX_7600, RX_7900, RADEON_780M = 80003, 100306, 110002, 110000, 110003
HIP_6, HIP_7 = "libamdhip64.so.6", "libamdhip64.so.7"


def put_jax(env, release, major, needed):
    halves = [
        wheel(f"jax-rocm{major}-{half}", release, files={f"jax_plugins/{half}.so": shared_object(None, needed)})
        for half in ("plugin", "pjrt")
    ]
    env.unpack(wheel("jax", release), wheel("jaxlib", release), *halves)


def add_gpus(sysroot, *numbers):
    for node, number in enumerate(numbers, 1):
        add_gpu(sysroot, node, number)


def variables(rocmpin):
    return {one["name"]: one["value"] for one in rocmpin("env --format json").json["variables"]}


def problems(outcome):
    return [finding for finding in outcome.json["findings"] if finding["severity"] != "note"]


@pytest.mark.parametrize(
    ("selection", "gfx"),
    [
        ({}, ["gfx1100", "gfx803"]),
        ({"ROCR": "1"}, ["gfx1100"]),
        ({"ROCR": "1,0", "HIP": "0"}, ["gfx1100"]),
        ({"CUDA": "1"}, ["gfx1100"]),
        ({"CUDA": ""}, ["gfx1100", "gfx803"]),
        ({"CUDA": "GPU-8f6c1d2e-55aa-77bb"}, ["gfx1100", "gfx803"]),
    ],
)
def test_a_hidden_gpu_does_not_count_unless_all_are(rocmpin, sysroot, monkeypatch, selection, gfx):
    add_gpus(sysroot, RX_580, RX_7900)
    for name, value in selection.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert rocmpin("doctor --format json").json["target"]["gfx"] == gfx


def test_gpus_are_counted_in_the_order_of_their_numbers(rocmpin, sysroot, monkeypatch):
    add_gpu(sysroot, 9, RX_7900)
    add_gpu(sysroot, 10, RX_580)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert rocmpin("doctor --format json").json["target"]["gfx"] == ["gfx1100"]


@needs_rocm60_wheels
@pytest.mark.parametrize(
    ("rocm", "gpus", "expected"),
    [
        ("6.4.1", [RX_7600], {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}),
        ("6.4.1", [RX_7600, RX_7900], {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}),
        ("6.4.1", [RAPHAEL, RX_7600], {"HSA_OVERRIDE_GFX_VERSION_2": "11.0.0"}),
        ("6.4.1", [RX_7600, RADEON_780M], {"HSA_OVERRIDE_GFX_VERSION_1": "11.0.0"}),
        ("6.1.2", [RAPHAEL, RX_7600], {"HSA_OVERRIDE_GFX_VERSION": "11.0.0", "ROCR_VISIBLE_DEVICES": "1"}),
        ("6.4.1", [RAPHAEL, RX_7900], {}),
    ],
)
def test_only_the_gpus_that_need_it_are_overridden(rocmpin, sysroot, env, monkeypatch, rocm, gpus, expected):
    rocm_tree(sysroot / "opt/rocm", rocm, [HIP_6])
    add_gpus(sysroot, *gpus)
    put_jax(env, "0.4.35", 60, [HIP_6])
    assert {name: value for name, value in variables(rocmpin).items() if name.startswith(("HSA", "ROCR"))} == expected
    for name, value in expected.items():
        monkeypatch.setenv(name, value)
    assert not rocmpin("doctor --format json").rules() & {"gfx-override", "gfx-override-wrong", "gfx-missing"}


@pytest.mark.slow
@needs_rocm7_wheels
@pytest.mark.parametrize("command", ["install jax", "sync lock.txt"])
def test_install_and_run_warn_of_what_the_rocm_here_lacks(rocmpin, replica, sysroot, env, command):
    root = rocm_tree(sysroot / "opt/rocm", "7.2.0", [HIP_7])
    rocmpin("lock jax -o lock.txt")
    assert "library-missing" in rocmpin(f"{command} --format json").rules("warning")
    assert (rocmpin(command).status, rocmpin(f"{command} --strict").status) == (0, 1)
    assert [finding["rule"] for finding in problems(rocmpin("env --format json"))] == ["library-missing"]
    missing = rocmpin("doctor --format json").json["missing_libraries"]
    rocm_tree(root, "7.2.0", {soname for sonames in missing.values() for soname in sonames})
    assert (rocmpin(f"{command} --strict").status, problems(rocmpin("env --format json"))) == (0, [])


@needs_rocm7_wheels
@pytest.mark.parametrize(
    ("place", "lacking", "advice"),
    [
        ("usr", "librocblas.so.5", "sudo apt install librocblas5"),
        ("usr", "libroctracer64.so.4", "Debian has no package of libroctracer64.so.4"),
        ("opt/rocm", "librocblas.so.5", "the package `rocm`"),
        ("apps/rocm", "librocblas.so.5", "`module avail rocm`"),
    ],
)
def test_one_finding_has_advice_that_fits_the_system(rocmpin, sysroot, env, monkeypatch, place, lacking, advice):
    root = rocm_tree(sysroot / place, "7.2.0", [HIP_7, "libhipfft.so.0"])
    write(sysroot / "etc/debian_version", "sid")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(root / "lib"))
    for name in ("MODULEPATH", "LOADEDMODULES"):
        monkeypatch.delenv(name, raising=False)
    if place.startswith("apps"):
        monkeypatch.setenv("LOADEDMODULES", "rocm/7.2.0")
    put_jax(env, "0.10.0", 7, [HIP_7, lacking])
    (finding,) = problems(rocmpin("doctor --format json"))
    assert (finding["packages"], advice in finding["fix"]) == (["jax-rocm7-pjrt", "jax-rocm7-plugin"], True)


@needs_rocm60_wheels
def test_a_library_that_is_opened_later_counts(rocmpin, sysroot, env):
    rocm_tree(sysroot / "opt/rocm", "6.2.0", [HIP_6, "libMIOpen.so.1", *OPENED_LATER[1:]])
    put_jax(env, "0.4.35", 60, [HIP_6])
    assert "needs libMIOpen.so " in rocmpin("env --format json").finding("library-missing")["message"]


@needs_rocm60_wheels
@pytest.mark.parametrize(("llvm", "fault"), [(19, None), (21, "this ROCm has that of LLVM 21"), (None, "has none")])
def test_debians_linker_and_bitcode_are_found_and_judged(rocmpin, sysroot, env, llvm, fault):
    usr = rocm_tree(sysroot / "usr", "6.4.3", [HIP_6, *OPENED_LATER], lld="lib/llvm-19")
    (usr / "amdgcn/bitcode/opencl.bc").unlink()
    if llvm:
        write(usr / f"lib/llvm-{llvm}/lib/clang/{llvm}/amdgcn/bitcode/opencl.bc", f"Debian clang version {llvm}.1.8")
    put_jax(env, "0.4.35", 60, [HIP_6])
    assert variables(rocmpin)["LLVM_PATH"] == str(usr / "lib/llvm-19")
    found = problems(rocmpin("env --format json"))
    if fault:
        assert [(one["rule"], fault in one["message"]) for one in found] == [("bitcode-unusable", True)]
    else:
        assert (found, variables(rocmpin)["ROCM_PATH"]) == ([], str(usr / "lib/llvm-19/lib/clang/19"))


@needs_rocm7_wheels
@pytest.mark.parametrize(("release", "needs_one"), [("0.6.0", False), ("0.7.1", True), ("0.9.1", False)])
def test_only_a_release_that_runs_a_linker_misses_it(rocmpin, sysroot, env, release, needs_one):
    rocm_tree(sysroot / "opt/rocm", "7.2.0", [HIP_7], lld=None)
    put_jax(env, release, 7, [HIP_7])
    assert ("lld-missing" in rocmpin("doctor --format json").rules()) == needs_one


def test_cupy_needs_headers_and_is_told_where_rocm_is(rocmpin, sysroot, env):
    root = rocm_tree(sysroot / "opt/rocm", "7.2.0", [HIP_7])
    env.unpack(wheel("cupy-rocm-7-0", "14.2.0", files={"cupy/core.so": shared_object(None, [HIP_7])}))
    write(root / "include/hip/hip_version.h")
    assert "thrust/" in rocmpin("env --format json").finding("cupy-needs-headers")["message"]
    write(root / "include/thrust/detail/config/namespace.h")
    assert (problems(rocmpin("env --format json")), variables(rocmpin)["ROCM_HOME"]) == ([], str(root))


@needs_rocm60_wheels
@pytest.mark.parametrize("command", ["doctor", "env"])
def test_an_upgraded_module_is_one_finding(rocmpin, replica, env, tmp_path, monkeypatch, command):
    monkeypatch.setenv("ROCM_PATH", str(rocm_tree(tmp_path / "rocm-6.2.0", "6.2.0", [HIP_6])))
    rocmpin("install jax")
    monkeypatch.setenv("ROCM_PATH", str(rocm_tree(tmp_path / "rocm-7.2.0", "7.2.0", [HIP_7], lld=None)))
    (finding,) = problems(rocmpin(f"{command} --format json"))
    assert (finding["rule"], finding["fix"].startswith("load ROCm 6.2 again, or")) == ("hip-major", True)
