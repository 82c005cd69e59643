"""Does each build have code for the target's Python and glibc?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rocmpin.matrix import Matrix, Part, Profile
from rocmpin.model import Severity
from rocmpin.reasons import platform as reasons
from rocmpin.releases import Release
from rocmpin.rules.environment import Environment
from rocmpin.rules.findings import Violation
from rocmpin.target import DEFAULT_GLIBC, Target

_NEWEST_GLIBC = Release((2, 99))


def check_python_and_glibc(environment: Environment) -> Iterator[Violation]:
    for profile in environment.with_a_role:
        if profile.part is not Part.CUDA:
            yield from _check_python(environment.matrix, environment.target, profile)
            yield from _check_glibc(environment.target, profile)


def _check_python(matrix: Matrix, target: Target, profile: Profile) -> Iterator[Violation]:
    """The wheels that a lock lists are better evidence than the row."""
    row, wheels, python = profile.row, profile.dist.wheels, target.python.series
    if wheels:
        if not _suits_any(target, wheels):
            yield Violation("python-unsupported", profile, reasons.NoWheelAmong(python, wheels))
    elif row and row.python and row.lacks_python(python):
        # For a Python that is newer than the matrix, an open requirement may well find a release that is so too.
        is_partial = "python" in row.partial or (profile.dist.is_open and _is_newer_than_rows(matrix, python))
        reason = reasons.NoWheelForPython(python, row.python, is_partial)
        severity = Severity.UNKNOWN if is_partial else None
        yield Violation("python-unsupported", profile, reason, severity=severity, evidence=[row.evidence])


def _is_newer_than_rows(matrix: Matrix, python: Release) -> bool:
    return all(row.python.ranges[-1][1] < python for row in matrix.build_rows if row.python)


def _suits_any(target: Target, wheels: tuple[str, ...]) -> bool:
    if any(target.wheel_rank(wheel) is not None for wheel in wheels):
        return True
    # A glibc that nobody stated is only a default, and rules nothing out.
    return target.glibc is None and _suits_any(replace(target, glibc=_NEWEST_GLIBC), wheels)


def _check_glibc(target: Target, profile: Profile) -> Iterator[Violation]:
    row = profile.row
    if row and row.glibc and (target.glibc or DEFAULT_GLIBC) < row.glibc:
        severity = Severity.ERROR if target.glibc else Severity.NOTE
        reason = reasons.NeedsNewerGlibc(row.glibc, target.glibc)
        yield Violation("glibc-too-old", profile, reason, severity=severity, evidence=[row.evidence])
