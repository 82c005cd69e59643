"""What `lock` and `download` write, held against real pip and uv."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.pylock import Pylock

from support.hosts import PYTHON, UV, Env, run, write
from support.replica import MATRIX
from support.wheels import wheel

TORCH = "torch --rocm 6.3"  # has wheels for every Python that rocmpin runs on, up to 3.14


def install_as_the_header_says(path, tmp_path, replica):
    """Each command in a fresh environment. Returns what each installed."""
    results = []
    for number, line in enumerate(
        re.findall(r"^#   (.*(?:pip install|uv pip sync) .*)$", path.read_text(), re.MULTILINE)
    ):
        words, env = shlex.split(line), Env(tmp_path / f"{path.parent.name}-{path.name}-{number}")
        variables = dict(word.split("=") for word in words if re.match("[A-Z_]+=", word))
        tool, *arguments = words[len(variables) :]
        getattr(env, tool)(*arguments, cwd=path.parent, **variables)
        files = {str(p.relative_to(env.site)): p.read_bytes() for p in env.site.glob("*/__init__.py")}
        results.append((env.versions, files))
    assert len(results) == 2
    assert results[0] == results[1]
    return results[0][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("jax flax --rocm 7.1", "requirements.txt"),
        ("torch torchvision --rocm 6.3", "requirements.txt"),
        ("torch --rocm 7.0 --without triton", "requirements.txt"),
        ("torch --rocm 7.14 --gfx gfx942", "requirements.txt"),
        ("jax jax-triton torch --rocm 7.1", "requirements.txt"),
        ("torch torchvision --rocm 6.3", "pylock.toml"),
    ],
)
def test_pip_and_uv_install_the_same_files(rocmpin, replica, tmp_path, line, name):
    result = rocmpin(f"lock {line} --emit-mirror-urls -o {name}")
    if result.status == 1:
        pytest.skip(f"no such set for Python {PYTHON}")
    assert (
        install_as_the_header_says(Path(name).absolute(), tmp_path, replica)
        == rocmpin(f"audit {name} --format json").versions
    )


@pytest.mark.parametrize("given", ["requirements.txt", "./requirements.txt"])
def test_a_printed_lock_does_not_advise_installing_its_own_input(rocmpin, index, given):
    index.add(wheel("a", "1"))
    write(Path("requirements.txt"), "a")
    assert "#   pip install --no-deps -r requirements.rocm.txt\n" in rocmpin(f"lock -r {given} --rocm 6.3").out


def test_the_lock_in_full(rocmpin, index):
    a, b = wheel("a", "1", ["b"]), wheel("b", "2")
    index.add(a, b)
    assert rocmpin("lock a b --rocm 6.0.2 --gfx MI250X --python-version 3.11 --allow yanked -i", index.simple).out == (
        "# rocmpin lock, format 1\n"
        f"# command: rocmpin lock a b --rocm 6.0.2 --gfx gfx90a --python-version 3.11"
        f" --allow yanked --index-url {index.simple}\n"
        f"# matrix: {MATRIX.date}\n# rocm: 6.0.2\n# gfx: gfx90a\n# python: 3.11\n# allow: yanked\n"
        "# last line: end of lock\n#\n"
        "# To install exactly this:\n#   pip install --no-deps -r requirements.txt\n"
        "#   uv pip sync requirements.txt\n\n"
        f"--index-url {index.simple}\n\n"
        f"a==1 \\\n    --hash=sha256:{a.sha256}\n    # via (requested)\n"
        f"b==2 \\\n    --hash=sha256:{b.sha256}\n    # via\n    #   (requested)\n    #   a\n"
        "# end of lock\n"
    )


def test_a_lock_keeps_the_original_urls_and_its_command_makes_it_again(rocmpin, replica):
    rocmpin("lock torchvision --rocm 5.7 --python-version 3.11 -o lock.txt")
    text = Path("lock.txt").read_text()
    assert "torch @ https://download.pytorch.org/whl/rocm5.7/torch-2.2.2%2Brocm5.7-cp311-cp311-linux_x86_64.whl" in text
    assert "torchvision @ https://download-r2.pytorch.org/whl/rocm5.7/" in text
    Path("lock.txt").unlink()
    rocmpin("", *shlex.split(re.search("# command: rocmpin (.*)", text)[1]))
    assert Path("lock.txt").read_text() == text


@pytest.mark.parametrize("name", ["requirements.txt", "pylock.toml", "lock.json", "constraints.txt"])
def test_locking_again_keeps_the_pins_that_fit(rocmpin, index, name):
    def locked(*more):
        assert rocmpin(f"lock -o {name}", *more).status == 0
        return rocmpin(f"audit {name} --format json").versions

    index.add(wheel("a", "1"), wheel("b", "1"), wheel("c", "1"))
    locked("a", "b", "c")
    index.add(wheel("a", "2"), wheel("b", "2"), wheel("c", "2"))
    assert locked("a", "b>1", "c") == {"a": "1", "b": "2", "c": "1"}
    assert locked("a", "c", "-P", "c") == {"a": "1", "c": "2"}
    assert locked("a", "c", "--upgrade") == {"a": "2", "c": "2"}


def test_locking_again_keeps_a_set_while_it_fits(rocmpin, replica):
    for line, jax in (("jax==0.5.0 --rocm 6.2", "0.5.0"), ("jax", "0.5.0"), ("jax --rocm 6.0", "0.4.35")):
        rocmpin(f"lock {line} --python-version 3.11 -o lock.txt")
        assert f"\njax=={jax} " in Path("lock.txt").read_text()


@pytest.mark.slow
def test_a_refusal_leaves_the_old_lock(rocmpin, replica):
    assert rocmpin("lock numpy==1.26.4 --python-version 3.11 -o lock.txt").status == 0
    before = Path("lock.txt").read_text()
    assert rocmpin("lock jax==0.5.0 --rocm 6.0 --python-version 3.11 -o lock.txt").status == 1
    assert [path.read_text() for path in Path().iterdir()] == [before]


def test_pylock_is_valid_and_named_as_installers_need(rocmpin, replica):
    lock = Pylock.from_dict(tomli.loads(rocmpin("lock torch --rocm 7.14 --python-version 3.12 --format pylock").out))
    assert next(package for package in lock.packages if package.name == "rocm").sdist.filename == "rocm-7.14.0.tar.gz"
    assert rocmpin("lock torch --rocm 6.3 -o lock.toml").status == 2


@pytest.mark.slow
def test_constraints_hold_torch_through_the_next_install(rocmpin, replica, env):
    rocmpin("lock torch torchvision --rocm 6.3 --emit-mirror-urls -o constraints.txt")
    env.pip("install", "-c", "constraints.txt", "timm")
    assert env.versions["torch"] == "2.9.1+rocm6.3"
    warned = rocmpin("lock torch==2.3.1 --rocm 5.7 --python-version 3.11 --without triton --format constraints")
    assert "constraints-cannot-exclude" in warned.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        TORCH,
        f"{TORCH} --without triton",
        "torch==2.10.0+rocm7.2.0.lw.gitb6ee5fde --rocm 7.2",
        "torch --rocm 7.14 --gfx gfx942",
    ],
)
def test_uv_accepts_the_pyproject_block(rocmpin, replica, line):
    expected = rocmpin(f"lock {line} --format json").versions
    assert rocmpin(f"lock {line} --emit-mirror-urls -o pyproject.toml").status == 0
    run([UV, "sync", "--python", sys.executable], UV_NO_CONFIG="0", ROCM_SDK_TARGET_FAMILY="gfx942")
    assert Env(Path(".venv"), make=False).versions == expected


def test_a_project_of_the_users_own_is_never_overwritten(rocmpin, replica):
    write(Path("pyproject.toml"), '[project]\nname = "mine"\n')
    assert rocmpin(f"lock {TORCH} -o pyproject.toml").status == 2
    assert "mine" in Path("pyproject.toml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("line", ["torch torchvision --rocm 6.3", "torch --rocm 7.14 --gfx gfx942"])
def test_a_moved_wheelhouse_installs_with_no_connection(rocmpin, replica, tmp_path, monkeypatch, env, line):
    expected = rocmpin(f"download {line} -d wheels --format json").versions
    moved = Path(shutil.move("wheels", tmp_path / "else where"))
    assert not list(moved.glob("*.tar.gz"))
    shutil.rmtree(tmp_path / "cache")
    replica.requests.clear()
    result = rocmpin("install --format json --wheelhouse", moved)
    assert (result.json["verdict"], env.versions) == ("ok", expected)
    assert install_as_the_header_says(moved / "requirements.txt", tmp_path, replica) == expected
    assert rocmpin("install --format json --wheelhouse", moved).json["outcome"] == "unchanged"
    assert replica.requests == []


def test_a_wheelhouse_is_checked_before_anything_changes(rocmpin, index, env):
    file = index.add(wheel("a", "1"))
    rocmpin("download a -d wheels")
    write(Path("wheels", file.filename), wheel("a", "1", files={"a.py": "other"}).data)
    assert "wrong hash" in rocmpin("install --wheelhouse wheels").err
    Path("wheels", file.filename).unlink()
    assert rocmpin("install --wheelhouse wheels").status == 3
    assert env.versions == {}


def test_a_wheelhouse_for_an_old_python_holds_a_pip_that_runs_on_it(rocmpin, index):
    index.add(
        wheel("a", "1"), wheel("pip", "25.0.1", requires_python=">=3.8"), wheel("pip", "26.3", requires_python=">=3.10")
    )
    rocmpin("download a --python-version 3.8 -d wheels")
    assert sorted(path.name for path in Path("wheels").glob("*.whl")) == [
        "a-1-py3-none-any.whl",
        "pip-25.0.1-py3-none-any.whl",
    ]


def test_downloading_again_drops_only_the_wheels_it_replaces(rocmpin, index):
    index.add(wheel("a", "1"), wheel("a", "2"))
    rocmpin("download a==1 -d wheels")
    wheel("mine", "1").save(Path("wheels"))
    rocmpin("download a==2 -d wheels")
    assert sorted(path.name[:6] for path in Path("wheels").glob("*.whl")) == ["a-2-py", "mine-1"]


@pytest.mark.slow
@settings(max_examples=60)
@given(
    asked=st.sets(
        st.sampled_from(["jax", "flax", "torch", "torchvision", "torchaudio", "jax-triton", "triton", "scipy"]),
        min_size=1,
        max_size=3,
    ),
    rocm=st.sampled_from([str(series) for series in MATRIX.series]),
    python=st.sampled_from(["3.10", "3.11", "3.12"]),
    options=st.sampled_from(
        [
            "",
            "--gfx gfx90a",
            "--gfx gfx1100",
            "--gfx gfx1031",
            "--without triton",
            "--cpu jax",
            "--emit-mirror-urls",
            "--glibc 2.41",
        ]
    ),
    form=st.sampled_from(["requirements", "pylock", "json", "constraints", "uv"]),
)
def test_every_lock_passes_its_audit(rocmpin, replica, asked, rocm, python, options, form):
    lock = rocmpin(f"lock {' '.join(sorted(asked))} --rocm {rocm} --python-version {python} {options} --format {form}")
    assert lock.status in (0, 1), lock.err
    if lock.status == 0:
        audit = rocmpin("audit - --format json", stdin=lock.out)
        assert (audit.status, audit.json["target"]["rocm"]) == (0, rocm), audit.out


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "torchvision --rocm 6.2",
        "jax --rocm 5.7",
        "jax --rocm 7.0",
        "torch --rocm 7.14 --gfx gfx942",
        "jax jax-triton torch --rocm 6.2",
    ],
)
def test_a_lock_can_be_the_input_or_the_constraint_of_another(rocmpin, replica, line):
    line += " --python-version 3.11"
    first = rocmpin(f"lock {line} --format json").versions
    rocmpin(f"lock {line} -o lock.txt")
    assert rocmpin(f"lock {line} -c lock.txt --format json").versions == first
    assert rocmpin("lock -r lock.txt --format json").versions == first


def test_a_governed_wheel_can_be_named_by_its_url(rocmpin, replica):
    url = "https://download.pytorch.org/whl/rocm6.2/torch-2.5.1%2Brocm6.2-cp311-cp311-linux_x86_64.whl"
    rocmpin("lock torch==2.5.1 --rocm 6.2")
    assert (
        rocmpin("lock --rocm 6.2 --python-version 3.11 --format json", url).versions["pytorch-triton-rocm"] == "3.1.0"
    )


def test_locking_again_keeps_the_recorded_target_and_never_writes_over_its_input(rocmpin, index):
    index.add(wheel("a", "1"))
    rocmpin("lock a --rocm 6.0 --gfx gfx90a --python-version 3.9 -o lock.txt")
    again = rocmpin("lock a --rocm 6.2 -o lock.txt")
    assert "ROCm 6.2, gfx90a, Python 3.9" in again.err
    mine = write(Path("mine.txt"), "a\n")
    assert (rocmpin("lock -r mine.txt -o mine.txt").status, mine.read_text()) == (2, "a\n")
