"""Find what a project's code needs in order to run. The code is parsed, and none of it is run.

Parsing every file would take seconds. So the bytes are searched first, and a file is parsed only to confirm something
that is about to be reported.
"""

from __future__ import annotations

import ast
import glob
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from itertools import chain, filterfalse, islice
from pathlib import Path, PurePath
from typing import NamedTuple

from rocmpin.files import SIZE_LIMIT
from rocmpin.matrix import Matrix, Part
from rocmpin.matrix.names import imports_in_turn
from rocmpin.model import Location
from rocmpin.project.examples import Example, examples_in, imports_of_notebook
from rocmpin.project.imports import (
    ImportGraph,
    import_statements,
    names_imported_by,
    parse_python,
    scripts_run_by,
    with_parents,
)
from rocmpin.project.layout import ProjectDirectory
from rocmpin.project.nvidia import SIGNS_OF_NVIDIA, Assumption, nvidia_calls_in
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
_OF_ANOTHER_PROJECT = re.compile(r"setup\.py|pyproject\.toml|.*requirements\.txt|\.git")
_MAIN_SCRIPTS = ("__main__", "main", "train", "run")
_MODULE_SUFFIXES = (".py", ".pyx", ".so")
_TOP_LEVEL_MODULE = re.compile(rb"(?:^|;)\s*(?:from\s+(\w+)|import\s+([^;]*))")
_FIRST_DEFINITION = re.compile(rb"\n(?:@|(?:def|async|class|type) )")
_WORD = re.compile(rb"\w+")
_LINK = re.compile(r"\[[^][\n]*\]\([^()\s]*\)")
_COMPILES = re.compile(r"ext_?modules|extension|cmake|meson|scikit.build|build_ext|\.cu\b", re.IGNORECASE)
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
    """A place where the code needs NVIDIA's driver or builds, and does not catch the failure."""

    assumption: Assumption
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
    """The Python files that a project needs in order to run, which leaves out tests, docs and most examples.

    Of a project that `is_dependency`, only what its build may install counts.
    """

    def __init__(self, matrix: Matrix, directory: Path, *, is_dependency: bool = False) -> None:
        self._matrix, self.directory, self._is_dependency = matrix, directory, is_dependency
        self._imports_in_turn = imports_in_turn(matrix)
        self._imports_on_load: dict[str, list[bytes]] = {}
        self._all_imports: dict[str, list[bytes]] = {}
        self._graph = ImportGraph(str(directory), self._imports_on_load)
        self._graph_of_all = ImportGraph(str(directory), self._all_imports)
        self._side_directories: dict[str, bool] = {}
        self._files_by_module: dict[str, list[str]] = {}
        """The files that seem to import each top-level module as soon as they are loaded."""
        # Its parent, or its clone's, may be put on the import path.
        tops = map(os.path.abspath, (directory, repository_root(directory)))
        self._own_modules = Counter(set(map(os.path.basename, tops)))
        """How many of its files and directories have each name."""
        self._named_on_load: set[bytes] = set()
        self._named_later: set[bytes] = set()
        """The words of the imports that are indented, and so are in a function or behind a condition."""
        self._scripts: set[str] = set()
        self._mention_nvidia: list[str] = []
        self._cuda_sources: list[Path] = []
        self._notebooks: list[str] = []
        """They are the project's code only if it has no other."""
        self._other_projects: tuple[str, ...] = ()
        self._examples: dict[str, bytes] = {}
        """The code of the README's first examples, by the file that has each."""
        self._search()
        for example in () if is_dependency else self._first_examples():
            self._search_example(example.path, example.source)
        if not self._imports_on_load:
            for path in self._notebooks[:_MOST_PARSED]:
                self._search_example(path, imports_of_notebook(read_bytes(path, SIZE_LIMIT) or b""))

    def _search(self) -> None:
        subpackages: list[Path] = []
        for position, listed in enumerate(walk(self.directory, repository_root(self.directory))):
            is_top = position == 0
            if is_top and self._is_dependency:
                listed = _only_installed(listed)
            left_out = _prune(listed, is_top=is_top, keep=self._main_package(listed) if is_top else None)
            if "__init__.py" in listed.entries:
                subpackages += [Path(listed.path, name) for name in left_out]
            # Scripts add all sorts of directories to the import path, so a module anywhere may be the one meant.
            self._own_modules.update([*_modules_in(listed), *left_out])
            self._cuda_sources += [Path(entry.path) for name, entry in listed.entries.items() if name.endswith(".cu")]
            if is_top or not self._is_in_another_project(listed):
                self._search_files(listed, is_top=is_top)
        for directory in filter(self._is_named_on_load, subpackages):
            self._search_subpackage(directory)

    def _main_package(self, top: Directory) -> str | None:
        """Return its only package, if the README runs that. It counts even with a name such as `lra_benchmarks`."""
        packages = [name for name in top.subdirectories if os.path.isfile(os.path.join(top.path, name, "__init__.py"))]
        if len(packages) != 1 or "src" in top.subdirectories:
            return None
        scripts = [script for script in scripts_run_by(self._readme) if os.path.isfile(self.directory / script)]
        run = {PurePath(script).parts[0] for script in scripts}
        return packages[0] if run == set(packages) else None

    def _search_subpackage(self, directory: Path) -> None:
        """Search what is used of a subpackage that was left out. A package may well import its own `testing`."""
        for path in sorted(directory.glob("*.py")):
            if path.stem == "__init__" or self._is_named_on_load(path):
                self._search_imports(os.path.normpath(path), _read(str(path)))

    def _first_examples(self) -> list[Example]:
        """Return the README's first way to use the project, and its first code block that does."""
        readmes = ProjectDirectory(self.directory).guides
        using = [
            example
            for readme in sorted(readmes, key=lambda path: path.stem.lower() != "readme")
            for example in examples_in(readme)
            if example.path in self._imports_on_load or self._graph.is_used_by(example.source)
        ]
        blocks = [example for example in using if Path(example.path) in readmes]
        return [*using[:1], *blocks[:1]]

    def _search_example(self, path: str, source: bytes) -> None:
        """Search an example, and the modules beside it that it imports, unless they have been searched."""
        self._examples[path] = source
        if path not in self._imports_on_load:
            self._search_imports(path, source)
            for module in sorted(Path(path).parent.glob("*.py")):
                self._own_modules[module.stem] += 1
                if path in self.files_importing(module.stem):
                    self._search_example(os.path.normpath(module), _read(str(module)))

    def source_of(self, path: str) -> bytes:
        return self._examples.get(path) or _read(path)

    def parse(self, path: str) -> ast.Module:
        """Parse a file. Of one that is for Python 2, or for a newer Python than this, parse the imports at its top."""
        source = self.source_of(path)
        tree = parse_python(source) or parse_python(_FIRST_DEFINITION.split(source, maxsplit=1)[0])
        return tree or ast.Module([], [])

    def _is_named_on_load(self, path: Path) -> bool:
        return os.fsencode(path.stem) in self._named_on_load

    def _is_in_another_project(self, listed: Directory) -> bool:
        """Whether a directory, or one above it, has dependencies of its own. A Python package is no such project."""
        names = listed.entries.keys()
        has_own_files = "__init__.py" not in names and any(map(_OF_ANOTHER_PROJECT.fullmatch, names))
        if has_own_files or _OTHER_PEOPLES.fullmatch(os.path.basename(listed.path)):
            self._other_projects += (listed.relative,)
        return listed.relative.startswith(self._other_projects)

    def _search_files(self, listed: Directory, *, is_top: bool) -> None:
        holds_scripts = is_top or (os.path.basename(listed.path) == "scripts" and "__init__.py" not in listed.entries)
        for name, entry in listed.entries.items():
            if name.endswith(".py") and not _TEST_OR_BUILD_FILE.fullmatch(name):
                path, data = os.path.normpath(entry.path), _read(entry.path)
                self._search_imports(path, data)
                if holds_scripts or b"__main__" in data:
                    self._scripts.add(path)
                if any(sign in data for sign in SIGNS_OF_NVIDIA):
                    self._mention_nvidia.append(path)
            elif name.endswith(".ipynb"):
                self._notebooks.append(os.path.normpath(entry.path))

    def _search_imports(self, path: str, data: bytes) -> None:
        statements = import_statements(data)
        self._imports_on_load[path] = [statement for indent, statement in statements if not indent]
        self._all_imports[path] = [statement for _, statement in statements]
        # That a package imports itself in a function, or in a docstring's example, does not make it optional.
        around = set(map(os.fsencode, PurePath(path).parts))
        for indent, statement in statements:
            words = set(_WORD.findall(statement))
            if indent:
                self._named_later |= words - around
            else:
                self._named_on_load |= words
                for module in self._modules_suggested_by(statement):
                    self._files_by_module.setdefault(module, []).append(path)

    def _modules_suggested_by(self, statement: bytes) -> Iterator[str]:
        """Yield the top-level modules that an import seems to load, by its text alone."""
        for parent, plain in _TOP_LEVEL_MODULE.findall(statement):
            yield from (top[0].decode() for top in filter(None, map(_WORD.search, (parent or plain).split(b","))))
        for name, module in self._imports_in_turn.items():
            if all(word.encode() in statement for word in name.split(".")):
                yield module

    def _modules_loaded_by(self, statement: ast.stmt) -> Iterator[str]:
        for name in chain.from_iterable(map(with_parents, names_imported_by(statement))):
            yield self._imports_in_turn.get(name, name)

    # Imports

    @property
    def modules(self) -> list[str]:
        """The top-level modules that it seems to import, its own among them."""
        return sorted(self._files_by_module)

    def framework_imports(self) -> dict[str, Location]:
        """Return the frameworks and their companions that it imports. Their packages have their modules' names."""
        names = []
        for family in self._matrix.families.values():
            names += [family.lead, *(role.name for role in family.roles_of(Part.COMPANION))]
        return {name: place for name in names if (place := self.import_on_start(name) or self.unguarded_import(name))}

    def foreign_modules(self) -> list[str]:
        """Return the top-level modules that the code seems to import from other packages, the most used first."""
        modules = filterfalse(self._is_own, self._files_by_module.keys() - _STANDARD)
        return sorted(modules, key=lambda module: (-len(self._files_by_module[module]), module))

    def all_foreign_modules(self) -> set[str]:
        """Return the same, with those that it imports only in a function or on a condition."""
        statements = set(chain.from_iterable(self._all_imports.values()))
        modules = {module for statement in statements for module in self._modules_suggested_by(statement)}
        return set(filterfalse(self._is_own, modules - _STANDARD))

    def _is_own(self, module: str) -> bool:
        """Whether it has a module of this name, other than a wrapper that imports its namesake: `loggers/wandb.py`."""
        wrappers = [path for path in self.files_importing(module) if os.path.basename(path) == f"{module}.py"]
        return self._own_modules[module] > len(wrappers)

    def unguarded_import(self, module: str, optional_files: Collection[str] = ()) -> Location | None:
        """Return a place where the code cannot do without a top-level module.

        An import in a function, under `try` or `if`, or in a file that is itself only imported that way, is optional.
        """
        files = [path for path in self.needed_files_importing(module) if path not in optional_files]
        return self._first_import(module, sorted(files, key=self.is_side_code))

    def import_on_start(self, module: str) -> Location | None:
        """Return an import of a module that the README's scripts or its first example are sure to come to."""
        return self._first_import(module, [path for path in self.files_importing(module) if path in self.started])

    def files_that_run(self) -> list[str]:
        """Return the files that the project does its main work with, first those that its README is sure to load."""
        main = (path for path in self._imports_on_load if not (self._is_optional(path) or self.is_side_code(path)))
        return [*sorted(self.started), *sorted(set(main) - self.started)]

    def files_that_start(self) -> list[str]:
        """Return the files that its README is sure to load. If that shows no way to start, any of the main ones may."""
        return sorted(self.started) or self.files_that_run()

    @cached_property
    def started(self) -> set[str]:
        """The files that the README's scripts or its first example are sure to load."""
        return self._graph.reached_from(self._readme, self._examples)

    def _first_import(self, module: str, files: list[str]) -> Location | None:
        if any(os.path.exists(self.directory / name) for name in (f"{module}/__init__.py", f"{module}.py")):
            return None
        for path in files[:_MOST_PARSED]:
            for statement in self.parse(path).body:
                if module in self._modules_loaded_by(statement):
                    return Location(path, statement.lineno)
        return None

    def files_importing(self, module: str) -> list[str]:
        return list(dict.fromkeys(self._files_by_module.get(module, ())))

    def needed_files_importing(self, module: str) -> list[str]:
        """Return the files that import a module and are not optional, those that matter most first."""
        files = filterfalse(self._is_optional, self.files_importing(module))
        return sorted(files, key=self._importance)

    def _importance(self, path: str) -> tuple[bool, bool, int, str]:
        return path not in self.started, self.is_side_script(path), path.count(os.sep), path

    def is_side_script(self, path: str) -> bool:
        """Whether a file is a script in some subdirectory, which nothing imports and the README does not mention."""
        return self._is_lone_script(path) and not _is_main_script(path, self._readme)

    def only_scripts_import(self, module: str) -> bool:
        """Whether each file that imports a module is a script in some subdirectory, which nothing imports."""
        return all(map(self._is_lone_script, self.files_importing(module)))

    def _is_lone_script(self, path: str) -> bool:
        if path not in self._scripts:
            return False
        file = PurePath(os.path.relpath(path, self.directory))
        return len(file.parts) > 1 and os.fsencode(file.stem) not in self._named_on_load

    def is_side_code(self, path: str) -> bool:
        """Whether a file is a script, or in a directory, that the rest does not import and the README does not run."""
        if path in self.started:
            return False
        if self._is_lone_script(path) and not _is_main_script(path, self._readme_without_links):
            return True
        parts = PurePath(os.path.relpath(path, self.directory)).parts[:-1]
        top = 2 if parts[:1] == ("src",) else 1
        directories = (os.path.normpath(self.directory.joinpath(*parts[:end])) for end in (top, top + 1))
        return any(map(self._is_side_directory, islice(directories, max(len(parts) - top + 1, 0))))

    def _is_side_directory(self, directory: str) -> bool:
        if directory not in self._side_directories:
            inside = {path for path in self._imports_on_load if path.startswith(directory + os.sep)}
            is_run = any(_is_main_script(path, self._readme_without_links) for path in inside & self._scripts)
            is_used = is_run or not inside.isdisjoint(self.started) or self._may_be_imported(directory, inside)
            self._side_directories[directory] = not is_used
        return self._side_directories[directory]

    def _may_be_imported(self, directory: str, inside: set[str]) -> bool:
        parent, name = os.path.split(directory)
        if os.path.normpath(parent) not in map(os.path.normpath, (self.directory, self.directory / "src")):
            # Where a package's __init__.py loads nothing, its users or its config files name the parts that they want.
            shows_its_parts = self._graph.loaded_by(os.path.join(parent, "__init__.py"))
            return not shows_its_parts or self._graph_of_all.is_imported_from_outside(directory)
        if os.path.join(directory, "__init__.py") in inside or len(inside) == len(self._imports_on_load):
            return True  # it is the project's package
        if self._graph_of_all.is_imported_from_outside(directory):
            return True
        # A script may put the directory itself on the import path.
        names = {name, *(PurePath(path[len(directory) + 1 :]).parts[0] for path in inside)}
        return any(not inside.issuperset(self.files_importing(module.removesuffix(".py"))) for module in names)

    @cached_property
    def _readme_without_links(self) -> str:
        return _LINK.sub("", self._readme)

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
                for assumption, line in nvidia_calls_in(self.parse(path), partial(self._is_used_elsewhere, path)):
                    yield NvidiaCall(assumption, Location(path, line))

    def _is_used_elsewhere(self, path: str, function: str) -> bool:
        """Whether another file imports a function by its name, or imports its module and has that name."""
        name, module = function.encode(), os.fsencode(PurePath(path.removesuffix("__init__.py")).stem)
        users = (other for other, lines in self._all_imports.items() if module in b" ".join(lines) and other != path)
        return name in self._named_on_load or name in self._named_later or any(name in _read(user) for user in users)

    def native_parts(self) -> list[NativePart]:
        """Return the submodules, and the directories whose build would compile the CUDA sources."""
        parts = {part.directory: part for part in self._submodules()}
        for source in self._cuda_sources:
            above = [parent for parent in source.parents if parent.is_relative_to(self.directory)]
            package = next(filter(_is_package, above), None)
            if package == self.directory and not _COMPILES.search(ProjectDirectory(self.directory).build_files):
                package = None  # the project compiles it as it runs, if at all
            directory = package or source.parent
            parts.setdefault(directory, NativePart(directory, Location(str(source)), is_package=package is not None))
        return list(parts.values())

    def _submodules(self) -> Iterator[NativePart]:
        file = self.directory / ".gitmodules"
        data = _read(str(file))
        for found in _SUBMODULE_PATH.finditer(data):
            directory = self.directory / os.fsdecode(found[1])
            location = Location(str(file), data.count(b"\n", 0, found.start(1)) + 1)
            if not glob.glob("*", root_dir=directory):
                yield NativePart(directory, location, is_package=False, is_missing=True)
            elif _is_package(directory):
                yield NativePart(directory, location, is_package=True)


def _prune(listed: Directory, *, is_top: bool, keep: str | None) -> list[str]:
    """Keep the walk out of tests, examples, docs and data sets, and return the names of the first three."""
    left_out = [name for name in listed.subdirectories if name != keep and _NOT_NEEDED_TO_RUN.fullmatch(name)]
    has_code = any(name.endswith(".py") for name in listed.entries)
    if not (is_top or has_code) and len(listed.subdirectories) >= _A_DATA_SET:
        listed.subdirectories.clear()
    listed.subdirectories[:] = [name for name in listed.subdirectories if name not in left_out]
    return left_out


def _only_installed(top: Directory) -> Directory:
    """Keep the walk to those of a project's top directories and modules that its build may install."""
    installed = set(filter(ProjectDirectory(Path(top.path)).may_install, top.entries))
    top.subdirectories[:] = [name for name in top.subdirectories if name in installed]
    return top._replace(entries={name: entry for name, entry in top.entries.items() if name in installed})


def _is_main_script(path: str, readme: str) -> bool:
    file = PurePath(path)
    return file.stem in _MAIN_SCRIPTS or file.name in readme or f".{file.stem}" in readme


def _modules_in(listed: Directory) -> Iterator[str]:
    """Yield the modules that a directory holds, and the packages that it makes of itself and of those above it."""
    modules = [name.partition(".")[0] for name in listed.entries if name.endswith(_MODULE_SUFFIXES)]
    if modules:
        yield from (*modules, *listed.relative.split("/"), os.path.basename(os.path.abspath(listed.path)))


def _is_package(directory: Path) -> bool:
    return any(os.path.isfile(directory / name) for name in ("setup.py", "pyproject.toml"))


def _read(path: str) -> bytes:
    return (read_bytes(path, _LARGEST_FILE) or b"").removeprefix(b"\xef\xbb\xbf")
