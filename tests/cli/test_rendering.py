"""What is shown follows from reasons and roles, and each command loads only its own module."""

import sys

import pytest

from support.hosts import run
from support.wheels import sdist, wheel


def test_a_rules_general_advice_gives_way_to_commands_that_work(rocmpin, replica):
    refusal = rocmpin("lock torch==2.3.1 --rocm 5.7 --python-version 3.11").err
    assert "these work:" in refusal
    assert "hint:" not in refusal


def test_an_overlay_is_offered_with_its_risk(rocmpin, replica):
    refusal = rocmpin("lock jax --rocm 6.9").err
    assert "\n  rocmpin lock " in refusal
    assert "upgrade rocmpin or describe that release in a file for --matrix" in refusal


def test_building_an_sdist_is_suggested_beside_the_alternatives(rocmpin, index):
    index.add(sdist("a", "2"), wheel("a", "1"))
    refusal = rocmpin("lock a==2 --rocm 6.0").err
    assert "\n  rocmpin lock a==2 --rocm 6.0 --allow-sdist a" in refusal
    assert "hint: a has no wheel that fits, and --allow-sdist runs a package's own code" in refusal


@pytest.mark.parametrize("name", ["jax-rocm60-pjrt", "torchvision", "torchaudio"])
def test_members_that_follow_from_the_others_are_only_in_the_json(rocmpin, name):
    assert name not in rocmpin("matrix show --rocm 6.2").out
    assert name in rocmpin("matrix show --rocm 6.2 --format json").out


def test_a_command_imports_no_other():
    program = "import sys; from rocmpin.cli import main; main(['cache', 'dir']); print(*sys.modules)"
    modules = run([sys.executable, "-c", program]).split()
    commands = {name.rpartition(".")[2] for name in modules if name.startswith("rocmpin.cli.commands.")}
    assert commands == {"cache", "common"}
    assert "rocmpin.cli.debuglog" not in modules
