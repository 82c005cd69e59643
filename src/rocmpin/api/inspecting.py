"""`inspect`, `matrix` and `cache`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from rocmpin.addresses import as_url
from rocmpin.errors import UsageError
from rocmpin.matrix import MatrixError, load_matrix
from rocmpin.model import Report, normalize
from rocmpin.plan.config import Config, names_among
from rocmpin.plan.settings import Settings
from rocmpin.plan.targets import TargetFinder
from rocmpin.progress import Progress
from rocmpin.rules import finding_for, waive
from rocmpin.rules.logs import describe_rule
from rocmpin.target import PYTHONS, Target

if TYPE_CHECKING:
    from rocmpin.index.catalog import IndexCatalog


def _stated_target(config: Config) -> Target:
    """Nothing of this host goes into it: these commands say the same on any machine."""
    python = config.stated_python[0] if config.stated_python else PYTHONS[-1]
    return Target(python, config.stated_rocm, TargetFinder(config).gfx(detect=False), config.stated_glibc)


def inspect_wheels(paths: Sequence[str | Path], settings: Settings | None = None) -> Report:
    """What the wheels' binaries link, bundle and target, and which ROCm releases that means."""
    from rocmpin.curate.examine import Examined

    config = Config(settings)
    target = _stated_target(config)
    wheels = [Examined.of(config.matrix, Path(path)) for path in paths]
    findings = waive((finding for wheel in wheels for finding in wheel.findings(target)), config.waivers.allow)
    facts = [wheel.facts() | {"fits_summary": config.matrix.describe_series(wheel.fits)} for wheel in wheels]
    return Report(target, tuple(wheel.dist for wheel in wheels), tuple(findings), details={"wheels": facts})


def show_matrix(settings: Settings | None = None) -> Report:
    from rocmpin.curate.overview import overview

    config = Config(settings)
    target = _stated_target(config)
    cells = overview(config.matrix, target, [target.python.series] if config.stated_python else PYTHONS)
    findings = []
    if target.rocm and target.rocm.series not in config.matrix.series:
        findings.append(finding_for(config.matrix, "rocm-unknown", f"the matrix has no row for ROCm {target.rocm}"))
    return Report(target, findings=tuple(findings), details={"date": str(config.matrix.date), "cells": cells})


def list_rules(settings: Settings | None = None) -> Report:
    matrix = Config(settings).matrix
    rules = [
        {
            "id": rule.id,
            "severity": str(rule.severity),
            "summary": describe_rule(matrix, rule.id).message,
            "evidence": rule.evidence.kind,
        }
        for rule in sorted(matrix.rules.values(), key=lambda rule: rule.id)
    ]
    return Report(details={"rules": rules})


def check_matrix(overlays: Sequence[str]) -> Report:
    try:
        matrix = load_matrix(overlays, lint=True)
    except MatrixError as error:
        shipped = load_matrix()
        return Report(
            findings=tuple(finding_for(shipped, "matrix-fault", fault, location=place) for place, fault in error.faults)
        )
    counts = {"ROCm series": matrix.series, "builds": matrix.build_rows, "sets": matrix.sets, "rules": matrix.rules}
    return Report(details={"date": str(matrix.date), "rows": {name: len(rows) for name, rows in counts.items()}})


def _fresh_catalog(config: Config, progress: Progress | None) -> AbstractContextManager[IndexCatalog]:
    """It asks for every page again: a cached one would hide the very change that is looked for."""
    from rocmpin.index.credentials import Credentials
    from rocmpin.index.pipconfig import PipConfig
    from rocmpin.index.sources import IndexOptions
    from rocmpin.plan.indexes import open_catalog

    options = IndexOptions(config.settings.index_url)
    return open_catalog(config, options, PipConfig.load(), Credentials(), progress or Progress(), refresh=True)


def verify_matrix(
    settings: Settings | None,
    sources: Sequence[str],
    names: Sequence[str],
    *,
    measure: bool,
    progress: Progress | None = None,
) -> Report:
    from rocmpin.curate.verify import project_pages, verify

    config = Config(settings)
    matrix = config.matrix
    chosen = names_among(sources, matrix.sources, "source") or frozenset(matrix.sources)
    chosen -= names_among(config.settings.skip_source, matrix.sources, "source")
    pages = project_pages(matrix, chosen, set(map(normalize, names)))
    with _fresh_catalog(config, progress) as catalog:
        findings, compared = verify(matrix, catalog, pages, measure=measure)
    return Report(findings=tuple(findings), details={"compared": compared})


def draft_matrix_rows(
    arguments: Sequence[str],
    settings: Settings | None,
    source: str | None,
    channel: str,
    url: str | None,
    progress: Progress | None = None,
) -> Report:
    """`arguments` are the paths of wheels, or else requirements to look up on the main index."""
    config = Config(settings)
    names_among([source] if source else [], config.matrix.sources, "source")
    paths = [argument for argument in arguments if argument.endswith(".whl") or Path(argument).is_file()]
    if not paths:
        return _draft_from_index(config, arguments, source, channel, url, progress)
    if len(paths) < len(arguments):
        raise UsageError("`matrix draft` takes wheels or requirements, not both", hint="run it once for each kind")
    return _draft_from_wheels(config, paths, source, channel, url)


def _draft_from_index(
    config: Config,
    requirements: Sequence[str],
    source: str | None,
    channel: str,
    url: str | None,
    progress: Progress | None,
) -> Report:
    from rocmpin.curate.published import draft_published

    if channel or url or (source and config.matrix.sources[source].kind != "main"):
        hint = "for another source, download the wheels and give their paths"
        raise UsageError("requirements are looked up only on the main index", hint=hint)
    with _fresh_catalog(config, progress) as catalog:
        text = draft_published(config.matrix, catalog, requirements)
    return Report(text=text, details={"rows": text})


def _draft_from_wheels(
    config: Config, paths: Sequence[str], source: str | None, channel: str, url: str | None
) -> Report:
    from rocmpin.curate.draft import draft_rows
    from rocmpin.curate.examine import Examined

    wheels = [Examined.of(config.matrix, Path(path)) for path in paths]
    text = draft_rows(config.matrix, wheels, source, channel, as_url(url or str(Path(paths[0]).parent)))
    return Report(packages=tuple(wheel.dist for wheel in wheels), text=text, details={"rows": text})


def manage_cache(*, clear: bool) -> Report:
    from rocmpin.index.cache import Cache

    cache = Cache()
    usage = {name: {"files": files, "bytes": size} for name, (files, size) in cache.usage().items()}
    if clear:
        cache.clear()
    return Report(details={"folder": str(cache.root), "sections": usage, "cleared": clear})
