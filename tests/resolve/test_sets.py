"""Which set each ROCm gets, and what is refused."""

import shlex

import pytest

from rocmpin.target import PYTHONS
from support.hosts import write
from support.replica import MATRIX
from support.wheels import wheel

JAX_ANSWERS = [
    ("5.6", "3.10 3.11", "0.4.19", "jaxlib 0.4.19+rocm560", "github.com/ROCmSoftwarePlatform"),
    ("5.7", "3.10 3.11", "0.4.23", "jaxlib 0.4.23+rocm570", "github.com/ROCmSoftwarePlatform"),
    ("6.0", "3.10 3.11 3.12", "0.4.35", "jax-rocm60-plugin 0.4.35", None),
    ("6.1", "3.10 3.11 3.12", "0.4.35", "jax-rocm60-plugin 0.4.35", None),
    ("6.2", "3.10 3.11 3.12", "0.4.35", "jax-rocm60-plugin 0.4.35", None),
    ("6.3", "3.10 3.11 3.12", "0.5.0", "jax-rocm60-plugin 0.5.0", None),
    ("6.4", "3.10 3.11", "0.4.35", "jax-rocm60-plugin 0.4.35", None),
    ("6.4", "3.12", "0.4.35", "jax-rocm60-plugin 0.4.35", "repo.radeon.com/rocm/manylinux/rocm-rel-6.4.1"),
    ("7.0", "3.10 3.11", "0.6.0", "jax-rocm7-plugin 0.6.0", "github.com/ROCm/rocm-jax"),
    ("7.0", "3.12", "0.6.0", "jax-rocm7-plugin 0.6.0", None),
    ("7.1", "3.10", "0.6.0", "jax-rocm7-plugin 0.6.0", "github.com/ROCm/rocm-jax"),
    ("7.1", "3.11 3.12", "0.7.1", "jax-rocm7-plugin 0.7.1", None),
    ("7.2", "3.10", "0.6.0", "jax-rocm7-plugin 0.6.0", "github.com/ROCm/rocm-jax"),
    ("7.2", "3.11 3.12", "0.10.0", "jax-rocm7-plugin 0.10.0", None),
    ("7.14", "3.11", "0.10.0", "jax-rocm7-plugin 0.10.0+rocm7.14.0", "repo.amd.com/rocm/whl-multi-arch"),
    ("7.14", "3.12", "0.12.0", "jax-rocm7-plugin 0.12.0", None),
    ("10.0", "3.12", "0.11.2", "jax-rocm10-plugin 0.11.2", None),
    ("10.1", "3.12", "0.12.0", "jax-rocm10-plugin 0.12.0", None),
    ("10.2", "3.12", "0.11.2", "jax-rocm10-plugin 0.11.2+rocm10.2.0", "stable.repo.amd.com"),
]


@pytest.fixture
def lock(rocmpin, replica):
    return lambda line, python="3.11": rocmpin("lock --format json --python-version", python, *shlex.split(line))


@pytest.mark.slow
@pytest.mark.parametrize(("rocm", "pythons", "jax", "anchor", "off_index"), JAX_ANSWERS)
def test_jax_gets_the_best_evidenced_set(lock, replica, rocm, pythons, jax, anchor, off_index):
    for python in pythons.split():
        result = lock(f"jax --rocm {rocm}", python)
        name, version = anchor.split()
        assert (result.versions["jax"], result.versions[name]) == (jax, version)
        elsewhere = [
            package["url"] for package in result.json["packages"] if not package["url"].startswith(replica.url)
        ]
        assert bool(elsewhere) == bool(off_index)
        assert all(url.startswith(f"https://{off_index}") for url in elsewhere)


def test_old_jax_gets_the_bounds_that_its_metadata_lacks(lock):
    result = lock("jax --rocm 5.7")
    assert (result.versions["numpy"], result.versions["scipy"]) == ("1.26.4", "1.12.0")
    assert "pallas-needs-forks" in result.rules("note")


def test_the_main_index_jaxlib_is_warned_of_where_amds_has_no_wheel(lock):
    assert lock("jax --rocm 7.0", "3.12").rules("warning") == {"plugin-not-found-rocm7"}
    assert lock("jax --rocm 7.0", "3.11").rules("warning") == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("jax --rocm 7.2 --gfx MI300X", {"jax-rocm7-plugin": "0.10.0"}),
        ("jax --rocm 7.2 --gfx gfx906", {"jax-rocm7-plugin": "0.10.1"}),
        ("jax[rocm] --rocm 6.0", {"jax-rocm60-pjrt": "0.4.35"}),
        ("jax_rocm60_plugin --rocm rocm-6.0.2", {"jax": "0.4.35", "jaxlib": "0.4.35"}),
        ("flax --rocm 6.0", {"flax": "0.10.4", "jax-rocm60-plugin": "0.4.35"}),
        ("flax --rocm 7.2", {"flax": "0.12.0", "jax": "0.10.0"}),
        ("jax==0.5.0 --rocm 6.2", {"jax-rocm60-pjrt": "0.5.0"}),
        ("jax-rocm7-plugin==0.9.2.post1 --rocm 7.2", {"jax-rocm7-pjrt": "0.9.2", "jaxlib": "0.9.2"}),
        ("jax==0.10.2 jaxlib==0.10.1 --rocm 7.2", {"jax-rocm7-plugin": "0.10.1"}),
        ("jax --rocm 7.0 --skip-source github-rocm-jax", {"jaxlib": "0.6.0"}),
        ("torch --rocm 5.7", {"torch": "2.2.2+rocm5.7", "pytorch-triton-rocm": "2.2.0", "numpy": "1.26.4"}),
        ("torch==2.3.1 --rocm 6.0", {"torch": "2.3.1+rocm6.0", "pytorch-triton-rocm": "2.3.1"}),
        (
            "timm torchaudio --rocm 6.2",
            {"torch": "2.7.1+rocm6.2.4", "torchvision": "0.22.1+rocm6.2.4", "torchaudio": "2.7.1+rocm6.2.4"},
        ),
        ("torchvision==0.19.0 --rocm 6.2", {"torch": "2.4.0+rocm6.1"}),
        ("torch --rocm 6.4 --gfx MI50", {"torch": "2.9.1+rocm6.3"}),
        ("torch --rocm 7.0", {"torch": "2.10.0+rocm7.0", "triton-rocm": "3.6.0"}),
        (
            "torch==2.9.1 torchvision --rocm 7.2.0",
            {"torch": "2.9.1+rocm7.2.0.lw.git7e1940d4", "triton": "3.5.1+rocm7.2.0.gita272dfa8"},
        ),
        ("torch==2.15.0 --rocm 10.0", {"torch": "2.15.0+rocm10.0", "rocm": "10.0.0"}),
        (
            "torch --rocm 6.2 --index-url https://download.pytorch.org/whl/rocm6.1",
            {"torch": "2.6.0+rocm6.1", "filelock": "3.16.1"},
        ),
        ("pytorch-triton-rocm --rocm 5.7", {"pytorch-triton-rocm": "2.2.0"}),
        ("jax torch --rocm 6.0", {"jax": "0.4.35", "torch": "2.4.1+rocm6.0"}),
        ("jax torch --rocm 7.14 --gfx gfx942", {"jax-rocm7-pjrt": "0.10.0+rocm7.14.0", "rocm-sdk-core": "7.14.0"}),
        ("jax jax-triton --rocm 6.0", {"jax-triton": "0.2.0", "triton": "3.1.0"}),
        ("jax jax-triton --rocm 7.2", {"jax-triton": "0.3.1", "triton": "3.6.0"}),
        ("jax jax-triton torch --rocm 6.2", {"torch": "2.5.1+rocm6.2", "pytorch-triton-rocm": "3.1.0"}),
        ("jax jax-triton torch==2.7.1 --rocm 6.2", {"pytorch-triton-rocm": "3.3.1"}),
    ],
)
def test_requests_get_sets(lock, line, expected):
    result = lock(line)
    assert result.status == 0, result.out
    assert expected.items() <= result.versions.items()
    assert len({"triton", "triton-rocm", "pytorch-triton-rocm"} & result.versions.keys()) <= 1
    assert "nvidia-cublas-cu12" not in result.versions


def test_a_set_reached_through_a_library_is_still_the_best_one(lock):
    assert lock("flax --rocm 7.1").versions["jax"] == "0.7.1"
    assert lock("flax==0.10.4 --rocm 6.2").versions["jax"] == "0.4.35"


def test_cpu_jax_takes_the_newest_with_no_plugin(lock):
    assert lock("jax --rocm 6.0 --cpu jax").versions.keys() == {"jax", "jaxlib", "numpy", "scipy"}


@pytest.mark.parametrize(
    ("line", "devices"),
    [
        ("torch --rocm 7.14 --gfx MI300X", {"rocm-sdk-device-gfx942"}),
        ("torch --rocm 7.14", {f"rocm-sdk-device-gfx{gpu}" for gpu in ("90a", "942", "1100", "1102", "1200", "1201")}),
        ("torch --rocm 10.1 --gfx gfx90a", {"rocm-sdk-device-gfx90a", "amd-torch-device-gfx90a"}),
        ("torch --rocm 7.10 --gfx gfx1151", {"rocm-sdk-libraries-gfx1151"}),
    ],
)
def test_sdk_builds_get_the_packages_of_the_gpu(lock, line, devices):
    result = lock(line)
    assert {name for name in result.versions if "gfx" in name} == devices
    assert "Building" not in result.err, "the sdist's metadata is stated, not built"


REFUSALS = [
    ("jax==0.5.0 --rocm 6.0", "3.11", "soname-missing", "jax==0.4.35 --rocm 6.0"),
    ("jax==0.5.0 --rocm 6.1", "3.11", "rccl-too-old", "jax==0.5.0 --rocm 6.2"),
    ("jax-rocm7-plugin --rocm 6.2", "3.11", "hip-major", "jax==0.4.35"),
    ("jax==0.7.1 --rocm 7.0", "3.12", "soname-missing", "jax==0.6.2"),
    ("jax==0.10.0 --rocm 7.0", "3.11", "rocm-too-old", "--rocm 7.2"),
    ("jax==0.4.37 jaxlib==0.4.37 --rocm 6.2", "3.11", "not-on-index", "jaxlib==0.4.35"),
    ("jax-rocm7-plugin==0.9.0 --rocm 7.2", "3.11", "uninstallable", "jax-rocm7-plugin==0.9.1"),
    ("jax --rocm 7.14", "3.10", "python-unsupported", "--python-version 3.11"),
    ("jax --rocm 6.0 --gfx gfx1201", "3.11", "gfx-missing", "--rocm 6.2"),
    ("jax==0.4.35 jax-rocm60-plugin==0.4.35 --rocm 6.0 --gfx gfx1201", "3.12", "gfx-missing", "--rocm"),
    ("jax --rocm 5.7 --gfx gfx1100", "3.11", "jax-gfx11", "--rocm 6.0"),
    ("jax --rocm 8.1", "3.12", "rocm-unknown", "--rocm 10.0"),
    ("flax==0.12.0 --rocm 6.0", "3.11", "hip-major", "flax==0.10.4"),
    ("jax numpy==2.2.6 --rocm 5.7", "3.11", "jax-numpy2", "numpy==1.26.4"),
    ("torch==2.3.1 --rocm 5.7", "3.11", "triton-hip-major", "--without pytorch-triton-rocm"),
    ("pytorch-triton-rocm==2.3.1 --rocm 5.7", "3.11", "triton-hip-major", "pytorch-triton-rocm==2.2.0"),
    ("torch==2.3.1 --rocm 7.2", "3.11", "driver-window", "torch==2.9.1"),
    ("torch==2.4.1 torchvision==0.20.1 --rocm 6.1", "3.11", "companion-skew", "torch=="),
    ("torch --rocm 6.0 --glibc 2.41 --gfx gfx803", "3.11", "gfx-missing", ""),
]


@pytest.mark.slow
@pytest.mark.parametrize(("line", "python", "rule", "way_out"), REFUSALS)
def test_a_refusal_has_its_cause_its_evidence_and_ways_out_that_work(lock, rocmpin, line, python, rule, way_out):
    result = lock(line, python)
    assert (result.status, result.json["verdict"], result.json["packages"]) == (1, "error", [])
    assert result.finding(rule)["evidence"]
    assert way_out in " ".join(result.json["alternatives"])
    for command in result.json["alternatives"]:
        assert rocmpin("", *shlex.split(command)[1:]).status == 0, command


def test_the_refusal_reads_as_cause_evidence_and_commands(rocmpin, replica):
    result = rocmpin("lock torch==2.3.1 --rocm 5.7 --python-version 3.11")
    assert (result.status, result.out) == (1, "")
    assert result.err == (
        "error: torch 2.3.1 cannot be used with ROCm 5.7, Python 3.11 [triton-hip-major]\n"
        "  torch 2.3.1+rocm5.7 requires pytorch-triton-rocm 2.3.1, which carries the ROCm 6 runtime"
        " (libamdhip64.so.6); ROCm 5.7 has HIP 5\n"
        "  see: https://github.com/ROCm/triton/issues/626\n"
        "these work:\n"
        "  rocmpin lock torch==2.2.2 --rocm 5.7 --python-version 3.11\n"
        "  rocmpin lock torch==2.3.1 --rocm 5.7 --python-version 3.11 --without pytorch-triton-rocm\n"
        "  rocmpin lock torch==2.3.1 --rocm 6.0 --python-version 3.11\n"
    )


def test_an_unknown_rocm_matters_only_to_governed_packages(lock):
    assert lock("scipy --rocm 8.1").json["verdict"] == "ok"
    assert "--matrix" in lock("jax --rocm 8.1").finding("rocm-unknown")["fix"]


def test_a_pinned_build_that_is_untested_is_taken_and_reported(lock):
    result = lock("jax==0.10.2 --rocm 7.14")
    assert (result.status, result.json["verdict"], result.versions["jax-rocm7-pjrt"]) == (0, "unknown", "0.10.2")
    assert lock("jax==0.10.2 --rocm 7.14 --strict").status == 1


def test_glibc_2_41_moves_torch_past_the_executable_stack(lock):
    assert lock("torch --rocm 6.0 --glibc 2.41").versions["torch"] == "2.6.0+rocm6.1"


def test_an_override_is_a_warning(lock):
    assert "10.3.0" in lock("torch --rocm 6.2 --gfx 'RX 6700 XT'").finding("gfx-override")["fix"]
    assert "gfx-override" in lock("jax --rocm 6.2 --gfx 'RX 6700 XT'").rules("warning")


def test_an_outage_is_not_read_as_absence(rocmpin, replica):
    replica.down.add("download.pytorch.org")
    result = rocmpin("lock torch --rocm 6.0 --python-version 3.11")
    assert (result.status, result.out) == (3, "")
    assert "https://download.pytorch.org/whl/rocm6.0/torch/: HTTP 503" in result.err
    assert not replica.hits("/simple/torch/")


def test_jax_needs_a_rocm(rocmpin, replica, sysroot):
    assert "--rocm" in rocmpin("lock jax").err
    write(sysroot / "opt/rocm/.info/version", "6.0.2-115\n")
    assert rocmpin("lock jax --python-version 3.11 --format json").json["target"]["rocm"] == "6.0.2"


@pytest.mark.slow
@pytest.mark.parametrize("rocm", [str(series) for series in MATRIX.series])
@pytest.mark.parametrize("family", ["jax", "torch"])
def test_every_target_gets_a_set_that_passes_its_audit_or_a_way_out(rocmpin, replica, family, rocm):
    for python in PYTHONS:
        result = rocmpin(f"lock {family} --rocm {rocm} --python-version {python} --format json")
        if result.status:
            assert result.json["alternatives"], (python, result.out)
            assert all(finding["evidence"] and finding["fix"] for finding in result.json["findings"])
        else:
            audit = rocmpin("audit - --format json", stdin=result.out)
            assert audit.rules("error", "unknown") == set(), (python, audit.out)
            assert audit.versions == result.versions


@pytest.mark.parametrize("bound", [">=9", ">=0.22"])
def test_a_companion_that_is_left_out_has_no_say_in_the_set(rocmpin, replica, bound):
    asked = f"torch==2.5.1 torchvision{bound} --without torchvision"
    versions = rocmpin(f"lock {asked} --rocm 6.2 --python-version 3.11 --format json").versions
    assert (versions["torch"], "torchvision" in versions) == ("2.5.1+rocm6.2", False)


def test_on_the_cpu_an_old_jax_gets_the_jaxlib_that_it_does_not_require(rocmpin, index):
    index.add(wheel("jax", "0.4.20"), wheel("jax", "0.3.0"), *(wheel("jaxlib", f"0.4.{patch}") for patch in (20, 21)))
    lock = "lock --rocm 6.4 --cpu jax --python-version 3.11 --format json"
    assert rocmpin(f"{lock} jax").versions == {"jax": "0.4.20", "jaxlib": "0.4.20"}
    assert rocmpin(f"{lock} jax==0.3.0").status == 1
