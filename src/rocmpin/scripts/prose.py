"""The commands in a document or a notebook, and which of a document's code blocks are instructions."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.scripts.kinds import Kind
from rocmpin.scripts.shell import parse_shell
from rocmpin.scripts.statements import Labelled, Program, Statement, Subshell
from rocmpin.scripts.words import Excerpt
from rocmpin.target import Platform, names_rocm, platform_named, platform_of_last

if TYPE_CHECKING:
    from markdown_it.token import Token


# The commands in a document, or pasted from one, each with the platform that the words above it name.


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


# Tell which code blocks of a document are instructions, and so may be edited.
# A document also shows commands to warn against them, to record what once was, or to quote a session. Words cannot
# prove what a block is for, so any sign of one of those rules it out.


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


# A Jupyter notebook, as the shell commands of its code cells, top to bottom.


_SHELL_CELL = re.compile(r"\s*%%(?:bash|sh|script (?:ba)?sh)\b.*")
# IPython takes a bare `pip install` for the magic, too.
_SHELL_LINE = re.compile(
    r"^[ \t]*(?:(?P<bang>!)|%(?=pip|uv|cd|env)|(?=pip3? +install))(?P<code>(?:.*\\\n)*.*)", re.MULTILINE
)
_PYTHON_EXPRESSION = re.compile(r"(?<!\$)\{[^{}\n]*\}")
_ENV_MAGIC = re.compile(r"\Aenv +(?=\w+=)")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


class _Placed(str):
    """A JSON string that knows where it is written."""

    span = (0, 0)


def read_notebook(file: TextFile) -> list[Program]:
    source = file.text
    try:
        parsed = json.loads(source, object_pairs_hook=tuple)  # as pairs, so that a repeated key is not lost
    except json.JSONDecodeError as error:
        raise InputError(f"invalid JSON: {error.msg}", file.name, error.lineno) from None
    notebook = _with_places(parsed, _JSON_STRING.finditer(source))
    cells = [_code_of(cell, source) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    return [Program([Labelled(_platform_of(cell), list(_cell_statements(cell))) for cell in cells])]


def _with_places(value: Any, written: Iterator[re.Match[str]]) -> Any:
    """Give each string of a JSON value its place. With the keys, they come in the order in which they are written.

    A search for a line's text would not do, since a Markdown cell or an output may hold the same line.
    """
    if isinstance(value, str):
        placed, quoted = _Placed(value), next(written)
        placed.span = quoted.start() + 1, quoted.end() - 1
        return placed
    if isinstance(value, list):
        return [_with_places(item, written) for item in value]
    if isinstance(value, tuple):
        return {_with_places(key, written): _with_places(item, written) for key, item in value}
    return value


def _code_of(cell: dict[str, Any], source: str) -> Excerpt:
    lines: list[Any] = [cell["source"]] if isinstance(cell["source"], str) else cell["source"]
    return Excerpt.joined(Excerpt.decoded(line, source, *line.span) for line in lines)


def _platform_of(cell: Excerpt) -> Platform | None:
    """A notebook may have a cell for each platform, under a comment that says which."""
    return platform_named(cell.text.partition("\n")[0]) if cell.text.startswith("#") else None


def _cell_statements(cell: Excerpt) -> Iterator[Statement]:
    if magic := _SHELL_CELL.match(cell.text):
        yield Subshell(parse_shell(cell.part(magic.end())))
        return
    for line in _SHELL_LINE.finditer(cell.text):
        code = cell.group(line, "code").replacing(_PYTHON_EXPRESSION, "${python_value}")
        # A magic acts on the kernel itself, so `%cd` and `%env` last.
        yield from [Subshell(parse_shell(code))] if line["bang"] else parse_shell(code.replacing(_ENV_MAGIC, ""))
