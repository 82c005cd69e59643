"""Small things in a file that must not change how the whole of it is read."""

from rocmpin.files import TextFile
from rocmpin.lockfiles.reader import read_document
from rocmpin.lockfiles.safeyaml import load_yaml
from rocmpin.lockfiles.selection import Selection
from rocmpin.target import Release, Target


def read(text, *extras):
    target = Target(Release((3, 11)), Release((7, 1)))
    return read_document(TextFile("file", text), Selection(target, extras, guess_extra=True))


def test_one_via_comment_does_not_make_a_lock():
    assert not read("jax==0.4.35\nrequests # via pip\n").closed
    assert read("jax==0.4.35\nnumpy==2.0.0 # via jax\n").closed


def test_a_remark_on_a_source_is_not_a_locks_note():
    assert read("torch==2.5.1  # source: the PyTorch docs\n").requirements[0].index is None


def test_rocm_7_1_does_not_choose_the_extra_for_7_10():
    extras = '"rocm7.1" = ["a"]\n"rocm7.10" = ["b"]\n'
    assert read(f'[project]\nname = "p"\n[project.optional-dependencies]\n{extras}').chosen == ["rocm7.1"]


def test_a_list_of_yaml_merges_counts_the_earlier_first():
    text = "a: &a {x: a}\nb: &b {x: b, y: b}\nc: {<<: [*a, *b], z: c}\n"
    assert load_yaml(TextFile("file", text))["c"] == {"x": "a", "y": "b", "z": "c"}


def test_two_pixi_environments_are_both_read():
    features = "".join(f'[feature.{name}.pypi-dependencies]\n{name} = "*"\n' for name in "ab")
    text = f'[workspace]\nchannels = []\n{features}[environments]\none = ["a"]\ntwo = ["b"]\n'
    assert {requirement.name for requirement in read(text, "one", "two").requirements} == {"a", "b"}
