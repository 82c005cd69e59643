"""Input that once gave a traceback gets a clear error. Much of it was found by fuzz/run.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.hosts import write
from support.server import anchor, html_page
from support.wheels import wheel

HUGE = "9" * 5000
LIMITED = "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)); from rocmpin.cli import run; run()"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", f"a\ntorch=={HUGE}"),
        ("requirements.txt", f"a\nb; python_version > '3.{HUGE}'"),
        ("pyproject.toml", f'[project]\ndependencies = ["torch>=1.{HUGE}"]'),
        ("list.txt", f"Package Version\ntorch {HUGE}"),
    ],
    ids=["pin", "marker", "pyproject", "pip list"],
)
@pytest.mark.parametrize("command", ["audit", "lock -r"])
def test_a_version_of_thousands_of_digits_in_a_file(rocmpin, command, name, text):
    result = rocmpin(command, write(Path(name), text), "--rocm=6.2")
    assert (result.status, f"{name}:2: has a number of more than the limit" in result.err) == (2, True)


def test_a_python_bound_of_thousands_of_digits_is_passed_over(rocmpin, index):
    index.add(wheel("a", "1", requires_python=f">=3.{HUGE}"))
    assert rocmpin("lock a --format json").versions == {"a": "1"}


def test_an_installed_package_with_such_a_version_is_passed_over(rocmpin, env):
    write(env.site / "a-1.dist-info/METADATA", f"Name: a\nVersion: {HUGE}\n")
    assert rocmpin("doctor --rocm 6.2 --format json").versions == {}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
def test_the_largest_file_of_blank_lines_fits_in_a_gigabyte(ending):
    write(Path("blank.txt"), ending * (64 * 1024 * 1024 // len(ending)))
    done = subprocess.run([sys.executable, "-c", LIMITED, "audit", "blank.txt"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "error: blank.txt: has more than the limit of 2,000,000 lines\n")


def test_one_bad_file_does_not_spoil_the_audit_of_the_others(rocmpin):
    write(Path("bad.toml"), "[project]\nname = ")
    write(Path("good.txt"), "torch==2.5.1\n")
    result = rocmpin("audit bad.toml gone.txt good.txt --rocm 6.2 --python-version 3.11 --format json")
    found = {(finding["file"], finding["line"], finding["rule"]) for finding in json.loads(result.out)["findings"]}
    assert found >= {("bad.toml", 2, "unreadable-file"), ("gone.txt", None, "unreadable-file")}
    assert (("good.txt", 1, "cuda-build") in found, result.status) == (True, 2)
    assert "bad.toml:2: error: invalid TOML" in rocmpin("audit bad.toml good.txt --rocm 6.2").out


def test_a_page_with_a_broken_marked_section(rocmpin, index):
    file = wheel("a", "1")
    index.add(file)
    index.routes["/simple/a/"] = html_page(["<![m>", anchor(file, "/files/")])
    assert rocmpin("lock a --format json").versions == {"a": "1"}


def test_an_include_whose_name_is_too_long_for_the_disk(rocmpin):
    result = rocmpin("audit - --rocm 6.2", stdin=f"-c {'c' * 300}\n")
    assert (result.status, "<stdin>:1: the included" in result.err) == (2, True)


def test_a_version_of_thousands_of_digits_in_metadata_or_an_argument(rocmpin, index):
    index.add(wheel("a", "1"), wheel("a", "2", [f"b>={HUGE}"]), wheel("b", "1"))
    assert rocmpin("lock a --format json").versions == {"a": "1"}
    assert "more than the limit" in rocmpin("lock a==2").err
    assert rocmpin(f"lock a=={HUGE}").status == 2
