"""What is still checked of a framework that is meant for the CPU."""

import pytest


@pytest.mark.parametrize(("jaxlib", "errors"), [("0.4.30", {"jaxlib-skew"}), ("0.4.13", set())])
def test_jax_and_jaxlib_must_suit_each_other(rocmpin, jaxlib, errors):
    result = rocmpin("audit - --cpu jax --python-version 3.11 --format json", stdin=f"jax==0.4.13\njaxlib=={jaxlib}")
    assert result.rules("error") == errors
