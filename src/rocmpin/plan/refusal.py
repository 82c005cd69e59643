"""The report of a refusal: what cannot be had, why, and the commands that work instead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmpin.index.catalog import IndexCatalog
from rocmpin.matrix import Family, Matrix
from rocmpin.model import Distribution, Finding, Report, Requirement, Waivers
from rocmpin.plan.command import CommandWriter, Invocation
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.offers import TRIALS_TO_EXPLAIN, Offers, far_moves, search_offers
from rocmpin.reasons.candidates import ForOtherPlatform, NotOffered
from rocmpin.reasons.notes import ReplacesEditable
from rocmpin.reasons.refusals import (
    CannotChooseForRocm,
    NeedsSystemRocm,
    NoRocmBuild,
    NothingUnlistedFound,
    OnlyOtherSets,
    SourceNotAsked,
    TriedUnlisted,
    demands_in,
    in_short,
    is_clash,
    merge_sdist_findings,
    root_cause,
    sdist_needed,
)
from rocmpin.resolve.request import Request
from rocmpin.resolve.state import Unlisted
from rocmpin.resolve.suggest.narrow import Conflict, explain_missing_build, is_among, minimal_conflict
from rocmpin.resolve.suggest.relax import Alternative
from rocmpin.resolve.suggest.trials import Trials
from rocmpin.rules import errors_in
from rocmpin.rules.addons import is_ruled_out
from rocmpin.target import Target
from rocmpin.text import join_words, with_verb

_MOST_NAMED = 8
_FIXED_BY_AN_OVERLAY = ("rocm-unknown", "build-unknown")
_ABOUT_THE_ROCM = ("hip-major", "triton-hip-major", "rocm-too-old", "rocm-untested")
_ON_A_FAR_MOVE = ("above-maximum", "changes-major")
_ABOUT_THE_SEARCH = (SourceNotAsked, TriedUnlisted, NothingUnlistedFound)
"""The reasons that tell where the resolver looked, and are no cause of the refusal."""


def report_refusal(
    inputs: Inputs, catalog: IndexCatalog, request: Request, findings: Sequence[Finding], invocation: Invocation
) -> Report:
    """Report a refused request: narrow it to a minimal conflict, and search for commands that work."""
    matrix, writer = inputs.matrix, CommandWriter(inputs, invocation, request)
    if all(isinstance(finding.reason, ReplacesEditable) for finding in errors_in(findings)):
        return _report_replaced_editables(writer, request, findings)
    _limit_retries(catalog)
    unlisted, notes = _unlisted_builds_tried(findings), _notes_on_the_sources(catalog, findings)
    asked = next((finding.reason.hosts for finding in findings if isinstance(finding.reason, NothingUnlistedFound)), ())
    findings = [finding for finding in findings if not isinstance(finding.reason, _ABOUT_THE_SEARCH)]
    conflict = _narrow_conflict(matrix, catalog, request, findings, unlisted)
    blamed = matrix.families_of(name for finding in conflict.findings for name in finding.packages)
    families = list(dict.fromkeys([*request.sure_families(matrix), *blamed]))
    offers = search_offers(inputs, catalog, invocation, request, conflict.findings, families, unlisted)
    reported = (*(_with_hosts_asked(finding, asked) for finding in conflict.findings), *offers.fetch_errors)
    # On a host with no ROCm, the request has one that was only tried. The user knows nothing of it.
    target = replace(request.target, rocm=None) if inputs.lacks_rocm else request.target
    if inputs.lacks_rocm and any(map(_speaks_of_the_rocm, reported)):
        notes.append(f"this host has no ROCm, and {request.target.rocm} is what the nearest wheels would bring")
    hints = (*_fixes(matrix, request, reported, offers), *_fixes_on_this_rocm(matrix, target, reported, offers), *notes)
    report = Report(target, findings=reported, refusal=_headline(matrix, conflict, target), hints=hints)
    return _add_alternatives(matrix, report, writer, request, offers)


def report_no_runtime(
    inputs: Inputs,
    catalog: IndexCatalog,
    request: Request,
    finding: Finding,
    families: Sequence[Family],
    invocation: Invocation,
) -> Report:
    """Report that the host has no ROCm, and that no build of the `families` that meets the request brings one."""
    _limit_retries(catalog)
    offers = search_offers(inputs, catalog, invocation, request, [finding], families, Unlisted())
    at_fault = inputs.matrix.families_of(finding.packages)
    lines = [line for line in request.requirements if inputs.matrix.family(line.name) in at_fault]
    subject = _describe_requirements(lines) if lines else join_words(finding.packages)
    if offers.system_releases:
        releases = inputs.matrix.describe_series(offers.system_releases)
        finding = replace(finding, fix=f"install ROCm {releases}, or name another machine's with --rocm")
    # A system ROCm is the one way out that no command can offer.
    hints = (finding.fix,) if offers.system_releases or not offers.alternatives else ()
    lack = " and no system ROCm" if isinstance(finding.reason, NeedsSystemRocm) else ""
    headline = f"{subject} cannot be used with {request.target}{lack}"
    report = Report(request.target, findings=(finding, *offers.fetch_errors), refusal=headline, hints=hints)
    return _add_alternatives(inputs.matrix, report, CommandWriter(inputs, invocation, request), request, offers)


def _speaks_of_the_rocm(finding: Finding) -> bool:
    return finding.rule in _ABOUT_THE_ROCM or isinstance(root_cause(finding), OnlyOtherSets | NotOffered)


def _unlisted_builds_tried(findings: Sequence[Finding]) -> Unlisted:
    """Return the unlisted builds that the refused search had found, which an alternative can keep."""
    for finding in findings:
        if isinstance(finding.reason, TriedUnlisted):
            return Unlisted(*finding.reason)
    return Unlisted()


def _with_hosts_asked(finding: Finding, asked: tuple[str, ...]) -> Finding:
    """Add the hosts that were asked to a refusal of an unknown ROCm, or it would read as if none had been."""
    if not isinstance(finding.reason, CannotChooseForRocm):
        return finding
    reason = finding.reason._replace(asked=asked)
    return replace(finding, message=reason.describe(""), reason=reason)


def _notes_on_the_sources(catalog: IndexCatalog, findings: Sequence[Finding]) -> list[str]:
    """Return a note for each source that was not asked, unless the user works offline and knows that none was."""
    unasked = [finding.message for finding in findings if isinstance(finding.reason, SourceNotAsked)]
    return [] if catalog.transport.offline else unasked


def _limit_retries(catalog: IndexCatalog) -> None:
    """Retry each request at most once from here on. The answer is known, and should not be kept waiting."""
    catalog.transport.retries = min(catalog.transport.retries, 1)


def _add_alternatives(matrix: Matrix, report: Report, writer: CommandWriter, asked: Request, offers: Offers) -> Report:
    """Add each alternative to the report as a command, with its risks, its caveats and why it moves other pins."""
    risks = [risk for alternative in offers.alternatives for risk in _risks(asked, alternative)]
    allowed = {name for alternative in offers.alternatives for name in alternative.request.allow_sdist}
    if sdists := sorted(allowed - asked.allow_sdist):
        lack = with_verb(join_words(sdists), "has")
        risks.append(f"{lack} no wheel that fits, and --allow-sdist runs a package's own code to build it")
    hints = tuple(dict.fromkeys([*report.hints, *risks]))
    explanations, caveats = {}, {}
    for alternative, its_caveats in zip(offers.alternatives, offers.caveats, strict=True):
        command = writer.for_alternative(alternative)
        explanations[command] = tuple(_explanations(matrix, alternative, report.findings))
        told = {name for caveat in its_caveats if caveat.kind in _ON_A_FAR_MOVE for name in caveat.packages}
        if far := join_words(
            f"{name} {pin}" for name, pin in far_moves(matrix, asked, alternative) if name not in told
        ):
            explanations[command] += (f"code that was written for {far} may need changes",)
        if its_caveats:
            caveats[command] = tuple(its_caveats)
    return replace(report, alternatives=tuple(explanations), hints=hints, explanations=explanations, caveats=caveats)


def _explanations(matrix: Matrix, alternative: Alternative, reported: Sequence[Finding]) -> Iterator[str]:
    """Yield what an alternative needs of the host, and why it moves each pin that the refusal is not about."""
    if alternative.needs_system_rocm:
        yield f"install ROCm {alternative.request.target.rocm} first: no build that fits brings its own"
    yield from alternative.remarks
    named = {name for finding in reported for name in finding.packages}
    by_cause: dict[str, list[str]] = {}
    for name, cause in alternative.causes.items():
        if not is_among(matrix, name, named) and (why := _describe_cause(cause, name, alternative.solution.dists)):
            by_cause.setdefault(why, []).append(name)
    for why, names in by_cause.items():
        yield f"{with_verb(join_words(names), 'moves')}: {why}"


def _describe_cause(cause: Finding, name: str, taken: Sequence[Distribution]) -> str:
    """Describe what the package requires or is required to be, or else give the whole message of the conflict.

    The result is empty if the conflict is not about it, or was with other releases than those that are `taken`.
    """
    if _is_want_of_a_wheel(cause, name):
        return "the pinned release has no wheel that fits"
    demands = [demand for demand in demands_in(cause) if demand.parent]
    own = [demand for demand in demands if demand.parent and demand.parent.name == name]
    on_it = [demand for demand in demands if demand.requirement.name == name and demand.requirement.specifier]
    if not own and not on_it:
        return cause.message if name in cause.packages else ""
    versions = {dist.name: dist.version for dist in taken}
    askers = {demand.parent for demand in on_it if demand.parent}
    passed_over = {asker for asker in askers if versions.get(asker.name, asker.version) != asker.version}
    return join_words(own or [demand for demand in on_it if demand.parent not in passed_over])


def _is_want_of_a_wheel(cause: Finding, name: str) -> bool:
    """Whether the conflict is that this package has only an sdist, or only wheels for other platforms."""
    is_for_other_platforms = isinstance(root_cause(cause), ForOtherPlatform) and name in cause.packages[:1]
    return is_for_other_platforms or sdist_needed(cause) == name


def _report_replaced_editables(writer: CommandWriter, request: Request, findings: Sequence[Finding]) -> Report:
    """Report a request that has been resolved, and lacks only permission to replace an editable install."""
    rules = frozenset(finding.rule for finding in findings)
    allowed = replace(request, waivers=request.waivers | Waivers(allow=rules))
    return Report(
        request.target,
        findings=tuple(findings),
        refusal="an editable install would be replaced",
        alternatives=(writer.for_alternative(Alternative(allowed)),),
        hints=("the checkout itself is left as it is, but this environment would no longer use it",),
    )


def _narrow_conflict(
    matrix: Matrix, catalog: IndexCatalog, request: Request, findings: Sequence[Finding], unlisted: Unlisted
) -> Conflict:
    """Return the minimal conflict: the requirements that are at fault, and the findings on those alone."""
    errors = errors_in(findings)
    are_apart = all(sdist_needed(error) or is_ruled_out(error) for error in errors)
    if request.locked or errors[0].rule == "gave-up" or are_apart:
        # Each sdist, and each package that is ruled out, is a cause by itself, and all of them are to be told.
        return Conflict(_only_blamed(matrix, request, errors), findings)
    trials = Trials(matrix, catalog, request, most=TRIALS_TO_EXPLAIN, unlisted=unlisted)
    conflict = minimal_conflict(trials, Conflict(request, findings))
    missing = explain_missing_build(trials.with_budget(TRIALS_TO_EXPLAIN), conflict)
    first, *others = [missing] if missing else conflict.findings
    if len(conflict.conflicting_lines) <= _MOST_NAMED:
        parties = dict.fromkeys([*first.packages, *(line.name for line in conflict.conflicting_lines)])
        first = replace(first, packages=tuple(parties))
    return conflict._replace(findings=[first, *others])


def _only_blamed(matrix: Matrix, request: Request, errors: Sequence[Finding]) -> Request:
    blamed = {name for error in errors for name in error.packages}
    at_fault = tuple(line for line in request.requirements if is_among(matrix, line.name, blamed))
    return replace(request, requirements=at_fault or request.requirements, constraints=())


def _fixes(matrix: Matrix, asked: Request, findings: Sequence[Finding], offers: Offers) -> list[str]:
    """Return the rules' own fixes.

    They are general, so commands that were proved to work replace them where they can. Where there is none, a fix that
    the search has tried would only lead to the next refusal.
    """
    errors = errors_in(findings)
    if offers.alternatives:
        errors = [error for error in errors if _is_fixable_as_asked(error, offers.alternatives[0].request)]
        errors = [error for error in errors if not (offers.builds_in_vain and sdist_needed(error))]
        return [_as_another_way(error) for error in merge_sdist_findings(errors)]
    if not offers.fetch_errors and not asked.locked:
        errors = [error for error in errors if not _is_for_other_pythons(matrix, error)]
        if not any(line.all_hashes for line in asked.lines):
            errors = list(map(_as_a_first_step, errors))
    return [_fix_of(error) for error in merge_sdist_findings(errors)]


def _as_another_way(error: Finding) -> str:
    """Return an error's fix. That for an sdist which the first command avoids must not read as a part of it."""
    if is_ruled_out(error) or error.rule in _FIXED_BY_AN_OVERLAY:
        return _fix_of(error)
    return f"the first command does without that build; to build from source instead, {error.fix}"


def _as_a_first_step(error: Finding) -> Finding:
    """Say of an override that the search has tried that it is not enough."""
    if not error.fix.startswith("pass --override"):
        return error
    return replace(error, fix=f"{error.fix}; that alone is not enough, but shows what else is in the way")


def _is_for_other_pythons(matrix: Matrix, error: Finding) -> bool:
    """Whether the error's fix is to take another Python."""
    return error.rule == "python-unsupported" or matrix.rules[error.rule].python is not None


def _fix_of(error: Finding) -> str:
    """Return an error's fix. Several add-ons may be refused at once, so each one's advice says whose it is."""
    return f"{error.packages[0]}: {error.fix}" if is_ruled_out(error) else error.fix


def _fixes_on_this_rocm(matrix: Matrix, target: Target, findings: Sequence[Finding], offers: Offers) -> list[str]:
    """Return the fixes that build an add-on from source for this ROCm, where each command that works needs another."""
    rocms = {alternative.request.target.rocm for alternative in offers.working}
    if not offers.alternatives or target.rocm is None or target.rocm in rocms:
        return []
    cuda_rules = {role.cuda_rule for role in matrix.roles.values()}
    return [error.fix for error in errors_in(findings) if error.rule in cuda_rules]


def _is_fixable_as_asked(finding: Finding, offered: Request) -> bool:
    """Whether the error can be fixed with an overlay, by its add-on's advice, or by an sdist that `offered` omits."""
    if is_ruled_out(finding):
        return True
    if finding.rule == "gave-up":
        return False  # its cause is only one that was met on the way
    sdist = sdist_needed(finding)
    return finding.rule in _FIXED_BY_AN_OVERLAY or (sdist is not None and sdist not in offered.allow_sdist)


def _risks(asked: Request, alternative: Alternative) -> Iterator[str]:
    """Yield what the user takes on by running an alternative."""
    waived = alternative.request.waivers.allow - asked.waivers.allow
    for rule in sorted(waived):
        names = dict.fromkeys(finding.packages[0] for finding in alternative.solution.findings if finding.rule == rule)
        yield f"--allow {rule} takes {join_words(names)} on trust: it may fail to load, or to find the GPU"
    for family in sorted(alternative.request.waivers.cpu - asked.waivers.cpu):
        yield f"with --cpu {family}, {family} runs on the CPU and does not use your GPU"
    if (glibc := alternative.request.target.glibc) != asked.target.glibc:
        yield f"--glibc {glibc} is right only if `ldd --version` on the target machine says {glibc} or later"
    for name in alternative.forced:
        yield f"overriding {name} goes against what other packages require of it, so test them afterwards"


def _headline(matrix: Matrix, conflict: Conflict, target: Target) -> str:
    """Say what cannot be had. `target` is what the user has, and has no ROCm where the conflict's was only tried."""
    first, lines = conflict.findings[0], conflict.conflicting_lines
    if isinstance(first.reason, NoRocmBuild):
        return (first.reason if target.rocm else first.reason._replace(offered=())).headline
    subject = "this lock" if conflict.request.locked else _describe_requirements(lines)
    if all(map(sdist_needed, errors := errors_in(conflict.findings))):
        return f"{join_words(filter(None, map(sdist_needed, errors)))} would have to be built from source"
    if first.rule == "gave-up":
        return f"gave up on {subject}"
    is_about_rocm = any(matrix.is_managed(name) for finding in conflict.findings for name in finding.packages)
    if not conflict.request.target.rocm or not is_about_rocm:
        return f"{subject} cannot be installed for Python {target.python.series}"
    are_plain_clashes = all(_is_plain_clash(matrix, error, lines) for error in errors)
    if are_plain_clashes and len(lines) > 1 and not conflict.request.locked:
        return f"{subject} cannot be installed together"
    return f"{subject} cannot be used with {target}"


def _is_plain_clash(matrix: Matrix, error: Finding, lines: Sequence[Requirement]) -> bool:
    """Whether versions clash on any ROCm. Where an unpinned framework is a party, the ROCm has chosen its version."""
    askers = {demand.parent.name for demand in demands_in(error) if demand.parent}
    return is_clash(error) and not any(map(matrix.is_managed, askers - {line.name for line in lines if line.pin}))


def _describe_requirements(requirements: Sequence[Requirement]) -> str:
    """List requirements in short, each with its extras. A long list ends in "others"."""
    names = []
    for requirement in requirements:
        name_with_extras = str(Requirement(requirement.name, extras=requirement.extras))
        names.append(in_short(replace(requirement, name=name_with_extras)))
    return join_words(names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], "others"])
