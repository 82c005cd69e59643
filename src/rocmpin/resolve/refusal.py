"""From resolvelib's conflicts to findings that a person can act on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rocmpin.addresses import parse_filename
from rocmpin.matrix import Role
from rocmpin.model import Finding, Requirement, Severity, join_words
from rocmpin.resolve.nodes import SetChoice, package_of
from rocmpin.resolve.options import Options, satisfies
from rocmpin.resolve.provider import Cause, Provider
from rocmpin.rules import check, finding_for

_MOST_FINDINGS = 4
_MOST_ASKERS = 4


def explain_failure(provider: Provider, conflicts: Sequence[Sequence[Cause]]) -> list[Finding]:
    """The final conflict comes first in `conflicts`; the rest are those met on the way, oldest first."""
    final, *earlier = conflicts
    findings = [finding for causes in _by_key(final) for finding in _explain(provider, causes)]
    if not any(finding.rule != "no-solution" for finding in findings):
        telling = (causes for causes in earlier if _involves_rocm(provider, causes))
        findings += next(filter(None, (_explain(provider, causes) for causes in telling)), [])
    if not findings:
        names = [need.name for need in provider.request.requirements]
        findings = [
            finding_for(provider.matrix, "no-solution", f"{join_words(names)} do not fit together", packages=names)
        ]
    unique = {finding.message: replace(finding, severity=Severity.ERROR) for finding in findings}
    return sorted(unique.values(), key=lambda finding: finding.rule == "no-solution")[:_MOST_FINDINGS]


def _by_key(causes: Sequence[Cause]) -> list[list[Cause]]:
    groups: dict[str, list[Cause]] = {}
    for cause in causes:
        groups.setdefault(cause.requirement.key.partition("[")[0], []).append(cause)
    return list(groups.values())


def _involves_rocm(provider: Provider, causes: Sequence[Cause]) -> bool:
    want = causes[0].requirement
    return want.key.startswith("<") or (want.need is not None and provider.matrix.role(want.need.name) is not None)


def _explain(provider: Provider, causes: Sequence[Cause]) -> list[Finding]:
    want = causes[0].requirement
    if want.obstacle:
        return [want.obstacle]
    if want.key.startswith("<rule "):
        return _explain_rule(provider, causes)
    if want.key.startswith("<"):
        family = want.key[1:].partition(" ")[0]
        members = [package.dist for cause in causes if (package := package_of(cause.parent))]
        needs = [Requirement.parse(f"{dist.name}=={dist.version}") for dist in members]
        return _explain_family(provider, provider.finder.options(family), needs, "")
    written = [cause for cause in causes if cause.requirement.need and not isinstance(cause.parent, SetChoice)]
    needs = [cause.requirement.need for cause in written if cause.requirement.need]
    if not needs:
        return []
    name = needs[0].name
    needs += provider.finder.constraints(name)
    askers = _askers(provider, written, name)
    findings = []
    if governed := provider.finder.family(name):
        through = askers if any(cause.parent for cause in written) else ""
        findings = _explain_family(provider, provider.finder.options(governed), needs, through)
    elif provider.matrix.role(name) is Role.TRITON and name not in provider.request.locked:
        known = provider.finder.known_tritons(needs)
        findings = provider.finder.objections(known[0], needs) if known else []
    parties = [name, *(package.dist.name for cause in written if (package := package_of(cause.parent)))]
    if findings:
        return [replace(finding, packages=tuple(dict.fromkeys((*finding.packages, *parties)))) for finding in findings]
    reason, fix = _availability(provider, causes, needs)
    location = next((need.location for need in needs if need.location), None)
    return [
        finding_for(provider.matrix, "no-solution", f"{askers}, {reason}", packages=parties, fix=fix, location=location)
    ]


def _askers(provider: Provider, causes: Sequence[Cause], name: str) -> str:
    said: dict[str, str] = {}
    for want, parent in causes:
        package = package_of(parent)
        if package is None:
            bystander = name in provider.steering.bystanders
            said[str(want.need)] = f"{name} is installed" if bystander else f"you asked for {want.need}"
        elif package.dist.name != name:
            installed = "the installed " if package.present and package.dist.name in provider.request.installed else ""
            said.setdefault(package.dist.name, f"{installed}{package.dist} requires {want.need}")
    limits = [f"{need.location or 'a constraint'} limits it to {need}" for need in provider.finder.constraints(name)]
    return join_words([*list(said.values())[:_MOST_ASKERS], *limits])


def _explain_rule(provider: Provider, causes: Sequence[Cause]) -> list[Finding]:
    request = provider.request
    parents = [cause.parent for cause in causes]
    dists = [package.dist for parent in parents if (package := package_of(parent))]
    dists += [m for parent in parents if isinstance(parent, SetChoice) for m in parent.option.members.values()]
    by_name = {dist.name: dist for dist in reversed(dists)}
    findings = check(provider.matrix, request.target, list(by_name.values()), request.waivers, closed=False)
    rule_id = causes[0].requirement.key.removeprefix("<rule ")[:-1]
    if rule_id in provider.matrix.rules:
        return [finding for finding in findings if finding.rule == rule_id]
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def _explain_family(provider: Provider, options: Options, needs: Sequence[Requirement], through: str) -> list[Finding]:
    """The objections to the best set that would have met the needs; none if a usable one does."""
    matrix, target = provider.matrix, provider.request.target
    fitting = [
        option
        for option in options.matching
        if all(any(m.name == need.name and satisfies(m, need) for m in option.members.values()) for need in needs)
    ]
    if any(not options.objections(option) for option in fitting):
        return []
    if target.rocm and target.rocm.series not in matrix.series:
        message = f"the matrix of {matrix.date} has no row for ROCm {target.rocm}, so it cannot choose a build"
        return [finding_for(matrix, "rocm-unknown", message, packages=[options.family])]
    lead = f"{through}; " if through else ""
    if not fitting:
        if options.matching and needs:
            return []
        asked = [
            need
            for need in (*provider.request.requirements, *provider.request.constraints)
            if matrix.family(need.name) == options.family
        ]
        message = f"{lead}the matrix knows no ROCm set with {join_words(dict.fromkeys(map(str, [*needs, *asked])))}"
        return [finding_for(matrix, "no-solution", message, packages=[need.name for need in (*needs, *asked)])]
    listed = [option for option in fitting if not option.adapted]
    nearest = min(listed, key=lambda option: len({f.rule for f in options.objections(option)}), default=fitting[0])
    objections = options.objections(nearest)
    return [
        replace(finding, message=(lead if finding is objections[0] else "") + finding.message) for finding in objections
    ]


def _availability(provider: Provider, causes: Sequence[Cause], needs: Sequence[Requirement]) -> tuple[str, str]:
    """Why no version meets the needs, and what to do if there is something better than loosening them."""
    finder, name, target = provider.finder, needs[0].name, provider.request.target
    role = provider.matrix.role(name)
    if locked := provider.request.locked.get(name):
        return (
            f"but the lock has {locked}",
            "add that package to the lock's requirements and lock again, or use a new venv",
        )
    if family := finder.family(name):
        usable = dict.fromkeys(str(option.lead.version) for option in finder.options(family).usable())
        return (
            f"but on {target} the ROCm sets that fit the rest are {family} {join_words(list(usable)[:5]) or 'none'}",
            "",
        )
    if any(need.url for need in needs) or role is Role.TRITON:
        return "and no one build is all of that", ""
    origin = next((cause.requirement.origin for cause in causes if cause.requirement.origin), None)
    if role is Role.SDK and not (origin := origin or finder.sdk_origin()):
        return (
            f"but the matrix knows no pip SDK for {target}",
            "use a ROCm that has one; for the previews, pass --gfx too",
        )
    listing = finder.catalog.listing(name, target, origin)
    if not listing.files and not listing.passed_over:
        return (
            f"but {origin.address if origin else 'the index'} has no {name} for Linux on x86-64",
            "check its spelling",
        )
    files = [file for file in listing.files if all(need.allows(file.version) for need in needs)]
    if files and not any(file.is_wheel for file in files) and not finder.may_build(name):
        return f"but {name} {files[0].version} has only an sdist for {target}", f"pass --allow-sdist {name} to build it"
    if files and all(file.yanked is not None for file in files):
        return f"but {name} {files[0].version} is yanked", f"pin {name}=={files[0].version} to take it anyway"
    if files and (hashes := finder.hashes(name)) is not None and not any(file.sha256 in hashes for file in files):
        return f"but no file of {name} {files[0].version} for {target} has one of the hashes given", "lock again"
    if files:
        return f"and no such release of {name} fits the rest", ""
    skipped = [(parsed[1], why) for file, why in listing.passed_over.items() if (parsed := parse_filename(file))]
    if skipped := [(version, why) for version, why in skipped if all(need.allows(version) for need in needs)]:
        version, why = max(skipped, key=lambda entry: (entry[0], "wheel" not in entry[1]))
        return f"but {name} {version} {why}", ""
    versions = list(dict.fromkeys(str(file.version) for file in listing.files))
    return f"but no release matches; the newest for this target are {join_words(versions[:4]) or 'none'}", ""
