"""A module for each command, whose `main` makes one call to the API and renders the report.

Only the chosen command's module is imported, so a command loads only what it uses.
"""

from __future__ import annotations

from argparse import Namespace

from rocmpin.model import Report, Severity
from rocmpin.plan.settings import SETTINGS, Settings, Wanted, editable

# What the parsed options mean: the API's arguments, and the exit status.


def settings_from(options: Namespace) -> Settings:
    """Each setting has its option's name. One that the command has no option for counts as not given."""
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
    least_that_fails = Severity.UNKNOWN if options.strict else Severity.ERROR
    return 1 if report.severity >= least_that_fails else 0
