"""Search a log of any size for regular expressions, a passage at a time."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

# A log as passages of whole lines, each with the text round it, so that no cut parts an error from its traceback.


NEAR = 4000
"""How many characters on each side of an error count as near it: about twenty frames of a traceback."""

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class Passage(NamedTuple):
    text: str
    """The passage itself lies between `start` and `end`."""
    start: int
    end: int
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count("\n", self.start, position)

    def without(self, spans: Iterable[tuple[int, int]]) -> str:
        """The passage alone. Of each span, only its line ends are left."""
        kept, position = [], self.start
        for begin, end in sorted(spans):
            if end > position:
                kept += [self.text[position:begin], " ", "\n" * self.text.count("\n", max(begin, position), end)]
                position = end
        return "".join([*kept, self.text[position : self.end]])


def passages_of(chunks: Iterable[str]) -> Iterator[Passage]:
    """One for each chunk, without its colours. A chunk waits until enough of what follows it has been read."""
    before, line = "", 1
    waiting: list[str] = []

    def release() -> Passage:
        nonlocal before, line
        chunk = waiting.pop(0)
        passage = Passage(before + chunk + "".join(waiting)[:NEAR], len(before), len(before) + len(chunk), line)
        before, line = (before + chunk)[-NEAR:], line + chunk.count("\n")
        return passage

    for chunk in chunks:
        waiting.append(_ESCAPES.sub("", chunk))
        while sum(map(len, waiting[1:])) >= NEAR:
            yield release()
    while waiting:
        yield release()


# Regular expressions made fit for gigabytes of logs.
# A pattern runs only on a text that holds its literal parts, and sees only a stretch of a very long line at a time. RE2
# would make both needless, but its wheels need glibc 2.27, and rocmpin must install on older clusters.


_UNLIMITED = 2**62
_NOT_OF_WORDS = bytes(set(range(256)).difference((string.ascii_lowercase + string.whitespace).encode()))
# The four letters outside ASCII that `(?i)` takes for ASCII ones.
_FOLDED_TO_ASCII = {"\u0130": "i", "\u0131": "i", "\u017f": "s", "\u212a": "k"}

# One element of a pattern, with the quantifier that follows it.
_TOKEN = re.compile(
    r"""
    (?: (?P<lookaround> \(\?<?[=!] )
      | (?P<group> \( (?: \?P<\w+> | \?[aimsu-]*: | \?> | (?!\?) ) )
      | \A\(\?[aimsu]+\)                                            # flags that leave the syntax as it is
      | (?P<unsupported> \(\? )                                     # verbose mode, a comment, a condition
      | (?P<close> \) )
      | (?P<bar> \| )
      | \[ \^? \]? (?: \\. | [^\]\\] )* \]                          # a character class
      | \\ (?: x.. | u.{4} | U.{8} | N\{.*?\} | \d{1,3} | [A-Za-z] )  # an escape with a meaning
      | [.^$]
      | \\? (?P<literal> . )
    )
    (?P<quantifier> (?: [*+?] | \{ (?: \d+ | \d*,\d* ) \} ) [?+]? )?
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_AT_LEAST_ONCE = re.compile(r"\+|\{0*[1-9]")

# These may take an escaped character for an operator, which only makes a window larger than it need be.
_REPEATED_GROUP = re.compile(r"\)\s*[*+{]")
_OPEN_ENDED = re.compile(r"[*+]|,\}|\\[1-9]|\(\?P=")
_COUNTS = re.compile(r"\{([0-9]*),?([0-9]*)\}")


class Haystack:
    """A text that many literals are looked for in, whatever their case.

    Without its numbers and punctuation, a log repeats a few lines and a few words. Nearly every literal has a word
    that is not among them, and is ruled out with no pass over the text.
    """

    def __init__(self, text: str) -> None:
        for letter, ascii_letter in _FOLDED_TO_ASCII.items():
            text = text.replace(letter, ascii_letter)
        self._text = text.encode(errors="replace").lower()
        lines = set(_words_alone(self._text).splitlines())
        words = set(b" ".join(lines).split())
        self._vocabulary = b" ".join([b"", *filter(_is_no_number, words), b""])
        self._answers: dict[bytes, bool] = {}

    def has_words_of(self, literal: bytes) -> bool:
        return all(word in self._vocabulary for word in _words_of(literal))

    def has(self, literal: bytes) -> bool:
        if literal not in self._answers:
            self._answers[literal] = self.has_words_of(literal) and literal in self._text
        return self._answers[literal]


def _words_alone(lowered: bytes) -> bytes:
    return lowered.translate(None, _NOT_OF_WORDS)


def _is_no_number(word: bytes) -> bool:
    """What is left of hexadecimal URLs would be most of a log's distinct words."""
    return bool(word.strip(b" xabcdef"))


@cache
def _words_of(literal: bytes) -> list[bytes]:
    """Each keeps the spaces beside it, so that "ep error" asks for a word that ends in "ep"."""
    spaced = re.sub(rb"\s+", b"  ", _words_alone(literal))  # one space for the word on each side
    words: list[bytes] = re.findall(rb" ?[a-z]+ ?", spaced)
    return sorted(filter(_is_no_number, words), key=len, reverse=True)


class _Needs(NamedTuple):
    """What every match holds: all the literals, and one branch of each choice."""

    literals: list[bytes]
    choices: list[list[_Needs]]

    def are_met(self, is_there: Callable[[bytes], bool]) -> bool:
        if not all(map(is_there, self.literals)):
            return False
        return all(any(branch.are_met(is_there) for branch in choice) for choice in self.choices)


class LogPattern:
    """One of Python's regular expressions, with a quick test of whether a text can hold a match."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._needs = _needs_of(pattern)

    def may_be_in(self, haystack: Haystack) -> bool:
        """The words of all its literals are tried before the text is searched for any."""
        return self._needs.are_met(haystack.has_words_of) and self._needs.are_met(haystack.has)

    def search(self, text: str, start: int = 0, end: int = _UNLIMITED) -> re.Match[str] | None:
        return next(self.finditer(text, start, end), None)

    def finditer(self, text: str, start: int = 0, end: int = _UNLIMITED) -> Iterator[re.Match[str]]:
        """The matches between two offsets, found in windows that overlap by the length of the longest.

        Otherwise an overlay's `\\S+` would run to the end of a line from each of its characters, in quadratic time.
        """
        end = min(end, len(text))
        while True:
            next_start = start + max(self._longest_match, NEAR)
            window_end = min(next_start + self._longest_match, end)
            for found in self._regex.finditer(text, start, window_end):
                if window_end < end and found.start() >= next_start:
                    break  # it may be cut short here, and the next window has all of it
                yield found
                start = found.end()
            if window_end == end:
                return
            start = max(start, next_start)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        """Most patterns are never needed, and so never compiled."""
        return re.compile(self._pattern)

    @cached_property
    def _longest_match(self) -> int:
        """How many characters a match may need to see, if each `*` or `+` stands for up to `NEAR` of them."""
        if _REPEATED_GROUP.search(self._pattern):
            return _UNLIMITED  # such as `(?:.*\n)+`, for a traceback of any length
        counts = [(int(least or 0), int(most or 0)) for least, most in _COUNTS.findall(self._pattern)]
        counted = sum(least + min(most, NEAR) for least, most in counts)
        return len(self._pattern) + counted + NEAR * len(_OPEN_ENDED.findall(self._pattern))


def _needs_of(pattern: str) -> _Needs:
    """Read the literals from a pattern's text. What is not understood needs nothing, so no match can be lost."""
    tokens = list(_TOKEN.finditer(pattern))
    if any(token["unsupported"] for token in tokens):
        return _Needs([], [])
    branches, _ = _read_group(iter(tokens))
    return _Needs([], [branches])


def _read_group(tokens: Iterator[re.Match[str]]) -> tuple[list[_Needs], str | None]:
    """Consume a group, or the whole pattern. Returns what each of its branches needs, and its quantifier."""
    branches, literal = [_Needs([], [])], ""
    for token in tokens:
        # A haystack folds the case of ASCII alone.
        if token["literal"] and token["literal"].isascii() and not token["quantifier"]:
            literal += token["literal"]
            continue
        _add_literal(branches[-1], literal)
        literal = ""
        if token["close"]:
            return branches, token["quantifier"]
        if token["bar"]:
            branches.append(_Needs([], []))
        elif token["group"] or token["lookaround"]:
            inner, quantifier = _read_group(tokens)
            if token["group"] and (quantifier is None or _AT_LEAST_ONCE.match(quantifier)):
                branches[-1].choices.append(inner)
    _add_literal(branches[-1], literal)
    return branches, None


def _add_literal(needs: _Needs, literal: str) -> None:
    if literal:
        needs.literals.append(literal.encode().lower())
        needs.literals.sort(key=len, reverse=True)  # the longest is the likeliest to be absent
