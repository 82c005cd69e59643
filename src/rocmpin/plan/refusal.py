"""The report of a refusal: what cannot be had, why, and the commands that work instead."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rocmpin.index.catalog import IndexCatalog
from rocmpin.matrix import Matrix
from rocmpin.model import Finding, Report
from rocmpin.plan.command import CommandWriter
from rocmpin.plan.inputs import Inputs
from rocmpin.reasons.candidates import SdistNotAllowed
from rocmpin.reasons.refusals import OnlySdist, root_cause
from rocmpin.resolve.request import Request
from rocmpin.rules import errors_in
from rocmpin.wording import join_words

_MOST_NAMED = 4
_MENDED_BY_AN_OVERLAY = ("rocm-unknown", "build-unknown")


def report_refusal(
    inputs: Inputs,
    catalog: IndexCatalog,
    request: Request,
    findings: Sequence[Finding],
    *,
    verb: str,
    options_for: Callable[[Request], Sequence[str]],
) -> Report:
    """`options_for` gives the command's own options, such as `-o FILE`, for each alternative."""
    from rocmpin.resolve.alternatives import find_alternatives

    transport, writer = catalog.transport, CommandWriter(inputs, verb, request)
    transport.retries = min(transport.retries, 1)  # the answer is known; do not keep it waiting
    alternatives = find_alternatives(inputs.matrix, catalog, request, findings, offline=transport.offline)
    commands = tuple(writer.for_alternative(other, options_for(other)) for other in alternatives)
    return Report(
        request.target,
        findings=tuple(findings),
        refusal=_headline(inputs.matrix, request, findings),
        alternatives=commands,
        hints=_hints(findings, has_alternatives=bool(commands)),
    )


def _hints(findings: Sequence[Finding], *, has_alternatives: bool) -> tuple[str, ...]:
    """A rule's advice is general, so commands that were proved to work take its place where they can."""
    errors = errors_in(findings)
    if has_alternatives:
        errors = list(filter(_can_be_had_as_asked, errors))
    return tuple(dict.fromkeys(finding.fix for finding in errors))


def _can_be_had_as_asked(finding: Finding) -> bool:
    """With an overlay, or with leave to build an sdist. No alternative takes those steps for the user."""
    if finding.rule == "gave-up":
        return False  # its cause is only one that was met on the way
    return finding.rule in _MENDED_BY_AN_OVERLAY or isinstance(root_cause(finding), OnlySdist | SdistNotAllowed)


def _headline(matrix: Matrix, request: Request, findings: Sequence[Finding]) -> str:
    target, blamed = request.target, {name for finding in findings for name in finding.packages}
    subject = "this lock" if request.locked else _requirements_at_fault(matrix, request, blamed)
    if findings[0].rule == "gave-up":
        return f"gave up on {subject}"
    if target.rocm and any(map(matrix.governs, blamed)):
        return f"{subject} cannot be used with {target}"
    return f"{subject} cannot be installed for Python {target.python.series}"


def _requirements_at_fault(matrix: Matrix, request: Request, blamed: set[str]) -> str:
    families = matrix.families_of(blamed)
    at_fault = [one for one in request.requirements if one.name in blamed or matrix.family(one.name) in families]
    names = [
        f"{one.name} {one.pin}" if one.pin else f"{one.name}{one.specifier}" for one in at_fault or request.requirements
    ]
    return join_words(names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], "others"])
