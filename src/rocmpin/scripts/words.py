"""The words of a script: text that remembers its place in the file, and the shell's expansion of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import NamedTuple

NOWHERE = -1
"""The offset of a character that the file does not hold."""

UNKNOWN = "\0"
"""The placeholder in a value for text that only running the script would tell. No text file holds it."""
SCRIPT_DIRECTORY = "\1"
"""The placeholder in a value for the directory of the script itself."""


# The runs of characters that JSON and YAML write as they are.
_UNESCAPED = re.compile(r"[!#-&(-\[\]-~]+")


class Excerpt(NamedTuple):
    """Text that remembers where each of its characters stands in a file.

    Shell code reaches the parser unquoted, unindented and joined up. The offsets lead back to where it is written.
    """

    text: str
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, source: str, start: int = 0, end: int | None = None) -> Excerpt:
        text = source[start:end]
        return cls(text, tuple(range(start, start + len(text))))

    @classmethod
    def synthetic(cls, text: str) -> Excerpt:
        """Return an excerpt for text that the file does not hold."""
        return cls(text, (NOWHERE,) * len(text))

    @classmethod
    def decoded(cls, text: str, source: str, start: int, end: int) -> Excerpt:
        """Locate `text`, which another parser made of `source[start:end]`, by finding its words there in order."""
        offsets = [NOWHERE] * len(text)
        for word in _UNESCAPED.finditer(text):
            found = source.find(word[0], start, end)
            if found >= 0:
                start = found + len(word[0])
                offsets[word.start() : word.end()] = range(found, start)
        return cls(text, tuple(offsets))

    @classmethod
    def joined(cls, parts: Iterable[Excerpt]) -> Excerpt:
        parts = list(parts)
        return cls("".join(part.text for part in parts), tuple(chain.from_iterable(part.offsets for part in parts)))

    @property
    def start(self) -> int:
        """The offset of the first character that the file holds."""
        return next((offset for offset in self.offsets if offset != NOWHERE), NOWHERE)

    def part(self, start: int, end: int | None = None) -> Excerpt:
        return Excerpt(self.text[start:end], self.offsets[start:end])

    def group(self, found: re.Match[str], name: int | str = 0) -> Excerpt:
        """Return what a pattern's group matched in this text."""
        return self.part(*found.span(name)) if found[name] else EMPTY

    def all(self, pattern: re.Pattern[str]) -> Iterator[Excerpt]:
        """Yield each match of a pattern."""
        return (self.group(found) for found in pattern.finditer(self.text))

    def replacing(self, pattern: re.Pattern[str], by: str | Callable[[re.Match[str]], Excerpt]) -> Excerpt:
        """Replace each match of a pattern, as `re.sub` does. The rest keeps its offsets."""
        parts, position = [], 0
        for found in pattern.finditer(self.text):
            parts += [self.part(position, found.start()), Excerpt.synthetic(by) if isinstance(by, str) else by(found)]
            position = found.end()
        return Excerpt.joined([*parts, self.part(position)]) if parts else self


EMPTY = Excerpt("", ())


# Expansion: a word with its quotes removed and its variables filled in


Value = tuple[Excerpt, ...]
"""An array's elements. A plain variable has one."""
Variables = Mapping[str, Value]

_LONGEST_VALUE = 10_000  # a few lines of `A=$A$A` would otherwise fill the memory
_UNKNOWN_VALUE = Excerpt.synthetic(UNKNOWN)
_TOKEN = re.compile(
    r"""
    \\(?P<escaped>.)
    | \$\{(?P<braced>(?:[^{}]|\{[^{}]*\})*)\}
    | \$(?P<name>[A-Za-z_]\w*|[\d@*\#?$!])
    | (?P<substitution>\$\(|`|\$\{)
    | (?P<quote>["'])
    | [^\\$`"']+ | .
    """,
    re.VERBOSE | re.DOTALL,
)
_BRACED = re.compile(r"(?P<name>\w+|[@*])(?:\[[@*]\])?(?P<operator>:?[-=+?]|%%?|\#\#?|//?)?(?P<operand>.*)", re.DOTALL)
# As in "$(dirname "$0")" and $(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd).
_OWN_DIRECTORY = re.compile(r"\$\([^.]{0,40}dirname[^.]{0,40}(?:\$\{?0|BASH_SOURCE)[^.]{0,60}\)")
_FIELD = re.compile(r"\S+")
_REFERENCE = re.compile(r"\$\{?(\w+)")


def is_known(value: Excerpt) -> bool:
    return UNKNOWN not in value.text


def names_used_in(words: Sequence[Excerpt]) -> set[str]:
    """Return the names of the variables that these words refer to."""
    return {name for word in words for name in _REFERENCE.findall(word.text)}


def expand_words(words: Sequence[Excerpt], variables: Variables) -> list[Excerpt]:
    """Expand words into the arguments that a program would get."""
    return [field for word in words for field in _WordExpander(variables, splits=True).fields(word)]


def expand_value(word: Excerpt, variables: Variables) -> Excerpt:
    """Expand a word as on the right of an assignment, where a space splits nothing."""
    return Excerpt.joined(_WordExpander(variables, splits=False).fields(word))


class _WordExpander:
    """Expands one word from left to right, gathering its fields."""

    def __init__(self, variables: Variables, *, splits: bool) -> None:
        self._variables, self._splits = variables, splits
        self._fields: list[list[Excerpt]] = [[]]
        self._quote = ""

    def fields(self, word: Excerpt) -> list[Excerpt]:
        position = 0
        while token := _TOKEN.match(word.text, position):
            position = self._expand_token(word, token)
        fields = map(Excerpt.joined, self._fields)
        return [field if len(field.text) <= _LONGEST_VALUE else _UNKNOWN_VALUE for field in fields if field.text]

    def _expand_token(self, word: Excerpt, token: re.Match[str]) -> int:
        """Add what the token stands for, and return where the next begins."""
        if token["quote"] and self._quote in ("", token["quote"]):
            self._quote = "" if self._quote else token["quote"]
        elif self._quote == "'":
            self._add(word.part(token.start(), token.start() + 1))
            return token.start() + 1
        elif token["substitution"]:
            return self._expand_substitution(word, token.start())
        elif token["name"]:
            self._add_value(self._variables.get(token["name"], (_UNKNOWN_VALUE,)))
        elif token["braced"] is not None:
            self._add_value(_braced_value(word.group(token, "braced"), self._variables))
        else:
            self._add(word.group(token, "escaped" if token["escaped"] else 0))
        return token.end()

    def _expand_substitution(self, word: Excerpt, start: int) -> int:
        if own_directory := _OWN_DIRECTORY.match(word.text, start):
            self._add(Excerpt.synthetic(SCRIPT_DIRECTORY))
            return own_directory.end()
        self._add(_UNKNOWN_VALUE)
        # What follows the substitution may still tell a program's name, as in $(conda info --base)/bin/pip.
        return max(word.text.rfind(")"), word.text.rfind("`"), start) + 1

    def _add(self, text: Excerpt) -> None:
        self._fields[-1].append(text)

    def _add_value(self, value: Value) -> None:
        if self._splits and not self._quote:
            value = tuple(field for element in value for field in element.all(_FIELD))
        for number, element in enumerate(value):
            if number and self._splits:
                self._fields.append([])
            elif number:
                self._add(Excerpt.synthetic(" "))
            self._add(element)


def _braced_value(inside: Excerpt, variables: Variables) -> Value:
    """Expand `${NAME:-default}` and the like. A variable that the script has not set is taken to be unset."""
    found = _BRACED.fullmatch(inside.text)
    if found is None or (found["operand"] and not found["operator"]):
        return (_UNKNOWN_VALUE,)
    operator = (found["operator"] or "").removeprefix(":")
    return _apply_operator(
        variables.get(found["name"]), operator, expand_value(inside.group(found, "operand"), variables)
    )


def _apply_operator(value: Value | None, operator: str, operand: Excerpt) -> Value:
    is_set = bool(Excerpt.joined(value or ()).text)
    if operator in ("-", "=") and not is_set:
        return (operand,)
    if operator == "+":
        return (operand,) if is_set else ()
    if value is None:
        return (_UNKNOWN_VALUE,)
    if operator.startswith(("%", "#", "/")):
        return tuple(_edit_value(element, operator, operand.text) for element in value)
    return value


def _edit_value(value: Excerpt, operator: str, operand: str) -> Excerpt:
    """Apply `${NAME/old/new}`, `${NAME%suffix}` or `${NAME#prefix}`. With an intricate pattern it is unknown."""
    if UNKNOWN in value.text + operand or operand.count("*") > 2:
        return _UNKNOWN_VALUE
    if operator.startswith("/"):
        old, _, new = operand.partition("/")
        is_plain = old and not set(old) & set("*?[#%")
        return (
            Excerpt.synthetic(value.text.replace(old, new, -1 if operator == "//" else 1))
            if is_plain
            else _UNKNOWN_VALUE
        )
    return _trim_affix(value, operator, operand)


def _trim_affix(value: Excerpt, operator: str, pattern: str) -> Excerpt:
    """Remove the shortest suffix (`%`) or prefix (`#`) that matches, or with a doubled operator the longest."""
    size = len(value.text)
    lengths = reversed(range(size + 1)) if len(operator) == 2 else range(size + 1)
    for length in lengths:
        if operator[0] == "%" and fnmatchcase(value.text[size - length :], pattern):
            return value.part(0, size - length)
        if operator[0] == "#" and fnmatchcase(value.text[:length], pattern):
            return value.part(length)
    return value
