"""A file that is not what its hash says is never used, wherever it comes from."""

from pathlib import Path

import pytest

from rocmpin.network.cache import Cache
from support.hosts import write
from support.server import Reply, anchor, html_page
from support.wheels import sdist, wheel

# Both are sound wheels of one size, so only the hash can tell them apart.
GENUINE = wheel("a", "1", files={"a.py": "genuine"})
ALTERED = wheel("a", "1", files={"a.py": "altered"})


def alter_the_cache(section):
    (path,) = Cache().directory(section).rglob("*.whl")
    path.write_bytes(ALTERED.data)


def test_a_local_file_with_a_wrong_hash_is_refused(rocmpin):
    ALTERED.save(Path("local"))
    write(Path("local/links.html"), html_page([anchor(GENUINE, "")]).body.decode())
    result = rocmpin("download a -d wheels --no-index --find-links local/links.html")
    assert result.status == 3
    assert f"wrong hash: expected sha256 {GENUINE.sha256}, got {ALTERED.sha256}" in result.err
    assert not list(Path().glob("wheels/*.whl"))


def test_a_download_with_a_wrong_hash_is_refused_and_not_kept(rocmpin, index):
    index.add(GENUINE, metadata=True)
    index.routes[f"/files/{GENUINE.filename}"] = Reply(ALTERED.data)
    result = rocmpin("download a -d wheels")
    assert result.status == 3
    assert "wrong hash" in result.err
    assert not list(Cache().root.rglob("*.whl"))


@pytest.mark.parametrize("hashed", [True, False])
def test_a_cached_file_that_was_altered_is_downloaded_again(rocmpin, index, hashed):
    index.add(GENUINE, as_html=True, hashed=hashed)
    index.routes[f"/files/{GENUINE.filename}"].headers["ETag"] = '"unchanged"'
    assert rocmpin("download a -d first").status == 0
    alter_the_cache("files")
    assert rocmpin("download a -d second --offline").status == 3
    assert rocmpin("download a -d second").status == 0
    assert Path("second", GENUINE.filename).read_bytes() == GENUINE.data


@pytest.mark.slow
def test_a_built_wheel_that_was_altered_is_built_again(rocmpin, index):
    index.add(sdist("a", "1"))
    assert rocmpin("download a --allow-sdist a -d first").status == 0
    alter_the_cache("built")
    assert rocmpin("download a --allow-sdist a -d second").status == 0
    assert Path("second", GENUINE.filename).read_bytes() == wheel("a", "1").data


@pytest.mark.parametrize("as_html", [True, False])
def test_a_metadata_file_with_a_wrong_hash_is_refused_and_not_kept(rocmpin, index, as_html):
    """`lock` downloads no wheel, so nothing else would notice the missing requirement."""
    file = index.add(wheel("a", "1", ["b"]), wheel("b", "1"), metadata=True, as_html=as_html)
    path = f"/files/{file.filename}.metadata"
    index.routes[path] = Reply(GENUINE.metadata)
    result = rocmpin("lock a")
    assert (result.status, result.out) == (3, "")
    assert "wrong hash" in result.err
    index.routes[path] = Reply(file.metadata)
    assert rocmpin("lock a --format json").versions == {"a": "1", "b": "1"}
