"""`# rocmpin: allow RULE` on a line."""

from __future__ import annotations

import re

from rocmpin.files import TextFile
from rocmpin.model import Location

_WAIVER = re.compile(r"#.*?\brocmpin: ?(?:allow|ignore)[ =\[]+([\w.-]+(?: *, *[\w.-]+)*)")


def line_waivers(file: TextFile) -> dict[Location, frozenset[str]]:
    """By the line on which the requirement starts, since a continued one can end in a comment only."""
    if "rocmpin:" not in file.raw:
        return {}
    waivers: dict[Location, frozenset[str]] = {}
    start, continued = 0, False
    for number, line in enumerate(file.text.split("\n"), 1):
        if not continued:
            start = number
        if "rocmpin:" in line and (found := _WAIVER.search(line[-1000:])):
            waivers[Location(file.name, start)] = frozenset(re.split(r" *, *", found[1]))
        continued = line.rstrip().endswith("\\")
    return waivers
