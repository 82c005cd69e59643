"""Take a lock as it is: no resolving, only finding each entry's file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rocmpin.addresses import filename_of
from rocmpin.api.job import Job
from rocmpin.audit.predict import predict
from rocmpin.errors import InputError, NetworkError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.workers import in_parallel
from rocmpin.matrix import profile_of
from rocmpin.matrix.values import parse_python
from rocmpin.model import MAIN_INDEX, Distribution
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution
from rocmpin.target import Target

_PAGES_AT_ONCE = 16


def with_locks(job: Job, request: Request, catalog: IndexCatalog) -> Request:
    locks = [document for document in job.documents(request.target)[0] if document.requirements and document.is_lock]
    locked: dict[str, Distribution] = {}
    for document in locks:
        recorded = document.header.values.get("python") if document.header else None
        if recorded and parse_python(recorded)[0].series != request.target.python.series:
            raise InputError(
                f"is for Python {recorded}, not {request.target.python.series}", document.name, hint="lock again"
            )
        for dist in predict(job.matrix, document, catalog.sources.is_main, frozenset()):
            if dist.version is None:
                raise InputError(
                    f"{dist.name} is not pinned to a wheel or an sdist", *(dist.location or (document.name,))
                )
            if (other := locked.get(dist.name)) and other.version != dist.version:
                raise InputError(f"has {dist}, and {other.location} has {other}", *(dist.location or (document.name,)))
            url = job.credentials.take_from(dist.url) if dist.url else None
            locked[dist.name] = replace(dist, url=url, index=dist.index or (None if url else MAIN_INDEX))
    in_locks = {need.location for document in locks for need in document.requirements}
    return replace(
        request,
        requirements=tuple(need for need in request.requirements if need.location not in in_locks),
        locked=locked,
    )


def artifacts_for(
    job: Job, catalog: IndexCatalog, request: Request, solution: Solution, dists: Sequence[Distribution]
) -> list[Artifact]:
    target = request.target
    hashes = {
        need.name: need.hashes for document in job.documents(target)[0] for need in document.requirements if need.hashes
    }

    def find(dist: Distribution) -> Artifact:
        allowed = hashes.get(dist.name, frozenset())
        artifact = solution.artifacts.get(dist.name) or _find(job, catalog, target, dist, allowed)
        if not artifact.is_wheel and not request.may_build(job.matrix, dist.name):
            message = f"{artifact.filename} is an sdist, and building it would run its code"
            raise InputError(message, *(dist.location or ("the lock",)), hint=f"pass --allow-sdist {dist.name}")
        if allowed and artifact.sha256 is None and catalog.sha256(artifact) not in allowed:
            raise NetworkError(artifact.url, f"wrong hash: sha256 {catalog.sha256(artifact)} is not one of those given")
        return artifact

    return in_parallel(find, dists, _PAGES_AT_ONCE)


def _find(job: Job, catalog: IndexCatalog, target: Target, dist: Distribution, hashes: frozenset[str]) -> Artifact:
    assert dist.version
    if dist.url:
        filename = filename_of(dist.url)
        if filename.endswith(".whl") and target.wheel_rank(filename) is None:
            raise InputError(f"{filename} is not for {target}", *(dist.location or ("the lock",)))
        return Artifact(dist.name, dist.version, filename, dist.url, dist.index, dist.sha256)
    origin = profile_of(job.matrix, dist).origin
    origin = origin if origin and origin.source.kind in ("index", "listing") and not catalog.sources.no_index else None
    files = [file for file in catalog.listing(dist.name, target, origin).files if file.version == dist.version]
    if file := next((file for file in files if not hashes or file.sha256 in hashes), None):
        return file
    # Where the listing gives no hashes, as in a folder, only reading the files tells.
    unhashed = [file for file in files if file.sha256 is None]
    if file := next((file for file in unhashed if len(unhashed) == 1 or catalog.sha256(file) in hashes), None):
        return replace(file, sha256=dist.sha256)
    place = (
        origin.address
        if origin
        else next(iter(catalog.sources.find_links), "")
        if catalog.sources.no_index
        else catalog.sources.main
    )
    cause = (
        f"wrong hash: none of its files of {dist} has the lock's" if files else f"has no file of {dist} for {target}"
    )
    raise NetworkError(place, cause)
