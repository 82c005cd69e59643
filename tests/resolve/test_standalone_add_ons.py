"""The add-ons that need no torch: which build is taken, what is refused, and that an audit agrees."""

import shlex
from pathlib import Path

import pytest

from support.hosts import write
from support.wheels import wheel

RADEON = "https://repo.radeon.com/rocm/manylinux/rocm-rel-"


@pytest.fixture
def lock(rocmpin, replica, monkeypatch):
    monkeypatch.setenv("ROCMPIN_PYTHON_VERSION", "3.10")
    return lambda line: rocmpin(f"lock {line} --format json")


@pytest.mark.parametrize(
    ("name", "target", "version", "url"),
    [
        ("onnxruntime-rocm", "6.2", "1.18.0", f"{RADEON}6.2/"),
        ("onnxruntime-rocm", "6.4", "1.21.0", f"{RADEON}6.4"),
        ("onnxruntime-rocm", "7.0", "1.22.1", f"{RADEON}7.0/"),
        ("onnxruntime-rocm", "6.4 --glibc 2.35", "1.22.2.post1", "http://127"),
        ("onnxruntime-rocm", "7.2 --glibc 2.35", "1.22.2.post3", "http://127"),
        ("onnxruntime-migraphx", "7.1 --glibc 2.35", "1.24.2", "http://127"),
        ("tensorflow-rocm", "5.7", "2.13.0.570", "http://127"),
        ("tensorflow-rocm", "6.0 --gfx gfx90a", "2.14.0.600", "http://127"),
        ("tensorflow-rocm", "6.4", "2.18.1", f"{RADEON}6.4/"),
        ("cupy-rocm-7-0", "7.1", "14.2.0", "http://127"),
        ("amd-cupy", "7.0", "13.5.1", "https://pypi.amd.com/rocm-7.0.2/"),
        ("transformer-engine", "7.2 --gfx gfx942", "2.4.0", f"{RADEON}7.2/"),
    ],
)
def test_the_build_for_this_rocm_is_taken_and_its_lock_passes(lock, rocmpin, name, target, version, url):
    (taken,) = [one for one in lock(f"{name} --rocm {target}").json["packages"] if one["name"] == name]
    assert taken["version"] == version
    assert taken["url"].startswith(url)
    rocmpin(f"lock {name} --rocm {target} -o rocm.lock")
    audit = rocmpin("audit rocm.lock --strict")
    assert audit.status == 0, audit.out


@pytest.mark.parametrize(
    ("line", "rule", "severity"),
    [
        ("sglang", "sglang-cuda", "error"),
        ("sglang-kernel", "sglang-cuda", "error"),
        ("cupy-cuda12x", "cupy-cuda", "error"),
        ("amd-cupy==0.0.2", "uninstallable", "error"),
        ("transformer-engine==2.21.0", "transformer-engine-cuda", "error"),
        ("onnxruntime-rocm==1.22.2.post3", "hip-major", "error"),
        ("onnxruntime-gpu", "onnxruntime-cuda", "warning"),
        ("ctranslate2", "ctranslate2-cuda", "warning"),
        ("faiss-gpu==1.15.1", "faiss-cuda", "warning"),
        ("mpi4jax", "mpi4jax-cpu-only", "warning"),
        ("tensorflow", "tensorflow-cpu-only", "note"),
    ],
)
def test_lock_and_audit_give_one_verdict(lock, rocmpin, line, rule, severity):
    target = "--rocm 6.4 --glibc 2.35"
    assert lock(f"{line} {target}").finding(rule)["severity"] == severity
    assert rocmpin(f"audit - {target} --format json", stdin=line).finding(rule)["severity"] == severity


@pytest.mark.parametrize(
    ("lines", "rocm", "verdict"),
    [
        ([f"-f {RADEON}6.4/", "tensorflow-rocm==2.18.1"], "6.4", "ok"),
        (["cupy-rocm-7-0==14.2.0"], "7.2", "ok"),
        (["--extra-index-url https://pypi.amd.com/rocm-7.0.2/simple/", "amd-cupy"], "7.0", "ok"),
        (["--extra-index-url https://site.example/simple", "amd-cupy"], "6.4", "unknown"),
        (["amd-cupy"], "7.0", "error"),
        (["onnxruntime-rocm==1.22.1"], "7.0", "unknown"),
    ],
)
def test_an_audit_goes_by_the_source_that_a_file_names(rocmpin, lines, rocm, verdict):
    result = rocmpin(f"audit - --rocm {rocm} --python-version 3.12 --format json", stdin="\n".join(lines))
    assert result.json["verdict"] == verdict


def test_doctor_gives_it_too(rocmpin, env):
    for name, version in {"vllm": "0.35.0", "cupy-cuda12x": "14.3.0", "ctranslate2": "4.9.4"}.items():
        env.unpack(wheel(name, version))
    result = rocmpin("doctor --rocm 7.2 --format json")
    assert {"vllm-cuda", "cupy-cuda"} <= result.rules("error")
    assert "ctranslate2-cuda" in result.rules("warning")


@pytest.mark.parametrize("asked", ["cupy-cuda12x==13.3.0", "-r pinned.txt"])
def test_a_release_that_only_the_cuda_variant_has_is_refused_and_another_offered(lock, rocmpin, asked):
    write(Path("pinned.txt"), "cupy-cuda12x==13.3.0\n")
    (command,) = lock(f"{asked} --rocm 7.2").json["alternatives"]
    assert rocmpin("", *shlex.split(command)[1:], "--format", "json").versions == {"cupy-rocm-7-0": "14.2.0"}


def test_an_offer_of_another_rocm_leaves_the_advice_for_this_one(lock, rocmpin):
    told = rocmpin("lock cupy-cuda12x --rocm 6.4").err
    assert "rocmpin lock cupy-rocm-7-0 --rocm 7.0" in told
    assert "from source" in told


def test_a_cuda_variant_that_a_library_brings_is_a_warning_and_can_be_stood_in_for(lock):
    assert lock("uses-cupy --rocm 6.4").finding("cupy-cuda")["severity"] == "warning"
    assert set(lock("uses-cupy cupy-rocm-7-0 --rocm 7.2").versions) == {"uses-cupy", "cupy-rocm-7-0"}


def test_an_old_onnxruntime_stands_in_and_holds_numpy_back(lock):
    versions = lock("fastembed onnxruntime-rocm --rocm 6.3").versions
    assert versions == {"fastembed": "0.7.0", "numpy": "1.26.4", "onnxruntime-rocm": "1.19.0"}


@pytest.mark.parametrize(
    ("asked", "numpy"),
    [("onnxruntime-rocm --rocm 7.2 --glibc 2.35", "2.2.6"), ("tensorflow-rocm --rocm 6.0", "1.26.4")],
)
def test_what_metadata_leaves_unsaid_of_numpy_is_added(lock, asked, numpy):
    assert lock(asked).versions["numpy"] == numpy


def test_a_tensorflow_that_a_library_brings_is_locked_in_silence(lock):
    result = lock("tf-keras --rocm 6.4")
    assert result.versions["tensorflow"] == "2.22.0"
    assert result.rules() == set()


def test_a_tensorflow_that_is_asked_for_is_told_of(lock, rocmpin):
    result = rocmpin("lock tensorflow[and-cuda] --rocm 6.4")
    assert "tensorflow-rocm [tensorflow-cpu-only]" in result.err
    assert "taking tensorflow without and-cuda" in result.err
    assert "nvidia" not in result.out


def test_a_tensorflow_from_a_private_index_raises_no_doubt(rocmpin):
    lines = "--index-url https://mirror.example/simple\ntensorflow==2.22.0"
    assert "build-unknown" not in rocmpin("audit - --rocm 6.4 --format json", stdin=lines).rules()


def test_tensorflow_rocm_stands_in_for_the_plain_name(lock):
    assert lock("tf-keras tensorflow-rocm --rocm 6.4").versions == {"tensorflow-rocm": "2.18.1", "tf-keras": "2.18.0"}


def test_mpi4jax_is_quiet_for_a_jax_on_the_cpu(lock):
    assert "mpi4jax-cpu-only" not in lock("mpi4jax --cpu jax --rocm 6.4").rules()
