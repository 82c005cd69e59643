"""How an environment gets its files from the store."""

from __future__ import annotations

from enum import Enum

from rocmpin.errors import UsageError


class LinkMode(Enum):
    """Where the file system cannot do what a mode names, the environment gets files of its own."""

    AUTO = "auto"
    """A reflink. Never a hard link, through which one environment could change another."""
    REFLINK = "reflink"
    HARDLINK = "hardlink"
    COPY = "copy"

    @classmethod
    def parse(cls, text: str | None) -> LinkMode:
        try:
            return cls(text or "auto")
        except ValueError:
            raise UsageError(f"{text!r} is not a link mode", hint="choose auto, reflink, hardlink or copy") from None
