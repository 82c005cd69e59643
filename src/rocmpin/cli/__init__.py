"""The command line: arguments, rendering and exit codes."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from rocmpin.errors import InstallError, RocmpinError

if TYPE_CHECKING:
    from argparse import Namespace

    from rocmpin.cli.console import Console

_FAILED = 3
_SIGNALLED = 128
"""A shell adds the signal's number to this."""
_SIGPIPE = 13


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line in this process, and return its exit status."""
    from rocmpin.cli.arguments import parse

    options = parse(sys.argv[1:] if arguments is None else arguments)

    from rocmpin.cli.console import Console  # `--help` and `--version` do not wait for it

    console = Console(quiet=options.quiet, verbose=options.verbose > 0, as_text=options.format in (None, "text"))
    try:
        for warning in options.warnings:
            console.warn(warning)
        return _run_command(options, console)
    except RocmpinError as error:
        console.fail(str(error), error.hint, has_lines=_may_have_lines(error))
        return error.exit_code
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + _SIGPIPE
    except OSError as error:
        console.fail(_describe(error))
        return _FAILED
    except KeyboardInterrupt:
        console.fail("interrupted")
        return _SIGNALLED + signal.SIGINT
    except _Terminated as stop:
        console.fail("interrupted")
        return _SIGNALLED + int(stop.args[0])


def run() -> NoReturn:
    """The program's entry point, which unlike `main` has the process to itself."""
    # A run makes many small objects and next to no cycles, so collecting them is time lost.
    gc.set_threshold(200_000)
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:  # nohup means it
            signal.signal(number, _terminate)
    status = main()
    gc.freeze()  # spares the interpreter a last collection on its way out
    sys.exit(status)


def _run_command(options: Namespace, console: Console) -> int:
    command: Callable[[Namespace, Console], int] = import_module(f"rocmpin.cli.commands.{options.command}").main
    if options.verbose < 2:
        return command(options, console)
    from rocmpin.cli.debuglog import debug_log

    with debug_log(console):
        return command(options, console)


def _may_have_lines(error: RocmpinError) -> bool:
    """Whether an error's message may have several lines.

    pip's output and a matrix's faults are lists. In any other message, a line break came from outside.
    """
    from rocmpin.matrix.loader import MatrixError

    return isinstance(error, InstallError | MatrixError)


def _describe(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error.strerror or error)


class _Terminated(BaseException):
    """SIGTERM or SIGHUP, raised so that it unwinds as Ctrl-C does."""


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise _Terminated(number)
