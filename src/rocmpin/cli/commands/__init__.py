"""A module for each command, whose `main` makes one call to the API and renders the report.

Only the chosen command's module is imported, so a command loads only what it uses.
"""

from __future__ import annotations

from argparse import Namespace

from rocmpin.model import Report, Severity
from rocmpin.plan.settings import SETTINGS, Settings, Wanted, editable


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
