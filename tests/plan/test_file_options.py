"""What a file says beside its requirements is honoured, passed on, or named."""

from pathlib import Path

from support.hosts import write
from support.wheels import wheel


def test_an_option_that_is_not_honoured_is_named_at_its_line(rocmpin, index):
    index.add(wheel("a", "1"))
    result = rocmpin("lock --format json -r", write(Path("in.txt"), "--prefer-binary\n--no-binary a\na\n"))
    assert [(finding["rule"], finding["line"]) for finding in result.json["findings"]] == [("setting-ignored", 2)]


def test_a_trusted_host_is_passed_on_to_the_lock(rocmpin, index):
    index.add(wheel("a", "1"))
    lock = rocmpin("lock -r", write(Path("in.txt"), f"-i {index.simple}\n--trusted-host 127.0.0.1\na\n")).out
    assert "\n--trusted-host 127.0.0.1\n" in lock


def test_a_pipfile_is_read(rocmpin, index):
    index.add(wheel("a", "1"), wheel("a", "2"))
    assert rocmpin("lock --format json -r", write(Path("Pipfile"), '[packages]\na = "<2"\n')).versions == {"a": "1"}
