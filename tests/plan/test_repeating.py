"""Locking again: the header's command, `--check`, and what is told of the differences."""

import re
from pathlib import Path

import pytest

from rocmpin import Wanted
from rocmpin.plan.command import rebase_onto, rebase_wanted
from support.hosts import write
from support.projects import project
from support.wheels import sdist, wheel

LOCK = Path("locks/requirements.txt")


@pytest.fixture
def locked(rocmpin, index):
    write(Path("app.in"), "app\nother\n")
    for file in (wheel("app", "1", ["old"]), wheel("old", "1"), wheel("other", "1")):
        file.save(Path("wheels"))
    line = f"lock -r app.in -f wheels --no-index --pre --override other==1 --exclude-newer 2030-01-01 -o {LOCK}"
    assert rocmpin(line, "--rocm", "6.2").status == 0
    return LOCK.read_text()


def publish_a_new_app():
    for file in (wheel("app", "2rc1", ["new"]), wheel("new", "1"), wheel("other", "2")):
        file.save(Path("wheels"))


@pytest.mark.parametrize("directory", [".", "locks", "wheels"])
def test_the_command_is_repeated_from_any_directory(rocmpin, locked, monkeypatch, directory):
    path = LOCK.absolute()
    monkeypatch.chdir(directory)
    assert rocmpin("lock --check -o", path).status == 0
    assert rocmpin("lock -o", path).status == 0
    assert path.read_text() == locked


def test_one_package_is_upgraded_with_every_choice_kept(rocmpin, locked, monkeypatch):
    publish_a_new_app()
    monkeypatch.chdir("locks")
    told = rocmpin("lock -P app -P other -P ap").err
    assert re.search(r"added +new +1\n +dropped +old +1\n +moved +app +1 -> 2rc1\n", told)
    assert "-P ap does nothing, as no such package is in the lock; did you mean app?" in told
    assert "--exclude-newer 2030-01-01" in Path(LOCK.name).read_text()


def test_a_flag_goes_before_the_header(rocmpin, locked):
    publish_a_new_app()
    outcome = rocmpin(f"lock -o {LOCK} --override other==2 --rocm 6.3 --format json")
    assert outcome.json["changes"]["moved"] == [{"name": "other", "from": "1", "to": "2"}]
    assert "# rocm: 6.3" in LOCK.read_text()


def test_a_whole_command_takes_choices_back(rocmpin, locked):
    assert "Keeping what" in rocmpin(f"lock app -o {LOCK}").err
    assert "which this command replaces" in rocmpin(f"lock app -f wheels --no-index --rocm 6.2 -o {LOCK}").err
    assert "--pre" not in LOCK.read_text()


def test_check_fails_on_a_change_and_writes_nothing(rocmpin, locked):
    publish_a_new_app()
    assert rocmpin(f"lock --check -o {LOCK}").status == 0
    write(Path("app.in"), "app\n")
    outcome = rocmpin(f"lock --check -o {LOCK} --format json")
    assert (outcome.status, outcome.finding("lock-outdated")["packages"]) == (1, ["other"])
    assert LOCK.read_text() == locked
    assert rocmpin("lock app --check").status == 2


def test_the_date_of_the_matrix_alone_is_no_change(rocmpin, locked):
    LOCK.write_text(re.sub("# matrix: .*", "# matrix: 2020-01-01", locked))
    assert rocmpin(f"lock --check -o {LOCK}").status == 0


def test_paths_as_an_older_header_gives_them_are_found(rocmpin, locked):
    LOCK.write_text(locked.replace("../app.in", "app.in").replace("../wheels", "wheels"))
    assert rocmpin(f"lock -o {LOCK}").status == 0
    assert LOCK.read_text() == locked


def test_a_header_chooses_packages_and_nothing_else(rocmpin, locked):
    LOCK.write_text(locked.replace("-o requirements.txt", "-o elsewhere.txt --venv made -U"))
    publish_a_new_app()
    assert rocmpin(f"lock -o {LOCK}").status == 0
    assert LOCK.read_text() == locked
    assert not list(Path().rglob("elsewhere.txt"))


@pytest.mark.parametrize("command", ["touch made", "rocmpin lock 'app", "rocmpin run -- touch made", "rocmpin lock -r"])
def test_another_command_in_a_header_is_bad_input(rocmpin, locked, command):
    LOCK.write_text(re.sub("# command: .*", f"# command: {command}", locked))
    outcome = rocmpin(f"lock -o {LOCK}")
    assert outcome.status == 2
    assert "has no `rocmpin lock` command" in outcome.err


@pytest.mark.slow
def test_a_lock_carries_its_permission_to_build(rocmpin, index, env):
    index.add(sdist("source", "1"))
    assert rocmpin("lock source --allow-sdist source -o lock.txt").status == 0
    assert rocmpin("install -r lock.txt").status == 0
    assert env.versions == {"source": "1"}


def test_rocm_given_twice_is_remarked_on(rocmpin, locked):
    assert rocmpin(f"lock -o {LOCK} --rocm 6.0 --rocm 6.2").err.count("--rocm is given twice; 6.2 is used") == 1


def test_only_paths_among_requirements_are_moved():
    kept = ["jax[cuda12]>=0.4", "a @ https://example.org/a.whl", "-e git+https://example.org/a", "/abs/project"]
    moved = rebase_wanted(
        Wanted(["-e .[dev]", "lib/a ; os_name == 'posix'", "a.whl", *kept]), rebase_onto(Path("locks"))
    )
    assert moved.requirements == ["-e ..[dev]", "../lib/a ; os_name == 'posix'", "../a.whl", *kept]


@pytest.mark.slow
@pytest.mark.parametrize("lock", ["locks/lock.txt", "locks/pylock.toml", "lock.json"])
def test_a_projects_day(rocmpin, index, env, monkeypatch, lock):
    index.add(wheel("base", "1"), wheel("more", "1"))
    project(Path.cwd(), "demo", ["base"], extras={"dev": ["more"]})
    assert "Taking the project in this directory: -e '.[dev]'" in rocmpin("lock --extra dev -o", lock).err
    path = Path(lock).absolute()
    monkeypatch.chdir("..")
    outcome = rocmpin("lock --check -o", path)
    assert (outcome.status, outcome.err.splitlines()[-1]) == (0, f"{path} is up to date")
    env.unpack(wheel("leftover", "1"))
    assert rocmpin("sync", path, "--venv", env.path).status == 0
    assert set(env.versions) == {"demo", "base", "more"}
    assert "Nothing to do" in rocmpin("sync", path, "--venv", env.path).out
