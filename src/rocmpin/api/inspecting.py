"""`inspect`, `matrix` and `cache`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rocmpin.addresses import as_url
from rocmpin.api.context import Context
from rocmpin.api.settings import Settings
from rocmpin.matrix import MatrixError, load_matrix
from rocmpin.model import Report, normalize
from rocmpin.progress import Progress
from rocmpin.rules import finding_for, waive
from rocmpin.rules.logs import describe_rule
from rocmpin.target import PYTHONS, Target


def _stated_target(context: Context) -> Target:
    """Nothing of this host goes into it: these commands say the same on any machine."""
    python = context.stated_python[0] if context.stated_python else PYTHONS[-1]
    return Target(python, context.stated_rocm, context.gfx(detect=False), context.stated_glibc)


def inspect_wheels(paths: Sequence[str | Path], settings: Settings | None = None) -> Report:
    """What the wheels' binaries link, bundle and target, and which ROCm releases that means."""
    from rocmpin.curate.examine import Examined

    context = Context(settings)
    target = _stated_target(context)
    wheels = [Examined.of(context.matrix, Path(path)) for path in paths]
    findings = waive((finding for wheel in wheels for finding in wheel.findings(target)), context.waivers.allow)
    facts = [wheel.facts() | {"fits_summary": context.matrix.describe_series(wheel.fits)} for wheel in wheels]
    return Report(target, tuple(wheel.dist for wheel in wheels), tuple(findings), details={"wheels": facts})


def show_matrix(settings: Settings | None = None) -> Report:
    from rocmpin.curate.overview import overview

    context = Context(settings)
    target = _stated_target(context)
    cells = overview(context.matrix, target, [target.python.series] if context.stated_python else PYTHONS)
    findings = []
    if target.rocm and target.rocm.series not in context.matrix.series:
        findings.append(finding_for(context.matrix, "rocm-unknown", f"the matrix has no row for ROCm {target.rocm}"))
    return Report(target, findings=tuple(findings), details={"date": str(context.matrix.date), "cells": cells})


def list_rules(settings: Settings | None = None) -> Report:
    matrix = Context(settings).matrix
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


def verify_matrix(
    settings: Settings | None,
    sources: Sequence[str],
    names: Sequence[str],
    *,
    measure: bool,
    progress: Progress | None = None,
) -> Report:
    from rocmpin.api.job import open_catalog
    from rocmpin.curate.verify import shelves_of, verify
    from rocmpin.index.credentials import Credentials
    from rocmpin.index.pipconfig import PipConfig
    from rocmpin.index.sources import IndexOptions

    context = Context(settings, progress)
    matrix = context.matrix
    chosen = context.names_among(sources, matrix.sources, "source") or frozenset(matrix.sources)
    chosen -= context.names_among(context.settings.skip_source, matrix.sources, "source")
    shelves = shelves_of(matrix, chosen, set(map(normalize, names))) if chosen else []
    with open_catalog(
        context, IndexOptions(context.settings.index_url), PipConfig.load(), Credentials(), refresh=True
    ) as catalog:
        findings, compared = verify(matrix, catalog, shelves, measure=measure)
    return Report(findings=tuple(findings), details={"compared": compared})


def draft_matrix_rows(
    paths: Sequence[str], settings: Settings | None, source: str | None, channel: str, url: str | None
) -> Report:
    from rocmpin.curate.draft import draft_rows
    from rocmpin.curate.examine import Examined

    context = Context(settings)
    context.names_among([source] if source else [], context.matrix.sources, "source")
    wheels = [Examined.of(context.matrix, Path(path)) for path in paths]
    text = draft_rows(context.matrix, wheels, source, channel, as_url(url or str(Path(paths[0]).parent)))
    return Report(packages=tuple(wheel.dist for wheel in wheels), text=text, details={"rows": text})


def manage_cache(*, clear: bool) -> Report:
    from rocmpin.index.cache import Cache

    cache = Cache()
    usage = {name: {"files": files, "bytes": size} for name, (files, size) in cache.usage().items()}
    if clear:
        cache.clear()
    return Report(details={"folder": str(cache.root), "sections": usage, "cleared": clear})
