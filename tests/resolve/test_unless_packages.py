"""A rule's `unless` holds wherever in the solution its package is, and steers when that package does not come."""

from pathlib import Path

import pytest

from support.hosts import write
from support.wheels import wheel


def rule(when, unless, more=""):
    keys = f'id = "site-bug"\nwhen = "{when}"\nunless = "{unless}"\n{more}\nsummary = "s"\nfix = "f"'
    evidence = 'evidence = "reported"\ncite = "our cluster"\nchecked = 2026-12-25'
    return write(Path("site.toml"), f"schema = 1\n[[rule]]\n{keys}\n{evidence}\n")


@pytest.mark.parametrize("excuse", ["flax", "numpy"], ids=["asked for", "brought by another"])
def test_a_set_is_taken_when_its_excuse_is_in_the_solution(rocmpin, replica, excuse):
    site = rule("jax==0.4.35", excuse)
    result = rocmpin("lock jax==0.4.35 flax --rocm 6.0 --python-version 3.11 --format json --matrix", site)
    assert (result.json["verdict"], result.versions["jax"]) == ("ok", "0.4.35")


@pytest.mark.slow
def test_without_its_excuse_the_rule_refuses(rocmpin, replica):
    site = rule("jax==0.4.35", "flax")
    result = rocmpin("lock jax==0.4.35 --rocm 6.0 --python-version 3.11 --format json --matrix", site)
    assert (result.status, result.rules("error")) == (1, {"site-bug"})


def test_triton_is_excused_too(rocmpin, replica):
    site = rule("triton<3.10", "filelock")
    assert rocmpin("lock triton filelock --rocm 6.4 --python-version 3.11 --matrix", site).status == 0


@pytest.mark.parametrize(
    ("asked", "unless", "more", "expected"),
    [
        ("a", "b", "", {"a": "1"}),
        ("a b", "b", "", {"a": "2", "b": "2"}),
        ("a b", "b<2", "", {"a": "2", "b": "1"}),
        ("a b==2", "b<2", "", {"a": "1", "b": "2"}),
        ("a c", "b", 'needs = "c<2"', {"a": "2", "c": "1"}),
        ("a b c", "b", 'needs = "c<2"', {"a": "2", "b": "2", "c": "2"}),
    ],
)
def test_the_resolver_steers_round_a_rule_that_is_not_excused(rocmpin, index, asked, unless, more, expected):
    index.add(*(wheel(name, version) for name in "abc" for version in "12"))
    result = rocmpin(f"lock {asked} --format json --matrix", rule("a==2", unless, more))
    assert (result.json["verdict"], result.versions) == ("ok", expected)
