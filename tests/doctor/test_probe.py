"""The probe, with stand-ins for the frameworks that do their sums in plain Python. tests/rocm has the real JAX."""

import shlex
from pathlib import Path

import pytest

from rocmpin.cli.console import Console
from rocmpin.curate.draft import _with_override_confirmed
from rocmpin.matrix import load_matrix
from rocmpin.target import Span
from support.hosts import add_gpu, needs_rocm7_wheels, rocm_tree, write
from support.projects import project
from support.wheels import wheel

pytestmark = needs_rocm7_wheels
FRAMEWORK = """
import math, os, types

class Array(list):
    def sin(self): return Array([math.sin(cell) for cell in row] for row in self)
    def __matmul__(self, other):
        return Array([sum(a * b for a, b in zip(row, column)) for column in zip(*other)] for row in self)
    def sum(self): return Number(float(os.environ.get("SKEW", 1)) * sum(map(sum, self)))

class Number(float):
    item = float.__float__

GPU = os.environ.get("JAX_PLATFORMS") != "cpu" and os.environ.get("FOUND", "gfx1100")
"""
JAX = f"""{FRAMEWORK}
numpy, jit = types.SimpleNamespace(array=Array, sin=Array.sin), lambda function: function
def devices():
    gpu = types.SimpleNamespace(platform="gpu", device_kind="Radeon", compute_capability=GPU)
    return [gpu if GPU else types.SimpleNamespace(platform="cpu", device_kind="cpu")]
"""
TORCH = f"""{FRAMEWORK}
tensor = lambda rows, device: Array(rows)
cuda = types.SimpleNamespace(
    device_count=lambda: 1,
    get_device_name=lambda number: "Radeon",
    get_device_properties=lambda number: types.SimpleNamespace(gcnArchName="gfx1100:xnack-"),
)
"""


@pytest.fixture
def jax(env, sysroot, index):
    """JAX 0.10.0 in the environment, on a host with its ROCm."""
    rocm_tree(sysroot / "opt/rocm", "7.2.0", ["libamdhip64.so.7"])
    halves = [wheel(f"jax-rocm7-{half}", "0.10.0") for half in ("plugin", "pjrt")]
    env.unpack(wheel("jax", "0.10.0", files={"jax/__init__.py": JAX}), wheel("jaxlib", "0.10.0"), *halves)
    index.add(wheel("tool", "1"))


@pytest.fixture
def gpu(sysroot):
    add_gpu(sysroot, 1, 110000)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(Console, "can_ask", True)
    monkeypatch.delenv("CI", raising=False)


def library(name, code="", requires=("jax",), module=None):
    return wheel(name, "1", requires, files={f"{module or name}/__init__.py": code})


def test_it_says_where_each_framework_ran(rocmpin, jax, gpu, env):
    env.unpack(wheel("torch", "2.11.0+rocm7.2", files={"torch/__init__.py": TORCH}))
    probes = rocmpin("doctor --probe --format json").json["probes"]
    assert probes["jax"] == probes["torch"] == {"devices": ["gpu: Radeon"], "triton": False, "ran_on": "gfx1100"}


@pytest.mark.parametrize(
    ("variable", "value", "fault"),
    [("SKEW", "0", "gave 0, and not 14.07"), ("SKEW", "nan", "gave nan"), ("FOUND", "", "sees no GPU")],
)
def test_a_wrong_result_or_a_fall_back_to_the_cpu_fails(rocmpin, jax, gpu, monkeypatch, variable, value, fault):
    monkeypatch.setenv(variable, value)
    outcome = rocmpin("doctor --probe --format json")
    assert (outcome.status, fault in outcome.finding("probe-failed")["message"]) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("import time; time.sleep(600)", "within 2 seconds"),
        ("import os; os.abort()", "ended by a signal (Aborted)"),
        ("raise RuntimeError('no supported devices found for platform ROCM')", "`rocmpin explain gfx-refused`"),
    ],
)
def test_a_hang_a_crash_and_a_known_error_are_told(rocmpin, jax, gpu, env, code, fault):
    write(env.site / "jax/__init__.py", code)
    assert fault in rocmpin("doctor --probe 2 --format json").finding("probe-failed")["message"]


@pytest.mark.slow
def test_what_may_not_go_with_the_framework_is_imported(rocmpin, jax, gpu, env):
    env.unpack(
        library("optax"),
        library("orbax-checkpoint", "raise ImportError('too new')", module="orbax/checkpoint"),
        library("pinned", requires=["optax==0.5"]),
        library("cupy-rocm-7-0", requires=[], module="cupy"),
        library("bystander", "raise SystemExit('never asked')", requires=[]),
        wheel("scripts", "1", ["jax"], files={"train.py": "raise SystemExit('a job starts')"}),
    )
    env.unpack(library("dm-haiku", requires=["jax; extra == 'jax'"], module="haiku"))
    write(project("mine", "mine") / "src/Thesis/__init__.py")
    write(project("train", "train") / "src/train.py", "raise SystemExit('a job starts')")
    assert rocmpin("install -e ./mine ./train").status == 0
    outcome = rocmpin("doctor --probe --format json")
    imported = dict.fromkeys(["optax", "pinned", "cupy-rocm-7-0", "dm-haiku", "mine"])
    assert outcome.json["imports"] == imported | {"orbax-checkpoint": "ImportError: too new"}
    assert outcome.finding("probe-failed")["packages"] == ["orbax-checkpoint"]


@pytest.mark.parametrize("end", ["abort()", "_exit(0)"])
def test_an_import_that_ends_python_is_blamed(rocmpin, jax, gpu, env, end):
    env.unpack(library("chex"), library("flax", f"import os; os.{end}"))
    assert rocmpin("doctor --probe --format json").finding("probe-failed")["packages"] == ["flax"]


@pytest.mark.parametrize(("has_gpu", "place"), [(True, "gfx1100"), (False, "the CPU")])
def test_at_a_terminal_install_ends_with_the_probe(rocmpin, jax, terminal, sysroot, has_gpu, place):
    if has_gpu:
        add_gpu(sysroot, 1, 110000)
    outcome = rocmpin("install tool")
    assert (outcome.status, outcome.out.splitlines()[-1]) == (0, f"JAX 0.10.0 ran on {place}")


def test_after_a_failed_probe_the_environment_stays_and_a_second_run_fails_too(rocmpin, jax, gpu, env, monkeypatch):
    monkeypatch.setenv("SKEW", "2")
    outcome = rocmpin("install tool --probe")
    assert (outcome.status, "[probe-failed]" in outcome.err, env.versions["tool"]) == (1, True, "1")
    assert (rocmpin("install tool --probe").status, rocmpin("install tool").status) == (1, 0)


@pytest.mark.parametrize(("options", "in_ci"), [("--no-probe", False), ("--dry-run", False), ("", True)])
def test_nothing_runs_unasked(rocmpin, jax, terminal, env, monkeypatch, options, in_ci):
    write(env.site / "jax/__init__.py", "raise SystemExit(1)")
    if in_ci:
        monkeypatch.setenv("CI", "true")
    assert rocmpin(f"install tool {options}").status == 0


def test_a_package_that_the_install_did_not_touch_does_not_fail_it(rocmpin, jax, env):
    env.unpack(library("broken", "import absent"))
    assert rocmpin("install tool --probe --format json").finding("probe-failed")["severity"] == "warning"
    assert rocmpin("install broken --probe").status == 1


def test_a_fall_back_to_the_cpu_is_put_down_to_its_cause(rocmpin, jax, gpu, env, monkeypatch):
    log = (
        "An AMD GPU may be present on this machine, but a ROCm-enabled jaxlib is not installed. Falling back to cpu.\n"
        "No GPU/TPU found, falling back to CPU.\nlibrocsolver.so.0: cannot open shared object file"
    )
    write(env.site / "jax/__init__.py", f"import sys; print({log!r}, file=sys.stderr)\n{JAX}")
    monkeypatch.setenv("FOUND", "")
    message = rocmpin("doctor --probe --format json").finding("probe-failed")["message"]
    assert ("cpu-jax" in message, "the likely cause" in message) == (False, True)
    assert 'jax = "failed"' in rocmpin("doctor --report").out


def test_a_record_has_nothing_of_the_users(rocmpin, jax, gpu, env, tmp_path):
    env.unpack(wheel("torch", "2.11.0+alice"), library("alices-project"))
    write(env.site / "jax/__init__.py", "raise OSError(__file__)")
    record = rocmpin("doctor --report").out
    assert ('jax = "failed"' in record, "alice" in record, "/" in record) == (True, False, False)


def drafted(rocmpin):
    """The matrix, with the rows that are drafted from this machine's record."""
    write(Path("record.toml"), rocmpin("doctor --report").out)
    draft = rocmpin("matrix draft record.toml")
    assert draft.status == 0, draft.err
    return load_matrix([str(write(Path("rows.toml"), draft.out))])


def test_a_record_of_a_run_confirms_the_set_and_the_override(rocmpin, jax, sysroot, monkeypatch):
    add_gpu(sysroot, 1, 110002)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    matrix = drafted(rocmpin)
    row = next(row for row in matrix.sets if row.id == "jax-ran-on-gfx1102")
    assert (str(row.members["jax-rocm7-pjrt"]), row.evidence.kind) == ("0.10.0", "reported")
    assert matrix.gpus["gfx1102"].override_for == ("torch", "jax")


def test_a_record_of_a_failure_becomes_a_warning(rocmpin, jax, gpu, monkeypatch):
    monkeypatch.setenv("SKEW", "0")
    drafted(rocmpin)
    assert "jax-fails-on-gfx1100" in rocmpin("doctor --matrix rows.toml --format json").rules("warning")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("format = 2\ndate = 2026-12-31", "is not a record of format 1"),
        ("format = 1\ndate = 2026-12-31\ngfx = 7", "gfx: "),
        ('format = 1\ndate = 2026-12-31\nprobe.jax = "cpu"', "shows no build"),
        ("It ran!", "record.toml"),
    ],
)
def test_a_bad_record_is_named(rocmpin, text, fault):
    write(Path("record.toml"), text)
    outcome = rocmpin("matrix draft record.toml")
    assert (outcome.status, fault in outcome.err) == (2, True)


def test_a_drafted_gpu_keeps_the_range_of_its_override():
    gpu = load_matrix().gpus["gfx1102"]._replace(override_rocm=Span("5.2..5.4, 6.0"))
    keys = _with_override_confirmed(gpu, load_matrix().families["jax"])
    assert Span(keys["override_rocm"]).ranges == gpu.override_rocm.ranges


@pytest.mark.slow
def test_a_library_that_misses_a_name_of_jaxs_is_offered_a_jax_that_has_it(rocmpin, jax, env, replica):
    env.unpack(library("evolve", "from jax import device_put_replicated"))
    rocmpin("install evolve")
    write(env.site / "jax/__init__.py", JAX)  # the replica's has taken its place
    finding = rocmpin("install evolve --probe --format json").finding("probe-failed")
    assert finding["message"].endswith("jax<0.10.0 has jax.device_put_replicated")
    planned = rocmpin("", *shlex.split(finding["fix"])[1:], "--dry-run", "--format", "json")
    assert planned.versions["jax"].startswith("0.9.")
