"""Hold a build's own requirements to the sources that the user's projects give for them.

pip installs those, and knows only the main index. A namesake from there would have its code run.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rocmpin.errors import InstallError
from rocmpin.model import MAIN_INDEX, Requirement, applicable
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.index.catalog import IndexCatalog


def build_constraints(catalog: IndexCatalog, requirements: Iterable[Requirement], target: Target) -> list[str]:
    """A line for pip for each that does not come from the main index, and for what those require in turn."""
    options = catalog.sources.options
    pending = [requirement for requirement in requirements if requirement.applies(target) and not requirement.url]
    urls: dict[str, str | None] = {}
    while pending:
        requirement = pending.pop()
        name = requirement.name
        if name in urls:
            continue
        urls[name] = options.urls.get(name)
        if urls[name] or not (options.routing.tied_to(name) or options.routing.has_own_indexes):
            continue
        file = _best_file(catalog, requirement, target)
        if file.index != MAIN_INDEX:
            urls[name] = catalog.file(file).path.as_uri()
            pending += applicable(catalog.stated_metadata(file).requires, target, requirement.extras)
    return [f"{name} @ {url}" for name, url in urls.items() if url]


def _best_file(catalog: IndexCatalog, requirement: Requirement, target: Target) -> Artifact:
    for listing in catalog.listing(requirement.name, target, None).in_turn():
        files = [file for file in listing.files if file.yanked is None]
        if best := next(requirement.specifier.filter(files, key=lambda file: file.version), None):
            return best
    raise InstallError(f"a build requires {requirement}, which is on none of the indexes that it may come from")
