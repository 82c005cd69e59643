"""The matrix's rows, and the resolver, held to the files that public lock files show."""

import re

import pytest
from packaging.requirements import Requirement

from rocmpin.matrix import Part
from rocmpin.network.cache import Cache
from rocmpin.target import Release
from support.observed import OBSERVED
from support.replica import MATRIX


def why_no_row(seen):
    source = MATRIX.locate(seen.index).source.id
    if MATRIX.part(seen.name) is Part.SDK:
        return "the SDK's parts follow from the metadata of the torch that needs them"
    if source == "pytorch-test":
        return "a candidate has the name of the release, whose row speaks for it"
    if (source, seen.name) == ("pytorch", "triton"):
        return "the Triton of PyTorch's CUDA builds shows in every directory, and no ROCm build asks for it"
    return None


def rows_of(seen):
    origin = MATRIX.locate(seen.index)
    return [build for build in MATRIX.builds(seen.name, seen.version) if origin.holds(build)]


def tritons_in(requires):
    return [one for one in map(Requirement, requires) if MATRIX.part(one.name) is Part.TRITON]


@pytest.mark.parametrize("seen", [seen for seen in OBSERVED if not why_no_row(seen)], ids=str)
def test_an_observed_build_has_a_row_that_agrees_with_it(seen):
    builds = rows_of(seen)
    assert builds, "no row has it on this source"
    minors = {found[1] for file in seen.files if (found := re.match(r"cp3(\d+)-cp", file.tag))}
    for python in (Release((3, int(minor))) for minor in minors):
        assert not all(build.row.lacks_python(python) for build in builds), f"no row has Python {python}"
    if seen.requires is not None:
        pins = [(one.name, one.specifier) for one in tritons_in(seen.requires)]
        assert all([(one.name, one.specifier) for one in tritons_in(build.requires)] == pins for build in builds)


def test_no_exception_is_made_for_a_build_that_has_a_row():
    assert [str(seen) for seen in OBSERVED if why_no_row(seen) and rows_of(seen)] == []


def locked(rocmpin, request):
    result = rocmpin(f"lock {request} --format json")
    assert result.status == 0, result.err
    return {package["name"]: package for package in result.json["packages"]}


def test_device_wheels_and_the_bootstrap_come_from_the_index_of_their_set(rocmpin, replica):
    packages = locked(rocmpin, "torch==2.12.0+rocm7.14.0 torchvision --rocm 7.14 --gfx gfx1201 --python-version 3.13")
    from_amd = {name for name, one in packages.items() if "//repo.amd.com/rocm/whl-multi-arch/" in one["url"]}
    assert from_amd == set(packages) - {"filelock", "numpy"}
    assert {name for name in from_amd if "device" in name} == {
        "amd-torch-device-gfx12-0",
        "amd-torch-device-gfx1201",
        "amd-torchvision-device-gfx1201",
        "rocm-sdk-device-gfx1201",
    }
    assert packages["rocm-bootstrap"]["version"] == "0.1.0"  # the main index has a newer one


def test_the_bootstrap_can_be_asked_for_though_its_number_is_not_the_sdks(rocmpin, replica):
    assert locked(rocmpin, "rocm-bootstrap --rocm 10.0")["rocm-bootstrap"]["version"] == "0.3.0"


def test_a_triton_whose_label_starts_with_git_goes_with_its_torch(rocmpin, replica):
    packages = locked(rocmpin, "torch==2.13.0+rocm10.0.0 --rocm 10.0 --gfx gfx1151 --python-version 3.13")
    assert packages["triton"]["version"] == "3.8.0+git4cff872c.rocm10.0.0"
    assert "/whl-next/amd-torch-device-gfx115x/" in packages["amd-torch-device-gfx115x"]["url"]


def test_strix_halo_gets_the_set_that_its_owners_lock(rocmpin, replica):
    packages = locked(rocmpin, "torch torchvision torchaudio --rocm 7.13 --gfx gfx1151 --python-version 3.14")
    assert {name: one["version"] for name, one in packages.items() if "/rocm/whl/gfx1151/" in one["url"]} == {
        seen.name: str(seen.version) for seen in OBSERVED if seen.index.endswith("/rocm/whl/gfx1151/")
    }


def test_lock_downloads_only_the_wheel_that_has_no_hash(rocmpin, replica):
    assert "to hash them" in rocmpin("lock torch==2.13.0 --rocm 7.2 --python-version 3.13").err
    assert [path.name for path in Cache().directory("files").glob("*/*")] == [
        "torch-2.13.0+rocm7.2-cp313-cp313-manylinux_2_28_x86_64.whl"
    ]


@pytest.mark.parametrize(
    ("directory", "pin", "is_absent"),
    [
        ("rocm5.6", "2.4.1", True),
        ("rocm6.2", "2.4.1+rocm6.1", True),
        ("rocm4.2", "1.10.2+rocm4.1", True),
        ("rocm4.2", "1.10.1+rocm4.2", False),
        ("rocm5.2", "1.12.1+rocm5.2", False),
    ],
)
def test_pytorchs_index_lacks_only_what_its_plan_or_the_label_rules_out(rocmpin, directory, pin, is_absent):
    text = f"-i https://download.pytorch.org/whl/{directory}\ntorch=={pin}\n"
    result = rocmpin("audit - --rocm 5.7 --python-version 3.9 --format json", stdin=text.encode())
    assert ("not-on-index" in result.rules("error")) is is_absent


@pytest.mark.parametrize(("directory", "is_sure"), [("rocm6.2", True), ("rocm10.0", False)])
def test_only_a_current_directory_may_have_gained_a_newer_torch(rocmpin, directory, is_sure):
    text = f"--extra-index-url https://download.pytorch.org/whl/{directory}\ntorch==2.16.0\n"
    result = rocmpin(f"audit - --rocm {directory[4:]} --python-version 3.12 --format json", stdin=text.encode())
    assert bool(result.rules("error")) is is_sure
