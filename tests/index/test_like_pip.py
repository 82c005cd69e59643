"""Files, settings and pages mean what they mean to pip, which is run beside rocmpin on the same servers."""

import base64
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import pytest
import trustme

from rocmpin.network.connections import Proxies
from rocmpin.network.pipconfig import PipConfig
from support.hosts import write
from support.server import JSON, Index, Reply, anchor, json_page
from support.wheels import wheel

A1, A2, B1 = wheel("a", "1"), wheel("a", "2"), wheel("b", "1")
HTML = {"Content-Type": "text/html"}


def pip_plan(*arguments):
    """What pip would install, or None if it fails."""
    command = [sys.executable, "-m", "pip", "install", "-qI", "--dry-run", "--no-cache-dir", "--report", "-"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        return None
    return {item["metadata"]["name"]: item["metadata"]["version"] for item in json.loads(done.stdout)["install"]}


@pytest.fixture
def both(rocmpin):
    def plan(*arguments):
        result = rocmpin("lock --format json", *arguments)
        ours = result.versions if result.status == 0 else None
        assert ours == pip_plan(*arguments), result.err
        return ours

    return plan


@pytest.fixture
def other():
    server = Index()
    yield server
    server.close()


def require_logins(server, monkeypatch, logins):
    """Each path below a key of `logins` wants that login."""
    serve = server._reply_to

    def reply_to(path):
        sent = server.hits(path)[-1]["Authorization"]
        for directory, login in logins.items():
            if path.startswith(directory) and sent != "Basic " + base64.b64encode(login.encode()).decode():
                return Reply(status=401)
        return serve(path)

    monkeypatch.setattr(server, "_reply_to", reply_to)


@pytest.mark.slow
def test_a_wheel_for_both_c_libraries_is_seen(both, index):
    index.add(wheel("a", "1", tag="py3-none-manylinux1_x86_64.musllinux_1_1_x86_64"))
    index.add(wheel("a", "2", tag="py3-none-musllinux_1_1_x86_64"))
    assert both("a") == {"a": "1"}


@pytest.mark.slow
def test_a_page_need_not_close_its_body(both, index):
    index.add(A1)
    index.routes["/simple/a/"] = Reply(f"<html><body>{anchor(A1, '/files/')}".encode(), headers=HTML)
    assert both("a") == {"a": "1"}


@pytest.mark.slow
def test_an_index_url_drops_earlier_extra_indexes(both, index, other, monkeypatch):
    index.add(A1)
    other.add(A2)
    write(Path("main.txt"), f"--index-url {index.simple}\na\n")
    write(Path("extra.txt"), f"--extra-index-url {other.simple}\n")
    write(Path("line.txt"), f"--extra-index-url {other.simple} -i {index.simple}\na\n")
    assert both("-r", "extra.txt", "-r", "main.txt") == {"a": "1"}
    assert both("-r", "main.txt", "-r", "extra.txt") == {"a": "2"}
    assert both("-r", "line.txt") == {"a": "2"}
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", other.simple)
    assert both("-r", "main.txt") == {"a": "1"}


@pytest.mark.slow
def test_options_may_be_abbreviated(both, index, other):
    other.add(A1)
    write(Path("r.txt"), f"--extra {other.simple}\na --has=sha256:{A1.sha256}\n")
    assert both("-r", "r.txt") == {"a": "1"}
    write(Path("r.txt"), f"--extra {other.simple}\n--no\na\n")
    assert both("-r", "r.txt") is None


@pytest.mark.slow
def test_all_releases_means_pre(both, index):
    index.add(A1, wheel("a", "2rc1"))
    write(Path("r.txt"), "--all-releases :all:\na\n")
    assert both("-r", "r.txt") == {"a": "2rc1"}


@pytest.mark.slow
def test_only_find_links_starts_from_the_file(both, index):
    for directory, file in (("w", A1), ("sub/w", A2), ("only", B1)):
        Path(directory).mkdir(parents=True)
        Path(directory, file.filename).write_bytes(file.data)
    write(Path("sub/links.txt"), "-f w\n-f only\na\nb\n")
    write(Path("sub/path.txt"), f"./w/{A1.filename}\n")
    assert both("-r", "sub/links.txt") == {"a": "2", "b": "1"}
    assert both("-r", "sub/path.txt") == {"a": "1"}


@pytest.mark.slow
def test_files_may_be_urls(both, rocmpin, index, monkeypatch):
    index.add(A1, A2, B1)
    index.routes |= {"/c.txt": Reply(b"a<2\n"), "/sub/r.txt": Reply(b"-c ../c.txt\na\n")}
    write(Path("r.txt"), f"-r {index.url}/sub/r.txt\nb\n")
    assert both("-r", f"{index.url}/sub/r.txt") == {"a": "1"}
    assert both("-r", "r.txt") == {"a": "1", "b": "1"}
    assert "is a URL" in rocmpin("audit r.txt --rocm 6.2").err
    monkeypatch.setenv("PIP_CONSTRAINT", f"{index.url}/c.txt")
    assert both("a") == {"a": "1"}
    monkeypatch.setenv("PIP_CONSTRAINT", f"{index.url}/missing.txt")
    assert both("a") is None


@pytest.mark.slow
def test_lines_of_a_constraints_file(both, index):
    index.add(A1, B1)
    write(Path("b.txt"), "b\n")
    write(Path("nested.txt"), "-c c.txt\na\n")
    write(Path("c.txt"), "-r b.txt\n")
    assert both("a", "-c", "c.txt") == both("-r", "nested.txt") == {"a": "1", "b": "1"}
    Path("x").mkdir()
    write(Path("c.txt"), f"-e {Path('x').absolute().as_uri()}#egg=x\n")
    assert both("a", "-c", "c.txt") is both("-r", "nested.txt") is None


@pytest.mark.slow
def test_each_index_of_a_host_has_its_own_login(both, index, monkeypatch):
    for name, file in (("one", A1), ("two", B1)):
        index.routes[f"/{name}/simple/{file.project}/"] = json_page([file], f"/{name}/files/")
        index.routes[f"/{name}/files/{file.filename}"] = Reply(file.data)
    require_logins(index, monkeypatch, {"/one/": "one:1", "/two/": "two:2"})
    host = index.url.removeprefix("http://")
    options = ["-i", f"http://one:1@{host}/one/simple", "--extra-index-url", f"http://two:2@{host}/two/simple"]
    assert both("a", "b", *options) == {"a": "1", "b": "1"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "works"), [("subprocess", True), ("auto", False), ("import", False), ("disabled", False)]
)
def test_the_keyring_is_asked_as_pip_asks_it(both, index, monkeypatch, tmp_path, provider, works):
    index.add(A1)
    require_logins(index, monkeypatch, {"/": "me:pw"})
    script = f"""#!/bin/sh\n[ "$4 $5" = "{index.simple} me" ] && echo '{{"username": "me", "password": "pw"}}'\n"""
    write(tmp_path / "bin/keyring", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", provider)
    monkeypatch.setenv("PIP_NO_INPUT", "1")
    assert both("a", "-i", index.simple.replace("://", "://me@")) == ({"a": "1"} if works else None)


def test_the_keyring_library_is_used_where_it_is_installed(rocmpin, index, monkeypatch, tmp_path):
    index.add(A1)
    require_logins(index, monkeypatch, {"/": "me:pw"})
    code = "import types\nget_credential = lambda *_: types.SimpleNamespace(username='me', password='pw')\n"
    monkeypatch.syspath_prepend(write(tmp_path / "library/keyring.py", code).parent)
    status = rocmpin("lock a").status
    del sys.modules["keyring"]
    assert status == 0


@pytest.fixture
def secure(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = Index(context)
    server.add(A1)
    yield server
    server.close()


@pytest.mark.slow
def test_a_files_trusted_host(both, secure):
    write(Path("r.txt"), f"-i {secure.simple}\n--trusted-host {secure.url.removeprefix('https://')}\na\n")
    assert both("-r", "r.txt") == {"a": "1"}


def test_certifis_roots_count_beside_the_systems(rocmpin, secure, monkeypatch, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "ca.pem"))
    assert rocmpin("lock a -i", secure.simple).status == 0


def test_lock_reads_the_active_environments_settings(rocmpin, other, monkeypatch, tmp_path):
    other.add(A2)
    write(tmp_path / "active/pip.conf", f"[global]\nindex-url = {other.simple}\nextra-index-url =\nfind-links =\n")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert rocmpin("lock a --format json").versions == {"a": "2"}


@pytest.mark.parametrize(
    ("exempt", "host", "is_direct"),
    [
        ("::1,fe80::/10,[::2],10.0.0.0/8", "10.1.2.3", True),
        ("::1,fe80::/10,[::2],10.0.0.0/8", "11.1.2.3", False),
        ("fe80::/10", "[fe80::5]:81", True),
        ("[::1]", "[::1]", True),
        (".site.example", "a.site.example", True),
        ("site.example", "website.example", False),
        ("site.example:81", "site.example:81", True),
        ("site.example:81", "site.example:82", False),
        ("*", "site.example", True),
    ],
)
def test_no_proxy(monkeypatch, exempt, host, is_direct):
    monkeypatch.setenv("NO_PROXY", exempt)
    assert (Proxies(PipConfig({})).for_url(urlsplit(f"http://{host}/")) is None) == is_direct


@pytest.mark.slow
def test_networks_in_no_proxy(both, index, monkeypatch):
    index.add(A1)
    monkeypatch.setenv("NO_PROXY", "::1,fe80::/10,[::1],127.0.0.0/8")
    assert both("a") == {"a": "1"}


def test_a_socks_proxy(rocmpin, index, monkeypatch):
    """Nothing listens at the index's URL, so every answer came through the proxy."""

    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                self.request.recv(512)
                self.request.sendall(answer)
            with socket.create_connection(("127.0.0.1", urlsplit(index.url).port)) as upstream:
                peers = {self.request: upstream, upstream: self.request}
                while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                    peers[ready].sendall(data)

    index.add(A1)
    for name in ("HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        result = rocmpin("lock a --format json -i http://127.0.0.1:9/simple")
        proxy.shutdown()
    assert result.versions == {"a": "1"}


HUGE = "9" * 5000


@pytest.mark.parametrize(
    "link",
    [
        f'<a href="http://[bad/{A2.filename}">x</a>',
        f'<a href="//[bad/{A2.filename}">x</a>',
        f'<a href="http://me:pw@127.0.0.1:port/{A2.filename}">x</a>',
        f'<a href="httpx:{A2.filename}">x</a>',
        f'<a href="/a-{HUGE}-py3-none-any.whl">x</a>',
        '<a href="/a-2-py3-none%0A::error::x-any.whl">x</a>',
        f'<a href="/a-0-py3-none-any.whl#sha512=zz" data-requires-python="&gt;={HUGE}">&#{HUGE};</a>',
        '<base href="http://[bad">',
        "<![odd[ ]]>",
    ],
    ids=lambda link: link[:40],
)
def test_one_bad_link_does_not_spoil_an_html_page(rocmpin, index, link):
    index.add(A1)
    index.routes["/simple/a/"] = Reply((link + anchor(A1, "/files/")).encode(), headers=HTML)
    assert rocmpin("lock a --format json").versions == {"a": "1"}


@pytest.mark.parametrize(
    "entry",
    [
        "null",
        '{"filename": 7}',
        '{"filename": "a-2-py3-none-any.whl", "url": null}',
        '{"filename": "a-2-py3-none-any.whl", "url": "/\\ud800"}',
        f'{{"filename": "a-0-py3-none-any.whl", "url": "x", "size": {HUGE}, "hashes": ["x"]}}',
        '{"filename": "a-0-py3-none-any.whl", "url": "x", "size": -1, "hashes": {"md5": null}}',
    ],
    ids=lambda entry: entry[-40:],
)
def test_one_bad_entry_does_not_spoil_a_json_page(rocmpin, index, entry):
    index.add(A1)
    page = index.routes["/simple/a/"].body.replace(b'"files": [', f'"files": [{entry},'.encode())
    index.routes["/simple/a/"] = Reply(page, headers={"Content-Type": JSON})
    assert rocmpin("lock a --format json").versions == {"a": "1"}
