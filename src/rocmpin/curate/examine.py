"""What a wheel's binaries mean: which ROCm releases it fits, and what is wrong with it on one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from rocmpin.binaries.wheel import read_wheel
from rocmpin.errors import InputError
from rocmpin.files import sha256_of
from rocmpin.matrix import Matrix, profile_of
from rocmpin.model import Distribution, Finding, Location, Severity
from rocmpin.releases import Release
from rocmpin.rules import check, errors_in
from rocmpin.rules.binaries import is_measured
from rocmpin.rules.linkage import Binaries, hip_major_in, rocm_symbols
from rocmpin.target import PYTHONS, Target

# What the matrix knows and a wheel's headers cannot show.
_FROM_THE_MATRIX = ("driver-window", "bundled-rocm-major", "rocm-too-old", "rocm-unknown")


@dataclass(frozen=True)
class Examined:
    matrix: Matrix
    path: Path
    dist: Distribution
    summary: str
    binaries: Binaries

    @classmethod
    def of(cls, matrix: Matrix, path: Path) -> Examined:
        metadata, objects = read_wheel(path, rocm_symbols(matrix))
        try:
            version = Version(metadata.version)
        except InvalidVersion:
            raise InputError(f"its version {metadata.version!r} is invalid", str(path)) from None
        dist = Distribution(metadata.name, version, sha256=sha256_of(path), requires=metadata.requires)
        return cls(matrix, path, dist, metadata.summary, Binaries(matrix, objects))

    def findings(self, target: Target) -> list[Finding]:
        findings = [
            replace(f, severity=Severity.ERROR) if f.severity is Severity.WARNING and f.rule != "module-unlinked" else f
            for f in check(self.matrix, target, [self.dist], closed=False, binaries={self.dist.name: self.binaries})
            if is_measured(f)
        ]
        row = profile_of(self.matrix, self.dist).row
        # Another build of the same version is not the one that the row's rules are about.
        is_that_build = row is None or not row.sonames or set(row.sonames) == set(self.binaries.from_host)
        if target.rocm and is_that_build and not errors_in(findings):
            rules = self.matrix.rules
            findings += [
                finding
                for finding in check(self.matrix, target, [self.dist], closed=False)
                if finding.severity > Severity.NOTE and (finding.rule in _FROM_THE_MATRIX or rules[finding.rule].rocm)
            ]
        return [replace(finding, location=Location(str(self.path))) for finding in findings]

    @cached_property
    def fits(self) -> list[Release]:
        """The series that nothing rules out."""
        return [series for series in self.matrix.series if not errors_in(self.findings(Target(PYTHONS[-1], series)))]

    def facts(self) -> dict[str, Any]:
        binaries = self.binaries
        unlinked = binaries.unlinked
        return {
            "file": self.path.name,
            "name": self.dist.name,
            "version": str(self.dist.version),
            "fits": [str(series) for series in self.fits],
            "hip": hip_major_in([*binaries.bundled, *binaries.from_host]),
            "needs": binaries.from_host,
            "bundles": binaries.bundled,
            "gfx": binaries.gfx,
            "gfx_unread": any(found.gfx_unread for found in binaries.objects),
            "compiler_rocm": _text(binaries.compiler_rocm),
            "glibc": _text(binaries.highest("GLIBC")),
            "glibcxx": _text(binaries.highest("GLIBCXX")),
            "objects": [
                {
                    "path": found.path,
                    "soname": found.soname,
                    "needed": list(found.needed),
                    "runpath": list(found.runpath or found.rpath),
                    "executable_stack": found.executable_stack,
                    "gfx": list(found.gfx),
                    "unlinked_symbols": list(found.undefined) if found in unlinked else [],
                }
                for found in binaries.objects
            ],
        }


def _text(release: Release | None) -> str | None:
    return str(release) if release else None
