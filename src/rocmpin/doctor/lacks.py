"""What the packages need of this host's ROCm, and will not find. `doctor`, `run` and `install` all tell it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rocmpin.doctor import triton, xla_linker
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.doctor.host_checks import check_headers
from rocmpin.doctor.libraries import Missing, check_libraries, missing_libraries
from rocmpin.model import Finding, Severity
from rocmpin.rules import waive


def check_lacks(host: HostEnvironment, missing: Mapping[str, Missing]) -> Iterator[Finding]:
    yield from check_libraries(host, missing)
    yield from xla_linker.check_linker(host)
    yield from xla_linker.check_bitcode(host)
    yield from triton.check_linker(host)
    yield from check_headers(host)


def warn_of_lacks(mended: HostEnvironment) -> list[Finding]:
    """Those that are left with `run`'s variables set. A host with no ROCm is not the one that the job runs on."""
    if mended.rocm is None:
        return []
    # A framework that carries its ROCm has hundreds of libraries, and `run` does not wait for them to be read.
    lacks = check_lacks(mended, missing_libraries(mended, mended.host_linked))
    return waive((replace(lack, severity=Severity.WARNING) for lack in lacks), mended.waivers.allow)
