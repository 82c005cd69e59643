"""Take away what surrounds a list that was copied from a terminal or a web page."""

from __future__ import annotations

import re

_INVISIBLE = {0xA0: " ", 0x202F: " ", 0x2007: " ", 0x200B: None, 0xFEFF: None, 0x1A: None}
_QUOTES = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TOOL = r"(?:[\w/.-]*(?:pip[\d.]*|python[\d.]*|uv|conda|mamba|poetry)|cat|type)"
_ENVIRONMENTS = r"(?:\([^()\n]{1,80}\) *)*"
# What a shell shows before its prompt sign. The bounds make a long line quick to rule out.
_WHEREABOUTS = (
    r"\[[^\]\n]{1,200}\]",
    r"PS [^>\n]{1,200}",
    r"[A-Z]:\\[^>\n]{0,200}",
    r"[\w.-]{1,64}@[\w.-]{1,64}[: ][^$#%\n]{0,200}",
    r"[~/][^\s$#%]{0,200}",
    r"bash-[\d.]+",
)
_PROMPT = rf"{_ENVIRONMENTS}(?:(?:{'|'.join(_WHEREABOUTS)}) ?[$#%>]|[$%>\u276f]|>>>)(?: *{_TOOL}\b.*| *)"
_COMMAND = r"!?(?:python[\d.]* -m |uv )?(?:pip[\d.]*|conda) (?:list|freeze)\b.*"
_NOTICE = r"(?:\[notice\]|WARNING:|warning:|DEPRECATION:|Note: |You (?:should|are) |Using Python |```).*"
_NOISE = rf"[ \t]*(?:{_PROMPT}|{_COMMAND}|{_NOTICE})$"


def clean_lines(text: str) -> list[str]:
    """The lines, with prompts and notices blanked so that the rest keep their numbers."""
    if not text.isascii() or "\x1a" in text:
        text = text.translate(_INVISIBLE | _QUOTES)
    if "\x1b" in text:
        text = _COLOURS.sub("", text)
    noise = re.compile(_NOISE)
    lines = text.split("\n")
    for row, line in enumerate(lines):
        # Most lines of a big lock are hashes, which are spared the slow pattern.
        if "--hash" not in line[:12] and noise.match(line):
            lines[row] = ""
    return lines
