"""Review those of a repository's files that are for ROCm."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.batch import Batch, collect_errors
from rocmpin.audit.discovery import (
    DiscoveredFile,
    discover,
    doubt_about,
    is_another_tools,
    is_passed_over,
    is_prose,
    may_be_for_rocm,
    platform_of_path,
)
from rocmpin.audit.file import Auditor
from rocmpin.audit.guesses import with_builds_in_doubt
from rocmpin.audit.report import AuditedFile
from rocmpin.audit.review import review
from rocmpin.errors import InputError, NoDependencies, NoSuchExtra, NotJudged, SeveralForRocm
from rocmpin.files import SIZE_LIMIT, TextFile, read_text
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.reader import read_document
from rocmpin.matrix import Matrix
from rocmpin.model import Finding
from rocmpin.project.layout import LOCKS, PYPROJECT
from rocmpin.project.platform import is_for_rocm, platform_of, uses_directml
from rocmpin.project.walk import read_bytes, relative_path, repository_root
from rocmpin.rules import lowered
from rocmpin.scripts.kinds import ScriptKind
from rocmpin.target import Platform, Release, platform_named

_REQUIREMENTS_FILE = re.compile(rb"(?:-[rc]|--requirement|--constraint|pip[ -]sync)[ =]+(?:\S{0,200}/)?[\"']?([\w.-]+)")


def add_directory(batch: Batch, directory: Path) -> None:
    """Review the files under a directory that are for ROCm, and its project's code, and add them to the batch."""
    from rocmpin.audit.readiness import review_code  # an audit of one file has no use for it

    root = repository_root(directory)
    _RepositoryReview(batch, root).review(discover(directory, root))
    with collect_errors(batch.unreadable_discovered):
        batch.on_code += review_code(batch.auditors.for_script(TextFile(str(directory / PYPROJECT), "")), directory)


def add_files_if_for_rocm(batch: Batch, paths: Sequence[str | Path]) -> None:
    """Add the verdicts that a search of the repository gives on these files, and on the scripts that read them."""
    root = repository_root(Path())
    found = {os.path.abspath(file.path): file for file in discover(root, root)}
    for path in paths:
        if Path(path).suffix in (".txt", ".in"):  # a requirements file may have any name
            found.setdefault(
                os.path.abspath(path), DiscoveredFile(str(path), None, platform_of_path(relative_path(root, path)))
            )
    _RepositoryReview(batch, root, only=frozenset(map(os.path.abspath, paths))).review(found.values())


class _ParsedFile(NamedTuple):
    """A dependency file, as it reads with one choice of extras."""

    auditor: Auditor
    file: TextFile
    document: Document

    @property
    def included(self) -> set[str]:
        """The names of the other requirements files that it includes."""
        if not self.document.is_requirements_file:
            return set()
        lines = (*self.document.requirements, *self.document.constraints)
        return {line.location.file for line in lines if line.location} - {self.file.name}


class _RepositoryReview:
    """Reviews discovered files, or `only` some of them.

    A file that a script or another file reads is judged there, with the indexes and the image that it gets.
    """

    def __init__(self, batch: Batch, root: Path, only: frozenset[str] | None = None) -> None:
        self._batch, self._root, self._only = batch, root, only
        self._read_by_others: set[str] = set()

    def review(self, files: Iterable[DiscoveredFile]) -> None:
        parsed_files: list[_ParsedFile] = []
        files = [found for found in files if not _is_for_another_platform(relative_path(self._root, found.path))]
        contested = self._contested_files(files) if self._batch.fix or self._batch.diff else frozenset()
        for found in files:
            with collect_errors(self._batch.unreadable_discovered if self._is_wanted(found.path) else []):
                if found.kind:
                    self._review_script(found, found.kind, contested)
                else:
                    parsed_files += self._parse_unless_prose(found, files)
        for parsed in parsed_files:
            self._read_by_others.update(map(os.path.abspath, parsed.included))
        for parsed in parsed_files:
            self._review_dependency_file(parsed, files)

    def _contested_files(self, files: Iterable[DiscoveredFile]) -> frozenset[str]:
        """Return the files in which one script's fix may break another script.

        That is so if they install it on different ROCm releases, or if one names it and could not be followed.
        """
        releases: dict[str, set[Release]] = defaultdict(set)
        names_not_followed: set[str] = set()
        for found in files:
            audits = self._audit_without_fixing(found)
            for audited in audits:
                if rocm := audited.target.rocm:
                    for name in audited.included:
                        releases[os.path.realpath(name)].add(rocm.series)
            if found.kind and not found.kind.is_document:
                followed = {os.path.basename(name) for audited in audits for name in audited.included}
                names_not_followed |= _requirements_files_named_in(found.path) - followed
        return frozenset(
            path for path, own in releases.items() if len(own) > 1 or os.path.basename(path) in names_not_followed
        )

    def _audit_without_fixing(self, found: DiscoveredFile) -> list[AuditedFile]:
        """Return the audits of a script. One that cannot be read is reported when its turn comes."""
        if found.kind:
            with suppress(InputError):
                file = read_text(found.path)
                return self._batch.review_script(file, found.kind, self._root, found.platform, may_fix=False)
        return []

    def _is_wanted(self, *paths: str) -> bool:
        return self._only is None or not self._only.isdisjoint(map(os.path.abspath, paths))

    def _review_script(self, found: DiscoveredFile, kind: ScriptKind, contested: frozenset[str]) -> None:
        try:
            file, may_fix = read_text(found.path), self._is_wanted(found.path)
        except InputError as error:
            # No program reads a document, so a fault in its bytes breaks no install.
            if kind.is_document:
                raise NotJudged(error.fault, error.file, error.line) from None
            raise
        audits = self._batch.review_script(file, kind, self._root, found.platform, may_fix=may_fix, contested=contested)
        for audited in audits:
            self._read_by_others.update(map(os.path.abspath, audited.included))
            if self._is_wanted(audited.name, *audited.included):
                self._add(audited)

    def _add(self, audited: AuditedFile) -> None:
        """Add a verdict to the batch, with warnings in the place of its errors if the file may be out of use."""
        if doubt := doubt_about(audited.name, relative_path(self._root, audited.name)):
            audited = audited._replace(findings=tuple(lowered(audited.findings, doubt)))
        self._batch.reviewed.append(audited)

    def _parse_unless_prose(self, found: DiscoveredFile, files: Sequence[DiscoveredFile]) -> list[_ParsedFile]:
        """Parse a file. A name such as `rocm-notes.txt` does not make prose a fault, but handing it to pip does."""
        try:
            return self._parse_for_rocm(found)
        except InputError as error:
            given_to_pip = (name for other in files for name in _requirements_files_named_in(other.path))
            name = os.path.basename(found.path)
            is_meant_for_pip = name.lower().startswith(("requirements", "constraints")) or name in given_to_pip
            if is_prose(found.path) and not is_meant_for_pip:
                return []
            paths = [(path, relative_path(self._root, path)) for path in (found.path, error.file)]
            matters = any(may_be_for_rocm(*path) and not doubt_about(*path) for path in paths)
            if is_another_tools(found) or not matters:
                raise NotJudged(error.fault, error.file, error.line) from None
            raise

    def _parse_for_rocm(self, found: DiscoveredFile) -> list[_ParsedFile]:
        if found.error:
            raise InputError(f"cannot be read: {found.error.strerror}", found.path)
        file, for_rocm = read_text(found.path), []
        for parsed in _parse_per_extra(self._batch.auditors.for_file(file), file):
            matrix, document = parsed.auditor.matrix, parsed.document
            if is_for_rocm(matrix, document, None if uses_directml(document) else found.platform):
                for_rocm.append(parsed)
            elif any(matrix.has_fixed_source(requirement.name) for requirement in document.requirements):
                self._batch.not_for_rocm.append(file.name)
        return for_rocm

    def _review_dependency_file(self, parsed: _ParsedFile, files: Sequence[DiscoveredFile]) -> None:
        batch, name = self._batch, parsed.file.name
        if os.path.abspath(name) in self._read_by_others or not self._is_wanted(name, *parsed.included):
            return
        with collect_errors(batch.unreadable_discovered):
            # The fix of another extra may have changed the file since it was read.
            file = read_text(name) if batch.fix else parsed.file
            audited = review(parsed.auditor, file, self._root, fix=batch.fix, diff=batch.diff, is_named=False)
            findings = _with_use_in_doubt(parsed.auditor.matrix, audited, parsed.document, files)
            self._add(audited._replace(findings=tuple(one for one in findings if one.rule != "nothing-to-judge")))


def _requirements_files_named_in(script: str) -> set[str]:
    return set(map(os.fsdecode, _REQUIREMENTS_FILE.findall(read_bytes(script, SIZE_LIMIT) or b"")))


def _with_use_in_doubt(
    matrix: Matrix, audited: AuditedFile, document: Document, files: Sequence[DiscoveredFile]
) -> Sequence[Finding]:
    """Lower the errors that hold only if a project's file is installed just as it stands."""
    findings: Sequence[Finding] = audited.findings
    if document.format.endswith(".lock") and document.remake and is_passed_over(document.remake.split()[0], files):
        return lowered(findings, "the scripts and guides for ROCm use pip, and not this lock")
    if document.format == PYPROJECT and any(_may_lock(Path(found.path), Path(document.name)) for found in files):
        return lowered(findings, "its lock settles what is installed, and is judged too")
    if "rocm" not in os.path.relpath(document.name).lower() and platform_of(matrix, document) is Platform.OTHER:
        findings = lowered(findings, "its name may mean AMD's processors", lambda one: one.rule == "cpu-build")
    if document.closed or document.names_a_source:
        return findings
    return with_builds_in_doubt(findings, audited.packages, "whoever installs it")


def _may_lock(file: Path, project: Path) -> bool:
    """Whether a file is a lock beside a project's file, or one directory down where there is no other project."""
    is_below = file.parent.parent == project.parent and not file.with_name(PYPROJECT).exists()
    return (file.parent == project.parent or is_below) and (file.name in LOCKS or file.match("pylock.*.toml"))


def _is_for_another_platform(path: str) -> bool:
    """Whether the file's own name says so, or its path names another operating system.

    A directory such as `cpu_offload` is outweighed by what the file says.
    """
    name = path.rpartition("/")[2]
    return platform_named(name) is Platform.OTHER or bool({"windows", "macos"} & set(path.lower().split("/")))


def _parse_per_extra(auditor: Auditor, file: TextFile) -> list[_ParsedFile]:
    """Parse a file, once for each of its extras for ROCm if it has several. Empty if it lists no packages."""

    def with_extras(*extras: str) -> Auditor:
        return auditor._replace(selection=replace(auditor.selection, extras=extras))

    try:
        return [_ParsedFile(auditor, file, read_document(file, auditor.selection))]
    except NoDependencies:
        return []
    except NoSuchExtra:
        return _parse_per_extra(with_extras(), file)
    except SeveralForRocm as choice:
        return [parsed for extra in choice.extras for parsed in _parse_per_extra(with_extras(extra), file)]
