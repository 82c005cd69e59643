"""`matrix addons`."""

import pytest


def builds(rocmpin, arguments):
    (add_on,) = rocmpin(f"matrix addons {arguments} --format json").json["addons"]
    return add_on["builds"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("bitsandbytes --rocm 6.3", ["bitsandbytes 0.49.2"]),
        ("bitsandbytes --rocm 7.2", ["bitsandbytes 0.51.0"]),
        ("bitsandbytes --rocm 6.3 --gfx gfx906", []),
        ("TorchCodec --rocm 7.2", ["torchcodec 0.13.0"]),
        ("xformers --rocm 7.1", ["xformers 0.0.35"]),
        ("amdsmi --rocm 7.2", []),
        ("tensorflow --rocm 6.0", ["tensorflow-rocm 2.14.0.600"]),
        ("vllm --rocm 7.2 --python-version 3.11", []),
    ],
)
def test_only_a_release_with_nothing_against_it_is_named(rocmpin, arguments, expected):
    assert [row["build"] for row in builds(rocmpin, arguments)] == expected


@pytest.mark.parametrize("name", ["xformers", "torchcodec"])
@pytest.mark.parametrize("rocm", ["6.2", "7.1"])
def test_what_it_names_can_be_locked(rocmpin, replica, name, rocm):
    (row,) = builds(rocmpin, f"{name} --rocm {rocm}")
    pins = " ".join(pin.replace(" ", "==") for pin in (row["build"], row["framework"]))
    result = rocmpin(f"lock {pins} --rocm {rocm} --python-version 3.12 --format json")
    assert (result.status, result.json["verdict"]) == (0, "ok")


def test_a_name_that_the_matrix_lacks_is_bad_usage(rocmpin):
    result = rocmpin("matrix addons left-pad")
    assert (result.status, "no add-on named left-pad" in result.err) == (2, True)
