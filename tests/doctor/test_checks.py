"""The order of `doctor`'s findings, the devices, and the ways in which a ROCm can be spread over directories."""

import errno
import os

import pytest

from rocmpin.matrix import load_matrix
from support.elf import shared_object
from support.hosts import add_gpu, needs_rocm7_wheels, rocm_tree, write
from support.wheels import wheel

HIP, BLAS = "libamdhip64.so.7", "librocblas.so.5"


def install_plugin(env, needed):
    pjrt = wheel("jax-rocm7-pjrt", "0.7.1", files={"jax_plugins/xla.so": shared_object(None, needed)})
    env.unpack(wheel("jax", "0.7.1"), wheel("jaxlib", "0.7.1"), wheel("jax-rocm7-plugin", "0.7.1"), pjrt)


def library_path(rocmpin):
    variables = rocmpin("env --format json").json["variables"]
    return {variable["name"]: variable["value"] for variable in variables}["LD_LIBRARY_PATH"].split(":")


def test_each_rule_says_truly_whether_its_fix_names_a_command():
    rules = load_matrix().rules.values()
    assert [rule.id for rule in rules if rule.offers_command != ("`rocmpin" in rule.fix)] == []


@pytest.mark.parametrize("schema", [1, 2])
@needs_rocm7_wheels
def test_what_a_command_mends_comes_before_what_needs_an_administrator(rocmpin, sysroot, env, tmp_path, schema):
    rocm_tree(sysroot / "opt/rocm-7.1.0", "7.1.0", [HIP])
    add_gpu(sysroot, 1, 90010, device=False)
    install_plugin(env, [HIP, "libdw.so.99"])
    overlay = f"""
        schema = {schema}
        [[rule]]
        id = "lld-missing"
        summary = "no linker"
        fix = "use `rocmpin run`"
        {"offers_command = true" if schema == 2 else ""}
        evidence = "reported"
        cite = "our cluster"
        checked = 2026-12-25
    """
    findings = rocmpin("doctor --format json --matrix", write(tmp_path / "site.toml", overlay)).json["findings"]
    errors = [finding["rule"] for finding in findings if finding["severity"] == "error"]
    assert errors == ["library-missing", "lld-missing", "library-missing", "kfd-access"]


def test_easybuild_components_of_one_series_make_one_rocm(rocmpin, env, tmp_path, monkeypatch):
    install_plugin(env, [HIP, BLAS])
    monkeypatch.setenv("EBROOTHIP", str(rocm_tree(tmp_path / "hip", "7.1.0", [HIP])))
    monkeypatch.setenv("EBROOTROCMAOLD", str(rocm_tree(tmp_path / "old", "7.0.0", [BLAS])))
    monkeypatch.setenv("EBROOTROCMLIBS", str(rocm_tree(tmp_path / "blas", "7.1.0", [BLAS])))
    assert library_path(rocmpin) == [f"{tmp_path}/hip/lib", f"{tmp_path}/blas/lib"]


def test_a_variable_that_leads_into_a_pip_sdk_brings_its_libraries(rocmpin, env, tmp_path, monkeypatch):
    install_plugin(env, [HIP, BLAS])
    monkeypatch.setenv("ROCM_PATH", str(rocm_tree(tmp_path / "_rocm_sdk_devel", "7.1.0", [HIP])))
    write(tmp_path / "_rocm_sdk_libraries_gfx1151/lib" / BLAS, shared_object(BLAS))
    assert library_path(rocmpin) == [f"{tmp_path}/_rocm_sdk_devel/lib", f"{tmp_path}/_rocm_sdk_libraries_gfx1151/lib"]


@pytest.mark.parametrize(("closed", "is_reported"), [(("128",), False), (("128", "129"), True)])
def test_one_gpu_that_opens_is_enough(rocmpin, sysroot, monkeypatch, closed, is_reported):
    def refuse(path, *arguments, allowed=os.open):
        if "renderD" in str(path) and str(path).endswith(closed):
            raise OSError(errno.EPERM, "Operation not permitted")
        return allowed(path, *arguments)

    add_gpu(sysroot, 1, 90010)
    add_gpu(sysroot, 2, 90010)
    monkeypatch.setattr(os, "open", refuse)
    assert ("kfd-access" in rocmpin("doctor --format json").rules()) == is_reported


@pytest.mark.parametrize(
    ("value", "hides"), [("", True), ("-1", True), ("1,0", True), ("0,1", False), ("GPU-a", False)]
)
def test_a_variable_that_hides_every_gpu(rocmpin, sysroot, monkeypatch, value, hides):
    add_gpu(sysroot, 1, 90010)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", value)
    assert ("no-gpu" in rocmpin("doctor --format json").rules("warning")) == hides


@pytest.mark.parametrize(
    ("values", "hides"),
    [
        ({"ROCR": "2,3", "HIP": "2,3"}, True),
        ({"ROCR": "1", "CUDA": "1"}, True),
        ({"ROCR": "0,9,1", "HIP": "1"}, True),
        ({"ROCR": "2,3", "HIP": "1"}, False),
        ({"HIP": "0", "CUDA": "-1"}, False),
        ({"CUDA": "NoDevFiles"}, True),
    ],
)
def test_hip_counts_among_the_gpus_that_rocr_leaves(rocmpin, sysroot, monkeypatch, values, hides):
    for node in range(1, 5):
        add_gpu(sysroot, node, 90010)
    for name, value in values.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert ("no-gpu" in rocmpin("doctor --format json").rules("warning")) == hides
