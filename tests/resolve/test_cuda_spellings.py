"""A project that was written for NVIDIA gets the ROCm builds, and `--override` frees what it pinned."""

from pathlib import Path

import pytest

from support.hosts import write
from support.server import Reply, json_page
from support.wheels import wheel

CU128 = "https://download.pytorch.org/whl/cu128"


@pytest.fixture
def lock(rocmpin, replica):
    def run(lines, options):
        write(Path("in.txt"), "\n".join(lines))
        return rocmpin(f"lock -r in.txt --python-version 3.11 --format json {options}")

    return run


@pytest.fixture
def publish(replica):
    def add(*files):
        replica.routes[f"/simple/{files[0].project}/"] = json_page(files, "/new/")
        replica.routes |= {f"/new/{file.filename}": Reply(file.data) for file in files}

    return add


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        ["jax[cuda12]"],
        ["jax[cuda13-local]"],
        ["jax[cuda12_pip]==0.4.35", "-f https://storage.googleapis.com/jax-releases/jax_cuda_releases.html"],
        ["jax[tpu]"],
        ["jax-cuda12-plugin[with-cuda]==0.4.35", "jax-cuda12-pjrt==0.4.35"],
        ["jaxlib==0.4.35+cuda12.cudnn89"],
    ],
    ids=lambda lines: lines[0],
)
def test_each_spelling_of_jax_gives_the_rocm_set(lock, lines):
    result = lock(lines, "--rocm 6.0")
    assert result.versions == lock(["jax"], "--rocm 6.0").versions
    assert (result.json["verdict"], "jax" in result.finding("cuda-replaced")["message"]) == ("ok", True)


@pytest.mark.parametrize(
    "lines",
    [
        ["torch==2.8.0+cu128", "torchvision==0.23.0+cu128"],
        [f"--index-url {CU128}", "torch==2.8.0", "torchvision"],
        [f"--extra-index-url {CU128}", "torch==2.8.0+cu128", "torchvision", "triton==3.4.0"],
        [f"torch @ {CU128}/torch-2.8.0%2Bcu128-cp311-cp311-manylinux_2_28_x86_64.whl", "torchvision"],
    ],
    ids=["labels", "index", "both", "address"],
)
def test_each_spelling_of_torch_gives_the_rocm_build(lock, replica, lines):
    result = lock(lines, "--rocm 6.4")
    assert (result.versions["torch"], result.versions["torchvision"]) == ("2.8.0+rocm6.4", "0.23.0+rocm6.4")
    assert [finding["rule"] for finding in result.json["findings"]].count("cuda-replaced") == 1
    assert result.json["verdict"] == "ok"
    assert not [request for request in replica.requests if "cu128" in str(request)]


def test_a_librarys_own_spelling_counts(lock, publish):
    publish(wheel("trainer", "1", ["jax[cuda12]>=0.4"]))
    result = lock(["trainer"], "--rocm 6.0")
    assert result.finding("cuda-replaced")["message"] == "taking the ROCm build for jax[cuda12]"
    assert "jax-rocm60-plugin" in result.versions


def test_a_library_that_served_only_the_cuda_build_is_left_out(lock, publish):
    publish(wheel("nvidia-ml-py", "12"))
    result = lock(["torch==2.8.0", "nvidia-cublas-cu12==12.1.3.1", "nvidia-ml-py"], "--rocm 6.4")
    assert [name for name in result.versions if name.startswith("nvidia")] == ["nvidia-ml-py"]
    assert "leaving out nvidia-cublas-cu12" in result.finding("cuda-replaced")["message"]


def test_one_that_another_package_needs_stays_with_a_warning(lock, publish):
    publish(wheel("kernels", "1", ["nvidia-cublas-cu12"]))
    result = lock(["torch==2.8.0", "nvidia-cublas-cu12==12.1.3.1", "kernels"], "--rocm 6.4")
    assert result.finding("cuda-libraries")["packages"] == ["kernels", "nvidia-cublas-cu12"]
    assert ("nvidia-cublas-cu12" in result.versions, "cuda-replaced" in result.rules()) == (True, False)


def test_an_add_on_with_a_cuda_rule_of_its_own_is_warned_of_once(lock):
    assert lock(["faiss-gpu==1.15.1"], "--rocm 6.4").rules("warning") == {"faiss-cuda"}


def test_with_no_framework_it_was_asked_for_in_its_own_right(lock):
    assert list(lock(["nvidia-cublas-cu12"], "--rocm 6.4").versions) == ["nvidia-cublas-cu12"]


@pytest.mark.slow
def test_a_hash_keeps_a_cuda_build_from_being_replaced(lock):
    assert lock([f"torch==2.8.0+cu128 --hash=sha256:{'0' * 64}"], "--rocm 6.4").status != 0


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        (["jax[cuda12]==0.5.3", "jaxlib==0.5.3"], "--rocm 6.3 --override jax", {"jax": "0.5.0"}),
        (["jax==0.4.36", "jax-cuda12-plugin==0.4.36"], "--rocm 6.3 --override jax", {"jaxlib": "0.4.35"}),
        (["jax>=0.9", "jax-rocm7-plugin==0.9.1"], "--rocm 6.3 --override jaxlib", {"jax-rocm60-plugin": "0.5.0"}),
        (
            ["torch==2.2.2", "torchvision==0.17.2", "triton==2.2.0"],
            "--rocm 6.2 --override torch",
            {"torch": "2.3.0+rocm6.0", "torchvision": "0.18.0+rocm6.0", "pytorch-triton-rocm": "2.3.0"},
        ),
        (["numpy==9", "scipy"], "--override numpy==1.26.4", {"numpy": "1.26.4"}),
        (["scipy==1.12.0"], "--override numpy>=2", {"numpy": "2.2.6", "scipy": "1.12.0"}),
    ],
)
def test_an_override_frees_pins_and_stays_near_them(lock, lines, options, expected):
    assert expected.items() <= lock(lines, options).versions.items()


def test_a_librarys_pin_is_freed_and_stayed_near(lock, publish):
    publish(wheel("trainer", "1", ["jax==0.4.36"]))
    assert lock(["trainer"], "--rocm 6.3").status == 1
    assert lock(["trainer"], "--rocm 6.3 --override jax").versions["jax"] == "0.4.35"


@pytest.mark.parametrize("override", ["jax", "jax==0.5.0"])
def test_a_library_goes_back_with_its_framework(lock, override):
    result = lock(["jax==0.5.3", "flax"], f"--rocm 6.3 --override {override}")
    assert (result.versions["jax"], result.versions["flax"], result.json["verdict"]) == ("0.5.0", "0.10.4", "ok")


def test_the_minimum_of_a_library_that_can_go_back_does_not_pull_the_framework_up(lock):
    result = lock(["jax==0.4.36", "flax"], "--rocm 6.3 --override jax")
    assert (result.versions["jax"], result.versions["flax"]) == ("0.4.35", "0.10.4")


def test_a_library_that_cannot_go_back_gets_a_warning_and_holds_no_other_up(lock, publish):
    publish(wheel("eager", "1", ["jax>=0.7"]))
    result = lock(["jax==0.5.3", "eager", "flax"], "--rocm 6.3 --override jax")
    assert (result.status, result.versions["flax"]) == (0, "0.10.4")
    told = result.finding("below-minimum")
    assert told["message"] == "eager 1 requires jax>=0.7, but an override gives it jax 0.5.0"
    assert (told["severity"], told["packages"]) == ("warning", ["eager", "jax"])


def test_an_override_between_other_packages_is_not_remarked_on(lock, publish):
    publish(wheel("eager", "1", ["numpy>=2"]))
    assert lock(["eager"], "--override numpy<2").rules() == set()


def test_a_bare_name_frees_constraints_too_and_asks_for_nothing(lock):
    write(Path("c.txt"), "jaxlib==0.5.3\nfilelock==9\n")
    assert lock(["jax"], "--rocm 6.3 -c c.txt --override jax").versions["jaxlib"] == "0.5.0"
    assert list(lock(["filelock"], "-c c.txt --override filelock --override torch").versions) == ["filelock"]


@pytest.mark.slow
def test_a_hash_goes_with_the_release_that_an_override_rules_out(lock):
    hashed = [f"jax==0.5.3 --hash=sha256:{'0' * 64}"]
    assert lock(hashed, "--rocm 6.3").finding("not-on-index")["fix"].endswith("pass --override jax==0.5.0")
    assert lock(hashed, "--rocm 6.3 --override jax==0.5.0").versions["jax"] == "0.5.0"
    assert lock([hashed[0].replace("0.5.3", "0.5.0")], "--rocm 6.3 --override jax==0.5.0").status != 0


def test_the_replacement_is_told_in_one_line(rocmpin, replica):
    told = rocmpin("lock jax[cuda12] --rocm 6.0 --python-version 3.11").err
    assert told == "note: taking the ROCm build for jax[cuda12] [cuda-replaced]\n"


def test_the_replacement_quotes_no_override_and_is_not_claimed_for_the_cpu(lock):
    told = lock(["jax[cuda12]==0.5.3"], "--rocm 6.3 --override jax==0.5.0").finding("cuda-replaced")
    assert told["message"] == "taking the ROCm build for jax[cuda12]"
    assert "cuda-replaced" not in lock(["jax[cuda12]"], "--rocm 6.3 --cpu jax").rules()


def test_an_override_that_is_no_requirement_is_bad_usage(rocmpin):
    assert "--override =1 is not a requirement" in rocmpin("lock a --override =1").err
