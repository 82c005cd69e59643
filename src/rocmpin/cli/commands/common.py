"""What the commands share: the API's arguments from the options, the exit status, and the question about sdists."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace

from rocmpin.cli.console import Console
from rocmpin.model import Report, Severity
from rocmpin.plan.settings import SETTINGS, Settings, Wanted, editable
from rocmpin.rules import errors_in
from rocmpin.text import join_words


def settings_from(options: Namespace) -> Settings:
    """Return the settings among the options. One that the command has no option for counts as not given."""
    return Settings(**{name: getattr(options, name, None) for name in SETTINGS})


def wanted_from(options: Namespace) -> Wanted:
    return Wanted(
        requirements=[*options.requirements, *(editable(directory.lstrip()) for directory in options.editable or ())],
        files=options.requirement,
        constraint_files=options.constraint,
        extras=options.extra,
        upgrade=options.upgrade,
        upgrade_packages=options.upgrade_package or (),
    )


def exit_status(report: Report, options: Namespace) -> int:
    """Return 1 for a report with an error, or with `--strict` also a warning or an unknown, and otherwise 0."""
    least_that_fails = Severity.UNKNOWN if options.strict else Severity.ERROR
    return 1 if report.severity >= least_that_fails else 0


# The one question that rocmpin asks: whether sdists may run their code


def run_with_build_prompt(command: Callable[[Settings], Report], settings: Settings, console: Console) -> Report:
    """Run the command. If only sdists are in its way and the user says yes, run it again with `--allow-sdist`."""
    report = command(settings)
    while report.refusal and console.can_ask and (names := _sdists_to_allow(report, settings)):
        from rocmpin.reasons.refusals import merge_sdist_findings

        reasons = [error.message for error in merge_sdist_findings(errors_in(report.findings))]
        if not console.confirm(f"Build {join_words(names)} from source?", reasons):
            break
        settings = replace(settings, allow_sdist=(*(settings.allow_sdist or ()), *names))
        report = command(settings)
    return report


def _sdists_to_allow(report: Report, settings: Settings) -> list[str]:
    """Return the sdists that the refusal is about, or none if it has another cause too."""
    from rocmpin.reasons.refusals import sdist_needed

    needed = [sdist_needed(error) for error in errors_in(report.findings)]
    names = [name for name in needed if name and name not in (settings.allow_sdist or ())]
    return names if len(names) == len(needed) else []
