"""pip's requirements files, which is also what `pip freeze` and the compilers write."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement

from rocmpin.addresses import SDIST_SUFFIXES, as_url, filename_of, is_url, parse_filename
from rocmpin.errors import InputError
from rocmpin.files import STDIN, TextFile, read_text
from rocmpin.lockfiles.document import Document, Selection, check_count, need_of_file
from rocmpin.lockfiles.header import header_in_comments
from rocmpin.lockfiles.pasted import clean_lines
from rocmpin.lockfiles.waivers import line_waivers
from rocmpin.model import Location, Requirement, normalize

MOST_NESTING = 32
_COMMENT = re.compile(r"(?:^|\s)#")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_FIRST_OPTION = re.compile(r"\s--?[A-Za-z]")
_HASH = re.compile(r"--hash[= ]\s*(\w+):(\S*)")
_NAMED = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[[^\]]*\])?\s*@")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_WITH_VALUE = {*_SHORT.values(), "--extra-index-url", "--pypi-url", "--trusted-host", "--no-binary", "--only-binary"}
_WITH_VALUE |= {"--use-feature", "--config-settings", "-C", "--global-option", "--install-option", "--hash"}
_WITH_VALUE |= {"--index-strategy", "--all-releases", "--only-final", "--uploaded-prior-to"}
_FLAGS = {"--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-deps", "--no-build-isolation"}


class RequirementsReader:
    """Gathers one file and those it includes. conda's `pip:` sections and the command line go through it too."""

    def __init__(self, edited: Mapping[str, TextFile] | None = None) -> None:
        self._edited = edited or {}
        self.needs: list[Requirement] = []
        self.constraints: list[Requirement] = []
        self.unpinnable: list[tuple[str, Location]] = []
        self.index_url: str | None = None
        self.extra_index_urls: list[str] = []
        self.find_links: list[str] = []
        self.flags: set[str] = set()
        self.waivers: dict[Location, frozenset[str]] = {}
        self.has_via_notes = False
        self._reading: list[Path] = []
        self._done: set[tuple[Path, bool]] = set()

    def document(self, name: str, format_name: str, selection: Selection) -> Document:
        return Document(
            name,
            format_name,
            selection.target,
            self.needs,
            constraints=self.constraints,
            index_url=self.index_url,
            extra_index_urls=self.extra_index_urls,
            find_links=self.find_links,
            no_index="--no-index" in self.flags,
            pre="--pre" in self.flags,
            unpinnable=self.unpinnable,
            line_waivers=self.waivers,
        )

    def read_file(self, file: TextFile, *, as_constraints: bool = False) -> None:
        path = Path(os.path.realpath(file.name))
        self._reading.append(path)
        self._done.add((path, as_constraints))
        self.waivers |= line_waivers(file)
        into = self.constraints if as_constraints else self.needs
        for number, text, notes in logical_lines(clean_lines(file.text)):
            before = len(into)
            self.read_line(text, Location(file.name, number), as_constraints=as_constraints)
            if notes and len(into) == before + 1 and not text.startswith("-"):
                into[-1] = self._annotated(into[-1], notes)
            check_count(file, len(self.needs) + len(self.constraints))
        self._reading.pop()

    def read_line(self, text: str, place: Location | None, *, as_constraints: bool = False) -> None:
        if "${" in text:
            text = _VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), text)
        try:
            if text.startswith("-") and place:
                self._read_options(text, place, as_constraints)
            elif need := self._read_requirement(text, place):
                (self.constraints if as_constraints else self.needs).append(need)
        except ValueError as error:
            raise InputError(str(error), *(place or ("the command line",))) from None

    def _read_options(self, text: str, place: Location, as_constraints: bool) -> None:
        for option, value in _options_in(text):
            if option in ("--requirement", "--constraint"):
                self._include(value, place, as_constraints or option == "--constraint")
            elif option == "--editable":
                self._note_unpinnable(value, place)
            elif option in ("--index-url", "--pypi-url"):
                self.index_url = as_url(value, _folder_of(place))
                self.extra_index_urls.clear()  # as pip does
            elif option == "--extra-index-url":
                self.extra_index_urls.append(as_url(value, _folder_of(place)))
            elif option == "--find-links":
                self.find_links.append(as_url(value, _folder_of(place)))
            elif option == "--hash":
                raise ValueError("--hash follows no requirement; the line above may lack its backslash")
            else:
                self.flags.add(option)

    def _include(self, value: str, place: Location, as_constraints: bool) -> None:
        if is_url(value):
            raise ValueError(f"the include {value} is an address; save it beside this file and include that")
        path = _folder_of(place) / value
        real = Path(os.path.realpath(path))
        if real in self._reading:
            cycle = [*self._reading[self._reading.index(real) :], real]
            raise ValueError(f"the includes form a cycle: {' -> '.join(file.name for file in cycle)}")
        if len(self._reading) > MOST_NESTING:
            raise ValueError(f"includes are nested more than the limit of {MOST_NESTING} deep")
        if not path.is_file():
            raise ValueError(f"the included file {path} does not exist")
        if (real, as_constraints) not in self._done:
            self.read_file(self._edited.get(str(path)) or read_text(path), as_constraints=as_constraints)

    def _read_requirement(self, text: str, place: Location | None) -> Requirement | None:
        first_option = _FIRST_OPTION.search(text)
        text, options = (text[: first_option.start()], text[first_option.start() :]) if first_option else (text, "")
        hashes = _HASH.findall(options)
        if rest := _HASH.sub("", options).strip():
            list(_options_in(rest))
        if any(kind == "sha256" and not re.fullmatch(r"[0-9a-fA-F]{64}", value) for kind, value in hashes):
            raise ValueError("a sha256 hash must be 64 hexadecimal digits")
        text = text.strip()
        address, _, marker = text.partition("; " if is_url(text) else ";")
        address = re.sub(r"\[[\w,. -]*\]$", "", address.strip())
        looks_like_file = (
            is_url(text) or text.startswith((".", "/", "~")) or address.endswith((".whl", *SDIST_SUFFIXES))
        )
        if looks_like_file and (is_url(text) or not _NAMED.match(text)):
            url = as_url(address, _folder_of(place))
            file = need_of_file(url, place or Location("")) if not url.startswith("git+") else None
            if file is None:
                self._note_unpinnable(address, place)
                return None
            extras = text.partition(";")[0].strip()[len(address) :]
            text = f"{file.name}{extras} @ {url}" + (f" ; {marker}" if marker.strip() else "")
        try:
            need = Requirement.parse(text)
        except (InvalidRequirement, RecursionError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(f"{text[:200]!r} is not a requirement: {reason[:1].lower()}{reason[1:200]}") from None
        digests = frozenset(value.lower() for kind, value in hashes if kind == "sha256")
        return replace(need, url=need.url and as_url(need.url, _folder_of(place)), hashes=digests, location=place)

    def _note_unpinnable(self, address: str, place: Location | None) -> None:
        self.unpinnable.append((address, place or Location("the command line")))
        if egg := re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)", address):
            self.needs.append(Requirement(normalize(egg[1]), url=as_url(address, _folder_of(place)), location=place))

    def _annotated(self, need: Requirement, notes: list[str]) -> Requirement:
        """Read the `# via` and `# source` notes under a requirement."""
        askers: list[str] = []
        in_via = False
        for note in notes:
            if note.startswith("source: "):
                need, in_via = replace(need, index=note), False
            elif note == "via" or note.startswith("via "):
                self.has_via_notes = in_via = True
                askers += filter(None, map(str.strip, note[4:].split(",")))
            elif in_via and not note.startswith("from "):
                askers.append(note)
        askers = [asker for asker in askers if not asker.startswith(("-c", "--override"))]
        asked = any(asker.startswith("-r") or "(" in asker for asker in askers)
        return need if asked else replace(need, via=tuple(map(normalize, askers)))


def _folder_of(place: Location | None) -> Path:
    return Path(place.file).parent if place and place.file != STDIN else Path()


def _options_in(text: str) -> Iterator[tuple[str, str]]:
    words = iter(shlex.split(text))
    for word in words:
        option, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        option = _SHORT.get(option, option)
        if option in _WITH_VALUE:
            if not (value := value or next(words, "")):
                raise ValueError(f"{option} needs a value")
        elif option not in _FLAGS:
            raise ValueError(f"{word[:80]!r} is not an option of a requirements file")
        yield option, value


def logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line that says something, joined at backslashes: its number, its text and the comments that go with it."""
    current: tuple[int, list[str], list[str]] | None = None
    continued = False
    for number, line in enumerate(lines, 1):
        comment = _COMMENT.search(line) if "#" in line else None
        text = (line[: comment.start()] if comment else line).rstrip()
        if text and not continued:
            if current:
                yield current[0], "".join(current[1]).strip(), current[2]
            current = (number, [], [])
        if current:
            current[1].append(text.removesuffix("\\"))
            if comment and (text or line[0].isspace()):
                current[2].append(line[comment.end() :].strip())
        continued = text.endswith("\\")
    if current:
        yield current[0], "".join(current[1]).strip(), current[2]


def read_requirements(file: TextFile, selection: Selection) -> Document:
    reader = RequirementsReader(selection.edited)
    reader.read_file(file)
    header = header_in_comments(file.text, file.name)
    preamble = "\n".join(line for line in file.text[:8192].split("\n") if line.startswith("#"))
    compiler = re.search(r"^#\s+((?:uv (?:pip compile|export)|pip-compile)\b.*)$", preamble, re.MULTILINE)
    selection = selection.on_python(_python_of(preamble, reader.needs))
    return replace(
        reader.document(file.name, "requirements", selection),
        closed=bool(
            header or reader.has_via_notes or compiler or (reader.needs and all(n.hashes for n in reader.needs))
        ),
        header=header,
        remake=compiler[1] if compiler else "",
    )


def _python_of(preamble: str, needs: Iterable[Requirement]) -> str | None:
    """The Python that the file was compiled on, or that its wheels are for."""
    if stated := re.search(r"(?:with [Pp]ython |--python-version[= ])(3\.\d+)", preamble):
        return f"=={stated[1]}.*"
    filenames = (filename_of(need.url) for need in needs if need.url and need.marker is None)
    tags = {found[1] for name in filenames if parse_filename(name) and (found := re.search(r"-cp3(\d+)-cp3", name))}
    return f"==3.{tags.pop()}.*" if len(tags) == 1 else None
