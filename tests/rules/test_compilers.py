"""XLA and Triton each refuse the GPUs that are not on a list of their own."""

import pytest

from support.hosts import needs_rocm7_wheels

OVERRIDDEN = {"gfx1031": "10.3.0", "gfx1032": "10.3.0", "gfx1036": "10.3.0", "gfx1102": "11.0.0"}
REFUSED = ("gfx1010", "gfx1152", "gfx1153")
ON_312 = "--python-version 3.12 --format json"


@pytest.mark.slow
@pytest.mark.parametrize("rocm", ["6.4", "7.2", "7.14", "10.1", "10.2"])
@pytest.mark.parametrize("gfx", [*OVERRIDDEN, *REFUSED])
def test_a_gpu_that_xla_refuses_gets_an_override_or_a_refusal(rocmpin, replica, rocm, gfx):
    outcome = rocmpin(f"lock jax --rocm {rocm} --gfx {gfx} {ON_312}")
    if gfx in REFUSED:
        assert (outcome.status, bool(outcome.rules("error") & {"gfx-refused", "gfx-missing"})) == (1, True)
    else:
        warning = outcome.finding("gfx-override")
        assert (outcome.status, warning["severity"]) == (0, "warning")
        assert (f"={OVERRIDDEN[gfx]}" in warning["fix"], "unconfirmed" in warning["message"]) == (True, True)


@pytest.mark.slow
def test_a_build_that_accepts_the_gpu_is_chosen_and_offered(rocmpin, replica):
    target = f"--rocm 7.2 --gfx gfx906 {ON_312}"
    assert rocmpin(f"lock jax --strict {target}").versions["jax-rocm7-pjrt"] == "0.10.1.post1"
    refusal = rocmpin(f"lock jax==0.10.2 jaxlib==0.10.2 {target}")
    assert refusal.rules("error") == {"gfx-refused"}
    offered = rocmpin(refusal.json["alternatives"][0].removeprefix("rocmpin ").replace("'", ""), "--format", "json")
    assert (offered.status, offered.versions["jax"]) == (0, "0.10.1")


@pytest.mark.parametrize(
    ("line", "target", "rules"),
    [
        ("jax-rocm7-pjrt==0.10.0", "7.2 --gfx gfx1103", set()),
        ("jax-rocm60-pjrt==0.4.35", "6.4 --gfx gfx1101", {"gfx-override"}),
        ("jax-rocm60-pjrt==0.5.0", "6.3 --gfx gfx1101", {"gfx-override"}),  # it has the code, and refuses all the same
        ("jax-rocm7-pjrt==0.10.0+rocm7.14.0", "7.14 --gfx gfx1152", {"gfx-refused"}),  # as PyPI's 0.10.0 does
        ("jax-rocm7-pjrt==0.14.0+rocm7.14.0", "7.14 --gfx gfx1152", set()),  # newer than any that was read
        ("jax-rocm60-pjrt==0.4.35+rocm6.4.1", "6.4 --gfx gfx1201", set()),  # AMD may have added its new GPU
        ("triton==3.4.0", "6.4 --gfx gfx906", {"gfx-refused"}),
        ("triton==3.8.0", "7.2 --gfx gfx906", set()),
        ("triton==3.9.0", "7.14 --gfx gfx1030", {"gfx-refused"}),
    ],
)
def test_whose_list_counts(rocmpin, line, target, rules):
    found = rocmpin(f"audit - --rocm {target} {ON_312}", stdin=line).rules()
    assert {rule for rule in found if rule.startswith("gfx-")} == rules


def test_the_sdk_must_serve_the_target_that_the_gpu_passes_for(rocmpin):
    def errors(extras):
        lines = f"jax==0.12.0\njax-rocm7-plugin==0.12.0\njax-rocm7-pjrt==0.12.0\nrocm[libraries,{extras}]==7.14.0"
        return rocmpin(f"audit - --rocm 7.14 --gfx gfx1031 {ON_312}", stdin=lines).rules("error")

    assert (errors("device-gfx1031"), errors("device-gfx1031,device-gfx1030")) == ({"gfx-missing"}, set())


@needs_rocm7_wheels
@pytest.mark.parametrize("asked", ["jax", "jax torch"])
def test_with_no_rocm_the_sdk_comes_with_the_kernels_for_the_override(rocmpin, replica, asked):
    outcome = rocmpin(f"lock {asked} --gfx gfx1102 {ON_312}")
    assert outcome.status == 0, outcome.out
    assert {"rocm-sdk-device-gfx1100", "rocm-sdk-device-gfx1102"} <= outcome.versions.keys()


def test_explain_blames_the_list_and_not_the_code(rocmpin):
    log = (
        "StreamExecutor ROCM device (0) is of unsupported AMDGPU version : gfx1102.\n"
        "RuntimeError: Unable to initialize backend 'rocm': INTERNAL: no supported devices found for platform ROCM"
    )
    assert rocmpin("explain - --format json", stdin=log).rules("error") == {"gfx-refused"}
