"""`${NAME}` in an address. It usually stands for a token, so only a request ever sees its value."""

from __future__ import annotations

import os
import re

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_USER_NAME = re.compile(r"(?<=://)[^/:@]*:(?=[^/]+@)")
_SHORTEST_TOKEN = 8

_stand_ins: dict[str, str] = {}
"""The variables that rocmpin has put in the place of secrets that were written out, with their values.

They are kept out of the environment, where every build and git hook would see them.
"""


def stand_in(secret: str, *names: str) -> str:
    """A variable that expands to the secret from now on. It has the first of the names that is free, or the last."""
    name = next((name for name in names if _value_of(name) in ("", secret)), names[-1])
    _stand_ins[name] = secret
    return f"${{{name}}}"


def stand_ins_in(text: str) -> list[str]:
    """The variables that rocmpin put in the text, and that whoever else reads it will have to set."""
    return [name for name in dict.fromkeys(VARIABLE.findall(text)) if name in _stand_ins]


def _value_of(name: str) -> str:
    return _stand_ins.get(name) or os.environ.get(name, "")


def expand(text: str) -> str:
    """Fill in the variables from the environment. As with pip, one that is unset or empty stays as it is."""
    if "${" not in text:
        return text
    return VARIABLE.sub(lambda found: _value_of(found[1]) or found[0], text)


def expand_address(address: str) -> str:
    """As `expand`. A project's name may have been added to a variable whose value ends with a slash already."""
    first = VARIABLE.match(address)
    if first and expand(first[0]).endswith("/"):
        address = first[0] + address[first.end() :].removeprefix("/")
    return expand(address)


def unset_variables(text: str) -> list[str]:
    return [name for name in dict.fromkeys(VARIABLE.findall(text)) if not _value_of(name)]


def as_literal(address: str) -> str:
    """The same address to a server, with nothing in it that rocmpin, pip or uv would expand."""
    return address.replace("${", "$%7B")


def conceal(text: str, address: str) -> str:
    """Put the address's variables back wherever the text has their values."""
    names = {_value_of(name): name for name in _secret_names(address) if _value_of(name)}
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
