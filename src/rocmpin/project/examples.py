"""The examples that a README gives a new user: its code blocks, and the scripts and notebooks that it points to."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import SIZE_LIMIT
from rocmpin.project.imports import IMPORT, parse_python, scripts_run_by
from rocmpin.project.walk import read_bytes

_MOST_FILES = 5
"""Only the first example matters, and a README may link to a hundred large notebooks."""
_BLOCK = re.compile(rb"(?s)(?:```|\.\. code).*?(?=```|\.\. code|\Z)")
_PROMPT = re.compile(rb"(?m)^[ \t]*(?:>>>|\.\.\.) ")
_CD = re.compile(r"\bcd +([\w./-]+)")
_NOTEBOOK = re.compile(r"(?<![\w./-])[\w./-]+\.ipynb\b")
# Jupyter writes each line of a cell as a line of JSON, and brings IPython itself.
_IMPORT_IN_A_CELL = re.compile(rb'(?m)^ *"((?:import|from) (?!IPython|google\.colab)[\w., *]+?)(?:\\n)?",?\r?$')


class Example(NamedTuple):
    """Some Python that a README shows or points to."""

    position: int
    """The line of the README at which it comes."""
    path: str
    source: bytes
    """Its code, with each line where the file has it. Of a notebook or a sketch, that is only the imports."""


def examples_in(readme: Path) -> list[Example]:
    """Return a README's examples, in its own order. A notebook that comes after some code is for further study."""
    data = read_bytes(str(readme), SIZE_LIMIT) or b""
    blocks = list(_code_blocks(os.path.normpath(readme), data))
    files = [
        file
        for file in islice(_files(readme.parent, data), _MOST_FILES)
        if not (file.path.endswith(".ipynb") and blocks and blocks[0].position < file.position)
    ]
    return sorted([*blocks, *files])


def _code_blocks(path: str, readme: bytes) -> Iterator[Example]:
    for block in _BLOCK.finditer(readme):
        code, start = _PROMPT.sub(b"", block[0]), _line_at(readme, block.start())
        imports = [found for found in IMPORT.finditer(code) if b"import" in found[2]]
        # The whole block may be indented, as it is in a list. What lies deeper is in a function or under `try`.
        at_top = [(start + _line_at(code, found.start(2)), found[2]) for found in imports if found[1] == imports[0][1]]
        if at_top:
            body = textwrap.dedent(code.partition(b"\n")[2].decode(errors="replace")).encode()
            yield Example(start, path, _at_their_lines([(start + 1, body)] if parse_python(body) else at_top))


def _files(directory: Path, readme: bytes) -> Iterator[Example]:
    entered = ""
    for position, line in enumerate(readme.decode(errors="replace").split("\n")):
        entered = next(iter(_CD.findall(line)), entered)
        for name in (*scripts_run_by(line), *_NOTEBOOK.findall(line)):
            # The first part of a directory may be the clone itself.
            for file in (Path(name), Path(entered, name), Path(entered.partition("/")[2], name)):
                path = os.path.normpath(directory / file)
                is_inside = not (file.anchor or os.pardir in file.parts)
                if is_inside and file.name != "setup.py" and (data := read_bytes(path, SIZE_LIMIT)):
                    if file.suffix == ".ipynb":
                        data = b"" if b"pip install" in data else imports_of_notebook(data)  # it may set itself up
                    yield Example(position, path, data)
                    break


def imports_of_notebook(notebook: bytes) -> bytes:
    return _at_their_lines((_line_at(notebook, one.start()), one[1]) for one in _IMPORT_IN_A_CELL.finditer(notebook))


def _line_at(text: bytes, offset: int) -> int:
    """Return the number of lines that come before an offset."""
    return text.count(b"\n", 0, offset)


def _at_their_lines(statements: Iterable[tuple[int, bytes]]) -> bytes:
    source = b""
    for line, statement in statements:
        source += b"\n" * (line - source.count(b"\n")) + statement
    return source
