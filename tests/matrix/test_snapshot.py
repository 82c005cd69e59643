"""The parsed matrix is kept in the cache, and never trusted when it is stale, damaged or another's to write."""

import pytest

from rocmpin.matrix.loader import load_with_snapshot
from support.hosts import write


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "matrix.toml", "first")


@pytest.fixture
def snapshot(tmp_path, source):
    assert load_with_snapshot(source, lambda: "kept") == "kept"
    (path,) = (tmp_path / "cache").rglob("matrix-*")
    return path


def test_it_is_parsed_once(source, snapshot):
    assert load_with_snapshot(source, lambda: "parsed again") == "kept"


def test_a_changed_file_is_parsed_again(source, snapshot):
    source.write_text("and second")
    assert load_with_snapshot(source, lambda: "parsed again") == "parsed again"


def test_damage_heals(source, snapshot):
    snapshot.write_bytes(snapshot.read_bytes().replace(b"kept", b"kelp"))
    assert load_with_snapshot(source, lambda: "parsed again") == "parsed again"
    assert load_with_snapshot(source, lambda: "and again") == "parsed again"


def test_a_file_that_others_could_write_is_not_read(source, snapshot):
    snapshot.chmod(0o664)
    assert load_with_snapshot(source, lambda: "parsed again") == "parsed again"
    assert snapshot.stat().st_mode & 0o777 == 0o600


def test_a_cache_that_cannot_be_written_costs_only_time(source, monkeypatch):
    monkeypatch.setenv("ROCMPIN_CACHE_DIR", str(source))
    assert load_with_snapshot(source, lambda: "parsed") == "parsed"
