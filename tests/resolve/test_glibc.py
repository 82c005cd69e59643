"""A wheel that only the target's glibc rules out."""

import shlex

import pytest

from support.projects import project
from support.wheels import sdist, wheel

LOCK = "lock --rocm 6.3 --python-version 3.11"


def needing(minor, name, version, requires=(), python="cp311", machine="x86_64"):
    return wheel(name, version, requires, tag=f"{python}-{python}-manylinux_2_{minor}_{machine}")


def test_the_oldest_glibc_that_would_do_is_named(rocmpin, index):
    index.add(needing(31, "viewer", "1"), needing(31, "viewer", "2"), needing(34, "viewer", "3"))
    index.add(needing(17, "viewer", "4", python="cp312"))
    assert "but the wheel of viewer 2 needs glibc 2.31, and 2.28 was assumed" in rocmpin(f"{LOCK} viewer").err


def test_a_stated_glibc_is_named_and_left_alone(rocmpin, index):
    index.add(needing(31, "viewer", "1"))
    result = rocmpin(f"{LOCK} viewer --glibc 2.28")
    assert "the wheel of viewer 1 needs glibc 2.31, and the target machine has 2.28" in result.err
    assert "hint: use a machine or a container with glibc 2.31" in result.err
    assert "--glibc" not in result.err


@pytest.mark.parametrize("other", [{"python": "cp312"}, {"machine": "aarch64"}])
def test_glibc_is_not_blamed_where_a_newer_one_would_not_help(rocmpin, index, other):
    index.add(needing(31, "viewer", "1", **other))
    result = rocmpin(f"{LOCK} viewer")
    assert result.status == 1
    assert "glibc" not in result.err


def test_it_is_named_as_the_reason_for_an_sdist(rocmpin, index):
    index.add(needing(31, "viewer", "1"), sdist("viewer", "1"))
    assert "would run its code; the wheel of viewer 1 needs glibc 2.31" in rocmpin(f"{LOCK} viewer").err


@pytest.fixture
def offered(rocmpin):
    """Gives what each offered command has after the target, once it has been run."""

    def call(*arguments):
        commands = rocmpin(f"{LOCK} --format json", *arguments).json["alternatives"]
        for command in commands:
            assert rocmpin("", *shlex.split(command)[1:]).status == 0, command
        return [
            command.partition("--python-version 3.11")[2].removesuffix("--format json").strip() for command in commands
        ]

    return call


def test_a_newer_glibc_is_offered_before_a_pin_is_moved(rocmpin, offered, index):
    index.add(needing(31, "viewer", "1"), needing(28, "viewer", "2"))
    project(".", "demo", ["viewer<2"])
    assert offered("-e", ".") == ["--glibc 2.31", "--override viewer==2"]
    assert "hint: --glibc 2.31 is right only if `ldd --version`" in rocmpin(f"{LOCK} -e .").err
    assert offered("-e", ".", "--glibc", "2.28") == ["--glibc 2.28 --override viewer==2"]


@pytest.mark.slow
def test_one_command_meets_every_wheel_and_sdist(offered, index):
    index.add(needing(31, "viewer", "1", ["codec", "keys"]), needing(34, "codec", "1"), sdist("keys", "1"))
    assert offered("viewer") == ["--glibc 2.34 --allow-sdist keys"]


@pytest.mark.slow
def test_it_is_offered_before_building_the_same_release(offered, index):
    index.add(needing(31, "viewer", "1"), sdist("viewer", "1"))
    assert offered("viewer") == ["--glibc 2.31", "--allow-sdist viewer"]


def test_it_is_offered_where_another_conflict_hid_it(offered, index):
    index.add(wheel("base", "1"), wheel("app", "1", ["viewer"]), needing(31, "viewer", "1"))
    project(".", "demo", ["base==2", "app"])
    assert offered("-e", ".") == ["--glibc 2.31 --override base==1"]
