"""Read pip's requirements files, as written by hand, by `pip freeze`, by pip-compile or by uv."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

from rocmpin.errors import InputError
from rocmpin.files import STDIN, TextFile, read_text
from rocmpin.lockfiles import pipsyntax
from rocmpin.lockfiles.document import Document, IgnoredSetting, UnnamedRequirement, line_waivers, preferred_python
from rocmpin.lockfiles.entries import project_of_file
from rocmpin.lockfiles.header import check_is_whole, header_in_comments
from rocmpin.lockfiles.locations import check_count
from rocmpin.lockfiles.pipsyntax import clean_lines
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import BuildSettings, Location, Requirement, TreeKind, normalize, without_legacy_versions
from rocmpin.reasons.notes import LegacyVersion, SettingIgnored
from rocmpin.urls import (
    MissingScheme,
    as_url,
    expand,
    filename_of,
    is_url,
    local_path,
    parse_filename,
    without_credentials,
    without_secrets,
)

_MOST_NESTING = 32
_NOT_HONOURED = ("--no-binary", "--only-final", "--all-releases", "--uploaded-prior-to", "--index-strategy")
_INDEX_OPTIONS = ("--index-url", "--pypi-url")
_EDITABLE = re.compile(r"(?:-e|--editable)[ =]\s*(.+)")
_COMMAND_LINE = Location("the command line")


def read_requirements(file: TextFile, selection: Selection) -> Document:
    """Read a requirements file with all that it includes, and tell whether it lists everything as a lock does."""
    reader = RequirementsReader(selection.edited)
    reader.read_file(file)
    header = header_in_comments(file.text, file.name)
    preamble = "\n".join(line for line in file.text[:8192].split("\n") if line.startswith("#"))
    compile_command = _compile_command(preamble)
    python = _stated_python(preamble) or _python_of_wheels(reader.requirements)
    selection = selection.on_python(python)
    # pip takes a file with hashes only if it lists everything, and the tools that compile one always do.
    is_all_pinned = all(requirement.pin or requirement.url for requirement in reader.requirements)
    is_compiled = bool(header or compile_command or (reader.has_via_notes and is_all_pinned))
    return replace(
        reader.document(file.name, "requirements", selection),
        closed=is_compiled or _all_hashed(reader.requirements),
        header=header,
        remake=compile_command,
        python=preferred_python(file, python),
    )


def read_constraints(file: TextFile, selection: Selection) -> Document:
    """Read a file given with `-c`. Its `requirements` are those that it includes with `-r`, which pip installs."""
    reader = RequirementsReader(selection.edited)
    reader.read_file(file, as_constraints=True)
    return reader.document(file.name, "requirements", selection)


class NotFetched(InputError):
    """An include is a URL that has not been fetched.

    Readers use no network, so the caller may fetch it and read again.
    """

    def __init__(self, url: str, place: Location, trusted_hosts: Iterable[str]) -> None:
        super().__init__(f"the include {url} is a URL; save it beside this file and include that", *place)
        self.url = url
        self.trusted_hosts = list(trusted_hosts)


class RequirementsReader:
    """Gathers one file and those it includes. conda's `pip:` sections and the command line go through it too."""

    def __init__(self, edited: Mapping[str, TextFile] | None = None) -> None:
        self._edited = edited or {}
        self.requirements: list[Requirement] = []
        self.constraints: list[Requirement] = []
        self.unpinnable: list[UnnamedRequirement] = []
        self.index_url: str | None = None
        self.extra_index_urls: list[str] = []
        self.find_links: list[str] = []
        self.trusted_hosts: list[str] = []
        self.ignored: list[IgnoredSetting] = []
        self.build_settings: list[BuildSettings] = []
        self.flags: set[str] = set()
        self.waivers: dict[Location, frozenset[str]] = {}
        self.has_via_notes = False
        self._freezes: set[str] = set()
        self._misplaced_indexes: dict[Location, tuple[str, str]] = {}
        self._working_directory = Path()
        self._reading: list[Path] = []
        self._done: set[tuple[Path, bool]] = set()

    def document(self, name: str, format_name: str, selection: Selection) -> Document:
        """Return all that has been read, as one file of this name."""
        return Document(
            name,
            format_name,
            selection.target,
            self.requirements,
            constraints=self.constraints,
            index_url=self.index_url,
            extra_index_urls=self.extra_index_urls,
            find_links=self.find_links,
            resets_indexes=self.index_url is not None,
            trusted_hosts=self.trusted_hosts,
            no_index="--no-index" in self.flags,
            pre="--pre" in self.flags,
            unpinnable=self.unpinnable,
            ignored=self.ignored,
            line_waivers=self.waivers,
            build_settings=self.build_settings,
            includes=[path for path, _ in self._done],
            freezes=frozenset(self._freezes),
            misplaced_indexes=self._misplaced_indexes,
        )

    def read_file(self, file: TextFile, *, as_constraints: bool = False) -> None:
        check_is_whole(file)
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
        own = (line for line in gathered if line.location and line.location.file == file.name)
        if not self.has_via_notes and all(line.pin or line.url for line in own):
            self._freezes.add(file.name)

    def read_line(self, text: str, place: Location | None, *, as_constraints: bool = False) -> None:
        """Read one line, without its comment.

        With no `place` it is from the command line, and the only option is -e.
        """
        written, text = text, pipsyntax.expand_variables(text)
        if not self._reading:
            self._working_directory = _directory_of(place)  # conda runs pip beside its own file
        named, unnamed = len(self.requirements), len(self.unpinnable)
        try:
            if text.startswith("-") and place:
                self._read_options(text, place, as_constraints)
            elif editable := _EDITABLE.fullmatch(text):
                self._read_editable(editable[1], place)
            elif requirement := self._read_requirement(text, place, as_constraints):
                self._gathered(as_constraints).append(requirement)
            self._note_config_settings(written, self.requirements[named:], self.unpinnable[unnamed:])
        except ValueError as error:
            raise InputError(str(error), *(place or _COMMAND_LINE)) from None
        except MissingScheme as error:
            raise InputError(str(error), *(place or _COMMAND_LINE), hint=error.hint) from None

    def _note_config_settings(
        self, text: str, named: Sequence[Requirement], unnamed: Sequence[UnnamedRequirement]
    ) -> None:
        """Record the `--config-settings` on a line, for the requirement that the line gave."""
        if (named or unnamed) and (pairs := pipsyntax.config_settings_in(text)):
            line = named[0] if named else unnamed[0].requirement
            self.build_settings.append(BuildSettings(line.name or line.url or "", pairs))

    def _gathered(self, as_constraints: bool) -> list[Requirement]:
        return self.constraints if as_constraints else self.requirements

    def _read_options(self, text: str, place: Location, as_constraints: bool) -> None:
        # --index-url goes first, so that it drops the extra indexes of earlier lines only.
        options = sorted(pipsyntax.options_in(text), key=lambda pair: pair[0] not in _INDEX_OPTIONS)
        for option, value in options:
            self._apply_option(option, value, place, as_constraints)

    def _apply_option(self, option: str, value: str, place: Location, as_constraints: bool) -> None:
        if option in ("--requirement", "--constraint"):
            self._include(value, place, as_constraints=option == "--constraint")
        elif option == "--editable":
            if as_constraints:
                raise ValueError("an editable requirement cannot be a constraint")
            self._read_editable(value, place)
        elif option == "--hash":
            raise ValueError("--hash follows no requirement; the line above may lack its backslash")
        else:
            self._apply_index_option(option, value, place)

    def _apply_index_option(self, option: str, value: str, place: Location) -> None:
        if option in _INDEX_OPTIONS:
            self.index_url = self._url(value, place)
            self.extra_index_urls.clear()  # as pip does
        elif option == "--extra-index-url":
            self.extra_index_urls.append(self._url(value, place))
        elif option == "--find-links":
            # The one path that pip looks for beside the file first.
            self.find_links.append(_url_from(value, _directory_of(place), self._working_directory))
        elif option == "--trusted-host":
            self.trusted_hosts.append(value)
        elif (option, value) == ("--all-releases", ":all:"):
            self.flags.add("--pre")  # its older name
        elif option in _NOT_HONOURED:
            self.ignored.append(IgnoredSetting(SettingIgnored(option), place))
        else:
            self.flags.add(option)

    def _url(self, text: str, place: Location | None) -> str:
        """Return the URL of a path or a URL.

        pip takes a path from the working directory. A file may be read from elsewhere, so its own directory is tried
        second.
        """
        return _url_from(text, self._working_directory, _directory_of(place))

    def _include(self, value: str, place: Location, as_constraints: bool) -> None:
        """Read the file that `-r` or `-c` names, unless another has included it already."""
        target = _included(value, place)
        name = without_credentials(target)
        real = Path(os.path.realpath(name))
        if real in self._reading:
            cycle = [*self._reading[self._reading.index(real) :], real]
            raise ValueError(f"the includes form a cycle: {' -> '.join(file.name for file in cycle)}")
        if len(self._reading) > _MOST_NESTING:
            raise ValueError(f"includes are nested more than the limit of {_MOST_NESTING} deep")
        if (real, as_constraints) not in self._done:
            self.read_file(self._edited.get(name) or self._load(target, place), as_constraints=as_constraints)

    def _load(self, target: str, place: Location) -> TextFile:
        if is_url(target):
            raise NotFetched(target, place, self.trusted_hosts)
        if not os.path.isfile(target):
            raise ValueError(f"the included file {target} does not exist")
        return read_text(Path(target))

    def _read_requirement(self, line: str, place: Location | None, as_constraints: bool) -> Requirement | None:
        """Parse a requirement with its hashes.

        A source tree with no name before it is noted as unpinnable, and gives None.
        """
        text, hashes = pipsyntax.split_hashes(line)
        if place and (misplaced := pipsyntax.index_after_requirement(line)):
            self._misplaced_indexes[place] = misplaced
        if bare := pipsyntax.BareUrl.parse(text):
            url = self._url(bare.url, place)
            # A git reference can look like a file's name.
            name = None if url.startswith("git+") else project_of_file(url)
            if name is None:
                self._note_unpinnable(replace(self._unnamed(bare, place), hashes=hashes), bare.url, as_constraints)
                return None
            text = bare.as_pep_508(name, url)
        elif place and (mended := without_legacy_versions(text)) != text:
            self.ignored.append(IgnoredSetting(LegacyVersion(text, mended), place))
            text = mended
        requirement = pipsyntax.parse_requirement(text)
        return replace(self._located(requirement, place), hashes=hashes, location=place)

    def _located(self, requirement: Requirement, place: Location | None) -> Requirement:
        url = requirement.tree.url if requirement.tree else requirement.url
        return requirement.at(self._url(url, place)) if url else requirement

    def _unnamed(self, bare: pipsyntax.BareUrl, place: Location | None) -> Requirement:
        """Return the requirement for a bare path or URL. Its name is empty, unless `#egg=` gives it."""
        egg = re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)(\[[^\]]*\])?", bare.url)
        url = bare.url if is_url(bare.url) else bare.url.partition("#egg=")[0]
        extras = bare.extras or (egg and egg[2]) or ""
        marker = f" ; {bare.marker}" if bare.marker.strip() else ""
        conditions = pipsyntax.parse_requirement(f"project{extras}{marker}")
        name = normalize(egg[1]) if egg else ""
        return replace(conditions, name=name, location=place).at(self._url(url, place))

    def _read_editable(self, value: str, place: Location | None) -> None:
        """Read the value of `-e`. A VCS checkout is resolved like any other, and an install makes a working copy."""
        named = pipsyntax.named_url(value)
        bare = pipsyntax.BareUrl.parse(value) or pipsyntax.BareUrl.parse(f"./{value}")
        assert bare
        requirement = replace(self._located(named, place), location=place) if named else self._unnamed(bare, place)
        tree = requirement.tree
        if tree is None:
            raise ValueError(f"{without_secrets(value)} cannot be editable: it is neither a directory nor a checkout")
        if tree.kind is TreeKind.DIRECTORY:
            requirement = replace(requirement, tree=tree._replace(kind=TreeKind.EDITABLE))
        else:
            requirement = replace(requirement, tree=tree._replace(as_editable=True))
        self._note_unpinnable(requirement, value, as_constraints=False)

    def _note_unpinnable(self, requirement: Requirement, written: str, as_constraints: bool) -> None:
        """Record an entry that has no file to hash.

        If it has a name, it counts as a requirement or a constraint too.
        """
        if requirement.name:
            self._gathered(as_constraints).append(requirement)
        if not as_constraints:
            self.unpinnable.append(UnnamedRequirement(written, requirement.location or _COMMAND_LINE, requirement))
        elif not requirement.name:
            raise ValueError(f"{written} names no package, so it cannot be a constraint")

    def _with_notes(self, requirement: Requirement, comments: Iterable[str]) -> Requirement:
        notes = pipsyntax.Notes.parse(comments)
        self.has_via_notes |= notes.has_via
        return replace(requirement, index=notes.source, via=notes.via)


def _directory_of(place: Location | None) -> Path:
    """Return the directory that a relative path at `place` starts from."""
    return Path(place.file).parent if place and place.file != STDIN else Path()


def _included(value: str, place: Location) -> str:
    """Return the path or the URL of an include, which is relative to the file that names it."""
    if path := local_path(value):
        return str(path)
    if is_url(value):
        return value
    if "://" in place.file:
        return urljoin(place.file, value)
    if is_url(place.file):  # a variable holds its start, which `urljoin` would take for one directory
        return f"{place.file}/../{value}"
    return str(_directory_of(place) / value)


def _url_from(text: str, directory: Path, second_directory: Path) -> str:
    if is_url(text):
        return _expanded_if_public(_with_fragment(as_url(text)))
    is_only_in_second = os.path.exists(second_directory / text) and not os.path.exists(directory / text)
    return as_url(text, second_directory if is_only_in_second else directory)


def _with_fragment(url: str) -> str:
    """Append any fragment that a variable in the URL holds.

    It may be a hash, which the file must be verified against.
    """
    fragment = expand(url).partition("#")[2]
    return f"{url}#{fragment}" if fragment and "#" not in url else url


def _expanded_if_public(url: str) -> str:
    """Expand the variables of a URL that belongs to one of the matrix's sources.

    In a vendor's URL a variable is no secret: it picks the ROCm release, which the rules must see.
    """
    if "${" not in url:
        return url
    from rocmpin.matrix import load_matrix

    path, mark, query = url.partition("?")
    expanded = expand(path)
    return expanded + mark + query if load_matrix().locate(expanded) else url


def _all_hashed(requirements: list[Requirement]) -> bool:
    return bool(requirements) and all(requirement.hashes for requirement in requirements)


def _compile_command(preamble: str) -> str:
    """Return the command that made the file, which pip-compile and uv record in its first comments."""
    found = re.search(r"^#\s+((?:uv (?:pip compile|export)|pip-compile)\b.*)$", preamble, re.MULTILINE)
    return found[1] if found else ""


def _stated_python(preamble: str) -> str | None:
    """Return a specifier for the Python that the file was compiled on, if its first comments say."""
    stated = re.search(r"(?:with [Pp]ython |--python-version[= ])(3\.\d+)", preamble)
    return f"=={stated[1]}.*" if stated else None


def _python_of_wheels(requirements: Iterable[Requirement]) -> str | None:
    """Return a specifier for the Python that the file's wheels are for, if they agree.

    A wheel with a marker does not count, as it may be one of several.
    """
    minors = set()
    for requirement in requirements:
        if not requirement.url or requirement.marker is not None:
            continue
        filename = filename_of(requirement.url)
        if parse_filename(filename) and (tag := re.search(r"-cp3(\d+)-cp3", filename)):
            minors.add(tag[1])
    return f"==3.{minors.pop()}.*" if len(minors) == 1 else None
