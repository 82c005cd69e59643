"""`inspect`, on shared objects with the real sonames."""

import shutil
import struct
import zlib
from pathlib import Path

import pytest
import zstandard

from support.elf import shared_object
from support.hosts import run, write
from support.wheels import wheel


@pytest.fixture
def inspect(rocmpin):
    def call(objects, *options, name="kernels", version="1"):
        path = wheel(name, version, files={f"p/{filename}": data for filename, data in objects.items()}).save(Path())
        return rocmpin("inspect --format json", path, *options)

    return call


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs binutils")
def test_the_stand_ins_are_real_elf_files():
    path = write(Path("x.so"), shared_object("libx.so.1", ["libamdhip64.so.6"], calls=["hipInit"]))
    listing = run(["readelf", "-d", "--dyn-syms", path], LC_ALL="C")
    assert all(text in listing for text in ("[libx.so.1]", "[libamdhip64.so.6]", "UND hipInit"))


def test_the_facts_of_a_wheel(inspect):
    binary = shared_object(
        None,
        ["libamdhip64.so.6", "libamd_comgr.so.2", "librocprofiler-register.so.0", "libc.so.6"],
        runpath="$ORIGIN/../lib:/opt/rocm/lib",
        versions=[("libc.so.6", "GLIBC_2.4"), ("libc.so.6", "GLIBC_2.31")],
        gfx=["gfx90a:xnack-", "gfx9-4-generic"],
        compiler="6.2.4",
    )
    (facts,) = inspect({"k.so": binary, "script.so": "not ELF"}).json["wheels"]
    assert (facts["fits"], facts["hip"], facts["glibc"], facts["compiler_rocm"]) == (
        ["6.1", "6.2", "6.3"],
        6,
        "2.31",
        "6.2.4",
    )
    assert (facts["gfx"], facts["objects"][0]["runpath"]) == (
        ["gfx9-4-generic", "gfx90a"],
        ["$ORIGIN/../lib", "/opt/rocm/lib"],
    )
    for options, errors in (
        ("--rocm 6.2 --gfx MI300X", set()),
        ("--rocm 6.4", {"soname-missing"}),
        ("--gfx gfx1100", {"gfx-missing"}),
        ("--glibc 2.28", {"glibc-too-old"}),
    ):
        assert inspect({"k.so": binary}, *options.split()).rules("error") == errors


def test_only_a_module_that_needs_no_rocm_library_is_unlinked(inspect):
    result = inspect(
        {
            "_triton.so": shared_object(None, ["libc.so.6"], calls=["hipInit", "malloc"]),
            "_solver.so": shared_object(None, ["libhipsolver.so.0"], calls=["hipGetLastError"]),
            "_through.so": shared_object(None, ["_solver.so"], calls=["hipMalloc"]),
            "_plain.so": shared_object(None, ["libc.so.6"], calls=["hippopotamus"]),
        }
    )
    assert {
        one["path"]: one["unlinked_symbols"] for one in result.json["wheels"][0]["objects"] if one["unlinked_symbols"]
    } == {"p/_triton.so": ["hipInit"]}


def test_what_a_triton_bundles_decides_its_rocm(inspect):
    objects = {
        "libamdhip64.so": shared_object("libamdhip64.so.5", executable_stack=True),
        "t.so": shared_object(None, ["libamdhip64.so.5"]),
    }
    result = inspect(objects, "--rocm", "6.0", "--glibc", "2.41", name="pytorch-triton-rocm", version="2.1.0")
    assert result.rules("error") == {"triton-hip-major", "executable-stack"}
    assert [result.json["wheels"][0][key] for key in ("needs", "bundles", "fits_summary")] == [
        [],
        ["libamdhip64.so.5"],
        "5.2 to 5.7",
    ]


def test_a_newer_hip_function_rules_out_older_releases(inspect):
    binary = shared_object(None, ["libamdhip64.so.6"], versions=[("libamdhip64.so.6", "hip_6.2")])
    assert inspect({"k.so": binary}).json["wheels"][0]["fits_summary"] == "6.2 to 6.4"


def test_compressed_gpu_code_is_read_or_said_to_be_unread(inspect):
    def bundle(method, payload):
        return shared_object(fatbin=b"CCOB" + struct.pack("<HHIIQ", 2, method, 0, 0, 0) + payload)

    bundles = [
        bundle(0, zlib.compress(b"amdgcn-amd-amdhsa--gfx942")),
        bundle(1, zstandard.compress(b"amdgcn-amd-amdhsa--gfx950")),
    ]
    read = inspect(dict(zip(("a.so", "b.so"), bundles, strict=True)))
    unread = inspect(
        {"k.so": bundle(1, b"\x28\xb5\x2f\xfd" * 9), "l.so": shared_object(gfx=["gfx908"])}, "--gfx", "gfx942"
    )
    assert (read.json["wheels"][0]["gfx"], unread.json["wheels"][0]["gfx_unread"], unread.status) == (
        ["gfx942", "gfx950"],
        True,
        0,
    )


@pytest.mark.slow
def test_damage_is_exit_2(rocmpin, inspect):
    assert rocmpin("inspect", write(Path("x-1-py3-none-any.whl"), "not a zip")).status == 2
    whole = shared_object(
        "libx.so", ["libamdhip64.so.6"], calls=["hipInit"], versions=[("libc.so.6", "GLIBC_2.4")], gfx=["gfx90a"]
    )
    statuses = {inspect({"k.so": whole[:at] + b"\xff" * 4 + whole[at + 4 :]}).status for at in range(0, len(whole), 12)}
    assert statuses == {0, 2}


@pytest.mark.parametrize("triple", [b"spirv64-amd-amdhsa-", b"spirv64-amd-amdhsa-unknown"])
def test_spirv_code_is_not_limited_to_the_gpus_beside_it(inspect, triple):
    binary = shared_object(gfx=["gfx908"], fatbin=b"hip-%s-amdgcnspirv\0" % triple)
    result = inspect({"k.so": binary}, "--gfx", "gfx942")
    assert (result.status, result.json["wheels"][0]["gfx"]) == (0, ["gfx908"])
