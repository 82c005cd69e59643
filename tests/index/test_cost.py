"""Resolving fetches no whole wheel while there is another way, whatever the server lacks."""

import random
from dataclasses import replace

import pytest

from rocmpin.cli import console
from rocmpin.network import lazy_wheel
from rocmpin.network.cache import Cache
from support.server import Reply
from support.wheels import wheel

BLOB = random.Random(0).randbytes(1_500_000)
TAIL = 256 * 1024
UNHASHED = {"as_html": True, "hashed": False}


def large(name, version, *requires):
    return wheel(name, version, requires, files={f"{name}/blob": BLOB})


# The two newest releases of `a` are read and rejected.
REJECTED = [large("a", "3", "b>5"), large("a", "2", "b>4")]
CHOSEN = [large("a", "1", "b"), large("b", "1")]


def downloaded():
    return sorted(path.name for path in Cache().directory("files").glob("*/*"))


def with_etags(index):
    for file in (*REJECTED, *CHOSEN):
        index.routes[f"/files/{file.filename}"].headers["ETag"] = f'"{file.sha256[:8]}"'


@pytest.mark.parametrize(
    ("offer", "bytes_of_each"),
    [({"metadata": True}, 0), (UNHASHED | {"metadata": True}, 0), ({}, TAIL), (UNHASHED, TAIL)],
)
def test_a_dry_run_downloads_no_wheel(rocmpin, index, offer, bytes_of_each):
    index.add(*REJECTED, *CHOSEN, **offer)
    result = rocmpin("install a --dry-run --format json")
    assert (result.versions, downloaded()) == ({"a": "1", "b": "1"}, [])
    assert {index.bytes_of(file.filename) for file in (*REJECTED, *CHOSEN)} == {bytes_of_each}
    assert "Downloading" not in result.err


def test_nor_does_a_refusal(rocmpin, index):
    index.add(*REJECTED, *CHOSEN, **UNHASHED)
    assert (rocmpin("lock a>1").status, downloaded()) == (1, [])


def test_lock_downloads_only_the_plan_to_hash_it_and_says_so_once(rocmpin, index):
    index.add(*REJECTED, *CHOSEN, **UNHASHED)
    with_etags(index)
    first = rocmpin("lock a")
    assert downloaded() == [file.filename for file in CHOSEN]
    assert all(file.sha256 in first.out for file in CHOSEN)
    assert first.err.count("Downloading") == 1
    index.answers.clear()
    again = rocmpin("lock a")
    assert (again.out, "Downloading" in again.err, index.bytes_of(".whl")) == (first.out, False, 0)


def test_a_dry_run_can_be_repeated_offline(rocmpin, index):
    index.add(*REJECTED, *CHOSEN, **UNHASHED)
    line = "install a --dry-run --format json"
    assert rocmpin(line).versions == rocmpin(line, "--offline").versions == {"a": "1", "b": "1"}


@pytest.mark.parametrize("ranges", [True, False])
def test_a_wheel_with_no_hash_is_read_again_once_it_changes(rocmpin, index, ranges):
    for number, needed in enumerate("bc"):
        file = index.add(large("a", "1", needed), wheel(needed, "1"), ranges=ranges, **UNHASHED)
        index.routes[f"/files/{file.filename}"].headers["ETag"] = f'"{number}"'
        assert rocmpin("lock a --format json").versions == {"a": "1", needed: "1"}


def test_a_wheel_that_changes_between_its_metadata_and_its_hash_is_not_locked(rocmpin, index):
    file = index.add(large("a", "1"), **UNHASHED)
    index.routes[f"/files/{file.filename}"] = [Reply(file.data), Reply(large("a", "1", "b").data)]
    result = rocmpin("lock a")
    assert (result.status, "disagrees" in result.err) == (3, True)


def test_with_no_ranges_only_what_the_search_reads_is_downloaded_and_only_once(rocmpin, index):
    """The newest `b` is what a prefetch would guess at."""
    index.add(large("a", "1", "b", "c"), large("b", "2"), large("b", "1"), ranges=False)
    index.add(wheel("c", "1", ["b<2"]), metadata=True)
    result = rocmpin("lock a b<2 --format json")
    assert downloaded() == ["a-1-py3-none-any.whl", "b-1-py3-none-any.whl"]
    assert result.err.count("to read their metadata") == 1
    assert rocmpin("install a b<2").status == 0
    whole = [path for path, asked in index.requests if path.endswith(".whl") and "Range" not in asked]
    assert sorted(whole) == [
        "/files/a-1-py3-none-any.whl",
        "/files/b-1-py3-none-any.whl",
        "/files/c-1-py3-none-any.whl",
    ]


@pytest.fixture
def vendors(replica, monkeypatch):
    """The replica, whose wheels count as large, as the real ones are."""
    monkeypatch.setattr(lazy_wheel, "_SMALL_FILE", 0)
    return replica


def test_choosing_a_rocm_downloads_none_of_the_builds_that_it_tries(rocmpin, vendors):
    result = rocmpin("install torch==2.9.1 --gfx gfx1151 --dry-run --format json")
    assert "torch" in result.versions
    assert [name for name in downloaded() if name.endswith(".whl")] == []


def test_with_no_ranges_an_offer_takes_a_vendors_build_as_the_matrix_lists_it(rocmpin, vendors, monkeypatch):
    answer = vendors.fallback
    monkeypatch.setattr(vendors, "fallback", lambda path: replace(answer(path), ranges=False))
    result = rocmpin("lock torch==2.13.0 --rocm 7.2 --python-version 3.9")
    assert (result.status, "--python-version 3.1" in result.err) == (1, True)
    assert any("/torch-2.13.0+rocm7.2" in path for path, _ in vendors.requests)
    assert not any(name.startswith("torch-2.13.0") for name in downloaded())


def test_a_log_gets_one_total_for_all_downloads_each_minute(monkeypatch, capsys):
    seconds = iter([0, 30, 61, 62])
    monkeypatch.setattr(console.time, "monotonic", lambda: next(seconds, 62))
    listener = console.Console()
    with listener.transfer("a.whl", None) as first, listener.transfer("b.whl", None) as second:
        first(0, 3_000_000)
        second(500_000, 1_000_000)
        first(1_500_000, 3_000_000)
        first(2_000_000, 3_000_000)
    assert capsys.readouterr().err == "Downloaded 2.0 MB of 4.0 MB so far\n"


def test_an_installed_wheel_is_not_downloaded_to_see_that_it_is_the_same(rocmpin, index):
    index.add(*CHOSEN, **UNHASHED)
    assert rocmpin("install a").status == 0
    rocmpin("cache clear")
    result = rocmpin("install a --upgrade --dry-run --format json")
    assert (result.versions, downloaded()) == ({"a": "1", "b": "1"}, [])
