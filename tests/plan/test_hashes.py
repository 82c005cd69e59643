"""Every hash that is stated is held to, by every command, whatever the index says or leaves unsaid."""

import hashlib
import shlex
from pathlib import Path

import pytest

from support.hosts import write
from support.server import Reply, html_page
from support.wheels import sdist, wheel

A, OTHER = wheel("a", "1"), wheel("a", "1", files={"a/other.py": ""})
COMMANDS = ["lock -o out.txt", "download -d out", "install"]


def digest(file, algorithm):
    return hashlib.new(algorithm, file.data).hexdigest()


def lines(url, file, algorithm):
    stated = digest(file, algorithm)
    return {
        "pin": f"a==1 --hash={algorithm}:{stated}",
        "range": f"a>=1 --hash {algorithm}:{stated}",
        "address": f"a @ {url} --hash={algorithm}:{stated}",
        "fragment": f"a @ {url}#{algorithm}={stated}",
        "beside a right fragment": f"a @ {url}#sha256={A.sha256} --hash={algorithm}:{stated}",
    }


def changed_nothing(env):
    return not (Path("out.txt").exists() or Path("out").exists() or (env.site / "a").exists())


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
@pytest.mark.parametrize("hashed", [True, False], ids=["listed with a hash", "listed without"])
def test_a_wrong_hash_stops_every_command(rocmpin, index, env, command, algorithm, hashed):
    index.add(A, as_html=True, hashed=hashed)
    for form, line in lines(f"{index.url}/files/{A.filename}", OTHER, algorithm).items():
        result = rocmpin(f"{command} -r", write(Path("in.txt"), line))
        assert (result.status in (1, 3), "hash" in result.err, changed_nothing(env)) == (True, True, True), form


@pytest.mark.parametrize("algorithm", ["sha256", "sha384", "sha512"])
def test_a_right_hash_passes_and_the_lock_gives_the_files_sha256(rocmpin, index, algorithm):
    index.add(A, as_html=True, hashed=False)
    for form, line in lines(f"{index.url}/files/{A.filename}", A, algorithm).items():
        assert f"--hash=sha256:{A.sha256}" in rocmpin("lock -r", write(Path("in.txt"), line)).out, form


def test_one_of_a_lines_hashes_is_enough_as_with_pip(rocmpin, index):
    index.add(A)
    assert rocmpin("lock", f"a==1 --hash=sha256:{OTHER.sha256} --hash=sha512:{digest(A, 'sha512')}").status == 0


def test_a_constraints_hash_counts(rocmpin, index):
    index.add(A, as_html=True, hashed=False)
    assert "wrong hash" in rocmpin("lock a -c", write(Path("c.txt"), f"a==1 --hash=sha256:{OTHER.sha256}")).err


def test_a_hash_in_a_dependencys_url_counts(rocmpin, index):
    index.add(A, wheel("b", "1", [f"a @ {index.url}/files/{A.filename}#sha512={digest(OTHER, 'sha512')}"]))
    assert "wrong hash: sha512" in rocmpin("lock b").err


def test_each_hash_of_a_file_in_a_pylock_counts(rocmpin, index, env):
    index.add(A)
    file = f'url = "{index.url}/files/{A.filename}", hashes = {{ sha256 = "{A.sha256}", sha512 = "{"0" * 128}" }}'
    lock = f'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "a"\nversion = "1"\nwheels = [{{ {file} }}]\n'
    assert "wrong hash: sha512" in rocmpin("install -r", write(Path("pylock.toml"), lock)).err
    assert changed_nothing(env)


@pytest.mark.parametrize(("file", "status"), [(A, 0), (OTHER, 3)], ids=["right", "wrong"])
def test_an_indexs_own_hash_counts_when_it_is_no_sha256(rocmpin, index, file, status):
    link = f'<a href="/files/{A.filename}#md5={digest(file, "md5")}">{A.filename}</a>'
    index.routes |= {"/simple/a/": html_page([link]), f"/files/{A.filename}": Reply(A.data)}
    assert rocmpin("lock a").status == status


def test_what_is_installed_does_not_stand_in_for_a_hash_that_it_cannot_show(rocmpin, index, env):
    index.add(A)
    assert rocmpin("install a").status == 0
    assert "wrong hash: sha512" in rocmpin("install", f"a==1 --hash=sha512:{digest(OTHER, 'sha512')}").err
    assert "Nothing to do" in rocmpin("install", f"a==1 --hash=sha512:{digest(A, 'sha512')}").out


def test_an_sdist_with_a_wrong_hash_is_never_built(rocmpin, index):
    index.add(sdist("a", "1"), as_html=True, hashed=False)
    result = rocmpin("lock --allow-sdist a", f"a==1 --hash=sha256:{OTHER.sha256}")
    assert ("wrong hash" in result.err, "Building" in result.err) == (True, False)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("a==1 --hash=sha512:abc", "128 hexadecimal digits"),
        ("a==1 --hash=crc32:0000abcd", "not a hash that rocmpin can check"),
        (f"a==1 --hash={A.sha256}", "an algorithm and a digest"),
        (f"a @ https://files.example/{A.filename}#sha256=abc", "64 hexadecimal digits"),
        (f"https://files.example/{A.filename}#sha256=abc", "64 hexadecimal digits"),
    ],
)
def test_a_hash_that_cannot_be_checked_is_an_error_at_its_line(rocmpin, line, fault):
    result = rocmpin("lock -r", write(Path("in.txt"), f"b\n{line}\n"))
    assert (result.status, "in.txt:2" in result.err, fault in result.err) == (2, True, True)


@pytest.mark.parametrize("in_a_file", [True, False])
def test_no_alternative_gets_round_a_hash(rocmpin, index, in_a_file):
    index.add(A, wheel("a", "2"), wheel("b", "1"))
    for asked in ([f"a==1 --hash=sha256:{OTHER.sha256}"], [f"a==1 --hash=sha256:{A.sha256}", "b==9"]):
        arguments = ["-r", write(Path("in.txt"), "\n".join(asked))] if in_a_file else asked
        result = rocmpin("lock --format json", *arguments)
        assert result.status == 1
        for command in result.json["alternatives"]:
            assert ("in.txt" if in_a_file else asked[0]) in shlex.split(command, comments=True)
        assert bool(result.json["alternatives"]) == ("b==9" in asked)
