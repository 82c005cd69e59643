"""An offer that resolves and may not run says why on its line, is not called working, and comes last."""

import shlex
from pathlib import Path

import pytest
from packaging.version import Version

from rocmpin.model import Requirement
from rocmpin.resolve.versions import is_below_minimum
from support.hosts import write
from support.projects import project
from support.wheels import sdist, wheel

PYTHON = "--python-version 3.11"
DOUBTFUL = "this installs, but the code may not run:"


def offers(rocmpin, line):
    """The refusal's lines from its first heading on, without the Python and the comments of their own."""
    result = rocmpin("lock", *shlex.split(f"{line} {PYTHON}"))
    assert result.status == 1, result.err
    lines = [text.strip().replace(f" {PYTHON}", "") for text in result.err.splitlines()]
    return [text for text in lines if text.startswith(("this ", "these ", "rocmpin "))]


def test_an_offer_below_the_projects_minimum_comes_after_one_that_works(rocmpin, replica):
    project(Path.cwd(), "demo", ["jax[cuda12]>=0.7.0"])
    doubtful = "rocmpin lock -e . --rocm 6.3 --override jax==0.5.0"
    assert offers(rocmpin, "-e . --rocm 6.3") == [
        "this works:",
        "rocmpin lock -e . --rocm 7.1",
        DOUBTFUL,
        f"{doubtful}  # breaks jax>=0.7.0, which the project requires",
    ]
    report = rocmpin(f"lock -e . --rocm 6.3 {PYTHON} --format json").json
    assert report["caveats"] == [
        {
            "alternative": report["alternatives"][1],
            "kind": "below-minimum",
            "packages": ["jax"],
            "message": "breaks jax>=0.7.0, which the project requires",
        }
    ]


@pytest.mark.parametrize(("asked", "in_file"), [("-r in.txt", "a==9"), ("'a>=9'", "")])
def test_neither_a_pin_nor_a_typed_bound_is_a_minimum(rocmpin, index, asked, in_file):
    index.add(wheel("a", "1"))
    write(Path("in.txt"), in_file)
    assert offers(rocmpin, asked)[0] == "this works:"
    assert rocmpin("lock --format json", *shlex.split(asked)).json["caveats"] == []


def test_a_pinned_librarys_minimum_counts_too(rocmpin, index):
    index.add(wheel("a", "1", ["c<2"]), wheel("b", "1", ["c>=2,<4"]), wheel("c", "1"), wheel("c", "2"))
    heading, command = offers(rocmpin, "a b")
    assert heading == DOUBTFUL
    assert command.endswith("# breaks c<4,>=2, which b 1 requires")


def test_a_pin_is_moved_sooner_than_a_minimum_is_broken(rocmpin, index):
    index.add(wheel("a", "1", ["b<2"]), wheel("a", "2", ["b"]), wheel("b", "1"), wheel("b", "2"))
    write(Path("in.txt"), "b>=2\na==1")
    assert offers(rocmpin, "-r in.txt") == ["this works:", "rocmpin lock -r in.txt --override a==2"]


def test_a_release_that_lacks_the_extra_is_said_to_lose_it(rocmpin, index):
    index.add(wheel("app", "1"), wheel("app", "2", ['absent ; extra == "serve"']))
    assert offers(rocmpin, "app[serve]==2") == [DOUBTFUL, "rocmpin lock 'app[serve]==1'  # loses app[serve]"]


def test_a_release_from_before_the_add_on_is_said_to_lose_it(rocmpin, replica):
    for file in (wheel("app", "1"), wheel("app", "2", ["bitsandbytes==0.48.2"])):
        file.save(Path("wheels"))
    older = "rocmpin lock app==1 --rocm 6.4 --find-links wheels  # loses bitsandbytes"
    assert older in offers(rocmpin, "app==2 -f wheels --rocm 6.4")


def test_whoever_cannot_change_rocm_is_offered_the_project_without_its_add_on(rocmpin, replica):
    write(Path("in.txt"), "vllm\nnumpy")
    last = offers(rocmpin, "-r in.txt --rocm 6.3")[-2:]
    assert last == [DOUBTFUL, "rocmpin lock -r in.txt --rocm 6.3 --without vllm  # loses vllm"]


def test_leaving_out_an_sdist_loses_it(rocmpin, index):
    index.add(sdist("kernels", "1"), wheel("a", "1"))
    write(Path("in.txt"), "a\nkernels")
    (caveat,) = rocmpin("lock -r in.txt --format json").json["caveats"]
    assert (caveat["kind"], caveat["packages"]) == ("loses-package", ["kernels"])
    assert "--without kernels" in caveat["alternative"]


# The matrix has a warning that chex 0.1.86 to 0.1.89 fail on jax 0.7 and later.


def test_a_pinned_library_moves_with_a_framework_that_outgrows_it(rocmpin, replica):
    for version in ("0.1.88", "0.1.91"):
        wheel("chex", version, ["jax"]).save(Path("wheels"))
    heading, command = offers(rocmpin, "jax==0.4.35 chex==0.1.88 -f wheels --gfx gfx1100")
    assert heading == "this works:"
    assert command.startswith("rocmpin lock jax==0.10.0 chex==0.1.91")


def test_one_that_cannot_move_is_a_caveat(rocmpin, replica):
    file = wheel("chex", "0.1.88", ["jax"]).save(Path("wheels"))
    (caveat,) = rocmpin(f"lock jax==0.4.35 {file} --gfx gfx1100 {PYTHON} --format json").json["caveats"]
    assert caveat["kind"] == "outgrows-library"
    assert caveat["message"].startswith("chex 0.1.88 needs jax<0.7, not jax 0.10.0")


@pytest.mark.parametrize(
    ("line", "version", "is_below"),
    [
        ("a>=2", "1.9", True),
        ("a>=2", "2.0+rocm6.4", False),
        ("a>2", "2", True),
        ("a~=2.1.0", "2.0", True),
        ("a~=2.1.0", "2.2", False),
        ("a>=1,<2", "2", False),
        ("a==2", "1", False),
    ],
)
def test_only_a_lower_bound_makes_a_minimum(line, version, is_below):
    assert is_below_minimum(Requirement.parse(line), Version(version)) is is_below


@pytest.mark.parametrize(("later", "is_told"), [("1.1", False), ("1.5", True)])
def test_the_risk_of_a_pin_that_moves_far_is_told(rocmpin, index, later, is_told):
    index.add(wheel("a", "1.0", ["b<1"]), wheel("a", later), wheel("b", "1"))
    Path("requirements.txt").write_text("a==1.0\nb\n")
    refusal = rocmpin("lock --rocm 6.4").err
    assert f"--override a=={later}" in refusal
    assert ("# code that was written for a 1.0 may need changes" in refusal) is is_told


def test_an_override_that_was_tried_in_vain_is_not_passed_off_as_the_way(rocmpin, replica):
    Path("requirements.txt").write_text("jax==0.5.3\nabsent\n")
    result = rocmpin("lock --rocm 6.3")
    hints = [line for line in result.err.splitlines() if "--override" in line]
    assert (result.status, [hint for hint in hints if "not enough" not in hint]) == (1, [])
    assert hints


def test_another_major_version_of_the_framework_is_not_said_to_work(rocmpin, replica):
    write(Path("in.txt"), "torch==1.13.1")
    report = rocmpin("lock -r in.txt --rocm 6.3 --python-version 3.10 --format json").json
    (caveat,) = report["caveats"]
    assert (caveat["kind"], caveat["alternative"]) == ("changes-major", report["alternatives"][-1])
    assert caveat["message"].endswith("for code that was written for torch==1.13.1")


@pytest.mark.parametrize(("needs", "is_hinted"), [("b", True), ("b>=2", False)])
def test_an_sdist_is_hinted_at_only_if_building_it_would_help(rocmpin, index, needs, is_hinted):
    index.add(sdist("b", "1"), wheel("b", "1", tag="cp38-cp38-manylinux_2_17_x86_64"), wheel("b", "2"))
    index.add(wheel("a", "1", [needs]))
    write(Path("in.txt"), "b<2\na")
    result = rocmpin(f"lock -r in.txt {PYTHON}")
    assert "--override b==2" in result.err
    assert ("to build from source instead, pass --allow-sdist b" in result.err) is is_hinted


def test_a_jax_of_another_minor_release_is_not_said_to_work(rocmpin, replica):
    write(Path("in.txt"), "jax==0.4.35")
    *working, heading, doubtful = offers(rocmpin, "-r in.txt --rocm 7.0")
    assert (working, heading) == (["this works:", "rocmpin lock -r in.txt --rocm 6.3"], DOUBTFUL)
    assert doubtful.endswith("--override jax==0.6.0  # takes jax 0.6.0 for code that was written for jax==0.4.35")


@pytest.mark.parametrize(
    ("host", "offered"), [("--rocm 7.0", "--rocm 6.1"), ("--gfx gfx942", "--rocm 6.1 --gfx gfx942")]
)
def test_a_pin_that_was_never_built_is_offered_the_rocm_with_the_next_patch(rocmpin, replica, host, offered):
    write(Path("in.txt"), "jax==0.4.25")
    heading, command, *doubtful = offers(rocmpin, f"-r in.txt {host}")
    assert (heading, command) == ("this works:", f"rocmpin lock -r in.txt {offered} --override jax==0.4.30")
    assert doubtful[0] == DOUBTFUL


def test_an_offer_above_the_projects_maximum_says_so(rocmpin, replica):
    project(Path.cwd(), "demo", ["jax>=0.4.37,<0.6.0"])
    doubtful = "rocmpin lock -e . --rocm 7.2 --override jax==0.6.0"
    assert offers(rocmpin, "-e . --rocm 7.2")[-2:] == [
        DOUBTFUL,
        f"{doubtful}  # breaks jax<0.6.0,>=0.4.37, which the project requires",
    ]


def test_a_library_that_cannot_import_is_offered_the_rocm_on_which_it_does(rocmpin, replica):
    for file in (wheel("flax", "0.7.4", ["jax"]), sdist("kernels", "1")):
        file.save(Path("wheels"))
    write(Path("in.txt"), "flax==0.7.4\nkernels")
    heading, moved, command = offers(rocmpin, "-r in.txt -f wheels --rocm 7.0")
    assert (heading, "--rocm 7.0" in moved, "--override flax==" in moved) == ("these work:", True, True)
    assert ("--rocm 7.0" in command, "--override" in command, "--cpu" in command) == (False, False, False)


def test_with_no_system_rocm_the_python_that_keeps_the_pins_comes_first(rocmpin, index, replica):
    index.add(sdist("b", "1.0"), wheel("b", "1.0", tag="cp39-cp39-manylinux_2_17_x86_64"), wheel("b", "1.5"))
    write(Path("in.txt"), "torch\nb==1.0")
    _, kept, moved = offers(rocmpin, f"-r in.txt --gfx gfx1100 --extra-index-url {index.simple}")
    assert ("--python-version 3.9" in kept, "--override" in kept) == (True, False)
    assert "--override b==1.5" in moved


def test_a_python_with_wheels_goes_before_one_on_which_an_old_release_has_to_compile(rocmpin, index):
    def compiled(name, *pythons):
        return [wheel(name, "1", tag=f"cp{python}-cp{python}-manylinux_2_17_x86_64") for python in pythons]

    index.add(*compiled("a", 39, 310), *compiled("b", 39), sdist("b", "1"))
    write(Path("in.txt"), "a==1\nb==1")
    assert offers(rocmpin, "-r in.txt")[:2] == ["this works:", "rocmpin lock -r in.txt --python-version 3.9"]
    index.add(*compiled("c", 310))
    write(Path("in.txt"), "b==1\nc==1")
    report = rocmpin(f"lock -r in.txt {PYTHON} --format json").json
    assert (report["caveats"][0]["kind"], report["caveats"][0]["packages"]) == ("may-not-compile", ["b"])


def test_a_librarys_cap_is_overridden_before_an_old_release_is_compiled(rocmpin, index):
    old, own = "cp37-cp37m-manylinux1_x86_64", "cp311-cp311-manylinux2014_x86_64"
    index.add(wheel("library", "1", ["nlp<2.2"]), wheel("nlp", "2.1", tag=old), sdist("nlp", "2.1", ["blas<1"]))
    index.add(wheel("blas", "0.2", tag=old), sdist("blas", "0.2"))
    index.add(*(wheel("nlp", version, tag=own) for version in ("2.3.1", "2.3.7", "3.0")))
    write(Path("in.txt"), "library")
    _, with_a_wheel, building, *_ = offers(rocmpin, "-r in.txt")
    assert with_a_wheel == "rocmpin lock -r in.txt --override nlp==2.3.7  # breaks nlp<2.2, which library 1 requires"
    assert "--allow-sdist nlp" in building


def test_an_old_pin_of_a_compiled_package_moves_to_a_wheel_before_it_is_built(rocmpin, index):
    index.add(
        sdist("a", "1.0"), *(wheel("a", f"1.{minor}", tag="cp311-cp311-manylinux2014_x86_64") for minor in (1, 2))
    )
    write(Path("in.txt"), "a==1.0")
    assert offers(rocmpin, "-r in.txt")[:2] == ["this works:", "rocmpin lock -r in.txt --override a==1.1"]


def test_a_librarys_cap_is_overridden_before_the_library_goes_back_to_when_it_had_none(rocmpin, replica):
    for version, requires in [("0.1", []), ("0.2", ["jax>=0.4.20,<0.5"])]:
        wheel("waves", version, requires).save(Path("wheels"))
    write(Path("requirements.txt"), "-f wheels\nwaves>=0.2\n")
    lines = offers(rocmpin, "-r requirements.txt --rocm 7.2")
    (here,) = [line for line in lines if "--rocm 7.2" in line]
    assert "--override jax" in here and "--override waves" not in here
    assert here.endswith("which waves 0.2 requires")


def test_an_old_pin_on_a_python_with_no_build_at_all_moves_with_the_python(rocmpin, replica):
    write(Path("requirements.txt"), "torch==2.0.0\ntorchvision==0.15.0")
    command, *_ = rocmpin("lock --rocm 7.2 --gfx gfx942 --python-version 3.9 --format json").json["alternatives"]
    assert "--rocm 7.2 --gfx gfx942 --python-version 3.10 --override torch" in command
    assert rocmpin(command.removeprefix("rocmpin ")).status == 0
