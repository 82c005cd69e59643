"""Sdists: none is dodged, all are named at once, none runs unasked, and some are built against the plan's torch."""

import io
import sys

import pytest

from support.projects import project
from support.wheels import File, sdist, wheel

OLD_PKG_INFO = b"Metadata-Version: 1.1\nName: a\nVersion: 1\n"


def leaves_a_mark(path):
    return f"open({str(path)!r}, 'w').close()"


def first_alternative(outcome):
    return outcome.json["alternatives"][0].removeprefix("rocmpin ")


@pytest.mark.slow
def test_one_refusal_names_every_sdist_and_its_command_works(rocmpin, index, tmp_path):
    ran = leaves_a_mark(tmp_path / "ran")
    index.add(sdist("a", "1", ["b", "c"], first=ran), sdist("b", "1", first=ran), wheel("c", "1", ["d"]))
    index.add(sdist("d", "1", first=ran))
    refused = rocmpin("lock a --format json")
    assert (refused.status, [finding["packages"] for finding in refused.json["findings"]]) == (1, [["a"], ["b"], ["d"]])
    assert not (tmp_path / "ran").exists()
    assert rocmpin(f"{first_alternative(refused)} --format json").versions == dict.fromkeys("abcd", "1")
    assert rocmpin("lock a --allow-sdist :all: --format json").versions == dict.fromkeys("abcd", "1")


def test_the_requirements_of_an_old_sdist_are_read_from_its_egg_info(rocmpin, index):
    requires = b'b\n\n[:python_version > "3"]\nc\n\n[:python_version < "3"]\nd\n\n[tests]\ne\n'
    index.add(sdist("a", "1", members={"PKG-INFO": OLD_PKG_INFO, "src/a.egg-info/requires.txt": requires}))
    index.add(*(sdist(name, "1") for name in "bcde"))
    assert "a, b and c would have to be built from source" in rocmpin("lock a").err


def test_an_sdist_that_cannot_be_read_is_still_named(rocmpin, index):
    index.add(File("a-1.tar.gz", b"no archive"))
    refused = rocmpin("lock a")
    assert (refused.status, "--allow-sdist a" in refused.err) == (1, True)


def test_a_far_older_wheel_is_no_way_round(rocmpin, index):
    index.add(sdist("a", "0.16.0"), wheel("a", "0.3.1"))
    refused = rocmpin("lock a")
    assert (refused.status, "a-0.16.0.tar.gz is a source archive" in refused.err) == (1, True)
    assert rocmpin("lock a<0.4 --format json").versions == {"a": "0.3.1"}


def test_nor_is_an_older_release_of_the_package_that_needs_it(rocmpin, index):
    index.add(wheel("parent", "2", ["a"]), wheel("parent", "1"), sdist("a", "1"))
    assert "a-1.tar.gz (for parent) is a source archive" in rocmpin("lock parent").err


def test_a_wheel_of_the_same_series_stands_in(rocmpin, index):
    index.add(sdist("a", "1.2.1"), wheel("a", "1.2.0"))
    assert rocmpin("lock a --format json").versions == {"a": "1.2.0"}


def test_a_release_that_has_left_this_python_behind_is_not_compiled(rocmpin, index):
    index.add(sdist("a", "2"), wheel("a", "2", tag="cp399-cp399-manylinux2014_x86_64"), wheel("a", "1"))
    assert rocmpin("lock a --format json").versions == {"a": "1"}


def test_an_old_sdist_does_not_hide_a_conflict(rocmpin, index):
    index.add(wheel("a", "2", ["b<1"]), sdist("a", "0.1"), wheel("b", "1"))
    refused = rocmpin("lock a b==1")
    assert (refused.status, "from source" in refused.err) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("Yes\n", 0), ("n\n", 1), ("\n", 1), ("", 1)])
def test_a_terminal_is_asked(rocmpin, index, monkeypatch, answer, status):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    index.add(sdist("a", "1", ["b"]), sdist("b", "1"))
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True, raising=False)
    monkeypatch.setattr(io, "TextIOWrapper", Terminal)
    outcome = rocmpin("lock a -q", stdin=answer)
    assert (outcome.status, outcome.err.count("Build a and b from source? [y/N]")) == (status, 1)
    assert ("--allow-sdist a --allow-sdist b" in outcome.out) == (status == 0)


def test_a_pipe_is_not_asked(rocmpin, index):
    index.add(sdist("a", "1"))
    outcome = rocmpin("lock a", stdin="y\n")
    assert (outcome.status, "[y/N]" in outcome.err) == (1, False)


@pytest.mark.slow
def test_a_lock_remembers_the_leave(rocmpin, index, env):
    index.add(sdist("a", "1"))
    assert rocmpin("lock a --allow-sdist a -o lock.txt").status == 0
    assert (rocmpin("install -r lock.txt").status, env.versions) == (0, {"a": "1"})


def kernels(seen, **options):
    """Its build writes down the torch that it finds."""
    first = f"import importlib.metadata as found; open({str(seen)!r}, 'w').write(found.version('torch'))"
    return sdist("kernels", "1", ["torch"], first=first, **options)


DECLARED = {"build_requires": ["torch"]}
IMPORTED = {"members": {"setup.py": b"try:\n    import torch\nexcept ImportError:\n    pass\n"}}


@pytest.fixture
def extras(tmp_path):
    """A directory for --find-links."""
    return tmp_path / "extras"


@pytest.mark.slow
@pytest.mark.parametrize("options", [DECLARED, IMPORTED])
def test_it_is_built_against_the_plans_torch(rocmpin, replica, env, extras, tmp_path, options):
    kernels(tmp_path / "seen", **options).save(extras)
    assert rocmpin("lock kernels --rocm 6.3 --allow-sdist kernels -o lock.txt -f", extras).status == 0
    assert not (tmp_path / "seen").exists(), "a lock does not build it"
    assert rocmpin("install -r lock.txt --no-compile -f", extras).status == 0
    assert (env.versions["kernels"], (tmp_path / "seen").read_text()) == ("1", env.versions["torch"])
    assert "+rocm6.3" in env.versions["torch"]


@pytest.mark.slow
def test_it_is_built_against_the_installed_torch_and_again_for_another(rocmpin, replica, env, extras, tmp_path):
    kernels(tmp_path / "seen", **DECLARED).save(extras)
    assert rocmpin("install torch --rocm 6.3 --no-compile").status == 0
    assert rocmpin("install kernels --rocm 6.3 --allow-sdist kernels -f", extras).status == 0
    assert (tmp_path / "seen").read_text() == env.versions["torch"]
    assert rocmpin("download kernels --rocm 6.1 --allow-sdist kernels -d house -f", extras).status == 0
    assert "+rocm6.1" in (tmp_path / "seen").read_text()


@pytest.mark.slow
def test_a_failed_build_leaves_torch_uninstalled_too(rocmpin, replica, env, extras):
    sdist("kernels", "1", ["torch"], first="raise SystemExit('hipcc: not found')", **DECLARED).save(extras)
    failed = rocmpin("install kernels --rocm 6.3 --allow-sdist kernels -f", extras)
    assert (failed.status != 0, "hipcc: not found" in failed.err, env.versions) == (True, True, {})


def test_a_build_that_needs_torch_brings_the_rocm_one(rocmpin, replica, extras):
    sdist("kernels", "1", **DECLARED).save(extras)
    assert (
        "+rocm6.3"
        in rocmpin("lock kernels --rocm 6.3 --allow-sdist kernels --format json -f", extras).versions["torch"]
    )


def test_several_are_told_of_in_one_sentence(rocmpin, index):
    index.add(sdist("a", "1", ["b"]), sdist("b", "1"))
    told = rocmpin("lock a").err
    assert "a-1.tar.gz and b-1.tar.gz (for a) are source archives, and building them would run their code" in told
    assert told.count("building them") == 1 and "building it" not in told


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["-r in.txt", "-e ."])
def test_doing_without_is_offered_for_what_only_the_users_files_list(rocmpin, index, tmp_path, asked):
    index.add(sdist("kernels", "1", ["part"]), sdist("part", "1"), sdist("needed", "1"))
    index.add(wheel("library", "1", ["needed"]))
    lines = ["kernels", "library", "needed"]
    project(tmp_path / "work", "demo", lines)
    (tmp_path / "work/in.txt").write_text("\n".join(lines))
    building, leaner = rocmpin(f"lock {asked} --format json").json["alternatives"]
    assert "--allow-sdist kernels" in building
    assert "--allow-sdist needed  # loses kernels\n" in rocmpin(f"lock {asked}").err
    assert leaner == f"rocmpin lock {asked} --without kernels --allow-sdist needed --format json"
    assert rocmpin(leaner.removeprefix("rocmpin ")).versions.keys() - {"demo"} == {"library", "needed"}


@pytest.mark.slow
@pytest.mark.parametrize(("has_a_wheel", "versions"), [(True, {"gym": "1", "engine": "2"}), (False, {"gym": "1"})])
def test_after_a_failed_build_the_cause_is_quoted_and_a_way_round_is_named(rocmpin, index, env, has_a_wheel, versions):
    output = "error: subprocess-exited-with-error\n   Could not find a functional BLAS.\n" + "more\n" * 30
    fails = f"print({output!r}); raise SystemExit(1)"
    index.add(wheel("gym", "1", ["engine<2"]), sdist("engine", "1", first=fails), *[wheel("engine", "2")] * has_a_wheel)
    outcome = rocmpin("install gym --allow-sdist engine")
    assert (outcome.status, "functional BLAS" in outcome.err, "exited-with-error" in outcome.err) == (3, True, False)
    assert rocmpin(outcome.err.split("`rocmpin ")[1].partition("`")[0]).status == 0
    assert {name: version for name, version in env.versions.items() if name in ("gym", "engine")} == versions


@pytest.mark.parametrize(("setup", "is_said"), [(b"setup(ext_modules=[solver])", True), (b"setup()", False)])
def test_an_offer_says_what_it_would_have_to_compile(rocmpin, index, setup, is_said):
    index.add(sdist("a", "1", members={"setup.py": setup}))
    assert ("# a has code to compile, which was not tried" in rocmpin("lock a").err) == is_said


@pytest.mark.parametrize(("standard", "is_held"), [("c++17", True), ("c++20", False)])
def test_an_extension_gets_a_torch_whose_headers_its_standard_can_compile(rocmpin, replica, standard, is_held):
    setup = f"from torch.utils.cpp_extension import CppExtension\nflags = ['-std={standard}']"
    (project("kernels", "kernels", ["torch"]) / "setup.py").write_text(setup)
    outcome = rocmpin("lock ./kernels --rocm 7.2 --python-version 3.11 --format json")
    assert (not outcome.versions["torch"].startswith("2.14"), "held-back" in outcome.rules()) == (is_held, is_held)
