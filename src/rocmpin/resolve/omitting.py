"""Do without the sdists that the user's own files list: a project often runs without its flash-attn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rocmpin.model import Distribution, Waivers
from rocmpin.resolve.moves import Alternative
from rocmpin.resolve.repair import with_sdists
from rocmpin.resolve.request import Request
from rocmpin.resolve.trials import Trials


def without_listed_sdists(trials: Trials, asked: Request, building: Alternative) -> Alternative | None:
    """`building` works by allowing sdists. The result is the same, less those that only files and projects ask for."""
    built = building.request.allow_sdist - asked.allow_sdist
    solution = trials.run(building.request).solution if built else None
    if solution is None:
        return None
    names = built & _only_listed(asked, solution.dists)
    if not names:
        return None
    waivers = building.request.waivers | Waivers(without=names)
    trial = with_sdists(trials, replace(building.request, waivers=waivers, allow_sdist=asked.allow_sdist))
    if not trial.works or not trial.solution or not trial.solution.dists:
        return None
    return building._replace(request=trial.request, findings=trial.solution.findings, omitted=tuple(sorted(names)))


def _only_listed(asked: Request, dists: Sequence[Distribution]) -> set[str]:
    """What was typed is surely wanted, and a library would break without what it requires."""
    typed = {line.name for line in asked.requirements if not line.location}
    projects = {dist.name for dist in dists if dist.tree and dist.requested}
    return {dist.name for dist in dists if projects.issuperset(dist.via)} - typed
