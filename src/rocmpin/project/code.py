"""Find what a project's code needs in order to run. The code is parsed, and none of it is run.

Parsing every file would take seconds. So the bytes are searched first, and a file is parsed only to confirm something
that is about to be reported.
"""

from __future__ import annotations

import ast
import contextlib
import glob
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import filterfalse
from pathlib import Path, PurePath
from typing import NamedTuple

from rocmpin.matrix import Matrix, Part
from rocmpin.model import Location
from rocmpin.project.layout import ProjectDirectory
from rocmpin.project.walk import Directory, read_bytes, repository_root, walk

_LARGEST_FILE = 1024 * 1024
_MOST_PARSED = 20
"""The number of files that are parsed for one module. If none of them needs it, it is taken to be optional."""
_A_DATA_SET = 200
"""The number of subdirectories from which a directory with no Python file is taken for data."""
_NOT_NEEDED_TO_RUN = re.compile(
    r"\..*|(.*[-_])?(test(s|ing)?|unittests?|examples?|benchmarks?|demos?|tutorials?|notebooks?|colabs?)([-_].*)?"
    r"|docs?|documentation|dev|build|contrib|experimental|legacy|deprecated",
    re.IGNORECASE,
)
_OTHER_PEOPLES = re.compile(r"third.?party|external|vendor(ed)?", re.IGNORECASE)
_TEST_OR_BUILD_FILE = re.compile(r"(test_.*|.*_test|tests?|.*test_?utils?|conftest|setup|noxfile|hubconf)\.py")
_OF_ANOTHER_PROJECT = ("setup.py", "pyproject.toml", "requirements.txt", ".git")
_MAIN_SCRIPTS = ("__main__", "main", "train", "run")
_MODULE_SUFFIXES = (".py", ".pyx", ".so")
_IMPORT = re.compile(rb"\n([ \t]*)((?:import|from) (?:[^\n#(\\]+|\\\r?\n|\([^)]{0,9999}\))*)")
_TOP_LEVEL_MODULE = re.compile(rb"(?:^|;)\s*(?:from\s+(\w+)|import\s+([^;]*))")
_FIRST_DEFINITION = re.compile(rb"\n(?:@|(?:def|async|class|type) )")
_WORD = re.compile(rb"\w+")
_NVIDIA_SMI = re.compile(r"(\S*/)?nvidia-smi($|\s+([-|>]|topo|dmon|nvlink))")
_SUBMODULE_PATH = re.compile(rb"(?m)^\s*path *= *(.+?)\s*$")
# What some Python from 3.8 on has and the one that runs rocmpin may not, and what every environment is given.
_STANDARD = sys.stdlib_module_names | frozenset(
    """
    __main__ aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt distutils
    dummy_threading formatter imghdr imp lib2to3 mailcap msilib nis nntplib ossaudiodev parser pip pipes smtpd sndhdr
    spwd sunau symbol telnetlib tomllib uu xdrlib
    """.split()  # noqa: SIM905
)


class NvidiaCall(NamedTuple):
    """A place where the code needs NVIDIA's driver, and does not catch the failure."""

    what: str
    location: Location


class NativePart(NamedTuple):
    """A directory with CUDA sources, or a submodule."""

    directory: Path
    location: Location
    """Its first CUDA source, or its line in .gitmodules."""
    is_package: bool
    """Whether it can be installed by itself."""
    is_missing: bool = False
    """Whether it is a submodule that is not checked out."""


class ProjectCode:
    """The Python files that a project needs in order to run, which leaves out its tests, examples and docs."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._files_by_module: dict[str, list[str]] = {}
        """The files that seem to import each top-level module as soon as they are loaded."""
        self._own_modules: set[str] = set()
        self._named_on_load: set[bytes] = set()
        self._named_later: set[bytes] = set()
        """The words of the imports that are indented, and so are in a function or behind a condition."""
        self._scripts: set[str] = set()
        self._mention_nvidia: list[str] = []
        self._cuda_sources: list[Path] = []
        self._other_projects: tuple[str, ...] = ()
        self._search()

    def _search(self) -> None:
        subpackages: list[Path] = []
        for position, listed in enumerate(walk(self.directory, repository_root(self.directory))):
            is_top = position == 0
            left_out = _prune(listed, is_top=is_top)
            if "__init__.py" in listed.entries:
                subpackages += [Path(listed.path, name) for name in left_out]
            # Scripts add all sorts of directories to the import path, so a module anywhere may be the one meant.
            self._own_modules.update(_modules_in(listed), left_out)
            self._cuda_sources += [Path(entry.path) for name, entry in listed.entries.items() if name.endswith(".cu")]
            if is_top or not self._is_in_another_project(listed):
                self._search_files(listed, is_top=is_top)
        for directory in filter(self._is_named_on_load, subpackages):
            self._search_subpackage(directory)

    def _search_subpackage(self, directory: Path) -> None:
        """Search what is used of a subpackage that was left out. A package may well import its own `testing`."""
        for path in sorted(directory.glob("*.py")):
            if path.stem == "__init__" or self._is_named_on_load(path):
                self._search_imports(str(path), _source_of(str(path)))

    def _is_named_on_load(self, path: Path) -> bool:
        return os.fsencode(path.stem) in self._named_on_load

    def _is_in_another_project(self, listed: Directory) -> bool:
        """Whether a directory, or one above it, has dependencies of its own. A Python package is no such project."""
        names = listed.entries.keys()
        has_own_files = "__init__.py" not in names and not names.isdisjoint(_OF_ANOTHER_PROJECT)
        if has_own_files or _OTHER_PEOPLES.fullmatch(os.path.basename(listed.path)):
            self._other_projects += (listed.relative,)
        return listed.relative.startswith(self._other_projects)

    def _search_files(self, listed: Directory, *, is_top: bool) -> None:
        for name, entry in listed.entries.items():
            if name.endswith(".py") and not _TEST_OR_BUILD_FILE.fullmatch(name):
                path, data = os.path.normpath(entry.path), _source_of(entry.path)
                self._search_imports(path, data)
                if is_top or b"__main__" in data:
                    self._scripts.add(path)
                if b"nvidia-smi" in data or b"nvmlInit" in data:
                    self._mention_nvidia.append(path)

    def _search_imports(self, path: str, data: bytes) -> None:
        for indent, statement in _IMPORT.findall(b"\n" + data):
            if b"import" not in statement:
                continue  # a line of prose that begins with "from"
            (self._named_later if indent else self._named_on_load).update(_WORD.findall(statement))
            for parent, plain in () if indent else _TOP_LEVEL_MODULE.findall(statement):
                for top in filter(None, map(_WORD.search, (parent or plain).split(b","))):
                    self._files_by_module.setdefault(top[0].decode(), []).append(path)

    # Imports

    @property
    def modules(self) -> list[str]:
        """The top-level modules that it seems to import, its own among them."""
        return sorted(self._files_by_module)

    def framework_imports(self, matrix: Matrix) -> dict[str, Location]:
        """Return the frameworks and their companions that it imports. Their packages have their modules' names."""
        names = []
        for family in matrix.families.values():
            names += [family.lead, *(role.name for role in family.roles_of(Part.COMPANION))]
        return {name: place for name in names if (place := self.unguarded_import(name))}

    def foreign_modules(self) -> list[str]:
        """Return the top-level modules that the code seems to import from other packages, the most used first."""
        modules = self._files_by_module.keys() - _STANDARD - self._own_modules
        return sorted(modules, key=lambda module: (-len(self._files_by_module[module]), module))

    def unguarded_import(self, module: str, optional_files: Collection[str] = ()) -> Location | None:
        """Return a place where the code cannot do without a top-level module.

        An import in a function, under `try` or `if`, or in a file that is itself only imported that way, is optional.
        """
        if any(os.path.exists(self.directory / name) for name in (f"{module}/__init__.py", f"{module}.py")):
            return None
        files = [path for path in self.files_importing(module) if path not in optional_files]
        files = list(filterfalse(self._is_optional, files))
        files.sort(key=lambda path: (self.is_side_script(path), path.count(os.sep), path))
        for path in files[:_MOST_PARSED]:
            for statement in _parse(path).body:
                if module in _modules_imported_by(statement):
                    return Location(path, statement.lineno)
        return None

    def files_importing(self, module: str) -> list[str]:
        return list(dict.fromkeys(self._files_by_module.get(module, ())))

    def is_side_script(self, path: str) -> bool:
        """Whether a file is a script in some subdirectory, which nothing imports and the README does not mention."""
        file = PurePath(os.path.relpath(path, self.directory))
        if path not in self._scripts or len(file.parts) == 1 or os.fsencode(file.stem) in self._named_on_load:
            return False
        return not (file.stem in _MAIN_SCRIPTS or file.name in self._readme or f".{file.stem}" in self._readme)

    @cached_property
    def _readme(self) -> str:
        return ProjectDirectory(self.directory).readme

    def _is_optional(self, path: str) -> bool:
        names = map(os.fsencode, PurePath(os.path.relpath(path, self.directory)).with_suffix("").parts)
        is_loaded_late = any(name in self._named_later and name not in self._named_on_load for name in names)
        return is_loaded_late and path not in self._scripts

    # What no package can provide

    def nvidia_calls(self) -> Iterator[NvidiaCall]:
        for path in self._mention_nvidia:
            if not self._is_optional(path):
                for what, line in _nvidia_calls_under(_parse(path)):
                    yield NvidiaCall(what, Location(path, line))

    def native_parts(self) -> list[NativePart]:
        """Return the submodules, and the directories whose build would compile the CUDA sources."""
        parts = {part.directory: part for part in self._submodules()}
        for source in self._cuda_sources:
            above = [parent for parent in source.parents if parent.is_relative_to(self.directory)]
            package = next((parent for parent in above if _is_package(parent)), None)
            directory = package or source.parent
            parts.setdefault(directory, NativePart(directory, Location(str(source)), is_package=package is not None))
        return list(parts.values())

    def _submodules(self) -> Iterator[NativePart]:
        file = self.directory / ".gitmodules"
        data = _source_of(str(file))
        for found in _SUBMODULE_PATH.finditer(data):
            directory = self.directory / os.fsdecode(found[1])
            location = Location(str(file), data.count(b"\n", 0, found.start(1)) + 1)
            if not glob.glob("*", root_dir=directory):
                yield NativePart(directory, location, is_package=False, is_missing=True)
            elif _is_package(directory):
                yield NativePart(directory, location, is_package=True)


def _prune(listed: Directory, *, is_top: bool) -> list[str]:
    """Keep the walk out of tests, examples, docs and data sets, and return the names of the first three."""
    left_out = list(filter(_NOT_NEEDED_TO_RUN.fullmatch, listed.subdirectories))
    has_code = any(name.endswith(".py") for name in listed.entries)
    if not (is_top or has_code) and len(listed.subdirectories) >= _A_DATA_SET:
        listed.subdirectories.clear()
    listed.subdirectories[:] = [name for name in listed.subdirectories if name not in left_out]
    return left_out


def _modules_in(listed: Directory) -> Iterator[str]:
    """Yield the modules that a directory holds, and the packages that it makes of itself and of those above it."""
    modules = [name.partition(".")[0] for name in listed.entries if name.endswith(_MODULE_SUFFIXES)]
    if modules:
        yield from (*modules, *listed.relative.split("/"), os.path.basename(os.path.abspath(listed.path)))


def _is_package(directory: Path) -> bool:
    return any(os.path.isfile(directory / name) for name in ("setup.py", "pyproject.toml"))


def _source_of(path: str) -> bytes:
    return (read_bytes(path, _LARGEST_FILE) or b"").removeprefix(b"\xef\xbb\xbf")


def _parse(path: str) -> ast.Module:
    """Parse a file. Of one that is for Python 2, or for a newer Python than this, parse the imports at its top."""
    source = _source_of(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about the project's code, and would look like our own
        for text in (source, _FIRST_DEFINITION.split(source, maxsplit=1)[0]):
            with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                return ast.parse(text)
    return ast.Module([], [])


def _modules_imported_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
        return [statement.module.partition(".")[0]]
    return []


def _nvidia_calls_under(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Yield what is called, and on which line. A call under `try`, or after a test for the program, is guarded."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Try) or _is_docstring(node) or _tests_for_nvidia(node):
            continue
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and _NVIDIA_SMI.match(node.value):
            yield "runs nvidia-smi", node.lineno
        elif isinstance(node, ast.Call) and _name_called(node).startswith("nvmlInit"):
            yield "starts NVML", node.lineno
        pending += reversed(list(ast.iter_child_nodes(node)))


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _tests_for_nvidia(node: ast.AST) -> bool:
    test = node.test if isinstance(node, ast.If) else node
    return isinstance(test, ast.Call) and _name_called(test) == "which"


def _name_called(call: ast.Call) -> str:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""
