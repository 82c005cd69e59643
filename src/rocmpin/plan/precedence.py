"""The settings that the caller gave, by flag or by variable, and how they combine with those that a lock records."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from rocmpin.model import normalize
from rocmpin.plan.settings import RECORDED, Recorded, Settings, as_list, from_variables


def is_from_caller(given: Settings, name: str) -> bool:
    """Whether a flag or a variable sets it, which counts for more than anything that a file says."""
    return _from_caller(given, name) is not None


def with_recorded(given: Settings, recorded: Settings) -> Settings:
    """`given`, with a lock's choices wherever no flag or variable speaks. Permissions and overrides add up."""
    values: dict[str, Any] = {}
    for setting in RECORDED:
        earlier, now = getattr(recorded, setting.name), _from_caller(given, setting.name)
        if now is None:
            values[setting.name] = earlier
        elif earlier and setting.extends_recorded:
            restated = set(map(_subject_of, as_list(now)))
            values[setting.name] = [item for item in earlier if _subject_of(item) not in restated] + as_list(now)
    return replace(given, **values)


def as_recorded(given: Settings) -> Settings:
    """What a header's command states. It names the GPUs themselves, so that it needs no saved rocminfo."""
    names = [setting.name for setting in RECORDED if setting.recorded is Recorded.FROM_FLAG_OR_VARIABLE]
    return replace(given, rocminfo=None, **{name: _from_caller(given, name) for name in names})


def _from_caller(given: Settings, name: str) -> Any:
    value = getattr(given, name)
    return from_variables().get(name) if value is None else value


def _subject_of(requirement: str) -> str:
    return normalize(re.split(r"[^\w.:-]", requirement.strip())[0])
