"""Who gets a login, which failures are tried again, and what the debug log tells."""

import base64
import logging
import ssl

import pytest
import trustme

from rocmpin.urls import Redacted
from support.hosts import write
from support.server import JSON, Index, Reply
from support.wheels import wheel

PAGE = "/simple/a/"


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.fixture
def elsewhere(index):
    """A second server, to which the index redirects for the page of `a`."""
    server = Index()
    server.add(wheel("a", "1"), metadata=True)
    index.routes[PAGE] = Reply(status=302, headers={"Location": server.url + PAGE})
    yield server
    server.close()


@pytest.fixture
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, logger="rocmpin")
    return caplog


def test_netrcs_default_login_is_not_sent_after_a_redirect(rocmpin, index, elsewhere, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(write(tmp_path / "netrc", "default login me password pw\n")))
    assert rocmpin("lock a").status == 0
    assert [asked["Authorization"] for asked in index.hits(PAGE)] == [basic("me:pw")]
    assert [asked["Authorization"] for asked in elsewhere.hits(PAGE)] == [None]


def test_netrcs_login_for_a_named_host_is_sent_after_a_redirect(rocmpin, elsewhere, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(write(tmp_path / "netrc", "machine 127.0.0.1 login me password pw\n")))
    assert rocmpin("lock a").status == 0
    assert [asked["Authorization"] for asked in elsewhere.hits(PAGE)] == [basic("me:pw")]


@pytest.mark.parametrize(
    ("body", "requests"),
    [
        (b'{"files": [{"filename": "a-1', 3),
        (b'{"meta": {"api-version": "2.0"}, "files": []}', 1),
        (b'{"meta": {"api-version": "2.0, cut short"}, "files": []}', 1),
    ],
)
def test_of_bad_pages_only_a_truncated_one_is_asked_for_again(rocmpin, index, body, requests):
    index.routes[PAGE] = Reply(body, headers={"Content-Type": JSON})
    assert rocmpin("lock a --retries 2").status == 3
    assert len(index.hits(PAGE)) == requests


def test_an_untrusted_certificate_is_not_tried_again(rocmpin, debug_log):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    server = Index(context)
    result = rocmpin("lock a -i", server.simple)
    server.close()
    assert "SSL_CERT_FILE" in result.err
    assert "giving up" in debug_log.text
    assert "retrying" not in debug_log.text


def test_the_log_tells_of_requests_retries_and_the_cache(rocmpin, index, debug_log):
    file = index.add(wheel("a", "1"), metadata=True, headers={"Cache-Control": "max-age=600"})
    index.routes[PAGE] = [Reply(status=503), index.routes[PAGE]]
    page = index.url + PAGE
    rocmpin("download a -d wheels")
    for line in (f"cache miss: page {page}", f"GET {page}: 503", f"retrying {page}", f"GET {page}: 200", "index-url"):
        assert line in debug_log.text
    rocmpin("download a -d wheels")
    for what in (f"page {page}", f"metadata of {file.filename}", f"file {file.filename}"):
        assert f"cache hit: {what}" in debug_log.messages


def test_the_log_holds_no_secret(rocmpin, index, elsewhere, debug_log, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", "s3cret-path")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("://", "://me:s3cret-login@") + "/s3cret-path/")
    signed = Reply(status=302, headers={"Location": f"{elsewhere.url}{PAGE}?jwt=s3cret-query"})
    index.routes["/s3cret-path/a/"] = [Reply(status=503), signed]
    assert rocmpin("download a -d wheels").status == 0
    assert f"GET {elsewhere.url}{PAGE}?****: 200" in debug_log.messages
    assert "s3cret" not in debug_log.text
    assert basic("me:s3cret-login") not in debug_log.text


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host.invalid/whl/rocm6.2/jax-rocm60-plugin/", "https://host.invalid/whl/rocm6.2/jax-rocm60-plugin/"),
        ("https://me:pw@host.invalid/a.whl?x=1#sha256=00", "https://host.invalid/a.whl?****"),
        ("https://host.invalid/Zx81kQp02LmN7aBc/simple/", "https://host.invalid/****/simple/"),
        ("https://host.invalid/t/01234567-89ab-cdef-0123-456789abcdef/a/", "https://host.invalid/t/****/a/"),
    ],
)
def test_a_url_in_the_log(url, shown):
    assert str(Redacted(url)) == shown


@pytest.mark.parametrize("status", [304, 404, 302])
def test_an_answer_that_is_not_read_does_not_cost_the_connection(rocmpin, index, monkeypatch, status):
    names = [f"p{number}" for number in range(20)]
    needs = [[following] for following in names[1:]] + [[]]
    index.add(*map(wheel, names, "1" * len(names), needs), metadata=True, headers={"ETag": '"same"'})
    line = "lock p0"
    if status == 304:
        assert rocmpin(line).status == 0
    elif status == 404:
        line += f" --index-url {index.url}/simple --extra-index-url {index.url}/empty"
    else:
        for name in names:
            index.routes[f"/moved/{name}/"] = Reply(b"Moved", 302, {"Location": f"/simple/{name}/"})
        line += f" --index-url {index.url}/moved"
    connections = []
    monkeypatch.setattr(index._http, "verify_request", lambda _, client: connections.append(client) or True)
    assert rocmpin(line).status == 0
    assert 0 < len(connections) < len(names) / 2
