"""Parse shell code into statements. tree-sitter finds the structure, and carries on past what is not valid."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import dropwhile, pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from rocmpin.scripts.settings import names_settings_file
from rocmpin.scripts.statements import (
    BOTH_QUOTES,
    Arm,
    Assignment,
    Branches,
    Command,
    Deferred,
    Function,
    Statement,
    Subshell,
    UnseenInstall,
    Write,
    in_double_quotes,
)
from rocmpin.scripts.words import EMPTY, Excerpt
from rocmpin.target import Platform, platform_named

_COMMENT_OR_CONTINUATION = re.compile(r"(?<!\S)#.*|(?P<continuation>\\[ \t]*\n)")
_SHELL = re.compile(r'"?(?:\S*/)?(?:(?:ba|z|da)?sh|su)"?')  # a Dockerfile's exec form quotes every word
_TAKES_CODE = re.compile(r'"?-[a-z]*c"?')
_TESTS = ("test_command", "negated_command")
_TESTING_COMMAND = re.compile(r"(?:test|command -v|which|type|hash|grep|lspci|lsmod|\S+-smi|rocminfo)\b")
_RUNS_ELSEWHERE = ("docker", "podman", "apptainer", "singularity", "ssh")
_DEPENDENCY_FILE = re.compile(r"""\.(?:txt|in|toml)["']?$""")
_ONLY_READS = ("cat", "grep", "ls", "test", "echo", "printf", "chmod", "chown", "mkdir", "touch")
_ASSIGNS = re.compile(r"""["']?(?P<name>\w+)=""")
_QUOTED_INSTALL = re.compile(r"""["'](pip3? install .*)["']""")
_HOLD_NO_STATEMENTS = ("comment", "test_command")

_NEGATION = re.compile(r"""!|\s-(?:z|ne)\s|(?:=|-eq)\s*["']?(?:0|false|off|no|)["']?\s*(?:\]|\)|$)""", re.IGNORECASE)
_NEVER = ("false", "${{ false }}")  # how a block is commented out
_RELEASE = re.compile(r"\d\.\d|(?:version|ver)\b.*\d", re.IGNORECASE)


def parse_shell(code: Excerpt) -> list[Statement]:
    """Return the statements of shell code, whose words keep their places in the file."""
    code = _without_continuations(code)
    # With one byte for each character, the parser's positions are the text's.
    tree = _parser().parse(code.text.encode("ascii", "replace"))
    return _SyntaxTreeReader(code).statements([tree.root_node])


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _without_continuations(code: Excerpt) -> Excerpt:
    """Join continued lines, since the grammar splits a word at a backslash.

    A space after the backslash is forgiven, as Docker forgives it.
    """
    return code.replacing(_COMMENT_OR_CONTINUATION, lambda found: EMPTY if found["continuation"] else code.group(found))


class _SyntaxTreeReader:
    """Turns tree-sitter's nodes into statements, with a method for each construct."""

    def __init__(self, code: Excerpt) -> None:
        self._code = code

    def statements(self, nodes: Iterable[Node]) -> list[Statement]:
        return [statement for node in nodes for statement in self._read(node)]

    def _read(self, node: Node) -> Sequence[Statement]:
        match node.type:
            case "command":
                return [*self._substitutions(node), *self._command(node)]
            case "redirected_statement":
                return self._redirected(node)
            case "variable_assignment":
                return [*self._substitutions(node), self._assignment(node)._replace(exports=False)]
            case "unset_command":
                return [Assignment(name.text, [EMPTY]) for name in self._words(node.named_children)]
            case "declaration_command":
                return [*self._substitutions(node), *self._declaration(node)]
            case "if_statement":
                return self._if(node)
            case "case_statement":
                return self._case(node)
            case "list":
                return self._and_or(node)
            case "function_definition":
                name, body = node.children_by_field_name("name"), node.children_by_field_name("body")
                return [Function(self._text(name), self.statements(body))]
            case "for_statement":
                return self._for(node)
            case "subshell":
                return [Subshell(self.statements(node.named_children))]
        return [] if node.type in _HOLD_NO_STATEMENTS else self.statements(node.named_children)

    def _text(self, nodes: Sequence[Node]) -> str:
        return self._code.text[nodes[0].start_byte : nodes[-1].end_byte] if nodes else ""

    def _words(self, nodes: Iterable[Node]) -> list[Excerpt]:
        """Return the words of these nodes. Nodes that touch are one word, though the grammar splits `$A-$B/c`."""
        spans: list[list[int]] = []
        for node in nodes:
            if spans and spans[-1][1] == node.start_byte:
                spans[-1][1] = node.end_byte
            else:
                spans.append([node.start_byte, node.end_byte])
        return [self._code.part(start, end) for start, end in spans]

    def _substitutions(self, node: Node) -> Iterator[Subshell]:
        """Yield the commands in `$(...)`, which run before the statement that they are part of."""
        for child in node.named_children:
            if child.type == "command_substitution":
                is_in_backticks = child.children[0].type == "`"
                yield Subshell(self.statements(child.named_children), BOTH_QUOTES if is_in_backticks else "")
            else:
                yield from self._substitutions(child)

    def _command(self, node: Node) -> Sequence[Statement]:
        assignments = self._assignments(node)
        parts = [child for child in node.children if not child.type.endswith(("_assignment", "_redirect"))]
        words = self._words(parts)
        texts = [word.text for word in words]
        if texts[:1] == ["sed"] and any(text.startswith("-i") for text in texts):
            return _writes(words)
        # Inside a container, or on another machine, anything may be installed already.
        unseen = [UnseenInstall()] if any(text in _RUNS_ELSEWHERE for text in texts[:3]) else []
        if code := _code_passed_to_shell(words):
            return [*unseen, Subshell([*assignments, *parse_shell(code.part(1, -1))], _quotes_of(code))]
        # Any command that names a file of settings may change it, as cp, tee and ln do.
        settings_files = [word for word in words if names_settings_file(word.text) and texts[0] not in _ONLY_READS]
        return [*unseen, Command(words, assignments), *_writes(settings_files[-1:])]

    def _declaration(self, node: Node) -> Sequence[Statement]:
        assignments = self._assignments(node)
        if node.children[0].type != "export":
            return [assignment._replace(exports=False) for assignment in assignments]
        names = self._words(child for child in node.children if child.type == "variable_name")
        unchanged = [Assignment(name.text, [Excerpt.synthetic(f"${{{name.text}-}}")]) for name in names]
        return [*assignments, *unchanged, *_deferred_installs(assignments)]

    def _redirected(self, node: Node) -> Sequence[Statement]:
        statements = self.statements(node.children_by_field_name("body"))
        redirects = list(_redirects_of(node))
        statements += self.statements(_parts_of(redirects, "pipeline"))
        heredocs = self._words(_parts_of(redirects, "heredoc_body"))
        targets, later_words = self._targets_and_later_words(redirects)
        last = statements[-1] if statements else None
        if not isinstance(last, Command):
            return [*statements, *_writes(targets)]
        if heredocs and any(_SHELL.fullmatch(word.text) for word in last.words):
            return [*statements[:-1], Subshell(parse_shell(heredocs[0]))]
        # After `a && b`, the redirection is b's alone.
        writers = statements if node.children[0].type == "compound_statement" else [last]
        writes = [write for writer in writers for write in _writes(targets, _printed_by(writer, heredocs))]
        return [*statements[:-1], last._replace(words=[*last.words, *later_words]), *writes]

    def _targets_and_later_words(self, redirects: Sequence[Node]) -> tuple[list[Excerpt], list[Excerpt]]:
        """Return the files that are written, and the arguments that follow them.

        The grammar takes every word after a redirection for its target, as in the unquoted `torch>=2.1 numpy`.
        """
        targets, later_words = [], []
        for redirect in redirects:
            words = self._words(redirect.children_by_field_name("destination"))
            targets += words[:1] if _parts_of([redirect], ">", ">>") else []
            later_words += words[1:]
        return targets, later_words

    def _assignments(self, node: Node) -> list[Assignment]:
        return [self._assignment(child) for child in node.children if child.type == "variable_assignment"]

    def _assignment(self, node: Node) -> Assignment:
        name, value = self._text(node.children_by_field_name("name")), node.child_by_field_name("value")
        appends = any(child.type == "+=" for child in node.children)
        if value and value.type == "array":
            elements = (child for child in value.named_children if child.type != "comment")
            return Assignment(name, self._words(elements), is_array=True, appends=appends)
        return Assignment(name, self._words([value]) if value else [EMPTY], appends=appends)

    def _if(self, node: Node) -> Sequence[Statement]:
        clauses = [node, *(child for child in node.children if child.type == "elif_clause")]
        parts = [_condition_and_body(clause) for clause in clauses]
        cases = [(self._text(condition), self.statements(body)) for condition, body in parts]
        otherwise = self.statements(child for child in node.children if child.type == "else_clause")
        # The first condition always runs, and may be an install itself: `if ! pip install ...`.
        return [*self.statements(parts[0][0]), choice_among(cases, otherwise)]

    def _case(self, node: Node) -> Sequence[Statement]:
        subject = self._text(node.children_by_field_name("value"))
        cases: list[tuple[str, Sequence[Statement]]] = []
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            body = self.statements(child for child in item.named_children if child not in patterns)
            if self._text(patterns) == "*":
                return [choice_among(cases, body)]
            cases.append((f"{subject} is {self._text(patterns)}", body))
        return [choice_among(cases)]

    def _and_or(self, node: Node) -> list[Statement]:
        """Read `a && b` as two steps, unless `a` is a test. What follows `||` is only a possibility."""
        links = []
        while node.type == "list" and node.named_child_count >= 2:  # a loop, as a RUN may chain hundreds
            links.append(node)
            node = node.named_children[0]
        statements = self.statements([node])
        for link in reversed(links):
            left, right = link.named_children[0], self.statements(link.named_children[-1:])
            is_test = left.type in _TESTS or (left.type != "list" and _TESTING_COMMAND.match(self._text([left])))
            condition = self._text([left]) if is_test else ""
            if any(child.type == "||" for child in link.children):
                # An install that is tried in the place of another finds nothing of that one there.
                is_fallback = all(" install " in self._text([side]) for side in link.named_children)
                tried = [statements.pop()] if is_fallback and statements else []
                statements.append(choice_among([(condition, tried)], otherwise=right))
            else:
                statements += [choice_among([(condition, right)])] if is_test else right
        return statements

    def _for(self, node: Node) -> Sequence[Statement]:
        """Read a loop as a choice among its values, so that each iteration is followed by itself."""
        name, body = self._text(node.children_by_field_name("variable")), node.children_by_field_name("body")
        values = self._words(node.children_by_field_name("value")) or [Excerpt.synthetic("$1")]
        *earlier, last = ([Assignment(name, [value])] for value in values)
        return [choice_among([("", start) for start in earlier], otherwise=last), *self.statements(body)]


def _condition_and_body(clause: Node) -> tuple[list[Node], list[Node]]:
    then = next((child.start_byte for child in clause.children if child.type == "then"), clause.end_byte)
    own = [child for child in clause.named_children if child.type not in ("elif_clause", "else_clause", "comment")]
    condition = [child for child in own if child.start_byte < then]
    body = [child for child in own if child.start_byte >= then]
    return condition, body


def _deferred_installs(exported: Sequence[Assignment]) -> Iterator[Deferred]:
    """Yield the pip commands that are exported whole, and so are there for a launcher to run."""
    for assignment in exported:
        for value in assignment.words:
            if _QUOTED_INSTALL.fullmatch(value.text):
                yield Deferred([Subshell(parse_shell(value.part(1, -1)), BOTH_QUOTES)])


def _redirects_of(node: Node) -> Iterator[Node]:
    """Yield the redirections of a statement. The grammar puts those that follow a here-document inside that."""
    for redirect in node.children_by_field_name("redirect"):
        yield redirect
        yield from _redirects_of(redirect)


def _parts_of(nodes: Iterable[Node], *types: str) -> list[Node]:
    return [child for node in nodes for child in node.children if child.type in types]


def _printed_by(statement: Statement, heredocs: Sequence[Excerpt]) -> Excerpt | None:
    """Return a word for what a statement prints, if it is the plainest `echo` or `cat`."""
    if not isinstance(statement, Command):
        return None
    match [word.text for word in statement.words]:
        case ["cat"] if heredocs:
            return in_double_quotes(heredocs[0])
        case ["echo", text] if "\\" not in text:
            return statement.words[1]
    return None


def _writes(paths: Sequence[Excerpt], content: Excerpt | None = None) -> list[Statement]:
    """Return the writes to those of these files that bear on an install."""
    writes: list[Statement] = []
    for path in paths:
        assigned = content and "\n" not in content.text and _ASSIGNS.match(content.text)
        if content and assigned and "GITHUB_ENV" in path.text:
            value = Excerpt.joined([content.part(0, assigned.start("name")), content.part(assigned.end())])
            writes.append(Assignment(assigned["name"], [value], is_for_later_steps=True))
        elif _DEPENDENCY_FILE.search(path.text) or names_settings_file(path.text):
            writes.append(Write(path, content))
    return writes


def _quotes_of(code: Excerpt) -> str:
    """Return the quote round the code, or both if the inner shell would not get it just as it is written."""
    quote, inside = code.text[0], code.text[1:-1]
    return BOTH_QUOTES if quote in inside or (quote == '"' and "\\" in inside) else quote


def _code_passed_to_shell(words: Sequence[Excerpt]) -> Excerpt | None:
    """Return the quoted word of `bash -c "..."`, if the command is one."""
    after_shell = dropwhile(lambda word: not _SHELL.fullmatch(word.text), words)
    for option, code in pairwise(after_shell):
        if _TAKES_CODE.fullmatch(option.text) and code.text[:1] in ("'", '"'):
            return code
    return None


# Conditions


def choice_among(cases: Sequence[tuple[str, Sequence[Statement]]], otherwise: Sequence[Statement] = ()) -> Branches:
    """Return the branches for these cases, each of which is a condition and what runs if it holds.

    A condition's words may name a platform. Its value is never worked out, as a user can change it.
    """
    arms, remainder = [], None
    for written, body in cases:
        condition = " ".join(written.split())[:500]
        if condition in _NEVER:
            continue
        if_true, if_false = _platforms_of(condition)
        tests_release = if_true is Platform.ROCM and _RELEASE.search(condition) is not None
        arms.append(Arm(body, if_true or remainder, tests_release))
        remainder = if_false or remainder
    return Branches([*arms, Arm(otherwise, remainder, any(arm.tests_release for arm in arms))])


def _platforms_of(condition: str) -> tuple[Platform | None, Platform | None]:
    """Return the platform where a condition holds, and the one where it does not.

    What is not ROCm is another platform, but what is not CUDA may be any.
    """
    named = platform_named(condition)
    opposite = Platform.OTHER if named is Platform.ROCM else None
    is_negated = len(_NEGATION.findall(condition)) % 2 == 1
    return (opposite, named) if is_negated else (named, opposite)
