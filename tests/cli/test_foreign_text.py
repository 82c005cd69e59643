"""No password is printed, and no text from outside starts a line or breaks an output format."""

import json
import os
from pathlib import Path

import pytest
import tomli

from rocmpin.urls import without_secrets
from support.hosts import write
from support.wheels import wheel

BROKEN = "torch==2.3.1+rocm5.7\n"


@pytest.mark.parametrize(
    "url",
    [
        "http://me:s3cret@127.0.0.1:9/simple",
        "me:s3cret@127.0.0.1:9/simple",
        "//me:s3cret@127.0.0.1:9/simple",
        "http:/me:s3cret@127.0.0.1:9/simple",
        "http://me:s3cret/s3cret@127.0.0.1:9/simple",
        "http://me:s3cret#s3cret@127.0.0.1:9/simple",
        f"http://me:{'s3cret' * 99}@127.0.0.1:9/simple",
    ],
    ids=lambda url: url[:24],
)
@pytest.mark.parametrize(
    "line",
    [
        "lock a --indexurl {}",
        "lock a --indexurl={}",
        "lock a -i {}",
        "lock a -f {}",
        "lock a --format {}",
        "lock a --mirror {}",
        "lock a --rocm {}",
        "lock -r {}",
        "lock {}",
        "{}",
    ],
)
def test_errors_print_no_password(rocmpin, monkeypatch, line, url):
    monkeypatch.setenv("ROCMPIN_RETRIES", "0")
    result = rocmpin(line.format(url))
    assert (result.status in (2, 3), "s3cret" in result.out + result.err) == (True, False), result.err


@pytest.mark.parametrize(
    "text",
    [
        "git+https://code.example:8443/x.git@v1.2",
        "https://site.example:8080/@scope/a.whl",
        "git+ssh://git@code.example/x.git@v1.2",
        "rocm/pytorch:latest@sha256:00",
        "file:///home/me@site/a.whl",
        "https://me:${TOKEN}@site.example/simple?token=${TOKEN}",
        "r.txt:3: a @ https://site.example/a.whl",
    ],
)
def test_what_is_no_password_stays(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("name", ["a\n::error::forged.txt", "a\r::error::forged.txt", "::error::forged.txt"])
@pytest.mark.parametrize("options", ["", "--fix --diff", "--format github", "--format sarif", "--no-such-option"])
@pytest.mark.parametrize("text", [BROKEN, "not a requirement\n"])
def test_a_file_name_starts_no_line(rocmpin, name, options, text):
    result = rocmpin(f"audit --rocm 5.7 {options}", write(Path(name), text))
    lines = (result.out + result.err).splitlines()
    assert lines and not any(line.lstrip().startswith("::error::") for line in lines)
    if name.startswith("a"):
        assert not any(line.startswith(":\\:") for line in lines)


@pytest.mark.parametrize("format", ["json", "sarif", "github"])
def test_a_name_that_is_not_utf_8_in_an_audit(rocmpin, format):
    result = rocmpin("audit --rocm 5.7 --format", format, write(Path(os.fsdecode(b"r\xff.txt")), BROKEN))
    assert result.status == 1
    text = result.out if format == "github" else json.dumps(result.json, ensure_ascii=False)
    assert b".txt" in text.encode()


def test_a_name_that_is_not_utf_8_in_a_lock(rocmpin, index):
    file, directory = wheel("a", "1"), Path(os.fsdecode(b"w\xff"))
    name = write(directory / "r.txt", "-f .\na\n")
    (directory / file.filename).write_bytes(file.data)
    for output in ("pylock.toml", "lock.json", "lock.txt"):
        assert rocmpin("lock -o", output, "-r", name).status == 0
    assert tomli.loads(Path("pylock.toml").read_text())["packages"][0]["name"] == "a"
