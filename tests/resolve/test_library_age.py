"""What builds on an old JAX prefers releases of its time. On ROCm 6.0 that is jax 0.4.35, of 2024-10-22."""

import re
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest

from support.hosts import write
from support.projects import commit, git, project
from support.replica import MATRIX
from support.server import Reply
from support.wheels import sdist, wheel

STALE, THEN, LAST_DAY, DAY_AFTER, NOW = "2022-01-01", "2024-11-01", "2025-01-20", "2025-01-21", "2026-06-01"
LOCK = "lock --rocm 6.0 --python-version 3.11"
FAMILY = """
schema = 2
checked = 2026-12-25
[[family]]
name = "jax"
title = "JAX"
prefers = "newest"
cpu_rule = "cpu-jax"
evidence = "inferred"
cite = "a trial"
"""


def release(name, version, day, *requires, **listing):
    return wheel(name, version, requires, uploaded=f"{day}T12:00:00Z", **listing)


def old_and_new(name, *requires):
    return [release(name, "1", THEN, *requires), release(name, "2", NOW, *requires)]


def source_only(name, version, day):
    return replace(sdist(name, version), uploaded=f"{day}T12:00:00Z")


@pytest.fixture
def libraries(replica, index, monkeypatch):
    """An index beside the replica, which has JAX."""
    monkeypatch.setenv("PIP_INDEX_URL", replica.simple)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.simple)
    return index


def chosen(result, index):
    assert result.status == 0, result.out + result.err
    return " ".join(name + version for name, version in result.versions.items() if name in index.projects)


def locked():
    """The one-letter libraries, which a lock gives by URL since they are not from the main index."""
    return " ".join(map("".join, re.findall(r"/files/(\w)-([\d.]+)-", Path("lock.txt").read_text())))


PHYSICS = [release("c", "0.1", STALE), release("c", "1", THEN), release("c", "2", NOW)]
WARP = [release("w", version, THEN) for version in "1234"]
MADE_FOR_WARP = [
    release("a", version, day, "jax", f"w=={warp}; extra == 'w'")
    for version, day, warp in [("1", THEN, 1), ("2", DAY_AFTER, 1), ("3", NOW, 2), ("4", NOW, 3), ("5", NOW, 4)]
]
SCENARIOS = {
    "the window's last day counts": (
        "a",
        [release("a", "1", THEN, "jax"), release("a", "2", LAST_DAY, "jax"), release("a", "3", DAY_AFTER, "jax")],
        "a2",
    ),
    "jaxlib counts as JAX": ("a", old_and_new("a", "jaxlib"), "a1"),
    "through an extra": ("jax a", old_and_new("a", "jax; extra == 'jax'"), "a1"),
    "not through its developers' extra": ("jax a", old_and_new("a", "jax; extra == 'tests'"), "a2"),
    "nor if it serves torch alike": ("jax a", old_and_new("a", "jax; extra == 'j'", "torch; extra == 't'"), "a2"),
    "unless that extra is asked for": ("a[j]", old_and_new("a", "jax; extra == 'j'", "torch; extra == 't'"), "a1"),
    "through another library": ("jax a", [*old_and_new("a", "b"), *old_and_new("b", "jax; extra == 'jax'")], "a1 b1"),
    "with no JAX": ("a", old_and_new("a", "jax; extra == 'jax'"), "a2"),
    "the unrelated stay current": ("a b", [*old_and_new("a", "jax", "c"), *old_and_new("b"), *PHYSICS], "a1 b2 c2"),
    "as does what has an old minimum": (
        "a",
        [*old_and_new("a", "jax", "c>=0.2"), release("c", "0.2", STALE), *PHYSICS],
        "a1 c2",
    ),
    "what moves in step follows": ("a", [*old_and_new("a", "jax", "c>=1"), *PHYSICS], "a1 c1"),
    "but only one level down": (
        "a",
        [*old_and_new("a", "jax", "b>=1"), release("b", "0.1", STALE), *old_and_new("b", "c>=1"), *PHYSICS],
        "a1 b1 c2",
    ),
    "and not a library that is at its newest": ("a", [release("a", "1", THEN, "jax", "c>=1"), *PHYSICS], "a1 c2"),
    "and never certifi": (
        "a",
        [*old_and_new("a", "jax", "certifi>=1"), release("certifi", "0.1", STALE), *old_and_new("certifi")],
        "a1 certifi2",
    ),
    "a library that only the old release brings": (
        "a",
        [release("a", "1", THEN, "jax", "b"), release("a", "2", NOW, "jax"), *old_and_new("b", "jax")],
        "a1 b1",
    ),
    "a bound wins": ("a>1", [*old_and_new("a", "jax"), release("a", "3", NOW, "jax")], "a2"),
    "a young library gives its oldest": ("a", [release("a", v, NOW, "jax") for v in "123"], "a1"),
    "a release from before it took up JAX is no gain": (
        "jax a b",
        [release("a", "1", THEN), release("a", "2", NOW, "jax"), *old_and_new("b", "jax")],
        "a2 b1",
    ),
    "a yanked release is skipped": (
        "a",
        [*old_and_new("a", "jax"), release("a", "1.1", THEN, "jax", yanked=True)],
        "a1",
    ),
    "a library that lay dormant gives the release that woke it": (
        "a",
        [release("a", "1", STALE, "jax"), release("a", "2", DAY_AFTER, "jax"), release("a", "3", NOW, "jax")],
        "a2",
    ),
    "a later release goes before a stale one": (
        "a",
        [
            release("a", "1", STALE, "jax"),
            release("a", "2", THEN, "jax", "gone"),
            release("a", "3", DAY_AFTER, "jax"),
            release("a", "4", NOW, "jax"),
        ],
        "a3",
    ),
    "never its sdist": ("a --allow-sdist a", [source_only("a", "1", THEN), release("a", "2", NOW, "jax")], "a2"),
    "nor another's": (
        "a",
        [
            release("a", "1", THEN, "jax", "b"),
            release("a", "2", DAY_AFTER, "jax"),
            release("a", "3", NOW, "jax"),
            source_only("b", "9", THEN),
            release("b", "1", STALE),
        ],
        "a2",
    ),
    "nor a release that lacks the extra": (
        "a[x] b",
        [
            release("a", "1", THEN, "jax"),
            release("a", "2", NOW, "jax", "b; extra == 'x'"),
            *old_and_new("b", "jax"),
        ],
        "a2 b1",
    ),
    "an optional package goes back to what the held library was made for": (
        "a w",
        [release("a", "1", THEN, "jax", "w==1; extra == 'w'"), release("a", "2", NOW, "jax"), *WARP],
        "a1 w1",
    ),
    "and if it cannot, the library goes forward to the first that fits": (
        "a w>=3",
        [*MADE_FOR_WARP, *WARP],
        "a4 w3",
    ),
    "it may go altogether, with the release that needed it": (
        "a b",
        [
            *(release("a", "1", THEN, "jax", "w==1; extra == 'w'"), release("a", "2", NOW, "jax")),
            *(release("b", "1", THEN), release("b", "2", THEN, "w", "x>=2")),
            *(release("w", "1", THEN, "x<2"), release("w", "2", THEN), *old_and_new("x")),
        ],
        "a1 b1",
    ),
    "a pinned library's too": ("a==3 w", [*MADE_FOR_WARP, *WARP], "a3 w2"),
    "but two pins stand": ("a==1 w==4", [*MADE_FOR_WARP, *WARP], "a1 w4"),
    "an extra that is only partly there binds nothing": (
        "a w",
        [
            release("a", "1", THEN, "jax", "w==1; extra == 'x'", "absent; extra == 'x'"),
            release("a", "2", NOW, "jax"),
            *WARP,
        ],
        "a1 w4",
    ),
    "nor does a developers' extra": (
        "a w",
        [release("a", "1", THEN, "jax", "w==1; extra == 'test'"), release("a", "2", NOW, "jax"), *WARP],
        "a1 w4",
    ),
    "what a pinned library depends on is of that library's time": (
        "jax==0.4.35 a==1",
        [
            release("a", "1", "2024-08-15", "jax", "b", "c>=0.5"),
            release("a", "2", THEN, "jax"),
            *(release("b", version, day, "jax") for version, day in [("1", THEN), ("2", LAST_DAY), ("3", NOW)]),
            release("c", "0.5", "2024-08-15"),
            *PHYSICS,
        ],
        "a1 b1 c0.5",
    ),
    "on the CPU too": ("jax==0.4.35 a --cpu jax", old_and_new("a", "jax"), "a1"),
    "turned off": ("a --newest-libraries", old_and_new("a", "jax"), "a2"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("line", "files", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_scenarios(rocmpin, libraries, line, files, expected):
    libraries.add(*files)
    assert chosen(rocmpin(f"{LOCK} {line} --format json"), libraries) == expected


@pytest.mark.parametrize("line", ["a", "jax a", "jax<0.4.36 a --cpu jax"])
def test_an_old_librarys_cap_does_not_cost_jax_its_release(rocmpin, libraries, line):
    libraries.add(
        release("a", "1", THEN, "jax<0.4.35"), release("a", "2", DAY_AFTER, "jax"), release("a", "3", NOW, "jax")
    )
    versions = rocmpin(f"{LOCK} {line} --format json").versions
    assert (versions["jax"], versions["a"]) == ("0.4.35", "2")


def test_the_newest_jax_holds_nothing_back(rocmpin, libraries):
    libraries.add(release("a", "1", THEN, "jax"), release("a", "2", "2099-01-01", "jax"))
    result = rocmpin("lock a --cpu jax --rocm 7.2 --python-version 3.13 --format json")
    assert result.versions["jax"] == str(max(build.version for build in MATRIX.builds("jax")))
    assert result.versions["a"] == "2"


def test_an_unlisted_jax_is_dated_by_the_index(rocmpin, index):
    index.add(release("jaxlib", "90", THEN))
    index.add(release("jax", "90", THEN), release("jax", "91", NOW), *old_and_new("a", "jax"))
    assert rocmpin(f"{LOCK} jax==90 a --cpu jax --format json").versions["a"] == "1"
    assert rocmpin(f"{LOCK} jax==91 a --cpu jax --format json").versions["a"] == "2"


def test_every_jax_of_the_main_index_has_its_date():
    assert [
        build.version for build in MATRIX.builds("jax") if build.row.source == "pypi" and not build.row.released
    ] == []


def test_an_index_with_no_dates_gives_the_newest(rocmpin, libraries):
    libraries.add(*old_and_new("a", "jax"), as_html=True)
    result = rocmpin(f"{LOCK} a --format json")
    assert result.versions["a"] == "2"
    assert "library-age" not in result.rules()


def test_the_days_on_which_a_mirror_copied_its_files_are_not_heeded(rocmpin, index):
    index.add(release("jaxlib", "0.4.35", NOW))
    index.add(release("jax", "0.4.35", NOW), *(release("a", version, NOW, "jax") for version in "123"))
    assert rocmpin(f"{LOCK} a --cpu jax --format json").versions["a"] == "3"


def test_an_older_release_that_cannot_be_read_is_a_warning(rocmpin, libraries):
    old = libraries.add(*old_and_new("a", "jax"), *old_and_new("b", "jax"))
    libraries.routes[f"/files/{old.filename}"] = Reply(status=503)
    result = rocmpin(f"{LOCK} a b --format json")
    assert chosen(result, libraries) == "a2 b1"
    told = {one["severity"]: one["packages"] for one in result.json["findings"] if one["rule"] == "library-age"}
    assert told == {"note": ["b"], "warning": ["a"]}


def test_one_line_says_what_why_and_how_to_turn_it_off(rocmpin, libraries):
    libraries.add(*old_and_new("a", "jax"), *old_and_new("b", "jax"), release("c", "1", NOW, "jax"))
    assert [line for line in rocmpin(f"{LOCK} a b c").err.splitlines() if "library-age" in line] == [
        "note: held back to a 1 and b 1, since later releases often fail on jax 0.4.35 (from 2024-10-22); "
        "--newest-libraries turns this off [library-age]"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", "a2 b2 c2"),
        ("window_days = 900", "a2 b2 c2"),
        ("window_days = 99999999999", "a2 b2 c2"),
        ("window_days = 90", "a1 b2 c2"),
        ("window_days = 90\nreach = 1", "a1 b1 c2"),
        ("window_days = 90\nreach = 2", "a1 b1 c1"),
        ("window_days = 90\nreach = 2\nkeeps_current = ['c']", "a1 b1 c2"),
    ],
)
def test_an_overlay_sets_the_window_and_the_reach(rocmpin, libraries, keys, expected):
    libraries.add(*old_and_new("a", "jax", "b"), *old_and_new("b", "c"), *PHYSICS)
    overlay = write(Path("trial.toml"), f"{FAMILY}{keys}\n")
    assert chosen(rocmpin(f"{LOCK} a --format json --matrix", overlay), libraries) == expected


def test_a_negative_window_is_a_fault_of_the_matrix(rocmpin):
    overlay = write(Path("trial.toml"), f"{FAMILY}window_days = -1\n")
    fault = rocmpin("matrix check --format json", overlay).finding("matrix-fault")
    assert "window_days: must be 0 or more" in fault["message"]


def test_a_variable_turns_it_off_and_the_header_repeats_that(rocmpin, libraries, monkeypatch):
    libraries.add(*old_and_new("a", "jax"))
    monkeypatch.setenv("ROCMPIN_NEWEST_LIBRARIES", "1")
    rocmpin(f"{LOCK} a -o lock.txt")
    monkeypatch.delenv("ROCMPIN_NEWEST_LIBRARIES")
    assert rocmpin("lock -o lock.txt --upgrade").status == 0
    assert locked() == "a2"
    assert "--newest-libraries" in Path("lock.txt").read_text()


def test_a_project_turns_it_off(rocmpin, libraries):
    libraries.add(*old_and_new("a", "jax"))
    write(Path("pyproject.toml"), "[tool.rocmpin]\nnewest-libraries = true\n")
    assert rocmpin(f"{LOCK} a --format json").versions["a"] == "2"


def test_an_offered_command_keeps_it_off(rocmpin, libraries):
    offered = rocmpin(f"{LOCK} jax==0.5.0 --newest-libraries --format json").json["alternatives"]
    assert offered
    assert all("--newest-libraries" in command for command in offered)


def test_an_earlier_pin_stays_even_against_an_old_librarys_cap(rocmpin, libraries):
    libraries.add(*old_and_new("a", "jax"), *PHYSICS)
    libraries.add(
        release("b", "1", THEN, "jax", "c<2"), release("b", "2", DAY_AFTER, "jax"), release("b", "3", NOW, "jax")
    )
    rocmpin(f"{LOCK} a c -o lock.txt --newest-libraries")
    rocmpin(f"{LOCK} a b c -o lock.txt")
    assert locked() == "a2 b2 c2"


def test_an_upgrade_stays_in_the_window_and_never_goes_back(rocmpin, libraries):
    libraries.add(*old_and_new("a", "jax"), release("a", "1.1", LAST_DAY, "jax"), *old_and_new("b", "jax"))
    rocmpin(f"{LOCK} a==1 b==2 -o lock.txt")
    rocmpin(f"{LOCK} a b -o lock.txt -P a -P b")
    assert locked() == "a1.1 b2"
    assert rocmpin("lock -o lock.txt --check").status == 0
    rocmpin("lock -o lock.txt --upgrade")  # as if there were no lock
    assert locked() == "a1.1 b1"


@pytest.mark.parametrize("upgrade", ["", "--upgrade"])
def test_what_is_installed_is_not_taken_back(rocmpin, libraries, env, upgrade):
    libraries.add(*old_and_new("a", "jax"), *old_and_new("b", "jax"))
    env.unpack(wheel("a", "2", ["jax"]))
    result = rocmpin(f"install jax==0.4.35 a b --cpu jax --rocm 6.0 --dry-run --format json {upgrade}")
    assert chosen(result, libraries) == "a2 b1"


def test_an_add_on_with_only_a_verdict_goes_with_its_library(rocmpin, index):
    index.add(release("jaxlib", "90", THEN))
    index.add(release("jax", "90", THEN), release("jax", "91", NOW), *old_and_new("warp-lang"))
    index.add(release("a", "1", THEN, "jax", "warp-lang==1; extra == 'warp'"), release("a", "2", NOW, "jax"))
    result = rocmpin(f"{LOCK} jax==90 a warp-lang --cpu jax")
    assert "note: taking warp-lang 1, since a 1 is made for warp-lang==1 [library-age]" in result.err


# A JAX that moves. ROCm 7.2 gets jax 0.10.0, of 2026-04-16.

ON_7_2 = "lock --rocm 7.2 --python-version 3.11"
LATER = "2026-12-01"


def through_time(name, *requires):
    """A release for jax 0.4.35, one for 0.10.0, and one that is too new for both."""
    return [*old_and_new(name, *requires), release(name, "3", LATER, *requires)]


def test_a_hold_ends_when_a_lock_is_made_for_a_later_jax(rocmpin, libraries):
    libraries.add(*through_time("a", "jax", "c>=1"), *PHYSICS, *through_time("u"))
    rocmpin(f"{LOCK} a u==1 -o lock.txt")
    assert locked() == "a1 c1 u1"
    result = rocmpin(f"{ON_7_2} a u -o lock.txt")
    assert locked() == "a2 c2 u1"
    assert "note: moving a and c along with jax, which goes from 0.4.35 to 0.10.0 [library-age]" in result.err
    assert rocmpin("lock -o lock.txt --check").status == 0


def test_a_hold_ends_after_a_short_move_too(rocmpin, libraries):
    libraries.add(release("a", "1", THEN, "jax"), release("a", "2", DAY_AFTER, "jax"), release("a", "3", NOW, "jax"))
    libraries.add(release("b", "1", STALE, "jax"), release("b", "2", THEN, "jax"))
    rocmpin(f"{LOCK} a b==1 -o lock.txt")
    rocmpin("lock jax==0.5.0 a b --rocm 6.3 --python-version 3.11 -o lock.txt")  # it is 87 days later
    assert locked() == "a2 b1"


def test_pins_go_back_with_an_earlier_jax(rocmpin, libraries):
    libraries.add(*old_and_new("a", "jax", "c>=1"), release("b", "1", THEN, "jax"), *PHYSICS, *old_and_new("u"))
    libraries.add(release("a", "2.1", NOW, "jax", "c>=2"))
    rocmpin(f"{ON_7_2} a b u -o lock.txt")
    assert locked() == "a2.1 b1 c2 u2"
    rocmpin(f"{LOCK} a b u -o lock.txt")
    assert locked() == "a1 b1 c1 u2"


def test_pins_stay_while_jax_does(rocmpin, libraries):
    libraries.add(*through_time("a", "jax"), *through_time("b", "jax"))
    rocmpin(f"{ON_7_2} jax==0.10.0 a==1 b==3 -o lock.txt")
    result = rocmpin(f"{ON_7_2} jax a b -o lock.txt")
    assert (locked(), "library-" in result.err) == ("a1 b3", False)


def test_pins_follow_an_upgrade_of_jax(rocmpin, libraries):
    libraries.add(*through_time("a", "jax"))
    rocmpin(f"{ON_7_2} jax==0.7.1 a -o lock.txt")
    rocmpin(f"{ON_7_2} jax a -o lock.txt -P jax")
    assert locked() == "a2"


def test_an_installed_library_follows_jax_though_nothing_asks_for_it(rocmpin, libraries, env):
    libraries.add(*through_time("a", "jax"), *through_time("u"))
    assert rocmpin("install jax==0.4.35 a u==1 --cpu jax --rocm 6.0").status == 0
    assert rocmpin("install jax==0.10.0 --cpu jax --rocm 7.2").status == 0
    assert (env.versions["a"], env.versions["u"]) == ("2", "1")


@pytest.mark.parametrize(("earlier", "expected"), [(["a==1"], "1"), (["a", "a==1"], "1"), (["a==1", "a"], "2")])
def test_a_version_that_the_user_installed_is_no_hold(rocmpin, libraries, env, earlier, expected):
    libraries.add(*through_time("a", "jax"))
    for line in earlier:
        assert rocmpin(f"install jax==0.4.35 {line} --cpu jax --rocm 6.0").status == 0
    assert rocmpin("install jax==0.10.0 --cpu jax --rocm 7.2").status == 0
    assert env.versions["a"] == expected


def test_a_library_that_cannot_follow_is_a_warning(rocmpin, libraries):
    libraries.add(*old_and_new("a", "jax"))
    rocmpin(f"{LOCK} a -o lock.txt")
    broken = libraries.add(release("a", "2.1", NOW, "jax"))
    libraries.routes[f"/files/{broken.filename}"] = Reply(status=503)
    result = rocmpin(f"{ON_7_2} a -o lock.txt --refresh --format json")
    assert locked() == "a1"
    assert result.finding("library-age")["severity"] == "warning"


# A pinned old library. ROCm 7.2 also has jax 0.6.0 (2025-04-17), 0.7.1 (2025-08-20) and 0.8.0 (2025-10-15).

MID_2025 = "2025-06-01"
YEARLY = [release("a", version, day, "jax") for version, day in [("0", STALE), ("1", MID_2025), ("2", NOW)]]
STEERING = {
    "a pin": ("a==1", [], "0.7.1"),
    "an upper bound": ("a<2", [], "0.7.1"),
    "a dependency's pin": ("b", [release("b", "1", MID_2025, "a==1")], "0.7.1"),
    "but not that of a recent one": ("b", [release("b", "1", NOW, "a==1")], "0.10.0"),
    "nor a stale pin beside a recent one": ("a==1 b==2", old_and_new("b", "jax"), "0.10.0"),
    "or beside a recent minimum": ("a==1 b>=2", old_and_new("b", "jax"), "0.10.0"),
    "nor a pin on the newest release": ("b==1", [release("b", "1", MID_2025, "jax")], "0.10.0"),
    "nor a pin on what does not build on JAX": ("jax b==1", old_and_new("b"), "0.10.0"),
    "a minimum for JAX wins": ("a==1 jax>=0.10", [], "0.10.0"),
    "the library's own minimum too": (
        "b==1",
        [release("b", "1", MID_2025, "jax>=0.10"), *old_and_new("b")[1:]],
        "0.10.0",
    ),
    "turned off": ("a==1 --newest-libraries", [], "0.10.0"),
}


@pytest.mark.parametrize(("line", "files", "expected"), STEERING.values(), ids=STEERING)
def test_an_old_library_steers_jax_back(rocmpin, libraries, line, files, expected):
    libraries.add(*YEARLY)
    if files:
        libraries.add(*files)
    assert rocmpin(f"{ON_7_2} {line} --format json").versions["jax"] == expected


def test_the_other_libraries_suit_the_jax_that_was_steered_to(rocmpin, libraries):
    libraries.add(*YEARLY, release("b", "1", MID_2025, "jax"), release("b", "2", NOW, "jax"))
    result = rocmpin(f"{ON_7_2} a==1 b -o lock.txt")
    assert locked() == "a1 b1"
    assert "note: taking jax 0.7.1 instead of 0.10.0, to be nearer in age to a 1;" in result.err
    assert "warning" not in result.err
    assert rocmpin("lock -o lock.txt --check").status == 0


def test_with_no_jax_old_enough_the_warnings_command_runs(rocmpin, libraries, env):
    libraries.add(*YEARLY)
    result = rocmpin("install a==0 --rocm 7.1 --format json")
    warning = result.finding("library-too-old")
    assert (warning["severity"], warning["packages"]) == ("warning", ["a", "jax"])
    fixed = rocmpin(f"{warning['fix'].removeprefix('rocmpin')} --format json")
    assert (env.versions["a"], "library-too-old" in fixed.rules()) == ("1", False)


def test_a_jax_that_the_user_pins_beside_it_is_no_warning(rocmpin, libraries):
    libraries.add(*YEARLY)
    assert "library-too-old" not in rocmpin(f"{ON_7_2} a==0 jax==0.10.0 --format json").rules()
    assert "library-too-old" in rocmpin(f"{ON_7_2} a==0 jax==0.4.20 --override jax --format json").rules()


def test_a_locked_jax_is_not_replaced_for_a_date(rocmpin, libraries):
    libraries.add(*YEARLY)
    rocmpin(f"{ON_7_2} jax -o lock.txt")
    result = rocmpin(f"{ON_7_2} jax a==1 -o lock.txt --format json")
    assert (result.versions["jax"], "library-too-old" in result.rules()) == ("0.10.0", True)


@pytest.mark.parametrize(("day", "expected"), [(MID_2025, "0.7.1"), (NOW, "0.10.0")])
def test_a_commit_is_as_old_as_its_date(rocmpin, libraries, tmp_path, monkeypatch, day, expected):
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
    repository = project(tmp_path / "layers", "layers", ["jax"])
    commit(repository)
    assert rocmpin(f"{ON_7_2} git+{repository.as_uri()} --format json").versions["jax"] == expected
    assert "/layers/" not in str(libraries.requests)


# A project of some age


@pytest.fixture
def cloned(monkeypatch):
    def clone(day, *lines):
        write(Path("requirements.txt"), "\n".join(lines))
        write(Path("train.py"))
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
        commit(".")

    return clone


@pytest.mark.parametrize(
    ("day", "lines", "options", "expected"),
    [
        ("2024-10-01", ["a"], "", "a1 b1"),
        ("2024-10-01", ["a>=2"], "", "a2 b1"),
        ("2024-10-01", ["a", "certifi"], "", "a1 b1 certifi2"),
        ("2024-10-01", ["a"], "--newest-libraries", "a2 b2"),
        ("2026-05-01", ["a"], "", "a2 b2"),
        # Python 3.11 came out in 2022, and ROCm 6.0's JAX in 2024.
        ("2019-01-01", ["c"], "", "c0.1"),
        ("2019-01-01", ["c", "jax==0.4.35"], "", "c0.1"),
        ("2019-01-01", ["d", "jax==0.4.35"], "", "c1 d1"),
    ],
)
def test_an_old_project_gets_the_releases_of_its_time(rocmpin, libraries, cloned, day, lines, options, expected):
    libraries.add(*old_and_new("a", "b"), *old_and_new("b"), *old_and_new("certifi"), *PHYSICS)
    libraries.add(release("d", "0.1", STALE, "c", "numpy"), *old_and_new("d", "c", "numpy"))
    cloned(day, *lines)
    assert chosen(rocmpin(f"{LOCK} {options} --format json"), libraries) == expected


def test_an_old_project_says_what_it_holds_and_leaves_what_is_installed(rocmpin, libraries, cloned, env):
    libraries.add(release("a", "1", THEN), release("a", "2", NOW), *old_and_new("b"))
    env.unpack(release("b", "2", NOW))
    cloned("2024-10-01", "a", "b")
    result = rocmpin("install --rocm 6.0")
    assert "held back to a 1, as of 2024-12-30, since the project's code last changed on 2024-10-01" in result.err
    assert (env.versions["a"], env.versions["b"]) == ("1", "2")


def test_an_installed_dependency_gives_way_to_the_library_of_the_projects_time(rocmpin, libraries, cloned, env):
    libraries.add(release("a", "0.1", STALE, "b"), release("a", "1", THEN, "b<2"), release("a", "2", NOW, "b"))
    libraries.add(release("b", "1", STALE), release("b", "2", THEN), release("c", "1", THEN, "b"))
    cloned("2024-11-15", "c")
    assert (rocmpin("install --rocm 6.0").status, env.versions["b"]) == (0, "2")
    rocmpin("install a -r requirements.txt --rocm 6.0")
    assert (env.versions["a"], env.versions["b"]) == ("1", "1")


def test_an_undated_copy_is_as_old_as_its_release(rocmpin, libraries, cloned, tmp_path):
    libraries.add(*old_and_new("a"), release("a", "3", NOW))
    wheel("a", "2", tag="cp311-cp311-manylinux_2_17_x86_64").save(tmp_path / "local")
    cloned("2024-10-01", "a")
    assert rocmpin(f"{LOCK} --format json --find-links", tmp_path / "local").versions["a"] == "1"


def test_an_old_project_gets_the_newest_patch_and_a_setuptools_of_its_time(rocmpin, libraries, cloned):
    days = {"0.1.0": THEN, "0.1.1": NOW, "1.1.0": THEN, "1.1.1": NOW, "1.2.0": NOW}
    libraries.add(*(release("ab"[version > "1"], version, day) for version, day in days.items()))
    libraries.add(*old_and_new("setuptools"))
    cloned("2024-10-01", "a", "b", "setuptools")
    assert chosen(rocmpin(f"{LOCK} --format json"), libraries) == "a0.1.0 b1.1.1 setuptools1"


def test_an_old_project_gets_no_series_that_began_after_its_last_commit(rocmpin, libraries, cloned):
    series = {"a": "1.0 1.1 2.0 3.0", "b": "2024.1 2024.2 2025.1 2026.1", "c": "0.1 0.1.1 0.2 0.3"}
    for name, versions in series.items():
        days = ["2024-09-01", "2024-11-01", "2024-12-01", NOW]
        libraries.add(*(release(name, version, day) for version, day in zip(versions.split(), days, strict=True)))
    cloned("2024-10-01", "a", "b", "c")
    assert chosen(rocmpin(f"{LOCK} --format json"), libraries) == "a1.0 b2025.1 c0.1.1"


@pytest.mark.parametrize(("options", "expected"), [("", "1"), ("--newest-libraries", "2")])
def test_an_old_projects_git_dependency_is_of_its_time(
    rocmpin, libraries, cloned, tmp_path, monkeypatch, options, expected
):
    libraries.add(*old_and_new("a"))
    for version, day in (("1", "2024-09-01"), ("1.1", "2024-10-02"), ("2", NOW)):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
        commit(project(tmp_path / "tool", "tool", ["a"], version=version))
    cloned("2024-10-01", f"tool @ git+{(tmp_path / 'tool').as_uri()}")
    assert rocmpin(f"{LOCK} {options} --format json").versions == {"a": expected, "tool": expected}


def test_a_project_that_is_being_worked_on_follows_its_git_dependency(
    rocmpin, libraries, cloned, tmp_path, monkeypatch
):
    for version, days_ago in (("1", 20), ("2", 5)):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{date.today() - timedelta(days_ago)}T12:00:00Z")
        commit(project(tmp_path / "tool", "tool", version=version))
    cloned(date.today() - timedelta(10), f"tool @ git+{(tmp_path / 'tool').as_uri()}")
    assert rocmpin(f"{LOCK} --format json").versions == {"tool": "2"}


@pytest.mark.parametrize(("typed", "expected"), [("a", "a1"), ("b", "b2"), ("a --newest-libraries", "a2")])
def test_what_an_old_projects_guide_installs_is_of_its_time(rocmpin, libraries, monkeypatch, typed, expected):
    libraries.add(*old_and_new("a"), *old_and_new("b"))
    write(Path("README.md"), "```sh\npip install a\n```\n")
    write(Path("train.py"))
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-10-01T12:00:00Z")
    commit(".")
    assert chosen(rocmpin(f"{LOCK} {typed} --format json"), libraries) == expected


@pytest.mark.parametrize(("last_patch", "expected"), [("2022-09-29", "a1 b1.9"), ("2021-01-01", "a1 b2")])
def test_pins_older_than_the_python_keep_a_major_that_knew_it(rocmpin, libraries, cloned, last_patch, expected):
    libraries.add(release("a", "1", "2020-06-01", "b"), release("b", "1", "2020-01-01"))
    libraries.add(release("b", "1.9", last_patch), release("b", "2", "2022-05-01"), release("b", "3", NOW))
    libraries.add(wheel("b", "4"))  # an index may give no date for a file
    cloned("2020-07-01", "a==1")
    assert chosen(rocmpin(f"{LOCK} --format json"), libraries) == expected


def test_an_offer_is_judged_by_the_releases_that_its_command_takes(rocmpin, libraries, cloned):
    libraries.add(release("a", "1", THEN, "b"), release("a", "2", NOW, "b>=2"), *old_and_new("b"))
    cloned("2024-10-01", "a", "b==0.5")
    report = rocmpin(f"{LOCK} --format json").json
    assert "--override b==1" in report["alternatives"][0]
    assert report["caveats"] == []


@pytest.mark.parametrize(
    ("options", "expected"), [("a", "a2 b2"), ("a>=3", "a4 b2"), ("a --newest-libraries", "a4 b2")]
)
def test_a_library_goes_back_with_an_overridden_dependency(rocmpin, libraries, options, expected):
    for number in range(1, 5):
        libraries.add(wheel("a", str(number), [f"b>={number},<{number + 1}"]), wheel("b", str(number)))
    result = chosen(rocmpin(f"{LOCK} {options} --override b==2 --format json"), libraries)
    assert result == expected


def test_an_offer_that_will_warn_of_an_old_library_is_not_said_to_work(rocmpin, libraries):
    libraries.add(release("a", "1", STALE, "jax"), release("a", "2", THEN, "jax>=9"), sdist("b", "1"))
    (caveat,) = rocmpin(f"{LOCK} a==1 b --format json").json["caveats"]
    assert (caveat["kind"], caveat["packages"]) == ("outgrows-library", ["a", "jax"])


def test_an_offer_moves_an_old_library_that_it_would_warn_of(rocmpin, libraries):
    libraries.add(release("a", "1", STALE, "jax"), release("a", "2", THEN, "jax"), sdist("b", "1"))
    report = rocmpin(f"{LOCK} a==1 b --format json").json
    assert ("--override a==2" in report["alternatives"][0], report["caveats"]) == (True, [])


def test_an_offer_moves_a_library_no_further_than_what_it_runs_beside_allows(rocmpin, libraries):
    days = {"0.21.0": STALE, "0.25.0": THEN}
    libraries.add(*(release("tensorflow-probability", version, day, "jax") for version, day in days.items()))
    libraries.add(release("a", "1", STALE, "jax"), release("a", "2", THEN, "jax"), sdist("b", "1"))
    libraries.add(release("tensorflow", "2.13.0", STALE))
    told = rocmpin(f"{LOCK} a==1 b tensorflow==2.13.0 tensorflow-probability==0.21.0").err
    assert "--override a==2" in told
    assert "# a moves: " in told
    assert "0.25.0" not in told


@pytest.mark.parametrize(("pin", "kinds"), [("0.4.14", ["changes-major"]), ("0.4.33", [])])
def test_a_jax_of_over_a_year_after_the_pin_is_not_said_to_work(rocmpin, libraries, pin, kinds):
    libraries.add(release("jax", "0.4.14", "2023-07-27"))
    write(Path("in.txt"), f"jax=={pin}")
    report = rocmpin("lock -r in.txt --rocm 6.4 --python-version 3.11 --format json").json
    first = report["alternatives"][0] if not kinds else next(one for one in report["alternatives"] if "0.4.35" in one)
    assert [caveat["kind"] for caveat in report["caveats"] if caveat["alternative"] == first] == kinds


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        (["a==1"], "", "a1 b1.5"),
        (["a==1", "b"], "", "a1 b1.5"),
        (["a==1"], "--newest-libraries", "a1 b2"),
        (["a"], "", "a1 b2"),
        (["a==1", "b>=2"], "", "a1 b2"),
        (["a==1", "c==2"], "", "a1 b2 c2"),  # its authors ran the two together
        (["a==1", "c==1"], "--override c==2", "a1 b1.5 c2"),
        (["a==1", "d"], "", "a1 b2 d1"),
        (["e==1", "d"], "", "b2 c1 d1 e1"),
    ],
)
def test_old_pins_get_the_major_versions_of_their_time(rocmpin, libraries, cloned, lines, options, expected):
    libraries.add(release("a", "1", THEN, "b"), release("d", "1", NOW, "b>=2"), release("e", "1", THEN, "b", "c"))
    libraries.add(*old_and_new("b"), release("b", "1.5", NOW), *old_and_new("c"))
    cloned("2026-07-01", *lines)
    assert chosen(rocmpin(f"{LOCK} {options} --format json"), libraries) == expected


@pytest.mark.parametrize(("options", "expected"), [("", "a2.4 c1"), ("--allow-sdist b", "a2.3 b1 c1")])
def test_an_old_project_gets_no_far_older_release_to_dodge_an_sdist(rocmpin, libraries, cloned, options, expected):
    libraries.add(release("a", "2.0", STALE), release("a", "2.3", THEN, "b"), release("a", "2.4", NOW))
    libraries.add(source_only("b", "1", STALE), release("c", "1", THEN), release("c", "2", NOW))
    cloned(THEN, "a", "c")
    assert chosen(rocmpin(f"{LOCK} {options} --format json"), libraries) == expected


def test_an_old_project_gets_no_wheel_that_an_sdist_had_superseded(rocmpin, libraries, cloned):
    libraries.add(release("a", "0.1", STALE), source_only("a", "0.2.5", THEN))
    libraries.add(release("a", "0.2.6", NOW), release("a", "0.3", NOW))
    cloned("2024-10-01", "a")
    assert chosen(rocmpin(f"{LOCK} --format json"), libraries) == "a0.2.6"


@pytest.mark.parametrize(
    ("day", "line", "expected"),
    [("2024-10-01", "wandb", "0.22.3"), ("2025-12-01", "wandb", "0.23.0"), ("2024-10-01", "wandb<0.20", "0.18.0")],
)
def test_a_services_client_goes_back_only_as_far_as_it_still_logs_in(rocmpin, libraries, cloned, day, line, expected):
    days = {"0.18.0": "2024-09-11", "0.22.3": "2025-10-28", "0.23.0": "2025-11-11", "0.32.0": "2026-12-01"}
    libraries.add(*(release("wandb", version, uploaded) for version, uploaded in days.items()))
    cloned(day, line)
    assert rocmpin(f"{LOCK} --format json").versions["wandb"] == expected


def test_a_url_of_the_protocol_that_github_shut_off_is_fetched_over_https(rocmpin, libraries, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    hub = tmp_path / "hub"
    commit(project(hub / "team/part", "part"))
    commit(project(hub / "team/tool", "tool"))
    git(hub / "team/tool", "submodule", "add", (hub / "team/part").as_uri(), "part")
    git(hub / "team/tool", "config", "-f", ".gitmodules", "submodule.part.url", "git://github.com/team/part")
    commit(hub / "team/tool")
    monkeypatch.setenv("ROCMPIN_MIRROR", f"https://github.com={hub.as_uri()}")
    assert rocmpin(f"{LOCK} tool@git+git://github.com/team/tool --format json").versions == {"tool": "1.0"}


def test_what_only_an_old_commit_needs_is_put_down_to_its_age(rocmpin, libraries, cloned, tmp_path, monkeypatch):
    for day, needs in (("2024-09-01", [f"gone @ git+{(tmp_path / 'gone').as_uri()}"]), (NOW, [])):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
        commit(project(tmp_path / "tool", "tool", needs))
    cloned("2024-10-01", f"tool @ git+{(tmp_path / 'tool').as_uri()}")
    hint = rocmpin(LOCK).err.partition("hint:")[2]
    assert ("--newest-libraries" in hint, "--without gone" in hint) == (True, True)
    assert [rocmpin(f"{LOCK} {way}").status for way in ("--newest-libraries", "--without gone")] == [0, 0]
