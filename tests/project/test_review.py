"""Holding a plan, or a project's files, against its code."""

import ast
import json
import os
import shlex
from pathlib import Path

import pytest

from support.projects import commit, project, write_files
from support.wheels import sdist, wheel

LOCK = "lock --rocm 6.4 --python-version 3.11 --format json"
ON_CODE = {"import-added", "framework-missing", "import-missing", "cuda-import", "nvidia-call", "not-compiled"}


@pytest.fixture
def wheels(replica, tmp_path, monkeypatch):
    """Adds wheels to those of the replica."""
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    return lambda *files: [file.save(tmp_path / "wheels") for file in files]


def on_code(result):
    return {finding["rule"]: finding for finding in result.json["findings"] if finding["rule"] in ON_CODE}


def place(finding):
    return f"{finding['file']}:{finding['line']}"


def run_fix(rocmpin, finding):
    return rocmpin("", *shlex.split(finding["fix"])[1:], "--format", "json")


@pytest.mark.parametrize("arguments", ["", "-r requirements.txt"])
def test_a_companion_that_the_code_imports_is_added(arguments, rocmpin, replica):
    write_files({"requirements.txt": "torch==2.8.0", "helper/utils.py": "import os\nfrom torchvision.io import x\n"})
    result = rocmpin(f"{LOCK} {arguments}")
    assert result.versions["torchvision"] == "0.23.0+rocm6.4"
    assert {rule: place(finding) for rule, finding in on_code(result).items()} == {"import-added": "helper/utils.py:2"}
    assert "torchvision" not in rocmpin(f"{LOCK} {arguments} --without torchvision").versions


@pytest.mark.parametrize("arguments", ["torch", "-r requirements-docs.txt"])
def test_the_code_is_not_held_against_what_is_asked_for_beside_the_project(arguments, rocmpin, replica):
    write_files({"requirements-docs.txt": "torch", "train.py": "import torchvision, absent"})
    assert on_code(rocmpin(f"{LOCK} {arguments}")) == {}


@pytest.mark.parametrize(
    ("code", "is_needed"),
    [
        ("import torch.utils.tensorboard as tb", True),
        ("from torch.utils.tensorboard.writer import SummaryWriter", True),
        ("from torch.utils import data, tensorboard", True),
        ("from torch.utils import data as tensorboard", False),
        ("def log():\n    import torch.utils.tensorboard", False),
    ],
)
def test_what_a_submodule_imports_in_turn_is_needed_too(rocmpin, wheels, code, is_needed):
    wheels(wheel("tensorboard", "2"))
    write_files({"requirements.txt": "torch", "train.py": code})
    finding = on_code(rocmpin(LOCK)).get("import-missing")
    assert bool(finding and "tensorboard" in run_fix(rocmpin, finding).versions) == is_needed


def test_an_import_that_nothing_provides_is_named_and_never_installed(rocmpin, replica):
    write_files({"requirements.txt": "numpy", "train.py": "import numpy\n\nimport unheard.index as la, mpmath\n"})
    result = rocmpin(LOCK)
    finding = on_code(result)["import-missing"]
    assert (finding["severity"], place(finding)) == ("warning", "train.py:3")
    assert (sorted(finding["packages"]), list(result.versions)) == (["mpmath", "unheard"], ["numpy"])
    assert "rocmpin" not in finding["fix"]


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "try:\n    import absent\nexcept ImportError:\n    pass\n"},
        {"a.py": "def f():\n    import absent\n"},
        {"a.py": "if TYPE_CHECKING:\n    from absent import x\n"},
        {"a.py": '"""Use it so:\n\nimport absent\n"""\n'},
        {"a.py": "import absent\nprint 'for Python 2'\n"},
        {"a.py": "import imp, tomllib, json\nfrom . import absent\n"},
        {"a.py": "def f():\n    from pkg.backend import x\n", "pkg/backend.py": "import absent"},
        {"a.py": "import helper, deep", "helper.py": "", "third_party/x/deep/core.py": "import absent"},
        {"tests/a.py": "import absent", "examples/b.py": "import absent", "pkg/a_test.py": "import absent"},
        {"other/requirements.txt": "absent", "other/sub/a.py": "import absent"},
        {"vae/vae_requirements.txt": "absent", "vae/main.py": "import absent"},
        {".gitignore": "outputs/", "outputs/a.py": "import absent", "env/pyvenv.cfg": "", "env/a.py": "import absent"},
        {"a.py": "import absent", "pyproject.toml": "[project]\nname='a'\noptional-dependencies.more=['absent']"},
        {"ui.py": "import absent, more", "pyproject.toml": "[project]\nname='a'\noptional-dependencies.ui=['more']"},
        {"a.py": "print('nvidia-smi not found')"},
        {"a.py": "import os, shutil\nif shutil.which('nvidia-smi'):\n    os.system('nvidia-smi')\n"},
        {"a.py": '"""nvidia-smi shows it."""\ntry:\n    nvmlInit()\nexcept Exception:\n    pass\n'},
    ],
)
def test_what_the_project_can_run_without_is_not_named(files, rocmpin, replica):
    write_files({"requirements.txt": "numpy", **files})
    assert on_code(rocmpin(LOCK)) == {}


def test_cudnns_attention_is_named_unless_it_is_a_choice(rocmpin, replica):
    calls = "attend(implementation=kind or 'cudnn')\nattend(\n    implementation='cudnn')"
    write_files({"requirements.txt": "numpy", "a.py": calls})
    assert place(on_code(rocmpin(LOCK))["nvidia-call"]) == "a.py:3"


@pytest.mark.parametrize(
    ("code", "is_named"),
    [
        ("major = torch.version.cuda.split('.')[0]", True),
        ("if torch.cuda.is_available() and float(torch.version.cuda) > 11: pass", True),
        (r"re.match(r'(\d+)\.(\d+)\.\d+(\+\w+)?$', torch.__version__).groups()", True),
        ("has_triton = float(device.compute_capability) >= 8", True),
        ("if device.platform != 'rocm':\n    float(device.compute_capability)", False),
        ("print(torch.version.cuda, torch.__version__.split('+'))", False),
        ("if torch.version.cuda is not None:\n    float(torch.version.cuda)", False),
        ("new = torch.version.cuda and float(torch.version.cuda) > 11", False),
        ("if not torch.version.hip:\n    float(torch.version.cuda)", False),
        (r"re.match(r'(\d+)\.(\d+)', torch.__version__)", False),
        (r"is_cuda = re.search(r'\+cu\d+$', torch.__version__)", False),
        ("re.match('(', torch.__version__)", False),
    ],
)
def test_a_version_that_is_read_as_only_a_cuda_torch_has_it_is_named(code, is_named, rocmpin, replica):
    write_files({"requirements.txt": "numpy", "a.py": code})
    assert ("nvidia-call" in on_code(rocmpin(LOCK))) == is_named


@pytest.mark.parametrize(("more", "is_named"), [({}, True), ({"models/__init__.py": ""}, False)])
def test_the_only_package_counts_whatever_it_is_called(more, is_named, rocmpin, replica):
    code = {"long_benchmarks/__init__.py": "", "long_benchmarks/train.py": "import absent"}
    write_files(
        {"requirements.txt": "numpy", "README.md": "python train.py\npython long_benchmarks/train.py", **code, **more}
    )
    assert ("import-missing" in on_code(rocmpin(LOCK))) == is_named


def test_the_clone_itself_may_be_imported_from_its_parent(rocmpin, replica):
    write_files({"chess/requirements.txt": "numpy", "chess/src/train.py": "from chess.src import engine"})
    assert on_code(rocmpin(f"{LOCK} -r chess/requirements.txt")) == {}


def test_a_wheels_own_files_tell_what_it_provides(rocmpin, wheels):
    wheels(wheel("unlike", "1", files={"surprise/__init__.py": ""}), wheel("pytorch-lightning", "1"))
    write_files({"requirements.txt": "unlike\npytorch-lightning", "a.py": "import surprise\nimport lightning\n"})
    assert on_code(rocmpin(LOCK))["import-missing"]["packages"] == ["lightning"]


def test_what_is_installed_provides_too(rocmpin, replica, env):
    env.unpack(wheel("unlike", "1", files={"surprise.py": ""}))
    write_files({"requirements.txt": "numpy", "a.py": "import surprise"})
    assert on_code(rocmpin("install --dry-run --rocm 6.4 --format json")) == {}


def test_a_file_with_a_byte_order_mark_and_other_line_ends_is_read_alike(rocmpin, replica):
    write_files({"requirements.txt": "numpy"})
    Path("a.py").write_bytes(b"\xef\xbb\xbfimport absent\r\nx = '\\d'\r\n")
    result = rocmpin(LOCK)
    assert place(on_code(result)["import-missing"]) == "a.py:1"
    assert "Warning" not in result.err


def test_a_script_on_the_side_gets_only_a_note(rocmpin, replica):
    write_files({"requirements.txt": "numpy", "tools/export.py": "import absent\nif __name__ == '__main__': pass"})
    assert on_code(rocmpin(LOCK))["import-missing"]["severity"] == "note"
    write_files({"README.md": "Run `python tools/export.py`."})
    assert on_code(rocmpin(LOCK))["import-missing"]["severity"] == "warning"


def test_the_smallest_extra_that_brings_a_missing_framework_is_offered(rocmpin, replica):
    extras = {"all": ["demo[models]", "scipy"], "models": ["torch"], "plots": ["torch-fidelity"]}
    project(".", "demo", ["numpy"], extras=extras)
    write_files({"src/model.py": "import torch\nimport filelock\n"})
    result = rocmpin(LOCK)
    (finding,) = on_code(result).values()
    assert (finding["rule"], "torch" in result.versions) == ("framework-missing", False)
    assert "--extra models" in finding["fix"]
    assert on_code(run_fix(rocmpin, finding)) == {}


@pytest.mark.parametrize(
    ("line", "taken"),
    [
        ("pip install torch==2.8.0+cu128 scipy", "2.8.0+rocm6.4"),
        ("conda install pytorch=2.8 scipy pytorch-cuda=12.1 -c pytorch", "2.8.0+rocm6.4"),
        ("pip install torch==0.4.1 scipy", "2.9.1+rocm6.4"),
    ],
)
def test_the_guides_line_that_brings_a_missing_framework_is_offered(line, taken, rocmpin, replica):
    write_files({"requirements.txt": "numpy", "a.py": "import torch, scipy", "README.md": f"# A\n```\n{line}\n```\n"})
    (finding,) = on_code(rocmpin(LOCK)).values()
    assert "README.md:3" in finding["message"]
    fixed = run_fix(rocmpin, finding)
    assert (fixed.versions["torch"], on_code(fixed)) == (taken, {})


def test_an_import_that_a_file_passed_over_lists_is_offered_with_its_pin(rocmpin, replica):
    write_files(
        {"requirements.txt": "numpy", "requirements-app.txt": "filelock\nscipy==1.12.0", "a.py": "import scipy"}
    )
    finding = on_code(rocmpin(LOCK))["import-missing"]
    assert "requirements-app.txt:2" in finding["message"]
    assert run_fix(rocmpin, finding).versions == {"numpy": "1.26.4", "scipy": "1.12.0"}


NEEDS_A_HAND = {
    "requirements.txt": "numpy",
    "train.py": "import subprocess\nimport nvdiffrast.torch\nimport raster\nsubprocess.run(['nvidia-smi', '-L'])\n",
    "log.py": "def start(nvml):\n    nvml.nvmlInit()\n",
    "ops/raster/setup.py": "",
    "ops/raster/src/forward.cu": "",
}


@pytest.mark.parametrize("command", [LOCK, "install --dry-run --rocm 6.4 --format json", "audit . --format json"])
def test_what_needs_the_users_hand_is_named_with_its_place(command, rocmpin, replica):
    write_files(NEEDS_A_HAND)
    findings = on_code(rocmpin(command))
    assert {finding["severity"] for finding in findings.values()} == {"warning"}
    assert set(findings) == {"cuda-import", "nvidia-call", "not-compiled"}
    assert (place(findings["cuda-import"]), place(findings["nvidia-call"])) == ("train.py:2", "log.py:2")
    assert "train.py:4" in findings["nvidia-call"]["message"]
    assert findings["not-compiled"]["file"] == "ops/raster/src/forward.cu"
    assert findings["not-compiled"]["fix"].endswith(" ./ops/raster")


def test_a_submodule_that_is_not_checked_out_explains_its_import(rocmpin, replica):
    submodules = '[submodule "knn"]\n\tpath = submodules/fast-knn\n\turl = ../knn\n'
    write_files({"requirements.txt": "numpy", ".gitmodules": submodules, "a.py": "from fast_knn import x"})
    (finding,) = on_code(rocmpin(LOCK)).values()
    assert (finding["rule"], finding["severity"], place(finding)) == ("not-compiled", "warning", ".gitmodules:2")
    assert finding["fix"] == "git submodule update --init --recursive"


@pytest.mark.parametrize(("config", "rules"), [("[build_ext]\ninplace = 1", []), ("", ["not-compiled"])])
def test_a_packages_cuda_sources_are_named_unless_its_build_compiles_something(config, rules, rocmpin, replica):
    project(".", "demo", ["numpy"])
    write_files({"csrc/kernel.cu": "", "setup.cfg": config})
    assert list(on_code(rocmpin(LOCK))) == rules


def test_the_warnings_come_once_and_before_the_download(rocmpin, replica, env):
    write_files({"requirements.txt": "numpy", "a.py": "import absent"})
    result = rocmpin("install --rocm 6.4 -v")
    assert result.err.count("[import-missing]") == 1
    assert result.err.index("[import-missing]") < result.err.rindex("Downloading")


def test_an_audit_is_sure_of_a_missing_import_only_with_a_lock(rocmpin):
    write_files({"Pipfile": '[packages]\npyyaml = "*"\n', "a.py": "import yaml, scipy"})
    finding = on_code(rocmpin("audit . --format json"))["import-missing"]
    assert (finding["packages"], finding["severity"]) == (["scipy"], "note")
    assert "imports scipy (a.py:1)" in rocmpin("audit .").out
    write_files({"Pipfile.lock": '{"_meta": {"sources": []}, "default": {"pyyaml": {"version": "==6.0"}}}'})
    assert on_code(rocmpin("audit . --format json"))["import-missing"]["severity"] == "warning"


def test_only_a_file_with_something_to_report_is_parsed(rocmpin, replica, monkeypatch):
    write_files({f"pkg/module{number}.py": "import os, numpy\nimport pkg, absent\n" for number in range(50)})
    write_files({"requirements.txt": "numpy"})
    parsed, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda source, *more: parsed.append(source) or parse(source, *more))
    assert on_code(rocmpin(LOCK))["import-missing"]["packages"] == ["absent"]
    assert len([source for source in parsed if isinstance(source, bytes)]) == 1


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "import absent", "tests/x/absent.py": ""},
        {"a.py": "import os; import absent"},
        {
            "pk/__init__.py": "import pk.testing.trees",
            "pk/testing/trees.py": "import absent",
            "pk/testing/b.py": "import b2",
        },
        {"a.py": "from absent import(a)"},
        {"a.py": "import os, \\\n    absent"},
        {"a.py": "import absent\n\ndef f[T, *Ts = int](): print 'of no Python that runs this'"},
        {"pk/__init__.py": "from . import (\n net,\n)\ndef f():\n from os import net", "pk/net.py": "import absent"},
        {"src/a.py": "import absent", **{f"data/{number}/images/0.txt": "" for number in range(250)}},
        {"a.py": "import absent", "pyproject.toml": "[dependency-groups]\ndocs = ['sphinx-absent-theme']"},
    ],
)
def test_an_import_is_found_however_it_is_written_and_whatever_lies_beside_it(files, rocmpin, replica):
    write_files({"requirements.txt": "numpy", **files})
    assert on_code(rocmpin(LOCK))["import-missing"]["packages"] == ["absent"]


@pytest.mark.parametrize("command", [LOCK, "audit . --format json"])
def test_odd_files_do_not_stop_the_review(command, rocmpin, replica):
    write_files({"requirements.txt": "numpy", "a.py": "import absent", ".gitmodules": f"path = {'x' * 300}"})
    for name in ("README.md", ".gitignore", "requirements-gpu.txt", "setup.cfg", "uv.lock", "pipe.py"):
        os.mkfifo(name)
    os.symlink("loop.py", "loop.py")
    assert on_code(rocmpin(command))["import-missing"]["packages"] == ["absent"]


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": "```\npip install scipy --index-url https://private.example/simple\n```"},
        {"requirements-internal.txt": "--index-url https://private.example/simple\nscipy"},
    ],
)
def test_a_package_from_a_private_index_is_not_offered_by_its_name_alone(files, rocmpin, replica):
    write_files({"requirements.txt": "numpy", "a.py": "import scipy", **files})
    finding = on_code(rocmpin(LOCK))["import-missing"]
    assert (f"see {next(iter(files))}:2" in finding["message"], "rocmpin" in finding["fix"]) == (True, False)


def test_an_audit_offers_no_package_whose_name_only_suggests_the_module(rocmpin):
    write_files({"requirements.txt": "numpy", "a.py": "import bb", "README.md": "```\npip install foo-bb-plugin\n```"})
    assert "foo-bb-plugin" not in on_code(rocmpin("audit . --format json"))["import-missing"]["fix"]


@pytest.mark.parametrize(("module", "rule"), [("tensorflow", "import-missing"), ("flash_attn", "cuda-import")])
def test_only_what_cannot_run_without_cuda_is_called_a_cuda_import(module, rule, rocmpin, replica):
    write_files({"requirements.txt": "numpy", "a.py": f"import {module}"})
    assert set(on_code(rocmpin(LOCK))) == {rule}


def test_a_module_whose_package_the_matrix_knows_is_offered_and_not_installed(rocmpin, replica):
    write_files({"requirements.txt": "filelock", "a.py": "import scipy"})
    result = rocmpin(LOCK)
    assert list(result.versions) == ["filelock"]
    assert "scipy" in run_fix(rocmpin, on_code(result)["import-missing"]).versions


@pytest.mark.parametrize(
    ("guide", "is_needed"),
    [("pip install -e .\\[run\\]", True), ('pip install ".[run]"', True), ("pip install .\npip install .[run]", False)],
)
def test_an_extra_that_the_guide_installs_first_is_not_optional(guide, is_needed, rocmpin, replica):
    project(".", "demo", ["numpy"], extras={"run": ["filelock"]})
    write_files({"src/run.py": "import filelock", "README.md": f"```\n{guide}\n```"})
    fixes = [finding["fix"] for finding in on_code(rocmpin(LOCK)).values()]
    assert ["--extra run" in fix for fix in fixes] == ([True] if is_needed else [])


def test_a_guides_placeholder_is_not_offered(rocmpin):
    write_files({"requirements.txt": "numpy", "a.py": "import sklearn", "README.md": "```\npip install sklearn\n```"})
    assert on_code(rocmpin("audit . --format json"))["import-missing"]["fix"].endswith(" scikit-learn")


WITH_A_PLOT = {
    "src/pk/__init__.py": "from . import core\ntry:\n    from . import plot\nexcept ImportError:\n    pass",
    "src/pk/core.py": "",
    "src/pk/plot.py": "from .draw import (  # for lines\n    line as a,\n)",
    "src/pk/draw/line.py": "import scipy",
    "tools/show.py": "import os, pk.plot as p",
}


@pytest.mark.parametrize(
    ("guide", "is_reached"),
    [
        ("```sh\nCUDA_VISIBLE_DEVICES=0 python3 -u ./tools/show.py \\\n  --fast\n```", True),
        ("Run `python -m pk.plot`.", True),
        ("```python\nimport os\n```\n```python\n>>> from pk import core, plot\n```", True),
        ("```python\nimport pk\n```\nTo plot:\n```python\nfrom pk import plot\n```", False),
        ("See [show.py](tools/show.py).", False),
    ],
)
def test_no_extra_excuses_an_import_that_the_readmes_own_code_comes_to(guide, is_reached, rocmpin, replica):
    project(".", "demo", ["numpy"], extras={"plots": ["scipy==1.12.0"]})
    write_files({"README.md": guide, **WITH_A_PLOT})
    findings = list(on_code(rocmpin(LOCK)).values())
    expected = [("warning", "src/pk/draw/line.py:1")] if is_reached else []
    assert [(finding["severity"], place(finding)) for finding in findings] == expected
    assert all(run_fix(rocmpin, finding).versions["scipy"] == "1.12.0" for finding in findings)


@pytest.mark.parametrize(
    ("guide", "brought"),
    [
        ("pip install 'demo[run]'\npip install -e '.[more]'", {"filelock"}),
        ("pip install -U Demo[run,more,test]", {"filelock", "scipy"}),
        ("pip install other[run]\npip install -e .[test,tpu]", set()),
        ("pip install demo\npip install demo[run]", set()),
        ("pip install demo[cuda_only]", set()),
        ('pip install -e ."[run]"', {"filelock"}),
    ],
)
def test_the_extras_that_the_readme_starts_with_are_offered(guide, brought, rocmpin, replica):
    extras = {"run": ["filelock"], "more": ["scipy"], "test": ["absent"], "tpu": ["absent"], "cuda_only": ["lmdeploy"]}
    project(".", "demo", ["numpy"], extras=extras)
    write_files({"README.md": f"```\n{guide}\n```"})
    finding = on_code(rocmpin(LOCK)).get("import-missing")
    assert set(finding["packages"] if finding else ()) == brought
    if finding:
        fixed = run_fix(rocmpin, finding)
        assert (brought <= set(fixed.versions), on_code(fixed)) == (True, {})


@pytest.mark.parametrize(
    ("files", "severity"),
    [
        ({"mobile/app/convert.py": "import absent"}, "note"),
        ({"ports/xla/tune.py": "import absent, xla.util", "ports/xla/util.py": "import xla.tune"}, "note"),
        ({"pk/data/__init__.py": "import absent", "pk/core/__init__.py": "from . import data"}, "note"),
        ({"pk/render.py": "import absent\nif __name__ == '__main__': pass", "README.md": "[it](pk/render.py)"}, "note"),
        ({"pk/data/__init__.py": "import absent", "pk/core/__init__.py": "from ..data import x"}, "warning"),
        ({"pk/data/load.py": "import absent", "pk/__init__.py": ""}, "warning"),
        (
            {
                "pk/data/__init__.py": "import absent",
                "main.py": "import pk, data\ndef f():\n import pk.data",
                "data.py": "",
            },
            "warning",
        ),
        ({"pk/core/scripts/render.py": "import absent"}, "note"),
        ({"lib/nets/big.py": "import absent", "main.py": "import nets"}, "warning"),
        ({"jobs/nets.py": "import absent", "jobs/train.py": "if __name__ == '__main__': pass"}, "warning"),
    ],
)
def test_code_that_the_rest_does_not_import_gets_only_a_note(files, severity, rocmpin, replica):
    package = {"pk/__init__.py": "from . import core", "pk/core/__init__.py": ""}
    write_files({"requirements.txt": "numpy", "main.py": "import pk", **package, **files})
    assert on_code(rocmpin(LOCK))["import-missing"]["severity"] == severity


def test_the_fix_for_the_main_code_brings_nothing_for_the_side(rocmpin, replica):
    write_files({"requirements.txt": "jax", "main.py": "import filelock, yaml", "ports/load.py": "import torch"})
    findings = on_code(rocmpin(LOCK))
    assert {rule: finding["severity"] for rule, finding in findings.items()} == {
        "import-missing": "warning",
        "framework-missing": "note",
    }
    assert "torch" not in findings["import-missing"]["fix"]


ASKS_NVIDIA = (
    "def names():\n    run(['nvidia-smi'])\ndef first():\n    names()\ntry:\n    first()\nexcept OSError: pass\n"
)


@pytest.mark.parametrize(
    ("files", "is_named"),
    [
        ({}, False),
        ({"gpu.py": ASKS_NVIDIA + "names()"}, True),
        ({"main.py": "from gpu import first"}, True),
        ({"main.py": "import gpu\ngpu.names()"}, True),
    ],
)
def test_a_call_of_nvidia_smi_is_guarded_if_all_its_callers_are(files, is_named, rocmpin, replica):
    write_files({"requirements.txt": "numpy", "gpu.py": ASKS_NVIDIA, **files})
    assert ("nvidia-call" in on_code(rocmpin(LOCK))) == is_named


def test_a_tree_provides_a_directory_under_the_name_that_its_build_gives_it(rocmpin, replica, tmp_path):
    more = "[tool.setuptools.package-dir]\nlayers_io = 'io'"
    repository = project(tmp_path / "elsewhere/layers", "layers", more=more)
    line = f"layers @ git+{repository.as_uri()}@{commit(repository)}"
    write_files({".gitignore": "elsewhere", "requirements.txt": line, "a.py": "import layers_io, absent"})
    assert on_code(rocmpin(LOCK))["import-missing"]["packages"] == ["absent"]


def test_a_package_that_lists_nothing_gets_the_file_of_its_install_guide(rocmpin, replica):
    project(".", "demo")
    write_files({"docs/install.md": "pip install -r docker/requirements.txt", "docker/requirements.txt": "numpy"})
    assert rocmpin(LOCK).versions.keys() == {"demo", "numpy"}


# What a refusal offers


def offers(rocmpin):
    result = rocmpin(LOCK)
    assert result.status == 1
    return result.json["alternatives"], result.json["caveats"]


def test_an_offer_takes_in_what_the_guide_installs_and_the_code_imports(rocmpin, wheels):
    wheels(wheel("camera", "1"))
    guide = "```\npip install -r requirements.txt\npip install camera\npython train.py\n```"
    write_files({"requirements.txt": "torch==2.4.7", "README.md": guide, "train.py": "import torch, camera"})
    (first, *_), caveats = offers(rocmpin)
    result = rocmpin("", *shlex.split(first)[1:], "--format", "json")
    assert (caveats, result.versions["camera"], on_code(result)) == ([], "1", {})
    assert "# adds what the code imports: camera (train.py:1)" in rocmpin(LOCK.removesuffix(" --format json")).err


@pytest.mark.parametrize("module", ["unheard", "tensorrt"])
def test_an_offer_that_lacks_an_import_of_the_first_example_is_not_called_working(module, rocmpin, replica):
    write_files({"requirements.txt": "torch==2.4.7", "README.md": "```\npython train.py\n```"})
    write_files({"train.py": f"import torch, {module}", "plot.py": "import seldom"})
    (first, *_), caveats = offers(rocmpin)
    assert [(one["kind"], one["packages"]) for one in caveats if one["alternative"] == first] == [
        ("lacks-import", [module])
    ]


@pytest.mark.parametrize(
    ("code", "is_lean_first"), [("try:\n import xformers\nexcept ImportError: 0", True), ("import xformers", False)]
)
def test_an_offer_does_without_a_cuda_add_on_if_the_code_can(code, is_lean_first, rocmpin, wheels):
    wheels(wheel("xformers", "0.0.27", ["torch"]))
    write_files({"requirements.txt": "torch==2.4.7\nxformers==0.0.27", "README.md": "```\npython train.py\n```"})
    write_files({"train.py": code})
    (first, second, *_), caveats = offers(rocmpin)
    assert ("--without xformers" in first, "--without xformers" in second) == (is_lean_first, not is_lean_first)
    keeping = second if is_lean_first else first
    assert [one["kind"] for one in caveats if one["alternative"] == keeping] == ["no-gpu-kernels"]


@pytest.mark.parametrize(("script", "fix"), [("train.py", "drop --without kernels"), ("plot.py", "nothing, unless")])
def test_what_is_left_out_is_called_for_only_if_the_first_example_needs_it(script, fix, rocmpin, replica):
    write_files({"requirements.txt": "numpy\nkernels", "README.md": "```\npython train.py\n```", "train.py": ""})
    write_files({script: "import kernels"})
    assert on_code(rocmpin(f"{LOCK} --without kernels"))["import-missing"]["fix"].startswith(fix)


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ('load(\n"a", attn_implementation="flash_attention_2")', 2),
        ("if __name__ == '__main__':\n    load(use_flash_attention_2=True)", 2),
        ('load(attn_implementation="sdpa")', None),
        ('if fast:\n    load(attn_implementation="flash_attention_2")', None),
        ('load(attn_implementation="flash_attention_2" if fast else None)', None),
    ],
)
def test_an_argument_that_needs_flash_attn_is_named(code, line, rocmpin, replica):
    write_files({"requirements.txt": "torch", "train.py": code})
    found = [one for one in rocmpin(LOCK).json["findings"] if one["rule"] == "flash-attn-not-installed"]
    assert [(one["severity"], one["line"]) for one in found] == ([("warning", line)] if line else [])


def test_the_readmes_first_code_block_is_read_whole(rocmpin, replica):
    block = '  ```python\n  import demo\n  demo.load(attn_implementation="flash_attention_2")\n  ```'
    write_files({"requirements.txt": "torch", "demo.py": "", "README.md": f"1. Run:\n{block}"})
    assert place(rocmpin(LOCK).finding("flash-attn-not-installed")) == "README.md:4"


def test_a_part_of_a_clone_may_import_the_clone_by_its_name(rocmpin, replica, monkeypatch):
    write_files({"algebra/bench/requirements.txt": "numpy", "algebra/bench/run.py": "from algebra.bench import x"})
    commit(Path("algebra"))
    monkeypatch.chdir("algebra/bench")
    assert on_code(rocmpin(LOCK)) == {}


def test_a_framework_that_is_only_an_option_is_offered_where_the_plan_has_none(rocmpin, replica):
    project(".", "demo", ["numpy"], extras={"gpu": ["jax"]})
    write_files({"backend.py": "def start():\n    import jax"})
    fixed = run_fix(rocmpin, on_code(rocmpin(LOCK))["framework-missing"])
    assert ("jax" in fixed.versions, on_code(fixed)) == (True, {})


def test_a_fix_keeps_the_pins_of_a_file_that_the_readme_installs(rocmpin, replica):
    guide = "```\npip install -r requirements.txt\npip install -r exp_requirements.txt\n```"
    write_files({"requirements.txt": "scipy", "exp_requirements.txt": "filelock\nscipy==1.12.0", "README.md": guide})
    write_files({"train.py": "import filelock"})
    assert run_fix(rocmpin, on_code(rocmpin(LOCK))["import-missing"]).versions["scipy"] == "1.12.0"


@pytest.mark.parametrize(("optional", "is_named"), [("true", False), ("false", True)])
def test_a_group_that_poetry_installs_by_default_excuses_no_import(optional, is_named, rocmpin, replica):
    group = f"[tool.poetry.group.server]\noptional = {optional}\ndependencies.filelock = '*'"
    main = "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\nnumpy = '*'"
    write_files({"pyproject.toml": f"{main}\n{group}", "serve.py": "import filelock"})
    result = rocmpin(f"{LOCK} --no-default-groups")
    assert ("import-missing" in on_code(result)) == is_named


POETRY = """
[tool.poetry.dependencies]
numpy = "*"
torch = { version = "^2", optional = true }
umap-learn = { version = "*", optional = true }
[tool.poetry.extras]
full = ["torch"]
plots = ["umap-learn"]
"""


def test_poetrys_extras_count_as_the_standard_ones_do(rocmpin, replica):
    write_files({"pyproject.toml": POETRY, "model.py": "import torch", "plots.py": "import umap"})
    findings = on_code(rocmpin(LOCK))
    assert list(findings) == ["framework-missing"]
    assert "--extra full" in findings["framework-missing"]["fix"]
    assert "torch" in run_fix(rocmpin, findings["framework-missing"]).versions


def test_a_wrapper_does_not_hide_the_package_that_it_is_named_for(rocmpin, replica):
    write_files({"requirements.txt": "numpy", "train.py": "import logs.tracker", "logs/tracker.py": "import tracker"})
    assert on_code(rocmpin(LOCK))["import-missing"]["packages"] == ["tracker"]


@pytest.mark.parametrize(("first", "severity"), [("python train.py", "note"), ("true", "warning")])
def test_a_tool_that_the_readme_installs_after_the_first_run_is_for_later(rocmpin, wheels, first, severity):
    wheels(wheel("viewer", "1"))
    guide = f"```\n{first}\n```\n\n```\npip install viewer\npython tools/view.py\n```\n"
    write_files({"requirements.txt": "numpy", "README.md": guide, "tools/view.py": "import viewer\n'__main__'"})
    assert on_code(rocmpin(LOCK))["import-missing"]["severity"] == severity


def test_a_fix_takes_the_rest_of_the_guides_line_and_only_unpins_the_framework(rocmpin, wheels):
    wheels(wheel("models", "1"), wheel("models", "2"), wheel("speedup", "1"))
    guide = "```\npip install torch==1.2.0\npip install models==1 speedup\n```"
    write_files({"requirements.txt": "numpy", "README.md": guide, "train.py": "import torch, models"})
    versions = run_fix(rocmpin, on_code(rocmpin(LOCK))["framework-missing"]).versions
    assert (versions["models"], versions["speedup"], "torch" in versions) == ("1", "1", True)


def test_an_extra_for_other_hardware_is_not_missed(rocmpin, replica):
    text = "[project]\nname='a'\ndependencies=['numpy']\noptional-dependencies.mlx=['mlx']"
    write_files({"pyproject.toml": text, "README.md": "```\npython mac.py\n```", "mac.py": "import mlx"})
    assert on_code(rocmpin(LOCK)) == {}


def test_an_offer_leaves_out_what_the_readmes_scripts_do_not_import(rocmpin, wheels):
    wheels(wheel("tqdm", "1"))
    write_files({"requirements.txt": "torch==2.4.7", "README.md": "```\npython train.py\n```"})
    write_files({"train.py": "import torch", "plot.py": "import tqdm"})
    assert "tqdm" not in offers(rocmpin)[0][0]


def test_a_package_that_imports_itself_in_a_function_is_not_optional(rocmpin, replica):
    write_files(
        {"requirements.txt": "numpy", "rl/__init__.py": "", "rl/core.py": "import absent\ndef f():\n  import rl"}
    )
    assert on_code(rocmpin(LOCK))["import-missing"]["packages"] == ["absent"]


def test_a_fix_drops_a_guides_pin_that_has_wheels_only_for_other_pythons(rocmpin, index):
    index.add(wheel("numpy", "2"))
    index.add(sdist("frames", "1"), wheel("frames", "1", tag="cp38-cp38-manylinux2014_x86_64"), wheel("frames", "2"))
    write_files({"requirements.txt": "numpy", "README.md": "```\npip install frames==1\n```", "a.py": "import frames"})
    assert run_fix(rocmpin, on_code(rocmpin(LOCK))["import-missing"]).versions["frames"] == "2"


def test_a_list_with_a_plus_in_its_name_is_a_record(rocmpin, index):
    index.add(wheel("numpy", "2"), wheel("frames", "1"))
    write_files({"requirements.txt": "numpy", "requirements+.txt": "frames", "a.py": "import frames"})
    assert "frames" in run_fix(rocmpin, on_code(rocmpin(LOCK))["import-missing"]).versions


def notebook(*lines):
    return json.dumps({"cells": [{"cell_type": "code", "source": [f"{line}\n" for line in lines]}]}, indent=1)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"README.md": "# A\n\n```python\nimport pk\nimport scipy.stats as s\n```"}, "README.md:5"),
        ({"README.md": "1. Run:\n   ```\n   >>> from pk import a\n   (1,\n   >>> import scipy\n   ```"}, "README.md:5"),
        ({"README.rst": "A\n\n.. code:: python\n\n  import scipy\n  import pk\n\nIt is so."}, "README.rst:5"),
        ({"README.md": "`python examples/a.py`", "examples/a.py": "import pk, b\nimport scipy"}, "examples/a.py:2"),
        (
            {"README.md": "See [it](docs/a.ipynb).", "docs/a.ipynb": notebook("import pk", "import scipy")},
            "docs/a.ipynb:7",
        ),
        ({"README.md": "```\nimport pk\ntry:\n    import scipy\nexcept ImportError:\n    pass\n```"}, None),
        ({"README.md": "```\nimport pk\n```\nLater:\n```\nimport pk, scipy\n```"}, None),
        ({"README.md": "```\nimport pk\n```\n`python examples/a.py`", "examples/a.py": "import pk, scipy"}, None),
        ({"README.md": "See a.ipynb.", "a.ipynb": notebook("%pip install scipy", "import pk, scipy")}, None),
        ({"README.md": "See a.ipynb.", "a.ipynb": notebook("import pk", "from IPython import display")}, None),
        (
            {
                "README.md": "cd demo/examples\npython a.py",
                "examples/a.py": "import pk, b",
                "examples/b.py": "import scipy",
            },
            "examples/b.py:1",
        ),
        ({"README.md": "```\nimport os\n```\nSee a.ipynb.", "a.ipynb": notebook("import pk", "import scipy")}, None),
        ({"README.md": "`python setup.py install`", "setup.py": "import pk, scipy"}, None),
    ],
)
def test_what_the_readmes_first_example_imports_is_offered(files, expected, rocmpin, replica):
    project(".", "demo", ["numpy"], extras={"plots": ["scipy==1.12.0"]})
    write_files({"src/pk/__init__.py": "", "examples/b.py": "", **files})
    findings = list(on_code(rocmpin(LOCK)).values())
    assert list(map(place, findings)) == ([expected] if expected else [])
    for finding in findings:
        assert run_fix(rocmpin, finding).versions["scipy"] == "1.12.0"


@pytest.mark.parametrize(
    ("python", "line", "is_missing"), [("3.11", "", False), ("3.12", "", True), ("3.11", "setuptools>=84", True)]
)
def test_only_an_old_setuptools_has_pkg_resources(python, line, is_missing, rocmpin, wheels):
    wheels(wheel("setuptools", "84"))
    write_files({"requirements.txt": f"numpy\n{line}", "a.py": "import pkg_resources"})
    assert ("import-missing" in on_code(rocmpin(f"{LOCK} --python-version {python}"))) == is_missing
