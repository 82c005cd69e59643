"""Small helpers for text: lists, counts and sizes in a sentence, and ISO 8601 dates."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from functools import lru_cache

_IRREGULAR_PLURALS = {"is": "are", "was": "were", "has": "have", "goes": "go"}
_FRACTION = re.compile(r"\.(\d+)")


class _Several(str):
    """Words joined by `and`, which take a plural verb."""


def join_words(words: Iterable[object], conjunction: str = "and") -> str:
    """Join words as in `a, b and c`, leaving out repeats."""
    texts = list(dict.fromkeys(map(str, words)))
    if len(texts) < 2:
        return "".join(texts)
    joined = f"{', '.join(texts[:-1])} {conjunction} {texts[-1]}"
    return _Several(joined) if conjunction == "and" else joined


def join_first(words: Iterable[object], most: int = 6) -> str:
    """Join the first words of a list that may be long, as in `a, b and 7 more`."""
    texts = list(dict.fromkeys(map(str, words)))
    return join_words(texts if len(texts) <= most else [*texts[: most - 1], f"{len(texts) - most + 1} more"])


def with_verb(subject: str, singular: str) -> str:
    """Add a verb to its subject: `a is`, or `a and b are` if `join_words` made the subject of several."""
    plural = _IRREGULAR_PLURALS.get(singular, singular.removesuffix("s"))
    return f"{subject} {plural if isinstance(subject, _Several) else singular}"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun: `1 file`, `2 files`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def format_size(size: int) -> str:
    """Format a number of bytes in decimal units, as pip does."""
    if size >= 10**9:
        return f"{size / 10**9:.1f} GB"
    if size >= 10**6:
        return f"{size / 10**6:.1f} MB"
    return f"{size / 10**3:.1f} kB"


@lru_cache(maxsize=1024)
def parse_moment(text: str) -> datetime.datetime | None:
    """Parse an ISO 8601 date or time, or return None. A date alone is its midnight, and no zone means UTC."""
    # Python 3.10 reads no "Z", and only fractions of three or six digits.
    text = _FRACTION.sub(_as_microseconds, text.replace("Z", "+00:00"))
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    if moment.tzinfo is None:
        return moment.replace(tzinfo=datetime.timezone.utc)
    return moment


def _as_microseconds(fraction: re.Match[str]) -> str:
    return "." + fraction[1][:6].ljust(6, "0")


def split_words(values: Iterable[str] | None) -> list[str]:
    """Split the values of a repeated flag at spaces and commas."""
    return [word for value in values or () for word in value.replace(",", " ").split()]
