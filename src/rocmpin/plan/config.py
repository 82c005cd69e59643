"""The settings of one run, completed and parsed, with the matrix that they name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import UsageError
from rocmpin.lockfiles.header import Header
from rocmpin.matrix import load_matrix
from rocmpin.matrix.values import parse_glibc, parse_python, parse_rocm
from rocmpin.model import Waivers, normalize
from rocmpin.plan.settings import Settings
from rocmpin.releases import Release
from rocmpin.wording import join_words

_MOST_CHOICES_LISTED = 19


class PythonVersion(NamedTuple):
    release: Release
    free_threaded: bool


class Config:
    """Each value is parsed when it is first used, so that one which a command does not need cannot fail it."""

    def __init__(self, given: Settings | None, *, header: Header | None = None, near: Path | None = None) -> None:
        """`header` is that of a lock among the inputs, and `near` the folder to look for a pyproject.toml from."""
        self.given = given or Settings()
        """What the caller itself said, and so what a command that repeats this one must say."""
        self.settings = self.given.completed(header, near)
        self.matrix = load_matrix(self.settings.matrix or ())
        self.waivers = self._parse_waivers(header)

    def _parse_waivers(self, header: Header | None) -> Waivers:
        # A lock may name a rule of the overlay that it was made with, which need not be here.
        recorded = header.values.get("allow", ()) if header else ()
        can_run_on_cpu = [family.name for family in self.matrix.families.values() if family.has_plugins]
        return Waivers(
            allow=names_among(self.settings.allow, [*self.matrix.rules, *recorded], "rule"),
            without=frozenset(map(normalize, _words(self.settings.without))),
            cpu=names_among(self.settings.cpu, can_run_on_cpu, "choice for --cpu"),
        )

    @cached_property
    def stated_python(self) -> PythonVersion | None:
        return PythonVersion(*parse_python(self.settings.python_version)) if self.settings.python_version else None

    @cached_property
    def stated_rocm(self) -> Release | None:
        return parse_rocm(self.matrix, self.settings.rocm) if self.settings.rocm else None

    @cached_property
    def stated_glibc(self) -> Release | None:
        return parse_glibc(self.settings.glibc) if self.settings.glibc else None

    @cached_property
    def skipped_sources(self) -> frozenset[str]:
        return names_among(self.settings.skip_source, self.matrix.sources, "source")


def names_among(values: Sequence[str] | None, known: Iterable[str], kind: str) -> frozenset[str]:
    """The names in the values, each of which must be a known one."""
    names, choices = frozenset(_words(values)), list(known)
    if unknown := names.difference(choices):
        raise UsageError(f"{min(unknown)!r} is not a {kind}", hint=suggestion(min(unknown), choices))
    return names


def suggestion(name: str, choices: Sequence[str], most_listed: int = _MOST_CHOICES_LISTED) -> str:
    import difflib

    close: Sequence[str] = difflib.get_close_matches(name, choices, 3)
    if not close and len(choices) <= most_listed:
        close = choices
    return f"did you mean {join_words(close, 'or')}?" if close else ""


def _words(values: Sequence[str] | None) -> list[str]:
    return [word for value in values or () for word in value.replace(",", " ").split()]
