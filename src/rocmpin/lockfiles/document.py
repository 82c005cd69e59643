"""What any dependency file comes down to, and the choices that reading one takes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from rocmpin.addresses import filename_of, parse_filename
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.header import Header
from rocmpin.model import ANY_VERSION, Location, Requirement, holds, join_words, normalize
from rocmpin.releases import Release
from rocmpin.target import PYTHONS, Target

MOST_PACKAGES = 20_000
_ROCM_NAME = re.compile(r"rocm|(?<![a-z])(amd|amdgpu|hip)(?![a-z0-9])")
_EXTRA_TEST = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")


@dataclass(frozen=True)
class Document:
    name: str
    format: str
    target: Target
    """The one that it was read for, with the file's own Python if none was given."""
    requirements: Sequence[Requirement]
    closed: bool = False
    """It lists everything that would be installed, as a lock does."""
    constraints: Sequence[Requirement] = ()
    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    fallback_index_urls: Sequence[str] = ()
    """Looked in only for what the others lack."""
    routes: Sequence[tuple[str, str]] = ()
    """Patterns of names that come from one index alone, dependencies included."""
    no_index: bool = False
    pre: bool = False
    first_index_wins: bool = False
    """uv's and Poetry's way with several indexes. pip's is to pool them."""
    left_out: frozenset[str] = frozenset()
    unpinnable: Sequence[tuple[str, Location]] = ()
    """Checkouts and folders, which have no file to hash."""
    chosen: Sequence[str] = ()
    """The extras, groups or environment that were read."""
    header: Header | None = None
    remake: str = ""
    """The command that makes the file again, if a tool wrote it."""
    line_waivers: Mapping[Location, frozenset[str]] = field(default_factory=dict)

    @property
    def is_lock(self) -> bool:
        """It lists everything, and pins each by hash."""
        hashed = all(
            (need.pin or need.url) and (need.hashes or "#sha256=" in (need.url or "")) for need in self.requirements
        )
        return self.closed and (hashed or bool(self.header and self.header.kind == "lock"))


@dataclass(frozen=True)
class Selection:
    target: Target
    extras: Sequence[str] = ()
    python_is_given: bool = True
    guess_extra: bool = False
    edited: Mapping[str, TextFile] = field(default_factory=dict)
    """Files to take as they would be after a fix, by name."""

    def on_python(self, requirement: str | None) -> Selection:
        """Unless told otherwise, judge a file on a Python that it allows."""
        if self.python_is_given or not requirement or self.target.accepts(requirement):
            return self
        exact = re.fullmatch(r"==(3\.\d+\.\d+)", requirement)
        options = [Release.parse(exact[1])] if exact else [Release((*python, 99)) for python in reversed(PYTHONS)]
        for python in options:
            if replace(self.target, python=python).accepts(requirement):
                python = python.series if replace(self.target, python=python.series).accepts(requirement) else python
                return replace(self, target=replace(self.target, python=python))
        return self

    def choose(self, file: TextFile, offered: Collection[str], rocm_by_content: Collection[str] = ()) -> list[str]:
        """Those that were asked for, or else the one that is evidently for ROCm."""
        by_key = {normalize(name): name for name in offered}
        if unknown := [name for name in self.extras if normalize(name) not in by_key]:
            hint = f"it has {join_words(sorted(by_key.values()))}" if by_key else "it has none"
            raise InputError(f"no extra, group or environment is called {unknown[0]!r}", file.name, hint=hint)
        if self.extras or not self.guess_extra:
            return [by_key[normalize(name)] for name in self.extras]
        evident = [name for key, name in by_key.items() if _ROCM_NAME.search(key)] or list(
            dict.fromkeys(rocm_by_content)
        )
        if len(evident) > 1 and (rocm := self.target.rocm):
            digits = {name: re.sub(r"\D", "", name) for name in evident}
            same = [name for name in evident if digits[name].startswith(f"{rocm[0]}{rocm[1]}")]
            evident = same or [name for name in evident if digits[name] == str(rocm[0])] or evident
        if len(evident) > 1:
            evident = [name for name in evident if normalize(name) in ("rocm", "amd")] or evident
        if len(evident) > 1:
            raise InputError(f"{join_words(evident)} are all for ROCm", file.name, hint="choose with --extra")
        return evident

    def admits(self, marker: str | None, extras: Collection[str] = (), groups: Collection[str] = ()) -> bool:
        """Evaluate a lock's marker, in which several extras can be on at once. Raises `InvalidMarker`."""
        return not marker or _admits(
            marker, self.target, frozenset(map(normalize, extras)), frozenset(map(normalize, groups))
        )

    def with_best_wheel(self, need: Requirement, files: Iterable[tuple[str, str | None]]) -> Requirement:
        """Narrow a lock's entry to the one of its files (an address or a name, and a hash) that suits the target."""
        files = list(files)
        ranked = [
            (rank, address, sha256)
            for address, sha256 in files
            if (rank := self.target.wheel_rank(address.partition("#")[0].partition("?")[0])) is not None
        ]
        if ranked:
            _, address, sha256 = min(ranked, key=lambda entry: entry[0])
        elif sdists := [file for file in files if not filename_of(file[0]).endswith(".whl")]:
            address, sha256 = sdists[0]
        else:
            return replace(need, wheels=tuple(filename_of(address) for address, _ in files))
        return replace(
            need,
            url=address if "://" in address else need.url,
            hashes=frozenset([sha256.removeprefix("sha256:")] if sha256 else ()),
            wheels=(filename_of(address),) if ranked else (),
        )


@lru_cache(maxsize=4096)
def _admits(marker: str, target: Target, extras: frozenset[str], groups: frozenset[str]) -> bool:
    def settle(test: re.Match[str]) -> str:
        return "os_name == 'posix'" if (normalize(test[2]) in extras) == (test[1] == "==") else "os_name != 'posix'"

    return holds(Marker(_EXTRA_TEST.sub(settle, marker)), target, extras=extras, dependency_groups=groups)


@contextmanager
def damage_at(place: Location) -> Iterator[None]:
    """The readers take a lock's shape on trust, for speed, so a damaged entry shows up as one of these errors."""
    try:
        yield
    except (TypeError, AttributeError):
        raise InputError("is damaged: a value is not of the type that this format has there", *place) from None
    except (KeyError, IndexError, ValueError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else (str(error).splitlines() or [""])[0][:200]
        raise InputError(f"is damaged: {cause}", *place) from None


def exactly(version: str | Version | None) -> SpecifierSet:
    """A version from before PEP 440, or from conda, is as good as none."""
    try:
        return SpecifierSet(f"=={version}") if version else ANY_VERSION
    except InvalidSpecifier:
        return ANY_VERSION


def need_of_file(url: str, location: Location) -> Requirement | None:
    """The requirement that a bare address of a wheel or an sdist stands for."""
    parsed = parse_filename(filename_of(url))
    return Requirement(parsed[0], url=url, location=location) if parsed else None


def with_askers(
    needs: Sequence[Requirement], edges: Iterable[tuple[str, str]], asked: Collection[str] = ()
) -> list[Requirement]:
    """Fill in `via` from pairs of a package and one of its dependencies."""
    present = {need.name for need in needs}
    askers: dict[str, dict[str, None]] = {}
    for parent, child in edges:
        if parent in present and parent != child and child not in asked:
            askers.setdefault(child, {})[parent] = None
    return [replace(need, via=tuple(askers[need.name])) if need.name in askers else need for need in needs]


def lines_of(file: TextFile, pattern: str) -> list[int]:
    """The lines on which a pattern starts a line, in one pass however many there are."""
    text, lines, line, offset = "\n" + file.text, [], 0, 0
    for found in re.finditer(f"\n{pattern}", text):
        line += text.count("\n", offset, found.start() + 1)
        offset = found.start() + 1
        lines.append(line)
    return lines


class Places:
    """The line of each `[[table]]` row of a TOML file."""

    def __init__(self, file: TextFile, table: str) -> None:
        self._name = file.name
        # The line after the header holds the package's name, and is where a waiver would be written.
        self._lines = [line + 1 for line in lines_of(file, rf"\[\[{table}\]\]")]

    def __getitem__(self, row: int) -> Location:
        return Location(self._name, self._lines[row] if row < len(self._lines) else None)


def find_line(file: TextFile, pattern: str, after: str = "") -> Location:
    """Where a pattern first matches, preferably after the line that `after` matches."""
    text = file.text
    section = re.search(after, text, re.MULTILINE) if after else None
    compiled = re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    found = (section and compiled.search(text, section.start())) or compiled.search(text)
    return Location(file.name, text.count("\n", 0, found.start()) + 1 if found else None)


def check_count(file: TextFile, count: int) -> None:
    if count > MOST_PACKAGES:
        raise InputError(f"lists more than the limit of {MOST_PACKAGES:,} packages", file.name)
