"""A log as passages of whole lines, each with the text round it, so that no cut parts an error from its traceback."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

NEAR = 4000
"""How many characters on each side of an error count as near it: about twenty frames of a traceback."""

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class Passage(NamedTuple):
    text: str
    """The passage itself lies between `start` and `end`."""
    start: int
    end: int
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count("\n", self.start, position)

    def without(self, spans: Iterable[tuple[int, int]]) -> str:
        """The passage alone. Of each span, only its line ends are left."""
        kept, position = [], self.start
        for begin, end in sorted(spans):
            if end > position:
                kept += [self.text[position:begin], " ", "\n" * self.text.count("\n", max(begin, position), end)]
                position = end
        return "".join([*kept, self.text[position : self.end]])


def passages_of(chunks: Iterable[str]) -> Iterator[Passage]:
    """One for each chunk, without its colours. A chunk waits until enough of what follows it has been read."""
    before, line = "", 1
    waiting: list[str] = []

    def release() -> Passage:
        nonlocal before, line
        chunk = waiting.pop(0)
        passage = Passage(before + chunk + "".join(waiting)[:NEAR], len(before), len(before) + len(chunk), line)
        before, line = (before + chunk)[-NEAR:], line + chunk.count("\n")
        return passage

    for chunk in chunks:
        waiting.append(_ESCAPES.sub("", chunk))
        while sum(map(len, waiting[1:])) >= NEAR:
            yield release()
    while waiting:
        yield release()
