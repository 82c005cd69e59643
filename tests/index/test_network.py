"""Each fault ends in the right result, or in exit 3 with the URL and the cause. None ends in another package."""

import base64
import os
import random
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trustme

from rocmpin.index import client
from rocmpin.network.cache import Cache
from rocmpin.network.pipconfig import PipConfig, _from_pip, _index_from_help, default_index
from support.hosts import run, write
from support.server import JSON, Index, Reply, Server, anchor, html_page, json_page
from support.wheels import wheel

PAGE = "/simple/a/"
BIG = wheel("a", "2", ["b"], files={"a/blob": random.Random(0).randbytes(900_000)})
FILE = f"/files/{BIG.filename}"
HTML = {"Content-Type": "text/html"}


@pytest.fixture
def served(index):
    """There is an older release too, for a careless client to fall back on."""
    index.add(wheel("a", "1"), BIG, wheel("b", "1"), metadata=True)
    return index


def downloaded(rocmpin, *more):
    result = rocmpin("download a -d wheels --timeout 0.4", *more)
    assert result.status == 0, result.err
    return Path("wheels", BIG.filename).read_bytes()


@pytest.mark.parametrize(
    ("offer", "whole_downloads"),
    [
        ({"metadata": True}, 0),
        ({"as_html": True, "metadata": True}, 0),
        ({}, 0),
        ({"as_html": True}, 0),
        ({"ranges": False}, 0),  # it is small enough to be read from the answer to the range request
        ({"as_html": True, "hashed": False}, 1),
    ],
)
def test_metadata_comes_by_the_cheapest_way_on_offer(rocmpin, index, offer, whole_downloads):
    index.add(BIG, wheel("b", "1"), **offer)
    assert rocmpin("lock a --format json").json["packages"][0]["sha256"] == BIG.sha256
    assert len([asked for asked in index.hits(BIG.filename) if "Range" not in asked]) == whole_downloads
    assert bool(index.hits(BIG.filename)) != offer.get("metadata", False)


def test_a_directory_too_big_for_one_range_takes_more(rocmpin, index):
    many = index.add(wheel("a", "1", ["b"], files={f"a/{'x' * 80}{n}.py": "" for n in range(4000)}), wheel("b", "1"))
    assert rocmpin("lock a --format json").versions == {"a": "1", "b": "1"}
    assert all("Range" in asked for asked in index.hits(many.filename))


@pytest.mark.slow
@pytest.mark.parametrize("path", [PAGE, FILE, f"{FILE}.metadata"])
@pytest.mark.parametrize("fault", ["503", "cut", "stall"])
def test_passing_faults_are_retried(rocmpin, served, path, fault):
    good = served.routes[path]
    bad = (
        Reply(status=503)
        if fault == "503"
        else Reply(good.body, headers=good.headers, cut_at=20, stall=fault == "stall")
    )
    served.routes[path] = [bad, bad, good]
    assert downloaded(rocmpin) == BIG.data


def test_pauses_grow_and_retry_after_is_honoured_up_to_a_limit(rocmpin, served, monkeypatch):
    pauses, wait = [], threading.Event.wait

    def noted(event, timeout=None):
        return wait(event) if timeout is None else pauses.append(timeout)

    monkeypatch.setattr(threading.Event, "wait", noted)
    limited = [Reply(status=429, headers={"Retry-After": seconds}) for seconds in (7, 9999)]
    served.routes[PAGE] = [Reply(status=500), Reply(status=502), *limited, served.routes[PAGE]]
    assert rocmpin("lock a").status == 0
    assert pauses == [0.005, 0.01, 7, 60]


LOGIN = b'<html><body><form action="/login?next=/simple/a/"><input type="password"></form></body></html>'
WHOLE = html_page([anchor(wheel("a", "1"), "/files/"), anchor(BIG, "/files/")]).body


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "reply", "cause"),
    [
        (PAGE, Reply(status=503), "HTTP 503 Service Unavailable (tried 3 times)"),
        (PAGE, Reply(status=403), "HTTP 403"),
        (PAGE, Reply(status=401), "netrc"),
        (PAGE, Reply(b"{" * 99, headers={"Content-Type": JSON}, cut_at=5, stall=True), "stalled"),
        (PAGE, Reply(b'{"files": [{"filename": "a-1', headers={"Content-Type": JSON}), "cut short"),
        (PAGE, Reply(b'{"meta": {"api-version": "2.0"}, "files": []}', headers={"Content-Type": JSON}), "version 2.0"),
        (PAGE, Reply(WHOLE, headers=HTML, cut_at=WHOLE.index(b"<br/>") + 5, length=False), "cut short"),
        (PAGE, Reply(LOGIN, headers=HTML), "login"),
        (PAGE, Reply(b"<html><body>Please sign in</body></html>", headers=HTML), "login"),
        (PAGE, Reply(b"", headers=HTML), "no distributions"),
        (PAGE, Reply(status=302, headers={"Location": PAGE}), "redirects"),
        (PAGE, Reply(status=302, headers={"Location": "file:///etc/hostname"}), "protocol"),
        (FILE, Reply(status=404), "HTTP 404"),
        (FILE, Reply(BIG.data[:-1] + b"x"), "wrong hash"),
        (FILE, Reply(BIG.data + b"x"), "wrong size"),
        (FILE, Reply(LOGIN, headers=HTML), "wrong hash"),
        (FILE, Reply(BIG.data, cut_at=10, ranges=False), "tried 3 times"),
        (f"{FILE}.metadata", Reply(BIG.metadata.replace(b"Requires-Dist: b\n", b"")), "wrong hash"),
    ],
)
def test_lasting_faults_are_exit_3(rocmpin, served, env, path, reply, cause):
    served.routes[path] = reply
    result = rocmpin("install a --timeout 0.3 --retries 2")
    assert (result.status, env.versions) == (3, {})
    assert served.url + path in result.err
    assert cause in result.err


def test_an_extra_index_that_is_down_is_not_passed_over(rocmpin, served):
    served.routes["/extra/a/"] = Reply(status=503)
    assert rocmpin("lock a --extra-index-url", f"{served.url}/extra").status == 3
    served.routes["/extra/a/"] = Reply(status=404)
    assert rocmpin("lock a --extra-index-url", f"{served.url}/extra").status == 0


def test_a_project_with_no_files_is_absent_not_an_outage(rocmpin, index):
    index.routes[PAGE] = html_page(["<h1>Links for a</h1>"])
    assert rocmpin("lock a").status == 1


def test_an_oversized_page_names_the_limit(rocmpin, served, monkeypatch):
    monkeypatch.setattr("rocmpin.network.transport.SIZE_LIMIT", 100)
    assert "limit of 64 MiB" in rocmpin("lock a").err


def test_metadata_that_disagrees_with_the_wheel_is_caught_and_then_mended(rocmpin, index, env):
    liar = wheel("a", "2", ["b"])
    liar.metadata = wheel("a", "2").metadata
    index.add(liar, wheel("b", "1"), metadata=True)
    result = rocmpin("install a")
    assert (result.status, "disagrees" in result.err, env.versions) == (3, True, {})
    assert (rocmpin("install a").status, env.versions) == (0, {"a": "2", "b": "1"})


def test_a_cut_download_resumes_for_as_long_as_it_gets_further(rocmpin, served):
    served.routes[FILE] = Reply(BIG.data, cut_at=100_000)
    assert downloaded(rocmpin, "--retries", 1) == BIG.data
    assert [asked["Range"] for asked in served.hits(BIG.filename)][:3] == [None, "bytes=100000-", "bytes=200000-"]


@pytest.mark.parametrize("damage", [False, True])
def test_a_download_resumes_across_runs(rocmpin, served, damage):
    served.routes[FILE] = [Reply(BIG.data, cut_at=500_000), Reply(BIG.data)]
    assert rocmpin("download a -d wheels --retries 0").status == 3
    if damage:
        next(p for p in Cache().directory("partial").iterdir() if p.stat().st_size == 500_000).write_bytes(
            bytes(500_000)
        )
    assert downloaded(rocmpin) == BIG.data
    assert [asked["Range"] for asked in served.hits(BIG.filename)] == [None, "bytes=500000-", *[None] * damage]


@pytest.mark.parametrize(
    "answer", [Reply(BIG.data, ranges=False), Reply(BIG.data, 206, {"Content-Range": f"bytes 0-9/{len(BIG.data)}"})]
)
def test_a_server_that_ignores_or_botches_the_range_is_read_from_the_start(rocmpin, served, answer):
    served.routes[FILE] = [Reply(BIG.data, cut_at=500_000), answer, Reply(BIG.data)]
    assert downloaded(rocmpin) == BIG.data


def test_logins_go_to_their_own_site_and_nowhere_else(rocmpin, served, env, tmp_path):
    other = Server()
    other.routes[FILE], served.routes[FILE] = (
        served.routes[FILE],
        Reply(status=307, headers={"Location": other.url + FILE}),
    )
    secret = served.simple.replace("://", "://me:s3cr%40t@")
    results = [
        rocmpin(line, "-i", secret)
        for line in ("lock a -o lock.txt", "lock a --format pylock", "install a --format json", "lock a==9")
    ]
    served.routes[PAGE] = Reply(status=500)
    results.append(rocmpin("lock a -i", secret))
    other.close()
    assert [result.status for result in results] == [0, 0, 0, 1, 3]
    assert {asked["Authorization"] for _, asked in served.requests} == {
        "Basic " + base64.b64encode(b"me:s3cr@t").decode()
    }
    assert [asked["Authorization"] for _, asked in other.requests] == [None]
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert not any(b"s3cr" in data for data in [*written, *((r.out + r.err).encode() for r in results)])


def test_a_password_with_a_space_is_a_password_too(rocmpin, served):
    result = rocmpin("lock b -i", served.simple.replace("://", "://me:two words@"))
    assert (result.status, "words" in result.out) == (0, False)


def test_netrc_gives_a_login(rocmpin, served, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(write(tmp_path / "netrc", "machine 127.0.0.1 login me password pw\n")))
    rocmpin("lock b")
    assert served.hits("/simple/b/")[0]["Authorization"] == "Basic " + base64.b64encode(b"me:pw").decode()


def test_links_are_relative_to_where_a_redirect_led(rocmpin, index):
    file = wheel("a", "1")
    index.routes |= {PAGE: Reply(status=301, headers={"Location": "/moved/a/"}), "/moved/a/": json_page([file], "")}
    index.routes[f"/moved/a/{file.filename}"] = Reply(file.data)
    assert rocmpin("lock a --format json").json["packages"][0]["url"] == f"{index.url}/moved/a/{file.filename}"


@pytest.mark.parametrize("variable", ["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_TRUSTED_HOST"])
def test_a_private_ca(rocmpin, tmp_path, monkeypatch, variable):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = Index(context)
    server.add(wheel("a", "1"))
    refused = rocmpin("lock a -i", server.simple)
    monkeypatch.setenv(variable, "127.0.0.1" if variable == "PIP_TRUSTED_HOST" else str(tmp_path / "ca.pem"))
    accepted = rocmpin("lock a -i", server.simple)
    server.close()
    assert (refused.status, "SSL_CERT_FILE" in refused.err, accepted.status) == (3, True, 0)


@pytest.mark.parametrize("variable", ["PIP_PROXY", "HTTP_PROXY"])
def test_a_proxy(rocmpin, served, monkeypatch, variable):
    """Nothing listens at the index's URL, so every answer came from the proxy."""
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.setenv(variable, served.url)
    assert rocmpin("lock a --format json -i http://127.0.0.1:9/simple").versions == {"a": "2", "b": "1"}


def test_a_fresh_page_is_not_asked_for_and_a_stale_one_only_whether_it_changed(rocmpin, index, monkeypatch):
    index.add(wheel("a", "1"), headers={"Cache-Control": "max-age=600", "ETag": '"1"'})
    first = rocmpin("lock a").out
    index.requests.clear()
    assert (rocmpin("lock a").out, index.requests) == (first, [])
    monkeypatch.setattr(client.time, "time", lambda: 9e9)
    assert rocmpin("lock a").out == first
    assert [asked["If-None-Match"] for _, asked in index.requests] == ['"1"']


def test_offline_uses_the_cache_and_says_what_it_lacks(rocmpin, served, env):
    downloaded(rocmpin)
    served.requests.clear()
    assert rocmpin("install a --offline").status == 0
    missing = rocmpin("lock c --offline")
    assert (missing.status, "is not in the cache" in missing.err, served.requests) == (3, True, [])


def test_a_file_with_no_hash_is_not_assumed_to_stay_the_same(rocmpin, index):
    for text in ("first", "uploaded again"):
        file = index.add(wheel("a", "1", files={"a.py": text}), as_html=True, hashed=False)
        assert file.sha256 in rocmpin("lock a").out


def test_a_damaged_cache_heals_itself(rocmpin, served):
    downloaded(rocmpin)
    for path in (path for path in Cache().root.rglob("*") if path.is_file()):
        path.write_bytes(path.read_bytes()[:-3] + b"bad")
    Path("wheels", BIG.filename).unlink()
    assert downloaded(rocmpin) == BIG.data
    assert rocmpin("download a -d again --offline").status == 0


def test_a_cache_that_cannot_be_written_only_costs_time(rocmpin, served, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMPIN_CACHE_DIR", str(write(tmp_path / "a-file") / "cache"))
    assert downloaded(rocmpin) == BIG.data


@pytest.mark.slow
def test_many_processes_share_the_cache(served):
    runs = [subprocess.Popen([sys.executable, "-m", "rocmpin", "download", "a", "-q", "-d", f"w{n}"]) for n in range(5)]
    assert [process.wait() for process in runs] == [0] * 5
    assert {Path(f"w{n}", BIG.filename).read_bytes() for n in range(5)} == {BIG.data}


def test_the_cache_is_shown_and_cleared_and_nothing_else_in_its_directory(rocmpin, served):
    downloaded(rocmpin)
    mine = write(Cache().root / "mine.txt")
    assert rocmpin("cache --format json").json["sections"]["files"]["bytes"] > len(BIG.data)
    rocmpin("cache clear")
    assert [path for path in Cache().root.rglob("*") if path.is_file()] == [mine]


@pytest.mark.slow
def test_pips_configuration_is_read_as_pip_reads_it(tmp_path, monkeypatch):
    write(
        tmp_path / "etc/pip/pip.conf",
        "[global]\ntimeout = 1\nretries = 1\nproxy = site\n[install]\nfind_links =\n  a\n  b\n",
    )
    write(tmp_path / "home/.config/pip/pip.conf", "[global]\nretries = 2\nfind-links = c\ncert = user%s\n")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "etc"))
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "3")
    config, listed = PipConfig.load(), _from_pip()
    assert (config.text("timeout"), config.words("find-links")) == ("3", ["a", "b"])
    assert [config.text(key) for key in ("retries", "proxy", "cert")] == [
        listed["global"][key] for key in ("retries", "proxy", "cert")
    ]
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write(tmp_path / "own.conf", "[global]\nproxy = own\n")))
    config, listed = PipConfig.load(), _from_pip()
    assert (
        (config.text("proxy"), config.text("retries"))
        == (listed["global"]["proxy"], listed["global"]["retries"])
        == ("own", "1")
    )


@pytest.mark.slow
def test_both_ways_of_asking_pip_for_its_index_agree():
    assert default_index(Cache()).url == _index_from_help()[0]


def test_the_guard_refuses_other_hosts_here_and_in_subprocesses():
    """Only the audit event is raised: no connection is tried."""
    with pytest.raises(BaseException, match="tried to reach"):
        sys.audit("socket.getaddrinfo", "example.invalid", 443, 0, 0, 0)
    assert "support/guard" in run([sys.executable, "-c", "import sitecustomize; print(sitecustomize.__file__)"])
    assert os.environ["HTTPS_PROXY"] == "http://127.0.0.1:9"
