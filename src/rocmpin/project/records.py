"""Find where a project names a package that its dependency files lack: in an extra, another file or its guide.

A package is only ever offered from such a record or from the matrix, and never on a guess from the name of an import.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.errors import InputError
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.locations import damage_at
from rocmpin.lockfiles.pyproject import read_optional_lists
from rocmpin.lockfiles.reader import read_document
from rocmpin.lockfiles.selection import ProjectUse, Selection
from rocmpin.matrix import Matrix
from rocmpin.matrix.names import from_conda, known_provider, may_provide, provides
from rocmpin.model import Location, Requirement, normalize
from rocmpin.project.guide import Record, names_own_index, read_guides
from rocmpin.project.imports import scripts_run_by
from rocmpin.project.layout import PYPROJECT, ProjectDirectory, is_for_other_hardware
from rocmpin.target import Platform, Target, platform_named
from rocmpin.wheels import CoreMetadata

_FOR_DEVELOPERS = re.compile(r"(?<![a-z])(dev(el(op(ment)?)?)?|test(s|ing)?|docs?|lint|ci)(?![a-z])", re.IGNORECASE)


class Addition(NamedTuple):
    """What to add to a command."""

    records: tuple[Record, ...] = ()
    extra: str | None = None
    of_extra: tuple[Requirement, ...] = ()
    """What the extra requires."""
    sources: tuple[str, ...] = ()
    """Where the project says so, for a message."""

    @property
    def names(self) -> list[str]:
        return [record.name for record in self.records] + [line.name for line in self.of_extra]

    @property
    def requirements(self) -> list[Requirement]:
        """All of it that can be resolved without cloning anything."""
        typed = [Requirement.parse(record.text) for record in self.records if not record.text.startswith("git+")]
        return [line for line in (*typed, *self.of_extra) if not line.tree]

    def without_pins(self, of: Callable[[str], bool]) -> Addition:
        """Return it with no version on the packages whose names pass this test."""

        def unpinned(record: Record) -> Record:
            return record._replace(text=record.name) if of(record.name) and "://" not in record.text else record

        return self._replace(records=tuple(map(unpinned, self.records)))


class Records:
    """The records of one project, each kind read only when it is needed.

    `taken` are the files that the command reads, and `metadata` is what the project's build back end has said.
    `may_guess` is for a caller that goes on to look into the package, since a name only suggests a module.
    """

    def __init__(
        self,
        matrix: Matrix,
        target: Target,
        directory: Path,
        taken: Sequence[Path],
        metadata: CoreMetadata | None = None,
        *,
        may_guess: bool = True,
    ) -> None:
        self._matrix, self._target, self._directory = matrix, target, directory
        self._taken, self._metadata, self._may_guess = taken, metadata, may_guess

    def is_optional(self, module: str) -> bool:
        """Whether a module comes with an extra or a group that is for users, and that they do not get as a rule."""
        names = [name for name, lines in self._extras_and_groups.items() if self._provides(lines, module)]
        for_users = list(filterfalse(_FOR_DEVELOPERS.search, names))
        if not for_users or not self._extras_in_guide.isdisjoint(map(normalize, names)):
            return False
        return ProjectDirectory(self._directory).poetrys_default_groups.isdisjoint(map(normalize, for_users))

    def is_for_other_hardware(self, module: str) -> bool:
        """Whether only extras such as `mlx` or `tpu` bring a module, other than a framework, which is translated."""
        names = [name for name, lines in self._extras_and_groups.items() if self._provides(lines, module)]
        are_for_others = bool(names) and all(is_for_other_hardware(name) for name in names)
        return are_for_others and not self._matrix.has_fixed_source(module)

    def comes_after_first_run(self, module: str) -> bool:
        """Whether the README installs a module's package only after it has shown how to run the project."""
        record = self.record_of(module)
        if record is None or not Path(record.location.file).name.lower().startswith("readme"):
            return False
        before = read_text(record.location.file).text.split("\n")[: record.location.line]
        return bool(scripts_run_by("\n".join(before)))

    @cached_property
    def _extras_in_guide(self) -> set[str]:
        return set(ProjectDirectory(self._directory).extras_in_guide) if self._extras_and_groups else set()

    def extras_to_start_with(self) -> list[Addition]:
        """Return the extras of the guide's first install line, less those for developers or for other hardware."""
        return [
            Addition(extra=name, of_extra=tuple(lines))
            for name, lines in self._extras_and_groups.items()
            if normalize(name) in self._extras_in_guide
            if not (_FOR_DEVELOPERS.search(name) or platform_named(name) is Platform.OTHER)
        ]

    def addition_for(self, modules: Collection[str], frameworks: Collection[str]) -> Addition | None:
        """Return what would provide these modules, as far as the project says.

        The `frameworks` among them need no record, and nor do the other modules whose packages the matrix knows.
        """
        addition = self._best_extra(frameworks, modules)
        for module in modules:
            if self._provides(addition.of_extra, module):
                continue
            if record := self.record_of(module):
                records = tuple(dict.fromkeys([*addition.records, *self._with_its_command(record)]))
                addition = addition._replace(records=records, sources=(*addition.sources, str(record.location)))
            elif line := Requirement(module) if module in frameworks else known_provider(self._matrix, module):
                addition = addition._replace(records=(*addition.records, Record(line.name, str(line), Location(""))))
        return addition if addition.names or addition.sources else None

    def _with_its_command(self, record: Record) -> list[Record]:
        """Return a record with the rest of its guide's line, or of a file that the guide installs.

        A library may need those, unstated, and the code may need their pins.
        """
        beside = [other for other in self._in_guides if other.location == record.location]
        if ProjectDirectory(self._directory).guide_installs(Path(record.location.file)):
            beside = [other for other in self._records if other.location.file == record.location.file]
        ordinary = [other for other in beside if not (self._matrix.is_managed(other.name) or "://" in other.text)]
        return [other for other in (record, *ordinary) if not other.has_own_index]

    @cached_property
    def _in_guides(self) -> list[Record]:
        return read_guides(self._matrix, self._directory)

    def _provides(self, lines: Iterable[Requirement], module: str) -> bool:
        # Many a package has a framework's name in its own.
        test = provides if self._matrix.has_fixed_source(module) else may_provide
        return any(test(self._matrix, line.name, module) for line in lines)

    def _best_extra(self, frameworks: Collection[str], modules: Collection[str]) -> Addition:
        """Return the smallest of the extras that bring the most of what is missing.

        Only those count that bring a missing framework, or that the guide calls for.
        """

        def counts(name: str, lines: Sequence[Requirement]) -> bool:
            needed = modules if normalize(name) in self._extras_in_guide else frameworks
            return any(self._provides(lines, module) for module in needed)

        extras = {name: lines for name, lines in self._extras_and_groups.items() if counts(name, lines)}
        if not extras:
            return Addition()

        def merit(name: str) -> tuple[int, int]:
            return sum(self._provides(extras[name], module) for module in modules), -len(extras[name])

        best, *others = sorted(extras, key=merit, reverse=True)
        return Addition(
            extra=best, of_extra=tuple(extras[best]), sources=tuple(f"the extra {name}" for name in (best, *others))
        )

    def record_of(self, module: str) -> Record | None:
        """Return the first place at which the project names a module's package, or failing that a likely one."""
        tests = [provides, may_provide] if self._may_guess and not self._matrix.has_fixed_source(module) else [provides]
        found = (record for test in tests for record in self._records if test(self._matrix, record.name, module))
        return next(found, None)

    @cached_property
    def _records(self) -> list[Record]:
        in_lists = [
            Record(line.name, str(line), line.location)
            for lines in self._extras_and_groups.values()
            for line in lines
            if line.location and not line.url
        ]
        return [*self._in_files_passed_over(), *self._in_guides, *in_lists]

    def _in_files_passed_over(self) -> Iterator[Record]:
        for path in ProjectDirectory(self._directory).passed_over(self._taken):
            with contextlib.suppress(InputError):  # it was not asked for, and need not be readable
                document = read_document(read_text(path), Selection(self._target))
                indexes = [document.index_url, *document.extra_index_urls, *document.find_links]
                for stated in document.requirements:
                    line = from_conda(self._matrix, stated) if stated.variant else stated
                    if line and line.applies(self._target) and not line.url:
                        has_own_index = names_own_index(self._matrix, line.name, [*indexes, line.index])
                        yield Record(line.name, str(line), line.location or Location(str(path)), has_own_index)

    @cached_property
    def _extras_and_groups(self) -> Mapping[str, Sequence[Requirement]]:
        path = self._directory / PYPROJECT
        selection = Selection(self._target, project=ProjectUse(metadata=self._metadata))
        with contextlib.suppress(InputError, InvalidRequirement), damage_at(Location(str(path))):
            file = read_text(path) if os.path.isfile(path) else TextFile(str(path.with_name("setup.py")), "")
            return read_optional_lists(file, parse_toml(file), selection)
        return {}
