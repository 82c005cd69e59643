"""Which builds a fix takes, and that it works: by rocmpin's own audit, and by pip's resolver."""

import random
from pathlib import Path

import pytest

from support.audits import PT
from support.fixing import Case, all_cases, audited, closed_mirror, pip_dry_run, with_advice_followed
from support.hosts import PYTHON, write

VLLM = "https://wheels.vllm.ai/rocm"


@pytest.mark.parametrize(
    ("before", "rocm", "gfx", "after"),
    [
        ("torch==2.7.1", "6.4", "", "torch==2.7.1+rocm6.3"),
        ("torch==2.3.1", "6.4", "", "torch==2.3.1+rocm6.0"),
        ("torch==2.7.1", "7.1", "", "torch==2.9.1+rocm7.1.1.lw.git351ff442"),
        ("torch[opt-einsum]>=2.4,<2.8", "6.3", "", "torch[opt-einsum]==2.7.1+rocm6.3"),
        ("torch>=2.4,<2.8", "7.1", "", "torch==2.9.1+rocm7.1.1.lw.git351ff442"),
        ("torch==2.13.0", "10.0", "gfx942", "torch[device-gfx942]==2.13.0+rocm10.0.0"),
        ("torch==2.13.0", "10.0", "", "torch[device-all]==2.13.0+rocm10.0.0"),
        ("torch==2.5.1 torchvision==0.22.1", "6.2", "", "torch==2.5.1+rocm6.2 torchvision==0.20.1+rocm6.2"),
        ("vllm==0.27.1 torch==2.10.0", "7.2", "gfx942", "vllm==0.27.1+rocm723 torch==2.11.0+gitd0c8b1f"),
        ("vllm==0.33.0 torchvision==0.20.1", "7.2", "gfx942", "vllm==0.33.0+rocm72 torchvision"),
        ("torch==2.3.1 xformers==0.0.27", "7.1", "gfx942", "torch==2.10.0+rocm7.1 xformers==0.0.36"),
    ],
)
def test_the_release_is_kept_or_else_the_nearest_is_taken(rocmpin, before, rocm, gfx, after):
    result, lines = audited(rocmpin, Case((), rocm, "3.12", gfx), before.split(), "--fix")
    assert (result.status, [line for line in lines if not line.startswith("-")]) == (0, after.split())


def test_a_bound_keeps_what_it_can_of_the_users_range(rocmpin):
    before = [f"--extra-index-url {PT}/rocm5.7", "torch==2.2.2+rocm5.7", "numpy>=1.24,<3"]
    assert audited(rocmpin, Case((), "5.7", "3.11", ""), before, "--fix")[1] == [*before[:2], "numpy>=1.24,<2"]


def test_an_index_that_nothing_comes_from_any_more_gives_way(rocmpin):
    before = [f"--extra-index-url {PT}/rocm6.3  # ours", "torch==2.10.0"]
    _, lines = audited(rocmpin, Case((), "7.1", "3.12", ""), before, "--fix")
    assert lines == [f"--extra-index-url {PT}/rocm7.1  # ours", "torch==2.10.0+rocm7.1"]


def test_the_advice_beside_vllm_names_its_own_torch(rocmpin):
    result, _ = audited(rocmpin, Case((), "7.2", "3.12", ""), ["vllm==0.27.1", "torch==2.11.0"])
    advice = f"use vllm==0.27.1+rocm723 torch==2.11.0+gitd0c8b1f (from {VLLM}/0.27.1/rocm723/)"
    assert {finding["fix"] for finding in result.json["findings"] if finding["severity"] == "error"} == {advice}


def test_the_advice_replaces_the_url_of_a_wheel_for_another_python(rocmpin):
    wheel = f"{PT}/rocm6.2/torch-2.5.1%2Brocm6.2-cp310-cp310-linux_x86_64.whl"
    result, _ = audited(rocmpin, Case((), "6.2", "3.12", ""), [f"--extra-index-url {PT}/rocm6.2", wheel])
    assert result.finding("python-unsupported")["fix"].startswith("use torch==2.5.1+rocm6.2 ")


def mended(rocmpin, cases):
    """Each case with its lines after `--fix`, and again with those after following the advice, if they changed."""
    for case in cases:
        result, _ = audited(rocmpin, case, case.lines)
        _, fixed = audited(rocmpin, case, case.lines, "--fix")
        for lines in (fixed, with_advice_followed(case.lines, result.json["findings"])):
            if tuple(lines) != case.lines:
                yield case, lines


def sample(count):
    return random.Random(0).sample(all_cases(), count)


@pytest.mark.slow
def test_every_fix_and_all_advice_pass_the_audit(rocmpin):
    outcomes = [(case, lines, audited(rocmpin, case, lines)[0].status) for case, lines in mended(rocmpin, sample(80))]
    assert len(outcomes) > 40
    assert [(case, lines) for case, lines, status in outcomes if status] == []


@pytest.mark.slow
def test_pip_resolves_them(rocmpin, replica):
    # The replica's main index has only a few of the CUDA releases of xformers.
    cases = [case._replace(python=PYTHON) for case in sample(14) if "xformers" not in case.lines[-1]]
    with closed_mirror(replica) as mirror:
        runs = [(lines, pip_dry_run(mirror, lines)) for _, lines in mended(rocmpin, cases)]
    assert len(runs) > 3
    assert [(lines, run.stderr) for lines, run in runs if run.returncode] == []


def test_a_bound_that_the_faulty_release_meets_is_not_given_as_its_fix(rocmpin):
    text = f"pip install torch --index-url {PT}/rocm6.1\npip install 'bitsandbytes>=0.39'\n"
    result = rocmpin("audit --rocm 5.7 --python-version 3.11 --format json", write(Path("setup.sh"), text))
    assert "torch" in result.finding("bitsandbytes-fallback-crashes")["fix"]
