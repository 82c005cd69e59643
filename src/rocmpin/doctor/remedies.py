"""The variables that an installed set needs on this host. Each adds to what the user has set, and only once."""

from __future__ import annotations

from collections.abc import Iterator

from rocmpin.doctor import libraries, override, triton, wsl, xla_linker
from rocmpin.doctor.advice import Remedy
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.model import Finding

# A rule names these, and their values are found on the host.
_LINKER_VARIABLES = (xla_linker.VARIABLE, triton.VARIABLE)
_FOUND_ON_THE_HOST = (*_LINKER_VARIABLES, libraries.PRELOAD)
_ROCM_ROOT = "{rocm}"


def remedies(host: HostEnvironment) -> list[Remedy]:
    return [
        *xla_linker.remedies(host),
        *triton.remedies(host),
        *libraries.remedies(host),
        *_stated_by_rules(host),
        *override.remedies(host),
        *wsl.remedies(host),
    ]


def _stated_by_rules(host: HostEnvironment) -> Iterator[Remedy]:
    """A flag is added to its variable unless it is there. Any other value is set only if the variable has none."""
    values = dict(host.variables)
    for finding in host.findings:
        for variable, wanted in host.remedy_for(finding).items():
            if wanted == _ROCM_ROOT:
                wanted = str(host.rocm.root) if host.rocm else ""
            current = values.get(variable, "")
            is_set = _has_flag(current, wanted) if _is_flag(wanted) else bool(current)
            if wanted and not is_set and variable not in _FOUND_ON_THE_HOST:
                values[variable] = f"{current} {wanted}".strip()
                yield Remedy(variable, values[variable], finding.message)


def is_dealt_with(host: HostEnvironment, finding: Finding) -> bool:
    """Whether its advice has been followed, or is replaced by a check of where the linker or the headers are."""
    if host.matrix.rules[finding.rule].headers:
        return host.rocm is not None
    for variable, wanted in host.remedy_for(finding).items():
        if variable in _LINKER_VARIABLES:
            return True
        if variable == libraries.PRELOAD and libraries.is_preloaded(host, wanted):
            return True
        if _is_flag(wanted) and _has_flag(host.variables.get(variable, ""), wanted):
            return True
    return False


def _is_flag(value: str) -> bool:
    return value.startswith("--")


def _has_flag(flags: str, flag: str) -> bool:
    """With any value: the user's own choice stands."""
    return flag.partition("=")[0] in flags
