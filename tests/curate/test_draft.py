"""`matrix draft` with requirements, against an index on loopback."""

from pathlib import Path

import pytest
import tomli

from support.elf import shared_object
from support.hosts import write
from support.replica import MATRIX
from support.wheels import sdist, wheel


def compiled(name, version, requires=(), pythons=(12, 13), **more):
    tags = [f"cp3{minor}-cp3{minor}-manylinux_2_28_x86_64" for minor in pythons]
    return [wheel(name, version, requires, tag=tag, **more) for tag in tags]


def builds_in(result):
    assert result.status == 0, result.err
    return tomli.loads(result.out)["build"]


def test_a_pure_package_and_its_compiled_half_make_one_row_without_a_download(rocmpin, index):
    requires = [
        "jaxlib<=0.13.0,>=0.12.1",
        "numpy>=2",
        'jaxlib==0.12.1; extra == "ci"',
        'jax-cuda13-plugin==0.13.0; extra == "cuda"',
        'jaxlib<=0.13.0,>=0.13.0; extra == "rocm"',
        'jax-rocm7-plugin[with-rocm]<=0.13.0,>=0.13.0; extra == "rocm"',
        'jax-rocm7-plugin[device-gfx942]==0.13.0; extra == "rocm7-device-gfx942"',
    ]
    index.add(wheel("jax", "0.13.0", requires), *compiled("jaxlib", "0.13.0", pythons=(11, 12, 14)), metadata=True)

    result = rocmpin("matrix draft jaxlib==0.13.0 jax==0.13.0")

    row = """[[build]]
packages = { jax = "0.13.0", jaxlib = "0.13.0" }
source = "pypi"
released = 2025-01-01
runtime = "neutral"
python = "3.11..3.12, 3.14"
requires.jax = ["jaxlib>=0.12.1,<=0.13.0", "jax-rocm7-plugin==0.13.0; extra == 'rocm'"]
extras = ["rocm", "rocm7-device-gfx942"]
evidence = "measured"
cite = "@pypi-release"
"""
    assert row in result.out
    assert index.hits(".whl") == []
    assert rocmpin("matrix check", write(Path("new.toml"), result.out)).status == 0


def test_companions_join_the_torch_that_they_pin_or_came_out_with(rocmpin, index):
    index.add(
        *compiled("torch", "3.0.0", ["triton==4.0.0"], uploaded="2027-01-05T10:00:00Z"),
        *compiled("torch", "3.1.0", uploaded="2027-03-01T10:00:00Z"),
        *compiled("torchvision", "1.0.0", ["torch (==3.0.0)"]),
        *compiled("torchvision", "1.0.1", ["torch (==3.0.0)"]),
        *compiled("torchaudio", "2.12.0", ["torch>=3"], uploaded="2027-03-01T12:00:00Z"),
    )
    rows = builds_in(rocmpin("matrix draft torch>=3 torchvision torchaudio"))
    assert [(row["packages"], row["requires"]) for row in rows] == [
        ({"torch": "3.0.0", "torchvision": "1.0.1"}, {"torchvision": ["torch==3.0.0"]}),
        ({"torch": "3.1.0", "torchaudio": "2.12.0"}, {"torchaudio": ["torch>=3"]}),
        ({"torchvision": "1.0.0"}, {"torchvision": ["torch==3.0.0"]}),
    ]
    assert {(row["runtime"], "extras" in row) for row in rows} == {("cuda", False)}


def test_a_yanked_release_does_not_take_a_sound_one_with_it(rocmpin, index):
    index.add(wheel("jax", "0.13.0"), *compiled("jaxlib", "0.13.0", yanked=True))
    rows = builds_in(rocmpin("matrix draft jax==0.13.0 jaxlib==0.13.0"))
    assert [(*row["packages"], row.get("yanked")) for row in rows] == [("jax", None), ("jaxlib", True)]


def test_a_bare_name_means_the_releases_that_have_no_row(rocmpin, index):
    index.add(*(wheel("jax", version) for version in ("0.3.0", "0.12.1", "0.13.0rc1")))
    assert rocmpin("matrix draft jax").out == "# The matrix has a row for every release of these.\n"
    index.add(wheel("jax", "0.13.0"))
    assert [row["packages"] for row in builds_in(rocmpin("matrix draft jax"))] == [{"jax": "0.13.0"}]


@pytest.fixture
def new_plugin():
    """It links and targets what the last one did."""
    last = [build for build in MATRIX.builds("jax-rocm7-plugin") if str(build.version) == "0.12.0"]
    row = next(build.row for build in last if build.row.source == "pypi")
    binary = shared_object(None, row.sonames, gfx=row.gfx, compiler="7.14.0", versions=[("libc.so.6", "GLIBC_2.17")])
    return compiled("jax-rocm7-plugin", "0.13.0", ["jax-rocm7-pjrt==0.13.0"], files={"plugin/_solver.so": binary})


def test_a_plugin_is_downloaded_and_its_lists_get_the_files_names(rocmpin, index, new_plugin):
    index.add(*new_plugin)

    result = rocmpin("matrix draft jax-rocm7-plugin")

    (row,) = builds_in(result)
    assert (row["gfx"], row["sonames"]) == ("@gfx-jax-0.12.0", "@links-plugin-0.10.0.post1")
    assert (row["runtime"], row["rocm"], row["python"], row["glibc"]) == ("host", "7.14", "3.12..3.13", "2.28")
    assert row["cite"] == [f"the wheel, sha256 {new_plugin[-1].sha256[:12]}", "@range-inferred"]
    assert rocmpin("matrix check", write(Path("new.toml"), result.out)).status == 0


def test_a_wheel_gets_names_only_for_a_source_of_the_matrix(rocmpin, new_plugin, tmp_path):
    path = new_plugin[0].save(tmp_path / "wheels")
    assert builds_in(rocmpin("matrix draft --source pypi --", path))[0]["gfx"] == "@gfx-jax-0.12.0"
    assert "gfx90a" in builds_in(rocmpin("matrix draft", path))[0]["gfx"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("numpy", "not a package that the matrix governs"),
        ("jax=0.13", "neither a wheel nor a requirement"),
        ("jax==9", "no wheel of jax==9"),
        ("jax==0.14.0", "no wheel of jax==0.14.0"),
        ("jaxlib", "no wheel of jaxlib"),
        ("jax==0.15.0", "has no wheel for Python"),
        ("jax==0.16.0", "METADATA of jax 0.16.0 is invalid"),
        ("jax some.whl", "not both"),
        ("jax --source pytorch", "only on the main index"),
    ],
)
def test_what_cannot_be_drafted_is_bad_usage(rocmpin, index, arguments, said):
    index.add(sdist("jax", "0.14.0"), *compiled("jax", "0.15.0", pythons=[6]), wheel("jax", "0.16.0", ["a b"]))
    result = rocmpin(f"matrix draft {arguments}")
    assert (result.status, said in result.err) == (2, True), result.err
