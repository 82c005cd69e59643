"""`audit` gives no error on a guess, and no `ok` on what it has not judged."""

import json
import sys
from pathlib import Path

import pytest

from support.audits import MULTI_ARCH, PT, RADEON
from support.hosts import write

INDEX = f"{PT}/rocm6.4"
DEV = "FROM rocm/dev-ubuntu-22.04:6.4\n"
JOB = "jobs:\n  a:\n    container: rocm/dev-ubuntu-22.04:6.4\n    steps:\n"
PLAIN = "pip install torch==2.8.0"
GOOD = f"{PLAIN} --index-url {INDEX}"
POOLED = f"--extra-index-url {PT}/rocm7.0\ntorch\n"
CUDA_PROJECT = '[project]\nname = "demo"\nversion = "1"\ndependencies = ["torch==2.10.0+cu128"]\n'


def report_on(rocmpin, files, options=""):
    for name, text in files.items():
        write(Path(name), text)
    return rocmpin(f"audit . --format json {options}").json


def script(*lines):
    return {"setup.sh": "\n".join(["module load rocm/6.4", *lines, ""])}


def workflow(*steps):
    return {".github/workflows/a.yml": JOB + "".join(f"    - run: {json.dumps(step)}\n" for step in steps)}


def notebook(*cells):
    cells = [{"cell_type": "code", "source": source} for source in cells]
    return {"rocm.ipynb": json.dumps({"cells": cells}, indent=1)}


def block(*lines, indent=""):
    return "".join(f"{indent}{line}\n" for line in ("", "```sh", *lines, "```", ""))


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        (script(f"env PIP_INDEX_URL={INDEX} {PLAIN}"), "ok"),
        (script(f"sudo PIP_INDEX_URL={INDEX} {PLAIN}"), "ok"),
        (script(f"export PIP_INDEX_URL={INDEX}", f"sudo -E {PLAIN}"), "ok"),
        (script(f"export PIP_INDEX_URL={INDEX}", f"sudo {PLAIN}"), "unknown"),
        (script(f"export PIP_INDEX_URL={INDEX}", f"env -u PIP_INDEX_URL {PLAIN}"), "unknown"),
        (script(f"export PIP_INDEX_URL={INDEX}", "pip --isolated install torch==2.8.0"), "unknown"),
        (script(f"sudo {PLAIN}"), "error"),
        (script('I=""', f'[ -n "$I" ] && {PLAIN} -i "$I"'), "unknown"),
        (script('FLAGS=""', f"{PLAIN} $FLAGS"), "error"),
        (script("export PIP_CONFIG_FILE=site.conf", PLAIN), "unknown"),
        (script("export PIP_CONFIG_FILE=/dev/null", PLAIN), "error"),
        (script("cat > ~/.config/pip/pip.conf <<EOF", "[global]", f"index-url = {INDEX}", "EOF", PLAIN), "ok"),
        (script("cat <<EOF > /etc/pip.conf", "[global]", f"index-url = {INDEX}", "EOF", PLAIN), "ok"),
        (script(f"I={INDEX}", 'echo "index-url = $I" >> /etc/pip.conf', PLAIN), "ok"),
        (script('echo "timeout = 60" >> /etc/pip.conf', PLAIN), "error"),
        (script("cat <<EOF | sudo tee /etc/pip.conf", "[global]", "EOF", PLAIN), "unknown"),
        (script("curl -s $SITE/pip | tee /etc/pip.conf", PLAIN), "unknown"),
        (script("cp site/pip.conf /etc/", PLAIN), "unknown"),
        (script("cat /etc/pip.conf", PLAIN), "error"),
        (script("cp site/uv.toml /etc/uv/", f"uv {PLAIN}"), "unknown"),
        (script("cp site/uv.toml /etc/uv/", PLAIN), "error"),
        (script(f"uv {PLAIN} --override overrides.txt"), "unknown"),
        (script(f"uv {PLAIN}") | {"uv.toml": f'[[index]]\nurl = "{INDEX}"\n'}, "unknown"),
        (script("source site.sh", PLAIN), "unknown"),
        (script("source .venv/bin/activate", PLAIN), "error"),
        (script(PLAIN, f"PIP_FORCE_REINSTALL=1 {GOOD}"), "warning"),
        (workflow(f'echo "PIP_INDEX_URL={INDEX}" >> $GITHUB_ENV', PLAIN), "ok"),
        (workflow(f'{{ echo A=1; echo I={INDEX}; }} >> "${{GITHUB_ENV}}"', f"{PLAIN} -i $I"), "ok"),
        (workflow(f'echo "PIP_INDEX_URL={INDEX}" >> $GITHUB_ENV\n{PLAIN}'), "error"),
        (workflow('echo "DAY=$(date)" >> $GITHUB_ENV', PLAIN), "error"),
        (workflow("cat site.env >> $GITHUB_ENV", PLAIN), "unknown"),
        (workflow('echo "$SETTING" | tee -a $GITHUB_ENV', PLAIN), "unknown"),
        ({"Dockerfile": f"{DEV}COPY <<EOF /etc/pip.conf\n[global]\nindex-url = {INDEX}\nEOF\nRUN {PLAIN}\n"}, "ok"),
        (
            {"Dockerfile": f"{DEV}RUN cat <<EOF > /etc/pip.conf\n[global]\nindex-url = {INDEX}\nEOF\nRUN {PLAIN}\n"},
            "ok",
        ),
        ({"Dockerfile": f"{DEV}COPY pip.conf /etc/\nRUN {PLAIN}\n"}, "unknown"),
        ({"Dockerfile": f"{DEV}RUN --mount=type=secret,id=pip,target=/etc/pip.conf {PLAIN}\n"}, "unknown"),
        (notebook(f"%env PIP_INDEX_URL {INDEX}", f"%{PLAIN}"), "ok"),
        (notebook(f"%set_env PIP_INDEX_URL={INDEX}", f"!{PLAIN}"), "ok"),
        (notebook(f"import os\nos.environ['PIP_INDEX_URL'] = '{INDEX}'", f"!{PLAIN}"), "ok"),
        (notebook("os.environ.update(PIP_INDEX_URL=index)", f"!{PLAIN}"), "unknown"),
        (notebook("%%writefile /etc/pip.conf\n[global]", f"!{PLAIN}"), "unknown"),
        (notebook("# os.environ['PIP_INDEX_URL'] = index", f"!{PLAIN}"), "warning"),
    ],
    ids=lambda value: value if isinstance(value, str) else None,
)
def test_a_setting_is_followed_or_makes_what_comes_after_it_unknown(rocmpin, files, verdict):
    assert report_on(rocmpin, files, "--rocm 6.4 --python-version 3.11")["verdict"] == verdict


@pytest.mark.parametrize(
    "files",
    [
        {"AMD.md": f"<!--\n{block(PLAIN)}-->\n"},
        {"AMD.rst": f"..\n   {PLAIN}\n"},
        script("if false; then", PLAIN, "fi"),
        script("cat > later.sh <<EOF", PLAIN, "EOF"),
        script(f"echo '{PLAIN}' > later.sh"),
        {"Dockerfile": f"{DEV}RUN cat <<EOF > later.sh\n{PLAIN}\nEOF\n"},
        {".github/workflows/a.yml": f"{JOB}    - if: false\n      run: {PLAIN}\n"},
        notebook(f"%%writefile later.sh\n{PLAIN}"),
        notebook(f'"""\n!{PLAIN}\n"""'),
    ],
)
def test_what_is_commented_out_or_only_written_is_no_command(rocmpin, files):
    assert [finding["rule"] for finding in report_on(rocmpin, files)["findings"]] == ["nothing-to-judge"]


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        (script(f"said=$({PLAIN} 2>&1)"), "error"),
        (script(f'echo "$({PLAIN})"'), "error"),
        (script("quiet() { local said=`pip install $1`; }", "quiet torch"), "error"),
        (script(f"bash -eu -o pipefail -c '{PLAIN}'"), "error"),
        ({"Dockerfile": f'{DEV}RUN ["/bin/sh", "-c", "{PLAIN}"]\n'}, "error"),
        (script(f"{GOOD} --prefix /stage", "pip install --prefix /stage torch"), "error"),
        (script(f"{GOOD} --prefix /stage", "PYTHONPATH=/stage/lib pip install --prefix /stage torch"), "ok"),
        (script(f"uv {GOOD} --prefix /stage", "uv pip install --prefix /stage torch"), "ok"),
        (script(GOOD, "pip install --prefix /stage torch"), "ok"),
        (script("pip install peft", f"pip install torch -i {INDEX}"), "error"),
        (script("pip install peft", GOOD), "warning"),
        (script("pip install peft", f"pip install torch torchvision -i {INDEX}"), "warning"),
        (script("pip install torch", f"pip install torch torchvision -i {INDEX}"), "warning"),
        (script("pip install --no-deps peft", f"pip install torch -i {INDEX}"), "ok"),
        (script(GOOD, "pip install peft", f"pip install torch -i {INDEX}"), "ok"),
        (script("source env/bin/activate", "pip install peft", f"pip install torch -i {INDEX}"), "unknown"),
        (script(GOOD, "pip install --target /stage torch"), "error"),
        (script(f"{GOOD} -t /stage", "pip install -t /stage torch"), "ok"),
    ],
)
def test_a_command_is_found_and_followed_wherever_it_runs_and_installs(rocmpin, files, verdict):
    assert report_on(rocmpin, files, "--python-version 3.11")["verdict"] == verdict


@pytest.mark.parametrize(
    ("guide", "verdict"),
    [
        (f"1. Get torch:\n{block(GOOD, indent='   ')}2. Then:\n{block('pip install -e .', indent='   ')}", "error"),
        (f"## 1. Torch\n{block(GOOD)}## 2. The rest\n{block('pip install -e .')}", "error"),
        (f"## Step 1: All\n{block('pip install -e .')}## Step 2: Torch\n{block(GOOD.replace('==2.8.0', ''))}", "error"),
        (f"## 1. All\n{block('pip install -e .')}## 2. Torch\n{block('pip uninstall -y torch triton', GOOD)}", "ok"),
        (f"## 1. All\n{block('pip install -e .')}## 2. Torch\n{block('pip uninstall -y torch', GOOD)}", "warning"),
        (block(GOOD, "pip install -e ."), "error"),
        (block("pip install -e .", GOOD), "ok"),
        (block(GOOD, "# or, from source", "pip install -e ."), "ok"),
        (block(GOOD, "pip install -e .[cuda]"), "ok"),
        (f"## Torch\n{block(GOOD)}## Development\n{block('pip install -e .')}", "ok"),
        (f"## 1. Torch\n{block(GOOD)}## 1. Another guide\n{block('pip install -e .')}", "ok"),
        (f"## 1. Torch\n{block(GOOD)}## 2. The rest\nWith NVIDIA's cards:\n{block('pip install -e .')}", "ok"),
        (f"## 1. Torch\n{block(GOOD)}## 2. Optional\n{block('pip install -e .')}", "ok"),
        (block(GOOD, f"pip install torch==2.7.1 -i {PT}/rocm6.3", "pip install torch"), "ok"),
    ],
)
def test_a_guides_steps_are_one_run_and_its_choices_are_not(rocmpin, guide, verdict):
    files = {"README.md": guide, "pyproject.toml": CUDA_PROJECT}
    assert report_on(rocmpin, files, "--python-version 3.11")["verdict"] == verdict


def test_a_document_may_leave_out_the_index_that_a_script_must_name(rocmpin):
    command = 'pip install "rocm[libraries]"'
    assert report_on(rocmpin, {"README.md": block(command)})["verdict"] == "unknown"
    assert report_on(rocmpin, {"setup.sh": command})["verdict"] == "error"


def test_wheels_that_a_block_installs_by_their_urls_are_steps_too(rocmpin):
    wheels = [
        f"{RADEON}/rocm-rel-6.4.1/{name}-0.4.35-cp312-cp312-manylinux_2_28_x86_64.whl"
        for name in ("jaxlib", "jax_rocm60_plugin")
    ]
    guide = block(*(f"pip install {url}" for url in wheels), "pip install jax==0.4.35")
    assert "cpu-jax" not in [finding["rule"] for finding in report_on(rocmpin, {"README.md": guide})["findings"]]


def test_an_extra_that_cannot_name_its_index_may_be_given_one(rocmpin):
    project = '[project]\nname = "p"\nversion = "1"\n[project.optional-dependencies]\nrocm = ["torch==2.8.0{}"]\n'
    assert report_on(rocmpin, {"pyproject.toml": project.format("")})["verdict"] == "warning"
    assert report_on(rocmpin, {"pyproject.toml": project.format("+cu128")})["verdict"] == "error"


def test_a_file_is_not_fixed_for_one_script_if_another_may_read_it(rocmpin):
    files = {"rocm.txt": "torch==2.8.0\n", "a.sh": f"pip install -r rocm.txt --extra-index-url {PT}/rocm6.2\n"}
    report_on(rocmpin, files | {"b.sh": "pip install -r $CLONE/rocm.txt -i $ROCM_INDEX\n"}, "--fix")
    assert Path("rocm.txt").read_text() == files["rocm.txt"]
    Path("b.sh").unlink()
    assert report_on(rocmpin, files, "--fix")["verdict"] == "ok"


def test_a_guide_that_clones_its_own_repository_still_finds_the_files(rocmpin):
    guide = block("git clone $URL", f"cd {Path.cwd().name.upper()}", GOOD, "pip install -r requirements.txt")
    report = report_on(rocmpin, {"README.md": guide, "requirements.txt": "torch>=2.9\n"})
    assert (report["findings"][0]["rule"], report["findings"][0]["file"]) == ("cuda-build", "requirements.txt")


@pytest.mark.parametrize(
    ("others", "options", "verdict"),
    [
        ({}, "", "error"),
        ({"setup.sh": 'uv pip install -r "requirements-$GPU.txt"\n'}, "", "warning"),
        ({"uv.lock": "version = 1\n"}, "", "warning"),
        ({"uv.lock": "version = 1\n", "README.md": block("pip install -r requirements-amd.txt")}, "", "error"),
        ({"uv.lock": "version = 1\n"}, "--installer pip", "error"),
        ({}, "--installer uv", "ok"),
    ],
)
def test_pips_rule_for_indexes_is_no_error_where_uv_may_install_the_file(rocmpin, others, options, verdict):
    report = report_on(rocmpin, {"requirements-amd.txt": POOLED} | others, f"--python-version 3.12 {options}")
    assert report["verdict"] == verdict
    assert any("--installer would settle it" in finding["message"] for finding in report["findings"]) == (
        verdict == "warning"
    )


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="vLLM's ROCm wheels are for this very Python")
def test_a_fault_on_a_guessed_python_is_a_warning(rocmpin):
    files = {"setup.sh": "pip install vllm --extra-index-url https://wheels.vllm.ai/rocm/\n"}
    report = report_on(rocmpin, files)
    assert report["verdict"] == "warning"
    assert "but not with Python 3.12, and --python-version would settle it" in report["findings"][0]["message"]
    assert report_on(rocmpin, files, "--python-version 3.11")["verdict"] == "error"


@pytest.mark.skipif(sys.version_info[:2] in ((3, 10), (3, 12)), reason="there is a wheel for this very Python")
def test_a_wheel_for_another_python_than_rocmpins_is_a_warning(rocmpin):
    files = {"requirements-rocm.txt": f"-f {RADEON}/rocm-rel-6.4.1/\nonnxruntime-rocm==1.21.0\n"}
    report = report_on(rocmpin, files)
    assert (report["verdict"], report["target"]["python"]) == ("warning", "3.12")
    assert report_on(rocmpin, files, "--python-version 3.11")["verdict"] == "error"


@pytest.mark.parametrize("releases", [("6.4.1", "7.0"), ("7.0", "6.4.1")])
def test_neither_of_two_links_is_taken_for_the_hosts_rocm(rocmpin, releases):
    links = " ".join(f"-f {RADEON}/rocm-rel-{release}/" for release in releases)
    files = {"setup.sh": f"pip install onnxruntime-rocm==1.22.2.post3 {links}\n"}
    assert report_on(rocmpin, files, "--python-version 3.12")["verdict"] != "error"
    assert report_on(rocmpin, files, "--python-version 3.12 --rocm 6.4.1")["verdict"] == "error"


@pytest.mark.parametrize(
    ("head", "python", "verdict"),
    [
        ("FROM rocm/dev-ubuntu-22.04:6.2", "3.10", "ok"),
        ("FROM ubuntu:noble-20250101", "3.12", "ok"),
        ("FROM debian:13-slim", "3.13", "error"),
        ("FROM debian:13-slim\nRUN bash Miniconda3.sh -b", "3.12", "ok"),
    ],
)
def test_an_image_has_its_distributions_python_unless_it_gets_another(rocmpin, head, python, verdict):
    report = report_on(rocmpin, {"Dockerfile": f"{head}\nRUN pip install torch==2.4.1 -i {PT}/rocm6.1\n"})
    assert (report["target"]["python"], report["verdict"]) == (python, verdict)


def test_a_python_that_only_goes_without_the_faulty_package_is_no_excuse(rocmpin):
    files = {"setup.sh": f"# for Python 3.11\npip install torch==2.3.1 -i {PT}/rocm5.7\n"}
    assert report_on(rocmpin, files)["verdict"] == "error"


def test_the_one_python_that_a_guide_speaks_of_is_a_guess_too(rocmpin):
    guide = f"Tested with Python 3.13.1.\n{block(f'pip install torch==2.4.1 -i {PT}/rocm6.1')}"
    report = report_on(rocmpin, {"README.md": guide})
    assert (report["target"]["python"], report["verdict"]) == ("3.13", "warning")


def test_the_argument_that_chooses_a_stage_has_that_value_throughout(rocmpin):
    stages = "ARG GPU=nvidia\nFROM nvidia/cuda AS on-nvidia\nFROM rocm/dev-ubuntu-22.04:6.4 AS on-amd\nFROM on-${GPU}\n"
    files = {"Dockerfile": f"{stages}ARG GPU\nCOPY . .\nRUN pip install -r $GPU.txt\n", "nvidia.txt": "torch\n"}
    assert report_on(rocmpin, files | {"amd.txt": f"-i {INDEX}\ntorch\n"})["verdict"] == "ok"
    assert report_on(rocmpin, files | {"amd.txt": "torch\n"})["verdict"] == "error"


@pytest.mark.parametrize("torch", [f"torch==2.11.0+rocm7.14.0 -i {MULTI_ARCH}", f"torch==2.3.1 -i {PT}/rocm5.7"])
def test_a_script_that_builds_a_wheel_may_need_no_kernels(rocmpin, torch):
    install = f"pip install {torch}\n"
    assert report_on(rocmpin, {"a.sh": install})["verdict"] == "error"
    assert report_on(rocmpin, {"a.sh": f"{install}python setup.py bdist_wheel\n"})["verdict"] == "warning"


def test_an_image_needs_kernels_although_it_builds_a_wheel(rocmpin):
    steps = f"RUN pip install torch==2.11.0+rocm7.14.0 -i {MULTI_ARCH}\nRUN python setup.py bdist_wheel\n"
    assert report_on(rocmpin, {"Dockerfile": f"FROM ubuntu:24.04\n{steps}"})["verdict"] == "error"


def test_an_index_and_a_marker_that_pip_ignores_hide_no_cuda_build(rocmpin):
    line = f'torch; --index-url {INDEX}; sys_platform == "darwin"\n'
    assert report_on(rocmpin, {"requirements-rocm.txt": line})["findings"][0]["rule"] == "cuda-build"


ENDLESS = "# rocm\nf0() { pip install wheel$A; }\n" + "".join(
    f"f{n + 1}() {{ if x; then A={n}; fi; f{n}; f{n}; f{n}; }}\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("name", "text"), [("lib.sh", f"{ENDLESS}f12\n"), ("CHANGELOG.md", block(GOOD) * 30_000)], ids=["calls", "size"]
)
def test_a_limit_of_rocmpins_own_is_unknown_and_no_error(rocmpin, name, text):
    assert [finding["rule"] for finding in report_on(rocmpin, {name: text})["findings"]] == ["not-worked-out"]
    assert (rocmpin("audit .").status, rocmpin(f"audit {name}").status, rocmpin("audit . --strict").status) == (0, 0, 1)


@pytest.mark.parametrize(
    ("files", "old", "new"),
    [
        (
            {"requirements-rocm.txt": f"--extra-index-url {PT}/rocm7.0\ntorch==2.10.0+rocm7.0\ntorchaudio\n"},
            "torchaudio",
            "torchaudio==2.10.0+rocm7.0",
        ),
        (
            {"Dockerfile": f"{DEV}RUN pip install peft\nRUN pip install torch -i {INDEX}\n"},
            "torch -i",
            "torch==2.9.1+rocm6.4 -i",
        ),
        (
            {"requirements-rocm6.4.txt": "torch==2.8.0\n"},
            "torch==2.8.0",
            f"--extra-index-url {INDEX}\ntorch==2.8.0+rocm6.4",
        ),
        (
            {"Dockerfile": f"{DEV}RUN pip install onnxruntime-rocm -f {RADEON}/rocm-rel-6.4.1/\n"},
            "onnxruntime-rocm",
            "onnxruntime-rocm==1.21.0",
        ),
        (
            {
                "requirements-rocm.txt": "torchcodec>=0.9.1\n",
                "AMD.md": block(f"pip install torch -i {INDEX}", "pip install -r requirements-rocm.txt"),
            },
            ">=",
            "==",
        ),
        (
            {
                "rocm.txt": f"-f {RADEON}/rocm-rel-6.4.1/\ntorch==2.6.0+rocm6.4.1.git1ded221d\n"
                "pytorch-triton-rocm==3.1.0\n"
            },
            "3.1.0",
            "3.2.0+rocm6.4.1.git6da9e660",
        ),
        (
            {"a.sh": f"pip install torch==2.8.0+rocm7.0.0.git64359f59 triton==3.1.0 -f {RADEON}/rocm-rel-7.0/\n"},
            " triton==3.1.0",
            "",
        ),
    ],
)
def test_a_fix_needs_no_flags_and_moves_the_least(rocmpin, files, old, new):
    assert report_on(rocmpin, files, "--fix")["verdict"] != "error"
    name = next(iter(files))
    assert Path(name).read_text() == files[name].replace(old, new)


@pytest.mark.parametrize(("line", "rocm"), [("torchcodec>=0.9.1", "6.4"), ("bitsandbytes==0.38.1", "5.4.2")])
def test_an_add_on_is_not_pinned_for_a_torch_that_nothing_names(rocmpin, line, rocm):
    files = {"requirements-rocm.txt": f"{line}\ntorchsde\npytorch-triton-rocm\n"}
    assert report_on(rocmpin, files, f"--fix --rocm {rocm}")["verdict"] == "error"
    assert Path("requirements-rocm.txt").read_text().startswith(line)


def test_a_marker_may_touch_its_url(rocmpin):
    lines = f"-i {INDEX}\ntorch\nother @ https://example.org/other-1-py3-none-win_amd64.whl; sys_platform=='win32'\n"
    assert report_on(rocmpin, {"requirements-rocm.txt": lines})["verdict"] == "ok"


def test_a_directory_that_git_takes_back_in_is_searched(rocmpin):
    files = {".gitignore": "*\n!/requirements/\n!/requirements/*.txt\n", "requirements/rocm.txt": "torch\n"}
    assert report_on(rocmpin, files | {"other/rocm.txt": "torch\n"})["files"][0]["file"] == "requirements/rocm.txt"
    assert len(report_on(rocmpin, {})["files"]) == 1


UNLISTED_TORCH = f"-f {RADEON}/rocm-rel-7.0/\ntorch==2.8.0+rocm7.0.0.git64359f59\n"


@pytest.mark.parametrize("tritons", ["pytorch-triton-rocm==3.4.0", "pytorch-triton-rocm==3.4.0\ntriton==3.4.0"])
def test_a_fix_does_not_hide_a_clash_that_a_library_still_brings(rocmpin, tritons):
    text = f"{UNLISTED_TORCH}{tritons}\nopenai-whisper\n"
    report = report_on(rocmpin, {"requirements-rocm.txt": text}, "--fix")
    assert (report["verdict"], Path("requirements-rocm.txt").read_text()) == ("warning", text)
    assert "openai-whisper would still bring a Triton" in str(report["findings"])


def test_a_fix_does_not_guess_which_of_two_tritons_is_the_frameworks(rocmpin):
    report_on(rocmpin, {"requirements-rocm.txt": f"{UNLISTED_TORCH}pytorch-triton-rocm\ntriton==3.4.0\n"}, "--fix")
    assert Path("requirements-rocm.txt").read_text() == UNLISTED_TORCH


@pytest.mark.parametrize(
    ("pins", "verdict"),
    [
        ("torch==2.9.0+git1111111 torchvision==0.22.1+2222222", "unknown"),
        ("torch==2.9.0+git1111111 torchvision==0.22.1+rocm6.3", "error"),
        ("torch==2.8.0+rocm6.4.2.git1111111 torchvision==0.21.0+rocm6.4.2.git2222222", "error"),
    ],
)
def test_upstreams_pairing_does_not_condemn_a_build_of_an_unknown_maker(rocmpin, pins, verdict):
    report = report_on(rocmpin, {"requirements-rocm.txt": pins.replace(" ", "\n")})
    assert [found["severity"] for found in report["findings"] if found["rule"] == "companion-skew"][:1] == [verdict]


CUPY = "torch==2.8.0+rocm6.4\ncupy-cuda12x==13.3.0\n"


@pytest.mark.parametrize(
    ("files", "severity"),
    [
        ({"requirements-rocm.txt": f"{CUPY}some-library==1.0\n"}, "warning"),
        ({"pins.txt": f"{CUPY}some-library==1.0\n"} | script(f"pip install -r pins.txt -i {INDEX} more"), "warning"),
        ({"requirements-rocm.txt": f"{CUPY}some-library\n"}, "error"),
        ({"requirements-rocm.txt": f"{CUPY}some-library==1.0\n    # via torch\n"}, "error"),
        ({"requirements-rocm.txt": CUPY}, "error"),
        (script("pip install cupy-cuda12x==13.3.0 some-library==1.0"), "error"),
    ],
)
def test_a_freeze_does_not_tell_whether_a_cuda_add_on_was_asked_for(rocmpin, files, severity):
    findings = report_on(rocmpin, files)["findings"]
    assert [finding["severity"] for finding in findings if finding["rule"] == "cupy-cuda"] == [severity]


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"requirements-rocm.txt": f"-i {INDEX}\ntorch\nsome-library\n"}, "unknown"),
        ({"requirements-rocm.txt": f"-i {INDEX}\ntorch\nnumpy\nsympy\n"}, "ok"),
        ({"requirements-rocm.txt": f"-i {INDEX}\ntorch\nsome-library  # rocmpin: allow not-on-index\n"}, "ok"),
        ({"requirements-rocm.txt": f"-i {INDEX}\n-f wheels\ntorch==2.8.0+rocm6.4\nsome-library\n"}, "ok"),
        ({"requirements-rocm.txt": f"--extra-index-url {INDEX}\ntorch==2.8.0+rocm6.4\nsome-library\n"}, "ok"),
        (script(f"{GOOD} some-library"), "unknown"),
        (script(GOOD, "pip install some-library"), "ok"),
        (script("pip install some-library", f"{GOOD} some-library"), "ok"),
    ],
)
def test_a_rocm_index_is_not_taken_to_have_ordinary_packages(rocmpin, files, verdict):
    assert report_on(rocmpin, files, "--rocm 6.4")["verdict"] == verdict


@pytest.mark.parametrize("option", [f" --index-url {INDEX}", f'; -i {INDEX}; sys_platform == "linux"'])
def test_an_index_on_a_requirements_line_shows_the_rocm_and_has_no_effect(rocmpin, option):
    (finding,) = report_on(rocmpin, {"requirements-ml.txt": f"torch==2.8.0{option}\n"})["findings"]
    assert finding["rule"] == "cuda-build"
    assert "unless it has a line of its own" in finding["message"]
    assert report_on(rocmpin, {}, "--fix")["verdict"] == "ok"
    assert Path("requirements-ml.txt").read_text().startswith(f"--extra-index-url {INDEX}\ntorch==2.8.0+rocm6.4")


@pytest.mark.parametrize(
    ("line", "python"),
    [
        ("sudo apt-get -y install git \\\n  python3.9 python3.9-venv", "{}.{}".format(*sys.version_info)),
        ("apt install python3.9 && ln -s python3.9 /usr/bin/python3", "3.9"),
    ],
)
def test_a_system_package_does_not_change_which_python_runs(rocmpin, line, python):
    report = report_on(rocmpin, {"README.md": block(line, f"python3 -m pip install torch -i {INDEX}")})
    assert f"Python {python}" in report["files"][0]["target"]


@pytest.mark.parametrize(("label", "rules"), [("+rocm6.4", []), ("", ["cuda-suspected"])])
def test_a_rocm_label_outweighs_cuda_in_a_name(rocmpin, label, rules):
    files = {"requirements-rocm.txt": f"torch==2.8.0+rocm6.4\nkernels-cuda==1.0{label}\n"}
    assert [found["rule"] for found in report_on(rocmpin, files)["findings"] if found["severity"] != "note"] == rules


def test_a_pin_on_pooled_indexes_is_warned_of_for_its_missing_label(rocmpin):
    finding = report_on(rocmpin, script(f"{PLAIN} --extra-index-url {INDEX}"))["findings"][0]
    assert finding["message"].startswith("no label holds torch 2.8.0+rocm6.4 to its ROCm index")


def test_an_import_that_another_file_lists_is_not_said_to_be_in_none(rocmpin):
    files = {"requirements.txt": f"-i {INDEX}\ntorch\n", "requirements-web.txt": "flask\n", "app.py": "import flask\n"}
    assert "which the main requirements omit; see requirements-web.txt:1" in str(report_on(rocmpin, files)["findings"])


def test_a_doubt_about_an_ordinary_package_does_not_stop_a_fix(rocmpin):
    report_on(rocmpin, {"requirements-rocm.txt": f"-i {PT}/cu126\ntorch==2.8.0\nsome-library\n"}, "--fix --rocm 6.4")
    assert "torch==2.8.0+rocm6.4" in Path("requirements-rocm.txt").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.5.1+rocm6.2\npytorch-triton-rocm==3.1.0\ntriton==3.1.0\n",
        "torch==2.5.1+rocm6.2\npytorch-triton-rocm==3.1.0\ntriton==3.2.0\n",
        f"--extra-index-url {PT}/rocm7.1\ntorch==2.10.0+rocm7.1\ntriton==3.6.0\n",
        f"--extra-index-url {INDEX}\ntorch==2.9.1+rocm6.4\nopenai-whisper\n",
    ],
)
def test_two_tritons_are_not_certain_to_fail(rocmpin, text):
    report = report_on(rocmpin, {"requirements-rocm.txt": text}, "--python-version 3.11")
    (clash,) = (finding for finding in report["findings"] if finding["rule"] == "same-folder")
    assert (report["verdict"], clash["severity"]) == ("warning", "warning")
    assert "triton" in clash["packages"] and clash["fix"]


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"requirements.txt": f"-i {INDEX}\ntorch>=2.8.0+rocm6.4\n"}, "warning"),
        ({"requirements.txt": f"--extra-index-url {INDEX}\ntorch>=2.8.0+rocm6.4\n"}, "error"),
        (script(f"pip install 'torch>=2.8.0+rocm6.4,<2.9+rocm6.4' -i {INDEX}"), "warning"),
    ],
)
def test_a_label_in_a_range_fails_only_with_a_new_pip(rocmpin, files, verdict):
    report = report_on(rocmpin, files)
    assert report["verdict"] == verdict
    assert "pip 24.1 and later refuse torch>=2.8.0+rocm6.4" in str(report["findings"])


def test_a_fix_pins_a_range_that_has_a_label(rocmpin):
    files = {"requirements.txt": f"--extra-index-url {INDEX}\ntorch>=2.8.0+rocm6.4\n"}
    assert report_on(rocmpin, files, "--fix")["verdict"] == "ok"


def test_a_wheel_that_a_lock_has_seen_is_not_said_to_be_absent(rocmpin):
    version = "3.4.0+rocm7.1.0.git1111111"
    source = f'name = "amd"\nurl = "{RADEON}/rocm-rel-7.0/"\ntype = "find_links"\ninclude_packages = ["triton"]\n'
    wheel = f'{{file = "triton-{version}-py3-none-any.whl", hash = "sha256:{"0" * 64}"}}'
    lock = f'[metadata]\nlock_version = "4.5.0"\n[[package]]\nname = "triton"\nversion = "{version}"\n'
    files = {"pyproject.toml": f"[[tool.pdm.source]]\n{source}", "pdm.lock": f"{lock}files = [{wheel}]\n"}
    report = report_on(rocmpin, files)
    assert (report["files"][0]["file"], report["verdict"]) == ("pdm.lock", "unknown")


@pytest.mark.parametrize(("index", "verdict"), [(f"-i {INDEX}", "ok"), (f"--extra-index-url {INDEX}", "error")])
def test_a_notebook_may_choose_its_platform_in_python(rocmpin, index, verdict):
    cell = f"if has_nvidia:\n    !pip install torch -i {PT}/cu126\nelse:\n    !pip install torch {index}\n"
    assert report_on(rocmpin, notebook(cell))["verdict"] == verdict


@pytest.mark.parametrize(("title", "verdict"), [("Installing", "error"), ("Troubleshooting", "ok")])
def test_numbered_problems_are_not_the_steps_of_one_run(rocmpin, title, verdict):
    guide = f"# {title}\n## 1. No GPU{block(GOOD)}## 2. Too slow{block('pip install -U torch')}"
    assert report_on(rocmpin, {"README.md": guide})["verdict"] == verdict


@pytest.mark.parametrize(
    ("others", "options", "verdict"),
    [
        ({}, "", "error"),
        ({"README.md": block(GOOD)}, "", "warning"),
        ({"README.md": block(GOOD), "cuda.sh": "uv sync\n"}, "", "warning"),
        ({"README.md": block("pip install uv", "uv sync  # for ROCm")}, "", "error"),
        ({"README.md": block(GOOD)}, "uv.lock", "error"),
    ],
)
def test_a_lock_that_the_instructions_for_rocm_pass_over_is_no_error(rocmpin, others, options, verdict):
    entry = '[[package]]\nname = "{}"\nversion = "{}"\nsource = {{ registry = "{}" }}\n'
    torch, triton = entry.format("torch", "2.8.0+cu126", f"{PT}/cu126"), entry.format("triton-rocm", "3.6.0", INDEX)
    project = '[[package]]\nname = "demo"\nversion = "1"\nsource = { virtual = "." }\n'
    lock = f'version = 1\n{torch}{triton}{project}dependencies = [{{ name = "torch" }}, {{ name = "triton-rocm" }}]\n'
    assert report_on(rocmpin, {"uv.lock": lock} | others, options)["verdict"] == verdict


@pytest.mark.parametrize(
    ("start", "verdict"),
    [("rocm-smi", "warning"), ("# or a virtualenv", "warning"), ("pip uninstall -y torch", "error")],
)
def test_the_reader_of_a_guide_may_have_the_rocm_torch_already(rocmpin, start, verdict):
    guide = f"# Our AMD cloud\n{block(start, 'pip install torch')}"
    assert report_on(rocmpin, {"README.md": guide})["verdict"] == verdict


@pytest.mark.parametrize(("name", "verdict"), [("requirements-gpu.txt", "unknown"), ("requirements-amd.txt", "error")])
def test_a_damaged_file_is_an_error_only_if_it_may_be_for_rocm(rocmpin, name, verdict):
    assert report_on(rocmpin, {name: "jax[cuda]=>0.4\n", "README.md": block(GOOD)})["verdict"] == verdict


@pytest.mark.parametrize(
    ("tag", "verdict"),
    [("latest", "warning"), ("rocm6.4_py3.12_pytorch_release-2.5.0", "ok"), ("rocm6.4_pytorch_2.6.0", "error")],
)
def test_an_image_may_meet_a_plain_pin_whatever_index_is_named(rocmpin, tag, verdict):
    dockerfile = f"FROM rocm/pytorch:{tag}\nRUN pip install torch==2.5.0 --extra-index-url {INDEX}\n"
    assert report_on(rocmpin, {"Dockerfile": dockerfile})["verdict"] == verdict


def test_jax_finds_the_gpu_with_the_pjrt_half_alone(rocmpin):
    report = report_on(rocmpin, {"requirements.txt": "jax==0.4.35\njax-rocm60-pjrt==0.4.35\n"}, "--rocm 6.2")
    (half,) = (finding for finding in report["findings"] if finding["rule"] == "half-a-set")
    assert (report["verdict"], half["severity"]) == ("warning", "warning")
    assert "jax-rocm60-plugin" in half["packages"]


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        (script(f"uv {GOOD}", "uv sync"), "unknown"),
        ({"README.md": block(f"uv {GOOD}", "uv sync")}, "unknown"),
        (script("uv sync", f"uv {GOOD} --reinstall"), "ok"),
    ],
)
def test_uv_sync_may_undo_an_install_for_rocm(rocmpin, files, verdict):
    assert report_on(rocmpin, files)["verdict"] == verdict
    assert report_on(rocmpin, files, "--fix")["verdict"] == verdict


def test_a_file_for_amd_through_directml_is_not_for_rocm(rocmpin):
    report = report_on(rocmpin, {"requirements-amd.txt": "torch==2.4.1\ntorch-directml\n"})
    assert [finding["rule"] for finding in report["findings"]] == ["nothing-to-judge"]


def test_a_second_triton_need_not_be_the_one_that_runs(rocmpin):
    files = {"requirements-rocm.txt": f"--extra-index-url {PT}/rocm5.6\ntorch==2.1.0+rocm5.6\nopenai-whisper\n"}
    findings = report_on(rocmpin, files, "--rocm 5.6 --python-version 3.11")["findings"]
    assert [finding["severity"] for finding in findings if finding["rule"] == "triton-needs-hip-6"] == ["warning"]


@pytest.mark.parametrize(
    ("image", "options", "verdict"),
    [("ubuntu:24.04", "", "error"), ("site/base", "", "unknown"), ("site/base", "--force-reinstall", "error")],
)
def test_an_unknown_image_may_have_the_torch_that_an_extra_index_would_not_give(rocmpin, image, options, verdict):
    files = {"Dockerfile": f"FROM {image}\nRUN pip install torch --extra-index-url {INDEX} {options}\n"}
    assert report_on(rocmpin, files)["verdict"] == verdict


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ("torch==2.8.0", "warning"),
        ("torch==2.8.0+rocm6.4\ntorchvision==0.23.0", "warning"),
        ("torch==2.8.0+cu128", "error"),
        (f"--extra-index-url {INDEX}\ntorch", "error"),
    ],
)
def test_a_list_that_names_no_index_may_be_given_one(rocmpin, lines, verdict):
    assert report_on(rocmpin, {"requirements-rocm.txt": lines})["verdict"] == verdict


@pytest.mark.parametrize(("options", "verdict"), [("", "warning"), ("--rocm 6.1", "error")])
def test_the_readers_rocm_may_be_later_than_the_index(rocmpin, options, verdict):
    guide = block(f"pip install torch==2.5.1 --index-url {PT}/rocm6.1", "pip install amdsmi==6.3.2")
    assert report_on(rocmpin, {"README.md": guide}, options)["verdict"] == verdict


@pytest.mark.parametrize(
    ("name", "text", "verdict"),
    [
        ("rocm/requirements.txt", "torch==2.8.0+cpu", "error"),
        ("lib-rocm/docs/requirements.txt", "torch==2.8.0+cpu", "warning"),
        ("lib-rocm/docs/requirements.txt", "# ROCm\ntorch==2.8.0+cpu", "error"),
        ("archive/requirements-rocm.txt", "torch==2.8.0+cpu", "warning"),
        ("archive/requirements-rocm.txt", "torch\nAuthor: me", "unknown"),
        ("third_party/x/install.sh", f"pip install torch --extra-index-url {INDEX}", "warning"),
    ],
)
def test_a_file_that_may_be_out_of_use_gives_no_error(rocmpin, name, text, verdict):
    assert report_on(rocmpin, {name: text})["verdict"] == verdict


@pytest.mark.parametrize("code", ["", "import bitsandbytes", "from transformers import BitsAndBytesConfig"])
def test_a_cuda_bitsandbytes_is_an_error_although_only_a_library_imports_it(rocmpin, code):
    files = {"requirements.txt": "torch==2.8.0+rocm6.4\nbitsandbytes==0.45.5", "train.py": code}
    assert report_on(rocmpin, files)["verdict"] == "error"


@pytest.mark.parametrize(("options", "severity"), [("", "warning"), ("--rocm 6.4", "error")])
def test_an_image_does_not_tell_the_driver(rocmpin, options, severity):
    files = {"Dockerfile": f"FROM rocm/dev-ubuntu-22.04:6.4\nRUN pip install torch==2.0.1 -i {PT}/rocm5.4.2\n"}
    findings = report_on(rocmpin, files, options)["findings"]
    assert [finding["severity"] for finding in findings if finding["rule"] == "driver-window"] == [severity]


@pytest.mark.parametrize(("container", "verdict"), [("", "warning"), ("container: rocm/dev-ubuntu-22.04:6.4", "error")])
def test_a_runners_label_alone_does_not_show_that_it_gets_a_cuda_build(rocmpin, container, verdict):
    steps = "steps:\n    - run: python -m venv v && . v/bin/activate && pip install torch"
    job = f"on: push\njobs:\n  plots:\n    runs-on: [self-hosted, rocm]\n    {container}\n    {steps}\n"
    assert report_on(rocmpin, {".github/workflows/a.yml": job})["verdict"] == verdict


def test_a_pin_that_two_extras_have_is_blamed_in_the_one_that_is_installed(rocmpin):
    extras = '[project.optional-dependencies]\nnvidia = ["torch==2.4.1"]\nall = ["torch==2.4.1"]'
    image = "FROM rocm/dev-ubuntu-22.04:6.2\nCOPY . .\nRUN pip install .[all]\n"
    findings = report_on(rocmpin, {"Dockerfile": image, "pyproject.toml": f'[project]\nname = "a"\n{extras}'})[
        "findings"
    ]
    assert [finding["line"] for finding in findings if finding["rule"] == "cuda-build"] == [5]


def test_a_file_for_a_rocm_from_before_the_matrix_is_not_judged_on_a_later_one(rocmpin):
    url = f"{PT}/rocm4.2/torch-1.10.0%2Brocm4.2-cp38-cp38-linux_x86_64.whl"
    assert report_on(rocmpin, {"requirements-amd.txt": url})["verdict"] == "unknown"


@pytest.mark.parametrize(("name", "verdict"), [("torch-vision-rocm", "unknown"), ("rocm-docs-core", "ok")])
def test_a_name_that_only_passes_for_a_rocm_build_is_not_ok(rocmpin, name, verdict):
    text = f"--extra-index-url {PT}/rocm6.4\ntorch==2.8.0+rocm6.4\n{name}\n"
    assert report_on(rocmpin, {"requirements.txt": text})["verdict"] == verdict


AMD = "https://repo.radeon.com/rocm/manylinux/rocm-rel-7.0"
OUT_OF_STEP = ("torch-2.8.0%2Brocm7.0.0.git64359f59", "torchvision-0.24.0%2Brocm7.0.0.gitf52c4f1a")
FOR_GSPLAT = "module load rocm/6.4\npip install gsplat==1.4.0\n"


@pytest.mark.parametrize(
    ("files", "is_an_error"),
    [
        (
            {"amd.sh": "pip install " + " ".join(f"{AMD}/{one}-cp312-cp312-linux_x86_64.whl" for one in OUT_OF_STEP)},
            False,
        ),
        ({"include/rocm_version.h.in": 'extern "C" {\n}\nx\ny\nz\n'}, False),
        ({"rocm.sh": "python -m venv v\n. v/bin/activate\npip install jax-rocm7-pjrt\n"}, False),
        ({"rocm.sh": "python -m venv v\n. v/bin/activate\npip install jax-rocm7-pjrt jax-rocm7-plugin\n"}, True),
        ({"rocm.sh": FOR_GSPLAT}, True),
        ({"rocm.sh": f"{FOR_GSPLAT}patch -p1 < port.patch\n"}, False),
        ({"README.md": "# JAX on ROCm\n\nGet our jaxlib, and then:\n\n```\npip install jax==0.4.30\n```\n"}, False),
    ],
)
def test_what_a_project_may_well_mean_is_no_error(rocmpin, files, is_an_error):
    assert (report_on(rocmpin, files, "--python-version 3.12")["verdict"] == "error") == is_an_error


def test_a_project_is_not_condemned_for_a_choice_that_its_uv_lock_has_made(rocmpin):
    uv = f'[tool.uv]\nindex-strategy = "unsafe-best-match"\nindex = [{{url = "{PT}/rocm6.2"}}]\n'
    files = {"pyproject.toml": f'[project]\nname = "a"\ndependencies = ["torch"]\n{uv}'}
    assert report_on(rocmpin, files)["verdict"] == "error"
    torch = f'name = "torch"\nversion = "2.5.1+rocm6.2"\nsource = {{registry = "{PT}/rocm6.2"}}\n'
    assert report_on(rocmpin, {"uv.lock": f"version = 1\n[[package]]\n{torch}"})["verdict"] != "error"


def test_an_unpinned_companion_is_not_condemned_by_the_few_nightlies_that_are_known(rocmpin):
    command = "pip install --pre -i https://rocm.nightlies.amd.com/whl-multi-arch torch==2.12.0+rocm7.14.0a20260608"
    findings = report_on(rocmpin, {"rocm.sh": f"{command} torchvision\n"}, "--python-version 3.12")["findings"]
    assert {finding["severity"] for finding in findings if finding["rule"] == "companion-skew"} == {"warning"}


def test_unpinned_companions_are_not_condemned_beside_a_torch_that_the_index_lacks(rocmpin):
    files = script(f"pip install torch==2.9.1 torchvision torchaudio -i {PT}/rocm7.2")
    findings = report_on(rocmpin, files, "--rocm 7.2")["findings"]
    assert [finding["rule"] for finding in findings if finding["severity"] == "error"] == ["not-on-index"]


@pytest.mark.parametrize(
    ("before", "line", "verdict"),
    [
        ("", "torch>=2.1", "warning"),
        ("python -m venv v && . v/bin/activate", "torch>=2.1", "error"),
        ("", "torch==2.8.0+cu128", "error"),
    ],
)
def test_a_script_that_installs_only_a_file_may_run_on_top_of_a_rocm_torch(rocmpin, before, line, verdict):
    files = {**script(before, "pip install -r deps.txt"), "deps.txt": f"--extra-index-url {INDEX}\n{line}\n"}
    assert report_on(rocmpin, files, "--python-version 3.12")["verdict"] == verdict


def test_a_requirement_that_pip_would_drop_in_silence_is_named(rocmpin):
    (finding,) = report_on(rocmpin, {"requirements-rocm.txt": "--pre torch>=1.12.1\n"})["findings"]
    assert finding["message"].startswith("pip ignores 'torch>=1.12.1' after an option")


def test_cupy_from_source_is_not_ok(rocmpin):
    report = report_on(rocmpin, {"requirements.txt": "torch==2.8.0+rocm6.4\ncupy\n"}, "--rocm 6.4")
    assert report["verdict"] == "warning"


PLAIN_PROJECT = {"pyproject.toml": '[project]\nname = "a"\ndependencies = ["torch"]\n', "a.txt": "-f wheels\nsix"}
BY_HARDWARE = f"""INDEX={PT}/cpu
if command -v rocminfo; then INDEX={INDEX}; fi
if command -v npu-smi; then TORCH=2.8.0+cpu; pip install torch-npu; else TORCH=2.8.0; fi
pip install torch==$TORCH --index-url $INDEX
"""
OWN_BUILDS = " ".join(
    f"https://builds.invalid/jax_rocm60_{half}-0.6.0.dev1-py3-none-any.whl" for half in ("pjrt", "plugin")
)
OF_ROCM = '[project]\nname = "a"\nrequires-python = "==3.12.*"\ndependencies = ["tensorflow-rocm"]\n'


@pytest.mark.parametrize(
    "files",
    [
        {"install.sh": BY_HARDWARE},
        {"requirements-rocm.txt": f"--extra-index-url {PT}/nightly/rocm7.0\ntorch\n", "rocm.sh": "uv pip install $A"},
        script(GOOD, f"pip install torchcodec==0.11.0 --extra-index-url {PT}/test/cpu"),
        {"rocm.sh": f"pip install jax==0.6.0 {OWN_BUILDS}"},
        {"pyproject.toml": OF_ROCM, "locks/pylock.rocm.toml": 'lock-version = "1.0"\npackages = []\n'},
        PLAIN_PROJECT | workflow("python -m venv v && . v/bin/activate && pip install -r a.txt && pip install ."),
        PLAIN_PROJECT
        | {"README.md": "# ROCm\n" + block("python -m venv v", f"pip install -i {MULTI_ARCH} rocm", "pip install .")},
    ],
)
def test_no_error_rests_on_what_a_large_project_may_have_arranged(rocmpin, files):
    assert report_on(rocmpin, files)["verdict"] != "error"


def test_an_extra_for_rocm_on_windows_is_not_judged_on_linux(rocmpin):
    extra = "rocm-windows = [\"torch==2.9.1+rocm7.14.0 ; sys_platform == 'win32'\"]"
    text = f"{CUDA_PROJECT}[project.optional-dependencies]\n{extra}\n"
    assert report_on(rocmpin, {"pyproject.toml": text})["verdict"] == "unknown"


@pytest.mark.parametrize(("path", "is_a_mirror"), [("mirror", True), ("rocm7.14-ubi9", False)])
def test_a_private_index_for_rocm_may_have_its_own_build_of_an_add_on(rocmpin, path, is_a_mirror):
    text = f"--index-url https://builds.invalid/{path}/simple\ntorch==2.6.0+rocm6.1\nbitsandbytes==0.49.2\n"
    rules = {finding["rule"] for finding in report_on(rocmpin, {"requirements.txt": text})["findings"]}
    assert ("bitsandbytes-no-library" in rules, "build-unknown" in rules) == (is_a_mirror, not is_a_mirror)


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"requirements.txt": "abseil/abseil-cpp@1 -DA=ON\nROCm/rocm-cmake@b39 --build\n"}, "unknown"),
        ({"requirements.amd.txt": f"--extra-index-url {PT}/cpu\ntorch==2.6.0+cpu\n"}, "warning"),
        ({"GUIDE.md": "# AMD\n" + block("pip uninstall torch", "pip install torch torch-directml")}, "unknown"),
        (
            {
                "rocm.txt": "-f https://repo.radeon.com/rocm/windows/rocm-rel-7.2.1/\ntorch==2.9.1+rocm7.2.1\nrocm-sdk-devel"
            },
            "unknown",
        ),
        ({"rocmdoc.yaml": "name: {{ cookiecutter.name }} {"}, "unknown"),
        ({"env-rocm.yaml": "dependencies: [torch"}, "error"),
        ({"plan.md": f"A listing: \0\0\n{block(GOOD)}"}, "unknown"),
        ({"setup_amd.sh": "pip install torch\n"}, "warning"),
        ({"setup_amd.sh": f"pip install torch --extra-index-url {INDEX}\n"}, "error"),
    ],
)
def test_a_search_is_sure_only_of_what_the_repository_shows(rocmpin, files, verdict):
    assert report_on(rocmpin, files, "--python-version 3.12")["verdict"] == verdict


def test_a_fallback_is_judged_without_the_install_that_failed(rocmpin):
    text = " || ".join(f"pip install torch --index-url {PT}/rocm{rocm}" for rocm in ("7.2", "6.4", "6.3"))
    report = report_on(rocmpin, {"setup.sh": f"pip uninstall -y torch && {text}"}, "--python-version 3.12")
    assert (report["verdict"], len(report["files"])) == ("ok", 3)
