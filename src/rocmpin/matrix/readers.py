"""Readers for the values of a row. Each turns what TOML gave into a typed value, or raises `ValueError`."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from packaging.version import Version

from rocmpin.model import Requirement, normalize
from rocmpin.releases import Release, Span

T = TypeVar("T")
Reader = Callable[[Any], Any]


def _of_type(kind: type[T], called: str) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        # Not isinstance: true is an int, and a moment is a date.
        if type(value) is not kind:
            raise ValueError(f"must be {called}, not {value!r}")
        return value

    return read


text = _of_type(str, "a quoted string")
flag = _of_type(bool, "true or false")
number = _of_type(int, "a whole number")
date = _of_type(datetime.date, "a date such as 2026-12-25, without quotes")
array = _of_type(list, "a list")
table = _of_type(dict, "a table")


def count(value: Any) -> int:
    if number(value) < 0:
        raise ValueError(f"must be 0 or more, not {value}")
    return number(value)


def parsed(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """Parse each distinct text once: the same few ranges and GPUs stand in hundreds of rows."""
    remembered = cache(parse)
    return lambda value: remembered(value if type(value) is str else text(value))


def matching(pattern: str, example: str) -> Callable[[Any], str]:
    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} should look like {example}")
        return value

    return parsed(parse)


def one_of(*choices: T) -> Callable[[Any], T]:
    by_word = {str(choice): choice for choice in choices}

    def read(value: Any) -> T:
        if text(value) not in by_word:
            raise ValueError(f"{value!r} is not one of {', '.join(by_word)}")
        return by_word[value]

    return read


def each(read: Reader) -> Reader:
    return lambda values: tuple(map(read, array(values)))


def one_or_more(read: Reader) -> Reader:
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


def by_package(read: Reader) -> Reader:
    return lambda values: {normalize(name): read(value) for name, value in table(values).items()}


release = parsed(Release.parse)
span = parsed(Span)
requirement = parsed(Requirement.parse)
texts = each(text)
identifier = matching(r"[a-z0-9]+(-[a-z0-9.]+)*", "lower-case-words")
gfx = matching(r"gfx[0-9a-f]{3,4}|gfx[0-9-]+-generic", "gfx90a")
_variable_name = matching(r"[A-Za-z_][A-Za-z0-9_]*", "ROCM_PATH")
_versions = by_package(parsed(Version))


def variables(values: Any) -> dict[str, str]:
    return {_variable_name(name): text(value) for name, value in table(values).items()}


def versions(values: Any) -> Any:
    if not table(values):
        raise ValueError("must name at least one package")
    return _versions(values)


def clauses(value: Any) -> str:
    """A text, or several that are joined, so that a citation can be a row's own and a named one."""
    return "; ".join(map(text, value)) if isinstance(value, list) else text(value)
