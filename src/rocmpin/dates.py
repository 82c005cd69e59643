"""ISO 8601 dates, as indexes and users write them."""

from __future__ import annotations

import datetime
import re
from functools import lru_cache

_FRACTION = re.compile(r"\.(\d+)")


@lru_cache(maxsize=1024)
def parse_moment(text: str) -> datetime.datetime | None:
    """The moment that the text names, or None. A date alone is its midnight, and no zone means UTC."""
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
