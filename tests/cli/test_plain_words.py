"""Messages are in plain, whole sentences. tests/rules/test_examples.py holds each rule's example to the same list."""

import ast
from pathlib import Path

import pytest

from rocmpin import reasons
from rocmpin.text import join_words, with_verb
from support.elf import shared_object
from support.plainness import faults_in
from support.replica import MATRIX
from support.wheels import wheel

REQUESTS = (
    "jax",
    "jax==0.10.2 jax==0.10.2",
    "jax==0.10.2 jaxlib==0.9.1",
    "jax-triton",
    "torch==2.3.1 torchvision",
    "torch==9",
    "torch==2.5.1 triton==3.3.0",
    "numpy==1.24.4 numpy>2",
    "bitsandbytes==0.44.1",
    "rocm[libraries]",
)
TARGETS = ("--rocm 5.7", "--rocm 6.2 --gfx gfx1031")


@pytest.mark.parametrize(
    "text",
    [
        "the matrix has no row for torch",
        "take the set that fits",
        "a neighbour's code runs",
        "pin numpy<2; or use another release",
        "the newest for this target are none",
        "jax 0.10.2 and jax 0.10.2 cannot be used",
        "error: 1 error",
        "jaxlib needs numpy<2, not numpy: it was built so",
        "equinox needs jax!=0.7.1, not jax 0.7.1",
        "error: torch 2.9.0 and torchvision 0.24.0 is built for CUDA",
        "Installed 1 packages",
    ],
)
def test_the_list_catches(text):
    assert faults_in(text)


def test_the_matrix_speaks_plainly():
    rules = [text for rule in MATRIX.rules.values() for text in (rule.summary, rule.fix)]
    assert faults_in(*rules, *(role.advice or "" for role in MATRIX.roles.values())) == []


def test_the_reasons_speak_plainly():
    """Their source is read, since some are too rare for any example to reach."""
    texts = []
    for path in Path(reasons.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts += [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    assert faults_in(*(text for text in texts if isinstance(text, str))) == []


def test_the_snapshots_speak_plainly():
    snapshots = (Path(__file__).parents[1] / "snapshots").glob("*.txt")
    assert faults_in(*(path.read_text() for path in snapshots)) == []


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("asked", REQUESTS)
def test_locks_and_refusals_speak_plainly(rocmpin, replica, asked, target):
    result = rocmpin(f"lock {asked} {target} --python-version 3.11 -o lock.txt")
    assert result.status in (0, 1)
    assert faults_in(result.err) == []
    assert result.status == 0 or result.err.count("see: ") <= 1


def test_a_verb_agrees_with_its_subject():
    assert with_verb(join_words(["a", "a"]), "has") == "a has"
    assert with_verb(join_words(["a", "b"]), "has") == "a and b have"
    assert with_verb(join_words(["a", "b"]), "needs") == "a and b need"
    assert with_verb(join_words(["a", "b"], "or"), "is") == "a or b is"


def test_an_open_requirement_is_not_said_to_be_the_wrong_version(rocmpin):
    result = rocmpin("audit - --rocm 5.7 --python-version 3.11 --format json", stdin="jaxlib==0.4.23+rocm570\nnumpy")
    assert "needs numpy<2, but nothing keeps numpy in that range" in result.finding("jax-numpy2")["message"]


def test_json_keeps_what_the_text_of_an_install_leaves_out(rocmpin, replica):
    line = "install torch --rocm 6.2 --dry-run"
    note = rocmpin(f"{line} --format json").finding("triton-needs-lld")
    assert note["message"] not in rocmpin(line).err
    verbose = rocmpin(f"{line} -v").err
    assert all(text in verbose for text in (note["message"], note["fix"], *note["evidence"]))


def test_an_install_that_needs_no_variable_ends_with_what_it_installed(rocmpin, replica, env):
    result = rocmpin("install filelock --rocm 6.2")
    assert result.out.endswith(f"Installed 1 package in {env.path}\n")
    assert result.err == "Unpacking 1 wheel\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "version", "target", "cited"),
    [
        ("dm-haiku", "0.0.17", "--rocm 6.0 --python-version 3.11", "0.4.35"),
        ("kfac-jax", "0.0.8", "--rocm 6.0 --python-version 3.11", "0.4.35"),
        ("kfac-jax", "0.0.8", "--rocm 7.14 --python-version 3.12", "0.12.0"),
    ],
)
def test_a_refused_library_is_held_against_the_jax_that_would_be_taken(
    rocmpin, replica, tmp_path, name, version, target, cited
):
    directory = wheel(name, version, ["jax"]).save(tmp_path / "wheels").parent
    assert rocmpin(f"lock jax {target} --format json").versions["jax"] == cited
    for beside in ("", "jax"):
        refusal = rocmpin(f"lock {name}=={version} {beside} {target} --find-links", directory).err
        assert f", not jax {cited}: " in refusal


@pytest.mark.parametrize("torch", ["2.5.1+rocm6.2", "2.9.0+gitabc"])
def test_doctor_does_not_call_a_build_unknown_once_it_has_seen_that_it_is_for_cuda(rocmpin, env, torch):
    extension = shared_object(None, ["libtorch_cuda.so"])
    env.unpack(wheel("torch", torch), wheel("xformers", "0.0.99", files={"xformers/_C.so": extension}))
    findings = rocmpin("doctor --rocm 6.2 --format json").json["findings"]
    assert [finding["rule"] for finding in findings if "xformers" in finding["message"]] == ["links-cuda"]
    unknown = [finding["packages"] for finding in findings if finding["rule"] == "build-unknown"]
    assert unknown == ([["torch"]] if "git" in torch else [])
