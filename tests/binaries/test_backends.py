"""Wheels with a library for each back end, and wheels for CUDA alone, in `inspect`, `doctor` and `install`."""

from pathlib import Path

import pytest

from support.elf import shared_object
from support.hosts import write
from support.wheels import wheel

FOR_CUDA_TORCH = shared_object(None, ["libc10_cuda.so", "libtorch_cuda.so", "libcudart.so.13"])
EACH_BACK_END = {
    "k/libk_cuda128.so": shared_object(None, ["libcudart.so.12"]),
    "k/libk_xpu.so": shared_object(None, ["libsycl.so.8"], versions=[("libc.so.6", "GLIBC_2.99")]),
    "k/libk_rocm64.so": shared_object(None, ["libhipblas.so.2"], versions=[("libc.so.6", "GLIBC_2.4")], gfx=["gfx90a"]),
    "k/libk_rocm70.so": shared_object(None, ["libhipblas.so.3"], gfx=["gfx90a"]),
    "k/libk_rocm714.so": shared_object(None, ["libhipblas.so.3"], gfx=["gfx90a", "gfx1010"]),
}


@pytest.fixture
def inspect(rocmpin):
    def call(files, options="", name="kernels", version="1"):
        return rocmpin(f"inspect --format json {options}", wheel(name, version, files=files).save(Path()))

    return call


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ("--rocm 6.4 --glibc 2.28", set()),
        ("--rocm 7.2 --glibc 2.28", set()),
        ("--rocm 5.7", {"soname-missing"}),
        ("--rocm 7.2 --gfx gfx1010", {"gfx-missing"}),
        ("--rocm 10.0 --gfx gfx1010", set()),
    ],
)
def test_only_the_back_end_that_would_load_is_judged(inspect, options, errors):
    assert inspect(EACH_BACK_END, options).rules("error") == errors


def test_alternatives_are_listed_apart(inspect):
    (facts,) = inspect(EACH_BACK_END).json["wheels"]
    assert (facts["fits_summary"], facts["needs"], facts["glibc"]) == ("6.0 to 10.2", [], "2.4")
    assert [backend["needs"] for backend in facts["backends"]] == [["libhipblas.so.2"], *[["libhipblas.so.3"]] * 2]


def test_alternatives_need_no_telling_names_and_excuse_no_other_object(inspect):
    files = {"old.so": shared_object(None, ["libamdhip64.so.6"]), "new.so": shared_object(None, ["libamdhip64.so.7"])}
    assert inspect(files).json["wheels"][0]["fits_summary"] == "6.0 to 10.2"
    files["always.so"] = shared_object(None, ["libamd_comgr.so.3"])
    assert inspect(files).json["wheels"][0]["fits_summary"] == "6.4 to 10.2"


@pytest.mark.parametrize(
    ("name", "version", "verdict", "fits"),
    [
        ("kernels", "1", "warning", False),
        ("xformers", "0.0.35", "warning", False),
        ("torchcodec", "1.0.0", "error", False),
        ("bitsandbytes", "0.48.2", "error", False),
        ("torchao", "0.18.0", "ok", True),
    ],
)
def test_only_a_row_makes_a_cuda_wheel_an_error(inspect, name, version, verdict, fits):
    report = inspect({"_C.so": FOR_CUDA_TORCH}, name=name, version=version).json
    assert (report["verdict"], bool(report["wheels"][0]["fits"])) == (verdict, fits)


def test_a_rocm_build_of_a_version_that_is_cuda_only_on_the_index_passes(inspect):
    assert inspect(EACH_BACK_END, "--rocm 6.4", "bitsandbytes", "0.48.2").json["verdict"] == "ok"


def test_a_row_that_goes_by_the_rocm_of_torch_counts(inspect):
    assert inspect(EACH_BACK_END, "", "bitsandbytes", "0.49.2").json["wheels"][0]["fits_summary"] == "6.2 to 7.2"


@pytest.mark.parametrize(
    ("name", "files", "severities"),
    [
        ("kernels", {"k/_C.so": FOR_CUDA_TORCH}, ["warning"]),
        ("kernels", {"k/_C.so": shared_object(None, ["libcudart.so.12"])}, ["warning"]),
        ("kernels", {"k/_C.so": shared_object(None, ["libcudart.so.12"]), "k/_cpu.so": shared_object(None)}, ["note"]),
        ("kernels", {"k/_C.so": FOR_CUDA_TORCH, "k/_H.so": shared_object(None, ["libc10_hip.so"])}, []),
        ("kernels", EACH_BACK_END, []),
        ("torchao", {"torchao/_C_mxfp8.so": FOR_CUDA_TORCH}, []),
    ],
)
def test_install_tells_of_a_cuda_wheel_and_goes_on(rocmpin, index, env, name, files, severities):
    index.add(wheel(name, "1", files=files))
    result = rocmpin(f"install {name} --rocm 6.4 --format json")
    told = [finding["severity"] for finding in result.json["findings"] if name in finding["packages"]]
    assert (result.status, told) == (0, severities)


def missing_for(rocmpin, name, options=""):
    findings = rocmpin(f"doctor --rocm 7.2 --format json {options}").json["findings"]
    rules = ("library-missing", "soname-missing", "glibc-too-old")
    return " ".join(found["message"] for found in findings if name in found["packages"] and found["rule"] in rules)


def test_doctor_does_not_add_up_the_back_ends(rocmpin, env):
    env.unpack(wheel("bitsandbytes", "0.50.2", files=EACH_BACK_END))
    assert missing_for(rocmpin, "bitsandbytes") == ""


SITE = """schema = 2
checked = 2026-12-25
role = [{ name = "kernels", part = "extension", evidence = "reported", cite = "us" }]
package = [{ name = "kernels", role = "kernels", untagged = "host", evidence = "reported", cite = "us" }]
"""


def test_doctor_looks_only_for_the_libraries_of_the_back_end_that_would_load(rocmpin, env):
    env.unpack(wheel("kernels", "1", files=EACH_BACK_END))
    said = missing_for(rocmpin, "kernels", f"--matrix {write(Path('site.toml'), SITE)}")
    assert "libhipblas.so.3" in said
    assert not any(word in said for word in ("libhipblas.so.2", "libcudart", "libsycl"))
