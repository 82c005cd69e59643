"""The settings that other tools' manifests share, and the note that is kept of one that rocmpin does not honour."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from rocmpin.dates import parse_moment
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Ignored
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.places import find_line, key_pattern
from rocmpin.reasons.settings import NotHonoured
from rocmpin.routing import Routing, one_by_one, pooled

_LENGTH_OF_A_DATE = len("2026-12-25")
_AGE = re.compile(r"(?:PT?)?(\d{1,4}) *(w|weeks?|d|days?|h|hours?)", re.IGNORECASE)
_HOURS = {"w": 7 * 24, "d": 24, "h": 1}
_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")


def ignored_in(file: TextFile, table: Table, harmless: Mapping[str, Collection[object]]) -> Iterator[Ignored]:
    """`harmless` has the keys that rocmpin does not honour, each with the values at which that changes nothing."""
    for key, values in harmless.items():
        if table.get(key) and table[key] not in values:
            yield Ignored(NotHonoured(key), find_line(file, key_pattern(key)))


def uv_routing(file: TextFile, table: Table, indexes: Iterable[str]) -> Routing:
    """By the table's `index-strategy`, which pixi has from uv."""
    strategy = table.get("index-strategy", "first-index")
    if strategy not in _STRATEGIES:
        place = find_line(file, key_pattern("index-strategy"))
        raise InputError(f"{strategy!r:.80} is not an index strategy", *place, hint=f"use {', '.join(_STRATEGIES)}")
    if strategy == "unsafe-best-match":
        return Routing(pooled(indexes))
    return Routing(one_by_one(indexes), first_index_wins=strategy == "first-index")


def parse_cutoff(text: str) -> datetime.datetime | None:
    """A date means the end of that day, in UTC."""
    moment = parse_moment(text)
    if moment is None or moment.date() == datetime.date.max:
        return None
    return moment + datetime.timedelta(days=1) if len(text) <= _LENGTH_OF_A_DATE else moment


def cutoff_in(table: Table) -> datetime.datetime | None:
    """The table's `exclude-newer`: a moment, or an age such as `7 days`. None if it has none that can be read."""
    text = str(table.get("exclude-newer", ""))
    if age := _AGE.fullmatch(text):
        hours = int(age[1]) * _HOURS[age[2][0].lower()]
        return datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(hours=hours)
    return parse_cutoff(text)


def unread_cutoff(file: TextFile, table: Table) -> Iterator[Ignored]:
    if cutoff_in(table) is None:
        yield from ignored_in(file, table, {"exclude-newer": ()})
