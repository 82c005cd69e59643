"""Candidates and conflicts in a few words, for the debug log."""

from __future__ import annotations

from collections.abc import Iterable

from rocmpin.resolve.graph import (
    Candidate,
    Dependency,
    ExtrasCandidate,
    Obstacle,
    OnPackage,
    OnSet,
    PackageCandidate,
    SetCandidate,
)
from rocmpin.resolve.provider import Cause


def describe_candidate(candidate: Candidate) -> str:
    if isinstance(candidate, PackageCandidate):
        return str(candidate.dist)
    if isinstance(candidate, ExtrasCandidate):
        return f"{candidate.base.dist} with [{','.join(candidate.key.extras)}]"
    if isinstance(candidate, SetCandidate):
        return f"the set of {', '.join(map(str, candidate.build_set.members.values()))}"
    return f"the absence of party {candidate.party} to {candidate.key.name}"


def describe_causes(causes: Iterable[Cause]) -> str:
    clauses = []
    for dependency, parent in causes:
        holder = describe_candidate(parent) if parent else "the request"
        clauses.append(f"{holder} {_describe_dependency(dependency)}")
    return "; ".join(clauses)


def _describe_dependency(dependency: Dependency) -> str:
    if isinstance(dependency, OnPackage):
        # Without its address, which may hold a token.
        return f"requires {dependency.requirement.name}{dependency.requirement.specifier}"
    if isinstance(dependency, OnSet):
        return f"requires a set of {dependency.family.name}"
    if isinstance(dependency, Obstacle):
        return f"is ruled out by {dependency.finding.rule}"
    return f"is party {dependency.party} to {dependency.key.name}"
