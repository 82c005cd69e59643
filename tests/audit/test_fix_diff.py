"""What `--diff` prints, given to the real `git apply` and `patch`, must leave the bytes that `--fix` leaves."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rocmpin.audit.fixes.diff import unified_diff
from rocmpin.files import TextFile
from support.audits import PT
from support.hosts import write

TARGET = ["--rocm", "5.7", "--python-version", "3.11"]
GIT, PATCH = ["git", "apply"], ["patch", "-p1", "--batch", "--fuzz=0"]
INDEX = f"--extra-index-url {PT}/rocm5.7"
LOGIN = "--extra-index-url https://me:s3cret@private.example/simple"
PLAIN = f"# café\n{INDEX}\ntorch==2.3.1+rocm5.7\n"
COMMAND = f"pip install torch==2.3.1 -i {PT}/rocm5.7"

pytestmark = pytest.mark.skipif(not (shutil.which("git") and shutil.which("patch")), reason="needs git and patch")


def audit(*arguments):
    """In a process of its own, as the bytes on standard output are what counts."""
    command = [sys.executable, "-m", "rocmpin", "audit", *TARGET, *arguments]
    return subprocess.run(command, capture_output=True, cwd="tree")


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def applied(tool, diff):
    """The files of a copy of the tree, after the tool has applied the diff there."""
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree("tree", "copy", symlinks=True)
    done = subprocess.run(tool, input=diff, capture_output=True, cwd="copy")
    assert done.returncode == 0, (done, diff)
    return contents("copy")


def assert_applies(*paths, tools=(GIT, PATCH)):
    before, preview = contents("tree"), audit("--diff", *paths)
    patched = [applied(tool, preview.stdout) for tool in tools]
    fixed = audit("--fix", *paths)
    assert contents("tree") != before
    assert patched == [contents("tree")] * len(tools)
    assert b"s3cret" not in (preview.stdout + preview.stderr + fixed.stdout + fixed.stderr).replace(b"\0", b"")
    return preview


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        pytest.param(PLAIN.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(PLAIN.replace("\n", "\r\n", 2).encode(), id="mixed line ends"),
        pytest.param(PLAIN.rstrip().encode(), id="no final newline"),
        pytest.param(f"{PLAIN}scipy".encode(), id="no final newline in the context"),
        pytest.param(PLAIN.encode("utf-8-sig"), id="BOM in the context"),
        pytest.param(f"torch==2.3.1+rocm5.7\r\n{INDEX}".encode("utf-8-sig"), id="BOM on the changed line"),
        pytest.param(PLAIN.encode("cp1252"), id="code page"),
        pytest.param(f"{LOGIN}\n{PLAIN}".replace("\n", "\r\n").encode("utf-16"), id="UTF-16"),
        pytest.param(f"{INDEX}\n{LOGIN}\ntorch==2.3.1+rocm5.7\nscipy\n".encode(), id="login above"),
        pytest.param(f"{PLAIN}scipy\n{LOGIN}\ntqdm\n".encode(), id="login below"),
        pytest.param(f"{PLAIN}scipy\n{LOGIN}\nnumpy==2.1.0\n".encode(), id="login between two changes"),
    ],
)
def test_the_diff_applies_however_the_file_is_saved(data):
    write(Path("tree/r.txt"), data)
    assert_applies("r.txt")


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    ["export HF_TOKEN=s3cret", "hf login --token s3cret", "API_KEY='a s3cret'", "echo '\x1b[2J##[error]s3cret'"],
)
def test_context_with_another_kind_of_secret_or_a_control_sequence_is_left_out(line):
    write(Path("tree/a.sh"), f"{line}\n{COMMAND}\ntrue\n{line}\n")
    assert_applies("a.sh")


@pytest.mark.slow
def test_the_paths_are_those_that_the_tools_take():
    names = ["deep/down/r.txt", 'a "b" é.txt', "absolute.txt", "real.txt"]
    for name in names:
        write(Path("tree", name), PLAIN)
    Path("tree/link.txt").symlink_to("real.txt")
    assert_applies("./deep/../deep/down/r.txt", names[1], Path("tree/absolute.txt").resolve(), "link.txt")


@pytest.mark.slow
def test_a_file_that_two_scripts_read_is_in_the_diff_once():
    for name in ("a.sh", "b.sh"):
        write(Path("tree", name), "pip install -r requirements-rocm.txt\n")
    write(Path("tree/requirements-rocm.txt"), PLAIN)
    assert assert_applies(".").stdout.count(b"+++ ") == 1


@pytest.mark.slow
def test_a_login_right_below_a_change_takes_an_option_of_gits():
    write(Path("tree/r.txt"), f"{PLAIN}{LOGIN}\n")
    assert b"--unidiff-zero" in assert_applies("r.txt", tools=([*GIT, "--unidiff-zero"], PATCH)).stderr


@pytest.mark.parametrize("format", ["text", "json", "sarif", "github"])
def test_a_secret_on_the_changed_line_is_masked(rocmpin, format):
    write(Path("a.sh"), f"HF_TOKEN=s3cret {COMMAND} --proxy http://me:s3cret@proxy.example\n")
    result = rocmpin(f"audit a.sh --diff --format {format}", *TARGET)
    assert (result.status, "s3cret" in result.out + result.err) == (1, False)
    assert ("does not apply: use --fix" in result.err) == (format == "text")


def test_random_edits_among_logins_apply():
    chance, diffs, expected = random.Random(19), {False: "", True: ""}, {False: {}, True: {}}
    for number in range(150):
        old, new = [], []
        for line in range(chance.randint(1, 25)):
            kept = chance.choice([f"line {line}", f"line {line}", "", f"{LOGIN}/{line}"])
            gone, come = chance.choice([*[([kept], [kept])] * 6, (["old"], ["new"]), ([], ["new"]), (["old"], [])])
            old, new = old + gone, new + come
        newline = chance.choice(["\n", "\r\n"])
        end = chance.choice([newline, f"{newline}last"])
        before, after = (TextFile(f"{number}.txt", newline.join(["first", *lines]) + end) for lines in (old, new))
        diff = unified_diff(before, after, before.name)
        if before != after and "does not apply" not in diff.caveat:
            write(Path("tree", before.name), before.raw.encode())
            diffs[bool(diff.caveat)] += diff.text
            expected[bool(diff.caveat)][Path(before.name)] = after.raw.encode()
    for lacks_context, diff in diffs.items():
        assert (len(expected[lacks_context]) > 20, "s3cret" in diff) == (True, False)
        for tool in ([*GIT, "--unidiff-zero"] if lacks_context else GIT, PATCH):
            assert applied(tool, diff.encode()) == contents("tree") | expected[lacks_context]
