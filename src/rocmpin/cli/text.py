"""Reports, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rocmpin import __version__
from rocmpin.model import Finding, Report, Severity
from rocmpin.wording import format_size, join_words

if TYPE_CHECKING:
    from rocmpin.curate.overview import OverviewReport


def _one_line(text: str) -> str:
    return text.replace("\n", " ")


def finding_text(finding: Finding, *, evidence: bool = True) -> str:
    place = f"{finding.location}: " if finding.location else ""
    lines = [f"{place}{finding.severity}: {_one_line(finding.message)} [{finding.rule}]"]
    lines += [f"  {cited}" for cited in finding.evidence if evidence]
    return "\n".join([*lines, f"  fix: {finding.fix}"])


def findings_text(findings: Iterable[Finding], *, verbose: bool = False) -> str:
    """A note's evidence is for those who ask."""
    return "\n".join(finding_text(f, evidence=verbose or f.severity > Severity.NOTE) for f in findings)


def refusal_text(report: Report) -> str:
    errors = [finding for finding in report.findings if finding.severity is Severity.ERROR]
    lines = [f"error: {report.refusal} [{', '.join(dict.fromkeys(finding.rule for finding in errors))}]"]
    for finding in errors:
        lines += [f"  {_one_line(finding.message)}", *(f"    {cited}" for cited in finding.evidence)]
    # The rule's advice is general; commands that were proved are better, unless it names an option.
    fixes = dict.fromkeys(
        f.fix for f in errors if not report.alternatives or "--matrix" in f.fix or "--allow-sdist" in f.fix
    )
    lines += [f"hint: {fix}" for fix in fixes]
    if report.alternatives:
        lines += ["these work:" if report.alternatives[1:] else "this works:", *(f"  {c}" for c in report.alternatives)]
    return "\n".join(lines)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def plan_text(report: Report) -> str:
    details = report.details
    added = {row["name"] for row in details["add"]}
    old = {row["name"]: row["version"] for row in details["remove"]}
    rows = [["-", name, version, "", ""] for name, version in old.items() if name not in added]
    for row in details["add"]:
        was = old.get(row["name"])
        note = "" if was is None else "(replaces another build)" if was == row["version"] else f"(replaces {was})"
        rows.append(["+", row["name"], row["version"], format_size(row["size"]).rjust(8) if row["size"] else "", note])
    heading = f"Plan for {report.target}, in {details['environment']}:"
    return f"{heading}\n{table(rows, '  ')}" if rows else f"{heading} nothing to change"


def tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(count(counts[severity], str(severity)) for severity in sorted(counts, reverse=True))


def audit_text(report: Report, *, verbose: bool) -> str:
    shown = [finding for finding in report.findings if verbose or finding.severity > Severity.NOTE]
    lines = [findings_text(shown, verbose=verbose)] if shown else []
    for file in report.details["files"]:
        extras = f", with {join_words(file['extras'])}" if file["extras"] else ""
        lines.append(
            f"{file['file']}: {count(file['packages'], 'package')} ({file['format']}{extras}) for {file['target']}"
        )
        if file["suits"] is not None:
            lines.append(f"  suits ROCm {file['suits_summary']}" if file["suits"] else "  suits no ROCm release")
        if file.get("remake"):
            lines.append(f"  not rewritten: make the changes above in what it is made from, then run: {file['remake']}")
        elif "fixed" in file and (file["fixed"] or not report.text):
            lines.append("  rewritten" if file["fixed"] else "  not rewritten: no change of pins makes it pass")
    hidden = " (-v shows notes)" if len(shown) < len(report.findings) else ""
    return "\n".join([*lines, f"{report.verdict}: {tally(report.findings)}{hidden}" if report.findings else "ok"])


def doctor_text(report: Report, *, verbose: bool) -> str:
    details, host = report.details, report.details["host"]
    rows = [["rocmpin", f"{__version__}, matrix of {details['matrix']}"]]
    rows += [["system", f"Linux {host['kernel']}{' (WSL)' * host['wsl']}, glibc {host['glibc'] or 'unknown'}"]]
    rows += [["runtime", install["summary"]] for install in host["rocm"]] or [["runtime", "no ROCm found"]]
    rows += [["GPU", f"{gpu['gfx']} (from {gpu['source']})"] for gpu in host["gpus"]] or [["GPU", "none found"]]
    rows += [["variable", f"{name}={value}"] for name, value in host["variables"].items()]
    rows += [
        [
            "environment",
            f"{details['environment']}, Python {report.target.python}"
            if details["environment"] and report.target
            else "none found; name one with --venv",
        ]
    ]
    rows += [["package", str(dist)] for dist in report.packages]
    for family, facts in details["probes"].items():
        triton = {True: "loads", False: "does not load", None: "was not reached"}[facts.get("triton")]
        rows.append(
            ["probe", f"{family}: devices {join_words(facts.get('devices') or ['none'])}; the Triton module {triton}"]
        )
    summary = f"{report.verdict}: {tally(report.findings)}" if report.findings else "ok"
    return "\n\n".join(filter(None, [table(rows), findings_text(report.findings, verbose=verbose), summary]))


def wheel_text(facts: Mapping[str, Any], *, verbose: bool) -> str:
    objects = facts["objects"]
    uses_rocm = facts["needs"] or facts["bundles"]
    rows = [
        [
            "fits",
            (f"ROCm {facts['fits_summary']}" if facts["fits"] else "no ROCm release")
            if uses_rocm
            else "any: it links no ROCm library",
        ],
        ["HIP", str(facts["hip"] or "")],
        ["needs", " ".join(facts["needs"])],
        ["bundles", " ".join(facts["bundles"])],
        ["gfx", " ".join(facts["gfx"]) + " (some GPU code could not be read)" * facts["gfx_unread"]],
        ["compiler", f"ROCm {facts['compiler_rocm']}" if facts["compiler_rocm"] else ""],
        ["glibc", facts["glibc"] or ""],
        ["run paths", " ".join(_few(dict.fromkeys(path for one in objects for path in one["runpath"]), verbose))],
        *(
            ["unlinked", f"{one['path']}: {' '.join(_few(one['unlinked_symbols'], verbose))}"]
            for one in objects
            if one["unlinked_symbols"]
        ),
        *(["object", f"{one['path']}: {' '.join(one['needed'])}"] for one in objects if verbose),
    ]
    return f"{facts['file']} ({count(len(objects), 'shared object')})\n{table([row for row in rows if row[1]], '  ')}"


def _few(items: Iterable[str], verbose: bool) -> list[str]:
    items = list(items)
    return items if verbose or len(items) <= 3 else [*(item[:60] for item in items[:2]), f"and {len(items) - 2} more"]


def matrix_text(report: OverviewReport, *, markdown: bool) -> str:
    parts = []
    for family, rows, legend in report.grids():
        if markdown:
            parts.append(f"## {family}\n\n{markdown_table(rows)}\n\n{_in_markdown(legend)}")
        else:
            parts.append(f"{family}: what `rocmpin install {family}` takes\n{table(rows, '  ')}\n  {legend}")
        if report.target and report.target.rocm and not markdown:
            parts += _sets_text([cell for cell in report.details["cells"] if cell["family"] == family])
    return "\n\n".join(parts)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = ([_in_markdown(_one_line(cell)) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))


def _in_markdown(text: str) -> str:
    return "".join(f"\\{char}" if char in "\\*~|<_`[" else char for char in text)


def _sets_text(cells: Sequence[Mapping[str, Any]]) -> list[str]:
    """Every set that suits one ROCm, the preferred ones first."""
    pythons: dict[tuple[str, ...], set[str]] = {}
    for rank in range(max(len(cell["sets"]) for cell in cells)):
        for cell in cells:
            for one in cell["sets"][rank : rank + 1]:
                members = [
                    f"{name} {version}"
                    for name, version in one["members"].items()
                    if not name.endswith(("pjrt", "vision", "audio"))
                ]
                key = (", ".join(members), one["source"] or "", one["evidence"] or "", " ".join(one["warnings"]))
                pythons.setdefault(key, set()).add(cell["python"])
    rows = [
        [key[0], " ".join(sorted(versions, key=lambda v: (len(v), v))), *key[1:]] for key, versions in pythons.items()
    ]
    return [table([["set", "Python", "source", "evidence", "warnings"], *rows], "  ")] if rows else []
