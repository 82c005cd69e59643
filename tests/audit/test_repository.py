"""`audit` on a directory, and the pre-commit hook."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from support.audits import PT, audited_faults
from support.hosts import write

BAD = f"--index-url {PT}/rocm5.7\ntorch==2.3.1\n"
GOOD = f"--index-url {PT}/rocm5.7\ntorch==2.2.2\nnumpy<2\n"
TARGET = "--rocm 5.7 --python-version 3.11"
HOOK = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())[0]
OTHER_PLATFORMS = {
    "requirements.txt": "torch==2.3.1\n",
    "requirements/cuda.txt": f"# not for ROCm\n-i {PT}/cu121\ntorch\n",
    "requirements/cpu.txt": "torch==2.3.1+cpu\n",
    "requirements-macos.txt": "# no ROCm here\njax\n",
    "docs/windows.md": f"    pip install torch==2.3.1 -i {PT}/rocm5.7\n",
    "Dockerfile": "# see Dockerfile.rocm\nFROM nvidia/cuda:12.1.0-base-ubuntu22.04\nRUN pip install torch\n",
    "ci/amd64.sh": "pip install torch\n",
    "pyproject.toml": '[project]\nname = "p"\ndependencies = ["torch"]\n[tool.rocmpin]\nrocm = "5.7"\n',
    "tools/pyproject.toml": '[project]\nname = "rocm-tools"\ndynamic = ["dependencies"]\n',
    "requirements-dev.txt": "",
}


def run_hook(rocmpin, names):
    """As pre-commit would, on these changed files."""
    taken = [name for name in names if re.search(HOOK["files"], name)]
    return rocmpin(HOOK["entry"].removeprefix("rocmpin "), "--python-version", "3.11", *taken)


def test_only_what_is_for_rocm_is_judged(rocmpin):
    assert audited_faults(rocmpin, {**OTHER_PLATFORMS, "requirements/gpu.txt": GOOD}, TARGET) == []
    assert [file["file"] for file in rocmpin("audit . --format json").json["files"]] == ["requirements/gpu.txt"]
    assert audited_faults(rocmpin, {"requirements/gpu.txt": BAD}, TARGET) == ["triton-hip-major requirements/gpu.txt:2"]


def test_the_hook_follows_the_same_rule(rocmpin):
    files = {**OTHER_PLATFORMS, "requirements/gpu.txt": BAD}
    audited_faults(rocmpin, files)
    assert all(re.search(HOOK["files"], name) for name in files)
    assert run_hook(rocmpin, OTHER_PLATFORMS).status == 0
    outcome = run_hook(rocmpin, files)
    assert (outcome.status, outcome.out.count("error:")) == (1, 1)


def test_the_hook_judges_a_changed_file_by_way_of_the_script_that_reads_it(rocmpin):
    image = "FROM rocm/pytorch:rocm6.2_ubuntu22.04_py3.10_pytorch_release_2.3.0\n"
    files = {"Dockerfile": f"{image}COPY . .\nRUN pip install -r requirements-rocm.txt\n"}
    assert audited_faults(rocmpin, {**files, "requirements-rocm.txt": "torch>=2\n"}) == []
    assert run_hook(rocmpin, ["requirements-rocm.txt"]).status == 0
    Path("requirements-rocm.txt").write_text("torch>=2.6\n")
    assert run_hook(rocmpin, ["requirements-rocm.txt"]).status == 1


def test_a_file_with_its_own_index_is_judged_for_the_projects_rocm_though_a_readme_installs_it(rocmpin):
    files = {"README.md": "    pip install -r requirements-rocm.txt\n", "requirements-rocm.txt": GOOD}
    files["pyproject.toml"] = '[tool.rocmpin]\nrocm = "7.2"\n'
    assert audited_faults(rocmpin, files, "--python-version 3.11")
    assert [file["file"] for file in rocmpin("audit . --format json").json["files"]] == ["requirements-rocm.txt"]


def test_a_files_name_says_that_its_own_lines_are_for_rocm(rocmpin):
    files = {"requirements.txt": "torch\n", "requirements-amd.txt": "-r requirements.txt\n"}
    assert audited_faults(rocmpin, files) == []
    assert audited_faults(rocmpin, {"rocm/requirements.txt": "torch==2.6.0\n"}) == [
        "cuda-build rocm/requirements.txt:1"
    ]


def test_a_nested_requirements_file_and_a_cuda_pin_in_a_file_named_for_rocm_are_found(rocmpin):
    files = {"requirements/gpu/base.txt": BAD, "requirements-rocm.txt": "torch==2.3.1+cu121\n"}
    assert all(re.search(HOOK["files"], name) for name in files)
    faults = ["cuda-build requirements-rocm.txt:1", "triton-hip-major requirements/gpu/base.txt:2"]
    assert audited_faults(rocmpin, files, TARGET) == faults


def test_a_fix_with_no_rocm_to_aim_for_says_so(rocmpin):
    Path("requirements-rocm.txt").write_text("torch==2.3.1\n")
    assert "say which ROCm to aim for" in rocmpin("audit . --fix").out


def test_a_files_content_outweighs_its_directories_name_and_a_gpus_name_says_rocm(rocmpin):
    files = {"cpu_offload/requirements.txt": BAD, "procmon/requirements.txt": "torch\n"}
    files["Dockerfile.mi300x"] = "FROM ubuntu\nRUN pip install torch\n"
    faults = ["cuda-build Dockerfile.mi300x:2", "triton-hip-major cpu_offload/requirements.txt:2"]
    assert audited_faults(rocmpin, files, TARGET) == faults


def test_a_fix_in_a_search_spares_a_file_that_other_platforms_include(rocmpin):
    audited_faults(
        rocmpin, {"common.txt": "torch==2.3.1\n", "requirements-rocm.txt": f"-i {PT}/rocm5.7\n-r common.txt\n"}
    )
    assert "other platforms may use too" in rocmpin(f"audit . --fix {TARGET}").out
    assert Path("common.txt").read_text() == "torch==2.3.1\n"


def test_each_of_several_extras_for_rocm_is_judged(rocmpin):
    extras = {"rocm57": "torch==2.3.1+rocm5.7", "rocm62": "torch==2.5.1+rocm6.2", "cuda": "torch"}
    lines = "".join(f'{name} = ["{requirement}"]\n' for name, requirement in extras.items())
    Path("pyproject.toml").write_text(f'[project]\nname = "p"\n[project.optional-dependencies]\n{lines}')
    assert [file["extras"] for file in rocmpin("audit . --format json").json["files"]] == [["rocm57"], ["rocm62"]]


def test_a_project_that_names_no_index_may_be_installed_over_rocm_builds(rocmpin):
    needs = ["torch==2.8.0", "torchaudio>=2.8.0", "pytorch-triton-rocm>=2.1.0"]
    Path("pyproject.toml").write_text(f'[project]\nname = "p"\ndependencies = {json.dumps(needs)}\n')
    found = rocmpin("audit . --format json").json
    assert found["verdict"] == "warning"
    assert "unless whoever installs it has the ROCm builds already" in json.dumps(found["findings"])
    assert rocmpin("audit pyproject.toml --format json").json["verdict"] == "error"


def test_a_repository_with_nothing_for_rocm_is_unknown_and_told_what_to_run(rocmpin):
    Path("requirements.txt").write_text("torch\n")
    outcome = rocmpin("audit . --format json --rocm 6.2")
    assert (outcome.status, outcome.json["verdict"]) == (0, "unknown")
    assert "rocmpin install -r requirements.txt" in outcome.json["findings"][0]["fix"]


def test_ignored_files_and_environments_are_skipped(rocmpin, tmp_path):
    skipped = ["build", "src/old", "src/local", "env", "node_modules/x"]
    files = {f"{directory}/requirements.txt": BAD for directory in [*skipped, "src/build"]}
    files |= {".gitignore": "build/\n\\\n", "src/.gitignore": "/old\n!build/\n", ".git/info/exclude": "local\n"}
    files["env/pyvenv.cfg"] = ""
    Path("loop").symlink_to(".")
    assert audited_faults(rocmpin, files, TARGET) == ["triton-hip-major src/build/requirements.txt:2"]
    assert rocmpin(f"audit src {TARGET}").out.count("error:") == 1


@pytest.mark.parametrize("directory", ["repo", "repo/docker", "{here}/repo"])
def test_paths_are_from_the_top_of_the_repository(rocmpin, directory):
    write(Path("repo/.git/HEAD"), "")
    write(Path("repo/docker/requirements.txt"), BAD)
    command = f"audit {directory.format(here=Path.cwd())} {TARGET}"
    assert rocmpin(f"{command} --format json").json["findings"][0]["file"] == "docker/requirements.txt"
    assert rocmpin(f"{command} --diff").out.startswith("--- a/docker/requirements.txt\n+++ b/docker/requirements.txt\n")


def test_a_file_that_cannot_be_read_is_a_finding_and_the_rest_are_judged(rocmpin):
    files = {"uv.lock": "rocm = [\n", "rocm.ipynb": '{"cells": ["pip install', "gpu/requirements.txt": BAD}
    assert sorted(audited_faults(rocmpin, files, TARGET)) == [
        "triton-hip-major gpu/requirements.txt:2",
        "unreadable-file rocm.ipynb:1",
        "unreadable-file uv.lock:2",
    ]


@pytest.mark.parametrize(("path", "status"), [(".", 1), ("uv.lock", 2)])
def test_sarif_is_written_all_the_same_and_describes_each_rule(rocmpin, path, status):
    Path("uv.lock").write_text("rocm = [\n")
    outcome = rocmpin(f"audit {path} --format sarif")
    (run,) = json.loads(outcome.out)["runs"]
    assert outcome.status == status
    assert run["results"][0]["ruleId"] == "unreadable-file"
    assert run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "uv.lock"
    assert "could not be read" in run["tool"]["driver"]["rules"][0]["shortDescription"]["text"]


def test_a_script_without_a_suffix_and_a_utf_16_file_are_found(rocmpin):
    Path("gpu").mkdir()
    Path("gpu/requirements.txt").write_text(BAD, encoding="utf-16")
    files = {"bin/setup": f"#!/bin/sh\npip install torch==2.3.1 -i {PT}/rocm5.7\n"}
    assert audited_faults(rocmpin, files, TARGET) == [
        "triton-hip-major bin/setup:2",
        "triton-hip-major gpu/requirements.txt:2",
    ]


NOTES = "Upgrade\n=======\nWe moved the cluster to ROCm 6.\nThe pin is now:\ntorch==2.5.1\n"


@pytest.mark.parametrize("name", ["rocm-upgrade.txt", "requirements/about.txt", "docs/gpu-requirements.txt"])
@pytest.mark.parametrize("text", [NOTES, "Status: ROCm works on the new nodes\n", b"ROCm a \xe9t\xe9 mis \xe0 jour\n"])
def test_prose_that_only_its_name_brought_up_is_no_requirements_file(rocmpin, name, text):
    assert audited_faults(rocmpin, {name: text, "requirements-rocm.txt": GOOD}, TARGET) == []
    assert run_hook(rocmpin, [name]).status == 0
    assert rocmpin(f"audit {name} {TARGET}").status == 2


@pytest.mark.parametrize(
    "files",
    [
        {"requirements-rocm.txt": NOTES},
        {"rocm.txt": f"{GOOD}and then the rest\n"},
        {"rocm.txt": "torch=2.2.2\n"},
        {"rocm.txt": NOTES, "setup.sh": "pip install -r rocm.txt\n"},
        {"rocm.txt": NOTES, "setup.sh": "pip install tqdm -c rocm.txt\n"},
        {"rocm.txt": NOTES, "requirements.txt": "-r rocm.txt\n"},
    ],
)
def test_a_file_that_is_meant_for_pip_must_be_readable(rocmpin, files):
    assert [fault.split(":")[0] for fault in audited_faults(rocmpin, files)] == [f"unreadable-file {next(iter(files))}"]


def test_a_file_that_git_tracks_is_judged_though_a_pattern_matches_it(rocmpin):
    files = {".gitignore": "*.txt\n", "requirements-rocm.txt": BAD, "rocm.txt": BAD}
    assert audited_faults(rocmpin, files, TARGET) == []
    subprocess.run("git init --quiet && git add --force requirements-rocm.txt", shell=True, check=True)
    assert audited_faults(rocmpin, {}, TARGET) == ["triton-hip-major requirements-rocm.txt:2"]


def test_a_fault_in_a_file_that_several_commands_read_is_printed_once(rocmpin):
    command = f"pip install -r gpu.txt -i {PT}/rocm5.7"
    files = {"gpu.txt": "torch==2.3.1\n", "a.sh": f"{command}\n", "b.sh": f"\n{command}\n"}
    audited_faults(rocmpin, {**files, "README.md": f"    {command}\n\nTo upgrade:\n\n    {command}\n"})
    out = rocmpin(f"audit . {TARGET}").out
    assert (out.count("[triton-hip-major]"), out.count("as installed by")) == (1, 1)
    assert "found 1 error" in out


def test_with_no_rocm_given_a_file_is_faulted_on_the_release_that_it_names(rocmpin):
    files = {"requirements-rocm.txt": BAD}
    assert audited_faults(rocmpin, files, "--python-version 3.11") == ["triton-hip-major requirements-rocm.txt:2"]
    outcome = rocmpin("audit . --python-version 3.11")
    assert (outcome.status, "a host with" in outcome.out) == (0, False)
    assert "ROCm 5.7, which the file names, and --rocm would settle it" in outcome.out


def test_the_triton_of_a_replaced_torch_is_reported_after_a_fix(rocmpin):
    start = "module load rocm/6.4\npython3.12 -m venv env\n. env/bin/activate\npip install peft\n"
    files = {"setup.sh": f"{start}pip install torch -i {PT}/rocm6.4\n"}
    assert audited_faults(rocmpin, files, "--fix") == ["same-folder setup.sh:5"]
    assert "run `pip uninstall -y triton` before" in rocmpin("audit .").out
    fixed = Path("setup.sh").read_text()
    assert audited_faults(rocmpin, {"setup.sh": fixed.replace(start, f"{start}pip uninstall -y triton\n")}) == []
    assert audited_faults(rocmpin, {"setup.sh": f"{fixed.rstrip()}  # rocmpin: allow same-folder\n"}) == []


def test_no_other_torch_is_advised_for_a_triton_that_is_left_behind(rocmpin):
    commands = f"RUN pip install openai-whisper\nRUN pip install --force-reinstall torch -i {PT}/rocm6.2\n"
    write(Path("Dockerfile"), f"FROM rocm/dev-ubuntu-22.04:6.2\n{commands}")
    assert rocmpin("audit . --format json").finding("same-folder")["fix"].startswith("run `pip uninstall -y triton`")


def test_the_onnx_runtime_of_a_library_is_seen_to_overwrite_the_rocm_one(rocmpin):
    files = {"requirements.txt": "onnxruntime-rocm\nfaster-whisper\n"}
    assert "same-folder requirements.txt:1" in audited_faults(rocmpin, files, "--rocm 7.2 --python-version 3.12")


@pytest.mark.parametrize(
    ("bound", "command", "is_refused"),
    [
        (">=3.12", "pip install .", True),
        ("<3.10", "pip install -e .", True),
        (">=3.10.4", "pip install .", False),
        (">=3.12", "pip install --ignore-requires-python .", False),
        (">=3.12", "conda install -y python=3.12 && pip install .", False),
        (">=3.12", "python3.12 -m pip install .", False),
        (">=3.12", "/opt/other/bin/pip install .", False),
        (">=3.12", "pip install .  # rocmpin: allow python-unsupported", False),
    ],
)
def test_a_project_must_accept_the_python_of_its_image(rocmpin, bound, command, is_refused):
    image = "rocm/pytorch:rocm6.2_ubuntu22.04_py3.10_pytorch_release_2.3.0"
    files = {
        "Dockerfile": f"FROM {image}\nCOPY . .\nRUN {command}\n",
        "pyproject.toml": f'[project]\nname = "p"\nrequires-python = "{bound}"\ndependencies = ["torch"]\n',
    }
    assert ("python-unsupported Dockerfile:3" in audited_faults(rocmpin, files)) == is_refused


@pytest.mark.parametrize(("first", "is_warned"), [("true", True), (f"pip install torch==2.5.1 -i {PT}/rocm6.2", False)])
def test_a_labelled_pin_that_no_command_gives_an_index_is_not_ok(rocmpin, first, is_warned):
    write(Path("requirements.txt"), "torch==2.5.1+rocm6.2\n")
    commands = f"RUN {first}\nRUN pip install -r requirements.txt\n"
    write(Path("Dockerfile"), f"FROM rocm/dev-ubuntu-22.04:6.2\nCOPY . .\n{commands}")
    assert rocmpin("audit . --format json").rules("warning", "error") == ({"not-on-index"} if is_warned else set())


def test_a_poetry_entry_that_uv_has_left_behind_may_name_uvs_index(rocmpin):
    text = f"""
[project]
name = "demo"
dependencies = ["torch==2.5.1"]
[tool.poetry.dependencies]
torch = {{ source = "amd" }}
[tool.uv]
sources.torch.index = "amd"
index = [{{ name = "amd", url = "{PT}/rocm6.2" }}]
"""
    write(Path("pyproject.toml"), text)
    result = rocmpin("audit pyproject.toml --format json")
    assert (result.status, result.versions["torch"]) == (0, "2.5.1+rocm6.2")
