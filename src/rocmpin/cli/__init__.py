"""The command line: arguments, rendering and exit codes."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from rocmpin.errors import RocmpinError


class Terminated(BaseException):
    """SIGTERM or SIGHUP, raised so that it unwinds as Ctrl-C does."""


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise Terminated(number)


def main(arguments: Sequence[str] | None = None) -> int:
    from rocmpin.cli.arguments import parse
    from rocmpin.cli.commands import COMMANDS
    from rocmpin.cli.console import Console

    options = parse(sys.argv[1:] if arguments is None else arguments)
    console = Console(quiet=options.quiet, verbose=options.verbose, as_text=options.format in (None, "text"))
    try:
        return COMMANDS[options.command](options, console)
    except RocmpinError as error:
        console.fail(str(error), error.hint)
        return error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        console.fail(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error), "")
        return 3
    except (KeyboardInterrupt, Terminated) as stop:
        console.fail("interrupted", "")
        return 128 + int(stop.args[0] if isinstance(stop, Terminated) else signal.SIGINT)


def run() -> NoReturn:
    # A run makes many small objects and next to no cycles, so collecting them is time lost.
    gc.set_threshold(200_000)
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:  # nohup means it
            signal.signal(number, _terminate)
    status = main()
    gc.freeze()  # spares the interpreter a last collection on its way out
    sys.exit(status)
