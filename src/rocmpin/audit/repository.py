"""Review those of a repository's files that are for ROCm."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.audit.batch import Batch, noting
from rocmpin.audit.discovery import Found, is_for_rocm, path_from, platform_of_path, search, top_of
from rocmpin.audit.file import Auditor
from rocmpin.audit.report import AuditedFile
from rocmpin.audit.review import review
from rocmpin.errors import InputError, NoDependencies, NoSuchExtra, SeveralForRocm
from rocmpin.files import TextFile, read_text
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.reader import read_document
from rocmpin.scripts.kinds import Kind
from rocmpin.target import Platform, Release, platform_named


def add_directory(batch: Batch, directory: Path) -> None:
    top = top_of(directory)
    _Repository(batch, top).review(search(directory, top))


def add_as_found(batch: Batch, paths: Sequence[str | Path]) -> None:
    """The verdicts that a search of the repository gives on these files, and on the scripts that read them."""
    top = top_of(Path())
    found = {os.path.abspath(one.path): one for one in search(top, top)}
    for path in paths:
        if Path(path).suffix in (".txt", ".in"):  # a requirements file may have any name
            found.setdefault(os.path.abspath(path), Found(str(path), None, platform_of_path(path_from(top, path))))
    _Repository(batch, top, only=frozenset(map(os.path.abspath, paths))).review(found.values())


class _Reading(NamedTuple):
    """A dependency file, as it reads with one choice of extras."""

    auditor: Auditor
    file: TextFile
    document: Document

    @property
    def included(self) -> set[str]:
        if not self.document.is_requirements_file:
            return set()
        lines = (one.location for one in (*self.document.requirements, *self.document.constraints) if one.location)
        return {line.file for line in lines} - {self.file.name}


class _Repository:
    """A file that a script or another file reads is judged there, with the indexes and the image that it gets."""

    def __init__(self, batch: Batch, top: Path, only: frozenset[str] | None = None) -> None:
        self._batch, self._top, self._only = batch, top, only
        self._read_by_others: set[str] = set()

    def review(self, files: Iterable[Found]) -> None:
        readings: list[_Reading] = []
        files = [found for found in files if not _is_for_another_platform(path_from(self._top, found.path))]
        contested = self._contested_among(files) if self._batch.fix or self._batch.diff else frozenset()
        for found in files:
            with self._noting_faults_of(found.path):
                if found.kind:
                    self._review_script(found, found.kind, contested)
                else:
                    readings += self._readings_for_rocm(found)
        for reading in readings:
            self._read_by_others.update(map(os.path.abspath, reading.included))
        for reading in readings:
            self._review_dependency_file(reading)

    def _contested_among(self, files: Iterable[Found]) -> frozenset[str]:
        """The files that scripts install on different ROCm releases, so that a fix for one may break another."""
        releases: dict[str, set[Release]] = defaultdict(set)
        for audited in (audited for found in files for audited in self._as_it_stands(found)):
            if rocm := audited.target.rocm:
                for name in audited.included:
                    releases[os.path.realpath(name)].add(rocm.series)
        return frozenset(path for path, own in releases.items() if len(own) > 1)

    def _as_it_stands(self, found: Found) -> list[AuditedFile]:
        """The audits of a script, with no fix. One that cannot be read is reported when its turn comes."""
        if found.kind:
            with suppress(InputError):
                file = read_text(found.path)
                return self._batch.review_script(file, found.kind, self._top, found.platform, may_fix=False)
        return []

    def _is_wanted(self, *paths: str) -> bool:
        return self._only is None or not self._only.isdisjoint(map(os.path.abspath, paths))

    def _noting_faults_of(self, path: str) -> AbstractContextManager[None]:
        return noting(self._batch.unreadable_among_found if self._is_wanted(path) else [])

    def _review_script(self, found: Found, kind: Kind, contested: frozenset[str]) -> None:
        file, may_fix = read_text(found.path), self._is_wanted(found.path)
        for audited in self._batch.review_script(
            file, kind, self._top, found.platform, may_fix=may_fix, contested=contested
        ):
            self._read_by_others.update(map(os.path.abspath, audited.included))
            if self._is_wanted(audited.name, *audited.included):
                self._batch.reviewed.append(audited)

    def _readings_for_rocm(self, found: Found) -> list[_Reading]:
        if found.error:
            raise InputError(f"cannot be read: {found.error.strerror}", found.path)
        file, for_rocm = read_text(found.path), []
        for reading in _readings(self._batch.auditors.for_file(file), file):
            matrix = reading.auditor.matrix
            if is_for_rocm(matrix, reading.document, found.platform):
                for_rocm.append(reading)
            elif any(matrix.has_fixed_source(requirement.name) for requirement in reading.document.requirements):
                self._batch.left_alone.append(file.name)
        return for_rocm

    def _review_dependency_file(self, reading: _Reading) -> None:
        batch, name = self._batch, reading.file.name
        if os.path.abspath(name) in self._read_by_others or not self._is_wanted(name, *reading.included):
            return
        with noting(batch.unreadable_among_found):
            # The fix of another extra may have changed the file since it was read.
            file = read_text(name) if batch.fix else reading.file
            audited = review(reading.auditor, file, fix=batch.fix, diff=batch.diff, is_named=False)
            findings = tuple(finding for finding in audited.findings if finding.rule != "nothing-to-judge")
            batch.reviewed.append(audited._replace(findings=findings))


def _is_for_another_platform(path: str) -> bool:
    """By its own name, or its system's. A directory such as `cpu_offload` is outweighed by what the file says."""
    name = path.rpartition("/")[2]
    return platform_named(name) is Platform.OTHER or bool({"windows", "macos"} & set(path.lower().split("/")))


def _readings(auditor: Auditor, file: TextFile) -> list[_Reading]:
    """One for each of its extras that is for ROCm, where it has several. None if it lists no packages."""

    def with_extras(*extras: str) -> Auditor:
        return auditor._replace(selection=replace(auditor.selection, extras=extras))

    try:
        return [_Reading(auditor, file, read_document(file, auditor.selection))]
    except NoDependencies:
        return []
    except NoSuchExtra:
        return _readings(with_extras(), file)
    except SeveralForRocm as choice:
        return [reading for extra in choice.extras for reading in _readings(with_extras(extra), file)]
