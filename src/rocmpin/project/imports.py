"""Follow the imports between a project's own files, from the ways in which its README tells people to start it."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

IMPORT = re.compile(rb"\n([ \t]*)((?:import|from) (?:[^\n#(\\]+|\\\r?\n|\([^)]{0,9999}\))*)")
_FROM = re.compile(r"from\s+(\.*)([\w.]*)\s+import\b")
_IMPORTED_NAME = re.compile(r"(?:^import|,|^)[\s(\\]*([\w.]+)")
_RUNS_A_FILE = re.compile(r"\b(?:python[\d.]*|torchrun|launch|run)\s(?:[^\n`]{0,200}?\s)??([\w./-]+\.py)\b")
_RUNS_A_MODULE = re.compile(r"\bpython[\d.]* +-m +([\w.]+)")


def import_statements(source: bytes) -> list[tuple[bytes, bytes]]:
    """Return the text of what seem to be import statements, each after its indentation."""
    # A line of prose may begin with "from" too.
    return [(indent, statement) for indent, statement in IMPORT.findall(b"\n" + source) if b"import" in statement]


def parse_python(source: bytes) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about the project's code, and would look like our own
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def imported_name(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    if isinstance(statement, ast.Import):
        return alias.name
    return f"{'.' * statement.level}{statement.module or ''}.{alias.name}"


def names_imported_by(node: ast.AST) -> list[str]:
    return [imported_name(node, alias) for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []


def with_parents(dotted_name: str) -> Iterator[str]:
    """To use `jax.experimental.maps.xmap` is to use each module on the way."""
    return accumulate(dotted_name.split("."), "{}.{}".format)


def scripts_run_by(readme: str) -> list[str]:
    return list(dict.fromkeys(_RUNS_A_FILE.findall(readme)))


class ImportGraph:
    """Which of a project's files load which. `statements` has the imports to follow in each file."""

    def __init__(self, directory: str, statements: Mapping[str, Sequence[bytes]]) -> None:
        self._statements = statements
        self._roots = (directory, os.path.join(directory, "src"))
        self._files: dict[tuple[str, str], list[str]] = {}

    def reached_from(self, readme: str, examples: Iterable[str]) -> set[str]:
        """Return the files that are loaded by the scripts which a README runs, and by these of its examples."""
        reached: set[str] = set()
        scripts = [os.path.normpath(os.path.join(self._roots[0], name)) for name in scripts_run_by(readme)]
        for script in (*scripts, *examples):
            self._follow([script], [os.path.dirname(script), *self._roots], reached)
        for module in dict.fromkeys(_RUNS_A_MODULE.findall(readme)):
            self._follow(self._find([f"{module}.__main__"], self._roots), self._roots, reached)
        return reached

    def loaded_by(self, path: str) -> list[str]:
        """Return the files that a file's own imports load."""
        return self._loaded(self._statements.get(path, ()), os.path.dirname(path), self._roots)

    def is_imported_from_outside(self, package: str) -> bool:
        name, inside = os.fsencode(os.path.basename(package)), package + os.sep
        outside = (path for path in self._statements if not path.startswith(inside))
        likely = (path for path in outside if any(name in statement for statement in self._statements[path]))
        return any(loaded.startswith(inside) for path in likely for loaded in self.loaded_by(path))

    def is_used_by(self, source: bytes) -> bool:
        """Whether some code imports any of the project's files."""
        statements = [statement for _, statement in import_statements(source)]
        return bool(self._loaded(statements, self._roots[0], self._roots))

    def _follow(self, files: Iterable[str], roots: Sequence[str], reached: set[str]) -> None:
        pending = list(files)
        while pending:
            path = pending.pop()
            if path in self._statements and path not in reached:
                reached.add(path)
                pending += self._loaded(self._statements[path], os.path.dirname(path), roots)

    def _loaded(self, statements: Iterable[bytes], package: str, roots: Sequence[str]) -> list[str]:
        files: list[str] = []
        for statement in statements:
            level, modules = _modules_named_in(statement.decode(errors="replace"))
            files += self._find(modules, [os.path.join(package, *[os.pardir] * (level - 1))] if level else roots)
        return files

    def _find(self, modules: Iterable[str], roots: Sequence[str]) -> Iterator[str]:
        """Yield the files of these modules and of the packages above them, each from the first root that has any."""
        for module in modules:
            yield from next(filter(None, (self._files_of(module, root) for root in roots)), ())

    def _files_of(self, module: str, root: str) -> list[str]:
        if (module, root) not in self._files:
            stems = (os.path.normpath(os.path.join(root, stem)) for stem in accumulate(module.split("."), os.path.join))
            paths = (path for stem in stems for path in (f"{stem}.py", f"{stem}{os.sep}__init__.py"))
            self._files[module, root] = [path for path in paths if path in self._statements]
        return self._files[module, root]


def _modules_named_in(statement: str) -> tuple[int, list[str]]:
    """Return an import's number of leading dots, and what may be modules. `from a import b` may load `a.b`."""
    statement = re.sub(r"#.*", "", statement)
    if found := _FROM.match(statement):
        dots, parent = found.groups()
        names = _IMPORTED_NAME.findall(statement[found.end() :])
        return len(dots), [f"{parent}.{name}".lstrip(".") for name in names] or [parent]
    return 0, _IMPORTED_NAME.findall(statement)
