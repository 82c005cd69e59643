"""The shell commands of a Jupyter notebook's code cells, top to bottom."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.scripts.shell import parse_shell
from rocmpin.scripts.statements import Arm, Assignment, Branches, PlatformBlock, Program, Statement, Subshell, Write
from rocmpin.scripts.words import Excerpt
from rocmpin.target import Platform, platform_named

_SHELL_CELL = re.compile(r"\s*%%(?:bash|sh|script (?:ba)?sh)\b.*")
_NOT_RUN = re.compile(r"\s*%%(?:writefile|file|markdown|html|script)\b(?P<arguments>.*)")
_LONG_STRING = re.compile(r"""("{3}|'{3}).*?\1""", re.DOTALL)
_LINE = re.compile(
    r"""
    ^[ \t]*(?:
        (?:(?:\w+\ *=\ *)?(?P<bang>!) | %(?=pip|uv|cd) | (?=pip3?\ +install))  # IPython takes a bare pip for %pip
        (?P<code>(?:.*\\\n)*.*)
        | %(?:set_)?env\ +(?P<name>\w+)(?:\ *=\ *|\ +)(?P<value>.*\S)
        | os\.environ\[["'](?P<key>\w+)["']\]\ *=\ *(?P<string>"[^"$\n]*"|'[^'\n]*')\ *(?:\#.*)?$
        | [^\#\n]*?\b(?P<setting>(?:PIP|UV)_[A-Z_]+)\b  # some other Python, which may set it
    )
    """,
    re.MULTILINE | re.VERBOSE,
)
_PYTHON_EXPRESSION = re.compile(r"(?<!\$)\{[^{}\n]*\}")
_SOME_VALUE = "${python_value}"
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


class _LocatedString(str):
    """A JSON string that knows where it is written."""

    span = (0, 0)


def read_notebook(file: TextFile) -> list[Program]:
    """Return the shell commands of a notebook's code cells, top to bottom."""
    source = file.text
    try:
        parsed = json.loads(source, object_pairs_hook=tuple)  # as pairs, so that a repeated key is not lost
    except json.JSONDecodeError as error:
        raise InputError(f"invalid JSON: {error.msg}", file.name, error.lineno) from None
    notebook = _locate_strings(parsed, _JSON_STRING.finditer(source))
    cells = [_code_of(cell, source) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    return [Program([PlatformBlock(_platform_of(cell), list(_cell_statements(cell))) for cell in cells])]


def _locate_strings(value: Any, written: Iterator[re.Match[str]]) -> Any:
    """Give each string of a JSON value its place. With the keys, they come in the order in which they are written.

    A search for a line's text would not do, since a Markdown cell or an output may hold the same line.
    """
    if isinstance(value, str):
        located, quoted = _LocatedString(value), next(written)
        located.span = quoted.start() + 1, quoted.end() - 1
        return located
    if isinstance(value, list):
        return [_locate_strings(item, written) for item in value]
    if isinstance(value, tuple):
        return {_locate_strings(key, written): _locate_strings(item, written) for key, item in value}
    return value


def _code_of(cell: dict[str, Any], source: str) -> Excerpt:
    lines: list[Any] = [cell["source"]] if isinstance(cell["source"], str) else cell["source"]
    return Excerpt.joined(Excerpt.decoded(line, source, *line.span) for line in lines)


def _platform_of(cell: Excerpt) -> Platform | None:
    """Return the platform that a cell's opening comment names, as a notebook may have a cell for each."""
    return platform_named(cell.text.partition("\n")[0]) if cell.text.startswith("#") else None


def _cell_statements(cell: Excerpt) -> Iterator[Statement]:
    if magic := _SHELL_CELL.match(cell.text):
        yield Subshell(parse_shell(cell.part(magic.end())))
        return
    if magic := _NOT_RUN.match(cell.text):
        yield Write(cell.group(magic, "arguments"))
        return
    cell = cell.replacing(_LONG_STRING, "")
    for line in _LINE.finditer(cell.text):
        if line["name"]:
            yield Assignment(line["name"], [cell.group(line, "value").replacing(_PYTHON_EXPRESSION, _SOME_VALUE)])
        elif line["key"]:
            yield Assignment(line["key"], [cell.group(line, "string")])
        elif line["setting"]:
            yield Assignment(line["setting"], [Excerpt.synthetic(_SOME_VALUE)])
        else:
            statements = parse_shell(cell.group(line, "code").replacing(_PYTHON_EXPRESSION, _SOME_VALUE))
            statements = [Subshell(statements)] if line["bang"] else statements  # a magic acts on the kernel itself
            # An indented line is under some `if` or `try` of Python's, which may be for another platform.
            yield from [Branches([Arm(statements)])] if line[0][0].isspace() else statements
