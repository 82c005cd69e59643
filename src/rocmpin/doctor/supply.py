"""Where this host's user can get a library that it lacks. That depends on how its ROCm was installed."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rocmpin.doctor.environment import HostEnvironment
from rocmpin.wording import join_words

_BY_ANY_MEANS = "load the module that has it, or put a copy on LD_LIBRARY_PATH; failing that, have it installed"


def how_to_get(host: HostEnvironment, sonames: Sequence[str]) -> str:
    rocm, sdk = host.rocm, host.matrix.sdk
    if rocm is None or not any(map(host.matrix.is_rocm_library, sonames)):
        return _BY_ANY_MEANS
    if rocm.is_sdk and sdk:
        return f"run `rocmpin install '{sdk.package}[libraries]'`"
    if rocm.root == host.machine.path("/usr"):
        is_debian = os.path.exists(host.machine.path("/etc/debian_version"))
        return _from_debian(host, sonames) if is_debian else "install the system's packages of these libraries"
    if "LOADEDMODULES" in host.variables or "MODULEPATH" in host.variables:
        return (
            f"load the modules that have the rest of ROCm {rocm.release.series}, or another ROCm's "
            "(`module avail rocm`); if there are none, ask the cluster's administrators"
        )
    return f"install the rest of ROCm {rocm.release.series}; in AMD's repository, the package `rocm` brings all of it"


def _from_debian(host: HostEnvironment, sonames: Sequence[str]) -> str:
    rows = host.matrix.libraries
    packages = {soname: rows[soname].debian if soname in rows else None for soname in sonames}
    if unpackaged := [soname for soname in filter(host.matrix.is_rocm_library, sonames) if not packages[soname]]:
        # The rest would be installed in vain.
        return f"Debian has no package of {join_words(unpackaged)}, so take ROCm from AMD's repository or from pip"
    return f"sudo apt install {' '.join(filter(None, packages.values()))}"
