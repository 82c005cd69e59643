"""The report of a refusal: what cannot be had, why, and the commands that work instead."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from rocmpin.errors import RocmpinError
from rocmpin.hook.machine import Machine
from rocmpin.index.catalog import IndexCatalog
from rocmpin.matrix import Family, Matrix
from rocmpin.model import Caveat, Distribution, Finding, Report, Requirement, Waivers
from rocmpin.plan.command import CommandWriter, Invocation
from rocmpin.plan.inputs import Inputs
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
from rocmpin.rules import errors_in
from rocmpin.rules.addons import is_ruled_out
from rocmpin.target import Release, Target
from rocmpin.text import join_words, with_verb

if TYPE_CHECKING:
    from rocmpin.resolve.suggest.narrow import Conflict
    from rocmpin.resolve.suggest.no_system_rocm import NoSystemRocmAlternatives
    from rocmpin.resolve.suggest.relax import Alternative
    from rocmpin.resolve.suggest.trials import Trials

_MOST_NAMED = 8
_MOST_OFFERED = 3
_TRIALS_TO_EXPLAIN = 60
_TRIALS_TO_OFFER = 400
_FIXED_BY_AN_OVERLAY = ("rocm-unknown", "build-unknown")
_ABOUT_THE_ROCM = ("hip-major", "triton-hip-major", "rocm-too-old", "rocm-untested")
_ON_A_FAR_MOVE = ("above-maximum", "changes-major")
_ABOUT_THE_SEARCH = (SourceNotAsked, TriedUnlisted, NothingUnlistedFound)
"""The reasons that tell where the resolver looked, and are no cause of the refusal."""


class _Offers(NamedTuple):
    """What the search for alternatives found. All of it has been resolved."""

    alternatives: Sequence[Alternative] = ()
    caveats: Sequence[Sequence[Caveat]] = ()
    """Each alternative's caveats, in the same order."""
    system_releases: Sequence[Release] = ()
    """The ROCm releases that would serve a request which is refused for want of one."""
    fetch_errors: Sequence[Finding] = ()
    """The errors that may have kept the search from finding any alternative."""
    builds_in_vain: bool = False
    """Whether the request would be refused again if its sdists were allowed."""

    @property
    def working(self) -> list[Alternative]:
        return [found for found, caveats in zip(self.alternatives, self.caveats, strict=True) if not caveats]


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
    offers = _search_alternatives(inputs, catalog, invocation, request, conflict.findings, families, unlisted)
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
    offers = _search_alternatives(inputs, catalog, invocation, request, [finding], families, Unlisted())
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


def _search_alternatives(
    inputs: Inputs,
    catalog: IndexCatalog,
    invocation: Invocation,
    request: Request,
    findings: Sequence[Finding],
    families: Sequence[Family],
    unlisted: Unlisted,
) -> _Offers:
    """Return the alternatives to offer, with those that have a caveat last."""
    from rocmpin.resolve.suggest.alternatives import find_alternatives
    from rocmpin.resolve.suggest.caveats import CaveatFinder, as_it_would_run
    from rocmpin.resolve.suggest.kept_pins import on_a_rocm_of_its_time
    from rocmpin.resolve.suggest.no_system_rocm import NoSystemRocmAlternatives
    from rocmpin.resolve.suggest.relax import with_sdists
    from rocmpin.resolve.suggest.trials import ErrorRecordingCatalog, Trials

    matrix, recording, offline = inputs.matrix, ErrorRecordingCatalog(catalog), catalog.transport.offline
    trials = Trials(matrix, recording, request, most=_TRIALS_TO_OFFER, unlisted=unlisted, offline=offline)
    no_system = NoSystemRocmAlternatives(trials, families, on_wsl=Machine().is_wsl) if inputs.lacks_rocm else None
    found = no_system.find(request, findings) if no_system else find_alternatives(trials, request, findings)
    if request.locked and _names_its_python(inputs):
        found = [alternative for alternative in found if alternative.request.target.python == request.target.python]
    wants_a_rocm = any(isinstance(finding.reason, NeedsSystemRocm) for finding in findings)
    releases = no_system.system_releases(request) if no_system and wants_a_rocm else []
    if not found:
        return _Offers(system_releases=releases, fetch_errors=recording.fetch_errors(matrix))
    caveats = CaveatFinder(trials, request, findings)
    found = [as_it_would_run(trials, alternative) for alternative in found]
    found = caveats.last_if_any(_with_kept_pins_first(inputs, request, found))
    # Doing without an sdist is no cure for a framework that does not suit.
    if not caveats.frameworks_in_doubt(found[0]):
        found = _with_one_that_builds_less(trials, request, found, no_system)
    found = [*on_a_rocm_of_its_time(trials, caveats, request, found, lacks_rocm=inputs.lacks_rocm), *found]
    offered = caveats.last_if_any(_held_against_code(inputs, catalog, invocation, trials, found))[:_MOST_OFFERED]
    offered = [_with_what_compiles(matrix, catalog, request, alternative) for alternative in offered]
    is_unoffered = not {None, *offered[0].request.allow_sdist}.issuperset(map(sdist_needed, findings))
    in_vain = is_unoffered and with_sdists(trials.with_budget(_TRIALS_TO_EXPLAIN), request).is_impossible
    return _Offers(offered, list(map(caveats.of, offered)), releases, builds_in_vain=in_vain)


def _with_what_compiles(matrix: Matrix, catalog: IndexCatalog, asked: Request, alternative: Alternative) -> Alternative:
    new = alternative.request.allow_sdist - asked.allow_sdist
    compiles = []
    for file in alternative.solution.artifacts.values():
        if file.name in new and not file.is_wheel and not matrix.is_managed(file.name):
            with contextlib.suppress(RocmpinError):  # the command itself will say that it cannot be read
                compiles += [file.name] if catalog.source(file).contents.has_extension else []
    if not compiles:
        return alternative
    have = with_verb(join_words(compiles), "has")
    remark = f"{have} code to compile, which was not tried and may need libraries of the system"
    return alternative._replace(remarks=(*alternative.remarks, remark))


def _held_against_code(
    inputs: Inputs, catalog: IndexCatalog, invocation: Invocation, trials: Trials, found: Sequence[Alternative]
) -> list[Alternative]:
    """Add to each alternative what the project's code imports, and to its faults what the code would still lack."""
    if not inputs.code_directories:
        return list(found)
    from rocmpin.plan.readiness import PlannedInstallation
    from rocmpin.project.code import ProjectCode

    codes, held = list(map(ProjectCode, inputs.code_directories)), []
    for offer in found:
        planned = PlannedInstallation(inputs, catalog, invocation, (), offer.request, offer.solution, trials.catalog)
        held.append(planned.completing(offer, codes))
    return held


def _with_one_that_builds_less(
    trials: Trials, asked: Request, found: list[Alternative], no_system: NoSystemRocmAlternatives | None
) -> list[Alternative]:
    """Add the first alternative over again, without the sdists that only the user's files list."""
    from rocmpin.resolve.suggest.alternatives import without_listed_sdists

    leaner = without_listed_sdists(trials, asked, found[0])
    if leaner is None or (no_system and not leaner.needs_system_rocm and not no_system.works(leaner.request)):
        return found
    # A second command for another ROCm must not crowd out the one for the user's own.
    place = 1 if leaner.request.target.rocm == asked.target.rocm else len(found)
    return [*found[:place], leaner, *found[place:]]


def _with_kept_pins_first(inputs: Inputs, asked: Request, found: Sequence[Alternative]) -> list[Alternative]:
    """Put another Python before a far move of a pin. A Python is quickly had, and the code was written for the pins."""
    matrix, first = inputs.matrix, found[0]

    def machine(alternative: Alternative) -> Target:
        target = replace(alternative.request.target, python=asked.target.python)
        # A ROCm that the wheels bring asks nothing of the machine.
        return replace(target, rocm=None) if inputs.lacks_rocm and not alternative.needs_system_rocm else target

    if any(_far_moves(matrix, asked, first)):
        for other in found[1:]:
            is_as_easy = machine(other) == machine(first) and other.request.waivers == asked.waivers
            if is_as_easy and not any(_far_moves(matrix, asked, other)):
                return [other, *(rest for rest in found if rest is not other)]
    return list(found)


def _names_its_python(inputs: Inputs) -> bool:
    """Whether a lock among the inputs records its Python, and so is refused by every other."""
    return any(lock.header and "python" in lock.header.values for lock in inputs.locks)


def _add_alternatives(matrix: Matrix, report: Report, writer: CommandWriter, asked: Request, offers: _Offers) -> Report:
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
            f"{name} {pin}" for name, pin in _far_moves(matrix, asked, alternative) if name not in told
        ):
            explanations[command] += (f"code that was written for {far} may need changes",)
        if its_caveats:
            caveats[command] = tuple(its_caveats)
    return replace(report, alternatives=tuple(explanations), hints=hints, explanations=explanations, caveats=caveats)


def _explanations(matrix: Matrix, alternative: Alternative, reported: Sequence[Finding]) -> Iterator[str]:
    """Yield what an alternative needs of the host, and why it moves each pin that the refusal is not about."""
    from rocmpin.resolve.suggest.narrow import is_among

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


def _far_moves(matrix: Matrix, asked: Request, alternative: Alternative) -> Iterator[tuple[str, Version]]:
    """Yield the pins of the user's files that an alternative takes a library, or a framework, far away from."""
    leads = [family.lead for family in matrix.families.values()]
    for dist in alternative.solution.dists:
        pin = next((line.pin for line in asked.lines_on(dist.name) if line.location and line.pin), None)
        if pin is None or dist.version is None or (matrix.is_managed(dist.name) and dist.name not in leads):
            continue
        # From 1.0 on, a framework's minor releases keep old code running.
        breaks_by_minor = dist.name not in leads or pin.major == 0
        if pin.major != dist.version.major or (breaks_by_minor and abs(pin.minor - dist.version.minor) > 1):
            yield dist.name, pin


def _describe_cause(cause: Finding, name: str, taken: Sequence[Distribution]) -> str:
    """Describe what the package requires or is required to be, or else give the whole message of the conflict.

    The result is empty if the conflict is not about it, or was with other releases than those that are `taken`.
    """
    if sdist_needed(cause) == name or (isinstance(root_cause(cause), ForOtherPlatform) and name in cause.packages[:1]):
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


def _report_replaced_editables(writer: CommandWriter, request: Request, findings: Sequence[Finding]) -> Report:
    """Report a request that has been resolved, and lacks only permission to replace an editable install."""
    from rocmpin.resolve.suggest.relax import Alternative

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
    from rocmpin.resolve.suggest.narrow import Conflict, explain_missing_build, minimal_conflict
    from rocmpin.resolve.suggest.trials import Trials

    errors = errors_in(findings)
    are_apart = all(sdist_needed(error) or is_ruled_out(error) for error in errors)
    if request.locked or errors[0].rule == "gave-up" or are_apart:
        # Each sdist, and each package that is ruled out, is a cause by itself, and all of them are to be told.
        return Conflict(_only_blamed(matrix, request, errors), findings)
    trials = Trials(matrix, catalog, request, most=_TRIALS_TO_EXPLAIN, unlisted=unlisted)
    conflict = minimal_conflict(trials, Conflict(request, findings))
    missing = explain_missing_build(trials.with_budget(_TRIALS_TO_EXPLAIN), conflict)
    first, *others = [missing] if missing else conflict.findings
    if len(conflict.conflicting_lines) <= _MOST_NAMED:
        parties = dict.fromkeys([*first.packages, *(line.name for line in conflict.conflicting_lines)])
        first = replace(first, packages=tuple(parties))
    return conflict._replace(findings=[first, *others])


def _only_blamed(matrix: Matrix, request: Request, errors: Sequence[Finding]) -> Request:
    from rocmpin.resolve.suggest.narrow import is_among

    blamed = {name for error in errors for name in error.packages}
    at_fault = tuple(line for line in request.requirements if is_among(matrix, line.name, blamed))
    return replace(request, requirements=at_fault or request.requirements, constraints=())


def _fixes(matrix: Matrix, asked: Request, findings: Sequence[Finding], offers: _Offers) -> list[str]:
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


def _fixes_on_this_rocm(matrix: Matrix, target: Target, findings: Sequence[Finding], offers: _Offers) -> list[str]:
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
