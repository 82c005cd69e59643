"""As much of a script as bears on what it installs. Every kind of file is read into these."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmpin.scripts.runs import BlindSpot
from rocmpin.scripts.words import Excerpt
from rocmpin.target import Platform

BOTH_QUOTES = "'\""
"""Marks code that is quoted in more than one way, or for a program that we do not know. It is never edited."""


class Assignment(NamedTuple):
    name: str
    words: Sequence[Excerpt]
    """As they are written. Only an array has other than one."""
    is_array: bool = False
    appends: bool = False
    exports: bool = True
    """A program sees it, as it does every variable of a Dockerfile or a workflow."""


class Command(NamedTuple):
    words: Sequence[Excerpt]
    """As they are written, with their quotes and variables."""
    assignments: Sequence[Assignment] = ()
    """Those before it, which hold for it alone."""


class Arm(NamedTuple):
    body: Sequence[Statement]
    platform: Platform | None = None
    """The one that its condition asks for."""
    tests_release: bool = False
    """Its condition picks among ROCm releases, so it need not be for the one that the file states."""


class Branches(NamedTuple):
    """Exactly one of the arms runs."""

    arms: Sequence[Arm]


class Function(NamedTuple):
    name: str
    body: Sequence[Statement]


class Subshell(NamedTuple):
    """What it installs stays. Its variables and its working directory do not."""

    body: Sequence[Statement]
    quotes: str = ""
    """Those that its code stands in, as after `bash -c`, and that a new word in it therefore cannot have."""


class Aside(NamedTuple):
    """It is run some other time, and so nothing after it builds on it."""

    body: Sequence[Statement]


class Labelled(NamedTuple):
    """Statements under a heading or a comment, which may name a platform."""

    platform: Platform | None
    body: Sequence[Statement]


class Copy(NamedTuple):
    """Files of the repository go into an image."""

    sources: Sequence[Excerpt]
    destination: Excerpt


class Overwrite(NamedTuple):
    """A file is written or edited, so that what the repository has under its name no longer counts."""

    path: Excerpt


class UnseenInstall(NamedTuple):
    """Packages may arrive in a way that cannot be followed, as when an image copies from another."""

    gap: BlindSpot = BlindSpot.UNSEEN


Block = Function | Subshell | Aside | Labelled
Statement = Assignment | Command | Branches | Block | Copy | Overwrite | UnseenInstall


class Program(NamedTuple):
    """What runs on one machine: a script, a stage of a Dockerfile, a CI job."""

    body: Sequence[Statement]
    image: str | None = None
    python: str | None = None
    platform: Platform | None = None
    """The one that it is said to be for, as by a job's name."""
    is_linux: bool = True


def flattened(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Each statement, and all those inside it."""
    for statement in statements:
        yield statement
        if isinstance(statement, Block):
            yield from flattened(statement.body)
        elif isinstance(statement, Branches):
            for arm in statement.arms:
                yield from flattened(arm.body)


def literal(value: Excerpt) -> Excerpt:
    """The word that stands for exactly this text."""
    quote = Excerpt.made_up('"' if "'" in value.text else "'")
    return Excerpt.joined([quote, value, quote])


def change_directory(word: Excerpt) -> Command:
    return Command([Excerpt.made_up("cd"), word])
