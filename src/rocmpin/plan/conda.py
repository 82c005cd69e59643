"""Take the conda packages of an environment.yml or a pixi manifest from the index, and name the others."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from rocmpin.index.catalog import IndexCatalog
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix, Part
from rocmpin.matrix.names import CondaKind, conda_kind, from_conda
from rocmpin.model import Finding, Requirement, Severity, normalize
from rocmpin.network.workers import in_parallel
from rocmpin.plan.inputs import Inputs
from rocmpin.resolve.versions import bounds_of
from rocmpin.rules import finding_for
from rocmpin.target import Target
from rocmpin.text import join_first

_PAGES_AT_ONCE = 16
_IN_EVERY_ENVIRONMENT = ("python", "pip")


def has_conda_packages(document: Document) -> bool:
    return any(line.variant for line in document.requirements)


def without_what_conda_installed(inputs: Inputs, prefix: Path) -> Inputs:
    """Drop the conda packages that the environment has from conda. A framework stays, to be replaced for ROCm."""
    if not any(map(has_conda_packages, inputs.requirements)) or not os.path.isdir(prefix / "conda-meta"):
        return inputs
    installed = {normalize(path.name.rsplit("-", 2)[0]) for path in (prefix / "conda-meta").glob("*.json")}

    def is_still_needed(line: Requirement) -> bool:
        if not line.variant or line.name not in installed:
            return True
        translated = from_conda(inputs.matrix, line)
        return translated is not None and inputs.matrix.has_fixed_source(translated.name)

    documents = [
        replace(document, requirements=list(filter(is_still_needed, document.requirements)))
        for document in inputs.requirements
    ]
    return inputs._replace(requirements=documents)


def with_conda_from_index(inputs: Inputs, catalog: IndexCatalog) -> Inputs:
    """Return the inputs with each conda package turned into a requirement on the index, or left out with a remark."""
    matrix, documents, remarks = inputs.matrix, [], []
    for document in inputs.requirements:
        lines = [line for line in document.requirements if line.variant]
        for_pip = [line for line in document.requirements if not line.variant]
        found = in_parallel(lambda line: _on_index(matrix, catalog, inputs.target, line), lines, _PAGES_AT_ONCE)
        taken = [
            line for line in found if line and not _is_replaced(line, for_pip) and not _comes_with_torch(matrix, line)
        ]
        documents.append(replace(document, requirements=[*taken, *for_pip]) if lines else document)
        left_out = [line for line, translated in zip(lines, found, strict=True) if translated is None]
        remarks += _remarks(matrix, left_out, inputs.config.waivers.without)
    return inputs._replace(requirements=documents, remarks=(*inputs.remarks, *remarks))


def _is_replaced(line: Requirement, for_pip: Sequence[Requirement]) -> bool:
    """Whether pip, which conda runs last, would put another release in the place of conda's package."""
    own = [other for other in for_pip if other.name == line.name]
    return any(
        other.pin or other.url or not all(map(other.allows, bounds_of(line, only_inclusive=True))) for other in own
    )


def _comes_with_torch(matrix: Matrix, line: Requirement) -> bool:
    return matrix.part(line.name) is Part.TRITON


def _on_index(matrix: Matrix, catalog: IndexCatalog, target: Target, line: Requirement) -> Requirement | None:
    """Return the requirement on the index, or None if the index has no such release, and so at most a namesake."""
    wanted = from_conda(matrix, line)
    if wanted is None or matrix.is_managed(wanted.name):
        return wanted
    versions = catalog.ordinary_listing(wanted.name, target).versions
    # To conda, 4.5.2 also means 4.5.2.54, which is how the index numbers some packages.
    loose = replace(wanted, specifier=SpecifierSet(f"=={wanted.pin.base_version}.*")) if wanted.pin else wanted
    for candidate in (wanted, loose):
        if any(map(candidate.allows, versions)):
            return candidate
    # A package that is known to be the right one is left to the resolver, which offers the nearest release.
    is_known = wanted.name != line.name or "py" in line.conda_build
    return wanted if versions and is_known else None


def _remarks(matrix: Matrix, left_out: Sequence[Requirement], unwanted: frozenset[str]) -> list[Finding]:
    kinds = {
        line: conda_kind(matrix, line) for line in left_out if line.name not in (*_IN_EVERY_ENVIRONMENT, *unwanted)
    }
    libraries = [line for line, kind in kinds.items() if kind is CondaKind.LIBRARY]
    others = [line for line, kind in kinds.items() if kind in (CondaKind.PROGRAM, None)]
    if not (libraries or others):
        return []
    names = [line.name.replace("-", "_", line.name.startswith("-")) for line in (*others, *libraries)]
    message = f"leaving out conda's {join_first(names)}, for which no package of the index is known to stand"
    severity, location = Severity.WARNING if others else Severity.NOTE, (others or libraries)[0].location
    return [finding_for(matrix, "conda-left-out", message, packages=names, severity=severity, location=location)]
