"""With no ROCm on the host, a refusal names its real cause, and whatever it advises has been resolved."""

import shlex
from pathlib import Path

import pytest

from rocmpin.resolve import no_system_rocm
from support.hosts import write
from support.wheels import wheel

PYTHON = "--python-version 3.11"


def run_offer(rocmpin, command):
    return rocmpin("", *shlex.split(command)[1:])


@pytest.mark.parametrize(
    ("asked", "headline"),
    [
        ("torch==2.8.0 torch==2.7.1", "torch 2.8.0 and torch 2.7.1 cannot be installed together [no-solution]"),
        ("torch==2.8.0 app -f wheels", "torch 2.8.0 and app cannot be installed together [no-solution]"),
        ("torch==2.8.0 torchvision==0.22.1", "torch 2.8.0 and torchvision 0.22.1 cannot be installed together"),
        ("jax==0.5.3", "No ROCm build of jax 0.5.3 exists. [not-on-index]"),
    ],
)
def test_what_no_rocm_would_cure_blames_none(rocmpin, replica, asked, headline):
    wheel("app", "1", ["torch==2.7.1"]).save(Path("wheels"))
    told = rocmpin(f"lock {asked} --gfx gfx942 {PYTHON}").err
    refusal = told[told.index("error: ") :]
    assert refusal.startswith(f"error: {headline}")
    assert "ROCm" not in refusal.replace("No ROCm build", "")
    assert "this works:" in refusal


def test_a_librarys_pin_that_needs_a_system_rocm_is_said_to(rocmpin, replica):
    wheel("app", "1", ["jax==0.4.35"]).save(Path("wheels"))
    result = rocmpin(f"lock app -f wheels --gfx gfx1100 {PYTHON} --format json")
    assert (result.rules("error"), result.json["target"]["rocm"]) == ({"rocm-not-found"}, None)
    assert "install ROCm 6." in result.finding("rocm-not-found")["fix"]


def test_no_system_rocm_is_advised_where_the_request_would_be_refused_on_it(rocmpin, replica):
    told = rocmpin(f"lock jax==0.4.35 absent --gfx gfx1100 {PYTHON}").err
    assert "[rocm-not-found]" in told
    assert "install ROCm" not in told


def test_vllm_gets_one_command_for_all_that_is_in_its_way(rocmpin, replica):
    assert "hint: use" not in rocmpin(f"lock vllm --gfx gfx942 {PYTHON}").err
    (command,) = rocmpin(f"lock vllm --gfx gfx942 {PYTHON} --format json").json["alternatives"]
    assert command == "rocmpin lock vllm --gfx gfx942 --python-version 3.12 --glibc 2.35 --format json"
    assert "vllm" in run_offer(rocmpin, command).versions


def test_a_vllm_that_needs_a_system_rocm_says_so_and_can_be_left_out(rocmpin, replica):
    write(Path("in.txt"), "vllm\ntorch")
    assert "# install ROCm 7.2 first" in rocmpin(f"lock -r in.txt --gfx gfx90a {PYTHON}").err
    with_rocm, without = rocmpin(f"lock -r in.txt --gfx gfx90a {PYTHON} --format json").json["alternatives"]
    assert "--rocm 7.2" in with_rocm
    assert run_offer(rocmpin, with_rocm).json["verdict"] == "ok"
    assert "--rocm" not in without
    assert "vllm" not in run_offer(rocmpin, without).versions


@pytest.mark.slow
def test_an_old_vllm_and_its_torch_move_to_a_build_that_brings_its_rocm(rocmpin, replica):
    command, *_ = rocmpin(f"lock torch==2.8.0 vllm --gfx gfx942 {PYTHON} --format json").json["alternatives"]
    assert "--rocm" not in command
    assert run_offer(rocmpin, command).versions["vllm"].endswith("+rocm100")


def test_another_python_is_not_advised_once_it_has_been_tried_in_vain(rocmpin, replica):
    told = rocmpin(f"lock vllm absent --rocm 7.2 {PYTHON}").err
    assert "python-unsupported" in told
    assert "hint: use" not in told


def test_a_pin_takes_the_rocm_that_its_build_is_known_to_work_on(rocmpin, replica):
    result = rocmpin(f"lock jax==0.10.0 --gfx gfx1100 {PYTHON} --format json")
    assert (result.json["target"]["rocm"], result.json["verdict"]) == ("7.14", "ok")


def test_only_the_releases_that_have_a_pinned_build_are_ranked(rocmpin, replica, monkeypatch):
    ranked, rank = set(), no_system_rocm._best_possible_set
    monkeypatch.setattr(no_system_rocm, "_best_possible_set", lambda *given: ranked.add(str(given[-1])) or rank(*given))
    assert rocmpin(f"lock torch==2.5.1 --gfx gfx90a {PYTHON}").status == 0
    assert "6.2" in ranked
    assert all(release.startswith("6.") for release in ranked)


@pytest.mark.slow
def test_two_frameworks_that_move_take_along_what_they_outgrow(rocmpin, replica):
    for version in ("0.1.88", "0.1.91"):
        wheel("chex", version, ["jax"]).save(Path("wheels"))
    asked = "jax==0.5.3 torch==2.7.1 chex==0.1.88 -f wheels"
    command, *_ = rocmpin(f"lock {asked} --gfx gfx1100 {PYTHON} --format json").json["alternatives"]
    assert "chex==0.1.91" in command
    assert run_offer(rocmpin, command).json["verdict"] == "ok"


@pytest.mark.parametrize(("specifier", "is_explained"), [("==3.11", True), ("==3.10.*", False)])
def test_a_requires_python_that_admits_one_patch_is_spelled_out(rocmpin, index, specifier, is_explained):
    index.add(wheel("a", "1", requires_python=specifier))
    told = rocmpin("lock a --rocm 6.4 --python-version 3.11.7").err
    assert f"requires Python {specifier}" in told
    assert ("which is 3.11.0 and no later patch" in told) == is_explained
