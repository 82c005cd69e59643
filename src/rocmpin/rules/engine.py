"""`check`, from which every command's verdict on a set of packages comes. It does no I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Waivers
from rocmpin.rules import addons, completeness, conditions, cuda_signs, pairing, platform, provenance, runtime
from rocmpin.rules.findings import Environment, findings_from, waive
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.rules.binaries import Binaries

_NO_WAIVERS = Waivers()

# Findings of one severity are reported in this order: what cannot load, what does not match, what is missing.
_CHECKS = (
    runtime.check_each_build,
    pairing.check_triton_hip,
    runtime.check_sdk_agrees,
    runtime.check_shared_process,
    pairing.check_rivals,
    pairing.check_pairs,
    pairing.check_cores_on_the_cpu,
    pairing.check_triton_suits_framework,
    completeness.check_plugins,
    completeness.check_built_for_rocm,
    addons.check_add_ons,
    addons.check_stacks,
    cuda_signs.check_cuda_signs,
    completeness.check_sdk_is_whole,
    platform.check_device_wheels,
    pairing.check_triton_is_present,
    completeness.check_extras,
    platform.check_python_and_glibc,
    platform.check_gpus,
    provenance.check_provenance,
    conditions.check_conditions,
)


def check(
    matrix: Matrix,
    target: Target,
    dists: Sequence[Distribution],
    waivers: Waivers = _NO_WAIVERS,
    *,
    closed: bool = True,
    binaries: Mapping[str, Binaries] | None = None,
) -> list[Finding]:
    """Judge distributions that would share an environment, worst finding first.

    `closed` says that nothing else would be installed with them, so that what is absent is missing.
    `binaries` holds the shared objects of those whose files have been read, by name.
    """
    environment = Environment(matrix, target, dists, waivers, closed=closed)
    violations = [violation for run in _CHECKS for violation in run(environment)]
    if binaries:
        from rocmpin.rules.binaries import check_binaries

        violations += check_binaries(environment, binaries)
    violations = addons.drop_violations_within_stacks(environment, violations)
    return waive(findings_from(matrix, violations), waivers.allow)
