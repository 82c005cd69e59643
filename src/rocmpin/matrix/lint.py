"""Faults that only show between rows: dangling names, open ranges and contradictions."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from packaging.requirements import InvalidRequirement

from rocmpin.matrix.lookup import Matrix
from rocmpin.matrix.rows import (
    Api,
    BuildRow,
    Family,
    Gpu,
    Image,
    Library,
    Package,
    PairedBy,
    Part,
    Port,
    Recipe,
    Role,
    Rule,
    Runtime,
    Series,
    SetRow,
    Source,
    Verdict,
)
from rocmpin.model import Requirement

_RECIPE_PLACEHOLDERS = ("{gfx}", "{gfx_commas}", "{root}")
_UPPER_BOUNDS = ("==", "===", "<", "<=", "~=")


def find_faults(matrix: Matrix) -> Iterator[tuple[object, str]]:
    """Yield each faulty row, with what is wrong with it. Another platform's rows are left to its own matrix."""
    rules = [rule for rule in matrix.rules.values() if rule.is_for_platform]
    checks: list[tuple[Iterable[Any], Callable[[Matrix, Any], Iterator[str]]]] = [
        (matrix.series.values(), _series_faults),
        (matrix.gpus.values(), _gpu_faults),
        (matrix.sources.values(), _source_faults),
        (matrix.libraries.values(), _library_faults),
        (matrix.images, _image_faults),
        (matrix.family_rows, _family_faults),
        (matrix.roles.values(), _role_faults),
        (matrix.roles.values(), _naming_faults),
        (matrix.roles.values(), _same_build_faults),
        (matrix.roles.values(), _add_on_faults),
        (matrix.packages.values(), _package_faults),
        (matrix.recipes, _recipe_faults),
        (matrix.apis, _api_faults),
        (matrix.build_rows, _dangling_names_of_build),
        (matrix.build_rows, _requirement_faults),
        (matrix.build_rows, _keys_missing_from_build),
        (matrix.build_rows, _range_faults),
        (matrix.ports, _port_faults),
        (matrix.sets, _set_faults),
        (rules, _rule_faults),
        (rules, _ineffective_keys_of_rule),
    ]
    for rows, faults_of in checks:
        for row in rows:
            for fault in faults_of(matrix, row):
                yield row, fault


def _dangling(table: str, names: Iterable[str | None], known: Container[object]) -> Iterator[str]:
    for name in names:
        if name is not None and name not in known:
            yield f"no [[{table}]] row has the name {name!r}"


def _bad_patterns(patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            yield f"{pattern!r} is not a regular expression: {error}"


def _image_faults(matrix: Matrix, image: Image) -> Iterator[str]:
    yield from _dangling("family", image.frameworks, matrix.families)


def _series_faults(matrix: Matrix, series: Series) -> Iterator[str]:
    yield from _dangling("gpu", series.gpus, matrix.gpus)
    yield from _dangling("source", [series.sdk_source], matrix.sources)
    if len(series.series) != 2:
        yield f"series {series.series} must have two numbers"


def _gpu_faults(matrix: Matrix, gpu: Gpu) -> Iterator[str]:
    yield from _dangling("family", [*gpu.override_for, *gpu.override_inferred_for], matrix.families)


def _source_faults(matrix: Matrix, source: Source) -> Iterator[str]:
    if source.is_main == bool(source.url):
        yield "a source has a url unless its kind is main"
    if source.channel and not (source.label and source.has_channels):
        yield "channel needs a label, and a url with {channel}"
    if source.serves and not matrix.is_add_on(source.serves):
        yield f"serves: {source.serves} must be a [[package]] whose role is an extension"
    if len({bool(source.serves), bool(source.supplies), bool(source.folder)}) > 1:
        yield "serves, supplies and folder go together"


def _library_faults(matrix: Matrix, library: Library) -> Iterator[str]:
    yield from _bad_patterns(filter(None, [library.symbols]))
    if library.present and library.absent:
        both = [series for series in matrix.series if series in library.present and series in library.absent]
        if both:
            yield f"{library.soname} is both present and absent in ROCm {matrix.describe_series(both)}"


def _family_faults(matrix: Matrix, row: Family) -> Iterator[str]:
    family = matrix.families[row.name]
    yield from _dangling("rule", [family.cpu_rule], matrix.rules)
    if matrix.family(family.lead) is not family or matrix.part(family.lead) is not Part.CORE:
        yield f"its lead, {family.lead}, must be a [[package]] whose role is a core of this family"
    if not family.anchor_roles:
        yield "it needs a core or a plugin whose [[role]] has gpu_code = true"


def _role_faults(matrix: Matrix, role: Role) -> Iterator[str]:
    yield from _dangling("family", [role.family], matrix.families)
    if role.part is not Part.EXTENSION and role.part.belongs_to_a_family != bool(role.family):
        yield f"a role whose part is {role.part} {'has no' if role.family else 'needs a'} family"
    for pairing in role.pairs:
        yield from _dangling("role", [pairing.partner, pairing.unless], matrix.roles)
        yield from _dangling("rule", [pairing.rule], matrix.rules)
        partner = matrix.roles.get(pairing.partner)
        if partner and (partner is role or partner.family != role.family):
            yield f"pairs: {partner.name} is not another role of the same family"


def _add_on_faults(matrix: Matrix, role: Role) -> Iterator[str]:
    yield from _dangling("rule", [role.cuda_rule], matrix.rules)
    yield from _dangling("role", [role.flavour_of], matrix.roles)
    if role.part is not Part.EXTENSION and (role.cuda_rule or role.flavour_of):
        yield "cuda_rule and flavour_of are for a role whose part is extension"
    if role.part is not Part.EXTENSION and (role.packages or role.apart or role.upstream):
        yield "packages, apart and upstream are for a role whose part is extension"
    if role.part not in (Part.EXTENSION, Part.TRITON) and role.replaced_by:
        yield "replaced_by is for a role whose part is extension or triton"
    if not role.advice and any(ruling.verdict is not Verdict.WORKS for ruling in role.packages):
        yield "packages: a verdict needs advice, which is its finding's fix"
    for name in role.replaced_by:
        if matrix.role(name) is not role:
            yield f"replaced_by: {name} is not a package of this role"


def _naming_faults(matrix: Matrix, role: Role) -> Iterator[str]:
    """Check the names that the resolver relies on.

    It files a role's packages under the role's name, and asks the main index for a core by a package's.
    """
    names = [package.name for package in matrix.packages.values() if package.role == role.name]
    if role.part is Part.CORE and all("*" in name for name in names):
        yield "a core needs a [[package]] row with this role and a whole name"
    namesake = matrix.packages.get(role.name)
    if namesake and namesake.role != role.name and role.part.is_exclusive:
        yield f"{role.name} is also the name of a package that does not have this role"


def _same_build_faults(matrix: Matrix, role: Role) -> Iterator[str]:
    other_half = matrix.roles.get(role.partner_by(PairedBy.SAME_BUILD) or "")
    if other_half and not (role.part is other_half.part is Part.PLUGIN):
        yield "pairs: same-build is for the two halves of a plugin, whose names differ only in their last word"


def _package_faults(matrix: Matrix, package: Package) -> Iterator[str]:
    yield from _dangling("role", [package.role], matrix.roles)


def _api_faults(matrix: Matrix, api: Api) -> Iterator[str]:
    yield from _dangling("rule", [api.rule], matrix.rules)
    if bool(api.rule) != bool(api.keyword or api.arguments):
        yield "rule goes together with keyword or arguments"


def _recipe_faults(matrix: Matrix, recipe: Recipe) -> Iterator[str]:
    yield from _dangling("family", [recipe.framework], matrix.families)
    yield from _dangling("gpu", recipe.gfx, matrix.gpus)
    for name, template in (*recipe.variables.items(), *recipe.gpu_variables.items()):
        for unknown in sorted(set(re.findall(r"\{\w*\}", template)).difference(_RECIPE_PLACEHOLDERS)):
            yield f"variables: {name} has {unknown}; the placeholders are {', '.join(_RECIPE_PLACEHOLDERS)}"


def _dangling_names_of_build(matrix: Matrix, row: BuildRow) -> Iterator[str]:
    yield from _dangling("package", row.packages, [name for name in row.packages if matrix.role(name)])
    yield from _dangling("source", [row.source], matrix.sources)
    yield from _dangling("library", [*row.sonames, *row.opens], matrix.libraries)
    generic_targets = {gpu.generic for gpu in matrix.gpus.values()}
    yield from _dangling("gpu", row.gfx, {*matrix.gpus, *generic_targets})
    yield from _dangling("gpu", row.accepts, matrix.gpus)


def _requirement_faults(matrix: Matrix, row: BuildRow) -> Iterator[str]:
    for name, requirements in (*row.requires.items(), *row.enforces.items()):
        if name not in row.packages:
            yield f"requires.{name} is not one of this row's packages"
        for requirement in requirements:
            try:
                Requirement.parse(requirement)
            except InvalidRequirement:
                yield f"requires.{name}: {requirement!r} is not a requirement"


def _keys_missing_from_build(matrix: Matrix, row: BuildRow) -> Iterator[str]:
    source = matrix.sources.get(row.source)
    needs_file_names = source is not None and source.kind == "files" and not row.avoid
    if needs_file_names and not (row.tag and row.python):
        yield "a build at fixed URLs needs tag and python, from which its file names follow"
    if row.runtime in (Runtime.BUNDLED, Runtime.SDK) and not (row.built_for or row.hip):
        yield f"a {row.runtime} build needs built_for or hip"


def _range_faults(matrix: Matrix, row: BuildRow) -> Iterator[str]:
    """Check that a build claims no ROCm that lacks a library which it links."""
    if row.runtime is not Runtime.HOST:
        return
    for soname in row.sonames:
        if lacking := [series for series in matrix.series if row.fits(series) and matrix.lacks(series, soname)]:
            yield f"rocm includes {matrix.describe_series(lacking)}, which lacks {soname}"


def _port_faults(matrix: Matrix, port: Port) -> Iterator[str]:
    if not matrix.is_add_on(port.package):
        yield f"{port.package} must be a package whose role is an extension"
    yield from _dangling("source", [port.source], matrix.sources)
    yield from _dangling("gpu", port.gfx, matrix.gpus)
    yield from _requirement_faults(matrix, port.build().row)


def _set_faults(matrix: Matrix, row: SetRow) -> Iterator[str]:
    yield from (f"sources.{name} is not one of the members" for name in row.sources if name not in row.members)
    for name, version in row.members.items():
        if any(build.row.source not in matrix.sources for build in matrix.builds(name, version)):
            continue  # reported with the build
        if matrix.set_member(row, name) is None:
            source = f" from {row.sources[name]}" if name in row.sources else ""
            yield f"no [[build]] row has {name} {version}{source}"


def _rule_faults(matrix: Matrix, rule: Rule) -> Iterator[str]:
    yield from _dangling("source", rule.sources, matrix.sources)
    yield from _dangling("gpu", rule.gfx, matrix.gpus)
    yield from _dangling("rule", rule.causes, matrix.rules)
    yield from _bad_patterns(pattern for group in rule.logs for pattern in group)
    for condition in rule.when:
        if not any(clause.operator in _UPPER_BOUNDS for clause in condition.specifier):
            yield f"when: {condition} has no upper bound, so it would catch releases that nobody has seen"


def _ineffective_keys_of_rule(matrix: Matrix, rule: Rule) -> Iterator[str]:
    if not rule.when and (rule.conditions or rule.gfx or rule.remedy or rule.headers):
        yield "conditions and remedies have no effect without when"
    if rule.harmless and not rule.blames:
        yield "harmless has no effect without blames"
    if (rule.fallback or rule.causes) and not rule.logs:
        yield "fallback and causes have no effect without logs"
    if rule.adds and not rule.needs:
        yield "adds has no effect without needs"
    if rule.adds_on_move and not rule.unless:
        yield "adds_on_move has no effect without unless"
    if rule.beside_built_for and not rule.beside:
        yield "beside_built_for has no effect without beside"
