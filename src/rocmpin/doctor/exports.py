"""`env` and `run`: the variables to set, and what is wrong that no variable mends."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rocmpin.doctor.advice import Remedy
from rocmpin.doctor.causes import without_consequences
from rocmpin.doctor.environment import HostEnvironment
from rocmpin.doctor.host_checks import check_install_finished, check_rocm_for_run
from rocmpin.doctor.lacks import warn_of_lacks
from rocmpin.doctor.remedies import remedies
from rocmpin.host.interpreter import Interpreter
from rocmpin.lockfiles.header import as_comment
from rocmpin.model import Report, Severity
from rocmpin.rules import errors_in


@dataclass(frozen=True, kw_only=True)
class VariablesReport(Report):
    """`text` has the variables as lines for a POSIX shell."""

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
    variables = tuple(remedies(host))
    # No variable mends these, but the user may know better, so they do not stop a run.
    faults = without_consequences(host, [*errors_in(host.findings), *warn_of_lacks(host.with_remedies(variables))])
    unmended = [replace(fault, severity=Severity.WARNING) for fault in faults if fault.severity > Severity.NOTE]
    return VariablesReport(
        host.target,
        findings=(*check_install_finished(host), *check_rocm_for_run(host), *unmended),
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
