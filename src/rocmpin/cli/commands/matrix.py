"""`rocmpin matrix`. Each action gives a report, and the page that follows its findings."""

from __future__ import annotations

import textwrap
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from rocmpin.api import curating
from rocmpin.cli.commands.common import exit_status, settings_from
from rocmpin.cli.console import Console
from rocmpin.cli.render import Row, escape_markdown, markdown_table, paragraphs, table, verdict_text
from rocmpin.curate.addons import AddOn, AddOnsReport
from rocmpin.curate.overview import Cell, OverviewReport, SetSummary
from rocmpin.errors import UsageError
from rocmpin.matrix import Rule
from rocmpin.model import Report
from rocmpin.target import Release, Target, describe_runs
from rocmpin.text import counted, join_words

_WIDTH = 118


class _Result(NamedTuple):
    report: Report
    page: str


def main(options: Namespace, console: Console) -> int:
    report, page = _ACTIONS[options.action](options, console)
    if options.format == "json":
        console.json(report.to_json())
    else:
        for finding in report.findings:
            console.show_line(f"{finding.location or finding.severity}: {finding.message}")
        console.show(page)
    return exit_status(report, options)


def _show(options: Namespace, console: Console) -> _Result:
    if options.names:
        raise _wrong_arguments()
    report = curating.show_matrix(settings_from(options))
    if options.format == "markdown":
        return _Result(report, _overview_markdown(report))
    return _Result(report, _overview_text(report, verbose=console.verbose))


def _addons(options: Namespace, console: Console) -> _Result:
    report = curating.show_add_ons(options.names, settings_from(options))
    return _Result(report, _add_ons_markdown(report) if options.format == "markdown" else _add_ons_text(report))


def _rules(options: Namespace, console: Console) -> _Result:
    report = curating.list_rules(settings_from(options))
    rows = [["rule", "severity", "meaning", "evidence"]]
    rows += [[rule.id, str(rule.severity), rule.summary, rule.evidence] for rule in report.rules]
    if options.format == "markdown":
        return _Result(report, markdown_table(rows))
    # The meanings are long, so a terminal has no room for a column after them.
    return _Result(report, table([row[:-1] for row in rows]))


def _check(options: Namespace, console: Console) -> _Result:
    configured = settings_from(options).completed().matrix or ()
    report = curating.check_matrix([*configured, *options.names])
    if report.findings:
        return _Result(report, "")
    counts = ", ".join(f"{number} {kind}" for kind, number in report.row_counts.items())
    return _Result(report, f"ok: the matrix of {report.matrix_date} has {counts}")


def _verify(options: Namespace, console: Console) -> _Result:
    report = curating.verify_matrix(
        settings_from(options), options.source or (), options.names, measure=options.measure, progress=console
    )
    return _Result(report, f"compared {counted(report.compared, 'build')}: {verdict_text(report)}")


def _draft(options: Namespace, console: Console) -> _Result:
    if not options.names:
        raise _wrong_arguments()
    source = options.source[-1] if options.source else None  # only `verify` takes several
    report = curating.draft_matrix_rows(
        options.names, settings_from(options), source, options.channel, options.url, console
    )
    return _Result(report, report.text.rstrip())


def _wrong_arguments() -> UsageError:
    message = "`matrix draft` takes wheels or requirements, and `matrix show` only options"
    return UsageError(message, hint="see `rocmpin matrix --help`")


_ACTIONS = {"show": _show, "addons": _addons, "rules": _rules, "check": _check, "verify": _verify, "draft": _draft}


# The pages of `matrix show`


class _ShownSet(NamedTuple):
    """A set as it is shown. The sets of several Pythons that look the same share a row."""

    members: str
    source: str
    evidence: str
    warnings: str

    @classmethod
    def of(cls, summary: SetSummary) -> _ShownSet:
        members = ", ".join(map(str, summary.key_members))
        return cls(members, summary.source or "", summary.evidence or "", " ".join(summary.warnings))


def _overview_markdown(report: OverviewReport) -> str:
    parts = []
    for grid in report.grids():
        parts += [f"## {grid.family}", markdown_table(grid.rows), escape_markdown(grid.legend)]
    return paragraphs(parts)


def _overview_text(report: OverviewReport, *, verbose: bool) -> str:
    """Show a grid for each framework or, for one ROCm, what `install` would take."""
    if report.target and report.target.rocm:
        return _one_rocm_text(report.target, report.cells, verbose=verbose)
    parts = []
    for grid in report.grids():
        heading = f"{grid.family}: what `rocmpin install {grid.family}` takes"
        parts.append(f"{heading}\n{table(grid.rows, '  ')}\n  {grid.legend}")
    return paragraphs(parts)


def _one_rocm_text(target: Target, cells: Sequence[Cell], *, verbose: bool) -> str:
    """Show the choice for each framework, and then the other versions that can be pinned."""
    machine = ", ".join([f"ROCm {target.rocm}", *target.gfx])
    if not any(cell.sets for cell in cells):
        return f"No build is known for {machine}."
    families = {name: list(own) for name, own in groupby(cells, key=lambda cell: cell.family.name)}
    choices = [row for name, own in families.items() for row in _choice_rows(name, own)]
    parts = [f"On {machine}, `rocmpin install` takes:\n{table(choices, '  ')}"]
    if verbose:
        parts += [_sets_text(name, own) for name, own in families.items()]
    else:
        parts.append(_other_versions_text(families))
    return paragraphs(parts)


def _other_versions_text(families: Mapping[str, Sequence[Cell]]) -> str:
    rows = []
    for name, cells in families.items():
        if versions := _other_versions(cells):
            rows.append([name, versions])
    if not rows:
        return ""
    return f"You can also pin these versions (-v lists each build and its Pythons):\n{table(rows, '  ')}"


def _choice_rows(family: str, cells: Sequence[Cell]) -> Iterator[Row]:
    """Yield a row for each run of Pythons that get the same packages. Those that get none are left out."""
    pythons = [cell.python for cell in cells]
    chosen: dict[_ShownSet, list[Release]] = {}
    for cell in cells:
        if cell.sets:
            chosen.setdefault(_ShownSet.of(cell.sets[0]), []).append(cell.python)
    if not chosen:
        yield [family, "", "no build is known"]
    for number, (row, own) in enumerate(reversed(chosen.items())):  # the newest Pythons first
        warnings = f" (warnings: {row.warnings})" if row.warnings else ""
        yield ["" if number else family, f"Python {describe_runs(own, pythons)}", row.members + warnings]


def _other_versions(cells: Sequence[Cell]) -> str:
    chosen = {cell.sets[0].version for cell in cells if cell.sets}
    others = {summary.version for cell in cells for summary in cell.sets} - chosen
    return join_words(sorted(others, reverse=True))


def _sets_text(family: str, cells: Sequence[Cell]) -> str:
    """List every set of one family that suits one ROCm."""
    pythons: dict[_ShownSet, set[Release]] = {}
    for python, summary in _preferred_first(cells):
        pythons.setdefault(_ShownSet.of(summary), set()).add(python)
    if not pythons:
        return ""
    rows = [["packages", "Python", "source", "evidence", "warnings"]]
    for row, releases in pythons.items():
        rows.append([row.members, " ".join(map(str, sorted(releases))), row.source, row.evidence, row.warnings])
    return f"Every build of {family}, the best first:\n{table(rows, '  ')}"


def _preferred_first(cells: Sequence[Cell]) -> Iterator[tuple[Release, SetSummary]]:
    """Yield the best set for each Python, then the second best for each, and so on."""
    for rank in range(max(len(cell.sets) for cell in cells)):
        for cell in cells:
            if rank < len(cell.sets):
                yield cell.python, cell.sets[rank]


# The pages of `matrix addons`


def _add_ons_markdown(report: AddOnsReport) -> str:
    parts = [" · ".join(f"[{add_on.title}](#{_anchor(add_on.title)})" for add_on in report.add_ons)]
    for add_on in report.add_ons:
        parts += [f"## {add_on.title}", textwrap.fill(_prose(add_on.role.advice), _WIDTH, break_on_hyphens=False)]
        if add_on.choices:
            parts.append(markdown_table(_add_on_rows(add_on)))
        if add_on.faults:
            parts.append(markdown_table([["rule", "severity", "what goes wrong"], *map(_fault_row, add_on.faults)]))
    return paragraphs(parts)


def _add_ons_text(report: AddOnsReport) -> str:
    parts = []
    for add_on in report.add_ons:
        advice = textwrap.fill(f"{add_on.title}: {add_on.role.advice}", _WIDTH, break_on_hyphens=False)
        parts.append(f"{advice}\n{table(_add_on_rows(add_on), '  ')}" if add_on.choices else advice)
    return paragraphs(parts)


def _add_on_rows(add_on: AddOn) -> list[Row]:
    rows = [["ROCm", "release", "Python", "source", "evidence", "holds the framework to"]]
    rows += [[rocm, *choice] for choice, rocm in add_on.choices.items()]
    holds_back = any(choice.framework for choice in add_on.choices)
    return [row if holds_back else row[:-1] for row in rows]


def _fault_row(rule: Rule) -> Row:
    scope = [
        join_words(rule.when, "or"),
        f"beside {join_words(rule.beside, 'or')}" if rule.beside else "",
        f"for ROCm {rule.beside_built_for}" if rule.beside_built_for else "",
        f"on ROCm {rule.rocm}" if rule.rocm else "",
        f"on {join_words(rule.gfx, 'or')}" if rule.gfx else "",
        f"needs {rule.needs}" if rule.needs else "",
    ]
    subject = " ".join(filter(None, scope))
    return [rule.id, str(rule.severity), f"{subject}: {rule.summary}" if subject else rule.summary]


def _prose(text: str) -> str:
    """Escape text for Markdown, except what the matrix puts in backticks, which stays code."""
    pieces = text.split("`")
    return "`".join(piece if number % 2 else escape_markdown(piece) for number, piece in enumerate(pieces))


def _anchor(title: str) -> str:
    return title.lower().replace(" ", "-")
