"""The edit that lets a requirements file reach an index."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmpin.audit.edits import Edit, InsertAbove, InsertBelow, Rewrite
from rocmpin.files import TextFile
from rocmpin.matrix import Matrix, Origin
from rocmpin.model import Location

_OPTION = re.compile(r"\s*(?P<prefix>(?P<flag>--extra-index-url|--index-url|--find-links|-i|-f)[\s=]*)(?P<url>\S+)")
_OTHER_BACK_ENDS = ("cu", "cpu", "xpu")


class _IndexOption(NamedTuple):
    place: Location
    prefix: str
    """The flag and what follows it, as the file spells them."""
    is_main: bool
    origin: Origin | None


def edit_to_reach(matrix: Matrix, file: TextFile, index: str, first_use: Location, *, essential: bool) -> Edit | None:
    """None if the file has the index already, or if no option is called for."""
    wanted = matrix.locate(index)
    if wanted is None or not wanted.has_pages:
        return None
    options = list(_options_in(matrix, file))
    for option in options:
        if option.origin == wanted:
            return None
        if _gives_way(option, wanted):
            return Rewrite(option.place, option.prefix + index.rstrip("/"))

    text = f"--find-links {index}" if wanted.source.kind == "listing" else f"--extra-index-url {index.rstrip('/')}"
    if reset := _last_reset(options, first_use):
        return InsertBelow(reset, text, essential=essential)
    return InsertAbove(first_use, text, essential=essential)


def _options_in(matrix: Matrix, file: TextFile) -> Iterator[_IndexOption]:
    for number, line in enumerate(file.text.split("\n"), 1):
        if found := _OPTION.match(line):
            is_main = found["flag"] in ("-i", "--index-url")
            yield _IndexOption(Location(file.name, number), found["prefix"], is_main, matrix.locate(found["url"]))


def _gives_way(option: _IndexOption, wanted: Origin) -> bool:
    """Another folder of the same publisher is pointed at the right one, as two would compete for each package."""
    if option.origin is None or option.origin.source.publisher != wanted.source.publisher:
        return False
    # An extra index for CUDA or the CPU stays: another platform's line may need it.
    return option.is_main or not option.origin.channel.startswith(_OTHER_BACK_ENDS)


def _last_reset(options: Sequence[_IndexOption], first_use: Location) -> Location | None:
    """pip forgets the extra indexes above an `--index-url`, so one that may come after the first use matters."""
    resets = [option.place for option in options if option.is_main]
    if not resets:
        return None
    last = resets[-1]
    is_above = last.file == first_use.file and (last.line or 0) <= (first_use.line or 0)
    return None if is_above else last
