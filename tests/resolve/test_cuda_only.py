"""Packages that were made for NVIDIA: what is replaced, what is refused, and what is offered in its place."""

import shlex
from pathlib import Path

import pytest

from support.hosts import write
from support.wheels import wheel

RADEON_7_14 = "--rocm 7.14 --gfx gfx1100"


@pytest.fixture(autouse=True)
def python_3_12(replica, monkeypatch):
    monkeypatch.setenv("ROCMPIN_PYTHON_VERSION", "3.12")


@pytest.fixture
def lock(rocmpin):
    return lambda line, *arguments: rocmpin(f"lock {line} --format json", *arguments)


def run(rocmpin, command):
    result = rocmpin("", *shlex.split(command)[1:], "--format", "json")
    assert result.status == 0, result.out
    return result


@pytest.mark.parametrize(
    ("asked", "taken", "gone"),
    [
        ("cupy-cuda12x --rocm 7.2", "cupy-rocm-7-0 14.2.0", "cupy-cuda12x"),
        ("cupy --rocm 7.2", "cupy-rocm-7-0 14.2.0", "cupy"),
        ("cupy-cuda12x --rocm 10.0", "amd-cupy 14.1.1", "cupy-cuda12x"),
        ("uses-cupy --rocm 7.2", "cupy-rocm-7-0 14.2.0", "cupy-cuda12x"),
        ("faiss-gpu --rocm 6.4", "faiss-cpu 1.16.1", "nvidia-cublas-cu12"),
        ("openmm[cuda12] --rocm 6.4", "openmm-hip-6 8.6.1", "openmm-cuda-12"),
        ("openmm[cuda12] --rocm 7.2", "openmm-hip-7 8.6.1", "openmm-cuda-12"),
        ("llama-cpp-python --rocm 7.2 --gfx gfx1100", "llama-cpp-python 0.3.30", None),
        (f"flash-attn {RADEON_7_14}", "flash-attn 2.8.3", None),
        (f"apex {RADEON_7_14}", "apex 1.12.0+rocm7.14.0", None),
        (f"apex torch==2.11.0 {RADEON_7_14}", "apex 1.11.0+rocm7.14.0", None),
    ],
)
def test_a_replacement_is_told_of_and_its_lock_passes(rocmpin, asked, taken, gone):
    result = rocmpin(f"lock {asked} -o rocm.lock")
    assert result.status == 0, result.err
    assert any(taken in line and "[cuda-replaced]" in line for line in result.err.splitlines())
    audit = rocmpin("audit rocm.lock --format json")
    assert audit.rules("error", "warning", "unknown") <= {"flash-attn-triton"}
    assert taken.split()[1] == audit.versions[taken.split()[0]]
    assert gone not in audit.versions


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["cupy-cuda12x", "faiss-gpu", "openmm[cuda12]", "llama-cpp-python"])
def test_such_a_lock_installs_and_the_environment_is_whole(rocmpin, env, monkeypatch, asked):
    monkeypatch.delenv("ROCMPIN_PYTHON_VERSION")
    locked = rocmpin(f"lock {asked} --rocm 7.2 -o rocm.lock --format json").versions
    assert rocmpin("install -r rocm.lock --format json").versions == locked
    assert rocmpin(f"install {asked} --rocm 7.2 --format json").versions == locked
    assert rocmpin("doctor --rocm 7.2 --format json").rules("error", "warning", "unknown") <= {"rocm-not-found"}


def test_the_cpu_build_is_taken_with_a_warning(lock):
    assert lock("faiss-gpu --rocm 6.4").finding("cuda-replaced")["severity"] == "warning"


@pytest.mark.parametrize(
    "asked", ["cupy-cuda12x --allow cupy-cuda", "uses-cupy --without cupy-rocm-7-0 --without amd-cupy"]
)
def test_a_replacement_can_be_declined(lock, asked):
    assert "cupy-cuda12x" in lock(f"{asked} --rocm 7.2").versions


def test_a_release_that_the_replacement_lacks_stays_with_its_warning(lock):
    result = lock("faiss-gpu==1.15.1 --rocm 6.4")
    assert result.versions["faiss-gpu"] == "1.15.1"
    assert result.rules("warning") == {"faiss-cuda"}


def test_nvidias_apex_by_its_url_means_amds(lock):
    result = lock(RADEON_7_14, "apex @ https://github.com/NVIDIA/apex/releases/apex-0.1.tar.gz")
    assert result.versions["apex"] == "1.12.0+rocm7.14.0"


@pytest.mark.parametrize(
    "asked",
    [
        "llama-cpp-python --rocm 6.4",
        "llama-cpp-python --rocm 7.2 --gfx gfx950",
        "llama-cpp-python==0.3.9 --rocm 7.2",
        "llama-cpp-python --rocm 7.2 --skip-source llama-cpp-python",
        "flash-attn --rocm 7.14 --gfx gfx942",
        "flash-attn --rocm 7.14",
    ],
)
def test_with_no_wheel_for_the_target_a_build_is_offered(lock, asked):
    assert "--allow-sdist" in lock(asked).json["alternatives"][0]


def test_amds_flash_attn_holds_torch_back_and_says_so(lock):
    result = lock("flash-attn --rocm 10.0 --gfx gfx942 --python-version 3.14")
    assert result.versions["torch"].startswith("2.12.")
    assert "held-back" in result.rules()


def test_a_flash_attn_with_no_triton_back_end_is_moved_on_a_radeon(lock):
    result = lock("flash-attn==2.6.3 --rocm 6.4 --gfx gfx1100")
    assert result.rules("error") == {"flash-attn-no-triton"}
    assert "flash-attn==2.8.3" in result.json["alternatives"][0]


@pytest.mark.parametrize(("gfx", "is_set"), [("gfx1100", True), ("gfx942", False)])
def test_flash_attn_is_run_on_triton_on_a_radeon(rocmpin, env, monkeypatch, gfx, is_set):
    monkeypatch.delenv("ROCMPIN_PYTHON_VERSION")
    env.unpack(wheel("flash-attn", "2.8.3"))
    assert ("FLASH_ATTENTION_TRITON_AMD_ENABLE=TRUE" in rocmpin(f"env --rocm 6.4 --gfx {gfx}").out) is is_set


@pytest.mark.parametrize(
    ("pin", "directory", "version"),
    [("==2.1.0+pt113cu117", "wheels", "2.1.0+pt113cu117"), ("", "wheels", "2.1.2+pt21cu118"), ("", "cu113", "2.1.2")],
)
def test_a_cuda_wheel_gives_way_to_the_sdist(lock, pin, directory, version):
    wheel("torch-scatter", version, tag="cp312-cp312-linux_x86_64").save(Path(directory))
    (command, *_) = lock(f"torch-scatter{pin} -f {directory} --rocm 6.4").json["alternatives"]
    assert "--allow-sdist torch-scatter" in command
    packages = lock(f"torch-scatter{pin} -f {directory} --rocm 6.4 --allow-sdist torch-scatter").json["packages"]
    assert next(one["url"] for one in packages if one["name"] == "torch-scatter").endswith(".tar.gz")


def test_all_that_has_no_way_is_refused_at_once_and_can_be_left_out(rocmpin):
    write(Path("requirements.txt"), "torch\ntensorrt\npycuda\nspconv-cu120==2.3.6\nwarp-lang\nnvdiffrast\n")
    told = rocmpin("lock -r requirements.txt --rocm 7.2").err
    for nearest in ("MIGraphX", "PyOpenCL", "github.com/ZJLi2013/spconv_rocm", "github.com/ZJLi2013/nvdiffrast"):
        assert nearest in told
    (command,) = rocmpin("lock -r requirements.txt --rocm 7.2 --format json").json["alternatives"]
    result = run(rocmpin, command)
    assert {"torch", "warp-lang"} <= result.versions.keys()
    assert result.rules("warning") == {"runs-on-cpu"}


def test_a_projects_own_need_can_be_left_out_too(lock, rocmpin):
    table = '[project]\nname = "app"\nversion = "1"\ndependencies = ["tensorrt", "numpy"]\n'
    write(Path("app/pyproject.toml"), f'{table}[build-system]\nrequires = []\nbuild-backend = "x"\n')
    (command,) = lock("-e app --rocm 7.2").json["alternatives"]
    assert run(rocmpin, command).versions.keys() == {"app", "numpy"}


@pytest.mark.parametrize("asked", ["tensorrt", "-r requirements.txt"])
def test_what_was_typed_or_a_library_needs_is_not_left_out_or_dodged(lock, asked):
    write(Path("requirements.txt"), "needs-tensorrt\n")
    result = lock(f"{asked} --rocm 7.2")
    assert result.rules("error") == {"cuda-only"}
    assert result.json["alternatives"] == []


def test_a_part_that_a_library_brings_is_only_warned_of(lock):
    result = lock("mamba-ssm --rocm 7.2 --allow-sdist mamba-ssm")
    assert result.rules("error", "warning") == {"cuda-part"}
    assert "triton" not in result.versions


@pytest.mark.parametrize("asked", ["cudf-cu12==24.10", "-r requirements.txt"])
def test_amds_port_is_offered_with_what_it_needs_from_amds_index(lock, rocmpin, asked):
    write(Path("requirements.txt"), "cudf-cu12==24.10\npycuda\n")
    command = lock(f"{asked} --rocm 7.2 --gfx gfx942").json["alternatives"][0]
    assert run(rocmpin, command).versions == {"amd-hipdf": "3.0.0", "amd-hipmm": "3.0.0"}
    assert "amd-hipdf" not in " ".join(lock(f"{asked} --rocm 7.2 --gfx gfx1100").json["alternatives"])


def test_a_port_comes_with_its_torch(lock, rocmpin):
    (command,) = lock("gsplat --rocm 7.0 --gfx gfx942").json["alternatives"]
    assert run(rocmpin, command).versions["torch"].startswith("2.8.")


@pytest.mark.parametrize("name", ["apex", "nunchaku", "amd-hipdf", "amd-hipmm"])
def test_a_namesake_is_taken_only_if_it_is_meant(lock, name):
    assert lock(f"{name} --rocm 6.4").rules("error") == {"namesake"}
    assert name in lock(f"{name} --rocm 6.4 --allow namesake").versions


def test_a_release_for_cuda_gives_way_to_one_that_works(lock):
    assert "sageattention==1.0.6" in lock("sageattention==2.2.0 --rocm 7.2").json["alternatives"][0]


def test_a_fork_that_the_user_supplies_is_taken_as_unknown(lock):
    wheel("nvdiffrast", "0.3.3").save(Path("wheels"))
    result = lock("nvdiffrast -f wheels --rocm 7.2")
    assert (result.status, result.json["verdict"]) == (0, "unknown")


def test_an_extra_for_cuda_is_left_out(lock):
    wheel("flash-linear-attention", "0.5.0", ["nvidia-cublas-cu12; extra == 'cuda'"]).save(Path("wheels"))
    versions = lock("flash-linear-attention[cuda] -f wheels --rocm 7.2").versions
    assert "triton-rocm" in versions
    assert "nvidia-cublas-cu12" not in versions


def test_a_cuda_only_repository_is_refused_without_being_cloned(lock, rocmpin):
    tiny = "git+https://github.com/NVlabs/tiny-cuda-nn/#subdirectory=bindings/torch"
    write(Path("requirements.txt"), f"numpy\n{tiny}\nnvdiffrast @ git+https://github.com/NVlabs/nvdiffrast.git\n")
    (command,) = lock("-r requirements.txt --rocm 7.2").json["alternatives"]
    assert run(rocmpin, command).versions.keys() == {"numpy"}
    assert lock(RADEON_7_14, "git+https://github.com/NVIDIA/apex").versions["apex"] == "1.12.0+rocm7.14.0"
