"""pip's requirements files, which is also what `pip freeze` and the compilers write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from rocmpin.addresses import as_url, filename_of, is_url, parse_filename
from rocmpin.errors import InputError
from rocmpin.files import STDIN, TextFile, read_text
from rocmpin.lockfiles import pipsyntax
from rocmpin.lockfiles.damage import check_count
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import project_of_file
from rocmpin.lockfiles.header import header_in_comments
from rocmpin.lockfiles.pasted import clean_lines
from rocmpin.lockfiles.waivers import line_waivers
from rocmpin.model import Location, Requirement, normalize

MOST_NESTING = 32
_COMMAND_LINE = Location("the command line")


def read_requirements(file: TextFile, selection: Selection) -> Document:
    reader = RequirementsReader(selection.edited)
    reader.read_file(file)
    header = header_in_comments(file.text, file.name)
    preamble = "\n".join(line for line in file.text[:8192].split("\n") if line.startswith("#"))
    compile_command = _compile_command(preamble)
    selection = selection.on_python(_stated_python(preamble) or _python_of_wheels(reader.requirements))
    # pip takes a file with hashes only if it lists everything, and the tools that compile one always do.
    is_compiled = bool(header or compile_command or reader.has_via_notes)
    return replace(
        reader.document(file.name, "requirements", selection),
        closed=is_compiled or _all_hashed(reader.requirements),
        header=header,
        remake=compile_command,
    )


class RequirementsReader:
    """Gathers one file and those it includes. conda's `pip:` sections and the command line go through it too."""

    def __init__(self, edited: Mapping[str, TextFile] | None = None) -> None:
        self._edited = edited or {}
        self.requirements: list[Requirement] = []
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
        """All that has been read, as one file of this name."""
        return Document(
            name,
            format_name,
            selection.target,
            self.requirements,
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
        gathered = self._gathered(as_constraints)
        for line in pipsyntax.logical_lines(clean_lines(file.text)):
            text, count_before = line.text, len(gathered)
            self.read_line(text, Location(file.name, line.number), as_constraints=as_constraints)
            gave_requirement = len(gathered) == count_before + 1 and not text.startswith("-")
            if line.notes and gave_requirement:
                gathered[-1] = self._with_notes(gathered[-1], line.notes)
            check_count(file, len(self.requirements) + len(self.constraints))
        self._reading.pop()

    def read_line(self, text: str, place: Location | None, *, as_constraints: bool = False) -> None:
        """Read one line, without its comment. One with no `place` is from the command line, and is no option."""
        text = pipsyntax.expand_variables(text)
        try:
            if text.startswith("-") and place:
                for option, value in pipsyntax.options_in(text):
                    self._apply_option(option, value, place, as_constraints)
            elif requirement := self._read_requirement(text, place):
                self._gathered(as_constraints).append(requirement)
        except ValueError as error:
            raise InputError(str(error), *(place or _COMMAND_LINE)) from None

    def _gathered(self, as_constraints: bool) -> list[Requirement]:
        return self.constraints if as_constraints else self.requirements

    def _apply_option(self, option: str, value: str, place: Location, as_constraints: bool) -> None:
        if option == "--requirement":
            self._include(value, place, as_constraints)
        elif option == "--constraint":
            self._include(value, place, as_constraints=True)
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
        """Read the file that `-r` or `-c` names, unless another has included it already."""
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

    def _read_requirement(self, line: str, place: Location | None) -> Requirement | None:
        """None for a checkout or a folder, which is noted as unpinnable."""
        text, hashes = pipsyntax.split_hashes(line)
        if bare := pipsyntax.BareAddress.parse(text):
            url = as_url(bare.address, _folder_of(place))
            # A git reference can look like a file's name.
            name = None if url.startswith("git+") else project_of_file(url)
            if name is None:
                self._note_unpinnable(bare.address, place)
                return None
            text = bare.as_pep_508(name, url)
        requirement = pipsyntax.parse_requirement(text)
        address = requirement.url and as_url(requirement.url, _folder_of(place))
        return replace(requirement, url=address, hashes=hashes, location=place)

    def _note_unpinnable(self, address: str, place: Location | None) -> None:
        """It counts as a requirement too, if `#egg=` gives its name."""
        self.unpinnable.append((address, place or _COMMAND_LINE))
        if egg := re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)", address):
            self.requirements.append(
                Requirement(normalize(egg[1]), url=as_url(address, _folder_of(place)), location=place)
            )

    def _with_notes(self, requirement: Requirement, comments: Iterable[str]) -> Requirement:
        notes = pipsyntax.Notes.parse(comments)
        self.has_via_notes |= notes.has_via
        return replace(requirement, index=notes.source, via=notes.via)


def _folder_of(place: Location | None) -> Path:
    """What a relative path starts from."""
    return Path(place.file).parent if place and place.file != STDIN else Path()


def _all_hashed(requirements: list[Requirement]) -> bool:
    return bool(requirements) and all(requirement.hashes for requirement in requirements)


def _compile_command(preamble: str) -> str:
    """The command that made the file, which the compilers record in its first comments."""
    found = re.search(r"^#\s+((?:uv (?:pip compile|export)|pip-compile)\b.*)$", preamble, re.MULTILINE)
    return found[1] if found else ""


def _stated_python(preamble: str) -> str | None:
    """The Python that the file was compiled on."""
    stated = re.search(r"(?:with [Pp]ython |--python-version[= ])(3\.\d+)", preamble)
    return f"=={stated[1]}.*" if stated else None


def _python_of_wheels(requirements: Iterable[Requirement]) -> str | None:
    """The Python that the file's wheels are for, if they agree. One with a marker may be one of several."""
    minors = set()
    for requirement in requirements:
        if not requirement.url or requirement.marker is not None:
            continue
        filename = filename_of(requirement.url)
        if parse_filename(filename) and (tag := re.search(r"-cp3(\d+)-cp3", filename)):
            minors.add(tag[1])
    return f"==3.{minors.pop()}.*" if len(minors) == 1 else None
