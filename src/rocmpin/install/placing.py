"""Install wheels from the store into a set of folders, as pip would from the wheels themselves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.elf import is_library_name
from rocmpin.install.scheme import Scheme, Written, write_file
from rocmpin.store.binaries import Library
from rocmpin.store.bytecode import Bytecode
from rocmpin.store.compiler import compile_sources
from rocmpin.store.entry import Entry, Placement
from rocmpin.store.wheels import Store, StoredWheel
from rocmpin.wheels import CoreMetadata


class Clash(NamedTuple):
    """Two wheels have different files for one path."""

    earlier: CoreMetadata
    later: CoreMetadata
    name: str
    """In the later wheel, whose file is the one that stays."""


class _Origin(NamedTuple):
    wheel: StoredWheel
    name: str

    @property
    def digest(self) -> str:
        return self.wheel.entry.digests[self.name]


class Placer:
    def __init__(self, store: Store, scheme: Scheme, *, python: Path, bytecode: bool) -> None:
        """`python` compiles the bytecode."""
        self._store, self._scheme, self._python, self._bytecode = store, scheme, python, bytecode
        self._linker = store.linker
        self._entries: list[Entry] = []
        self.libraries: dict[Path, list[Library]] = {}
        """Of each package, by its .dist-info folder."""
        self.clashes: list[Clash] = []
        self._origins: dict[str, _Origin] = {}
        """Of the file that is now at each path."""

    def install(self, wheels: Sequence[StoredWheel]) -> None:
        placed = [self._place(wheel) for wheel in wheels]
        compiled = self._compile(wheels, placed) if self._bytecode else [[] for _ in wheels]
        for wheel, files, bytecode in zip(wheels, placed, compiled, strict=True):
            self._scheme.write_record(wheel.contents, [*self._finish(wheel, files), *bytecode])
            self.libraries[self._scheme.info_of(wheel.contents)] = self._libraries_among(files)

    def save_manifests(self) -> None:
        """So that the next install need not hash what this one has linked, nor learn the same facts."""
        for entry in self._entries:
            entry.save()

    def _place(self, wheel: StoredWheel) -> list[Placement]:
        files = self._scheme.placements(wheel.contents)
        self._store.hand_out(wheel, files)
        self._entries.append(wheel.entry)
        for file in files:
            self._note_origin(file.destination, _Origin(wheel, file.name))
        return files

    def _note_origin(self, path: str, origin: _Origin) -> None:
        earlier = self._origins.get(path)
        if earlier and earlier.digest != origin.digest:
            self.clashes.append(Clash(earlier.wheel.contents.metadata, origin.wheel.contents.metadata, origin.name))
        self._origins[path] = origin

    def _compile(self, wheels: Sequence[StoredWheel], placed: Sequence[Sequence[Placement]]) -> list[list[Written]]:
        """All wheels in one go, so that the work can be shared out evenly."""
        tag = f"cpython-{self._scheme.series.replace('.', '')}"
        all_bytecode = [
            Bytecode(self._store.bytecode_of(wheel, tag), tag, list(self._modules(wheel, files)))
            for wheel, files in zip(wheels, placed, strict=True)
        ]
        compile_sources(self._python, [source for each in all_bytecode for source in each.hand_out(self._linker)])
        for bytecode in all_bytecode:
            bytecode.take_in(self._linker)
            self._entries.append(bytecode.entry)
        return [[Written(file.destination) for file in bytecode.files] for bytecode in all_bytecode]

    def _modules(self, wheel: StoredWheel, files: Sequence[Placement]) -> Iterator[Placement]:
        """Not scripts, which nothing imports, nor a file that another wheel's has replaced."""
        for file in files:
            if file.name.endswith(".py") and not file.is_private and self._origins[file.destination].wheel is wheel:
                yield file

    def _libraries_among(self, files: Sequence[Placement]) -> list[Library]:
        origins = {file.destination: self._origins[file.destination] for file in files if is_library_name(file.name)}
        return [Library(Path(path), origin.wheel.entry, origin.name) for path, origin in origins.items()]

    def _finish(self, wheel: StoredWheel, files: Sequence[Placement]) -> Iterator[Written]:
        """Add the installer's own files. Yields the rows of RECORD for those and for the wheel's."""
        contents, scheme = wheel.contents, self._scheme
        sizes = {member.name: member.size for member in contents.members}
        for file in files:
            yield Written(file.destination, wheel.entry.digests[file.name], sizes[file.name])
        yield from scheme.write_scripts(contents, files)
        yield write_file(f"{scheme.info_of(contents)}/INSTALLER", b"rocmpin\n")


def space_needed(store: Store, wheels: Sequence[StoredWheel], *, bytecode: bool) -> int:
    """The bytes that installing the wheels will add. A link or a move adds none."""
    if store.can_share:
        return 0
    copies = sum(wheel.contents.size for wheel in wheels if not wheel.unshared)
    # Bytecode is about as large as its source.
    return copies + (sum(wheel.contents.source_size for wheel in wheels) if bytecode else 0)
