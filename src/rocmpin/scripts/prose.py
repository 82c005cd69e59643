"""Find the commands in a document, and tell which of its code blocks are instructions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.files import TextFile
from rocmpin.scripts.kinds import ScriptKind
from rocmpin.scripts.runs import GuideStep
from rocmpin.scripts.shell import parse_shell
from rocmpin.scripts.statements import PlatformBlock, Program, Statement
from rocmpin.scripts.words import Excerpt
from rocmpin.target import Platform, names_rocm, platform_named, platform_of_last

if TYPE_CHECKING:
    from markdown_it.token import Token


# Documents, and text pasted from them


_LOGICAL_LINE = re.compile(r"(?:.*\\[ \t]*\n)*.+")
_PROMPT = re.compile(
    r"^[ \t]*(?:(?:\([\w.-]{1,80}\) *)*(?:\[[^\]\n]{1,200}\]|[\w.-]{1,64}@\S{1,200}?)?"
    r"(?:[$%>\u276f]|>>>) +|[!%](?=\w))",
    re.MULTILINE,
)
_TYPOGRAPHY = {0xA0: " ", 0x202F: " ", 0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}
_PLACEHOLDER = re.compile(r"<[A-Za-z][\w ./|-]{0,60}>|\{\{[^{}\n]*\}\}|(?<!\$)\{[\w.]+\}|\.\.\.")
_OF_INTEREST = re.compile(r"pip|uv sync|\A\s*(?:module|ml|export|cd|conda|\w+=)")
_BEGINS_A_COMMAND = re.compile(
    r"^[ \t]*(?:[$%] )?(?:\w+=\S* +)*(?:(?:sudo|uv|python[\d.]* -m) +)?(?:pip[\d.]* +install|module +load|export) "
    r"(?:.*\\[ \t]*\n)*.*\n?",
    re.MULTILINE,
)
_MODULE_LINE = re.compile(r"\s*(?:module|ml) ")
_HTML_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_RST_COMMENT = re.compile(r"^\.\.(?: (?!.*::|[_\[|]).*)?\n(?:[ \t]+.*\n|\n)*", re.MULTILINE)
_STEP_NUMBER = re.compile(r"\W*(?:step +)?(\d+)(?:[.):]? |$)", re.IGNORECASE)
_NUMBERS_CASES = re.compile(r"troubleshoot|problem|issues|errors|faq|questions|options|methods", re.IGNORECASE)
_CHOICE = re.compile(r"\b(?:or|if|only|instead|either|otherwise|option\w*|alternativ\w*|method)\b", re.IGNORECASE)
_FOR_WINDOWS = ("powershell", "pwsh", "ps1", "bat", "batch", "cmd")


def as_typed(text: Excerpt) -> Excerpt:
    """Remove prompts and a web page's typography. A placeholder becomes a variable that nothing sets."""
    plain = text._replace(text=text.text.translate(_TYPOGRAPHY))
    return plain.replacing(_PROMPT, "").replacing(_PLACEHOLDER, "${placeholder}")


def read_markdown(source: str) -> list[Program]:
    """Return the commands of a Markdown file, each with the platform that the words above it name."""
    from markdown_it import MarkdownIt

    source = _without_comments(source)
    tokens = MarkdownIt("commonmark", {"html": False}).enable("table").parse(source)
    line_starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
    outline = _Outline()
    body: list[Statement] = []
    for before, token in zip(tokens[:1] + tokens, tokens, strict=False):
        if token.map and before.type != "heading_open":
            start, end = (line_starts[line] for line in token.map)
            if block := _block_in(token, source, start, end):
                body += _statements(block, outline.platform, outline.step_at(token.map[0]))
            else:
                # A sentence may well warn against its command, which therefore counts only if it names ROCm itself.
                for span in _spans_in(token, source, start, end):
                    body += _statements(span, Platform.OTHER)
        outline.add(before, token)
    return [Program(body)]


def read_plain_text(source: str) -> list[Program]:
    """Return the commands of a reStructuredText file: the lines that begin like one.

    That format has no parser that gives positions.
    """
    text = Excerpt.of(source).replacing(_RST_COMMENT, "")
    return [Program(list(_statements(_commands_among_prose(text), None)))]


def _without_comments(markdown: str) -> str:
    """Return Markdown with spaces for its comments, so that all else keeps its place."""
    return _HTML_COMMENT.sub(lambda comment: re.sub(r".", " ", comment[0]), markdown)


class _Heading(NamedTuple):
    text: str
    step: tuple[int, int] | None
    """If it is numbered, the lines of the first heading in its series and of itself."""


class _Outline:
    """Where a reader of Markdown has got to: under which headings, in which numbered step, after which words."""

    def __init__(self) -> None:
        self._headings: dict[str, _Heading] = {}
        self._lists: list[tuple[int, int]] = []  # the lines of each open numbered list, and of its current item
        self._paragraph = ""

    def add(self, before: Token, token: Token) -> None:
        line = token.map[0] if token.map else 0
        if before.type == "heading_open" and token.type == "inline":
            self._add_heading(before.tag, token.content, line)
        elif token.type == "inline":
            self._paragraph = token.content
        elif token.type == "ordered_list_open":
            self._lists.append((line, line))
        elif token.type == "list_item_open" and token.info:
            self._lists[-1] = (self._lists[-1][0], line)
        elif token.type == "ordered_list_close":
            self._lists.pop()

    def _add_heading(self, tag: str, text: str, line: int) -> None:
        number, sibling = _STEP_NUMBER.match(text), self._headings.get(tag)
        first = sibling.step[0] if number and number[1] != "1" and sibling and sibling.step else line
        outer = {other: heading for other, heading in self._headings.items() if other < tag}
        is_step = number and not any(_NUMBERS_CASES.search(heading.text) for heading in outer.values())
        self._headings, self._paragraph = outer | {tag: _Heading(text, (first, line) if is_step else None)}, ""

    @property
    def platform(self) -> Platform | None:
        return platform_of_last([heading.text for heading in self._headings.values()])

    def step_at(self, line: int) -> GuideStep:
        """Return the place of the code block at a line. One outside any numbered step is a guide by itself."""
        headings = list(self._headings.values())
        steps = [*(heading.step for heading in headings if heading.step), *self._lists[:1]]
        guide, item = steps[-1] if steps else (line, line)
        words = " ".join([*(heading.text for heading in headings[-1:]), self._paragraph])
        return GuideStep(guide, item, _offers_a_choice(words))


def _offers_a_choice(words: str) -> bool:
    return bool(_CHOICE.search(words)) or platform_named(words) is Platform.OTHER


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


def _statements(block: Excerpt, platform: Platform | None, step: GuideStep | None = None) -> Iterator[Statement]:
    """Parse a block line by line, since it may hold output or prose too, with a stray quote in it."""
    above, comment_above = platform, ""
    for line in as_typed(block).all(_LOGICAL_LINE):
        code, _, comment = line.text.partition("# ")
        if not code.strip() or (_MODULE_LINE.match(code) and platform_named(code)):
            above, comment_above = platform_named(line.text) or platform, comment
        if _OF_INTEREST.search(code):
            own = step._replace(is_aside=True) if step and _offers_a_choice(f"{comment_above} {comment}") else step
            yield PlatformBlock(platform_named(comment) or above, parse_shell(line), own)


# Which code blocks are instructions, and so may be edited


_SHELLS = ("", "sh", "bash", "zsh", "shell", "console", "shell-session", "shellsession", "sh-session", "terminal")
_HISTORICAL = re.compile(
    r"change.?log|\bchanges\b|history|\bnews\b|release.?notes?|\b(?:un)?released\b|\breleases\b|what.?s.?new"
    r"|\barchived?\b|\bposts\b|\b\d{4}-\d\d-\d\d|^\W*(?:(?:version|release)\W*)?v?\d+\.\d+(?:\.\d+|\W*$)"
    r"|(?:\bv|^(?:version|release) )\d+\.\d",
    re.IGNORECASE,
)
_CAUTION = re.compile(
    r"\b(?:not|cannot|never|no longer|dont|avoid\w*|wrong\w*|incorrect\w*|bad|mistakes?|pitfalls?|beware|instead of"
    r"|rather than|warn\w*|caution|danger\w*|br(?:eak|oke)\w*|fail\w*|crash\w*|errors?|bugs?|issues?|problems?"
    r"|reproduc\w+|unsupported|incompatible|deprecated|obsolete|outdated|legacy|old|older|former\w*|previous\w*"
    r"|earlier|used to|was|were|had|ran|output|prints?|logs?|transcript)\b"
    # The like in Chinese: negations, warnings, failures, output, and words for what is past.
    r"|[不勿别別禁非无無没沒未莫错錯误誤败敗旧舊弃棄废廢曾]|避免|警告|注意|小心|危[险險]|[问問][题題]|故障|[异異]常|崩[溃潰]"
    r"|[输輸]出|日[志誌]|[记記][录錄]|[历歷]史|履歴|更新|[变變]更|[发發][布佈]|[过過][时時]|[之以]前|[复復重][现現]"
    r"|n['\u2019]t\b|\bbefore\W*$|~~|[\u274c\u26a0\u26d4\u2717\u2718\U0001f6ab\U0001f44e]|:x:",
    re.IGNORECASE,
)
_INSTRUCTS = re.compile(
    r"\b(?:install(?:s|ing|ation)?|run|use|using|execute|type|enter|set ?up|get|create|commands?|following|follows"
    r"|first|then|next|steps?|pip|linux|gpus?|(?:py)?torch|jax)\b"
    r"|安[装裝]|[运運执執]行|使用|命令",
    re.IGNORECASE,
)
_OTHER_ALPHABET = re.compile(r"[\u0370-\u1fff\u3040-\u4dff\ua000-\ud7ff]")  # Chinese lies in the last gap
_REFERS_BACK = re.compile(r"^\W*(?:this|that|it)\b|\babove\b", re.IGNORECASE)
# No command begins like a sentence, a log's line or a shell's trace.
_OUTPUT = re.compile(r"\s*(?:[A-Z][a-z']+\b|[A-Z]+[: ]|\w+: |[-+=]+>? |\[|#\d+ |\d)")
_COMMAND = re.compile(r"(?:.*\\[ \t]*\n)*.*\S")
_ADMONITION = re.compile(r"^[ \t]*:::+ *\{?\.?\w(?P<title>.*)(?s:.*?)(?:^[ \t]*:::+ *$|\Z)", re.MULTILINE)
_RST_PARAGRAPH = re.compile(r"(?:^.*\S.*\n?)+", re.MULTILINE)
_RST_HEADING = re.compile(r"(?P<over>\W{3,}\n)?(?P<title>.+)\n(?P<under>[^\w\s]){3,}\s*")
_RST_CODE = re.compile(r"\s*\.\. +(?:code-block|code|sourcecode|prompt):: *(?P<language>\S*)")


class _ProseBlock(NamedTuple):
    """A heading, a paragraph or a code block."""

    text: str
    level: int
    """A heading's rank, or how deep any other block is nested."""
    is_heading: bool = False
    language: str | None = None
    """A code block's language, which may be empty. None for any other block."""
    lines: range = range(0)


def instruction_lines(file: TextFile, kind: ScriptKind) -> set[int]:
    """Return the numbers of the lines, from 1, that are in a code block for the reader to run.

    A document also shows commands to warn against them, to record what once was, or to quote a session. Words cannot
    prove what a block is for, so any sign of one of those rules it out.
    """
    if any(_HISTORICAL.search(name.replace("_", "-")) for name in Path(file.name).parts[-2:]):
        return set()
    text = file.text
    if kind is ScriptKind.PASTED:
        return set(range(1, text.count("\n") + 2)) if _holds_only_commands(text) else set()
    blocks = list(_markdown_blocks(text) if kind is ScriptKind.MARKDOWN else _rst_blocks(text))
    return {line for block in _instructions_among(blocks) for line in block.lines}


def _instructions_among(blocks: Sequence[_ProseBlock]) -> Iterator[_ProseBlock]:
    headings: list[_ProseBlock] = []
    leading: list[_ProseBlock] = []  # the last paragraph, after those of the lists or directives that it is in
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block.is_heading:
            headings, leading = _nest(block, headings), []
        elif block.language is None:
            leading = _nest(block, leading)
        elif _is_instruction(block, headings, leading) and not (following and _retracts_block(following)):
            yield block


def _nest(block: _ProseBlock, stack: Sequence[_ProseBlock]) -> list[_ProseBlock]:
    """Push a block on a stack, in place of those at its own level or deeper."""
    return [*(outer for outer in stack if outer.level < block.level), block]


def _is_instruction(code: _ProseBlock, headings: Sequence[_ProseBlock], leading: Sequence[_ProseBlock]) -> bool:
    """Whether a code block is there to be run, going by its own text and by all that leads up to it."""
    if code.language not in _SHELLS or not _holds_only_commands(code.text):
        return False
    if any(_HISTORICAL.search(heading.text) or _is_cautionary(heading.text) for heading in headings):
        return False
    return _leads_to_an_instruction(" ".join(paragraph.text for paragraph in leading))


def _is_cautionary(text: str) -> bool:
    """Whether the words warn, speak of the past or of output, or are in an alphabet in which we could not tell."""
    return bool(_CAUTION.search(text.replace("_", " ")) or _OTHER_ALPHABET.search(text))


def _leads_to_an_instruction(text: str) -> bool:
    """Whether the words before a block are known to instruct. It may also stand right under its heading."""
    return not text or (bool(_INSTRUCTS.search(text) or names_rocm(text)) and not _is_cautionary(text))


def _retracts_block(following: _ProseBlock) -> bool:
    """Whether the paragraph after a block casts doubt on it. One that ends in a colon is about the next block."""
    if following.is_heading or following.language is not None:
        return False
    is_about_it = _REFERS_BACK.search(following.text) or not following.text.rstrip("*_ \n").endswith(":")
    return bool(is_about_it) and _is_cautionary(following.text)


def _holds_only_commands(block: str) -> bool:
    """Whether a block has no output in it, and no comment that casts doubt on it."""
    commands = []
    for line in _COMMAND.findall(block):
        code, _, comment = line.partition("#")
        if _CAUTION.search(comment) or _OUTPUT.match(_PROMPT.sub("", line)):
            return False
        if code.strip() and not code.lstrip().startswith("```"):
            commands.append(line)
    # Where some lines have a prompt, the others are what those printed.
    return len({_PROMPT.match(line) is None for line in commands}) <= 1


def _markdown_blocks(source: str) -> Iterator[_ProseBlock]:
    """Yield the blocks of a Markdown file, except code that is quoted, commented out or in a box that warns."""
    from markdown_it import MarkdownIt

    def blank(found: re.Match[str]) -> str:
        return "\n" * found[0].count("\n")

    source = _without_comments(source)
    source = _ADMONITION.sub(lambda box: blank(box) if _CAUTION.search(box[0].partition("\n")[0]) else box[0], source)
    tokens = MarkdownIt("commonmark", {"html": False}).parse(source)
    quotes = 0
    for before, token in zip(tokens[:1] + tokens, tokens, strict=False):
        if token.tag == "blockquote":
            quotes += token.nesting
        elif token.type == "inline" and before.type == "heading_open":
            yield _ProseBlock(token.content, int(before.tag[1]), is_heading=True)
        elif token.type == "inline":
            yield _ProseBlock(token.content, before.level)
        elif token.type in ("fence", "code_block") and token.map and not quotes:
            # A title after the language may warn too.
            language = token.info if _CAUTION.search(token.info) else token.info.strip("{.} ").partition(" ")[0]
            yield _ProseBlock(token.content, token.level, language=language.lower(), lines=_line_numbers(*token.map))


def _rst_blocks(source: str) -> Iterator[_ProseBlock]:
    """Yield the blocks of a reStructuredText file.

    A code block is what is indented below a directive for code, or below a paragraph that ends in `::`.
    """
    ranks: dict[tuple[bool, str], int] = {}  # a heading's rank goes by the order in which its style first appears
    language, outer_indent = None, 0
    line, position = 0, 0
    for found in _RST_PARAGRAPH.finditer(source):
        text = found[0]
        line, position = line + source.count("\n", position, found.start()), found.start()
        indent = len(text) - len(text.lstrip())
        if language is not None and indent > outer_indent:
            yield _ProseBlock(text, indent, language=language, lines=_line_numbers(line, line + len(text.splitlines())))
            continue
        language, outer_indent = None, indent
        if heading := _RST_HEADING.fullmatch(text):
            rank = ranks.setdefault((bool(heading["over"]), heading["under"]), len(ranks))
            yield _ProseBlock(heading["title"], rank, is_heading=True)
        elif directive := _RST_CODE.match(text):
            language = text if _CAUTION.search(text) else directive["language"]
        else:
            yield _ProseBlock(text, indent)
            language = "" if text.rstrip().endswith("::") and not text.lstrip().startswith("..") else None


def _line_numbers(start: int, end: int) -> range:
    """Convert a range of lines that is counted from 0 to line numbers from 1."""
    return range(start + 1, end + 1)
