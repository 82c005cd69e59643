"""The rows that the sweep found, held against the pairs that it ran."""

import shlex
from pathlib import Path

import pytest

from support.replica import MATRIX
from support.wheels import wheel

ROCM = {"0.4.35": "6.0", "0.5.0": "6.3", "0.6.0": "7.0", "0.7.1": "7.1", "0.10.0": "7.2"}
# On this JAX, this release of the library failed, and that one ran.
BOUNDARIES = [
    ("0.4.35", "dm-haiku", "0.0.17", "0.0.16", "haiku-too-new"),
    ("0.5.0", "orbax-checkpoint", "0.11.24", "0.11.23", "orbax-save-too-new"),
]
each_boundary = pytest.mark.parametrize(("jax", "library", "fails", "runs", "rule"), BOUNDARIES)
LIBRARY_RULES = {rule.id for rule in MATRIX.rules.values() if "sweep/jobs.py" in str(rule.evidence)}


def audited(rocmpin, jax, *pins):
    """The findings of the libraries' rules."""
    lines = "\n".join([f"jax=={jax}", *pins])
    result = rocmpin("audit - --rocm 7.2 --python-version 3.12 --format json", stdin=lines)
    return result.rules() & LIBRARY_RULES


def undated(library, *versions):
    """Options for a folder of wheels, which has no upload dates."""
    for version in versions:
        wheel(library, version, ["jax"]).save(Path("wheels"))
    return "--find-links wheels --python-version 3.11"


@each_boundary
def test_an_audit_tells_the_two_sides_of_a_boundary_apart(rocmpin, jax, library, fails, runs, rule):
    assert audited(rocmpin, jax, f"{library}=={fails}") == {rule}
    assert audited(rocmpin, jax, f"{library}=={runs}") == set()


@each_boundary
def test_without_dates_the_rows_alone_steer(rocmpin, replica, jax, library, fails, runs, rule):
    result = rocmpin(f"lock jax {library} --rocm {ROCM[jax]} {undated(library, fails, runs)} --format json")
    assert (result.versions["jax"], result.versions[library]) == (jax, runs)


@each_boundary
def test_a_pinned_bad_pair_is_refused_with_commands_that_work(rocmpin, replica, jax, library, fails, runs, rule):
    options = f"--rocm {ROCM[jax]} {undated(library, fails, runs)} --format json"
    refusal = rocmpin(f"lock jax=={jax} {library}=={fails} {options}")
    assert (refusal.status, refusal.rules("error")) == (1, {rule})
    assert refusal.json["alternatives"]
    for command in refusal.json["alternatives"]:
        assert rocmpin("", *shlex.split(command)[1:]).status == 0
