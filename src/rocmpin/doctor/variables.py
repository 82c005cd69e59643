"""`env` and `run`: the variables that an installed set needs on this host, and the faults that no variable fixes."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rocmpin.doctor import libraries
from rocmpin.doctor.devices import override_remedies, wsl_remedies
from rocmpin.doctor.environment import HostEnvironment, Remedy
from rocmpin.doctor.host import (
    check_install_finished,
    check_rocm_for_run,
    missing_component_warnings,
    without_consequences,
)
from rocmpin.doctor.toolchain import TRITON_LINKER_VARIABLE, XLA_LINKER_VARIABLE, triton_remedies, xla_remedies
from rocmpin.host.interpreter import Interpreter
from rocmpin.lockfiles.header import as_comment
from rocmpin.model import Finding, Report, Severity
from rocmpin.rules import errors_in

# A rule names these, and their values are found on the host.
_LINKER_VARIABLES = (XLA_LINKER_VARIABLE, TRITON_LINKER_VARIABLE)
_FOUND_ON_THE_HOST = (*_LINKER_VARIABLES, libraries.PRELOAD)
_ROCM_ROOT = "{rocm}"


@dataclass(frozen=True, kw_only=True)
class VariablesReport(Report):
    """The result of `env`. `text` has the variables as lines for a POSIX shell."""

    interpreter: Interpreter
    variables: tuple[Remedy, ...]

    def _details(self) -> dict[str, Any]:
        return {
            "environment": str(self.interpreter.prefix),
            "scripts": str(self.interpreter.scripts),
            "is_venv": self.interpreter.is_venv,
            "variables": [
                {"name": remedy.variable, "value": remedy.value, "why": remedy.why} for remedy in self.variables
            ],
        }


def variables_for(host: HostEnvironment, interpreter: Interpreter) -> VariablesReport:
    """Work out the variables to set, and warn of what would still be wrong with them."""
    variables = tuple(remedies(host))
    # No variable fixes these, but the user may know better, so they do not stop a run.
    faults = without_consequences(
        host, [*errors_in(host.findings), *missing_component_warnings(host.with_remedies(variables))]
    )
    unfixed = [replace(fault, severity=Severity.WARNING) for fault in faults if fault.severity > Severity.NOTE]
    return VariablesReport(
        host.target,
        findings=(*check_install_finished(host), *check_rocm_for_run(host), *unfixed),
        text=_shell_script(variables),
        interpreter=interpreter,
        variables=variables,
    )


def _shell_script(variables: Sequence[Remedy]) -> str:
    if not variables:
        return "# Nothing needs to be set.\n"
    return "".join(
        f"{as_comment(remedy.why)}\nexport {remedy.variable}={shlex.quote(remedy.value)}\n" for remedy in variables
    )


def remedies(host: HostEnvironment) -> list[Remedy]:
    """Return every variable to set. Each adds to what the user has set, and only once."""
    return [
        *xla_remedies(host),
        *triton_remedies(host),
        *libraries.library_remedies(host),
        *_stated_by_rules(host),
        *override_remedies(host),
        *wsl_remedies(host),
    ]


def _stated_by_rules(host: HostEnvironment) -> Iterator[Remedy]:
    """Yield the variables whose values the findings' rules state.

    A flag is added to its variable unless it is there. Any other value is set only if the variable has none.
    """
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
    """Whether a finding's advice has been followed, or a check for the linker or the headers takes its place."""
    if host.matrix.rules[finding.rule].headers:
        return host.rocm is not None
    for variable, wanted in host.remedy_for(finding).items():
        if variable in _LINKER_VARIABLES:
            return True
        if variable == libraries.PRELOAD and libraries.is_preloaded(host, wanted):
            return True
        current = host.variables.get(variable, "")
        if _has_flag(current, wanted) if _is_flag(wanted) else current == wanted:
            return True
    return False


def _is_flag(value: str) -> bool:
    return value.startswith("--")


def _has_flag(flags: str, flag: str) -> bool:
    """Whether a flag is there with any value, since the user's own choice stands."""
    return flag.partition("=")[0] in flags
