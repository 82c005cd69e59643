"""The resolver's improvements work together: none undoes another, and a later one wins where two conflict.

On ROCm 6.0, JAX is 0.4.35 of 2024-10-22, and xformers has ROCm kernels only for an older torch than the best.
"""

from itertools import combinations

import pytest

from support.hosts import write
from support.wheels import sdist, wheel

THEN, NOW = "2024-11-01", "2026-06-01"
INSTALL = "install --dry-run --rocm 6.0 --format json"


def release(name, version, day, *requires):
    return wheel(name, version, requires, uploaded=f"{day}T12:00:00Z")


@pytest.fixture
def libraries(replica, index, monkeypatch):
    """An index beside the replica, which has the frameworks."""
    monkeypatch.setenv("PIP_INDEX_URL", replica.simple)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.simple)
    return index


@pytest.fixture
def conda_base(env, libraries):
    """conda has installed base 1, and the index has 0.5 and 2 as well."""
    libraries.add(*(wheel("base", version) for version in ("0.5", "1", "2")))
    env.unpack(wheel("base", "1"))
    write(env.site / "base-1.dist-info/INSTALLER", "conda\n")


# For each improvement: arguments that call for it, and the versions that it leads to.
CASES = {
    "minimum": ("eager --override jax", {"eager": "1", "jax": "0.4.35"}),
    "kernels": ("xformers", {"xformers": "0.0.29.post1", "torch": "2.5.1+rocm6.1"}),
    "age": ("dated", {"dated": "1", "jax": "0.4.35"}),
    "installed": ("app", {"app": "1", "base": "1"}),
}
TOGETHER = [names for size in (1, 2, 3, 4) for names in combinations(CASES, size)]


@pytest.mark.parametrize("names", TOGETHER, ids="+".join)
def test_each_improvement_holds_beside_the_others(rocmpin, libraries, conda_base, names):
    libraries.add(release("eager", "1", NOW, "jax>=0.4.30"), release("eager", "2", NOW, "jax>=0.7"))
    libraries.add(release("dated", "1", THEN, "jax"), release("dated", "2", NOW, "jax"))
    libraries.add(wheel("app", "1", ["base"]), wheel("app", "2", ["base>=2"]))
    arguments = sorted((word for name in names for word in CASES[name][0].split(" ", 1)), reverse=True)
    result = rocmpin(f"{INSTALL} {' '.join(arguments)}")
    for name in names:
        assert CASES[name][1].items() <= result.versions.items(), name
    assert not result.rules() & {"below-minimum", "xformers-cuda", "conda-replaced"}
    assert ("held-back" in result.rules()) == ("kernels" in names)


def test_a_minimum_is_not_kept_at_the_cost_of_condas_package(rocmpin, libraries, conda_base):
    libraries.add(wheel("eager", "1", ["jax>=0.4.30", "base<1"]), wheel("eager", "2", ["jax>=0.7", "base"]))
    result = rocmpin(f"{INSTALL} eager --override jax")
    assert (result.versions["eager"], result.versions["base"]) == ("2", "1")
    assert "below-minimum" in result.rules("warning")


def test_a_library_is_not_held_back_at_the_cost_of_an_installed_package(rocmpin, libraries, conda_base):
    libraries.add(release("dated", "1", THEN, "jax", "base<1"), release("dated", "2", NOW, "jax", "base"))
    result = rocmpin(f"{INSTALL} dated")
    assert (result.versions["dated"], result.versions["base"]) == ("2", "1")


def test_what_keeping_a_package_brings_is_held_back_too(rocmpin, libraries, conda_base):
    libraries.add(wheel("app", "1", ["base", "dated"]), wheel("app", "2", ["base>=2"]))
    libraries.add(release("dated", "1", THEN, "jax"), release("dated", "2", NOW, "jax"))
    assert {"app": "1", "base": "1", "dated": "1"}.items() <= rocmpin(f"{INSTALL} app").versions.items()


def test_what_a_held_library_brings_keeps_its_minimum_too(rocmpin, libraries, env):
    libraries.add(release("dated", "1", THEN, "jax", "eager"), release("dated", "2", NOW, "jax"))
    libraries.add(release("eager", "1", THEN, "jax>=0.4.30"), release("eager", "2", THEN, "jax>=0.7"))
    result = rocmpin(f"{INSTALL} dated --override jax")
    assert {"dated": "1", "eager": "1"}.items() <= result.versions.items()
    assert "below-minimum" not in result.rules()


def test_an_installed_framework_is_not_exchanged_for_an_add_on(rocmpin, replica, env):
    installed = rocmpin("install torch==2.3.1 --rocm 6.0 --format json").versions["torch"]
    result = rocmpin(f"{INSTALL} xformers")
    assert result.versions["torch"] == installed == "2.3.1+rocm6.0"
    assert "xformers-cuda" in result.rules("warning")


def test_a_refusal_that_a_kept_minimum_ends_still_gets_the_best_stack(rocmpin, libraries):
    libraries.add(wheel("eager", "1", ["torch>=2"]), wheel("eager", "2", ["torch>=99", "native"]), sdist("native", "1"))
    lock = "lock --rocm 7.2 --glibc 2.39 --python-version 3.12 --format json"
    result = rocmpin(f"{lock} vllm eager --override torch")
    assert (result.versions["eager"], result.versions["vllm"]) == ("1", rocmpin(f"{lock} vllm").versions["vllm"])


def test_an_installed_package_that_is_left_out_does_not_keep_the_search_going(rocmpin, index, env):
    index.add(wheel("base", "1"), wheel("base", "2"), wheel("app", "1", ["base<2"]))
    env.unpack(wheel("base", "1"), wheel("app", "1", ["base<2"]))
    assert rocmpin(f"{INSTALL} base==2 --without app").versions == {"base": "2"}


@pytest.mark.parametrize(
    ("pin", "bound", "expected"),
    [("==4.11", "", ["4.11", "4.11"]), ("", "<4.12", ["4.11", "4.11"]), ("==4.11", ">4.11", ["4.11", "4.12"])],
)
def test_two_builds_of_opencv_are_of_one_release_if_they_can_be(rocmpin, libraries, pin, bound, expected):
    builds = ("opencv-python", "opencv-python-headless")
    libraries.add(*(wheel(name, version) for name in builds for version in ("4.11", "4.12")))
    libraries.add(wheel("augment", "1", [f"opencv-python-headless{bound}"]))
    versions = rocmpin(f"{INSTALL} augment opencv-python{pin}").versions
    assert [versions[name] for name in builds] == expected


def test_a_wheel_from_before_numpy_2_gets_numpy_1(rocmpin, libraries):
    libraries.add(wheel("h5py", "3.10.0", ["numpy"]), wheel("h5py", "3.11.0", ["numpy"]))
    assert rocmpin(f"{INSTALL} h5py==3.10.0").versions["numpy"].startswith("1.")
    assert rocmpin(f"{INSTALL} h5py==3.10.0 numpy>=2").rules("error") == {"h5py-numpy2"}


def test_an_installed_build_of_opencv_is_not_moved_for_another(rocmpin, libraries, env):
    builds = ("opencv-python", "opencv-python-headless")
    libraries.add(*(wheel(name, version) for name in builds for version in ("4.11", "4.12")))
    env.unpack(wheel("opencv-python", "4.12"))
    versions = rocmpin(f"{INSTALL} opencv-python opencv-python-headless<4.12").versions
    assert [versions[name] for name in builds] == ["4.12", "4.11"]
