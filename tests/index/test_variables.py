"""A variable in the user's URL reaches the request alone. One in foreign text reaches nothing."""

import base64
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from rocmpin.urls import without_secrets
from support.hosts import run, write
from support.server import Index, Reply, html_page, json_page
from support.wheels import wheel

TOKEN = "s3cr3t-t0k3n"
A = wheel("a", "1")


@pytest.fixture
def private(index, monkeypatch):
    """An index below a token, whose page links to its file by a path that holds the token."""
    server = Index()
    server.routes[f"/{TOKEN}/simple/a/"] = json_page([A], f"/{TOKEN}/files/")
    server.routes[f"/{TOKEN}/files/{A.filename}"] = Reply(A.data)
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("HOST", server.url.removeprefix("http://"))
    monkeypatch.setenv("INDEX", f"{server.url}/{TOKEN}/simple")
    monkeypatch.setenv("SLASHED", f"{server.url}/{TOKEN}/simple/")
    monkeypatch.setenv("WHEEL", f"{server.url}/{TOKEN}/files/{A.filename}")
    yield server
    server.close()


def everything_written(directory, *results):
    files = [path.read_bytes() for path in directory.rglob("*") if path.is_file() and not path.is_symlink()]
    return b"\n".join([*files, *((result.out + result.err).encode() for result in results)])


def install_with(tool, lock, directory):
    command = [find_uv_bin(), "pip", "install", "--python", sys.executable]
    if "\n--index-url " not in Path(lock).read_text():
        command += ["--index-url", os.environ["PIP_INDEX_URL"]]
    if tool == "pip":
        command = [sys.executable, "-m", "pip", "install", "--no-cache-dir"]
    done = subprocess.run([*command, "--no-deps", "--target", directory, "-r", lock], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "--index-url SITE/${TOKEN}/simple\na",
        "--extra-index-url SITE/${TOKEN}/simple\na",
        "--extra-index-url http://me:${TOKEN}@${HOST}/${TOKEN}/simple\na",
        "--extra-index-url ${INDEX}\na",
        "--extra-index-url ${SLASHED}\na",
        "--find-links SITE/${TOKEN}/simple/a/\na",
        f"a @ SITE/${{TOKEN}}/files/{A.filename}?key=${{TOKEN}}",
        "a @ ${WHEEL}",
    ],
)
def test_a_variable_is_kept_everywhere_and_the_lock_installs(rocmpin, private, env, tmp_path, text):
    write(Path("in.txt"), text.replace("SITE", private.url))
    lines = ("lock -r in.txt -o lock.txt", "lock -r in.txt --format json", "install -r lock.txt")
    results = [rocmpin(line, "-vv") for line in lines]
    assert [result.status for result in results] == [0, 0, 0], [result.err for result in results]
    assert TOKEN.encode() not in everything_written(tmp_path, *results)
    for tool in ("pip", "uv"):
        install_with(tool, "lock.txt", tool)
        assert Path(tool, "a/__init__.py").exists()


def test_a_login_in_variables_is_sent_and_kept(rocmpin, index, monkeypatch):
    index.add(A)
    monkeypatch.setenv("TOKEN", TOKEN)
    url = index.simple.replace("://", "://me:${TOKEN}@")
    assert f"--index-url {url}\n" in rocmpin("lock a -i", url).out
    expected = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    assert {asked["Authorization"] for _, asked in index.requests} == {expected}
    pylock = rocmpin("lock a --format pylock -i", url)
    assert (pylock.status, "the login from TOKEN is left out" in pylock.err) == (0, True)


@pytest.mark.parametrize("format", ["pylock", "uv"])
def test_a_format_with_no_variables_says_so(rocmpin, private, format):
    result = rocmpin("lock a --format", format, "-i", private.url + "/${TOKEN}/simple")
    assert (result.status, result.out) == (2, "")
    assert "cannot hold the variable ${TOKEN}" in result.err


def test_failures_and_redirects_show_the_variable(rocmpin, private):
    private.routes[f"/{TOKEN}/simple/a/"] = Reply(status=302, headers={"Location": f"/moved/{TOKEN}/"})
    private.routes[f"/moved/{TOKEN}/"] = Reply(status=403)
    result = rocmpin("lock a -vv -i ${INDEX}")
    assert (result.status, TOKEN in result.err) == (3, False)
    assert "${INDEX}/a/: HTTP 403" in result.err


def test_an_unset_variable_is_named(rocmpin, index):
    index.fallback = lambda path: Reply(status=403)
    assert "hint: set NOT_SET" in rocmpin("lock a -i", index.url + "/${NOT_SET}/simple").err


def test_a_hash_inside_a_variable_is_held_to(rocmpin, private, monkeypatch):
    monkeypatch.setenv("WHEEL", f"{private.url}/{TOKEN}/files/{A.filename}#sha256={'0' * 64}")
    result = rocmpin("lock", "a @ ${WHEEL}")
    assert (result.status != 0, "hash" in result.err, TOKEN in result.err) == (True, True, False)


def test_a_variable_in_a_vendors_url_picks_the_release(rocmpin, monkeypatch):
    monkeypatch.setenv("RELEASE", "6.2")
    text = "--index-url https://download.pytorch.org/whl/rocm${RELEASE}\ntorch==2.5.1\n"
    assert rocmpin("audit - --rocm 6.2 --format json", stdin=text).versions["torch"] == "2.5.1+rocm6.2"


@pytest.mark.slow
@pytest.mark.parametrize("source", ["link", "redirect", "metadata", "pylock"])
def test_foreign_variables_are_never_expanded(rocmpin, index, monkeypatch, source):
    monkeypatch.setenv("TOKEN", TOKEN)
    path = f"/${{TOKEN}}/{A.filename}"
    index.routes[path] = Reply(A.data)
    index.routes["/flat/"] = html_page([f'<a href="{path}?x=${{TOKEN}}">a</a>'])
    index.routes[f"/{A.filename}"] = Reply(status=302, headers={"Location": path})
    index.add(wheel("b", "1", [f"a @ {index.url}{path}"]))
    write(
        Path("pylock.toml"),
        f'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "a"\nversion = "1"\n'
        f'wheels = [{{url = "{index.url}{path}", hashes = {{sha256 = "{A.sha256}"}}}}]\n',
    )
    wanted = {
        "link": ["a", "-f", f"{index.url}/flat/"],
        "redirect": [f"a @ {index.url}/{A.filename}"],
        "metadata": ["b"],
        "pylock": ["-r", "pylock.toml"],
    }
    result = rocmpin("lock -o lock.txt", *wanted[source])
    assert result.status == 0, result.err
    assert "${" not in Path("lock.txt").read_text()
    for tool in ("pip", "uv"):
        install_with(tool, "lock.txt", tool)
    assert not any(TOKEN in asked for asked, _ in index.requests)


@pytest.fixture
def unnamed(private, monkeypatch):
    """The same index, for a user who writes the token out and has it in no variable."""
    for name in ("TOKEN", "INDEX", "SLASHED", "WHEEL"):
        monkeypatch.delenv(name)
    private.routes["/signed/a/"] = html_page(
        [f'<a href="/{A.filename}?sig={TOKEN}#sha256={A.sha256}">{A.filename}</a>']
    )
    private.routes[f"/{A.filename}"] = Reply(A.data)
    return private


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "variable"),
    [
        (["a", "--index-url", f"SITE/{TOKEN}/simple"], "HOST_127_0_0_1_TOKEN"),
        (["a", "--extra-index-url", f"SITE/{TOKEN}/simple"], "HOST_127_0_0_1_TOKEN"),
        (["a", "--find-links", f"SITE/{TOKEN}/simple/a/"], "HOST_127_0_0_1_TOKEN"),
        ([f"a @ SITE/{A.filename}?v=1&access_token={TOKEN}#sha256={A.sha256}"], "HOST_127_0_0_1_ACCESS_TOKEN"),
        (["a", "--extra-index-url", "SITE/signed"], "HOST_127_0_0_1_SIG"),
    ],
)
def test_a_token_that_is_written_out_becomes_a_variable(rocmpin, unnamed, tmp_path, monkeypatch, arguments, variable):
    arguments = [word.replace("SITE", unnamed.url) for word in arguments]
    lines = ("lock -o lock.txt", "lock --format json", "lock --format constraints", "install", "download -d house")
    results = [rocmpin(line, *arguments, "-vv") for line in lines]
    assert [result.status for result in results] == [0] * len(lines), [result.err for result in results]
    assert TOKEN.encode() not in everything_written(tmp_path, *results)
    assert f"to install it, set {variable}\n" in results[0].err
    assert rocmpin("install --offline --venv second", *arguments).status == 0

    monkeypatch.setenv(variable, TOKEN)
    assert rocmpin("lock --check -o lock.txt").status == 0
    for tool in ("pip", "uv"):
        install_with(tool, "lock.txt", tool)
        assert Path(tool, "a/__init__.py").exists()


@pytest.mark.slow
@pytest.mark.parametrize("token", [TOKEN, "abc"])
@pytest.mark.parametrize("setting", ["variable", "file"])
def test_the_lock_does_not_spell_out_pips_index(rocmpin, unnamed, env, tmp_path, monkeypatch, token, setting):
    unnamed.routes["/abc/simple/a/"] = json_page([A], "/")
    monkeypatch.setenv("PIP_INDEX_URL", f"{unnamed.url}/{token}/simple")
    if setting == "file":
        config = write(tmp_path / "pip.conf", f"[global]\nindex-url = {os.environ['PIP_INDEX_URL']}")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
        monkeypatch.delenv("PIP_INDEX_URL")
    results = [rocmpin(line) for line in ("lock a -o lock.txt", "lock a --format json", "install a --venv other")]
    text = Path("lock.txt").read_text()
    assert f"/{token}/" not in text
    for directory in ("cache", "work"):
        assert TOKEN.encode() not in everything_written(tmp_path / directory, *results)
    command = next(line for line in text.splitlines() if "uv pip sync" in line).removeprefix("#")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run(["sh", "-c", command], PATH=path, VIRTUAL_ENV=str(env.path))
    assert env.versions == {"a": "1"}


def test_a_token_inside_a_whole_variable_is_not_repeated_by_a_link(rocmpin, private, index, monkeypatch, tmp_path):
    monkeypatch.delenv("TOKEN")
    private.routes[f"/{TOKEN}/simple/a/"] = json_page([A], f"{index.url}/cdn/{TOKEN}/")
    index.routes[f"/cdn/{TOKEN}/{A.filename}"] = Reply(A.data)
    result = rocmpin("lock a -o lock.txt --extra-index-url ${INDEX}")
    assert (result.status, TOKEN.encode() in everything_written(tmp_path, result)) == (0, False)


def test_two_tokens_for_one_host_get_two_variables(rocmpin, unnamed):
    other = wheel("b", "1")
    unnamed.routes[f"/{other.filename}"] = Reply(other.data)
    text = rocmpin("lock", f"{unnamed.url}/{A.filename}?key=one", f"{unnamed.url}/{other.filename}?key=two").out
    assert len(set(re.findall(r"\$\{\w+\}", text))) == 2


@pytest.mark.parametrize(
    ("part", "is_secret"),
    [
        *((part, True) for part in (TOKEN, "Zx81kQp02LmN7aBc", "0123456789abcdef", "my-secret-token", "SECRET123")),
        *((part, True) for part in ("glpat-xYzAbCdEfGhIjKlMnOpQ", "3f2504e0-4f89-11d3-9a0c-0305e82c3301")),
        *((part, False) for part in ("artifactory", "pypi-remote", "manylinux2014", "gfx110X-dgpu", "rocm-rel-6.2.4")),
        *((part, False) for part in ("MachineLearning", "tokenizers", "ubuntu22.04-x86_64", "_packaging", "20261231")),
    ],
)
def test_what_is_taken_for_a_token_in_an_indexs_path(part, is_secret):
    assert (part not in without_secrets(f"https://host.invalid/{part}/simple")) is is_secret
