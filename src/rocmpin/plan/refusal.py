"""The report of a refusal: what cannot be had, why, and the commands that work instead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rocmpin.host.machine import Machine
from rocmpin.index.catalog import IndexCatalog
from rocmpin.matrix import Family, Matrix
from rocmpin.model import Finding, Report, Requirement, Waivers
from rocmpin.plan.command import CommandWriter, Invocation
from rocmpin.plan.inputs import Inputs
from rocmpin.reasons.notes import ReplacesEditable
from rocmpin.reasons.refusals import (
    AskedInVain,
    CannotChooseForRocm,
    NeedsSystemRocm,
    NoRocmBuild,
    SourceNotAsked,
    TriedUnlisted,
    demands_in,
    in_short,
    sdist_needed,
    sdists_together,
)
from rocmpin.resolve.no_system_rocm import system_releases
from rocmpin.resolve.request import Request
from rocmpin.resolve.state import Unlisted
from rocmpin.rules import errors_in
from rocmpin.text import join_words

if TYPE_CHECKING:
    from rocmpin.resolve.suggest.narrow import Conflict
    from rocmpin.resolve.suggest.relax import Alternative

_MOST_NAMED = 8
_MOST_OFFERED = 3
_TRIALS_TO_EXPLAIN = 60
_TRIALS_TO_OFFER = 400
_MENDED_BY_AN_OVERLAY = ("rocm-unknown", "build-unknown")


def report_refusal(
    inputs: Inputs, catalog: IndexCatalog, request: Request, findings: Sequence[Finding], invocation: Invocation
) -> Report:
    matrix, writer = inputs.matrix, CommandWriter(inputs, invocation, request)
    if all(isinstance(finding.reason, ReplacesEditable) for finding in errors_in(findings)):
        return _editables_in_the_way(writer, request, findings)
    _retry_less(catalog)
    unlisted, notes = _unlisted_builds_tried(findings), _notes_on_the_sources(catalog, findings)
    asked = next((finding.reason.hosts for finding in findings if isinstance(finding.reason, AskedInVain)), ())
    findings = [one for one in findings if not isinstance(one.reason, SourceNotAsked | TriedUnlisted | AskedInVain)]
    conflict = _conflict(matrix, catalog, request, findings, unlisted)
    blamed = matrix.families_of(name for finding in conflict.findings for name in finding.packages)
    families = list(dict.fromkeys([*request.sure_families(matrix), *blamed]))
    alternatives, fetch_errors = _alternatives(inputs, catalog, request, conflict.findings, families, unlisted)
    told = (*(_saying_where_it_looked(finding, asked) for finding in conflict.findings), *fetch_errors)
    report = Report(
        request.target,
        findings=told,
        refusal=_headline(matrix, conflict),
        hints=(*_fixes(told, alternatives), *_ways_on_this_rocm(matrix, request, told, alternatives), *notes),
    )
    return _offering(matrix, report, writer, request, alternatives)


def report_no_runtime(
    inputs: Inputs,
    catalog: IndexCatalog,
    request: Request,
    finding: Finding,
    families: Sequence[Family],
    invocation: Invocation,
) -> Report:
    """For a host with no ROCm, where no build of the `families` that meets the request brings one."""
    _retry_less(catalog)
    alternatives, fetch_errors = _alternatives(inputs, catalog, request, [finding], families, Unlisted())
    at_fault = inputs.matrix.families_of(finding.packages)
    lines = [line for line in request.requirements if inputs.matrix.family(line.name) in at_fault]
    subject = _in_words(lines) if lines else join_words(finding.packages)
    # A system ROCm is the one way out that no command can offer.
    hints = (finding.fix,) if not alternatives or system_releases(inputs.matrix, request, at_fault) else ()
    lack = " and no system ROCm" if isinstance(finding.reason, NeedsSystemRocm) else ""
    headline = f"{subject} cannot be used with {request.target}{lack}"
    report = Report(request.target, findings=(finding, *fetch_errors), refusal=headline, hints=hints)
    return _offering(inputs.matrix, report, CommandWriter(inputs, invocation, request), request, alternatives)


def _unlisted_builds_tried(findings: Sequence[Finding]) -> Unlisted:
    """The unlisted builds that the request was refused in spite of, which an alternative can keep."""
    for finding in findings:
        if isinstance(finding.reason, TriedUnlisted):
            return Unlisted(*finding.reason)
    return Unlisted()


def _saying_where_it_looked(finding: Finding, asked: tuple[str, ...]) -> Finding:
    """A refusal of an unknown ROCm would otherwise read as if nothing had been tried."""
    if not isinstance(finding.reason, CannotChooseForRocm):
        return finding
    reason = finding.reason._replace(asked=asked)
    return replace(finding, message=reason.describe(""), reason=reason)


def _notes_on_the_sources(catalog: IndexCatalog, findings: Sequence[Finding]) -> list[str]:
    """Whoever works offline knows that none was asked."""
    unasked = [finding.message for finding in findings if isinstance(finding.reason, SourceNotAsked)]
    return [] if catalog.transport.offline else unasked


def _retry_less(catalog: IndexCatalog) -> None:
    """The answer is known; do not keep it waiting."""
    catalog.transport.retries = min(catalog.transport.retries, 1)


def _alternatives(
    inputs: Inputs,
    catalog: IndexCatalog,
    request: Request,
    findings: Sequence[Finding],
    families: Sequence[Family],
    unlisted: Unlisted,
) -> tuple[list[Alternative], Sequence[Finding]]:
    """Those to offer, and if there are none, what went wrong in the search for them."""
    from rocmpin.resolve.suggest.alternatives import find_alternatives, without_listed_sdists
    from rocmpin.resolve.suggest.no_system_rocm import StandaloneAlternatives
    from rocmpin.resolve.suggest.trials import ErrorRecordingCatalog, Trials

    matrix, watched, offline = inputs.matrix, ErrorRecordingCatalog(catalog), catalog.transport.offline
    trials = Trials(matrix, watched, request, most=_TRIALS_TO_OFFER, unlisted=unlisted, offline=offline)
    standalone = StandaloneAlternatives(trials, families, on_wsl=Machine().is_wsl) if inputs.lacks_rocm else None
    found = standalone.find(request) if standalone else find_alternatives(trials, request, findings)
    if request.locked and _names_its_python(inputs):
        found = [one for one in found if one.request.target.python == request.target.python]
    leaner = without_listed_sdists(trials, request, found[0]) if found else None
    if leaner and (standalone is None or standalone.works(leaner.request)):
        found.insert(1, leaner)
    return found[:_MOST_OFFERED], () if found else watched.fetch_errors(matrix)


def _names_its_python(inputs: Inputs) -> bool:
    """A lock that does is refused by every other Python."""
    return any(lock.header and "python" in lock.header.values for lock in inputs.locks)


def _offering(
    matrix: Matrix, report: Report, writer: CommandWriter, asked: Request, alternatives: Sequence[Alternative]
) -> Report:
    risks = [risk for alternative in alternatives for risk in _risks(asked, alternative)]
    hints = tuple(dict.fromkeys([*report.hints, *risks]))
    explanations = {
        writer.for_alternative(one): tuple(_why_pins_move(matrix, one, report.findings)) for one in alternatives
    }
    return replace(report, alternatives=tuple(explanations), hints=hints, explanations=explanations)


def _why_pins_move(matrix: Matrix, alternative: Alternative, told: Sequence[Finding]) -> Iterator[str]:
    """Those that the refusal itself is about need no more words, nor do the others of their framework."""
    from rocmpin.resolve.suggest.narrow import is_among

    named = {name for finding in told for name in finding.packages}
    for name, cause in alternative.causes.items():
        if not is_among(matrix, name, named):
            yield f"{name} moves: {_crux(cause, name)}"


def _crux(cause: Finding, name: str) -> str:
    """What the package requires or is required to be, where the conflict is about that."""
    demands = [demand for demand in demands_in(cause) if demand.parent]
    own = [demand for demand in demands if demand.parent and demand.parent.name == name]
    on_it = [demand for demand in demands if demand.requirement.name == name and demand.requirement.specifier]
    return join_words(own or on_it) or cause.message


def _editables_in_the_way(writer: CommandWriter, request: Request, findings: Sequence[Finding]) -> Report:
    """The request has been resolved, and lacks only the user's leave."""
    from rocmpin.resolve.suggest.relax import Alternative

    allowed = replace(request, waivers=request.waivers | Waivers(allow=frozenset(one.rule for one in findings)))
    return Report(
        request.target,
        findings=tuple(findings),
        refusal="an editable install would be replaced",
        alternatives=(writer.for_alternative(Alternative(allowed)),),
        hints=("the checkout itself is left as it is, but this environment would no longer use it",),
    )


def _conflict(
    matrix: Matrix, catalog: IndexCatalog, request: Request, findings: Sequence[Finding], unlisted: Unlisted
) -> Conflict:
    """The requirements that are at fault, and the findings on those alone."""
    from rocmpin.resolve.suggest.narrow import Conflict, minimal_conflict, missing_build
    from rocmpin.resolve.suggest.trials import Trials

    errors = errors_in(findings)
    if request.locked or errors[0].rule == "gave-up" or all(map(sdist_needed, errors)):
        # Each sdist is a cause by itself, and all of them are to be told.
        return Conflict(_only_blamed(matrix, request, errors), findings)
    trials = Trials(matrix, catalog, request, most=_TRIALS_TO_EXPLAIN, unlisted=unlisted)
    conflict = minimal_conflict(trials, Conflict(request, findings))
    missing = missing_build(trials.renewed(_TRIALS_TO_EXPLAIN), conflict)
    first, *others = [missing] if missing else conflict.findings
    if len(conflict.culprits) <= _MOST_NAMED:
        parties = dict.fromkeys([*first.packages, *(line.name for line in conflict.culprits)])
        first = replace(first, packages=tuple(parties))
    return conflict._replace(findings=[first, *others])


def _only_blamed(matrix: Matrix, request: Request, errors: Sequence[Finding]) -> Request:
    from rocmpin.resolve.suggest.narrow import is_among

    blamed = {name for error in errors for name in error.packages}
    at_fault = tuple(one for one in request.requirements if is_among(matrix, one.name, blamed))
    return replace(request, requirements=at_fault or request.requirements, constraints=())


def _fixes(findings: Sequence[Finding], alternatives: Sequence[Alternative]) -> list[str]:
    """A rule's advice is general, so commands that were proved to work take its place where they can."""
    errors = errors_in(findings)
    if alternatives:
        errors = [error for error in errors if _can_be_had_as_asked(error, alternatives[0].request)]
    return [error.fix for error in sdists_together(errors)]


def _ways_on_this_rocm(
    matrix: Matrix, asked: Request, findings: Sequence[Finding], alternatives: Sequence[Alternative]
) -> list[str]:
    """Where every command needs another ROCm, an add-on may still be built from source for this one."""
    if not alternatives or any(one.request.target.rocm == asked.target.rocm for one in alternatives):
        return []
    cuda_rules = {role.cuda_rule for role in matrix.roles.values()}
    return [error.fix for error in errors_in(findings) if error.rule in cuda_rules]


def _can_be_had_as_asked(finding: Finding, offered: Request) -> bool:
    """With an overlay, or by building an sdist that the first alternative does without."""
    if finding.rule == "gave-up":
        return False  # its cause is only one that was met on the way
    sdist = sdist_needed(finding)
    return finding.rule in _MENDED_BY_AN_OVERLAY or (sdist is not None and sdist not in offered.allow_sdist)


def _risks(asked: Request, alternative: Alternative) -> Iterator[str]:
    """What the user takes on by running it."""
    waived = alternative.request.waivers.allow - asked.waivers.allow
    for rule in sorted(waived):
        names = dict.fromkeys(finding.packages[0] for finding in alternative.findings if finding.rule == rule)
        yield f"--allow {rule} takes {join_words(names)} on trust: it may fail to load, or to find the GPU"
    for family in sorted(alternative.request.waivers.cpu - asked.waivers.cpu):
        yield f"with --cpu {family}, {family} runs on the CPU and does not use your GPU"
    if (glibc := alternative.request.target.glibc) != asked.target.glibc:
        yield f"--glibc {glibc} is right only if `ldd --version` on the target machine says {glibc} or later"
    for name in alternative.forced:
        yield f"overriding {name} goes against what other packages require of it, so test them afterwards"
    if alternative.request.allow_sdist - asked.allow_sdist:
        yield "--allow-sdist runs a package's own code to build it"
    if alternative.omitted:
        yield f"with --without, code that needs {join_words(alternative.omitted, 'or')} will fail"


def _headline(matrix: Matrix, conflict: Conflict) -> str:
    first, target = conflict.findings[0], conflict.request.target
    if isinstance(first.reason, NoRocmBuild):
        return first.reason.headline
    subject = "this lock" if conflict.request.locked else _in_words(conflict.culprits)
    if all(map(sdist_needed, errors := errors_in(conflict.findings))):
        return f"{join_words(filter(None, map(sdist_needed, errors)))} would have to be built from source"
    if first.rule == "gave-up":
        return f"gave up on {subject}"
    if target.rocm and any(matrix.is_managed(name) for finding in conflict.findings for name in finding.packages):
        return f"{subject} cannot be used with {target}"
    return f"{subject} cannot be installed for Python {target.python.series}"


def _in_words(culprits: Sequence[Requirement]) -> str:
    names = [in_short(replace(one, name=str(Requirement(one.name, extras=one.extras)))) for one in culprits]
    return join_words(names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], "others"])
