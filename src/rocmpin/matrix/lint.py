"""Faults that only show between rows: dangling names, open ranges and contradictions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement

from rocmpin.matrix.lookup import Matrix
from rocmpin.matrix.rows import BuildRow, Library, Rule, Runtime, SetRow
from rocmpin.model import Requirement


def contradictions(matrix: Matrix) -> Iterator[tuple[object, str]]:
    """Each faulty row, with what is wrong."""
    for series in matrix.series.values():
        faults = [*_dangling("gpu", series.gpus, matrix.gpus)]
        faults += _dangling("source", filter(None, [series.sdk_source]), matrix.sources)
        if len(series.series) != 2:
            faults.append(f"series {series.series} must have two numbers")
        yield from ((series, fault) for fault in faults)
    for source in matrix.sources.values():
        if (source.kind == "main") == bool(source.url):
            yield source, "a source has a url unless its kind is main"
    for library in matrix.libraries.values():
        yield from ((library, fault) for fault in _library_faults(matrix, library))
    for row in matrix.build_rows:
        yield from ((row, fault) for fault in _build_faults(matrix, row))
    for group in matrix.sets:
        yield from ((group, fault) for fault in _set_faults(matrix, group))
    for rule in matrix.rules.values():
        yield from ((rule, fault) for fault in _rule_faults(matrix, rule))


def _dangling(table: str, names: Iterable[str], known: Iterable[object]) -> Iterator[str]:
    return (f"no [[{table}]] row has the name {name!r}" for name in names if name not in known)


def _bad_patterns(patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            yield f"{pattern!r} is not a regular expression: {error}"


def _library_faults(matrix: Matrix, library: Library) -> Iterator[str]:
    yield from _bad_patterns(filter(None, [library.symbols]))
    if library.present and library.absent:
        both = [series for series in matrix.series if series in library.present and series in library.absent]
        if both:
            yield f"{library.soname} is both present and absent in ROCm {matrix.describe_series(both)}"


def _build_faults(matrix: Matrix, row: BuildRow) -> Iterator[str]:
    yield from _dangling("package", (name for name in row.packages if matrix.role(name) is None), ())
    yield from _dangling("source", [row.source], matrix.sources)
    yield from _dangling("library", row.sonames, matrix.libraries)
    generics = {gpu.generic for gpu in matrix.gpus.values()}
    yield from _dangling("gpu", row.gfx, {*matrix.gpus, *generics})
    for name, requirements in (*row.requires.items(), *row.enforces.items()):
        if name not in row.packages:
            yield f"requires.{name} is not one of this row's packages"
        for requirement in requirements:
            try:
                Requirement.parse(requirement)
            except InvalidRequirement:
                yield f"requires.{name}: {requirement!r} is not a requirement"
    source = matrix.sources.get(row.source)
    if source and source.kind == "files" and not (row.avoid or (row.tag and row.python)):
        yield "a build at fixed addresses needs tag and python, from which its file names follow"
    if row.runtime in (Runtime.BUNDLED, Runtime.SDK) and not (row.built_for or row.hip):
        yield f"a {row.runtime} build needs built_for or hip"
    if row.runtime is Runtime.HOST and row.rocm:
        for soname in row.sonames:
            if lacking := [series for series in matrix.series if series in row.rocm and matrix.lacks(series, soname)]:
                yield f"rocm includes {matrix.describe_series(lacking)}, which lacks {soname}"


def _set_faults(matrix: Matrix, row: SetRow) -> Iterator[str]:
    yield from (f"sources.{name} is not one of the members" for name in row.sources if name not in row.members)
    for name, version in row.members.items():
        if any(build.row.source not in matrix.sources for build in matrix.builds(name, version)):
            continue  # reported with the build
        if matrix.set_member(row, name) is None:
            yield f"no [[build]] row has {name} {version}" + (
                f" from {row.sources[name]}" if name in row.sources else ""
            )


def _rule_faults(matrix: Matrix, rule: Rule) -> Iterator[str]:
    yield from _dangling("source", rule.sources, matrix.sources)
    yield from _dangling("gpu", rule.gfx, matrix.gpus)
    yield from _bad_patterns(pattern for group in rule.logs for pattern in group)
    for condition in rule.when:
        if not any(clause.operator in ("==", "===", "<", "<=", "~=") for clause in condition.specifier):
            yield f"when: {condition} has no upper bound, so it would catch releases that nobody has seen"
    if not rule.when and (rule.beside or rule.unless or rule.needs or rule.gfx or rule.remedy):
        yield "conditions and remedies have no effect without when"
    if rule.adds and not rule.needs:
        yield "adds has no effect without needs"
