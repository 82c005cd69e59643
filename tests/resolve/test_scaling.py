"""Ten times the packages, versions or files take about ten times the work, and the short cuts change no answer."""

import cProfile
import itertools
import pstats
import random

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.model import Requirement
from rocmpin.resolve import greedy, search
from rocmpin.resolve.provider import Provider
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.versions import versions_matching
from rocmpin.target import Release, Target
from support.catalogs import MemoryCatalog
from support.replica import MATRIX
from support.wheels import wheel

TARGET = Target(Release((3, 11)))


def solve(projects, *lines):
    return resolve(MATRIX, MemoryCatalog(projects), Request(tuple(map(Requirement.parse, lines)), TARGET))


def calls_in(function, *arguments):
    """The work is counted and not timed. Only the second run is, as the first fills caches and imports modules."""
    function(*arguments)
    profile = cProfile.Profile()
    result = profile.runcall(function, *arguments)
    return pstats.Stats(profile).total_calls, result


def chain(size):
    return {f"p{number}": {1: [f"p{number + 1}>=1"]} for number in range(size)} | {f"p{size}": {1: []}}


def fan(size):
    spokes = {f"p{number}": {1: [f"hub>={number % 3}"]} for number in range(1, size)}
    return {"p0": {1: list(spokes)}, "hub": {1: [], 2: []}, **spokes}


def releases_that_fail_further_down(size):
    return {
        "p0": {version: [f"p1=={version}"] for version in range(1, size)},
        "p1": {version: [f"p2>={version}"] for version in range(1, size)},
        "p2": {1: []},
    }


def late_conflict(size):
    return chain(size) | {f"p{size}": {1: [], 2: ["broken"]}, "broken": {1: ["p0>1"]}}


@pytest.mark.slow
@pytest.mark.parametrize("shape", [chain, fan, releases_that_fail_further_down, late_conflict])
def test_the_work_grows_as_the_graph_does(shape):
    (small, _), (big, solution) = (calls_in(solve, shape(size), "p0") for size in (30, 300))
    assert not solution.refused
    assert big < 11 * small


def like_boto3(versions):
    """Each release allows a range of another package's, and all of those but the oldest clash with `http<2`."""
    return {
        "client": {version: [f"core>={version}"] for version in versions},
        "core": {version: ["http==2"] for version in versions} | {1: ["http"]},
        "http": {1: [], 2: []},
    }


def test_a_walk_back_past_releases_that_the_request_rules_out_needs_no_resolvelib(monkeypatch):
    monkeypatch.delattr(search, "_backtrack")
    solution = solve(like_boto3(range(1, 50)), "client", "http<2")
    assert list(map(str, solution.dists)) == ["client 1", "core 1", "http 1"]


def test_what_was_asked_by_a_pin_that_is_taken_back_is_forgotten(monkeypatch):
    monkeypatch.delattr(search, "_backtrack")
    projects = {
        "a": {1: ["b"], 2: ["b<2", "only-for-two", "z"]},
        "b": {1: [], 2: []},
        "only-for-two": {1: []},
        "z": {1: ["absent"]},
    }
    assert list(map(str, solve(projects, "a").dists)) == ["a 1", "b 2"]


@pytest.mark.parametrize(("version", "yanked", "admitting"), [("2", True, "y==2"), ("2rc1", False, "y>=2rc1")])
def test_a_release_is_not_given_up_if_a_later_pin_lets_its_dependency_in(rocmpin, index, version, yanked, admitting):
    needs = {
        ("p", "2"): ["z"],
        ("p", "1"): [admitting],
        ("a", "2"): ["y>=1"],
        ("a", "1"): [],
        ("y", "1"): ["absent"],
        ("z", "1"): ["zz"],
        ("zz", "1"): ["absent"],
    }
    index.add(*(wheel(*release, requires) for release, requires in needs.items()), metadata=True)
    index.add(wheel("y", version, yanked=yanked), metadata=True)
    assert rocmpin("lock p a --format json").versions == {"a": "2", "p": "1", "y": version}


def test_resolvelib_rejects_releases_with_the_same_dependencies_together(monkeypatch):
    versions, rejected = range(1, 50), []
    monkeypatch.setattr(search._Recorder, "rejecting_candidate", lambda _, criterion, one: rejected.append(one))
    assert solve(like_boto3(versions), "client>1", "http<2").refused
    assert 0 < len(rejected) <= 2 * len(versions)  # and not their square


@pytest.mark.slow
def test_a_flat_directory_is_not_searched_again_for_each_project(rocmpin, tmp_path):
    def calls_for(size):
        directory = tmp_path / str(size)
        names = [f"p{number}" for number in range(size)]
        for name, version in itertools.product(names, "123"):
            wheel(name, version).save(directory)
        calls, result = calls_in(rocmpin, "lock --no-index --format json --find-links", directory, *names)
        assert result.versions == dict.fromkeys(names, "3")
        return calls

    # What a run costs in any case would hide much, so it is taken off. That varies by thousands of calls.
    fixed = calls_for(1)
    assert calls_for(401) - fixed < 11 * (calls_for(41) - fixed)


def random_projects(rng):
    names = "abcdefg"

    def requirement():
        bound = rng.choice(["", "", ">=2", "<3", "!=2", "==1", "==3", ">3"])
        return rng.choice(names) + rng.choice(["", "", "", "[x]"]) + bound + rng.choice(["", "", "; extra == 'x'"])

    return {name: {v: [requirement() for _ in range(rng.randint(0, 3))] for v in (1, 2, 3)} for name in names}


def is_a_solution(projects, solution, lines):
    chosen = {dist.name: dist.version for dist in solution.dists}
    needs = [*lines, *(text for name, version in chosen.items() for text in projects[name][version.major])]
    plain = [Requirement.parse(text) for text in needs if "extra" not in text]
    return all(need.name in chosen and need.allows(chosen[need.name]) for need in plain)


@pytest.mark.slow
def test_resolvelib_alone_gives_the_same_answers(monkeypatch):
    """After a step back it tries the keys in another order, so that it may then find another solution."""
    rng, lines, taken_back = random.Random(0), ("a", "b[x]", "c<3"), []
    take_back = greedy._GreedySearch._take_back
    monkeypatch.setattr(
        greedy._GreedySearch, "_take_back", lambda self, pin: taken_back.append(pin) or take_back(self, pin)
    )
    for projects in (random_projects(rng) for _ in range(300)):
        before, ours = len(taken_back), solve(projects, *lines)
        with monkeypatch.context() as plain:
            plain.setattr(search, "search_greedily", lambda provider, most_rounds: None)
            plain.setattr(Provider, "_without_repeats", lambda provider, candidates: candidates)
            theirs = solve(projects, *lines)
        assert ours.refused or is_a_solution(projects, ours, lines)
        assert ours == theirs or (len(taken_back) > before and not ours.refused and not theirs.refused)
    assert taken_back


def test_bisection_finds_what_the_specifier_does():
    numbers = ["0", "0.0.1", "0.9", "1", "1.0.0.1", "1.0.1", "1.1", "1.10", "2.0", "1!0.5"]
    endings = ["", ".dev1", "a1", ".post1"]
    public = [number + ending for number in numbers for ending in endings]
    versions = sorted(map(Version, [*public, *(f"{version}+label" for version in public)]), reverse=True)
    clauses = [operator + version for operator in ("<", "<=", "==", "===", "!=", ">=", ">") for version in public]
    clauses += [f"~={version}" for version in ("0.0", "1.0", "1.0.0", "1.0.0.0", "1.0a1", "1.1.post1", "1!0.1")]
    clauses += [f"=={number}.*" for number in (*numbers, "1.0", "1.0.0")] + ["==1.1+label", "!=1.*", ""]
    rng = random.Random(0)
    for text in [*clauses, *(",".join(rng.sample(clauses, 2)) for _ in range(1000))]:
        for pre in (False, True):
            expected = list(SpecifierSet(text).filter(versions, prereleases=pre or None))
            assert list(versions_matching(versions, SpecifierSet(text), pre=pre)) == expected, text
