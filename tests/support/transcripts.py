"""Terminal sessions as text: read the commands from one, run them, and write down what they print."""

import contextlib
import io
import re
import shlex
from pathlib import Path

from rocmpin import __version__
from rocmpin.cli import main
from support.hosts import write
from support.replica import MATRIX

_PROMPT = "$ "
_ON_THIS_MACHINE = (
    (r"(?m)^Downloading .* to hash them\n", ""),  # this depends on what the cache holds
    (r"(?m)^variable +PYTHONPATH=.*\n", ""),  # the tests' network guard
    (r"(?m)(?<=^system       ).*", "<system>"),
    (r"(?m) {2,}[\d.]+ kB$", "  <size>"),
    (r"[\d.]+ kB", "<size>"),
    (r"(?<=--hash=sha256:)[0-9a-f]{64}", "<hash>"),
    (r"http://127\.0\.0\.1:\d+", "<replica>"),
)
# Only an environment has the Python that runs the tests. Other commands are given 3.11.
_OWN_PYTHON = re.compile(r"(?m)^((?:Plan for|Making|environment) .*Python) 3[\d.]+")


def replay(transcript):
    """The same comments and commands, each with what it prints now."""
    comments, *steps = re.split(rf"(?m)^{re.escape(_PROMPT)}", transcript)
    parts = [comments]
    for step in steps:
        line, _, recorded = step.partition("\n")
        parts.append(f"{_PROMPT}{line}\n{_output_of(shlex.split(line), recorded).rstrip()}\n\n")
    return "".join(parts).rstrip() + "\n"


def _output_of(words, recorded):
    program, *arguments = words
    if program == "cat":  # what it shows is the file that later commands read
        write(Path(*arguments), recorded.rstrip() + "\n")
        return recorded
    assert program == "rocmpin", f"a transcript has only cat and rocmpin, not {program}"
    terminal = io.StringIO()
    with contextlib.redirect_stdout(terminal), contextlib.redirect_stderr(terminal):
        status = main(arguments)
    return _portable(terminal.getvalue()) + (f"[exit {status}]" if status else "")


def _portable(text):
    text = text.replace(f"{Path.cwd()}/", "").replace(str(MATRIX.date), "<date>")
    text = re.sub(r"\(\d{4}-\d\d-\d\d\)", "(<date>)", text)  # on which a row was checked
    text = re.sub(rf"(?<=rocmpin )( *){re.escape(__version__)}", r"\1<version>", text)
    for pattern, replacement in _ON_THIS_MACHINE:
        text = re.sub(pattern, replacement, text)
    return _OWN_PYTHON.sub(r"\1 <python>", text)
