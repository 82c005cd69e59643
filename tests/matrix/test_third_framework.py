"""An overlay alone adds a framework and an extension of torch, and every command treats them as its own."""

import sys
from pathlib import Path

import pytest

from support.elf import shared_object
from support.hosts import PYTHON, add_gpu, rocm_tree, write
from support.server import Index
from support.third_framework import OVERLAY
from support.wheels import wheel


def flow(version, hip):
    files = {"flow/__init__.py": "", "flow/_gpu.so": shared_object(None, [f"libamdhip64.so.{hip}"], calls=["hipInit"])}
    return wheel("flow", version, ["filelock"], files=files)


@pytest.fixture(autouse=True)
def site(replica, monkeypatch):
    server = Index()
    server.add(flow("2.0+rocm6.2", 6), flow("3.0+rocm7.0", 7), wheel("flow-text", "2.0"), wheel("flow-text", "3.0"))
    server.add(wheel("kernels", "1.0+rocm6.2"), wheel("kernels", "1.1+rocm6.4"))
    overlay = write(Path("site.toml").absolute(), OVERLAY.replace("SITE", server.simple))
    monkeypatch.setenv("ROCMPIN_MATRIX", str(overlay))
    yield server
    server.close()


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("flow --rocm 6.3", {"flow": "2.0+rocm6.2"}),
        ("flow-text --rocm 7.1", {"flow": "3.0+rocm7.0", "flow-text": "3.0"}),
        ("flow jax --rocm 6.3", {"flow": "2.0+rocm6.2", "jax": "0.5.0"}),
        ("kernels --rocm 6.4", {"kernels": "1.1+rocm6.4", "torch": "2.8.0+rocm6.4"}),
        ("kernels torch==2.5.1 --rocm 6.2", {"kernels": "1.0+rocm6.2", "torch": "2.5.1+rocm6.2"}),
        ("kernels<1.1 torchvision --rocm 6.2", {"kernels": "1.0+rocm6.2", "torchvision": "0.20.1+rocm6.2"}),
    ],
)
def test_lock_chooses_what_fits(rocmpin, asked, expected):
    result = rocmpin(f"lock {asked} --python-version 3.11 --format json")
    assert result.json["verdict"] == "ok"
    assert expected.items() <= result.versions.items()


def test_neither_comes_unasked(rocmpin):
    locked = rocmpin("lock torch flow --rocm 6.4 --python-version 3.11 --format json").versions
    assert {"kernels", "flow-text"}.isdisjoint(locked)


@pytest.mark.parametrize(
    ("asked", "rule", "alternative"),
    [
        ("flow==3.0 --rocm 6.3", "hip-major", "lock flow==2.0 --rocm 6.3"),
        ("flow --rocm 6.3 --gfx gfx942", "gfx-missing", "lock flow --rocm 7.0"),
        ("kernels==1.0 torch==2.8.0 --rocm 6.4", "companion-skew", "lock kernels==1.1 torch==2.8.0 --rocm 6.4"),
    ],
)
def test_lock_refuses_with_a_command_that_works(rocmpin, asked, rule, alternative):
    result = rocmpin(f"lock {asked} --python-version 3.11 --format json")
    assert (result.status, rule in result.rules("error")) == (1, True)
    assert alternative in result.json["alternatives"][0]


@pytest.mark.slow
def test_an_extension_is_held_to_the_gpu(rocmpin):
    result = rocmpin("lock kernels --rocm 6.4 --gfx gfx942 --python-version 3.11 --format json")
    assert result.finding("gfx-missing")["packages"] == ["kernels"]


@pytest.mark.parametrize(
    ("lines", "errors"),
    [
        ("flow==2.0+rocm6.2 flow-text==2.0", set()),
        ("flow==3.0+rocm7.0", {"hip-major"}),
        ("flow==2.0", {"cuda-build"}),
        ("flow==2.0+rocm6.2 flow-text==3.0", {"companion-skew"}),
        ("torch==2.8.0+rocm6.4 kernels==1.1+rocm6.4", set()),
        ("torch==2.8.0+rocm6.4 kernels==1.0+rocm6.2", {"companion-skew"}),
        ("torch==2.8.0+rocm6.4 kernels==1.1", {"cuda-build"}),
        ("torch==2.8.0+rocm6.4 flow==3.0+rocm7.0", {"hip-major", "mixed-hip"}),
    ],
)
def test_audit(rocmpin, lines, errors):
    result = rocmpin("audit - --rocm 6.4 --python-version 3.11 --format json", stdin=lines.replace(" ", "\n"))
    assert result.rules("error") == errors


@pytest.mark.slow
def test_doctor_judges_the_framework_on_this_host(rocmpin, env, sysroot):
    rocm_tree(sysroot / "opt/rocm", "6.3.1", ["libamdhip64.so.6"])
    assert rocmpin("install flow flow-text").status == 0
    assert rocmpin("doctor --format json").versions == {"flow": "2.0+rocm6.2", "flow-text": "2.0"}
    assert "/opt/rocm/lib" in rocmpin("env").out
    rocm_tree(sysroot / "opt/rocm", "7.0.0")
    assert "flow" in rocmpin("doctor --format json").finding("hip-major")["packages"]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 14), reason=f"torch 2.8 has no wheel for Python {PYTHON}")
def test_doctor_and_install_keep_the_extension_with_its_torch(rocmpin, env):
    env.unpack(wheel("torch", "2.8.0+rocm6.4"), wheel("kernels", "1.0+rocm6.2"))
    assert set(rocmpin("doctor --rocm 6.4 --format json").finding("companion-skew")["packages"]) == {"kernels", "torch"}
    assert rocmpin("install torch==2.8.0 --rocm 6.4 --format json").versions["kernels"] == "1.1+rocm6.4"
    assert "companion-skew" not in rocmpin("doctor --rocm 6.4 --format json").rules()


def test_the_probe_imports_it_and_makes_no_claim_on_its_devices(rocmpin, env, sysroot, caplog):
    caplog.set_level("DEBUG", "rocmpin.host.probe")
    add_gpu(sysroot, 1, 90010)
    env.unpack(flow("2.0+rocm6.2", 6))
    result = rocmpin("doctor --rocm 6.2 --probe --format json")
    assert (result.json["probes"], "probe-failed" in result.rules()) == ({"flow": {}}, False)
    assert "to import flow" in caplog.text
    write(env.site / "flow/__init__.py", "raise ImportError('no HIP')")
    finding = rocmpin("doctor --rocm 6.2 --probe --format json").finding("probe-failed")
    assert (finding["severity"], finding["message"].endswith("probe: ImportError: no HIP")) == ("error", True)


def test_the_overview_has_a_grid_for_it(rocmpin):
    grid = rocmpin("matrix show --python-version 3.11").out.partition("flow: what")[2].partition("\n\n")[0]
    assert {("6.1", "."), ("6.2", "2.0"), ("6.3", "2.0~")} <= {tuple(line.split()) for line in grid.splitlines()}
    assert grid.rstrip().endswith("~ built for a nearby ROCm release; . none known")


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ('name = "extra"\npart = "core"', "a core needs a [[package]] row"),
        ('name = "flax"\npart = "companion"', "also the name of a package"),
        ('name = "half"\npart = "companion"\npairs = { with = "flow", by = "same-build" }', "two halves of a plugin"),
        ('name = "far"\npart = "companion"\npairs = { with = "torch", by = "listed" }', "of the same family"),
    ],
)
def test_a_role_that_cannot_work_is_a_fault(rocmpin, keys, fault):
    row = f'[[role]]\nfamily = "flow"\n{keys}\nevidence = "reported"\ncite = "us"\nchecked = 2026-12-25\n'
    assert fault in rocmpin("matrix check", write(Path("more.toml"), f"schema = 2\n{row}")).out
