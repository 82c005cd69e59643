"""Finding ROCm and the GPUs, on host trees that the tests build."""

import shutil
from pathlib import Path

import pytest

from support.hosts import add_gpu, rocm_tree, write
from support.wheels import wheel

KINDS = {
    "AMD's packages": ({"opt/rocm/.info/version": "6.0.2-115"}, {}, "6.0.2", ".info/version"),
    "only a header": (
        {
            "opt/rocm/include/rocm-core/rocm_version.h": "#define ROCM_VERSION_MAJOR 6\n"
            "#define ROCM_VERSION_MINOR 3\n"
            "#define ROCM_VERSION_PATCH 1\n"
        },
        {},
        "6.3.1",
        "rocm_version.h",
    ),
    "a versioned directory": ({"opt/rocm-6.4.1/lib/librocm-core.so.1.0.60401": ""}, {}, "6.4.1", "librocm-core"),
    "TheRock's packages": ({"opt/rocm/core/.info/version": "7.14.0", "opt/rocm/lib/x": ""}, {}, "7.14.0", "rocm/core"),
    "a tarball on PATH": (
        {"rock/.info/version": "10.1.0", "rock/bin/hipconfig": ""},
        {"PATH": "rock/bin"},
        "10.1.0",
        "hipconfig",
    ),
    "HIP 7.15 is ROCm 10": ({"r/lib/libamdhip64.so.7.15.26333-0000000": ""}, {"ROCM_PATH": "r"}, "10.0", "only HIP"),
    "Debian": (
        {
            "usr/lib/x86_64-linux-gnu/libamdhip64.so.5.2.21153": "",
            "var/lib/dpkg/status": "Package: libamdhip64-5\nStatus: ok\nVersion: 5.2.3-8\n",
        },
        {},
        "5.2.3",
        "dpkg",
    ),
    "Fedora": ({"usr/lib64/libamdhip64.so.6.3.42133": "", "usr/lib64/libamdhip64.so.5.7.1": ""}, {}, "6.3", "only HIP"),
    "conda": (
        {"c/conda-meta/hip-runtime-amd-6.3.3-h1_0.json": "", "c/lib/libamdhip64.so.6.3.42134-9a63ab0": ""},
        {"CONDA_PREFIX": "c"},
        "6.3.3",
        "conda-meta",
    ),
    "Spack": (
        {"s/hip-6.2.4-abcdef/share/hip/version": "HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=2\nHIP_VERSION_PATCH=41134\n"},
        {"ROCM_PATH": "s/hip-6.2.4-abcdef"},
        "6.2.4",
        "directory's name",
    ),
    "EasyBuild": (
        {"e/rocm-core/6.4.0/.info/version": "6.4.1"},
        {"EBROOTROCMMINCORE": "e/rocm-core/6.4.0"},
        "6.4.1",
        "EBROOT",
    ),
    "a Cray module": (
        {"opt/rocm/.info/version": "5.7.1"},
        {"CRAY_ROCM_VERSION": "=6.0.3"},
        "6.0.3",
        "CRAY_ROCM_VERSION",
    ),
    "the library path": (
        {"m/lib/libamdhip64.so.7.2.70202": ""},
        {"LD_LIBRARY_PATH": "m/lib"},
        "7.2.2",
        "LD_LIBRARY_PATH",
    ),
}


@pytest.mark.parametrize(("files", "variables", "version", "source"), KINDS.values(), ids=KINDS)
def test_each_kind_of_install_is_found_with_its_source(
    rocmpin, sysroot, monkeypatch, files, variables, version, source
):
    for path, text in files.items():
        write(sysroot / path, text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value[1:] if value[0] == "=" else str(sysroot / value))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    report = rocmpin("doctor --format json").json
    assert (report["target"]["rocm"], source in report["host"]["rocm"][0]["summary"]) == (version, True), report["host"]


def test_the_pip_sdk_counts_before_the_host_and_its_placeholder_does_not(rocmpin, sysroot, env):
    rocm_tree(sysroot / "opt/rocm", "6.4.1")
    env.unpack(wheel("rocm-sdk-core", "0.1.0"))
    assert rocmpin("doctor --format json").json["target"]["rocm"] == "6.4.1"
    shutil.rmtree(env.site)
    env.unpack(wheel("rocm-sdk-core", "7.14.0"))
    result = rocmpin("doctor --format json")
    assert (result.json["target"]["rocm"], "6.4.1" in result.finding("rocm-sources-differ")["message"]) == (
        "7.14.0",
        True,
    )


def test_versions_side_by_side_are_not_guessed_between(rocmpin, replica, sysroot):
    rocm_tree(sysroot / "opt/rocm-6.2.4", "6.2.4")
    rocm_tree(sysroot / "opt/rocm-6.3.1", "6.3.1")
    result = rocmpin("lock torch")
    assert (result.status, "6.2.4" in result.err, "6.3.1" in result.err) == (2, True, True)
    (sysroot / "opt/rocm").symlink_to("rocm-6.2.4")
    assert "Found ROCm 6.2.4" in rocmpin("lock torch").err


def test_files_of_one_install_that_disagree_are_reported(rocmpin, sysroot):
    write(rocm_tree(sysroot / "opt/rocm", "6.2.4") / "lib/libamdhip64.so.6.1.60102")
    assert "rocm-sources-differ" in rocmpin("doctor --format json").rules("warning")


def test_gpus_come_from_sysfs_and_an_integrated_one_only_counts_alone(rocmpin, sysroot):
    add_gpu(sysroot, 1, 100306)
    assert rocmpin("doctor --format json").json["target"]["gfx"] == ["gfx1036"]
    add_gpu(sysroot, 2, 90010)
    (sysroot / "sys/class/kfd/kfd/topology/nodes/3/properties").mkdir(parents=True)  # unreadable, as a cgroup makes it
    result = rocmpin("doctor --format json")
    assert (result.json["target"]["gfx"], "integrated-gpu" in result.rules("note")) == (["gfx90a"], True)
    assert rocmpin("audit - --rocm 6.2 --format json", stdin="torch").json["target"]["gfx"] == []


def test_saved_rocminfo_stands_in_for_gfx(rocmpin):
    saved = write(
        Path("node.txt"),
        "  Name:  AMD EPYC\n  Name:   gfx942  \n"
        "    Name: amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-\n"
        "    Name: amdgcn-amd-amdhsa--gfx9-4-generic\n",
    )
    assert rocmpin("audit - --rocm 6.2 --format json --rocminfo", saved, stdin="torch").json["target"]["gfx"] == [
        "gfx942"
    ]
    assert rocmpin("audit - --rocminfo", write(saved, "ROCk module is NOT loaded"), stdin="torch").status == 2


def test_each_install_that_is_found_is_logged(rocmpin, sysroot, caplog):
    caplog.set_level("DEBUG", logger="rocmpin")
    write(sysroot / "opt/rocm/.info/version", "6.2.4-139")
    rocmpin("doctor")
    assert f"found ROCm 6.2.4 at {sysroot}/opt/rocm (the usual place; from .info/version)" in caplog.messages
