"""Locks in the syntax of pip's requirements files: the plain one, a wheelhouse's, and constraints."""

from __future__ import annotations

import shlex

from rocmpin.lockfiles.header import as_comment
from rocmpin.lockfiles.writers.lock import Lock, as_text
from rocmpin.model import MAIN_INDEX, Distribution


def write_requirements(lock: Lock) -> str:
    lines = lock.preamble(*lock.commands())
    options = [f"--index-url {lock.index_url}"] if lock.index_url else []
    options += [f"--trusted-host {shlex.quote(host)}" for host in lock.trusted_hosts if host.isprintable()]
    if options:
        lines += [*options, ""]
    for dist in lock.files:
        by_address = _needs_its_address(dist) or lock.main_is_the_projects
        lines += _with_hash(f"{dist.name} @ {dist.url}" if by_address else _pin(dist), dist)
        lines += _notes(lock, dist, name_main_index=lock.main_is_the_projects)
    return as_text([*lines, *lock.ending])


def write_wheelhouse_lock(lock: Lock) -> str:
    """Every file is in the folder, so each is pinned by version, and only its note tells where it came from."""
    lines = lock.preamble(*lock.commands(), "rocmpin install --wheelhouse .")
    lines += ["--no-index", "--find-links .", ""]
    for dist in lock.dists:
        lines += _with_hash(_pin(dist), dist)
        lines += _notes(lock, dist, name_main_index=True)
    return as_text([*lines, *lock.ending])


def write_constraints(lock: Lock) -> str:
    """No --hash options: one would make pip demand a hash for whatever is installed next."""
    file = shlex.quote(lock.filename)
    commands = [f"pip install -c {file} ...", f"uv pip install -c {file} ..."]
    lines = lock.header_with_advice("To keep these pins while installing more:", commands)
    # An editable folder cannot be a constraint, and a path in one would start from wherever pip is run.
    lines += [f"{tree.name} @ {tree.checkout.url}" for tree in lock.header.trees if tree.checkout]
    for dist in lock.files:
        is_tied = dist.name in lock.tied  # with no hash, a version alone would let any index supply it
        by_address = _needs_its_address(dist) or is_tied
        lines.append(f"{dist.name} @ {dist.url}#sha256={dist.sha256}" if by_address else _pin(dist))
        lines += _notes(lock, dist, name_main_index=is_tied)
    return as_text(lines)


def _pin(dist: Distribution) -> str:
    return f"{dist.name}=={dist.version}"


def _needs_its_address(dist: Distribution) -> bool:
    """What is on the main index is pinned by version, so that users' mirrors keep working."""
    return dist.index != MAIN_INDEX or bool(dist.version and dist.version.local)


def _with_hash(pin: str, dist: Distribution) -> list[str]:
    return [f"{pin} \\", f"    --hash=sha256:{dist.sha256}"]


def _notes(lock: Lock, dist: Distribution, *, name_main_index: bool = False) -> list[str]:
    """The comments under a requirement, which `pipsyntax.Notes` reads back."""
    notes = []
    origin = lock.origins.get(dist.name)
    if origin and (name_main_index or dist.index != MAIN_INDEX):
        notes.append(f"source: {origin.label}")
    notes += _via_notes(dist)
    return [f"    {as_comment(note)}" for note in notes]


def _via_notes(dist: Distribution) -> list[str]:
    """Laid out as pip-compile does it."""
    parents = ["(requested)", *dist.via] if dist.requested else dist.via
    if not parents:
        return []
    if len(parents) == 1:
        return [f"via {parents[0]}"]
    return ["via", *(f"  {parent}" for parent in parents)]
