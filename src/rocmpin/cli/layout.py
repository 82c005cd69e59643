"""Tables and paragraphs, as plain text and as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

Row = Sequence[str]
_MARKDOWN_SYNTAX = re.compile(r"[\\*~|<_`\[]")


def one_line(text: str) -> str:
    """So that a file's name, or any other text from outside, cannot start a line of its own."""
    return text.replace("\n", " ")


def lines_text(lines: Iterable[str]) -> str:
    """Each stays one line, whatever it holds."""
    return "\n".join(map(one_line, lines))


def paragraphs(texts: Iterable[str]) -> str:
    """Empty ones are left out."""
    return "\n\n".join(filter(None, texts))


def table(rows: Sequence[Row], indent: str = "") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append((indent + "  ".join(cells)).rstrip())
    return lines_text(lines)


def markdown_table(rows: Sequence[Row]) -> str:
    """The first row is the heading."""
    heading, *body = rows
    rule = ["---"] * len(heading)
    return "\n".join(_markdown_row(row) for row in (heading, rule, *body))


def _markdown_row(row: Row) -> str:
    cells = [escape_markdown(one_line(cell)) for cell in row]
    return f"| {' | '.join(cells)} |"


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)
