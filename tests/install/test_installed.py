"""What other tools, and earlier installs, have left in an environment."""

import json
import shutil

import pytest

from support.hosts import write
from support.wheels import wheel


@pytest.fixture
def checkout(env, tmp_path):
    """As `setup.py develop` leaves it."""
    directory = tmp_path / "checkout"
    write(directory / "mine/__init__.py", "__version__ = 'checkout'")
    write(directory / "mine.egg-info/PKG-INFO", "Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    write(directory / "mine.egg-info/top_level.txt", "mine\n")
    write(directory / "mine.egg-info/requires.txt", "base<2\n\n[:python_version < '3']\nbase<1\n\n[docs]\nbase<1\n")
    write(env.site / "mine.egg-link", f"{directory}\n.")
    write(env.site / "easy-install.pth", f"{directory}\n/another/checkout\n")
    return directory


def test_a_develop_install_meets_requirements_and_has_its_own(rocmpin, index, env, checkout):
    index.add(wheel("mine", "9"), wheel("base", "1"), wheel("base", "2"), wheel("app", "1", ["mine"]))
    assert rocmpin("install app").status == 0
    assert env.versions == {"app": "1", "base": "1"}
    assert env.evaluate("mine.__version__", "mine") == "checkout"
    assert "the installed mine 1 requires base<2" in rocmpin("install base==2").err
    assert "shadowed" not in rocmpin("doctor --format json").rules()


def test_a_develop_install_is_replaced_only_when_it_is_named(rocmpin, index, env, checkout):
    index.add(wheel("mine", "9"), wheel("base", "1"), wheel("app", "1", ["mine"]), wheel("app", "2", ["mine>1"]))
    files = sorted(checkout.rglob("*"))
    assert rocmpin("install app --format json").versions == {"app": "1", "base": "1", "mine": "1"}
    assert rocmpin("install app==2 --format json").rules("error") == {"editable-replaced"}
    (offered,) = rocmpin("install app==2 --dry-run --format json").json["alternatives"]
    assert rocmpin(offered.removeprefix("rocmpin")).status == 0
    assert rocmpin("install app==2 mine").status == 0
    assert env.evaluate("mine.__version__", "mine") == "9"
    assert (env.site / "easy-install.pth").read_text() == "/another/checkout\n"
    assert (sorted(checkout.rglob("*")), list(env.site.glob("*.egg-link"))) == (files, [])


@pytest.mark.parametrize(
    "listing", [{"installed-files.txt": "../mine/__init__.py\n../mine/old.py\nPKG-INFO\n"}, {"top_level.txt": "mine\n"}]
)
def test_an_egg_info_install_is_upgraded(rocmpin, index, env, listing):
    index.add(wheel("mine", "2"))
    for name, text in {"PKG-INFO": "Name: mine\nVersion: 1\n", **listing}.items():
        write(env.site / "mine-1-py3.11.egg-info" / name, text)
    write(env.site / "mine/__init__.py")
    write(env.site / "mine/old.py")
    assert rocmpin("install mine --upgrade --no-compile").status == 0
    assert sorted(path.name for path in env.site.iterdir()) == ["mine", "mine-2.dist-info"]
    assert [path.name for path in (env.site / "mine").iterdir()] == ["__init__.py"]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_egg_is_upgraded(rocmpin, index, env, is_zipped):
    index.add(wheel("mine", "2"))
    write(env.site / "mine-1-py3.11.egg/EGG-INFO/PKG-INFO", "Name: mine\nVersion: 1\n")
    write(env.site / "mine-1-py3.11.egg/mine/__init__.py")
    if is_zipped:
        egg = env.site / "mine-1-py3.11.egg"
        archive = shutil.make_archive("egg", "zip", egg)
        shutil.rmtree(egg)
        shutil.move(archive, egg)
    write(env.site / "easy-install.pth", "./mine-1-py3.11.egg\n")
    assert rocmpin("install mine --format json").json["outcome"] == "unchanged"
    assert rocmpin("install mine==2").status == 0
    assert sorted(path.name for path in env.site.iterdir()) == ["easy-install.pth", "mine", "mine-2.dist-info"]


def test_a_distutils_install_is_refused_as_pip_refuses_it(rocmpin, index, env):
    index.add(wheel("mine", "2"))
    write(env.site / "mine-1-py3.11.egg-info", "Name: mine\nVersion: 1\n")
    assert "cannot be replaced" in rocmpin("install mine==2").err


def test_what_conda_installed_is_kept_where_a_set_allows(rocmpin, index, env):
    index.add(wheel("base", "2"), wheel("app", "1", ["base"]), wheel("app", "2", ["base>=2"]))
    env.unpack(wheel("base", "1"))
    assert rocmpin("install app --dry-run --format json").versions == {"app": "2", "base": "2"}
    write(env.site / "base-1.dist-info/INSTALLER", "conda\n")
    assert rocmpin("install app --format json").versions == {"app": "1", "base": "1"}
    result = rocmpin("install app==2 --format json")
    assert (result.rules("warning"), env.versions["base"]) == ({"conda-replaced"}, "2")


@pytest.fixture
def library(index):
    requires = ["base<2; extra == 'fast'", "library[fast]; extra == 'all'"]
    index.add(wheel("library", "1", requires), wheel("base", "1"), wheel("base", "2"))
    index.add(wheel("app", "1", ["library[all]"]))


@pytest.mark.parametrize("earlier", [["app"], ["library[fast]"], ["library base==1", "library[all]"]])
def test_extras_in_use_constrain(rocmpin, env, library, earlier):
    for asked in earlier:
        rocmpin(f"install {asked}")
    assert rocmpin("install base --upgrade --format json").json["outcome"] == "unchanged"
    assert rocmpin("install base==2").status == rocmpin("install library base==2").status == 1
    assert "files-damaged" not in rocmpin("doctor --format json").rules()


def test_an_extra_that_nobody_asked_for_does_not(rocmpin, env, library):
    rocmpin("install library base==1")
    assert rocmpin("install base==2").status == 0


def test_a_package_moves_with_what_its_extra_needs_and_keeps_the_extra(rocmpin, index, env, library):
    rocmpin("install library[fast]")
    index.add(wheel("library", "2", ["base<3; extra == 'fast'"]), wheel("base", "3"))
    rocmpin("install base==2")
    assert env.versions == {"library": "2", "base": "2"}
    assert rocmpin("install base==3").status == 1


@pytest.mark.slow
def test_a_recorded_allow_holds_while_the_build_stays(rocmpin, replica, env):
    assert rocmpin("install torch==2.9.1+rocm6.3 --rocm 5.4 --allow driver-window --no-compile").status == 0
    assert rocmpin("install torch --rocm 5.4 --format json").json["outcome"] == "unchanged"
    assert "driver-window" in rocmpin("install torch==2.9.1+rocm6.4 --rocm 5.4 --format json").rules("error")


@pytest.mark.slow
@pytest.mark.parametrize("lock", [None, "pylock.toml"])
def test_pip_freeze_names_what_was_found_by_name(rocmpin, replica, env, lock):
    if lock:
        rocmpin(f"lock torch --rocm 6.3 -o {lock}")
    rocmpin(f"install -r {lock}" if lock else "install torch --rocm 6.3")
    frozen = env.pip("freeze")
    assert "torch==2.9.1+rocm6.3" in frozen
    assert " @ " not in frozen


def test_pip_freeze_gives_the_url_only_of_what_was_given_by_url(rocmpin, index, env, tmp_path):
    wheel("linked", "1").save(tmp_path / "links")
    direct = wheel("direct", "1").save(tmp_path)
    rocmpin("install linked --find-links", tmp_path / "links", direct)
    by_url, by_name = env.pip("freeze").splitlines()
    assert (by_url.startswith(f"direct @ {direct.as_uri()}"), by_name) == (True, "linked==1")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rocmpin.json", "direct_url.json"])
@pytest.mark.parametrize("value", [None, 1, "http://[", "\ud800", [[]], [1], {"hashes": {"sha256": 1}}])
def test_a_record_of_another_shape_counts_as_none(rocmpin, replica, env, name, value):
    env.unpack(wheel("torch", "2.9.1+rocm6.3"))
    keys = ("index", "url", "sha256", "allow", "without", "cpu", "extras", "archive_info", "dir_info")
    for facts in (value, dict.fromkeys(keys, value), {"format": value}):
        write(env.site / "torch-2.9.1+rocm6.3.dist-info" / name, json.dumps(facts))
        assert rocmpin("doctor --rocm 6.3").status in (0, 1)
        assert rocmpin("install torch --rocm 6.3 --dry-run").status == 0


@pytest.mark.parametrize(("version", "is_waived"), [(1, True), (2, False)])
def test_a_newer_record_is_not_read_as_ours(rocmpin, env, version, is_waived):
    env.unpack(wheel("torch", "2.9.1+rocm6.3"))
    facts = {"format": version, "allow": ["driver-window"]}
    write(env.site / "torch-2.9.1+rocm6.3.dist-info/rocmpin.json", json.dumps(facts))
    assert ("driver-window" not in rocmpin("doctor --rocm 5.4 --format json").rules("error")) == is_waived
