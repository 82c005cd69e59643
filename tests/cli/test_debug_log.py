"""`-vv`: the log that people attach to bug reports."""

import logging
import platform

import pytest

from rocmpin import __version__
from rocmpin.cli.console import Console
from rocmpin.cli.debuglog import debug_log
from rocmpin.matrix import load_matrix
from support.server import Reply
from support.wheels import wheel


def log_of(result):
    return [line for line in result.err.splitlines() if line.startswith("debug: ")]


@pytest.mark.parametrize("flags", ["-vv", "-v -v", "--verbose --verbose", "-q -vv"])
def test_it_starts_with_the_versions(rocmpin, flags):
    first = log_of(rocmpin(f"cache dir {flags}"))[0]
    assert f"rocmpin {__version__}," in first
    assert platform.python_version() in first
    assert f"matrix of {load_matrix().date}" in first


def test_it_changes_nothing_but_standard_error(rocmpin, index):
    index.add(wheel("a", "1"))
    logged, plain = rocmpin("lock a --rocm 6.0 -vv"), rocmpin("lock a --rocm 6.0 -v")
    assert (logged.status, logged.out) == (plain.status, plain.out)
    assert log_of(logged)
    assert log_of(plain) == []


def test_it_tells_the_resolvers_attempts_pins_and_conflicts(rocmpin, index):
    index.add(wheel("a", "2", ["b>=2"]), wheel("a", "1", ["b"]), wheel("b", "1"))
    log = rocmpin("lock a --rocm 6.0 -vv").err
    assert "search 1:" in log
    assert "rejected a 2: a 2 requires b>=2" in log
    assert "pinned a 1" in log
    assert "final conflict: the request requires a==9" in rocmpin("lock a==9 --rocm 6.0 -vv").err


def test_it_names_the_set_that_was_chosen(rocmpin, replica):
    result = rocmpin("lock jax --rocm 6.0 --python-version 3.11 -vv --format json")
    (line,) = [line for line in log_of(result) if "pinned the set of" in line]
    assert f"jaxlib {result.versions['jaxlib']}" in line


def test_no_login_or_token_is_in_it(rocmpin, index, env):
    index.add(wheel("a", "1"))
    path = "/simple/a/"
    index.routes["/signed/?grant=s3cret-query"] = index.routes["/signed/"] = index.routes[path]
    index.routes[path] = Reply(status=307, headers={"Location": f"{index.url}/signed/?grant=s3cret-query"})
    result = rocmpin("install a --rocm 6.0 -vv -i", index.simple.replace("://", "://me:s3cret-login@"))
    assert result.status == 0, result.err
    assert f"GET {index.url}/signed/?****: 200" in result.err
    assert "s3cret" not in result.err


def test_a_line_that_forgot_to_mask_is_masked_by_the_console(capsys):
    with debug_log(Console()):
        logging.getLogger("rocmpin.any").debug("%s", "https://me:pw@host.invalid/?token=t0p \x1b[2J\nerror: forged")
    _, first, second = capsys.readouterr().err.splitlines()
    assert first.endswith(r"any: https://host.invalid/?token=**** \x1b[2J")
    assert second.startswith("debug: ")


def test_it_neither_hears_other_libraries_nor_reaches_the_roots_handlers(capsys, caplog):
    caplog.set_level(logging.DEBUG)
    with debug_log(Console()):
        logging.getLogger("httpx").info("theirs")
        logging.getLogger("rocmpin.any").debug("ours")
    assert "theirs" not in capsys.readouterr().err
    assert caplog.messages == ["theirs"]


@pytest.mark.parametrize(("line", "status"), [("cache dir", 0), ("audit missing.txt", 2)])
def test_logging_is_left_as_it_was(rocmpin, line, status):
    logger = logging.getLogger("rocmpin")
    before = (list(logger.handlers), logger.level, logger.propagate)
    assert rocmpin(f"{line} -vv").status == status
    assert (logger.handlers, logger.level, logger.propagate) == before
