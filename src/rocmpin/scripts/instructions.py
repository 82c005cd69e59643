"""Tell which code blocks of a document are instructions, and so may be edited.

A document also shows commands to warn against them, to record what once was, or to quote a session. Words cannot
prove what a block is for, so any sign of one of those rules it out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import TextFile
from rocmpin.platforms import names_rocm
from rocmpin.scripts.kinds import Kind
from rocmpin.scripts.prose import PROMPT

_SHELLS = ("", "sh", "bash", "zsh", "shell", "console", "shell-session", "shellsession", "sh-session", "terminal")
_RECORD = re.compile(
    r"change.?log|\bchanges\b|history|\bnews\b|release.?notes?|\b(?:un)?released\b|\breleases\b|what.?s.?new"
    r"|\barchived?\b|\bposts\b|\b\d{4}-\d\d-\d\d|^\W*(?:(?:version|release)\W*)?v?\d+\.\d+(?:\.\d+|\W*$)"
    r"|(?:\bv|^(?:version|release) )\d+\.\d",
    re.IGNORECASE,
)
_DOUBT = re.compile(
    r"\b(?:not|cannot|never|no longer|dont|avoid\w*|wrong\w*|incorrect\w*|bad|mistakes?|pitfalls?|beware|instead of"
    r"|rather than|warn\w*|caution|danger\w*|br(?:eak|oke)\w*|fail\w*|crash\w*|errors?|bugs?|issues?|problems?"
    r"|reproduc\w+|unsupported|incompatible|deprecated|obsolete|outdated|legacy|old|older|former\w*|previous\w*"
    r"|earlier|used to|was|were|had|ran|output|prints?|logs?|transcript)\b"
    r"|n['\u2019]t\b|\bbefore\W*$|~~|[\u274c\u26a0\u26d4\u2717\u2718\U0001f6ab\U0001f44e]|:x:",
    re.IGNORECASE,
)
_INSTRUCTS = re.compile(
    r"\b(?:install(?:s|ing|ation)?|run|use|using|execute|type|enter|set ?up|get|create|commands?|following|follows"
    r"|first|then|next|steps?|pip|linux|gpus?|(?:py)?torch|jax)\b",
    re.IGNORECASE,
)
_OTHER_ALPHABET = re.compile(r"[\u0370-\u1fff\u3040-\ud7ff]")
_REFERS_BACK = re.compile(r"^\W*(?:this|that|it)\b|\babove\b", re.IGNORECASE)
# No command begins like a sentence, a log's line or a shell's trace.
_OUTPUT = re.compile(r"\s*(?:[A-Z][a-z']+\b|[A-Z]+[: ]|\w+: |[-+=]+>? |\[|#\d+ |\d)")
_COMMAND = re.compile(r"(?:.*\\[ \t]*\n)*.*\S")
_HTML_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_ADMONITION = re.compile(r"^[ \t]*:::+ *\{?\.?\w(?P<title>.*)(?s:.*?)(?:^[ \t]*:::+ *$|\Z)", re.MULTILINE)
_RST_PARAGRAPH = re.compile(r"(?:^.*\S.*\n?)+", re.MULTILINE)
_RST_HEADING = re.compile(r"(?P<over>\W{3,}\n)?(?P<title>.+)\n(?P<under>[^\w\s]){3,}\s*")
_RST_CODE = re.compile(r"\s*\.\. +(?:code-block|code|sourcecode|prompt):: *(?P<language>\S*)")


class _Part(NamedTuple):
    """A heading, a paragraph or a code block."""

    text: str
    level: int
    """A heading's rank. For the others, how deep they are nested."""
    is_heading: bool = False
    language: str | None = None
    """None unless it is a code block."""
    lines: range = range(0)


def instruction_lines(file: TextFile, kind: Kind) -> set[int]:
    """The numbers of the lines, from 1, that are in a code block for the reader to run."""
    if any(_RECORD.search(name.replace("_", "-")) for name in Path(file.name).parts[-2:]):
        return set()
    text = file.text
    if kind is Kind.PASTED:
        return set(range(1, text.count("\n") + 2)) if _holds_only_commands(text) else set()
    parts = list(_markdown_parts(text) if kind is Kind.MARKDOWN else _rst_parts(text))
    return {line for block in _instructions_among(parts) for line in block.lines}


def _instructions_among(parts: Sequence[_Part]) -> Iterator[_Part]:
    headings: list[_Part] = []
    leading: list[_Part] = []  # the last paragraph, after those of the lists or directives that it is in
    for part, following in zip(parts, [*parts[1:], None], strict=False):
        if part.is_heading:
            headings, leading = [*(one for one in headings if one.level < part.level), part], []
        elif part.language is None:
            leading = [*(one for one in leading if one.level < part.level), part]
        elif (
            part.language in _SHELLS
            and _holds_only_commands(part.text)
            and not any(_RECORD.search(one.text) or _is_in_doubt(one.text) for one in headings)
            and _leads_to_an_instruction(" ".join(one.text for one in leading))
            and not (following and _takes_it_back(following))
        ):
            yield part


def _is_in_doubt(text: str) -> bool:
    """Whether the words warn, speak of the past or of output, or are in an alphabet in which we could not tell."""
    return bool(_DOUBT.search(text.replace("_", " ")) or _OTHER_ALPHABET.search(text))


def _leads_to_an_instruction(text: str) -> bool:
    """A block may stand right under its heading. Any words before it must be ones that we know to instruct."""
    return not text or (bool(_INSTRUCTS.search(text) or names_rocm(text)) and not _is_in_doubt(text))


def _takes_it_back(following: _Part) -> bool:
    """Whether the paragraph after a block casts doubt on it. One that ends in a colon is about the next block."""
    if following.is_heading or following.language is not None:
        return False
    is_about_it = _REFERS_BACK.search(following.text) or not following.text.rstrip("*_ \n").endswith(":")
    return bool(is_about_it) and _is_in_doubt(following.text)


def _holds_only_commands(block: str) -> bool:
    """Whether a block has no output in it, and no comment that casts doubt on it."""
    commands = []
    for line in _COMMAND.findall(block):
        code, _, comment = line.partition("#")
        if _DOUBT.search(comment) or _OUTPUT.match(PROMPT.sub("", line)):
            return False
        if code.strip() and not code.lstrip().startswith("```"):
            commands.append(line)
    # Where some lines have a prompt, the others are what those printed.
    return len({PROMPT.match(line) is None for line in commands}) <= 1


def _markdown_parts(source: str) -> Iterator[_Part]:
    """Those that are not quoted, commented out or in a box that warns."""
    from markdown_it import MarkdownIt

    def blank(found: re.Match[str]) -> str:
        return "\n" * found[0].count("\n")

    source = _HTML_COMMENT.sub(blank, source)
    source = _ADMONITION.sub(lambda box: blank(box) if _DOUBT.search(box[0].partition("\n")[0]) else box[0], source)
    tokens = MarkdownIt("commonmark", {"html": False}).parse(source)
    quotes = 0
    for before, token in zip(tokens[:1] + tokens, tokens, strict=False):
        if token.tag == "blockquote":
            quotes += token.nesting
        elif token.type == "inline" and before.type == "heading_open":
            yield _Part(token.content, int(before.tag[1]), is_heading=True)
        elif token.type == "inline":
            yield _Part(token.content, before.level)
        elif token.type in ("fence", "code_block") and token.map and not quotes:
            # A title after the language may warn too.
            language = token.info if _DOUBT.search(token.info) else token.info.strip("{.} ").partition(" ")[0]
            yield _Part(token.content, token.level, language=language.lower(), lines=_lines(*token.map))


def _rst_parts(source: str) -> Iterator[_Part]:
    """A code block is what is indented below a directive for code, or below a paragraph that ends in `::`."""
    ranks: dict[tuple[bool, str], int] = {}  # a heading's rank goes by the order in which its style first appears
    language, outer_indent = None, 0
    line, position = 0, 0
    for found in _RST_PARAGRAPH.finditer(source):
        text = found[0]
        line, position = line + source.count("\n", position, found.start()), found.start()
        indent = len(text) - len(text.lstrip())
        if language is not None and indent > outer_indent:
            yield _Part(text, indent, language=language, lines=_lines(line, line + len(text.splitlines())))
            continue
        language, outer_indent = None, indent
        if heading := _RST_HEADING.fullmatch(text):
            rank = ranks.setdefault((bool(heading["over"]), heading["under"]), len(ranks))
            yield _Part(heading["title"], rank, is_heading=True)
        elif directive := _RST_CODE.match(text):
            language = text if _DOUBT.search(text) else directive["language"]
        else:
            yield _Part(text, indent)
            language = "" if text.rstrip().endswith("::") and not text.lstrip().startswith("..") else None


def _lines(start: int, end: int) -> range:
    """Lines that are counted from 0, as numbers from 1."""
    return range(start + 1, end + 1)
