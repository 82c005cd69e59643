"""`${NAME}` in an address. It usually stands for a token, so only a request ever sees its value."""

from __future__ import annotations

import os
import re

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_USER_NAME = re.compile(r"(?<=://)[^/:@]*:(?=[^/]+@)")
_SHORTEST_TOKEN = 8


def expand(text: str) -> str:
    """Fill in the variables from the environment. As with pip, one that is unset or empty stays as it is."""
    if "${" not in text:
        return text
    return VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], text)


def expand_address(address: str) -> str:
    """As `expand`. A project's name may have been added to a variable whose value ends with a slash already."""
    first = VARIABLE.match(address)
    if first and expand(first[0]).endswith("/"):
        address = first[0] + address[first.end() :].removeprefix("/")
    return expand(address)


def unset_variables(text: str) -> list[str]:
    return [name for name in dict.fromkeys(VARIABLE.findall(text)) if not os.environ.get(name)]


def as_literal(address: str) -> str:
    """The same address to a server, with nothing in it that rocmpin, pip or uv would expand."""
    return address.replace("${", "$%7B")


def conceal(text: str, address: str) -> str:
    """Put the address's variables back wherever the text has their values."""
    names = {os.environ[name]: name for name in _secret_names(address) if os.environ.get(name)}
    if not names:
        return text
    values = sorted(names, key=len, reverse=True)
    # One pass, so that a value is not found inside a variable that was just put back.
    pattern = "|".join([*(f"({_pattern_of(value)})" for value in values), r"\$\{\w+\}"])

    def variable_for(found: re.Match[str]) -> str:
        return f"${{{names[values[found.lastindex - 1]]}}}" if found.lastindex else found[0]

    return re.sub(pattern, variable_for, text)


def _secret_names(address: str) -> list[str]:
    """The name beside a password is no secret, and may well be a folder's name too."""
    return VARIABLE.findall(_USER_NAME.sub("", address))


def _pattern_of(value: str) -> str:
    """A server may percent-encode a value. A short one turns up by chance, so it counts only as a whole part."""
    pattern = "".join(map(_pattern_of_character, value))
    return pattern if len(value) >= _SHORTEST_TOKEN else rf"(?<=[/=]){pattern}(?=[/&?]|$)"


def _pattern_of_character(character: str) -> str:
    encoded = "".join(f"%{byte:02x}" for byte in os.fsencode(character))
    return f"(?:{re.escape(character)}|(?i:{encoded}))"
