"""`rocmpin matrix`. Each action gives a report, and the page that follows its findings."""

from __future__ import annotations

from argparse import Namespace
from typing import NamedTuple

from rocmpin.api import curating
from rocmpin.cli.console import Console
from rocmpin.cli.findings import verdict_text
from rocmpin.cli.layout import markdown_table, table
from rocmpin.cli.options import exit_status, settings_from
from rocmpin.errors import UsageError
from rocmpin.model import Report
from rocmpin.wording import counted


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
    from rocmpin.cli.overview import overview_markdown, overview_text

    if options.names:
        raise _wrong_arguments()
    report = curating.show_matrix(settings_from(options))
    if options.format == "markdown":
        return _Result(report, overview_markdown(report))
    return _Result(report, overview_text(report, verbose=console.verbose))


def _addons(options: Namespace, console: Console) -> _Result:
    from rocmpin.cli.addons import add_ons_markdown, add_ons_text

    report = curating.show_add_ons(options.names, settings_from(options))
    return _Result(report, add_ons_markdown(report) if options.format == "markdown" else add_ons_text(report))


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
