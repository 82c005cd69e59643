"""Hold a package's own ELF headers against the target, whatever the matrix says of the package."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from rocmpin.elf import SharedObject, library_stem
from rocmpin.matrix import Matrix, Role
from rocmpin.model import Distribution, Finding, Severity, join_words
from rocmpin.releases import Release
from rocmpin.rules.scene import finding_for
from rocmpin.target import Target

_HIP = re.compile(r"libamdhip64\.so\.(\d+)")


def rocm_symbols(matrix: Matrix) -> re.Pattern[str]:
    return re.compile("|".join({row.symbols: None for row in matrix.libraries.values() if row.symbols}) or "(?!)")


class Binaries:
    """The shared objects of one package."""

    def __init__(self, matrix: Matrix, objects: Sequence[SharedObject], supplied: Collection[str] = ()) -> None:
        """`supplied` holds the libraries that other packages of the set bring."""
        self.matrix, self.objects, self.supplied = matrix, objects, supplied
        self._stems = {library_stem(soname) for soname in matrix.libraries}
        self._own = {name: found for found in objects for name in found.names}

    def is_rocm(self, soname: str) -> bool:
        return library_stem(soname) in self._stems

    @property
    def bundled(self) -> list[str]:
        return sorted({found.soname or found.filename for found in self.objects if any(map(self.is_rocm, found.names))})

    @property
    def from_host(self) -> list[str]:
        """The ROCm libraries that it needs and that nothing in the set brings."""
        needed = {soname for found in self.objects for soname in found.needed if self.is_rocm(soname)}
        return sorted(needed - self._own.keys() - set(self.supplied))

    @property
    def gfx(self) -> list[str]:
        return sorted({gfx for found in self.objects for gfx in found.gfx})

    @property
    def compiler_rocm(self) -> Release | None:
        return max((found.compiler_rocm for found in self.objects if found.compiler_rocm), default=None)

    def highest(self, kind: str) -> Release | None:
        return max(
            (found.symbol_versions[kind] for found in self.objects if kind in found.symbol_versions), default=None
        )

    @property
    def unlinked(self) -> list[SharedObject]:
        """Modules that call ROCm and need none of its libraries.

        Many call HIP without naming it and get it through a math library, which works; so any ROCm
        library clears a module, as does one from another package, which may bring HIP along.
        """
        return [found for found in self.objects if found.undefined and not self._reaches_rocm(found, set())]

    def _reaches_rocm(self, found: SharedObject, seen: set[str]) -> bool:
        for soname in found.needed:
            if self.is_rocm(soname) or re.search(r"hip|roc|torch|nccl", soname):
                return True
            if soname in self._own and soname not in seen and self._reaches_rocm(self._own[soname], seen | {soname}):
                return True
        return False


def hip_major_in(sonames: Iterable[str]) -> int | None:
    return max((int(found[1]) for soname in sonames if (found := _HIP.match(soname))), default=None)


def check_binaries(target: Target, dist: Distribution, binaries: Binaries, *, doubts: Severity) -> list[Finding]:
    """Two faults are certain, and always errors. The others that would stop it get the severity `doubts`."""
    matrix = binaries.matrix
    evidence = [f"measured: the ELF headers of {dist}"]
    return [
        finding_for(matrix, rule_id, message, packages=[dist.name], severity=severity, evidence=evidence)
        for rule_id, severity, message in (
            *(_against_rocm(target.rocm, dist, binaries, doubts) if target.rocm else ()),
            *_against_machine(target, dist, binaries, doubts),
        )
    ]


def _against_rocm(
    rocm: Release, dist: Distribution, binaries: Binaries, doubts: Severity
) -> Iterator[tuple[str, Severity, str]]:
    matrix, from_host = binaries.matrix, binaries.from_host
    hip, carried, linked = matrix.hip_major(rocm), hip_major_in(binaries.bundled), hip_major_in(from_host)
    is_triton_2 = matrix.role(dist.name) is Role.TRITON and dist.version is not None and dist.version.major == 2
    if is_triton_2 and hip and carried and carried != hip:
        message = f"{dist} carries the ROCm {carried} runtime (libamdhip64.so.{carried}); ROCm {rocm} has HIP {hip}"
        yield "triton-hip-major", Severity.ERROR, message
    series, newest_symbol = matrix.series.get(rocm.series), binaries.highest("hip")
    if missing := [soname for soname in from_host if matrix.lacks(rocm, soname)]:
        yield "soname-missing", Severity.ERROR, f"{dist} links {join_words(missing)}, which ROCm {rocm} lacks"
    elif hip and linked and linked != hip:
        yield "hip-major", doubts, f"{dist} links libamdhip64.so.{linked}, and ROCm {rocm} has HIP {hip}"
    elif linked and series and newest_symbol and newest_symbol > series.hip:
        yield (
            "rocm-too-old",
            doubts,
            f"{dist} uses functions of HIP {newest_symbol}, and ROCm {rocm} has HIP {series.hip}",
        )


def _against_machine(
    target: Target, dist: Distribution, binaries: Binaries, doubts: Severity
) -> Iterator[tuple[str, Severity, str]]:
    matrix, built, glibc = binaries.matrix, binaries.gfx, binaries.highest("GLIBC")
    if unlinked := binaries.unlinked:
        modules = join_words(found.filename for found in unlinked)
        yield (
            "module-unlinked",
            Severity.WARNING,
            f"{dist} has {modules}, calling ROCm and linking none of its libraries",
        )
    if built and not any(found.gfx_unread for found in binaries.objects):
        for gfx in (gfx for gfx in target.gfx if not matrix.covers(built, gfx)):
            yield "gfx-missing", doubts, f"there is no code for {gfx} in {dist}, only for {', '.join(built)}"
    if glibc and target.glibc and glibc.series > target.glibc:
        yield "glibc-too-old", doubts, f"{dist} needs glibc {glibc}, and the target has {target.glibc}"
    if stacks := [found.filename for found in binaries.objects if found.executable_stack]:
        refusing = matrix.rules["executable-stack"].glibc
        refused = bool(refusing and target.glibc and target.glibc in refusing)
        message = f"{dist} asks for an executable stack in {join_words(stacks)}, which newer glibc releases refuse"
        yield "executable-stack", doubts if refused else Severity.NOTE, message
