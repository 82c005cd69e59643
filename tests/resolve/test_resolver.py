"""Ordinary resolving: pip's answers, through the command line."""

import itertools
import random

import pytest
from packaging.version import Version

from rocmpin.files import TextFile, read_text
from rocmpin.matrix import build_matrix
from rocmpin.matrix.loader import SHIPPED
from rocmpin.model import Distribution, Requirement
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.rules import check, errors_in
from rocmpin.target import Release, Target
from support.catalogs import MemoryCatalog
from support.hosts import write
from support.replica import MATRIX
from support.wheels import wheel

W = wheel
SCENARIOS = {
    "backtracks": (
        "a b",
        [W("a", "2", ["c==2"]), W("a", "1", ["c==1"]), W("b", "1", ["c<2"]), W("c", "1"), W("c", "2")],
        "a1 b1 c1",
    ),
    "backtracks past a missing project": ("a", [W("a", "2", ["gone"]), W("a", "1")], "a1"),
    "conflict": ("a b", [W("a", "1", ["c==1"]), W("b", "1", ["c==2"]), W("c", "1"), W("c", "2")], None),
    "cycle": ("a", [W("a", "1", ["b"]), W("b", "1", ["a"])], "a1 b1"),
    "extras": ("a[x]", [W("a", "1", ["b; extra == 'x'", "c; extra == 'y'"]), W("b", "1")], "a1 b1"),
    "an extra holds its base back": (
        "a[x] b==1",
        [W("a", "2", ["b==2; extra == 'x'"]), W("a", "1", ["b==1; extra == 'x'"]), W("b", "1"), W("b", "2")],
        "a1 b1",
    ),
    "an extra of itself": ("a[all]", [W("a", "1", ["a[x]; extra == 'all'", "b; extra == 'x'"]), W("b", "1")], "a1 b1"),
    "markers are the target's": (
        "a",
        [W("a", "1", ["b; python_version < '3.10'", "c; sys_platform == 'win32'"]), W("b", "1")],
        "a1 b1",
    ),
    "requires-python": ("a", [W("a", "2", requires_python=">=3.10"), W("a", "1")], "a1"),
    "tags": (
        "a",
        [
            W("a", "4", tag="cp39-cp39-win_amd64"),
            W("a", "3", tag="cp312-cp312-linux_x86_64"),
            W("a", "2", tag="cp39-cp39-manylinux_2_34_x86_64"),
            W("a", "1", tag="cp38-abi3-manylinux2014_x86_64"),
        ],
        "a1",
    ),
    "pre-releases are skipped": ("a", [W("a", "2a1"), W("a", "1")], "a1"),
    "unless there is nothing else": ("a>1", [W("a", "2a1"), W("a", "1")], "a2a1"),
    "or they are named": ("a>=1a1", [W("a", "2a1"), W("a", "1")], "a2a1"),
    "or allowed": ("a --pre", [W("a", "2a1"), W("a", "1")], "a2a1"),
    "yanks are skipped": ("a", [W("a", "2", yanked=True), W("a", "1")], "a1"),
    "even when they are all there is": ("a", [W("a", "2", yanked=True)], None),
    "but a pin takes one": ("a==2", [W("a", "2", yanked="broken"), W("a", "1")], "a2"),
    "local versions": ("a==1", [W("a", "1"), W("a", "1+x")], "a1+x"),
    "post-releases": ("a>1", [W("a", "1"), W("a", "1.post1")], None),
    "exclude-newer takes in the whole day": (
        "a --exclude-newer 2025-03-01",
        [W("a", "3", uploaded="2025-03-02T00:00:00Z"), W("a", "2", uploaded="2025-03-01T23:59:59.5Z"), W("a", "1")],
        "a2",
    ),
    "malformed metadata is skipped": ("a", [W("a", "2", ["b >= ="]), W("a", "1")], "a1"),
    "without": ("a --without b", [W("a", "1", ["b"])], "a1"),
}


@pytest.mark.parametrize(("line", "files", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_scenarios(rocmpin, index, line, files, expected):
    index.add(*files)
    result = rocmpin(f"lock {line} --python-version 3.9 --format json")
    assert result.status == (expected is None)
    assert " ".join(name + version for name, version in result.versions.items()) == (expected or "")


def test_a_conflict_names_who_asked_for_what(rocmpin, index):
    index.add(*SCENARIOS["conflict"][1])
    assert "a 1 requires c==1 and b 1 requires c==2" in rocmpin("lock a b").err


def test_constraints_limit_and_add_nothing(rocmpin, index, tmp_path, monkeypatch):
    index.add(W("a", "1", ["b"]), W("b", "1"), W("b", "2"), W("b", "3"))
    limits = write(tmp_path / "limits.txt", "b<3\nunrelated==1\n")
    assert rocmpin("lock a --format json -c", limits).versions == {"a": "1", "b": "2"}
    monkeypatch.setenv("PIP_CONSTRAINT", str(write(tmp_path / "pips.txt", "b<2\n")))
    assert rocmpin("lock a --format json").versions == {"a": "1", "b": "1"}


def test_a_direct_url_wins_and_is_hashed(rocmpin, index, tmp_path):
    index.add(W("a", "1", ["b>=1"]), W("b", "2"))
    own = W("b", "1")
    result = rocmpin("lock a", own.save(tmp_path / "own wheels"))
    assert f"b @ {(tmp_path / 'own wheels' / own.filename).as_uri()} \\\n    --hash=sha256:{own.sha256}" in result.out


def test_a_project_gives_its_extras_and_groups(rocmpin, index, tmp_path):
    index.add(W("a", "1"), W("b", "1"), W("c", "1"), W("d", "1"))
    project = write(
        tmp_path / "pyproject.toml",
        '[project]\nname = "p"\ndependencies = ["a"]\n[project.optional-dependencies]\nx = ["b"]\nall = ["p[x]"]\n'
        '[dependency-groups]\ntest = ["c"]\ndev = [{include-group = "test"}]\nother = ["d"]\n',
    )
    assert rocmpin("lock --format json -r", project).versions.keys() == {"a"}
    assert rocmpin("lock --format json --extra all --group dev -r", project).versions.keys() == {"a", "b", "c"}
    assert rocmpin("lock --extra nope -r", project).status == 2


TARGET = Target(Release((3, 11)))
SHIPPED_FILE = read_text(SHIPPED)


def random_case(rng):
    names = "abcde"[: rng.randint(3, 5)]

    def requirement(other_than=""):
        return f"{rng.choice(names.replace(other_than, ''))}{rng.choice(['>=', '<=', '==', '!='])}{rng.randint(1, 3)}"

    projects = {name: {v: [requirement(name) for _ in range(rng.randint(0, 3))] for v in (1, 2, 3)} for name in names}
    rules = ""
    for number in range(rng.randint(1, 3)):
        subject = rng.choice(names)
        needs, beside = f'needs = "{requirement(subject)}"', f'beside = "{requirement(subject)}"'
        other = rng.choice([needs, beside, f"{needs}\n{beside}", ""])
        rules += (
            f'[[rule]]\nid = "r{number}"\nwhen = "{subject}=={rng.randint(1, 3)}"\n{other}\nsummary = "s"\nfix = "f"\n'
        )
        rules += 'evidence = "inferred"\ncite = "c"\nchecked = 2026-12-25\n'
    return projects, tuple(map(Requirement.parse, rng.sample(names, 3))), rules


def holds(matrix, projects, roots, chosen):
    needs = [*roots, *(Requirement.parse(text) for name, version in chosen.items() for text in projects[name][version])]
    if not all(need.name in chosen and need.allows(Version(str(chosen[need.name]))) for need in needs):
        return False
    return not errors_in(check(matrix, TARGET, [Distribution(name, Version(str(v))) for name, v in chosen.items()]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_resolver_agrees_with_brute_force(seed):
    rng, solved = random.Random(seed), 0
    for _ in range(100):
        projects, roots, rules = random_case(rng)
        matrix = build_matrix([SHIPPED_FILE, TextFile("rules", f"schema = 1\n{rules}")], lint=False)
        every = itertools.product((None, 1, 2, 3), repeat=len(projects))
        possible = any(
            holds(matrix, projects, roots, {n: v for n, v in zip(projects, vs, strict=True) if v}) for vs in every
        )
        solution = resolve(matrix, MemoryCatalog(projects), Request(roots, TARGET))
        assert solution.refused != possible, (projects, roots, rules)
        if possible:
            solved += 1
            assert holds(matrix, projects, roots, {dist.name: dist.version.major for dist in solution.dists})
            assert all(dist.requested or dist.via for dist in solution.dists)
    assert 20 < solved < 90, "the cases should be of both kinds"


def test_running_out_of_rounds_is_giving_up_not_impossibility():
    catalog = MemoryCatalog({name: {1: [chr(ord(name) + 1)] if name < "h" else []} for name in "abcdefgh"})
    solution = resolve(MATRIX, catalog, Request((Requirement("a"),), TARGET), most_rounds=3)
    assert [finding.rule for finding in solution.findings] == ["gave-up"]


def test_a_refusal_that_could_not_be_rechecked_is_giving_up_too():
    projects = {"a": {version: [f"b=={version}"] for version in range(1, 30)}}
    projects["b"] = {version: ["c"] for version in range(1, 30)}
    request = Request((Requirement("a"),), TARGET)
    proved = resolve(MATRIX, MemoryCatalog(projects), request)
    cut_short = resolve(MATRIX, MemoryCatalog(projects), request, most_rounds=100)
    assert {finding.rule for finding in proved.findings} == {"no-solution"}
    assert {finding.rule for finding in cut_short.findings} == {"gave-up"}
    assert "requires c" in cut_short.findings[1].message


def test_a_small_budget_does_not_undo_a_backjump_that_has_worked():
    rest = {f"p{number}": {1: []} for number in range(100)}
    projects = {"a": {1: ["x==1"], 2: ["x==2"]}, "c": {1: ["x<2", *rest]}, "x": {1: [], 2: []}, **rest}
    projects["b"] = {1: []}
    request = Request(tuple(map(Requirement.parse, ["a<3", "b<2", "c"])), TARGET)
    solution = resolve(MATRIX, MemoryCatalog(projects), request, most_rounds=115)
    assert {str(dist) for dist in solution.dists} > {"a 1", "x 1", "p99 1"}
