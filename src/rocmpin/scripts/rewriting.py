"""Change the arguments of commands, so that all else in their file stays byte for byte.

Text that a shell gives no meaning to can go anywhere. Any other text goes only into a command's own words, in quotes
that nothing round the command has taken. Where there are none, the edit is refused.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from rocmpin.files import TextFile
from rocmpin.scripts.commands import Argument, Option
from rocmpin.scripts.excerpt import NOWHERE, Excerpt
from rocmpin.scripts.runs import Step
from rocmpin.scripts.statements import BOTH_QUOTES
from rocmpin.scripts.usage import Reader, Usage

_NEEDS_NO_QUOTES = re.compile(r"[\w.,+=/:@%-]*")
_SPECIAL_IN_QUOTES = re.compile(r"[$`\\\n]")
_IN_QUOTES = re.compile(r"""'[^']*'|"[^"]*\"""")
_BETWEEN_WORDS = re.compile(r"[\s\\]*")
_BETWEEN_LIST_ITEMS = re.compile(r"[\s\\]*,[\s\\]*")
_LIST_GOES_ON = re.compile(r'(?<=")[\s\\]*[,\]]')
_IS_SHARED = "other branches of this file run the same command, for other platforms or versions"


class CannotRewrite(Exception):
    """The message says why, as a clause."""


class Splice(NamedTuple):
    """The file's text from `start` up to `end` gives way to `text`."""

    start: int
    end: int
    text: str


class Rewriter:
    """Gathers the edits of one command. Raises `CannotRewrite` wherever it is not sure of one."""

    def __init__(self, usage: Usage, step: Step) -> None:
        _check_may_change(usage, step)
        self._usage, self._source, self._original = usage, usage.source, step.command
        self._start = step.command.words[0]
        self._quotes_taken = step.quotes_taken + usage.quote_round(self._start.start)
        self.command = step.command
        """The command that the edits are meant to give."""
        self.in_words: list[Splice] = []
        self.in_variables: list[tuple[Splice, Reader]] = []

    def replace(self, argument: Argument, new: str) -> None:
        """Only the characters that differ change, and where a variable gives those, they change in its value."""
        value, word = argument
        if value.text == new:
            return
        splice = _difference(value, new)
        is_plain = splice is not None and _NEEDS_NO_QUOTES.fullmatch(splice.text)
        if splice and not self._usage.is_in_word(splice.start, self._original, word):
            if not is_plain:
                raise CannotRewrite(f"{word.text} is set elsewhere, and {new} would need quotes there")
            if self._usage.would_lose_a_zero(splice.start, splice.end, splice.text):
                raise CannotRewrite(f"{word.text} is set in YAML as a number, which would lose its last zero")
            self.in_variables.append((splice, (self._original, argument)))
        elif splice and (is_plain or self._fits_in_quotes(splice.text, word)):
            self._edit_words(splice)
        elif word.text.strip("'\"") == value.text:
            self._edit_words(Splice(*self._span(word), self._as_word(new)))
        else:
            raise CannotRewrite(f"{word.text} is put together from several pieces")
        self.command = self.command.with_argument(argument, Argument(Excerpt.made_up(new), word))

    def remove(self, argument: Argument) -> None:
        """Take out an operand, with what parts it from the word before, which may be a continuation."""
        value, word = argument
        words = self._original.words
        start, end = self._span(words[words.index(word) - 1])[1], self._span(word)[1]
        gap = _BETWEEN_LIST_ITEMS if self._is_json_list else _BETWEEN_WORDS
        operands = tuple(operand for operand in self.command.operands if operand != argument)
        is_whole_operand = value.text == word.text.strip("'\"") and argument in self.command.operands
        if not (operands and is_whole_operand and gap.fullmatch(self._source, start, word.start)):
            raise CannotRewrite(f"{word.text} cannot be taken out by itself")
        self._edit_words(Splice(start, end, ""))
        self.command = self.command._replace(operands=operands)

    def add_operand(self, operand: str, *, after: Argument) -> None:
        self._insert([operand], after.word)
        added = Argument(Excerpt.made_up(operand), after.word)
        self.command = self.command._replace(operands=(*self.command.operands, added))

    def add_option(self, name: str, value: str) -> None:
        words = self._original.words
        after = words[0] if any(word.text == "--" for word in words) else words[-1]
        self._insert([name, value], after)
        added = Option(name, Argument(Excerpt.made_up(value), after))
        self.command = self.command._replace(options=(*self.command.options, added))

    @property
    def _is_json_list(self) -> bool:
        """Whether it is a Dockerfile's `RUN ["pip", "install", ...]`, which no shell reads."""
        return _LIST_GOES_ON.match(self._source, self._start.offsets[-1] + 1) is not None

    def _edit_words(self, splice: Splice) -> None:
        if self._usage.runs_with_other_values(self._original):
            raise CannotRewrite(_IS_SHARED)
        self.in_words.append(splice)

    def _insert(self, arguments: Sequence[str], after: Excerpt) -> None:
        """After a word that is escaped or filled in, no place is sure but the start."""
        end = self._span(after if self._is_as_written(after) else self._start)[1]
        gap = ", " if self._is_json_list else " "
        self._edit_words(Splice(end, end, "".join(gap + self._as_word(argument) for argument in arguments)))

    def _as_word(self, argument: str) -> str:
        if self._is_json_list:
            return self._in_quotes(argument, '"')
        return argument if _NEEDS_NO_QUOTES.fullmatch(argument) else self._in_quotes(argument, BOTH_QUOTES)

    def _in_quotes(self, argument: str, choices: str) -> str:
        # A marker has quotes of its own, and means the same with either kind.
        for text in (argument, argument.replace('"', "'")):
            for quote in choices:
                if quote not in self._quotes_taken and self._can_be_quoted(text, quote):
                    return quote + text + quote
        raise CannotRewrite(f"{argument} cannot be quoted there")

    def _fits_in_quotes(self, text: str, word: Excerpt) -> bool:
        """Whether the word is in quotes from end to end, which keep this text as it is."""
        return _IN_QUOTES.fullmatch(word.text) is not None and self._can_be_quoted(text, word.text[0])

    def _can_be_quoted(self, text: str, quote: str) -> bool:
        ends_a_string = not set(text).isdisjoint(quote + self._quotes_taken)
        return self._original.is_run_directly and not ends_a_string and not _SPECIAL_IN_QUOTES.search(text)

    def _is_as_written(self, word: Excerpt) -> bool:
        is_in_one_piece = word.offsets == tuple(range(word.start, word.start + len(word.text)))
        return is_in_one_piece and self._usage.is_in_word(word.start, self._original, word)

    def _span(self, word: Excerpt) -> tuple[int, int]:
        if not self._is_as_written(word):
            raise CannotRewrite(f"{word.text} is not written there in one piece")
        return word.start, word.start + len(word.text)


def _check_may_change(usage: Usage, step: Step) -> None:
    """Refuse a command that is not there to be run, is not ROCm's alone, or may not be read as we read it."""
    command = step.command
    if not usage.is_instruction(command.words[0].start):
        raise CannotRewrite("the command is not in a code block that is plainly an instruction")
    if usage.serves_another_platform(command):
        raise CannotRewrite(_IS_SHARED)
    if set(BOTH_QUOTES) <= set(step.quotes_taken):
        raise CannotRewrite("new words cannot be quoted there, in a string that is escaped or run later")
    if any(usage.source.startswith(("<", ">"), word.offsets[-1] + 1) for word in command.words):
        raise CannotRewrite("the shell takes an unquoted < or > for a redirection, so put that bound in quotes")


def splices_of(usage: Usage, rewriters: Sequence[Rewriter]) -> list[Splice]:
    """The edits of several commands, which may share a variable if all want the same of it."""
    readers: dict[Splice, set[Reader]] = defaultdict(set)
    for rewriter in rewriters:
        for splice, reader in rewriter.in_variables:
            readers[splice].add(reader)
    for splice, own in readers.items():
        if not (usage.is_only_for(splice.start, own) and usage.is_instruction(splice.start)):
            raise CannotRewrite("the value comes from a variable or a matrix that may be used elsewhere too")
    return [*readers, *dict.fromkeys(splice for rewriter in rewriters for splice in rewriter.in_words)]


def rewritten(file: TextFile, splices: Iterable[Splice]) -> TextFile:
    # A splice counts a line's end as one character, where the file may have two.
    doubled = [found.start() - number for number, found in enumerate(re.finditer("\r\n", file.raw))]
    pieces, position = [], 0
    for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [file.raw[position : start + bisect_left(doubled, start)], text]
        position = end + bisect_left(doubled, end)
    return file._replace(raw="".join([*pieces, file.raw[position:]]))


def _difference(old: Excerpt, new: str) -> Splice | None:
    """The least splice that makes `new` of `old`. None if the characters that differ do not stand together."""
    head = _shared_length(old.text, new)
    tail = _shared_length(old.text[head:][::-1], new[head:][::-1])
    if head + tail == len(old.text):
        # Nothing goes. The character before the new text is written again, as that tells whose text it is.
        head -= 1
    gone = old.offsets[head : len(old.text) - tail]
    if head < 0 or gone[0] == NOWHERE or gone != tuple(range(gone[0], gone[0] + len(gone))):
        return None
    return Splice(gone[0], gone[-1] + 1, new[head : len(new) - tail])


def _shared_length(one: str, other: str) -> int:
    """The length of the start that they have in common."""
    return len(list(takewhile(bool, map(eq, one, other))))
