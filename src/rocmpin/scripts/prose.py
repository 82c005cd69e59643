"""The commands in a document, or pasted from one, each with the platform that the words above it name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from rocmpin.platforms import Platform, platform_named, platform_of_last
from rocmpin.scripts.excerpt import Excerpt
from rocmpin.scripts.shell import parse_shell
from rocmpin.scripts.statements import Labelled, Program, Statement

if TYPE_CHECKING:
    from markdown_it.token import Token

_LOGICAL_LINE = re.compile(r"(?:.*\\[ \t]*\n)*.+")
PROMPT = re.compile(
    r"^[ \t]*(?:(?:\([\w.-]{1,80}\) *)*(?:\[[^\]\n]{1,200}\]|[\w.-]{1,64}@\S{1,200}?)?"
    r"(?:[$%>\u276f]|>>>) +|[!%](?=\w))",
    re.MULTILINE,
)
_TYPOGRAPHY = {0xA0: " ", 0x202F: " ", 0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}
_PLACEHOLDER = re.compile(r"<[A-Za-z][\w ./|-]{0,60}>|\{\{[^{}\n]*\}\}|(?<!\$)\{[\w.]+\}|\.\.\.")
_OF_INTEREST = re.compile(r"pip|\A\s*(?:module|ml|export|cd|conda|\w+=)")
_BEGINS_A_COMMAND = re.compile(
    r"^[ \t]*(?:[$%] )?(?:\w+=\S* +)*(?:(?:sudo|uv|python[\d.]* -m) +)?(?:pip[\d.]* +install|module +load|export) "
    r"(?:.*\\[ \t]*\n)*.*\n?",
    re.MULTILINE,
)
_MODULE_LINE = re.compile(r"\s*(?:module|ml) ")
_FOR_WINDOWS = ("powershell", "pwsh", "ps1", "bat", "batch", "cmd")


def as_typed(text: Excerpt) -> Excerpt:
    """Without prompts and a web page's typography. A placeholder becomes a variable that nothing sets."""
    plain = text._replace(text=text.text.translate(_TYPOGRAPHY))
    return plain.replacing(PROMPT, "").replacing(_PLACEHOLDER, "${placeholder}")


def read_markdown(source: str) -> list[Program]:
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("commonmark", {"html": False}).enable("table").parse(source)
    line_starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
    headings: dict[str, str] = {}
    body: list[Statement] = []
    for before, token in zip(tokens[:1] + tokens, tokens, strict=False):
        if before.type == "heading_open" and token.type == "inline":
            headings = {tag: text for tag, text in headings.items() if tag < before.tag} | {before.tag: token.content}
        elif token.map:
            start, end = (line_starts[line] for line in token.map)
            if block := _block_in(token, source, start, end):
                body += _statements(block, platform_of_last(list(headings.values())))
            else:
                # A sentence may well warn against its command, which therefore counts only if it names ROCm itself.
                body += [
                    one for span in _spans_in(token, source, start, end) for one in _statements(span, Platform.OTHER)
                ]
    return [Program(body)]


def read_plain_text(source: str) -> list[Program]:
    """For reStructuredText, which has no parser that gives places. A command is a line that begins like one."""
    return [Program(list(_statements(_commands_among_prose(Excerpt.of(source)), None)))]


def _commands_among_prose(text: Excerpt) -> Excerpt:
    return Excerpt.joined(text.all(_BEGINS_A_COMMAND))


def _block_in(token: Token, source: str, start: int, end: int) -> Excerpt | None:
    if token.type in ("fence", "code_block") and token.info.strip().lower() not in _FOR_WINDOWS:
        first_line = source.index("\n", start) if token.type == "fence" and token.content else start
        return Excerpt.decoded(token.content, source, first_line, end)
    if token.type == "inline" and _BEGINS_A_COMMAND.search(token.content):
        # No fence, or one that only some dialect takes for a fence, as under MkDocs's tabs.
        return _commands_among_prose(Excerpt.decoded(token.content, source, start, end))
    return None


def _spans_in(token: Token, source: str, start: int, end: int) -> Iterator[Excerpt]:
    for span in token.children or ():
        if span.type == "code_inline" and " " in span.content:
            written = source.find(span.content, start, end)
            yield Excerpt.decoded(span.content, source, max(written, start), end)


def _statements(block: Excerpt, platform: Platform | None) -> Iterator[Statement]:
    """Each line is parsed by itself, since a block may hold output or prose too, with a stray quote in it."""
    above = platform
    for line in as_typed(block).all(_LOGICAL_LINE):
        code, _, comment = line.text.partition("# ")
        if not code.strip() or (_MODULE_LINE.match(code) and platform_named(code)):
            above = platform_named(line.text) or platform
        if _OF_INTEREST.search(code):
            yield Labelled(platform_named(comment) or above, parse_shell(line))
