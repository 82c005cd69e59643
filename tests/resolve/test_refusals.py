"""A refusal says what is so, names the requirements at fault, and offers commands that run as printed."""

import itertools
import random
import shlex
from pathlib import Path

import pytest
from packaging.version import Version

from rocmpin.model import Report, Requirement
from rocmpin.resolve import learning
from rocmpin.resolve.catalog import Artifact, Listing, Metadata
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.suggest import trials
from rocmpin.resolve.suggest.narrow import Conflict, minimal_conflict
from rocmpin.resolve.suggest.relax import Relaxer
from rocmpin.target import Release, Target
from support.hosts import write
from support.replica import MATRIX
from support.server import Reply, json_page
from support.wheels import sdist, wheel

PYTHON = "--python-version 3.11"


@pytest.fixture
def refuse(rocmpin):
    """Gives the refusal's text and its commands, each of which has been run."""

    def call(line):
        result = rocmpin("lock", *shlex.split(f"{line} {PYTHON}"))
        assert result.status == 1, result.err
        commands = [text.strip() for text in result.err.splitlines() if text.startswith("  rocmpin ")]
        for command in commands:
            assert rocmpin("", *shlex.split(command, comments=True)[1:]).status == 0, command
        text = result.err[result.err.index("error: ") :]
        return text, [command.removeprefix("rocmpin lock ").replace(f" {PYTHON}", "") for command in commands]

    return call


def in_a_file(*lines):
    write(Path("in.txt"), "\n".join(lines))
    return "-r in.txt"


def in_a_project(*lines):
    write(Path("pyproject.toml"), f'[project]\nname = "demo"\nversion = "1"\ndependencies = {list(lines)}\n')
    return "-r pyproject.toml"


def in_a_library(*lines):
    return str(wheel("library", "1", list(lines)).save(Path("wheels")))


def as_arguments(*lines):
    return shlex.join(lines)


@pytest.mark.slow
@pytest.mark.parametrize("place", [as_arguments, in_a_file, in_a_project, in_a_library])
@pytest.mark.parametrize(
    ("pins", "headline"),
    [
        ("jax==0.5.3", "No ROCm build of jax 0.5.3 exists. ROCm 6.3 has 0.5.0 and 0.4.35."),
        ("jax[cuda12]==0.5.3 jaxlib==0.5.3", "No ROCm build of jax"),
        ("jax-rocm60-plugin==0.4.36", "No ROCm build of jax-rocm60-plugin 0.4.36 exists. ROCm 6.3 has 0.5.0"),
        ("torch==2.4.7", "No ROCm build of torch 2.4.7 exists. ROCm 6.3 has 2.5.1,"),
        ("torchvision==0.19.7", "No ROCm build of torchvision 0.19.7 exists."),
        ("jax>=9", "No ROCm build of jax>=9 is known as of"),
    ],
)
def test_a_release_that_was_never_built_is_said_to_be_so(refuse, replica, place, pins, headline):
    text, commands = refuse(f"{place(*pins.split())} --rocm 6.3")
    assert text.startswith(f"error: {headline}")
    assert "--rocm 6.3" in commands[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "rocm", "overrides"),
    [
        ("jax==0.5.3 flax==0.10.6 numpy==1.26.4 scipy==1.12.0", "6.3", "flax==0.10.4 jax==0.5.0"),
        ("jax==0.4.35 flax==0.10.6 filelock==3.16.1", "6.3", "flax==0.10.4"),
        ("torch==2.4.1 torchvision==0.20.1 torchaudio==2.4.1", "6.1", "torchvision==0.19.1"),
        ("jax==0.4.23 numpy==2.2.6", "5.7", "numpy==1.26.4"),
        ("jax-rocm7-plugin==0.7.1 filelock==3.16.1", "6.3", "jax jax==0.5.0"),
    ],
)
def test_the_first_command_keeps_the_file_and_moves_the_fewest_pins(refuse, replica, lines, rocm, overrides):
    _, (first, *_) = refuse(f"{in_a_file(*lines.split())} --rocm {rocm}")
    kept, *moved = first.split(" --override ")
    assert (kept, sorted(moved)) == (f"-r in.txt --rocm {rocm}", overrides.split())


@pytest.mark.slow
def test_a_directories_pins_move_as_a_files_do(refuse, replica):
    in_a_project("jax[cuda12]==0.5.3", "flax==0.10.6", "numpy==1.26.4")
    text, commands = refuse("-e . --rocm 6.3")
    assert text.startswith("error: No ROCm build of jax 0.5.3 exists.")
    kept, *moved = commands[0].split(" --override ")
    assert (kept, sorted(moved)) == ("-e . --rocm 6.3", ["flax==0.10.4", "jax==0.5.0"])


def test_a_projects_override_moves_if_it_would_break_the_framework_that_is_offered(refuse, replica):
    jax = wheel("jax", "0.5.0", ["jaxlib==0.5.0", "numpy>=2"])
    replica.routes |= {"/simple/jax/": json_page([jax], "/new/"), f"/new/{jax.filename}": Reply(jax.data)}
    in_a_project("jax==0.5.3")
    with Path("pyproject.toml").open("a") as project:
        project.write('[tool.uv]\noverride-dependencies = ["numpy==1.26.4"]\n')
    _, commands = refuse("-e . --rocm 6.3")
    assert commands[0] == "-e . --rocm 6.3 --override jax==0.5.0 --override numpy==2.2.6"


def test_a_pin_that_has_to_move_is_not_moved_onto_a_known_fault(refuse, replica):
    assert refuse("jax==0.5.3 --rocm 7.2")[1][0] == "jax==0.6.0 --rocm 7.2"


@pytest.mark.slow
def test_another_rocm_is_found_for_a_pin_that_is_in_a_library(refuse, replica):
    library = in_a_library("jax==0.9.1")
    assert f"{library} --rocm 7.2" in refuse(f"{library} --rocm 6.0")[1]


@pytest.mark.slow
def test_a_python_that_is_required_does_not_hide_the_pins_that_have_to_move(refuse, replica):
    in_a_project("jax==0.5.3")
    with Path("pyproject.toml").open("a") as project:
        project.write('requires-python = ">=3.12"\n')
    assert refuse("-e . --rocm 6.3")[1] == ["-e . --rocm 6.3 --python-version 3.12 --override jax==0.5.0"]


@pytest.mark.slow
def test_a_waiver_is_offered_with_its_risk_and_a_way_without_it(refuse, replica):
    text, commands = refuse("torch~=2.8.0 --rocm 7.1")
    assert commands[:2] == ["'torch~=2.8.0' --rocm 7.1 --allow rocm-untested", "torch==2.9.1 --rocm 7.1"]
    assert "hint: --allow rocm-untested takes torch on trust" in text


def test_an_override_of_the_users_is_replaced_and_the_others_are_kept(refuse, replica):
    _, commands = refuse("jax --rocm 6.3 --override jax==0.5.3 --override numpy==1.26.4")
    assert commands[0] == "jax --rocm 6.3 --override numpy==1.26.4 --override jax==0.5.0"


def test_a_constraint_is_named_and_lifted(refuse, index):
    index.add(wheel("a", "1", ["b>=2"]), *(wheel("b", version) for version in ("1.0", "2.0", "2.1", "3.0")))
    text, commands = refuse(f"a -c {write(Path('limits.txt'), 'b==1.0')}")
    assert text.startswith("error: a and b 1.0 cannot")
    assert commands[0] == "a -c limits.txt --override b --override b==2.0"


def test_libraries_that_disagree_get_an_override_that_suits_one_of_them(refuse, index):
    index.add(wheel("a", "1", ["c==1"]), wheel("b", "1", ["c==2"]), *(wheel("c", version) for version in "123"))
    text, commands = refuse("a b")
    assert commands == ["a b --override c==1"]
    assert "goes against what other packages require" in text


@pytest.mark.slow
def test_every_sdist_is_in_the_command_and_none_is_built_to_find_it(rocmpin, index):
    index.add(wheel("app", "1", ["two"]), sdist("one", "1"), sdist("two", "1"))
    (command,) = rocmpin("lock app one --format json").json["alternatives"]
    assert command == "rocmpin lock app one --allow-sdist one --allow-sdist two --format json"
    assert rocmpin("", *shlex.split(command)[1:]).status == 0


def test_a_pin_whose_wheels_are_for_older_pythons_is_moved_rather_than_built(refuse, index):
    index.add(sdist("a", "1.0"), wheel("a", "1.0", tag="cp38-cp38-manylinux2014_x86_64"))
    index.add(*(wheel("a", version) for version in ("1.1", "1.1.4", "1.2", "2.0")))
    assert refuse("a==1.0")[1][0] == "a==1.1.4"


def test_a_pin_that_takes_a_yanked_release_is_not_dropped_to_blame_its_user(refuse, index):
    index.add(wheel("a", "1", ["b"]), wheel("b", "1", ["c==1"], yanked=True), wheel("c", "1"), wheel("c", "2"))
    assert refuse("a b==1 c==2")[0].startswith("error: b 1 and c 2 cannot")


@pytest.mark.slow
def test_a_file_of_100_pins_takes_few_searches(refuse, index, monkeypatch):
    index.add(*(wheel(f"p{number}", "1", ["base"]) for number in range(98)))
    index.add(wheel("base", "1"), wheel("base", "2"), wheel("late", "1", ["middle"]), wheel("middle", "1", ["base>1"]))
    searches = []
    monkeypatch.setattr(trials, "resolve", lambda *given, **named: searches.append(1) or resolve(*given, **named))
    text, commands = refuse(in_a_file(*(f"p{number}==1" for number in range(98)), "base==1", "late==1"))
    assert text.startswith("error: base 1 and late 1 cannot")
    assert commands == ["-r in.txt --override base==2"]
    assert len(searches) < 60


class Universe:
    """A catalog of packages with three versions each, and random requirements among them."""

    NAMES = "abcdef"

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.requires = {
            (name, version): [self.line(other) for other in self.NAMES if other != name and self.random.random() < 0.2]
            for name in self.NAMES
            for version in "321"
        }

    def line(self, name):
        return f"{name}{self.random.choice(['==', '>=', '<=', '!='])}{self.random.choice('123')}"

    def listing(self, name, target, origin):
        return Listing(tuple(Artifact(name, Version(v), f"{name}-{v}-py3-none-any.whl", name + v) for v in "321"))

    def supplied(self, name, target):
        return Listing()

    def metadata(self, artifact, target):
        return self.stated_metadata(artifact)

    def stated_metadata(self, file):
        return Metadata(tuple(self.requires[file.name, str(file.version)]))

    def expect(self, *given, **named):
        pass

    def can_meet(self, requirements):
        """By trying every choice of versions, so that the resolver is not its own judge."""
        for versions in itertools.product("123", repeat=len(self.NAMES)):
            chosen, pending, reached = dict(zip(self.NAMES, versions, strict=True)), list(requirements), set()
            while pending and pending[-1].allows(Version(chosen[pending[-1].name])):
                name = pending.pop().name
                if name not in reached:
                    reached.add(name)
                    pending += map(Requirement.parse, self.requires[name, chosen[name]])
            if not pending:
                return True
        return False


@pytest.mark.slow
def test_the_named_requirements_alone_are_unsatisfiable_and_each_is_needed():
    refused = 0
    for seed in range(40):
        universe = Universe(seed)
        lines = tuple(Requirement.parse(universe.line(name)) for name in universe.random.sample(universe.NAMES, 5))
        request = Request(lines, Target(Release((3, 11))))
        solution = resolve(MATRIX, universe, request)
        if not solution.refused:
            continue
        refused += 1
        attempts = trials.Trials(MATRIX, universe, request, most=400)
        conflicting_lines = minimal_conflict(attempts, Conflict(request, solution.findings)).conflicting_lines
        assert not universe.can_meet(conflicting_lines), seed
        assert all(map(universe.can_meet, itertools.combinations(conflicting_lines, len(conflicting_lines) - 1))), seed
        alternative = Relaxer(attempts, request, may_waive=False).alternative()
        assert not resolve(MATRIX, universe, alternative.request).refused, seed
    assert refused > 10


def test_an_offer_to_run_on_the_cpu_says_so(rocmpin, replica):
    refusal = rocmpin("lock jax --rocm 6.0 --gfx gfx803 --python-version 3.11").err
    assert "--gfx gfx803 --python-version 3.11 --cpu jax" in refusal
    assert "hint: with --cpu jax, jax runs on the CPU and does not use your GPU" in refusal


@pytest.mark.parametrize(
    ("place", "asker", "is_typed"),
    [
        (as_arguments, "you asked for", True),
        (in_a_file, "in.txt:1 asks for", False),
        (in_a_project, "pyproject.toml:4 asks for", False),
        (lambda line: in_a_project(line) and "-e .", "  pyproject.toml:4 asks for", False),
        (in_a_library, "library 1 requires", False),
    ],
)
def test_whoever_asks_is_named_and_only_a_typist_is_told_to_spell(rocmpin, index, place, asker, is_typed):
    index.add(wheel("a", "1"))
    refused = rocmpin("lock", *shlex.split(place("absent"))).err
    assert (f"{asker} absent, but" in refused, "check its spelling" in refused) == (True, is_typed)
    warned = rocmpin("lock --format json", *shlex.split(place("a[gone]"))).finding("unknown-extra")
    assert (warned["fix"] == "check its spelling") == is_typed
    assert is_typed or f"a 1 has no extra gone, which {asker.split()[0]}" in warned["message"]


def test_a_file_is_not_said_to_ask_for_what_an_override_put_there(refuse, index):
    index.add(wheel("a", "1"))
    assert "in.txt:1 asks for a==2 (as overridden)" in refuse(f"{in_a_file('a==1')} --override a==2")[0]


@pytest.mark.slow
def test_a_pin_that_the_refusal_does_not_name_is_told_why_it_moves(refuse, replica):
    text, _ = refuse(f"{in_a_file('jax==0.5.3', 'flax==0.10.6', 'scipy==1.12.0', 'numpy==2.2.6')} --rocm 6.3")
    comments = [line.strip() for line in text.splitlines() if line.startswith("    # ")]
    assert "# flax moves: flax 0.10.6 requires jax>=0.5.1" in comments
    assert any(comment.endswith("moves: scipy 1.12.0 requires numpy<1.29") for comment in comments)
    assert comments[2:] == ["# code that was written for numpy 2.2.6 may need changes"]


@pytest.mark.slow
def test_a_librarys_pin_on_another_rocms_jax_is_overridden_before_the_rocm_is_changed(refuse, replica):
    assert refuse(f"{in_a_library('jax==0.4.35')} --rocm 7.14")[1][0].endswith("--rocm 7.14 --override jax")


@pytest.mark.parametrize(
    ("line", "refused", "offered"),
    [("jax --rocm 5.7", "3.12", "3.11"), ("torch --rocm 7.13 --gfx gfx1151", "3.9", "3.10")],
)
def test_an_alternative_is_proved_without_downloading_an_unhashed_wheel(rocmpin, replica, line, refused, offered):
    told = rocmpin(f"lock {line} --python-version {refused}").err
    assert f"rocmpin lock {line} --python-version {offered}" in told
    assert "Downloading" not in told


def test_no_trial_is_resolved_twice(rocmpin, replica, monkeypatch):
    requests = []

    def record(matrix, catalog, request, *more, **named):
        requests.append((catalog, request, more))
        return resolve(matrix, catalog, request, *more, **named)

    monkeypatch.setattr(trials, "resolve", record)
    assert rocmpin(f"lock {in_a_file('vllm', 'numpy', 'filelock')} --rocm 6.3 {PYTHON}").status == 1
    assert len(requests) > 3
    assert all(requests.count(request) == 1 for request in requests)


def test_a_torch_that_clashes_with_every_jax_takes_few_searches(rocmpin, replica, monkeypatch):
    searches, search = [], learning.search
    monkeypatch.setattr(learning, "search", lambda *given: searches.append(1) or search(*given))
    monkeypatch.setattr("rocmpin.plan.refusal.report_refusal", lambda *given: Report(findings=given[3]))
    assert rocmpin(f"lock jax torch==2.7.1 --rocm 7.2 {PYTHON} --format json").rules("error") == {"mixed-hip"}
    assert len(searches) < 12


def test_a_pin_moves_for_the_framework_that_is_offered_and_not_for_the_newest(refuse, replica):
    for version, numpy in {"0.6.0": "numpy>=1.25", "0.10.0": "numpy>=2"}.items():
        wheel("jax", version, [f"jaxlib=={version}", numpy]).save(Path("wheels"))
    _, (first, *_) = refuse("jax==0.5.3 numpy==1.26.4 -f wheels --rocm 7.2")
    assert first.startswith("jax==0.6.0 numpy==1.26.4 ")


@pytest.mark.parametrize(
    ("torch", "headline"), [("torch==2.2.2", "cannot be installed together"), ("torch", "cannot be used with ROCm 5.7")]
)
def test_a_clash_is_put_down_to_the_rocm_only_if_that_chose_the_framework(rocmpin, replica, torch, headline):
    assert headline in rocmpin(f"lock {torch} numpy>=2 --rocm 5.7 {PYTHON}").err


def test_a_release_that_fails_on_this_python_is_not_built_and_another_python_is_offered(rocmpin, replica):
    sdist("chumpy", "0.70", first="raise SystemExit('it was built')").save(Path("files"))
    wheel("chumpy", "0.69").save(Path("files"))
    asked = "lock chumpy -f files --allow-sdist chumpy --rocm 6.4"
    assert "chumpy-python" in rocmpin(f"{asked} {PYTHON} --format json").rules("error")
    Path("files/chumpy-0.70.tar.gz").unlink()
    assert "--python-version 3.10" in rocmpin(f"{asked} {PYTHON} --format json").json["alternatives"][0]


@pytest.mark.slow
def test_a_freeze_with_many_pins_that_have_no_wheel_gets_one_command_and_one_reason(rocmpin, index):
    names = [f"p{number:02}" for number in range(45)]
    for name in names:
        index.add(sdist(name, "1.0"), wheel(name, "1.0", tag="cp38-cp38-manylinux2014_x86_64"))
        index.add(wheel(name, "1.1"), wheel(name, "2.0"))
    index.add(wheel("app", "2"))
    refusal = rocmpin(f"lock {in_a_file('app==1', *(f'{name}==1.0' for name in names))} {PYTHON}").err
    assert all(f"--override {name}==1.1" in refusal for name in names)
    assert refusal.count("the pinned release has no wheel that fits") == 1
