"""What is said of a build's GPUs is known of that build, or is said to be borrowed."""

import pytest

from support.audits import LIST, MULTI_ARCH, PT, RADEON, audit
from support.wheels import wheel

AMD_BUILDS = [
    ("2.7.1+rocm7.0.0rc20250815", "7.0"),
    ("2.7.1+rocm7.0.2.git1a2b3c4d", "7.0"),
    ("2.6.0+rocm6.4.1.git1ded221d", "6.4"),
    ("2.5.1+rocm6.3.2", "6.3"),
    ("2.9.1+rocm7.2.0.lw.git7e1940d4", "7.2"),
    ("2.9.0+rocm7.10.0a20251124", "7.10"),
]


def sdk(version, *kernels):
    return [f"{name}=={version}" for name in ("rocm", "rocm-sdk-core", *(f"rocm-sdk-{one}" for one in kernels))]


@pytest.mark.parametrize("gfx", ["gfx1151", "gfx1103", "gfx1031"])
@pytest.mark.parametrize(("version", "rocm"), AMD_BUILDS)
def test_amds_builds_get_neither_pytorchs_list_nor_an_override(rocmpin, version, rocm, gfx):
    result = audit(rocmpin, [f"torch=={version}"], f"--rocm {rocm} --gfx {gfx}")
    assert result.json["verdict"] == "unknown"
    assert "HSA_OVERRIDE" not in result.out
    assert "no code for" not in result.out


def test_the_source_tells_the_builder_where_the_label_does_not(rocmpin):
    def verdict(source):
        return audit(rocmpin, [source, "torch==2.5.0+rocm6.3"], "--rocm 6.3 --gfx gfx1201").finding("gfx-missing")

    assert verdict(f"-f {RADEON}/rocm-rel-6.3/")["severity"] == "unknown"
    assert verdict(f"-i {PT}/test/rocm6.3")["severity"] == "error"


@pytest.mark.parametrize(("gfx", "severity"), [("gfx1031", "warning"), ("gfx950", "error")])
def test_a_list_from_the_same_builder_is_named_as_borrowed(rocmpin, gfx, severity):
    result = audit(rocmpin, ["torch==2.7.0.dev20250301+rocm6.3"], f"--rocm 6.3 --gfx {gfx}")
    finding = result.finding("gfx-missing")
    assert (finding["severity"], "from the same builder" in finding["message"]) == (severity, True)
    assert "HSA_OVERRIDE" not in result.out


@pytest.mark.parametrize(("version", "is_set"), [("2.7.1+rocm6.3", True), ("2.7.1+rocm6.3.4.git1a2b3c4d", False)])
def test_only_a_builds_own_row_sets_the_override(rocmpin, env, version, is_set):
    env.unpack(wheel("torch", version))
    for command in ("doctor", "env"):
        assert ("HSA_OVERRIDE_GFX_VERSION=11.0.0" in rocmpin(f"{command} --rocm 6.3 --gfx gfx1151").out) is is_set


def test_an_override_that_is_reported_to_hang_is_never_advised(rocmpin):
    result = audit(rocmpin, ["torch==2.9.1+rocm6.4"], "--rocm 6.4 --gfx gfx1103")
    assert (result.rules("error"), "HSA_OVERRIDE" in result.out) == ({"gfx-missing"}, False)


def test_a_log_alone_leads_to_no_override(rocmpin):
    result = rocmpin("explain - --format json", stdin="RuntimeError: HIP error: invalid device function")
    assert "HSA_OVERRIDE" not in result.finding("gfx-missing")["fix"]


@pytest.mark.parametrize(
    ("family", "gfx", "is_served"),
    [
        ("gfx1151", "gfx1151", True),
        ("gfx1151", "gfx1150", False),
        ("gfx110X-all", "gfx1103", True),
        ("gfx110X-dgpu", "gfx1102", True),
        ("gfx110X-dgpu", "gfx1103", False),
        ("gfx101X-dgpu", "gfx1010", True),
        ("gfx94X-dcgpu", "gfx950", False),
    ],
)
def test_the_sdks_libraries_say_which_gpus_are_served(rocmpin, family, gfx, is_served):
    lines = [*sdk("7.0.0rc20250803", f"libraries-{family}"), "torch==2.7.1+rocm7.0.0rc20250803"]
    result = audit(rocmpin, lines, f"--rocm 7.0 --gfx {gfx}")
    assert result.rules("warning", "error") == (set() if is_served else {"gfx-missing"})


@pytest.mark.parametrize("torch", ["2.13.0+rocm10.0.0", "2.16.0+rocm10.0.0"])
@pytest.mark.parametrize("options", ["", "--gfx gfx1151"])
@pytest.mark.parametrize("is_list", [False, True])
def test_multi_arch_torch_needs_its_device_wheel(rocmpin, torch, options, is_list):
    def judged(*more):
        lines = [*sdk("10.0.0", "libraries", "device-gfx1151"), f"torch=={torch}", *more]
        lines = [*LIST, *(line.replace("==", " ") for line in lines)] if is_list else lines
        return audit(rocmpin, lines, f"--rocm 10.0 {options}")

    assert judged().finding("half-a-set")["packages"] == ["torch", "amd-torch-device-gfx1151"]
    assert judged(f"amd-torch-device-gfx1151=={torch}").status == 0
    assert judged("amd-torch-device-gfx1151==2.11.0+rocm10.0.0").rules("error") == {"sdk-skew"}


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["torch[device-gfx942]==2.11.0+rocm7.14.0"], 0),
        (["torch[device-all]==2.11.0+rocm7.14.0", "rocm-sdk-device-gfx942==7.14.0"], 0),
        (["torch==2.11.0+rocm7.14.0", "amd-torch-device-gfx942==2.11.0+rocm7.14.0"], 0),
        (["torch==2.11.0+rocm7.14.0", "rocm[libraries,device-gfx942]==7.14.0"], 1),
        (["torch[device-gfx950]==2.11.0+rocm7.14.0", "rocm-sdk-device-gfx942==7.14.0"], 1),
    ],
)
def test_in_an_open_file_torchs_own_extra_brings_the_wheel(rocmpin, lines, status):
    assert audit(rocmpin, [f"-i {MULTI_ARCH}", *lines], "--rocm 7.14 --gfx gfx942").status == status


def test_pytorchs_build_on_the_sdk_holds_its_own_kernels(rocmpin):
    lines = [*sdk("7.14.0", "libraries", "device-gfx942"), "torch==2.14.0+rocm7.14"]
    assert audit(rocmpin, lines, "--rocm 7.14 --gfx gfx942").json["verdict"] == "ok"
