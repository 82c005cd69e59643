"""From the lines of an error log to the rules that explain it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from rocmpin.matrix import Matrix, Role, Runtime
from rocmpin.model import Finding, Location, Severity, join_words
from rocmpin.rules.scene import finding_for

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_SONAME = r"(lib[\w+-]{1,80}\.so(?:\.\d+){0,3})"
_MISSING_LIBRARY = re.compile(
    rf"{_SONAME}['\"]?(?:: cannot open shared object file| => not found|: No such file)"
    rf"|(?:could not (?:load|open)|failed to load)[\w ]{{0,30}}:? ['\"]?{_SONAME}",
    re.IGNORECASE,
)
_ROCM_NAMES = re.compile(
    r"lib(?:(?:hip|roc)(?:blas|fft|rand|solver|sparse|tensor|rtc|tx|m|prof|decode|jpeg|alution)|amd_|hsa-)"
)
_MOST_LIBRARIES = 50


def explain_log(matrix: Matrix, chunks: Iterable[str], name: str) -> list[Finding]:
    """`chunks` are runs of whole lines, so that a log of any size is read in constant memory."""
    waiting = {p: re.compile(p) for rule in matrix.rules.values() for group in rule.logs for p in group}
    seen: dict[str, tuple[int, str]] = {}
    libraries: dict[str, int] = {}
    line = 1
    for chunk in chunks:
        chunk = _ESCAPES.sub("", chunk) if "\x1b" in chunk else chunk
        for pattern, compiled in list(waiting.items()):
            if found := compiled.search(chunk):
                seen[pattern] = (line + chunk.count("\n", 0, found.start()), found[0])
                del waiting[pattern]
        if ".so" in chunk:
            for found in _MISSING_LIBRARY.finditer(chunk):
                soname = found[1] or found[2]
                if soname not in libraries and len(libraries) < _MOST_LIBRARIES and _is_rocms(matrix, soname):
                    libraries[soname] = line + chunk.count("\n", 0, found.start())
        line += chunk.count("\n")

    findings = []
    for rule in matrix.rules.values():
        if group := next((group for group in rule.logs if all(pattern in seen for pattern in group)), None):
            at, quoted = seen[group[0]]
            finding = describe_rule(matrix, rule.id)
            message = f"{finding.message} (the log says: {quoted[:160]})"
            severity = max(finding.severity, Severity.WARNING)
            findings.append(replace(finding, message=message, severity=severity, location=Location(name, at)))
    findings += [_trace_library(matrix, soname, Location(name, at)) for soname, at in libraries.items()]
    return sorted(findings, key=lambda finding: finding.location or ())


def describe_rule(matrix: Matrix, rule_id: str) -> Finding:
    rule = matrix.rules[rule_id]
    scope = f"{join_words(rule.when, 'or')}{f' needs {rule.needs}' if rule.needs else ''}: " if rule.when else ""
    return finding_for(matrix, rule_id, scope + rule.summary, packages=[condition.name for condition in rule.when])


def _is_rocms(matrix: Matrix, soname: str) -> bool:
    return bool(_relatives(matrix, soname) or _ROCM_NAMES.match(soname))


def _relatives(matrix: Matrix, soname: str) -> list[str]:
    stem = soname.partition(".so")[0]
    return [known for known in matrix.libraries if known.partition(".so")[0] == stem]


def _trace_library(matrix: Matrix, soname: str, location: Location) -> Finding:
    library = matrix.libraries.get(soname)
    rows = [library] if library else [matrix.libraries[known] for known in _relatives(matrix, soname)]
    homes = [f"{row.soname} comes with ROCm {row.present}" for row in rows if row.present]
    nowhere = "No ROCm release is known to have it" if rows else "It is a ROCm library that the matrix has no row for"
    message = f"{soname} was not found. {join_words(homes) or nowhere}"
    if library and library.absent:
        message += f"; ROCm {library.absent} does not have it"
    linkers = [
        build
        for role in (Role.JAXLIB, Role.PLUGIN, Role.PJRT)
        for build in matrix.builds_in(role)
        if soname in build.row.sonames and build.row.runtime is Runtime.HOST
    ]
    names = list(dict.fromkeys(build.name for build in linkers))
    if names:
        message += f". Builds of {join_words(names)} link it"
    fix = (
        "load a ROCm release that has it and start the program with `rocmpin run`, or take wheels "
        "for the ROCm that you have with `rocmpin install`; `rocmpin doctor` tells which applies"
    )
    evidence = [row.evidence for row in rows]
    return finding_for(matrix, "soname-missing", message, packages=names, fix=fix, evidence=evidence, location=location)
