"""Search a log of any size for regular expressions, a passage at a time.

A pattern runs only on a text that holds its literal parts, and sees only a stretch of a very long line at a time. RE2
would make both needless, but its wheels need glibc 2.27, and rocmpin must install on older clusters.
"""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

NEAR = 4000
"""How many characters on each side of an error count as near it: about twenty frames of a traceback."""

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")

_UNLIMITED = 2**62
_NON_WORD_BYTES = bytes(set(range(256)).difference((string.ascii_lowercase + string.whitespace).encode()))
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


class LogPattern:
    """One of Python's regular expressions, with a quick test of whether a text can hold a match."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._prefilter = _build_prefilter(pattern)

    def may_be_in(self, haystack: Haystack) -> bool:
        """Whether the text has the literals that a match needs. Their words are tried first, which is quicker."""
        return self._prefilter.passes(haystack.has_words_of) and self._prefilter.passes(haystack.has)

    def search(self, text: str, start: int = 0, end: int = _UNLIMITED) -> re.Match[str] | None:
        return next(self.finditer(text, start, end), None)

    def finditer(self, text: str, start: int = 0, end: int = _UNLIMITED) -> Iterator[re.Match[str]]:
        """Yield the matches between two offsets, found in windows that overlap by the length of the longest.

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
        """The compiled pattern. Most patterns are never needed, and so never compiled."""
        return re.compile(self._pattern)

    @cached_property
    def _longest_match(self) -> int:
        """How many characters a match may need to see, if each `*` or `+` stands for up to `NEAR` of them."""
        if _REPEATED_GROUP.search(self._pattern):
            return _UNLIMITED  # such as `(?:.*\n)+`, for a traceback of any length
        counts = [(int(least or 0), int(most or 0)) for least, most in _COUNTS.findall(self._pattern)]
        counted = sum(least + min(most, NEAR) for least, most in counts)
        return len(self._pattern) + counted + NEAR * len(_OPEN_ENDED.findall(self._pattern))


class Passage(NamedTuple):
    """Whole lines of a log with the text round them, so that no cut parts an error from its traceback."""

    text: str
    """The passage with its context. The passage itself lies between `start` and `end`."""
    start: int
    end: int
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count("\n", self.start, position)

    def without(self, spans: Iterable[tuple[int, int]]) -> str:
        """Return the passage without its context and these spans. Their line ends stay."""
        kept, position = [], self.start
        for begin, end in sorted(spans):
            if end > position:
                kept += [self.text[position:begin], " ", "\n" * self.text.count("\n", max(begin, position), end)]
                position = end
        return "".join([*kept, self.text[position : self.end]])


def split_passages(chunks: Iterable[str]) -> Iterator[Passage]:
    """Yield a passage for each chunk, without its colours, once enough of what follows it has been read."""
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


class Haystack:
    """A text that many literals are looked for in, whatever their case.

    Without its numbers and punctuation, a log repeats a few lines and a few words. Nearly every literal has a word
    that is not among them, and is ruled out with no pass over the text.
    """

    def __init__(self, text: str) -> None:
        for letter, ascii_letter in _FOLDED_TO_ASCII.items():
            text = text.replace(letter, ascii_letter)
        self._text = text.encode(errors="replace").lower()
        lines = set(_strip_non_letters(self._text).splitlines())
        words = set(b" ".join(lines).split())
        self._vocabulary = b" ".join([b"", *filter(_is_not_hex, words), b""])
        self._answers: dict[bytes, bool] = {}

    def has_words_of(self, literal: bytes) -> bool:
        """Whether the text has each word of a lower-case literal. This needs no pass over the text."""
        return all(word in self._vocabulary for word in _words_of(literal))

    def has(self, literal: bytes) -> bool:
        if literal not in self._answers:
            self._answers[literal] = self.has_words_of(literal) and literal in self._text
        return self._answers[literal]


def _strip_non_letters(lowered: bytes) -> bytes:
    return lowered.translate(None, _NON_WORD_BYTES)


def _is_not_hex(word: bytes) -> bool:
    """Whether a word is more than the letters of a hexadecimal number.

    What is left of memory addresses would be most of a log's distinct words.
    """
    return bool(word.strip(b" xabcdef"))


@cache
def _words_of(literal: bytes) -> list[bytes]:
    """Return a literal's words, longest first.

    Each keeps the spaces beside it, so that "ep error" asks for a word that ends in "ep".
    """
    spaced = re.sub(rb"\s+", b"  ", _strip_non_letters(literal))  # one space for the word on each side
    words: list[bytes] = re.findall(rb" ?[a-z]+ ?", spaced)
    return sorted(filter(_is_not_hex, words), key=len, reverse=True)


class _Prefilter(NamedTuple):
    """What every match holds: all the literals, and one branch of each choice."""

    literals: list[bytes]
    choices: list[list[_Prefilter]]

    def passes(self, is_present: Callable[[bytes], bool]) -> bool:
        if not all(map(is_present, self.literals)):
            return False
        return all(any(branch.passes(is_present) for branch in choice) for choice in self.choices)


def _build_prefilter(pattern: str) -> _Prefilter:
    """Read the literals from a pattern's text. What is not understood needs nothing, so no match can be lost."""
    tokens = list(_TOKEN.finditer(pattern))
    if any(token["unsupported"] for token in tokens):
        return _Prefilter([], [])
    branches, _ = _read_group(iter(tokens))
    return _Prefilter([], [branches])


def _read_group(tokens: Iterator[re.Match[str]]) -> tuple[list[_Prefilter], str | None]:
    """Consume a group, or the whole pattern. Return a prefilter for each of its branches, and its quantifier."""
    branches, literal = [_Prefilter([], [])], ""
    for token in tokens:
        if _is_plain_character(token):
            literal += token["literal"]
            continue
        _add_literal(branches[-1], literal)
        literal = ""
        if token["close"]:
            return branches, token["quantifier"]
        if token["bar"]:
            branches.append(_Prefilter([], []))
        elif token["lookaround"]:
            _read_group(tokens)
        elif token["group"]:
            inner, quantifier = _read_group(tokens)
            if quantifier is None or _AT_LEAST_ONCE.match(quantifier):
                branches[-1].choices.append(inner)
    _add_literal(branches[-1], literal)
    return branches, None


def _is_plain_character(token: re.Match[str]) -> bool:
    """Whether a token matches one ASCII character exactly once. A haystack folds the case of ASCII alone."""
    return bool(token["literal"]) and token["literal"].isascii() and not token["quantifier"]


def _add_literal(prefilter: _Prefilter, literal: str) -> None:
    if literal:
        prefilter.literals.append(literal.encode().lower())
        prefilter.literals.sort(key=len, reverse=True)  # the longest is the likeliest to be absent
