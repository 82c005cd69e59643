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
    ("0.5.0", "orbax-checkpoint", "0.11.17", "0.11.16", "orbax-import-too-new"),
    ("0.4.35", "ott-jax", "0.5.1", "0.5.0", "ott-too-new"),
    ("0.4.35", "kfac-jax", "0.0.7", "0.0.6", "kfac-too-new"),
    ("0.6.0", "equinox", "0.11.10", "0.11.11", "equinox-too-old-for-0.6"),
    ("0.7.1", "equinox", "0.12.1", "0.12.2", "equinox-too-old-for-0.7"),
    ("0.10.0", "equinox", "0.13.0", "0.13.1", "equinox-too-old-for-0.10"),
    ("0.6.0", "dm-haiku", "0.0.13", "0.0.14", "haiku-too-old-for-0.6"),
    ("0.7.1", "orbax-checkpoint", "0.11.16", "0.11.17", "orbax-too-old"),
    ("0.7.1", "numpyro", "0.18.0", "0.19.0", "numpyro-too-old-for-0.7"),
    ("0.10.0", "numpyro", "0.20.1", "0.21.0", "numpyro-too-old-for-0.10"),
    ("0.5.0", "jax-md", "0.2.8", "0.2.26", "jax-md-too-old"),
]
# These pins failed on the first JAX, and ran on the second.
PAIRS = [
    ("dm-haiku==0.0.17", "0.4.35", "0.4.36", "haiku-too-new"),
    ("dm-haiku==0.0.16", "0.12.0", "0.10.0", "haiku-too-old-for-0.11"),
    ("orbax-checkpoint==0.11.24", "0.5.0", "0.6.0", "orbax-save-too-new"),
    ("kfac-jax==0.0.8", "0.9.2", "0.9.1", "kfac-too-old"),
    ("flax==0.10.2", "0.10.0", "0.7.1", "flax-nnx-too-old"),
    ("chex==0.1.89", "0.7.1", "0.6.0", "chex-too-old"),
    ("tensorflow-probability==0.25.0", "0.7.1", "0.6.0", "tfp-too-old"),
    ("jraph==0.0.6.dev0", "0.6.0", "0.5.0", "jraph-too-old"),
    ("lineax==0.0.8 equinox==0.13.0", "0.7.1", "0.6.0", "lineax-on-jax-0.7.1"),
]
each_boundary = pytest.mark.parametrize(("jax", "library", "fails", "runs", "rule"), BOUNDARIES)
LIBRARY_RULES = {rule.id for rule in MATRIX.rules.values() if "sweep/jobs.py" in str(rule.evidence)}


def audited(rocmpin, jax, *pins):
    """The findings of the libraries' rules."""
    lines = "\n".join([f"jax=={jax}", *pins])
    result = rocmpin("audit - --rocm 7.2 --python-version 3.12 --format json", stdin=lines)
    return result.rules() & LIBRARY_RULES


def undated(library, *versions):
    """Options for a directory of wheels, which has no upload dates."""
    for version in versions:
        wheel(library, version, ["jax"]).save(Path("wheels"))
    return "--find-links wheels --python-version 3.11"


@each_boundary
def test_an_audit_tells_the_two_sides_of_a_boundary_apart(rocmpin, jax, library, fails, runs, rule):
    assert audited(rocmpin, jax, f"{library}=={fails}") == {rule}
    assert audited(rocmpin, jax, f"{library}=={runs}") == set()


@pytest.mark.parametrize(("pins", "fails", "runs", "rule"), PAIRS)
def test_an_audit_tells_the_jax_that_fails_from_the_one_that_runs(rocmpin, pins, fails, runs, rule):
    assert audited(rocmpin, fails, *pins.split()) == {rule}
    assert audited(rocmpin, runs, *pins.split()) == set()


@pytest.mark.parametrize("pins", ["equinox==0.13.0", "jax-md==0.2.27 jraph==0.0.6.dev0"])
def test_what_never_meets_a_fault_is_no_alarm(rocmpin, pins):
    assert audited(rocmpin, "0.7.1", *pins.split()) == set()


def test_brax_keeps_a_mujoco_that_it_can_load_models_with(rocmpin, replica):
    wheel("brax", "0.14.2", ["jax", "mujoco"]).save(Path("wheels"))
    result = rocmpin(f"lock brax --rocm 7.2 {undated('mujoco', '4.0.1', '4.1.0')} --format json")
    assert result.versions["mujoco"] == "4.0.1"


@pytest.mark.parametrize(
    ("frame", "rule"),
    [
        ("ott/tools/conformal.py", "ott-too-new"),
        ("kfac_jax/_src/tracer.py", "kfac-too-new"),
        ("a.py", "library-too-new"),
    ],
)
def test_an_error_that_libraries_share_is_laid_to_the_one_in_the_traceback(rocmpin, frame, rule):
    log = f'File "{frame}", line 1\nTypeError: register_dataclass() missing 2 required positional arguments'
    assert rocmpin("explain --format json", stdin=log).rules() == {rule}


@each_boundary
def test_without_dates_the_rows_alone_steer(rocmpin, replica, jax, library, fails, runs, rule):
    result = rocmpin(f"lock jax {library} --rocm {ROCM[jax]} {undated(library, fails, runs)} --format json")
    assert (result.versions["jax"], result.versions[library]) == (jax, runs)


@pytest.mark.slow
@each_boundary
def test_a_pinned_bad_pair_is_refused_with_commands_that_work(rocmpin, replica, jax, library, fails, runs, rule):
    options = f"--rocm {ROCM[jax]} {undated(library, fails, runs)} --format json"
    refusal = rocmpin(f"lock jax=={jax} {library}=={fails} {options}")
    assert (refusal.status, refusal.rules("error")) == (1, {rule})
    assert refusal.json["alternatives"]
    for command in refusal.json["alternatives"]:
        assert rocmpin("", *shlex.split(command)[1:]).status == 0
