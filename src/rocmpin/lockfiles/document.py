"""What any dependency file comes down to, with the settings and the waivers that it states."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.locations import find_line, key_pattern
from rocmpin.model import PIPS_WAY, Location, Override, Reason, Requirement, Routing, TreeKind, one_by_one, pooled
from rocmpin.reasons.notes import NotHonoured
from rocmpin.target import Target
from rocmpin.text import parse_moment

# What any dependency file comes down to.


class Ignored(NamedTuple):
    """Something that a file says and that is not honoured."""

    reason: Reason
    location: Location


class Unnamed(NamedTuple):
    """What is given by a URL that does not tell its project: a directory, a checkout or some archive."""

    url: str
    """As it was written."""
    place: Location
    requirement: Requirement
    """Its name is empty, unless `#egg=` gives one; then it is among the requirements too."""


@dataclass(frozen=True)
class Document:
    """A dependency file as it reads for one `Selection`, whatever its format."""

    name: str
    format: str
    """As a report names it, such as "uv.lock" or "pip list"."""
    target: Target
    """The one that it was read for, with the file's own Python if none was given."""
    requirements: Sequence[Requirement]
    closed: bool = False
    """It lists everything that would be installed, as a lock does."""
    constraints: Sequence[Requirement] = ()
    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    routing: Routing = PIPS_WAY
    """How its own tool chooses among indexes. `MAIN_INDEX` in it stands for `index_url`."""
    reserved: Sequence[Requirement] = ()
    """It does not ask for these. If one comes as a dependency, it comes from the index or the URL given here."""
    overrides: Sequence[Override] = ()
    exclude_newer: datetime.datetime | None = None
    ignored: Sequence[Ignored] = ()
    resets_indexes: bool = False
    """It has an `--index-url`, at which pip forgets the extra indexes of its settings and of earlier files."""
    trusted_hosts: Sequence[str] = ()
    no_index: bool = False
    pre: bool = False
    left_out: frozenset[str] = frozenset()
    unpinnable: Sequence[Unnamed] = ()
    """Checkouts and directories, which have no file to hash."""
    chosen: Sequence[str] = ()
    """The extras, groups or environment that were read."""
    header: Header | None = None
    remake: str = ""
    """The command that makes the file again, if a tool wrote it."""
    includes: Sequence[Path] = ()
    """The other files that were read as a part of it."""
    project: str = ""
    """The name of the project that it describes, or that it is the lock of."""
    index_names: Mapping[str, str] = field(default_factory=dict)
    """The URL of each of Poetry's sources."""
    is_dynamic: bool = False
    """Its requirements are incomplete until it is read again with the metadata that its build back end gives."""
    line_waivers: Mapping[Location, frozenset[str]] = field(default_factory=dict)

    def tied_requirements(self) -> list[Requirement]:
        """All that say where a package comes from on this target. Of those that are only reserved, the first counts."""
        stated = [*self.requirements, *self.constraints, *(override.requirement for override in self.overrides)]
        tied = [one for one in stated if (one.index or one.url) and one.applies(self.target)]
        settled = {one.name for one in tied}
        for one in self.reserved:
            if one.name not in settled and one.applies(self.target):
                settled.add(one.name)
                tied.append(one)
        return tied

    @property
    def is_requirements_file(self) -> bool:
        """Or the requirements on a command line, which are read as one."""
        return self.format == "requirements"

    @property
    def names_a_source(self) -> bool:
        return bool(self.index_url or self.extra_index_urls or self.find_links) or self.routing.has_own_indexes

    @property
    def is_lock(self) -> bool:
        """It lists everything, and pins each file by hash and each checkout by commit."""
        if not self.closed or any(not one.requirement.name for one in self.unpinnable):
            return False
        if self.header and self.header.kind == "lock":
            return True
        return all(map(_is_pinned_by_hash, self.requirements))


def _is_pinned_by_hash(requirement: Requirement) -> bool:
    if requirement.tree:
        return requirement.tree.kind is not TreeKind.CHECKOUT or requirement.tree.commit is not None
    if requirement.url:
        return bool(requirement.all_hashes)
    return bool(requirement.hashes and requirement.pin)


# The settings that other tools' manifests share, and the note that is kept of one that rocmpin does not honour.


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


# `# rocmpin: allow RULE` on a line.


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
