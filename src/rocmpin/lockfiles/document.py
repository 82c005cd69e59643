"""`Document`, the one form that every dependency file is read into, and the settings that formats share."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.locations import find_line, key_pattern
from rocmpin.model import (
    MAIN_INDEX,
    PIP_ROUTING,
    BuildSettings,
    Location,
    Override,
    Reason,
    Requirement,
    Routing,
    TreeKind,
    one_by_one,
    pooled,
)
from rocmpin.reasons.notes import SettingIgnored
from rocmpin.target import Target
from rocmpin.text import parse_moment

_LENGTH_OF_A_DATE = len("2026-12-25")
_AGE = re.compile(r"(?:PT?)?(\d{1,4}) *(w|weeks?|d|days?|h|hours?)", re.IGNORECASE)
_HOURS = {"w": 7 * 24, "d": 24, "h": 1}
_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")
_WAIVER = re.compile(r"#.*?\brocmpin: ?(?:allow|ignore)[ =\[]+([\w.-]+(?: *, *[\w.-]+)*)")


@dataclass(frozen=True)
class Document:
    """A dependency file as it reads for one `Selection`, whatever its format."""

    name: str
    format: str
    """The format's name in reports, such as "uv.lock" or "pip list"."""
    target: Target
    """The target that it was read for, with the file's own Python if none was given."""
    requirements: Sequence[Requirement]
    closed: bool = False
    """Whether it lists everything that would be installed, as a lock does."""
    constraints: Sequence[Requirement] = ()
    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    routing: Routing = PIP_ROUTING
    """How its own tool chooses among indexes. `MAIN_INDEX` in it stands for `index_url`."""
    reserved: Sequence[Requirement] = ()
    """Packages that it does not ask for, with the index or URL that each must come from if something depends on it."""
    overrides: Sequence[Override] = ()
    exclude_newer: datetime.datetime | None = None
    ignored: Sequence[IgnoredSetting] = ()
    resets_indexes: bool = False
    """Whether it has an `--index-url`, at which pip forgets the extra indexes of its settings and of earlier files."""
    trusted_hosts: Sequence[str] = ()
    no_index: bool = False
    pre: bool = False
    left_out: frozenset[str] = frozenset()
    """The names that it excludes from the resolution."""
    unpinnable: Sequence[UnnamedRequirement] = ()
    """VCS checkouts and directories, which have no file to hash."""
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
    """Whether its requirements are incomplete until it is read again with its build back end's metadata."""
    line_waivers: Mapping[Location, frozenset[str]] = field(default_factory=dict)
    """The rules that a `# rocmpin: allow` comment waives, by line."""
    build_settings: Sequence[BuildSettings] = ()
    """The `--config-settings` on its lines, with any `${VARIABLE}` as written, or what a lock records for builds."""
    python: Sequence[StatedPython] = ()
    """The Python that it requires or prefers."""
    freezes: frozenset[str] = frozenset()
    """Those of its files that have only pins and no `# via` notes, and so do not tell what was asked for."""
    misplaced_indexes: Mapping[Location, tuple[str, str]] = field(default_factory=dict)
    """The index option and URL on a requirement's own line. They show what was meant, and have no effect."""

    def with_first_index_winning(self) -> Document:
        """Return it as `uv pip` reads pip's options: a package comes from the first index that has it."""
        tiers = one_by_one([*self.extra_index_urls, MAIN_INDEX])
        return replace(self, routing=Routing(tiers, first_index_wins=True))

    def with_line_notes_of(self, documents: Sequence[Document]) -> Document:
        """Return it with all that these documents know of their lines, for when it stands for them all."""
        return replace(
            self,
            line_waivers=dict(item for document in documents for item in document.line_waivers.items()),
            freezes=frozenset(name for document in documents for name in document.freezes),
            misplaced_indexes=dict(item for document in documents for item in document.misplaced_indexes.items()),
        )

    def tied_requirements(self) -> list[Requirement]:
        """Return the entries that tie a package to an index or a URL on this target.

        A reserved entry counts only if no entry before it ties the same name.
        """
        stated = [*self.requirements, *self.constraints, *(override.requirement for override in self.overrides)]
        tied = [entry for entry in stated if (entry.index or entry.url) and entry.applies(self.target)]
        settled = {entry.name for entry in tied}
        for entry in self.reserved:
            if entry.name not in settled and entry.applies(self.target):
                settled.add(entry.name)
                tied.append(entry)
        return tied

    @property
    def is_requirements_file(self) -> bool:
        """Whether it is in pip's syntax. The requirements on a command line count as such a file."""
        return self.format == "requirements"

    @property
    def names_a_source(self) -> bool:
        return bool(self.index_url or self.extra_index_urls or self.find_links) or self.routing.has_own_indexes

    @property
    def is_lock(self) -> bool:
        """Whether it lists everything, and pins each file by hash and each VCS checkout by commit."""
        if not self.closed or any(not unnamed.requirement.name for unnamed in self.unpinnable):
            return False
        if self.header and self.header.kind == "lock":
            return True
        return all(map(_is_pinned_by_hash, self.requirements))


class IgnoredSetting(NamedTuple):
    """A setting in a file that rocmpin does not honour."""

    reason: Reason
    location: Location


class UnnamedRequirement(NamedTuple):
    """A requirement whose URL does not tell its project: a directory, a VCS checkout or an arbitrary archive."""

    url: str
    """The URL or path as it was written."""
    place: Location
    requirement: Requirement
    """The parsed line.

    Its name is empty unless `#egg=` gives one, in which case the document's `requirements` have it too.
    """


class StatedPython(NamedTuple):
    """What one place in a project says of its Python."""

    ranges: tuple[str, ...]
    """Specifiers, of which one must hold."""
    location: Location
    is_required: bool = False
    """Whether it rules other Pythons out, as `requires-python` does. If not, it is the one that its author uses."""
    free_threaded: bool = False
    written: datetime.date | None = None
    """The day of the project's last commit, if it says nothing and this is only the Python of that time."""

    def __str__(self) -> str:
        ranges = " or ".join(re.sub(r"^==([\d.]+)\.\*$", r"\1", specifier) for specifier in self.ranges)
        if self.written:
            return f"the project's code is of {self.written}, the time of Python {ranges}"
        verb = "requires" if self.is_required else "asks for"
        return f"{self.location.file} {verb} Python {ranges.removeprefix('==')}{'t' if self.free_threaded else ''}"


def required_python(place: Location, *ranges: str | None) -> list[StatedPython]:
    """Return the requirement that one of the ranges holds, or nothing if one of them is open."""
    specifiers = tuple((text or "").strip() for text in ranges)
    return [StatedPython(specifiers, place, is_required=True)] if specifiers and all(specifiers) else []


def preferred_python(file: TextFile, specifier: str | None) -> list[StatedPython]:
    return [StatedPython((specifier,), Location(file.name))] if specifier else []


def _is_pinned_by_hash(requirement: Requirement) -> bool:
    if requirement.tree:
        return requirement.tree.kind is not TreeKind.CHECKOUT or requirement.tree.commit is not None
    if requirement.url:
        return bool(requirement.all_hashes)
    return bool(requirement.hashes and requirement.pin)


# Settings that several tools' manifests share


def ignored_in(file: TextFile, table: Table, harmless: Mapping[str, Collection[object]]) -> Iterator[IgnoredSetting]:
    """Yield the table's settings that rocmpin ignores.

    `harmless` has the keys that rocmpin does not honour, each with the values at which that changes nothing.
    """
    for key, values in harmless.items():
        if table.get(key) and table[key] not in values:
            yield IgnoredSetting(SettingIgnored(key), find_line(file, key_pattern(key)))


def uv_routing(file: TextFile, table: Table, indexes: Iterable[str]) -> Routing:
    """Return the routing among `indexes` that the table's `index-strategy` asks for. pixi has that key from uv."""
    strategy = table.get("index-strategy", "first-index")
    if strategy not in _STRATEGIES:
        place = find_line(file, key_pattern("index-strategy"))
        raise InputError(f"{strategy!r:.80} is not an index strategy", *place, hint=f"use {', '.join(_STRATEGIES)}")
    if strategy == "unsafe-best-match":
        return Routing(pooled(indexes))
    return Routing(one_by_one(indexes), first_index_wins=strategy == "first-index")


def parse_cutoff(text: str) -> datetime.datetime | None:
    """Parse an `exclude-newer` date or timestamp, or return None. A date means the end of that day, in UTC."""
    moment = parse_moment(text)
    if moment is None or moment.date() == datetime.date.max:
        return None
    return moment + datetime.timedelta(days=1) if len(text) <= _LENGTH_OF_A_DATE else moment


def cutoff_in(table: Table) -> datetime.datetime | None:
    """Return the table's `exclude-newer`, or None if it cannot be read. It is a moment, or an age such as `7 days`."""
    text = str(table.get("exclude-newer", ""))
    if age := _AGE.fullmatch(text):
        hours = int(age[1]) * _HOURS[age[2][0].lower()]
        return datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(hours=hours)
    return parse_cutoff(text)


def unread_cutoff(file: TextFile, table: Table) -> Iterator[IgnoredSetting]:
    """Yield the table's `exclude-newer` as an ignored setting, if it is there and cannot be read."""
    if cutoff_in(table) is None:
        yield from ignored_in(file, table, {"exclude-newer": ()})


# Waivers in comments


def line_waivers(file: TextFile) -> dict[Location, frozenset[str]]:
    """Return the rules that each `# rocmpin: allow RULE` comment waives.

    The key is the line on which the requirement starts, since only the last line of a continued one can have a comment.
    """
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
