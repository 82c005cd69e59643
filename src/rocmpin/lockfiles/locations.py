"""Find the line of a value, which the TOML and JSON parsers do not keep, and report a damaged file by its location."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.model import Location

_MOST_PACKAGES = 20_000


def lines_of(file: TextFile, pattern: str) -> list[int]:
    """Return the number of each line that starts with the pattern, in one pass however many there are."""
    text = "\n" + file.text
    lines = []
    line = counted_to = 0
    for found in re.finditer(f"\n{pattern}", text):
        line += text.count("\n", counted_to, found.start() + 1)
        counted_to = found.start() + 1
        lines.append(line)
    return lines


class RowLocations:
    """The line of each `[[table]]` row of a TOML file."""

    def __init__(self, file: TextFile, table: str) -> None:
        self._name = file.name
        # The line after the header holds the package's name, and is where a waiver would be written.
        self._lines = [line + 1 for line in lines_of(file, rf"\[\[{table}\]\]")]

    def __getitem__(self, row: int) -> Location:
        """Return a row's location. Rows that are written inline have no header, and so no line."""
        return Location(self._name, self._lines[row] if row < len(self._lines) else None)


def find_line(file: TextFile, pattern: str, after: str = "") -> Location:
    """Return where a pattern first matches, preferably after the line that `after` matches."""
    text = file.text
    section = re.search(after, text, re.MULTILINE)
    compiled = re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    found = compiled.search(text, section.start() if section else 0) or compiled.search(text)
    if found is None:
        return Location(file.name)
    return Location(file.name, text.count("\n", 0, found.start()) + 1)


def key_pattern(key: str) -> str:
    """Return a pattern for the line that sets a TOML key, quoted or not."""
    return rf"""^["']?{re.escape(key)}["']? *="""


# Damaged and oversized files


@contextmanager
def damage_at(place: Location) -> Iterator[None]:
    """Turn the errors that a damaged entry causes into an `InputError` at `place`.

    The readers take a lock's shape on trust, for speed, so this is how damage shows.
    """
    try:
        yield
    except (TypeError, AttributeError) as error:
        # The cause is kept for the debug log, as the fault may be our own.
        raise InputError("is damaged: a value is not of the type that this format has there", *place) from error
    except KeyError as error:
        raise InputError(f"is damaged: {error} is missing", *place) from None
    except (IndexError, ValueError, RecursionError) as error:
        raise InputError(f"is damaged: {first_line(error)[:200]}", *place) from None


def first_line(error: Exception) -> str:
    """Return a parser's complaint, without the excerpt that it draws below."""
    lines = str(error).splitlines()
    return lines[0] if lines else ""


def check_count(file: TextFile, count: int) -> None:
    """Refuse a file that lists more packages than the limit."""
    if count > _MOST_PACKAGES:
        raise InputError(f"lists more than the limit of {_MOST_PACKAGES:,} packages", file.name)
