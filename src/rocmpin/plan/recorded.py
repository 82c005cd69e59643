"""The command in a lock's header, read back. Anyone may have written it, so it is parsed and never run."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rocmpin.lockfiles.header import Header
from rocmpin.plan.settings import Settings, Wanted, as_words, editable

_LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-i": "--index-url",
    "-f": "--find-links",
    "-o": "--output",
    "-d": "--dest",
    "-P": "--upgrade-package",
    "--group": "--extra",
}
_VALUES = ("index_url", "exclude_newer")
_LISTS = ("extra_index_url", "find_links", "matrix", "allow_sdist", "override", "skip_source")
_SWITCHES = ("pre", "no_index", "newest_libraries", "no_default_groups")
CHOICES = (*_VALUES, *_LISTS, *_SWITCHES)
"""The settings that choose packages, less the target and the waivers, which have their own lines in a header."""

_TAKE_NO_VALUE = (
    *("--pre", "--no-index", "--emit-mirror-urls", "--offline", "--refresh", "--upgrade", "--check", "--strict"),
    *("--newest-libraries", "--no-default-groups", "--quiet", "--verbose", "-U", "-q", "-v"),
)


class RecordedCommand(NamedTuple):
    verb: str
    wanted: Wanted
    settings: Settings
    """Only `CHOICES` are set."""
    format: str | None
    emit_mirror_urls: bool


def recorded_command(header: Header | None) -> RecordedCommand | None:
    """None if there is none, or it is not one of ours. Options that say where to write or fetch are passed over."""
    try:
        program, verb, *words = shlex.split(header.values.get("command", "") if header else "")
        requirements, options = _split(words)
    except ValueError:
        return None
    if program != "rocmpin" or "\0" in "".join(words):
        return None
    wanted = Wanted(
        requirements=requirements,
        files=options["requirement"],
        constraint_files=options["constraint"],
        extras=options["extra"],
    )
    choices: dict[str, Any] = {name: options[name] or None for name in _LISTS}
    choices |= {name: _last(options[name]) for name in _VALUES}
    choices |= {name: True for name in _SWITCHES if options[name]}
    return RecordedCommand(
        verb, wanted, Settings(**choices), _last(options["format"]), bool(options["emit_mirror_urls"])
    )


def _split(words: Sequence[str]) -> tuple[list[str], defaultdict[str, list[str]]]:
    """The requirements, and each option's values by the name of its setting. Raises `ValueError`."""
    requirements = []
    options: defaultdict[str, list[str]] = defaultdict(list)
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if word.startswith(editable("")) or not word.startswith("-"):
            requirements.append(word)
            continue
        option, equals, value = word.partition("=")
        if not equals and option not in _TAKE_NO_VALUE:
            if not remaining:
                raise ValueError(word)
            value = remaining.pop(0)
        if option in ("-e", "--editable"):
            requirements.append(editable(value))
        else:
            options[_LONG_NAMES.get(option, option).removeprefix("--").replace("-", "_")].append(value)
    return requirements, options


def _last(values: Sequence[str]) -> str | None:
    return values[-1] if values else None


def as_options(settings: Settings) -> str:
    """The choices among the settings, as they would be typed."""
    return shlex.join(as_words(settings, CHOICES))
