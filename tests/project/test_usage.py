"""Names that a project's code uses, and that only some releases of a package have."""

import re
import shlex
from pathlib import Path

import pytest

from support.projects import commit, project, write_files
from support.wheels import wheel

LOCK = "lock --rocm 6.4 --python-version 3.11 --format json"
RULES = {"name-needed", "name-lacking"}


def locked(rocmpin, code, requirements="numpy", options="", files=()):
    write_files({"requirements.txt": requirements, "train.py": code, **dict(files)})
    result = rocmpin(f"{LOCK} {options}")
    assert result.status == 0, result.out
    return result


@pytest.mark.parametrize(
    "code",
    [
        "import numpy\nnumpy.float_",
        "import os, numpy as np\ndef f():\n    return [np.Inf.real]",
        "from numpy import (\n    array,\n    NaN as nothing,\n)",
        "import numpy as np\ndef f(x: np.float_): ...",
        "import numpy as np\ntry:\n    np.float_\nfinally:\n    pass",
    ],
)
def test_a_release_that_has_the_name_is_taken(code, rocmpin, replica):
    result = locked(rocmpin, code)
    assert (result.versions["numpy"], RULES.intersection(result.rules())) == ("1.26.4", {"name-needed"})
    assert re.fullmatch(
        r"taking numpy 1.26.4 instead of 2.2.6, which lacks numpy\.\w+ \(train.py:\d\)",
        result.finding("name-needed")["message"],
    )


@pytest.mark.parametrize(
    "code",
    [
        "import numpy as np\nnp.float32, x.float_, 'np.float_'  # np.float_",
        "import numpy\nimport jax.numpy as np\nnp.float_",
        "import numpy as np\ndef f(np):\n    np.float_",
        "import numpy as np\ntry:\n    np.float_\nexcept AttributeError:\n    pass",
        "import numpy as np\nif np.__version__ < '2':\n    np.float_",
        "import numpy as np\nnp.float_ if hasattr(np, 'float_') else float",
        "from __future__ import annotations\nimport numpy as np\ndef f(x: np.float_) -> np.float_: ...",
        "import numpy as np\nif not hasattr(np, 'float_'):\n    np.float_ = float\nnp.float_",
        "import numpy\nfrom .numpy import float_",
        "import numpy\ntry:\n from numpy import nan as x\nexcept ImportError:\n    from numpy import NaN as x\nx.T",
    ],
)
def test_what_runs_on_any_release_moves_nothing(code, rocmpin, replica):
    result = locked(rocmpin, code)
    assert (result.versions["numpy"], RULES.intersection(result.rules())) == ("2.2.6", set())


def test_a_projects_own_pin_is_not_doubted(rocmpin, replica):
    assert not RULES.intersection(locked(rocmpin, "import numpy\nnumpy.float_", "numpy==2.2.6").rules())
    overridden = locked(rocmpin, "import numpy\nnumpy.float_", "numpy==1.26.4", "--override numpy==2.2.6")
    assert overridden.finding("name-lacking")["severity"] == "warning"


def test_code_that_no_release_suits_keeps_the_first_choice(rocmpin, replica):
    result = locked(rocmpin, "import numpy\nnumpy.concat", files={"old.py": "import numpy\n\nnumpy.float_"})
    finding = result.finding("name-lacking")
    assert (result.versions["numpy"], finding["file"], finding["line"]) == ("2.2.6", "old.py", 3)


def test_a_script_on_the_side_moves_nothing(rocmpin, replica):
    result = locked(rocmpin, "", files={"tools/plot.py": "import numpy\nif __name__ == '__main__': numpy.float_"})
    assert (result.versions["numpy"], result.finding("name-lacking")["severity"]) == ("2.2.6", "note")


@pytest.mark.parametrize(("name", "rocm", "has_it"), [("tree_map", "7.2", "0.[45]"), ("P", "6.0", "0.(7|8|9|10)")])
def test_where_this_rocm_has_no_jax_with_the_name_the_fix_is_one_that_has(name, rocm, has_it, rocmpin, replica):
    finding = locked(rocmpin, f"import jax\njax.{name}", "jax", f"--rocm {rocm}").finding("name-lacking")
    assert (finding["severity"], finding["packages"]) == ("warning", ["jax"])
    fixed = rocmpin("", *shlex.split(finding["fix"].split("`")[1])[1:], "--format", "json")
    assert re.match(has_it, fixed.versions["jax"]) and "name-lacking" not in fixed.rules()


def test_a_git_dependency_counts_and_is_named_by_its_url(rocmpin, replica, tmp_path):
    repository = project(tmp_path / "elsewhere/layers", "layers", ["jax"])
    (repository / "src/layers.py").write_text("import jax\njax.P\n")
    write_files({repository / "baselines/run.py": "import jax\njax.P\n", repository / "try.py": "import jax\njax.P\n"})
    url = f"git+{repository.as_uri()}@{commit(repository)}"
    write_files({".gitignore": "elsewhere"})
    finding = locked(rocmpin, "import jax", f"layers @ {url}", "--rocm 6.0").finding("name-lacking")
    assert (finding["file"], finding["line"]) == (f"{url}/src/layers.py", 2)


@pytest.mark.parametrize(
    ("call", "requirements", "options", "is_warned"),
    [
        ("load", "torchaudio==2.9.1", "", True),
        ("functional.resample", "torchaudio==2.9.1", "", False),
        ("save", "torchaudio==2.8.0", "--without soundfile", False),
        ("load", "torchaudio==2.9.1", "--without torchcodec", False),
    ],
)
def test_a_call_that_needs_torchcodec_is_named(call, requirements, options, is_warned, rocmpin, replica):
    result = locked(rocmpin, f"import torchaudio\ntorchaudio.{call}(x)", requirements, options)
    warnings = [finding for finding in result.json["findings"] if finding["severity"] == "warning"]
    assert [(finding["rule"], finding["line"]) for finding in warnings] == [
        ("torchaudio-needs-torchcodec", 2)
    ] * is_warned
    for warning in warnings:
        fixed = rocmpin("", *shlex.split(warning["fix"])[1:], "--format", "json")
        assert "torchcodec" in fixed.versions and warning["rule"] not in fixed.rules()


def test_an_offer_has_what_the_calls_need(rocmpin, replica):
    write_files(
        {"requirements.txt": "torchaudio==2.9.1\nscipy==0.1", "train.py": "import torchaudio\ntorchaudio.save(x)"}
    )
    first, *_ = rocmpin(LOCK).json["alternatives"]
    assert "torchcodec" in rocmpin("", *shlex.split(first)[1:], "--format", "json").versions


def test_a_library_is_not_moved_back_under_a_framework_that_it_never_met(rocmpin, replica, tmp_path):
    for version in ("0.3.6", "0.8.99"):
        wheel("flax", version, ["jax"]).save(tmp_path / "wheels")
    options = f"--find-links {tmp_path / 'wheels'}"
    result = locked(rocmpin, "import flax\nflax.nn.relu, flax.optim.Adam", "flax<0.9", options)
    finding = result.finding("name-lacking")
    assert (result.versions["flax"], finding["severity"]) == ("0.8.99", "warning")
    assert "it needs flax<0.4.0" in finding["message"] and "rocmpin" not in finding["fix"]


def test_a_name_of_numpys_does_not_cost_the_framework_its_release(rocmpin, replica):
    replica.remove("jax", "0.10.0")
    wheel("jax", "0.10.0", ["jaxlib==0.10.0", "numpy>=2"]).save(Path("wheels"))
    result = locked(rocmpin, "import numpy\nnumpy.safe_eval", "jax", "--rocm 7.2 --python-version 3.12 -f wheels")
    assert (result.versions["jax"], RULES.intersection(result.rules())) == ("0.10.0", {"name-lacking"})
    assert "rocmpin" not in result.finding("name-lacking")["fix"]


@pytest.mark.parametrize(
    ("call", "requirements", "options", "script", "severities"),
    [
        ("load(path)", "torch==2.5.1", "--override torch==2.8.0", "train.py", ["warning"]),
        ("load(path)", "torch==2.5.1", "--override torch==2.8.0", "scripts/export.py", ["note"]),
        ("load(path)", "torch==2.5.1", "", "train.py", []),
        ("load(path)", "torch==2.8.0", "", "train.py", []),
        ("load(path, weights_only=False)", "torch==2.5.1", "--override torch==2.8.0", "train.py", []),
        ("load(path, **options)", "torch==2.5.1", "--override torch==2.8.0", "train.py", []),
    ],
)
def test_code_from_before_a_changed_default_is_told(call, requirements, options, script, severities, rocmpin, replica):
    files = {"README.md": "Run `python train.py`.", script: f"import torch\ntorch.{call}"}
    findings = locked(rocmpin, "", requirements, options, files).json["findings"]
    assert [finding["severity"] for finding in findings if finding["rule"] == "torch-weights-only"] == severities


@pytest.mark.parametrize(("arguments", "is_told"), [("x, 16", True), ("x, 16, return_complex=True", False)])
def test_old_code_is_told_what_stft_now_needs(arguments, is_told, rocmpin, replica):
    result = locked(rocmpin, f"import torch\ntorch.stft({arguments})", "torch==1.6.0", "--override torch==2.8.0")
    assert ("torch-stft-complex" in result.rules()) == is_told


@pytest.mark.parametrize(("day", "is_told"), [("2025-02-20", True), ("2025-06-01", False)])
def test_the_last_commit_dates_a_call(day, is_told, rocmpin, replica, monkeypatch):
    write_files({"train.py": "import torch\ntorch.load(path)"})
    for variable in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(variable, f"{day}T12:00:00Z")
    commit(Path.cwd())
    result = locked(rocmpin, "import torch\ntorch.load(path)", "torch")
    assert ("torch-weights-only" in result.rules()) == is_told


def test_an_offer_that_would_lack_a_name_is_not_called_working(rocmpin, replica):
    write_files({"requirements.txt": "jax==0.4.1", "train.py": "import jax\njax.numpy.DeviceArray"})
    report = rocmpin(LOCK).json
    lacking = {caveat["alternative"] for caveat in report["caveats"] if "DeviceArray (train.py:2)" in caveat["message"]}
    assert lacking >= {offer for offer in report["alternatives"] if "--cpu" not in offer} != set()


def test_nor_is_a_guides_command(rocmpin, replica):
    write_files({"README.md": "```sh\npip install jax\n```", "train.py": "import jax\njax.numpy.DeviceArray"})
    commit(Path.cwd())
    (caveat,) = rocmpin(LOCK).json["caveats"]
    assert (caveat["kind"], "DeviceArray (train.py:2)" in caveat["message"]) == ("outgrows-library", True)


def test_a_rocm_whose_jax_has_the_name_is_offered_although_the_code_is_older_still(rocmpin, replica, monkeypatch):
    write_files({"requirements.txt": "jax==0.4.1", "train.py": "import jax\njax.tree_map"})
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2023-01-01T12:00:00Z")
    commit(Path.cwd())
    report = rocmpin(f"{LOCK} --rocm 7.2").json
    own, other, *_ = report["alternatives"]
    assert {caveat["alternative"] for caveat in report["caveats"] if "tree_map" in caveat["message"]} == {own}
    assert ("--rocm 7.2" in own, "--override jax==0.4." in other) == (True, True)


def test_only_the_strictest_of_several_bounds_is_told(rocmpin, replica):
    result = locked(rocmpin, "import jax\njax.typeof, jax.shard_map", "jax")
    assert result.finding("name-lacking")["message"].endswith("it needs jax>=0.6.1")


def test_a_torchaudio_that_was_moved_gets_soundfile(rocmpin, replica, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel("soundfile", "1").save(tmp_path / "wheels").parent))
    code = "import torchaudio\ntorchaudio.load(path)"
    assert "soundfile" in locked(rocmpin, code, "torchaudio==0.8.1", "--override torchaudio==2.8.0").versions
    assert "torchaudio-needs-soundfile" in locked(rocmpin, code, "torchaudio==2.8.0").rules("warning")
