"""Find the names that code takes from other packages, and those of them that a release lacks by the `[[api]]` rows."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from functools import partial
from itertools import chain, islice, takewhile
from typing import NamedTuple

from rocmpin.matrix import Matrix
from rocmpin.matrix.rows import Api
from rocmpin.model import Distribution, Location, Requirement
from rocmpin.project.code import ProjectCode
from rocmpin.project.imports import import_statements, imported_name, names_imported_by, with_parents
from rocmpin.project.nvidia import is_docstring
from rocmpin.reasons.projects import Use

_MOST_PARSED = 40
_MOST_PARSED_FOR_A_PROBE = 400
_WORD = re.compile(rb"\w+")
_TESTS_THE_RELEASE = re.compile(r"version|hasattr|support|TYPE_CHECKING", re.IGNORECASE)


class _Mention(NamedTuple):
    """A place where a file names something by way of an import."""

    dotted_name: str
    line: int
    is_assigned: bool = False
    call: ast.Call | None = None


class Reached(IntEnum):
    """How sure the code is to come to a name, the surest first."""

    ON_START = 0
    """It is imported by a file that the README runs or loads, before that does anything else."""
    ON_LOAD = 1
    """It is imported at the top level of a file."""
    MAYBE = 2
    """It is an attribute or a call, or is imported in a function, and so may be in code that nobody runs."""


class ForeignName(NamedTuple):
    """A name of another package's, such as `timm.layers.DropPath`, or a call of it, with a place that has it."""

    name: str
    reached: Reached
    location: Location


def foreign_names(code: ProjectCode) -> list[ForeignName]:
    """Return each name that the main code takes from other packages, with its surest use, the surest first."""
    modules, uses, supplied = set(code.foreign_modules()), [], set()
    for path in code.files_that_run()[:_MOST_PARSED_FOR_A_PROBE]:
        tree = code.parse(path)
        reached = dict.fromkeys(_lines_of_imports(tree.body), Reached.ON_LOAD)
        if path in code.started:
            # Any other statement may prepare for the imports after it, by setting a variable or the import path.
            reached |= dict.fromkeys(_lines_of_imports(takewhile(_is_inert, tree.body)), Reached.ON_START)
        for dotted_name, line, is_assigned, call in _mentions_in(tree):
            if is_assigned:
                supplied.add(dotted_name)
            elif dotted_name.partition(".")[0] in modules:
                name = dotted_name.removesuffix(".*") + (_arguments_of(call) if call else "")
                uses.append(ForeignName(name, reached.get(line, Reached.MAYBE), Location(path, line)))
    surest: dict[str, ForeignName] = {}
    for use in sorted(uses, key=lambda use: use.reached):
        if supplied.isdisjoint(with_parents(use.name.partition("(")[0])):
            surest.setdefault(use.name, use)
    return list(surest.values())


def _arguments_of(call: ast.Call) -> str:
    """Return the shape of a call, as in `(..., verbose=...)`. `*...` stands for all that stars unpack."""
    positional = ["..." for argument in call.args if not isinstance(argument, ast.Starred)]
    keywords = [f"{keyword.arg}=..." for keyword in call.keywords if keyword.arg]
    unpacked = ["*..."] if len(positional) + len(keywords) < len(call.args) + len(call.keywords) else []
    return f"({', '.join([*positional, *unpacked, *keywords])})"


def _lines_of_imports(statements: Iterable[ast.stmt]) -> Iterator[int]:
    return (statement.lineno for statement in statements if isinstance(statement, ast.Import | ast.ImportFrom))


def _is_inert(statement: ast.stmt) -> bool:
    return is_docstring(statement) or isinstance(statement, ast.Import | ast.ImportFrom)


def uses_lacking_in(matrix: Matrix, code: ProjectCode, dist: Distribution) -> list[Use]:
    """Return the first use of each name that this release lacks, unless the code guards it or supplies it itself."""
    return _first_uses(code, names_lacking_in(matrix, dist))


def uses_needing(matrix: Matrix, code: ProjectCode, package: str) -> list[Use]:
    """Return the first use of each name that works only if this package is installed."""
    rows = [row for row in matrix.apis if row.package == package]
    return _first_uses(code, {name: Requirement(package) for row in rows for name in chain(*row.names.values())})


def calls_with_default(code: ProjectCode, row: Api, dist: Distribution) -> list[Use]:
    """Return the first call of each of a row's names that leaves its argument to a default which has changed."""
    return _first_uses(code, _names_outside(row, dist), partial(_is_call_without, row.keyword))


def first_argument(code: ProjectCode, arguments: Collection[str]) -> tuple[str, Location] | None:
    """Return the first of these keyword arguments that the code is sure to pass, with its place."""
    keywords = {argument.partition("=")[0].encode() for argument in arguments}
    for path in code.files_that_start():
        if any(keyword in code.source_of(path) for keyword in keywords):
            for node in _unconditional_nodes(code.parse(path)):
                if isinstance(node, ast.keyword) and ast.unparse(node) in arguments:
                    return ast.unparse(node), Location(path, node.lineno)
    return None


def _unconditional_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        node = pending.pop()
        is_main_block = isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
        if is_main_block or not isinstance(node, ast.Try | ast.If | ast.IfExp | ast.Match):
            yield node
            pending += reversed(list(ast.iter_child_nodes(node)))


def _is_call_without(keyword: str | None, mention: _Mention) -> bool:
    return mention.call is not None and all(given.arg not in (keyword, None) for given in mention.call.keywords)


def _first_uses(
    code: ProjectCode, lacking: Mapping[str, Requirement], counts: Callable[[_Mention], bool] | None = None
) -> list[Use]:
    uses: dict[str, Use] = {}
    supplied = set()
    for path in islice(_files_that_may_use(code, lacking), _MOST_PARSED):
        for mention in filter(counts, _mentions_in(code.parse(path))):
            for name in lacking.keys() & with_parents(mention.dotted_name):
                uses.setdefault(name, Use(name, lacking[name], Location(path, mention.line)))
                if mention.is_assigned:
                    supplied.add(name)
    return [use for name, use in uses.items() if name not in supplied]


def names_lacking_in(matrix: Matrix, dist: Distribution) -> dict[str, Requirement]:
    """Return each name that a release lacks, with the releases that have it."""
    rows = [row for row in matrix.apis if row.package == dist.name and not row.rule]
    return {name: releases for row in rows for name, releases in _names_outside(row, dist).items()}


def _names_outside(row: Api, dist: Distribution) -> dict[str, Requirement]:
    having = [(Requirement(dist.name, specifier), names) for specifier, names in row.names.items()]
    return {name: releases for releases, names in having if not releases.is_met_by(dist) for name in names}


def _files_that_may_use(code: ProjectCode, names: Collection[str]) -> Iterator[str]:
    """Yield the files that have the last word of one of the names after something imported. Parsing all is slow."""
    last_words = {name.rpartition(".")[2].encode() for name in names}
    for module in sorted({name.partition(".")[0] for name in names}):
        for path in code.needed_files_importing(module):
            source = code.source_of(path)
            imports = b" ".join(statement for _, statement in import_statements(source) if module.encode() in statement)
            words = set(_WORD.findall(imports))
            attributes = set(re.findall(rb"\b(?:%b)((?:\.\w+)+)" % b"|".join(words), source))
            if not last_words.isdisjoint(words.union(_WORD.findall(b"".join(attributes)))):
                yield path


def _mentions_in(tree: ast.Module) -> Iterator[_Mention]:
    bindings = set(_bindings_in(tree))
    # A name that is imported from two places, as in `try` and `except ImportError`, is whichever of them works.
    meanings = Counter(name for name, _ in bindings)
    meanings.update(_variables_in(tree))
    imported = {name: dotted for name, dotted in bindings if meanings[name] == 1}
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (_Mention(name, node.lineno) for name in names_imported_by(node))
        elif isinstance(node, ast.Attribute) and (name := _dotted_name(node, imported)):
            yield _Mention(name, node.lineno, isinstance(node.ctx, ast.Store))
        else:
            if isinstance(node, ast.Call) and (name := _dotted_name(node.func, imported)):
                yield _Mention(name, node.lineno, call=node)
            pending += reversed(_sure_to_run(node, postpones_annotations="__future__.annotations" in imported.values()))


def _bindings_in(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Yield each name that an import binds, with the dotted name that it stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if alias.asname or isinstance(node, ast.ImportFrom):
                    yield alias.asname or alias.name, imported_name(node, alias)
                else:
                    top_level = alias.name.partition(".")[0]
                    yield top_level, top_level


def _variables_in(tree: ast.Module) -> Iterator[str]:
    """Yield each name that is assigned or is a parameter, as `stats` often is beside `from scipy import stats`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _dotted_name(node: ast.expr, imported: Mapping[str, str]) -> str | None:
    if isinstance(node, ast.Attribute) and (parent := _dotted_name(node.value, imported)):
        return f"{parent}.{node.attr}"
    return imported.get(node.id) if isinstance(node, ast.Name) else None


def _sure_to_run(node: ast.AST, *, postpones_annotations: bool) -> list[ast.AST]:
    """Return a node's children, without those that its authors have written for some releases only."""
    is_fallback = isinstance(node, ast.Try) and bool(node.handlers)
    if is_fallback or (isinstance(node, ast.If | ast.IfExp) and _TESTS_THE_RELEASE.search(ast.unparse(node.test))):
        # Such a place may put a name back, as `np.float = float` does.
        return [child for child in ast.walk(node) if isinstance(getattr(child, "ctx", None), ast.Store)]
    annotations = [getattr(node, "annotation", None), getattr(node, "returns", None)] if postpones_annotations else []
    return [child for child in ast.iter_child_nodes(node) if child not in annotations]
