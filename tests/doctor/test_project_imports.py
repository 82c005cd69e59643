"""The probe of what a project's code takes from other packages, and the search for releases that have it."""

import shlex
from pathlib import Path

import pytest

from rocmpin.host.probe import Probe
from support.hosts import write
from support.wheels import wheel

pytestmark = pytest.mark.slow


def release(name, version, code="", requires=(), **modules):
    files = {f"{name}/{module}.py": text for module, text in {"__init__": code, **modules}.items()}
    return wheel(name, version, requires, files=files)


@pytest.fixture
def clone(env, index):
    """Makes a project in the working directory. Of its library, only the 1.x series have `layers` and `old`."""
    for version in ("1.0", "1.1", "1.1.1"):
        index.add(release("models", version, "old = 1", layers="Drop = 1"))
    index.add(*(release("models", version, "new = 1") for version in ("2.0", "2.1")))

    def make(code, requirements="models", script="train.py"):
        write(Path("README.md"), "Run `python train.py`.")
        write(Path("requirements.txt"), requirements)
        write(Path(script), code)

    return make


def probed(rocmpin, command="rocmpin install"):
    return rocmpin(f"{shlex.join(shlex.split(command)[1:])} --probe --format json")


@pytest.mark.parametrize("line", ["from models.layers import Drop", "import models.layers", "from models import old"])
def test_a_release_that_lacks_a_name_gives_way_to_one_that_has_it(rocmpin, clone, env, line):
    clone(line)
    outcome = probed(rocmpin)
    assert (outcome.status, outcome.rules("error", "warning"), env.versions["models"]) == (0, set(), "1.1.1")
    assert outcome.finding("name-needed")["message"] == "taking models==1.1.1, since an import failed with models 2.1"
    assert ([added["version"] for added in outcome.json["add"]], outcome.json["remove"]) == (["1.1.1"], [])
    assert rocmpin("install --format json").json["outcome"] == "unchanged"


@pytest.mark.parametrize("line", ["from models.layers import Drop", "import models.layers", "from models import old"])
def test_a_release_that_was_there_before_stays_and_the_fix_cures_it(rocmpin, clone, env, line):
    clone(f'"""Trains."""\nimport os\n{line}\n')
    rocmpin("install")
    outcome = probed(rocmpin)
    finding = outcome.finding("probe-failed")
    assert (outcome.status, finding["file"], finding["line"], finding["packages"]) == (1, "train.py", 3, ["models"])
    assert ("with models 2.1 that fails: models has no " in finding["message"], env.versions["models"]) == (True, "2.1")
    assert (probed(rocmpin, finding["fix"]).status, env.versions["models"]) == (0, "1.1.1")


def test_a_release_that_the_projects_lock_has_stays(rocmpin, clone, env):
    clone("from models import old")
    rocmpin("lock -o pylock.toml")
    assert (probed(rocmpin).status, env.versions["models"]) == (1, "2.1")


def test_a_pin_that_is_in_the_way_is_overridden(rocmpin, clone, env):
    clone("from models import new", requirements="models==1.1.1")
    finding = probed(rocmpin).finding("probe-failed")
    assert finding["message"].endswith("with models 2.0, though that goes against what is asked of models")
    assert ("--override models==2.0" in finding["fix"], probed(rocmpin, finding["fix"]).status) == (True, 0)


def test_a_library_that_fails_on_another_is_cured_by_moving_either(rocmpin, clone, index, env):
    index.add(release("trainer", "1", "from models import old", requires=["models"]))
    clone("import trainer", requirements="trainer")
    assert (probed(rocmpin).status, env.versions["models"]) == (0, "1.1.1")


def test_one_command_cures_several_failures(rocmpin, clone, index):
    index.add(release("plots", "0.0.1", "show = 1"), release("plots", "0.0.2"))
    clone("from models import old\nfrom plots import show", requirements="models\nplots")
    rocmpin("install")
    (fix,) = {finding["fix"] for finding in probed(rocmpin).json["findings"] if finding["rule"] == "probe-failed"}
    assert not probed(rocmpin, fix).rules("error", "warning")


@pytest.mark.parametrize("call", ["mel(1, 2)", "mel(rate=1, verbose=True)", "Plateau(1, verbose=True)"])
def test_a_call_that_the_signature_has_outgrown_is_cured(rocmpin, clone, index, call):
    code = "def mel({0}): raise SystemExit\nclass Plateau:\n    def __init__(self, {0}): raise SystemExit"
    for version, parameters in [("0.9", "rate, bins=0, verbose=False"), ("0.10", "rate, *, bins=0")]:
        index.add(release("audio", version, code.format(parameters)))
    clone(f"import audio\ndef main():\n    audio.{call}", requirements="audio")
    finding = probed(rocmpin).finding("probe-failed")
    assert (finding["severity"], finding["line"], "audio==0.9" in finding["fix"]) == ("warning", 3, True)


@pytest.mark.parametrize("arguments", ["sr=1", ""])
def test_a_wrong_call_is_a_warning_even_with_no_cure(rocmpin, clone, index, arguments):
    index.add(release("audio", "1", "def mel(rate): ..."))
    clone(f"import audio\naudio.mel({arguments})", requirements="audio")
    assert probed(rocmpin).finding("probe-failed")["severity"] == "warning"


def test_a_signature_that_may_not_be_the_whole_truth_is_not_gone_by(rocmpin, clone, index):
    code = """
import functools
def mel(rate): ...
renamed = functools.wraps(mel)(lambda *arguments, **keywords: None)
class Configurable(type):
    def __call__(cls, *arguments, **keywords): ...
class Model(metaclass=Configurable):
    def __init__(self): ...
"""
    index.add(release("audio", "1", code))
    clone("from audio import *\nimport audio\naudio.renamed(sr=1), audio.Model(size=1), audio.mel(*[], **{})", "audio")
    assert "probe-failed" not in probed(rocmpin).rules()


def test_a_release_that_would_lose_another_name_is_not_offered(rocmpin, clone):
    clone("from models import old, new")
    outcome = probed(rocmpin)
    assert (outcome.status, "models==" in outcome.finding("probe-failed")["fix"]) == (1, False)


@pytest.mark.parametrize(
    ("code", "script", "severity"),
    [
        ("import sys\nsys.path.insert(0, 'patched')\nfrom models import gone", "train.py", "warning"),
        ("from models import gone", "export.py", "warning"),
        ("import models\ndef main():\n    models.old", "train.py", "warning"),
        ("import models\ndef unused():\n    models.gone", "train.py", "note"),
    ],
)
def test_a_use_that_may_never_fail_is_no_error(rocmpin, clone, code, script, severity):
    clone(code, script=script)
    outcome = probed(rocmpin)
    assert (outcome.status, outcome.finding("probe-failed")["severity"]) == (0, severity)


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    from models import old\nexcept ImportError:\n    from models import new",
        "import models\nmodels.old = models.new\nprint(models.old)",
        "import models\nprint(models.new.anything)",
        "from models import *",
        "import absent.module",
        "import models\nraise SystemExit('a job starts')",
    ],
)
def test_sound_code_passes_and_is_not_run(rocmpin, clone, code):
    clone(code)
    assert "probe-failed" not in probed(rocmpin).rules()


def test_a_known_package_that_a_library_misses_is_added(rocmpin, clone, index, env):
    index.add(release("metrics", "1", "import tensorboard"), release("tensorboard", "2"))
    clone("import metrics", requirements="metrics")
    result = probed(rocmpin)
    assert (result.status, env.versions["tensorboard"]) == (0, "2")
    assert result.finding("name-needed")["message"] == "taking tensorboard==2, since an import failed without that"


def test_a_library_is_imported_after_the_framework_that_the_project_uses(rocmpin, clone, index, env):
    beside_tensorflow = "import sys\nif 'tensorflow' in sys.modules:\n    import tf_keras"
    index.add(release("bayes", "1", beside_tensorflow), release("tf_keras", "2"))
    index.add(wheel("frameworks", "1", files={"tensorflow/__init__.py": ""}))
    clone("import bayes", requirements="bayes\nframeworks")
    write(Path("data.py"), "import tensorflow")
    assert (probed(rocmpin).status, env.versions["tf-keras"]) == (0, "2")


def test_a_release_whose_decorator_hides_the_signature_is_no_cure(rocmpin, clone, index):
    hide = "import functools\nhide = lambda real: functools.wraps(real)(lambda *a, **k: real(*a, **k))\n@hide\n"
    old, new = "def solve(x, low=0): pass", "def solve(x): pass"
    index.add(release("algebra", "1.0", old), release("algebra", "1.1", new), release("algebra", "1.2", new))
    index.add(release("algebra", "1.3", hide + new))
    clone("import algebra\ndef run():\n    algebra.solve(1, low=2)", requirements="algebra<1.3")
    assert "algebra==1.0" in probed(rocmpin).finding("probe-failed")["fix"]


def test_no_package_is_added_by_the_name_of_a_module_that_a_library_misses(rocmpin, clone, index, env):
    index.add(release("metrics", "1", "import unheard"), release("unheard", "2"))
    clone("import metrics", requirements="metrics")
    assert probed(rocmpin).finding("probe-failed")["fix"].startswith("install the package that provides unheard")
    assert "unheard" not in env.versions


def test_a_name_is_not_blamed_in_a_file_that_lacks_a_whole_package(rocmpin, clone):
    clone("import graphs\nfrom models import for_graphs")
    assert probed(rocmpin).rules("error", "warning") == {"import-missing"}


@pytest.mark.parametrize(
    ("code", "failure", "severity"),
    [
        ("import models", "import absent", None),
        ("import models", "1 / 0", "warning"),
        ("import export", "1 / 0", "error"),
    ],
)
def test_a_library_that_the_code_does_without_does_not_fail_the_install(rocmpin, clone, index, code, failure, severity):
    index.add(release("export", "1", failure, requires=["models<2"]))
    clone(code, requirements="export")
    findings = probed(rocmpin, "rocmpin install --override models==2.1").json["findings"]
    assert next((finding["severity"] for finding in findings if finding["rule"] == "probe-failed"), None) == severity


def test_a_name_that_came_with_a_patch_before_1_0_is_found_there(rocmpin, clone, index):
    index.add(release("steps", "0.2.4"), release("steps", "0.2.5", "muon = 1"), release("steps", "0.2.9", "1 / 0"))
    clone("import steps\ndef train():\n    steps.muon()", requirements="steps<0.2.5")
    assert "--override steps==0.2.5" in probed(rocmpin).finding("probe-failed")["fix"]


def test_a_library_that_misses_pkg_resources_gets_a_setuptools_that_has_it(rocmpin, clone, index, env):
    index.add(wheel("setuptools", "80.1", files={"pkg_resources/__init__.py": ""}), release("setuptools", "84"))
    index.add(release("tasks", "1", "import pkg_resources", requires=["setuptools>=80"]))
    clone("import tasks", requirements="tasks")
    assert (probed(rocmpin).status, env.versions["setuptools"]) == (0, "80.1")


@pytest.mark.parametrize(
    "error",
    [
        "ImportError: cannot import name 'tree_map' from 'jax' (jax/__init__.py)",
        "AttributeError: module 'jax' has no attribute 'tree_map'",
        "AttributeError: jax.tree_map was removed in JAX v0.6.0: use jax.tree.map",
        "ModuleNotFoundError: No module named 'jax.tree_map'",
    ],
)
def test_a_failure_tells_the_name_that_it_missed(error):
    assert Probe({"error": error}).missing_name == "jax.tree_map"
