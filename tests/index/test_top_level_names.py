"""The names that a wheel makes importable are read from its directory, and never by downloading a large one."""

import random
from contextlib import closing

import pytest
from packaging.version import Version

from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.listings import IndexOptions, Sources
from rocmpin.matrix import load_matrix
from rocmpin.network.auth import CredentialStore
from rocmpin.network.cache import Cache
from rocmpin.network.pipconfig import PipConfig
from rocmpin.network.transport import Mirrors, Transport
from rocmpin.network.workers import in_parallel
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact
from support.server import Reply
from support.wheels import sdist, wheel

LARGE = wheel("a", "1", files={"alpha/blob": random.Random(0).randbytes(2_000_000)})
PATH = f"/files/{LARGE.filename}"


def new_run(*, offline=False):
    pip = PipConfig.load()
    transport = Transport(pip, CredentialStore(), Mirrors(), offline=offline, retries=0)
    return closing(IndexCatalog(load_matrix(), Sources(IndexOptions(), pip, Cache()), transport, Progress()))


def on(index, file, *, hashed=True):
    url = f"{index.url}/files/{file.filename}"
    return Artifact("a", Version("1"), file.filename, url, sha256=file.sha256 if hashed else None)


def names(artifact, *, offline=False):
    with new_run(offline=offline) as catalog:
        return catalog.top_level_names(artifact)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["PIL/__init__.py", "PIL/deep/x.py", "six.py"], {"PIL", "six"}),
        (["google/protobuf/__init__.py"], {"google"}),
        (["_fast.cpython-311-x86_64-linux-gnu.so", "_win.cp311-win_amd64.pyd", "old.pyc"], {"_fast", "_win", "old"}),
        (["a-1.data/purelib/pure/x.py", "a-1.data/platlib/plat.abi3.so", "a-1.data/scripts/s.py"], {"pure", "plat"}),
        (["a.libs/libz.so", "a-stubs/x.pyi", "LICENSE", "x.pyi", "__pycache__/x.pyc", "in/deep.pth"], {"in"}),
        (["a.pth", "b.py"], {"*", "b"}),
        (["a-1.data/purelib/a.pth"], {"*"}),
        ([], set()),
    ],
)
def test_what_counts_as_a_name(index, paths, expected):
    assert names(on(index, index.add(wheel("a", "1", files=dict.fromkeys(paths, ""))))) == expected


def test_many_threads_make_one_small_request_and_the_next_run_none(index):
    artifact = on(index, index.add(LARGE))
    with new_run() as catalog:
        assert in_parallel(catalog.top_level_names, [artifact] * 8, 8) == [{"alpha"}] * 8
    assert names(artifact) == names(artifact, offline=True) == {"alpha"}
    assert index.answers == [(PATH, 206, 256 * 1024)]


def test_the_answer_for_a_wheel_with_no_hash_lasts_until_the_file_changes(index):
    artifact = on(index, LARGE, hashed=False)
    index.routes[PATH] = Reply(LARGE.data, headers={"ETag": '"1"'})
    assert names(artifact) == names(artifact) == names(artifact, offline=True) == {"alpha"}
    assert [status for _, status, _ in index.answers] == [206, 304]
    index.routes[PATH] = Reply(wheel("a", "1", files={"beta.py": ""}).data, headers={"ETag": '"2"'})
    assert names(artifact) == {"beta"}


@pytest.mark.parametrize("status", [200, 400, 416, 501])
def test_a_server_that_takes_no_suffix_range_is_asked_for_another(index, status):
    index.routes[PATH] = Reply(LARGE.data, suffix_status=status)
    assert names(on(index, LARGE)) == {"alpha"}
    assert index.answers[1:] == [(PATH, 206, 1), (PATH, 206, 256 * 1024)]


@pytest.mark.parametrize("hashed", [True, False])
def test_with_no_ranges_only_a_small_wheel_or_a_cached_one_is_read(index, hashed):
    small = index.add(wheel("small", "1"), LARGE, ranges=False)
    index.routes[PATH].headers["ETag"] = '"1"'
    large = on(index, LARGE, hashed=hashed)
    assert (names(on(index, small, hashed=hashed)), names(large)) == ({"small"}, None)
    with new_run() as catalog:
        catalog.file(large)
    assert names(large) == {"alpha"}


def test_a_wheel_in_a_directory_is_read_where_it_is(tmp_path):
    artifact = Artifact("a", Version("1"), LARGE.filename, (tmp_path / LARGE.filename).as_uri())
    assert names(artifact) is None
    LARGE.save(tmp_path)
    assert names(artifact, offline=True) == {"alpha"}


@pytest.mark.parametrize("reply", [Reply(status=404), Reply(status=503), Reply(b"no archive")])
def test_a_failure_is_no_answer(index, reply):
    index.routes[PATH] = reply
    assert names(on(index, LARGE)) is None


def test_nothing_is_asked_of_an_sdist_or_offline(index):
    source = index.add(sdist("a", "1"), LARGE)
    assert (names(on(index, source)), names(on(index, LARGE), offline=True), index.requests) == (None, None, [])
