"""Where the index disagrees with the matrix, the answer is as good as the index allows, or one line says why not."""

import random
from pathlib import Path

import pytest
from packaging.version import Version

from rocmpin.model import Requirement
from rocmpin.resolve.no_system_rocm import releases_without_system_rocm
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import SetFinder
from rocmpin.target import Release, Target
from support.hosts import write
from support.replica import MATRIX
from support.server import Reply
from support.wheels import wheel

GPU = "--gfx gfx1100"
PYTHON = "--python-version 3.12"


def request_for(name, rocm):
    target = Target(rocm=rocm and Release.parse(rocm), gfx=("gfx1100",), python=Release.parse("3.12"))
    return Request((Requirement(name),), target)


def best_set(rocm, family="torch"):
    """The members that the matrix gives, so that no test depends on what a row says today."""
    rocm = rocm or str(releases_without_system_rocm(MATRIX, request_for(family, None), [MATRIX.families[family]])[0])
    return SetFinder(MATRIX, request_for(family, rocm), MATRIX.families[family]).best().members


def flags(rocm):
    return f"--rocm {rocm} {GPU}" if rocm else GPU


def companion(replica, torch, name, number, requires=None):
    """Publishes one beside this torch, and gives its version."""
    version = f"{number}+{torch.version.local}"
    replica.add(torch.index, wheel(name, version, [requires or f"torch=={torch.version.public}"]))
    return version


def renumber(replica, members, name, number, requires=None):
    if name in members:
        replica.remove(name, members[name].version)
    return companion(replica, members["torch"], name, number, requires)


def notes(outcome, rule):
    return [line for line in outcome.err.splitlines() if line.startswith("note: ") and line.endswith(f"[{rule}]")]


def library(*requires, name="library"):
    return wheel(name, "1", requires).save(Path("wheels"))


@pytest.fixture
def lock(rocmpin, replica):
    """Gives the versions of the lock, and its text on standard error."""

    def call(line):
        line = f"lock {line}" if "--python-version" in line else f"lock {line} {PYTHON}"
        outcome = rocmpin(line)
        assert outcome.status == 0, outcome.err
        return rocmpin(f"{line} --format json").versions, outcome

    return call


# A companion that the matrix has wrong


@pytest.mark.slow
@pytest.mark.parametrize("rocm", ["6.4", "10.2", None])
@pytest.mark.parametrize("asked", ["torch torchvision", "timm"])
@pytest.mark.parametrize("number", ["0.77.0", "0.77.0a0"])
def test_a_renumbered_companion_is_taken_and_named(lock, replica, rocm, asked, number):
    best = best_set(rocm)
    version = renumber(replica, best, "torchvision", number)
    companion(replica, best["torch"], "torchvision", "0.88.0", "torch==2.88.0")
    versions, outcome = lock(f"{asked} {flags(rocm)}")
    assert (versions["torch"], versions["torchvision"]) == (str(best["torch"].version), version)
    (note,) = notes(outcome, "not-on-index")
    assert f"taking torchvision {version}" in note and str(best["torchvision"]) in note
    assert not notes(outcome, "held-back")


def test_a_listed_companion_that_is_for_another_torch_is_replaced(lock, replica):
    best = best_set("10.2")
    renumber(replica, best, "torchvision", best["torchvision"].version.public, "torch==2.1.0")
    version = companion(replica, best["torch"], "torchvision", "0.77.0")
    versions, outcome = lock(f"torch torchvision {flags('10.2')}")
    assert versions["torchvision"] == version
    assert "requires another torch" in notes(outcome, "build-unknown")[0]


@pytest.fixture
def row_without_companions(replica, monkeypatch):
    """An overlay with a torch for ROCm 10.2 that is newer than all others, and the index that has it."""
    torch = best_set("10.2")["torch"]
    row = 'packages = { torch = "2.77.0+rocm10.2.0" }\nsource = "amd-stable"\nruntime = "sdk"\nbuilt_for = "10.2.0"'
    write(
        Path("site.toml"),
        f'schema = 1\n[[build]]\n{row}\nevidence = "reported"\ncite = "a test"\nchecked = 2026-12-01\n',
    )
    monkeypatch.setenv("ROCMPIN_MATRIX", "site.toml")
    replica.add(torch.index, wheel("torch", "2.77.0+rocm10.2.0", ["rocm[libraries,device-gfx1100]==10.2.0"]))
    return torch.index


@pytest.mark.slow
@pytest.mark.parametrize("rocm", ["10.2", None])
@pytest.mark.parametrize("is_typed", [True, False])
def test_a_companion_that_the_row_does_not_name(lock, replica, row_without_companions, rocm, is_typed):
    replica.add(row_without_companions, wheel("torchaudio", "2.77.0+rocm10.2.0", ["torch==2.77.0"]))
    versions, outcome = lock(f"{'torch torchaudio' if is_typed else library('torchaudio')} {flags(rocm)}")
    assert versions["torch"] == versions["torchaudio"] == "2.77.0+rocm10.2.0"
    assert "the matrix lists none" in notes(outcome, "build-unknown")[0]


def test_the_other_half_of_a_plugin_is_replaced(rocmpin, replica):
    best = best_set("10.2", "jax")
    plugin, pjrt = best["jax-plugin"], best["jax-pjrt"]
    version = f"{pjrt.version.public}.post1+{pjrt.version.local}"
    for half in (plugin, pjrt):
        replica.remove(half.name, half.version)
    replica.add(plugin.index, wheel(plugin.name, str(plugin.version), [f"{pjrt.name}=={version}"]))
    replica.add(pjrt.index, wheel(pjrt.name, version))
    assert notes(rocmpin(f"lock flax {flags('10.2')} {PYTHON} -o lock.txt"), "not-on-index")
    audit = rocmpin("audit lock.txt --format json")
    assert (audit.versions[plugin.name], audit.versions[pjrt.name]) == (str(plugin.version), version)
    assert not audit.rules("error")
    assert rocmpin("lock -o lock.txt --check").status == 0


@pytest.mark.slow
def test_a_renumbered_triton_follows_from_torchs_own_metadata(lock, replica):
    best = best_set("10.0")
    torch, triton = best["torch"], best["triton"]
    version = f"{triton.version.major}.{triton.version.minor}.7"
    replica.remove(triton.name, triton.version)
    replica.add(torch.index, wheel(triton.name, version))
    versions, _ = lock(f"torch {flags('10.0')}")
    assert (versions["torch"], versions[triton.name]) == (str(torch.version), version)


def test_a_companion_that_an_audit_would_turn_down_is_not_taken(lock, replica):
    """Its own metadata says nothing, and upstream's release of that number is for another torch."""
    best = best_set("6.4")
    renumber(replica, best, "torchvision", "0.25.0", "torch")
    versions, outcome = lock(f"torch torchvision {flags('6.4')}")
    assert versions["torch"] != str(best["torch"].version)
    assert str(best["torchvision"]) in notes(outcome, "held-back")[0]


def test_a_pinned_companion_is_never_replaced(lock, replica):
    best = best_set("6.4")
    renumber(replica, best, "torchvision", "0.77.0")
    versions, _ = lock(f"torchvision=={best['torchvision'].version.public} {flags('6.4')}")
    assert Version(versions["torchvision"]).public == best["torchvision"].version.public


@pytest.mark.parametrize("rocm", ["10.2", None])
def test_an_outage_is_not_read_as_a_missing_companion(rocmpin, replica, rocm):
    page = best_set(rocm)["torch"].index.removeprefix("https:/") + "torchvision/"
    replica.routes[page] = Reply(status=503)
    outcome = rocmpin(f"lock torch torchvision {flags(rocm)} {PYTHON}")
    assert outcome.status == 3 and "503" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("rocm", ["6.4", "10.2", None])
@pytest.mark.parametrize("file", ["lock.txt", "pylock.toml"])
def test_the_lock_audits_and_is_stable(rocmpin, replica, rocm, file):
    renumber(replica, best_set(rocm), "torchvision", "0.77.0a0")
    assert rocmpin(f"lock timm {flags(rocm)} {PYTHON} -o {file}").status == 0
    assert "0.77.0a0" in Path(file).read_text()
    assert not rocmpin(f"audit {file} --format json").rules("error")
    assert rocmpin(f"lock -o {file} --check").status == 0


@pytest.mark.slow
def test_it_is_downloaded_installed_and_then_left_alone(rocmpin, replica, env):
    version = renumber(replica, best_set("6.4"), "torchvision", "0.77.0")
    assert notes(rocmpin("download torch torchvision --rocm 6.4 -d wheelhouse"), "not-on-index")
    assert rocmpin("install --wheelhouse wheelhouse --no-compile").status == 0
    assert env.versions["torchvision"] == version
    again = rocmpin("install torch torchvision --rocm 6.4")
    assert "Nothing to do" in again.out and not notes(again, "not-on-index")
    assert notes(rocmpin("install timm --rocm 6.4 --venv other --no-compile"), "not-on-index")


# The line that says why the best set was not taken


@pytest.mark.slow
@pytest.mark.parametrize("rocm", ["6.4", "10.0", None])
@pytest.mark.parametrize("name", ["torch", "torchvision"])
def test_a_missing_file_is_named(lock, replica, rocm, name):
    best = best_set(rocm)
    replica.remove(name, best[name].version)
    versions, outcome = lock(f"timm {flags(rocm)}")
    (note,) = notes(outcome, "held-back")
    assert f"taking torch {versions['torch']} instead of {best['torch']}: " in note
    assert f"offers no {best[name]}" in note


def test_a_missing_triton_is_named(lock, replica):
    triton = best_set("6.4")["triton"]
    replica.remove(triton.name, triton.version)
    (note,) = notes(lock("torch --rocm 6.4")[1], "held-back")
    assert f"requires {triton.name}=={triton.version}, which" in note and "does not offer" in note


@pytest.mark.slow
def test_a_missing_part_of_the_sdk_is_named(lock, replica):
    replica.remove("rocm-sdk-device-gfx1100", "10.2.0")
    (note,) = notes(lock(f"torch {flags('10.2')}")[1], "held-back")
    assert "requires rocm-sdk-device-gfx1100==10.2.0, which" in note


@pytest.mark.slow
@pytest.mark.parametrize("rocm", ["10.2", None])
def test_a_companion_with_no_build_is_named(lock, row_without_companions, replica, rocm):
    for build in MATRIX.builds("torchaudio"):
        if build.version.local == "rocm10.2.0":
            replica.remove("torchaudio", build.version)
    (note,) = notes(lock(f"torch torchaudio {flags(rocm)}")[1], "held-back")
    assert "+rocm10.2.0: " in note and "no torchaudio" in note


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("torch --rocm 6.4 --python-version 3.9", "for Python 3.9"),
        ("torch --gfx gfx1100 --python-version 3.9", "for Python 3.9"),
        ("torch --rocm 6.4 --gfx gfx906", "no kernels for gfx906"),
        ("torch --gfx gfx906", "gfx906"),
        ("torch --rocm 5.7 --python-version 3.11", "carries the ROCm 6 runtime"),
        ("jax --rocm 7.14 --python-version 3.11", "for Python 3.11"),
        ("{} --rocm 6.4", "library 1 requires torch<2.9"),
        ("{} --gfx gfx1100", "library 1 requires torch<2.9"),
        ("bitsandbytes --rocm 6.1", "does not work with bitsandbytes"),
    ],
)
def test_the_cause_is_told_in_one_line(lock, line, cause):
    _, outcome = lock(line.format(library("torch<2.9")))
    assert [note for note in notes(outcome, "held-back") if cause in note], outcome.err
    assert len(notes(outcome, "held-back")) == 1 or "--rocm" not in line


def test_a_dependency_of_torch_that_a_library_rules_out(lock, replica):
    torch = best_set("6.4")["torch"]
    replica.remove("torch", torch.version)
    replica.add(torch.index, wheel("torch", str(torch.version), ["numpy>=2"]))
    (note,) = notes(lock(f"{library('torch', 'numpy<2')} --rocm 6.4")[1], "held-back")
    assert f"{torch} requires numpy>=2, but library 1 requires numpy<2" in note


@pytest.mark.slow
def test_two_frameworks_are_said_to_share_a_rocm(lock):
    assert "must share one ROCm" in notes(lock(f"jax torch {GPU}")[1], "held-back")[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "torch torchvision --rocm 6.4",
        f"torch {GPU}",
        f"flax {GPU}",
        "torch==2.8.0 --rocm 6.4",
        f"torch<2.9 {GPU}",
        "torchvision==0.23.0 --rocm 6.4",
        "timm -c pins.txt --rocm 6.4",
        "torch pytorch-triton-rocm==3.4.0 --rocm 6.4",
    ],
)
def test_the_best_set_and_the_users_own_choice_need_no_line(lock, line):
    write(Path("pins.txt"), "torchvision==0.23.0\n")
    assert not notes(lock(line)[1], "held-back")


def test_an_earlier_lock_needs_no_line(rocmpin, replica):
    assert notes(rocmpin(f"lock {library('torch<2.9')} --rocm 6.4 {PYTHON} -o lock.txt"), "held-back")
    again = rocmpin("lock -o lock.txt")
    assert again.status == 0 and not notes(again, "held-back")


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["torch", "torch<2.15", "torch<2.12", "jax", "jax torch"])
def test_a_framework_gets_the_same_rocm_through_a_library_as_when_typed(lock, wanted):
    typed, _ = lock(f"{wanted} {GPU}")
    brought, _ = lock(f"{library(*wanted.split())} {GPU}")
    assert brought == {**typed, "library": "1"}


def test_a_library_costs_no_look_at_another_rocm(lock, replica):
    lock(f"{library('torch')} {GPU}")
    torches = {path.rpartition("/")[2].split("-")[1] for path, _ in replica.requests if "/torch-" in path}
    assert torches == {str(best_set(None)["torch"].version)}


# At random


def disagree(replica, chance, best, companions):
    """Removes, renumbers and adds files of the best set. Gives whether the index still has all that it takes."""
    torch, is_whole = best["torch"], True
    if chance.random() < 0.2:
        replica.remove("torch", torch.version)
        is_whole = False
    if "triton" in best and chance.random() < 0.2:
        replica.remove(best["triton"].name, best["triton"].version)
        is_whole = False
    for name in companions:
        if chance.random() < 0.5:
            companion(replica, torch, name, "88.0", "torch==2.88.0")
        if chance.random() < 0.5:
            replica.add(torch.index, wheel(name, "99.0+rocm99.0", [f"torch=={torch.version.public}"]))
        fate = chance.choice(["kept", "renumbered", "renumbered", "removed"])
        if fate == "kept" and name in best:
            continue
        for build in MATRIX.builds(name):  # also those of its neighbours, which may allow this torch
            if build.version.local == torch.version.local:
                replica.remove(name, build.version)
        if fate == "removed":
            is_whole = False
        else:
            companion(replica, torch, name, chance.choice(["77.0", "77.0a0", "77.0.post1", "0.0.1"]))
    return is_whole


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_the_best_set_is_taken_if_the_index_allows_or_a_line_says_why_not(rocmpin, replica, seed):
    chance = random.Random(seed)
    rocm = chance.choice(["6.3", "6.4", "7.1", "7.2", "7.14", "10.0", "10.1", "10.2", None, None])
    companions = chance.sample(["torchvision", "torchaudio"], chance.randint(1, 2))
    asked = " ".join(["torch", *companions]) if chance.random() < 0.5 else library(*companions)
    best = best_set(rocm)
    is_whole = disagree(replica, chance, best, companions)

    outcome = rocmpin(f"lock {asked} {flags(rocm)} {PYTHON} -o lock.txt")
    assert outcome.status == 0, outcome.err
    audit = rocmpin("audit lock.txt --format json")
    assert not audit.rules("error")
    assert (audit.versions["torch"] == str(best["torch"].version)) == is_whole
    told = [note for note in notes(outcome, "held-back") if f"instead of {best['torch']}: " in note]
    assert len(told) == (0 if is_whole else 1), outcome.err
    assert "no choice of the other packages" not in outcome.err
    assert rocmpin("lock -o lock.txt --check").status == 0
    # Every file is there with its hash, and requires only what the lock has.
    assert rocmpin(f"download -r lock.txt -d wheelhouse {PYTHON}").status == 0
