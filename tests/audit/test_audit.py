"""What the audit finds, and what it stays quiet on."""

import json
from pathlib import Path

import pytest

from rocmpin.network.cache import Cache
from rocmpin.network.pipconfig import default_index
from support.hosts import write

PT = "https://download.pytorch.org/whl"
RADEON = "https://repo.radeon.com/rocm/manylinux"
LIST = "Package Version;------- -------;"


def jax(version, family="60", plugin=None):
    halves = (f"jax-rocm{family}-{half}=={plugin or version}" for half in ("plugin", "pjrt"))
    return ";".join([f"jax=={version}", f"jaxlib=={version}", *halves])


@pytest.fixture
def audit(rocmpin):
    """Lines are separated by `;` where no space follows it."""

    def call(lines, options):
        text = lines.replace("; ", "\0").replace(";", "\n").replace("\0", "; ")
        return rocmpin(f"audit - --format json --python-version 3.11 {options}", stdin=text + "\n")

    return call


STABLE = "https://stable.repo.amd.com/rocm/whl-next/"
ERRORS = [
    (f"-i {STABLE};torch==2.13.0+rocm10.0.0", "--rocm 10.0", "half-a-set", "torch"),
    (f"-i {STABLE};torch[device-gfx942]==2.13.0", "--rocm 10.1 --gfx gfx1100", "gfx-missing", "torch"),
    (jax("0.4.35"), "--rocm 6.2 --glibc 2.17", "glibc-too-old", "jax-rocm60-pjrt"),
    (f"--extra-index-url {PT}/rocm6.2;-i {PT}/cpu;torch==2.5.1+rocm6.2", "--rocm 6.2", "not-on-index", "torch"),
    (jax("0.4.35"), "--rocm 7.0", "hip-major", "jax-rocm60-plugin"),
    (jax("0.4.31"), "--rocm 5.7", "hip-major", "jax-rocm60-pjrt"),
    ("jax==0.4.23;jaxlib==0.4.23+rocm570", "--rocm 6.0", "hip-major", "jaxlib"),
    ("jax==0.4.23;jaxlib==0.4.23+rocm570", "--rocm 5.5", "rocm-too-old", "jaxlib"),
    (jax("0.5.0"), "--rocm 6.4", "soname-missing", "jax-rocm60-pjrt"),
    (jax("0.12.0", "7"), "--rocm 7.2 --python-version 3.12", "soname-missing", "jax-rocm7-pjrt"),
    (jax("0.11.2", "7"), "--rocm 10.0 --python-version 3.12", "soname-missing", "jax-rocm7-pjrt"),
    ("torch==2.10.0+rocm7.2.0.lw.gitb6ee5fde", "--rocm 7.0", "rocm-too-old", "torch"),
    ("torch==2.11.0+rocm7.2.3.lw.gitabcdef12", "--rocm 6.4", "hip-major", "torch"),
    ("torch==2.10.0+rocm7.1", "--rocm 6.0", "driver-window", "torch"),
    ("torch==2.3.0+rocm5.7", "--rocm 5.7", "triton-hip-major", "torch"),
    (
        "torch==2.3.0.dev20240101+rocm6.0;pytorch-triton-rocm==2.2.0+dafe145982",
        "--rocm 6.0",
        "triton-hip-major",
        "pytorch-triton-rocm",
    ),
    (f"{jax('0.7.1', '7')};torch==2.9.1+rocm6.4", "--rocm 7.1", "mixed-hip", "torch"),
    ("jax==0.4.30;jaxlib==0.4.26+rocm610", "--rocm 6.1", "jaxlib-skew", "jax"),
    ("jax==0.4.20;jaxlib==0.4.23+rocm570", "--rocm 5.7", "jaxlib-skew", "jaxlib"),
    ("jax;jaxlib==0.4.23+rocm570", "--rocm 5.7", "jaxlib-skew", "jax"),
    ("jax;jax-rocm60-plugin", "--rocm 6.3", "plugin-skew", "jaxlib"),
    (jax("0.10.2", "7", "0.9.1.post6"), "--rocm 7.2", "plugin-skew", "jax-rocm7-plugin"),
    (jax("0.9.2", "7", "0.9.2.post1"), "--rocm 7.2", "pjrt-skew", "jax-rocm7-pjrt"),
    (f"{jax('0.6.0', '7')};jax-rocm60-pjrt==0.5.0", "--rocm 7.0", "two-plugins", "jax-rocm60-pjrt"),
    ("torch==2.9.1+rocm6.4;torchvision==0.24.0+rocm6.4", "--rocm 6.4", "companion-skew", "torchvision"),
    ("torch==2.4.1+rocm6.1;torchaudio==2.5.1+rocm6.1", "--rocm 6.1", "companion-skew", "torchaudio"),
    ("torch==2.3.1+rocm6.0;torchvision==0.18.1+rocm5.7", "--rocm 6.0", "companion-skew", "torchvision"),
    (f"{LIST}jax 0.4.35;jaxlib 0.4.35;jax-rocm60-plugin 0.4.35", "--rocm 6.2", "half-a-set", "jax-rocm60-pjrt"),
    ("jax-rocm7-plugin==0.7.1", "--rocm 7.1", "half-a-set", "jaxlib"),
    (f"{LIST}torch 2.13.0+rocm10.0.0;rocm 10.0.0;rocm-sdk-core 10.0.0", "--rocm 10.0", "half-a-set", "torch"),
    ("torch==2.13.0+rocm10.0.0;rocm-sdk-core==10.1.0", "--rocm 10.1", "sdk-skew", "rocm-sdk-core"),
    ("jax[rocm]", "--rocm 7.2", "extra-missing", "jax"),
    ("jax[rocm10]", "--rocm 10.1 --python-version 3.12", "extra-missing", "jax"),
    ("jax[rocm]", "--rocm 6.0 --python-version 3.10", "soname-missing", "jax"),
    ("jax[rocm]==0.6.0", "--rocm 6.4", "not-on-index", "jax-rocm60-plugin"),
    ("jax==0.4.35;jaxlib==0.4.35", "--rocm 6.2", "cpu-jax", "jax"),
    ("jax[cuda12]==0.6.0", "--rocm 7.0", "cuda-build", "jax"),
    ("torch", "--rocm 6.2", "cuda-build", "torch"),
    ("torch==2.5.1+cu124", "--rocm 6.2", "cuda-build", "torch"),
    (f"-i {PT}/cu121;torch==2.5.1", "--rocm 6.2", "cuda-build", "torch"),
    (f"-i {PT}/cpu;torch", "--rocm 6.2", "cpu-build", "torch"),
    ("torch==2.5.1+rocm6.2;torchvision==0.20.1", "--rocm 6.2", "cuda-build", "torchvision"),
    (f"--extra-index-url {PT}/rocm6.2;torch>=2", "--rocm 6.2", "cuda-build", "torch"),
    (f"--extra-index-url {PT}/rocm6.2;torch==2.6.0", "--rocm 6.2", "cuda-build", "torch"),
    (f"-f {RADEON}/rocm-rel-6.4.1/;torch", "--rocm 6.4", "cuda-build", "torch"),
    ("-i https://private.example/simple;torch==2.5.1;nvidia-cudnn-cu12==9.1.0.70", "--rocm 6.2", "cuda-build", "torch"),
    (jax("0.9.1", "7"), "--rocm 7.2 --gfx gfx90a", "gfx-missing", "jax-rocm7-pjrt"),
    ("torch==2.2.2+rocm5.7", "--rocm 5.7 --gfx MI300X", "gfx-missing", "torch"),
    (
        "torch==2.9.1+rocm7.10.0;rocm-sdk-libraries-gfx1151==7.10.0",
        "--rocm 7.10 --gfx gfx1100",
        "gfx-missing",
        "rocm-sdk-libraries-gfx1151",
    ),
    ("torch==2.8.0+rocm6.4", "--rocm 6.4 --gfx gfx906", "torch-gfx906-dropped", "torch"),
    (jax("0.4.35"), "--rocm 6.2 --python-version 3.13", "python-unsupported", "jax-rocm60-plugin"),
    (f"{PT}/rocm6.2/torch-2.5.1%2Brocm6.2-cp312-cp312-linux_x86_64.whl", "--rocm 6.2", "python-unsupported", "torch"),
    (f"-i {PT}/rocm6.2;torch==2.3.1", "--rocm 6.2", "not-on-index", "torch"),
    (f"-i {PT}/rocm6.0.2;torch", "--rocm 6.0", "not-on-index", "torch"),
    (f"--extra-index-url {PT}/rocm6.1;torch==2.5.1+rocm6.2", "--rocm 6.2", "not-on-index", "torch"),
    (f"-i {PT}/nightly/rocm6.2;torch==2.6.0.dev20241101+rocm6.2", "--rocm 6.2", "not-on-index", "torch"),
    (
        f"torch @ {PT}/rocm6.2/torch-2.5.1%2Brocm6.2-cp311-cp311-linux_x86_64.whl",
        "--rocm 6.2",
        "not-on-index",
        "pytorch-triton-rocm",
    ),
    ("jax==0.9.0;jax-rocm7-plugin==0.9.0", "--rocm 7.2", "uninstallable", "jax-rocm7-plugin"),
    ("rocm==0.1.0", "--rocm 7.14", "uninstallable", "rocm"),
    ("torch==2.1.2+rocm5.6;numpy==2.0.1", "--rocm 5.6", "torch-numpy2", "numpy"),
    ("torch==1.12.1+rocm5.1.1;numpy>=2", "--rocm 5.2 --python-version 3.10", "torch-numpy2", "numpy"),
    ("jax==0.4.23;jaxlib==0.4.23+rocm570;scipy==1.13.1", "--rocm 5.7", "jax-scipy", "scipy"),
    ("jax==0.4.23;jaxlib==0.4.23+rocm570", "--rocm 5.7 --gfx gfx1100", "jax-gfx11", "jaxlib"),
    ("torch==2.6.0.dev20241018+rocm6.2", "--rocm 6.2 --gfx gfx1030", "torch-nightly-hipblaslt", "torch"),
    ("torch==2.7.1+rocm6.3;bitsandbytes==0.43.3", "--rocm 6.3", "bitsandbytes-triton-ops", "bitsandbytes"),
    ("torch==2.4.1+rocm6.0", "--rocm 6.0 --glibc 2.41", "torch-executable-stack", "torch"),
    ("torch==2.5.1+rocm6.2;torch==2.4.1+rocm6.1", "--rocm 6.2", "no-solution", "torch"),
]
WARNINGS = [
    (f"-i {PT}/rocm5.7;torch==2.2.2;torchvision", "--rocm 5.7", "torch-numpy2", "numpy"),
    (f"--extra-index-url {PT}/rocm${{UNSET}};torch==2.5.1", "--rocm 6.2", "pooled-indexes", "torch"),
    (jax("0.6.0", "7"), "--rocm 7.0", "plugin-not-found-rocm7", "jaxlib"),
    (
        jax("0.11.0", "10", "0.11.0+rocm10.0.0"),
        "--rocm 10.0 --python-version 3.12",
        "plugin-not-found-rocm10",
        "jaxlib",
    ),
    (f"{jax('0.4.35')};jax-triton==0.2.0", "--rocm 6.2", "jax-triton-unlinked", "jax-rocm60-plugin"),
    (f"--extra-index-url {PT}/rocm6.2;torch==2.5.1", "--rocm 6.2", "pooled-indexes", "torch"),
    ("--extra-index-url https://private.example/simple;torch==2.5.1", "--rocm 6.2", "pooled-indexes", "torch"),
    ("torch==2.9.1+rocm6.4", "--rocm 7.0", "bundled-rocm-major", "torch"),
    (f"{LIST}torch 2.5.1+rocm6.2;triton 3.3.0", "--rocm 6.2", "triton-skew", "triton"),
    ("torch==2.5.1+rocm6.2", "--rocm 6.2 --gfx gfx1102", "gfx-override", "torch"),
    ("torch==2.2.2+rocm5.7;numpy", "--rocm 5.7", "torch-numpy2", "numpy"),
    ("torch==2.5.1+rocm6.2;jax==0.4.35", "--rocm 6.2", "cpu-jax", "jax"),
]
QUIET = [
    (f"-i {STABLE};torch[device-gfx942]==2.13.0", "--rocm 10.1 --gfx gfx942"),
    ("-i https://repo.amd.com/rocm/whl/gfx110X-dgpu/;torch", "--rocm 7.10 --gfx gfx1100"),
    (jax("0.4.35"), "--rocm 6.0 --gfx MI250X"),
    ("jax==0.4.35;jax-rocm60-plugin==0.4.35", "--rocm 6.2"),
    ("jax[rocm]==0.5.0", "--rocm 6.3"),
    ("jax[rocm7-local]", "--rocm 7.2"),
    (jax("0.9.1", "7", "0.9.1.post4"), "--rocm 7.2 --gfx gfx942"),
    ("jax==0.9.1;jax-rocm7-plugin==0.9.1.post2", "--rocm 7.2"),
    (f"{jax('0.11.2', '7')};rocm-sdk-core==7.14.0", "--rocm 6.4 --python-version 3.12"),
    (f"-i {PT}/rocm6.2;torch==2.5.1;torchvision", "--rocm 6.2"),
    (f"-i {PT}/rocm6.3;torch;torchvision;torchaudio", "--rocm 6.4"),
    (f"--extra-index-url {PT}/rocm6.2;torch==2.5.1+rocm6.2;torchvision==0.20.1+rocm6.2", "--rocm 6.3"),
    ("torch==2.0.1+rocm5.4.2;torchvision==0.15.2+rocm5.4.2", "--rocm 5.7"),
    ("torch==2.3.1+rocm5.7", "--rocm 5.7 --python-version 3.12"),
    (f"{LIST}torch 2.3.1+rocm5.7", "--rocm 5.7"),
    (
        "torch==2.1.2+rocm6.1.3;torchvision==0.16.1+rocm6.1.3;pytorch-triton-rocm==2.1.0+rocm6.1.3.4d510c3a44",
        "--rocm 6.1 --python-version 3.10",
    ),
    ("torch==2.10.0+rocm7.2.0.lw.gitb6ee5fde;triton==3.6.0+rocm7.2.0.gitba5c1517", "--rocm 7.2"),
    ("torch==2.13.0+rocm7.2;torchaudio==2.11.0+rocm7.2", "--rocm 7.2"),
    ("torch==2.5.1+rocm6.2; sys_platform == 'linux';torch==2.5.1; sys_platform == 'darwin'", "--rocm 6.2"),
    ("mediapipe==0.10.14;jax==0.4.30;\t# via mediapipe;jaxlib==0.4.30;\t# via jax, mediapipe", "--rocm 6.2"),
    (f"{jax('0.4.35')};torch==2.5.1+cpu", "--rocm 6.2"),
    ("jax==0.6.2", "--rocm 6.2 --cpu jax"),
]
UNKNOWN = [
    ("-i https://private.example/simple;torch==2.5.1", "--rocm 6.2"),
    ("https://private.example/jaxlib-0.4.26-cp311-cp311-manylinux2014_x86_64.whl;jax==0.4.26", "--rocm 6.1"),
    ("torch==2.4.0a0+git7cecbf6", "--rocm 6.2"),
    ("torch==2.17.0+rocm10.2", "--rocm 10.2"),
    (jax("0.13.0", "10"), "--rocm 10.2"),
    (jax("0.10.2", "7"), "--rocm 7.14"),
    ("torch==2.15.0+rocm10.0", "--rocm 10.9"),
    ("requests", "--rocm 6.2"),
]


@pytest.mark.parametrize(("lines", "options", "rule", "blamed"), ERRORS)
def test_errors(audit, lines, options, rule, blamed):
    result = audit(lines, options)
    assert result.status == 1, result.out
    findings = [f for f in result.json["findings"] if (f["rule"], f["severity"]) == (rule, "error")]
    assert any(blamed in f["packages"] and f["fix"] and f["evidence"] and f["line"] for f in findings), result.out


@pytest.mark.parametrize(("lines", "options", "rule", "blamed"), WARNINGS)
def test_warnings(audit, lines, options, rule, blamed):
    result = audit(lines, options)
    assert (result.status, result.json["verdict"]) == (0, "warning"), result.out
    assert (result.finding(rule)["severity"], blamed in result.finding(rule)["packages"]) == ("warning", True)
    assert audit(lines, f"{options} --strict").status == 1


def test_a_cpu_jax_under_a_jax_library_was_meant_to_be_more(audit):
    assert audit("flax==0.10.4;jax==0.4.35;\t# via flax", "--rocm 6.2").rules("error") == {"cpu-jax"}


@pytest.mark.parametrize(("lines", "options"), QUIET)
def test_sets_that_work_are_left_in_peace(audit, lines, options):
    result = audit(lines, options)
    assert result.json["verdict"] == "ok", result.out


@pytest.mark.parametrize(("lines", "options"), UNKNOWN)
def test_unknown_is_neither_a_pass_nor_an_error(audit, lines, options):
    result = audit(lines, options)
    assert (result.status, result.json["verdict"]) == (0, "unknown"), result.out


def test_pips_own_index_is_recognised_by_asking_pip(audit):
    default = default_index(Cache())
    assert audit(f"-i {default.url};torch==2.5.1", "--rocm 6.2").rules("error") == {"cuda-build"}
    wheel = f"https://{default.file_host}/packages/torch-2.5.1-cp311-cp311-manylinux1_x86_64.whl"
    assert audit(wheel, "--rocm 6.2").rules("error") == {"cuda-build"}


def test_a_finding_gives_the_place_and_the_replacement(rocmpin):
    write(Path("base.txt"), "# the framework\ntorch==2.3.1+rocm5.7\n")
    write(Path("all.txt"), "-r base.txt\n")
    result = rocmpin("audit all.txt --rocm 5.7 --python-version 3.11")
    assert result.out.startswith("base.txt:2: error: torch 2.3.1+rocm5.7 requires pytorch-triton-rocm 2.3.1")
    assert f"fix: use torch==2.2.2+rocm5.7 pytorch-triton-rocm==2.2.0 numpy<2 (from {PT}/rocm5.7/)" in result.out


@pytest.mark.parametrize(
    ("lines", "suits"),
    [
        (jax("0.5.0"), "6.2 to 6.3"),
        (jax("0.4.35"), "6.0 to 6.4"),
        ("torch==2.2.2+rocm5.7", "5.5 to 5.7"),
        (f"{jax('0.4.35')};torch==2.7.1+rocm6.3", "6.1 to 6.4"),
        ("torch==2.3.1+rocm5.7;jax==0.4.23;jaxlib==0.4.23+rocm570", ""),
        ("torch==2.5.1", ""),
    ],
)
def test_with_no_target_it_says_which_releases_suit(audit, lines, suits):
    result = audit(lines, "")
    assert (result.json["files"][0]["suits_summary"], result.status) == (suits, int(not suits))


def test_waivers_by_flag_in_the_project_and_on_the_line(rocmpin):
    path, command = write(Path("r.txt"), "torch==2.5.1\n"), "audit r.txt --rocm 6.2"
    assert [rocmpin(f"{command} {more}").status for more in ("", "--allow cuda-build", "--allow yanked")] == [1, 0, 1]
    assert "did you mean cuda-build" in rocmpin(f"{command} --allow cuda-biuld").err
    write(path, f"torch==2.5.1 \\\n  --hash=sha256:{'0' * 64}  # rocmpin: allow cuda-build\n")
    assert rocmpin(command).status == 0
    write(path, "torch==2.5.1\nnumpy  # rocmpin: allow cuda-build\n")
    assert rocmpin(command).status == 1
    write(Path("pyproject.toml"), '[tool.rocmpin]\nallow = ["cuda-build"]\n')
    assert rocmpin(command).status == 0


def test_settings_go_flag_variable_lock_project_host(rocmpin, monkeypatch, sysroot):
    def rocm(*more):
        return rocmpin("audit r.txt --format json", *more).json["target"]["rocm"]

    write(Path("r.txt"), "torch==2.5.1+rocm6.2\n")
    write(sysroot / "opt/rocm/.info/version", "6.0.2")
    seen = [rocm()]
    write(Path("pyproject.toml"), '[tool.rocmpin]\nformat = 1\nrocm = "6.1"\n')
    seen.append(rocm())
    write(Path("r.txt"), "# rocmpin lock, format 1\n# rocm: 6.2\n\ntorch==2.5.1+rocm6.2\n")
    seen.append(rocm())
    monkeypatch.setenv("ROCMPIN_ROCM", "6.3")
    assert [*seen, rocm(), rocm("--rocm", "6.4")] == ["6.0.2", "6.1", "6.2", "6.3", "6.4"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("rocm = 7.10", "in quotes"), ("rcom = '6.2'", "no setting 'rcom'"), ("format = 2", "format 1")],
)
def test_a_bad_setting_names_its_file(rocmpin, setting, cause):
    write(Path("pyproject.toml"), f"[tool.rocmpin]\n{setting}\n")
    result = rocmpin("audit - --rocm 6.2", stdin="torch")
    assert (result.status, "pyproject.toml" in result.err, cause in result.err) == (2, True, True)


def test_sarif_and_github_annotations(rocmpin):
    write(Path("my reqs,1.txt"), "numpy\ntorch==2.5.1\n")
    run = json.loads(rocmpin("audit --rocm 6.2 --format sarif", "my reqs,1.txt").out)["runs"][0]
    (result,) = run["results"]
    assert (result["level"], run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"]) == ("error", "cuda-build")
    assert result["locations"] == [
        {"physicalLocation": {"artifactLocation": {"uri": "my%20reqs%2C1.txt"}, "region": {"startLine": 2}}}
    ]
    (line,) = rocmpin("audit --rocm 6.2 --format github", "my reqs,1.txt").out.splitlines()
    assert line.startswith("::error file=my reqs%2C1.txt,line=2,title=rocmpin cuda-build::torch 2.5.1")


def test_text_from_a_file_stays_text_and_logins_stay_secret(rocmpin):
    result = rocmpin("audit - --rocm 6.2", stdin="torch\x07 https://me:s3cret@private.example/x?token=abc123\n")
    assert result.status == 2
    assert not any(text in result.err for text in ("\x07", "s3cret", "abc123"))


FIXES = [
    ("6.1", "torch>=2,<2.5\n", f"--extra-index-url {PT}/rocm6.1\ntorch==2.4.1+rocm6.1\n"),
    ("6.3", "torch==2.7.1+cu126\n", f"--extra-index-url {PT}/rocm6.3\ntorch==2.7.1+rocm6.3\n"),
    ("6.2", "torch==2.5.1+rocm6.2\npytorch-triton-rocm==3.2.0\n", "torch==2.5.1+rocm6.2\npytorch-triton-rocm==3.1.0\n"),
    (
        "6.2",
        "jax[cuda12]==0.4.35; os_name=='posix'\n",
        "jax==0.4.35; os_name=='posix'\njax-rocm60-plugin==0.4.35 ; os_name == \"posix\"\n",
    ),
    (
        "6.2",
        f"--extra-index-url {PT}/cpu\ntorch==2.5.1\n",
        f"--extra-index-url {PT}/cpu\n--extra-index-url {PT}/rocm6.2\ntorch==2.5.1+rocm6.2\n",
    ),
    ("6.0", "jax[rocm]==0.5.0  # GPU\nflax\n", "jax==0.4.35  # GPU\njax-rocm60-plugin==0.4.35\nflax\n"),
    ("6.2", "jax==0.4.35\njaxlib==0.4.35\n", "jax==0.4.35\njaxlib==0.4.35\njax-rocm60-plugin==0.4.35\n"),
    (
        "6.2",
        "jax==0.4.35\njax_rocm60_plugin==0.4.31 ; sys_platform == 'linux'",
        "jax==0.4.35\njax-rocm60-plugin==0.4.35 ; sys_platform == 'linux'",
    ),
    ("7.1", jax("0.7.0").replace(";", "\n"), jax("0.7.1", "7").replace(";", "\n")),
    (
        "6.2",
        "# ml\ntorch==2.5.1\ntorchvision\n",
        f"# ml\n--extra-index-url {PT}/rocm6.2\ntorch==2.5.1+rocm6.2\ntorchvision\n",
    ),
    ("6.2", f"-i {PT}/rocm6.0  # old\ntorch==2.5.1\n", f"-i {PT}/rocm6.2  # old\ntorch==2.5.1\n"),
    ("5.7", "torch==2.3.1+rocm5.7\nnumpy==2.1.0\n", f"--extra-index-url {PT}/rocm5.7\ntorch==2.2.2+rocm5.7\nnumpy<2\n"),
    ("5.7", "torch==2.1.2+rocm5.6\nnumpy==2.1.0\n", "torch==2.1.2+rocm5.6\nnumpy<2\n"),
    (
        "6.2",
        "torch==2.5.1+rocm6.2\ntriton==3.1.0\n    # via x\npytorch-triton-rocm==3.1.0\n",
        "torch==2.5.1+rocm6.2\npytorch-triton-rocm==3.1.0\n",
    ),
]


@pytest.mark.parametrize(("rocm", "before", "after"), FIXES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_fix_makes_the_smallest_change_and_keeps_the_rest(rocmpin, rocm, before, after, encoding, newline):
    path = write(Path("r.txt"), before.replace("\n", newline).encode(encoding))
    assert rocmpin(f"audit r.txt --fix --rocm {rocm} --python-version 3.11").status == 0
    assert path.read_bytes().decode(encoding) == after.replace("\n", newline)
    assert path.read_bytes() == after.replace("\n", newline).encode(encoding)


def test_diff_previews_a_fix_in_an_included_file(rocmpin):
    base = write(Path("base.txt"), "torch==2.1.2+rocm5.6\nnumpy==2.1.0\n")
    write(Path("all.txt"), "-r base.txt\n")
    result = rocmpin("audit all.txt --diff --rocm 5.7 --python-version 3.11")
    assert (result.status, "2.1.0" in base.read_text()) == (1, True)
    hunk = "@@ -1,2 +1,2 @@\n torch==2.1.2+rocm5.6\n-numpy==2.1.0\n+numpy<2\n"
    assert result.out == f"--- a/base.txt\n+++ b/base.txt\n{hunk}"


def test_what_cannot_be_fixed_is_left_alone_with_what_to_do(rocmpin):
    hopeless = write(Path("r.txt"), "jax==0.4.35\n")
    assert (rocmpin("audit r.txt --fix --rocm 5.2").status, hopeless.read_text()) == (1, "jax==0.4.35\n")
    lock = write(Path("uv.lock"), (Path(__file__).parents[1] / "data/uv.lock").read_bytes())
    before = lock.read_bytes()
    result = rocmpin("audit uv.lock --fix --rocm 7.2 --python-version 3.11")
    assert ("use torch==" in result.out, "then run: uv lock" in result.out, lock.read_bytes()) == (True, True, before)
