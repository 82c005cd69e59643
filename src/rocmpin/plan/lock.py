"""A plan as a lock: with its header, its sources, and what installing it takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.addresses import as_url, with_variables, without_credentials
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.sources import Sources
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.lockedtrees import LockedTree
from rocmpin.lockfiles.writers import Lock
from rocmpin.matrix import Matrix, Origin, Part, profile_of
from rocmpin.matrix.sdk import build_variables
from rocmpin.model import MAIN_INDEX, Distribution
from rocmpin.plan.planner import Plan


def lock_of(
    matrix: Matrix, sources: Sources, plan: Plan, *, kind: str, command: str, filename: str, folder: Path = Path()
) -> Lock:
    """`folder` is where the lock will lie."""
    # An address in a package's metadata has come this far as it was written.
    request, dists = plan.request, [replace(dist, url=dist.url and with_variables(dist.url)) for dist in plan.dists]
    main = _main_index(sources)
    # An index that the user named goes into the lock. One from pip's settings is this machine's business.
    was_named = sources.options.index_url is not None
    header = Header.of(kind, command, matrix.date, request.target, request.waivers)
    return Lock(
        replace(header, trees=_trees(dists, folder, kind)),
        request.target,
        dists,
        filename,
        _origins(matrix, dists),
        index_url=main if was_named else None,
        configured_index=None if was_named else main,
        variables=_build_variables(matrix, plan),
        left_out=_left_out(matrix, plan),
        tied=frozenset(dist.name for dist in dists if was_named or request.routing.tied_to(dist.name)),
        main_is_the_projects=was_named and request.names_own_indexes,
        overridden=frozenset(override.requirement.name for override in request.overrides),
    )


def _trees(dists: Sequence[Distribution], folder: Path, kind: str) -> tuple[LockedTree, ...]:
    """A wheelhouse names no path, so that it can be moved."""
    trees = [LockedTree.of(dist, dist.tree, folder) for dist in dists if dist.tree]
    return tuple(tree for tree in trees if tree.checkout or kind != "wheelhouse")


def _main_index(sources: Sources) -> str | None:
    if sources.no_index or not sources.chosen_index:
        return None
    return with_variables(without_credentials(as_url(sources.chosen_index)))


def _origins(matrix: Matrix, dists: Sequence[Distribution]) -> dict[str, Origin]:
    governed = [profile_of(matrix, dist) for dist in dists if matrix.governs(dist.name)]
    return {profile.name: profile.origin for profile in governed if profile.origin}


def _build_variables(matrix: Matrix, plan: Plan) -> dict[str, str]:
    variables: dict[str, str] = {}
    for dist, file in plan.packages:
        if not file.is_wheel:
            variables |= build_variables(matrix, dist, plan.request.target)
    return variables


def _left_out(matrix: Matrix, plan: Plan) -> list[str]:
    """The names that some package requires and the plan lacks: left out, or there under another name."""
    request = plan.request
    required = {requirement.name for dist in plan.dists for requirement in dist.needs(request.target)}
    lacking = required.difference(dist.name for dist in plan.dists)
    accounted_for = request.slots_left_out(matrix).union(
        request.virtual, (matrix.slot(dist.name) for dist in plan.dists)
    )
    by_projects = {requirement.name for dist in plan.dists if dist.tree for requirement in dist.needs(request.target)}
    return sorted(
        name
        for name in lacking
        if matrix.slot(name) in accounted_for or matrix.part(name) is Part.TRITON or name in by_projects
    )


def through_mirrors(lock: Lock, catalog: IndexCatalog) -> Lock:
    """The lock with the addresses that were really fetched from."""
    mirrors = catalog.transport.mirrors
    dists = [
        replace(dist, url=mirrors.actual(dist.url or ""), index=dist.index and mirrors.actual(dist.index))
        for dist in lock.dists
    ]
    lock = replace(lock, dists=dists)
    if not mirrors.pairs or all(dist.index != MAIN_INDEX for dist in dists):
        return lock
    main = without_credentials(catalog.sources.main)
    if mirrors.actual(main) == main:
        return lock
    return replace(lock, index_url=mirrors.actual(main), configured_index=None)
