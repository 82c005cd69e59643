"""Follow each way through a program, and note the pip commands on it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rocmpin.scripts import commands
from rocmpin.scripts.commands import (
    SETTING_VARIABLES,
    Argument,
    NewEnvironment,
    PipCommand,
    arguments_of,
    modules_after,
    pip_command,
)
from rocmpin.scripts.runs import BlindSpot, Run, Step, Whereabouts
from rocmpin.scripts.statements import (
    Arm,
    Aside,
    Assignment,
    Block,
    Branches,
    Command,
    Copy,
    Function,
    Labelled,
    Overwrite,
    Program,
    Statement,
    Subshell,
    UnseenInstall,
    flattened,
)
from rocmpin.scripts.words import SCRIPT_DIRECTORY, Excerpt, Value, Variables, fields_of, names_used_in, value_of
from rocmpin.target import Platform

MOST_WAYS = 32
"""Each `if` doubles the ways through a script. Past this many, only the first way still forks."""
_MOST_STATEMENTS = 50_000
# CI systems and Slurm set these to the checkout, or to some directory in it.
_PRESET = dict.fromkeys(
    ("GITHUB_WORKSPACE", "CI_PROJECT_DIR", "SLURM_SUBMIT_DIR"), (Excerpt.made_up(SCRIPT_DIRECTORY),)
)
_PIP_SETTING = re.compile(r"(?:global|install)\.([\w-]+)")


class TooIntricate(Exception):
    """Functions that call each other can make a short script endless."""


class _Way(NamedTuple):
    """One way through a program, as far as it has come."""

    run: Run
    variables: Variables
    whereabouts: Whereabouts
    pip_settings: Variables
    """What `pip config` has stored, by the names of the variables that set the same."""
    made: tuple[NewEnvironment, ...] = ()
    """The environments that have been made and not yet used."""
    exported: frozenset[str] = frozenset()
    leaving: str = ""
    """`return` or `exit`, until it has reached the end of its function or its shell."""


class _Context(NamedTuple):
    """What the statements round the current one say of it."""

    guard: Platform | None = None
    is_conditional: bool = False
    quotes_taken: str = ""
    calls: tuple[str, ...] = ()


def trace(program: Program, frameworks: Collection[str]) -> list[Run]:
    """The runs that install something, each once."""
    return _Tracer(program._replace(body=pruned(program.body)), frameworks).runs()


class _Tracer:
    def __init__(self, program: Program, frameworks: Collection[str]) -> None:
        self._program = program
        self._frameworks = frameworks
        self._functions = {one.name: one.body for one in flattened(program.body) if isinstance(one, Function)}
        self._uncalled = dict(self._functions)
        self._finished: list[Run] = []
        self._budget = _MOST_STATEMENTS

    def runs(self) -> list[Run]:
        program = self._program
        run = Run(image=program.image, python=program.python, platform=program.platform, is_linux=program.is_linux)
        start = _Way(run, _PRESET, Whereabouts("/" if program.image else "."), pip_settings={})
        ways = self._follow(program.body, [start], _Context())
        self._finished += [way.run for way in ways]
        # A file of functions is there for another script to call, one at a time.
        afresh = (ways or [start])[0]._replace(run=run, leaving="")
        for name in list(self._functions):
            if name in self._uncalled:
                self._finished += [way.run for way in self._call(name, [], afresh, _Context(is_conditional=True))]
        return [run for run in dict.fromkeys(self._finished) if run.commands]

    def _follow(self, statements: Sequence[Statement], ways: list[_Way], context: _Context) -> list[_Way]:
        left: list[_Way] = []
        for statement in statements:
            self._budget -= len(ways)
            if self._budget < 0:
                raise TooIntricate
            if isinstance(statement, Branches):
                ways = self._choose(statement.arms, ways, context)
            else:
                ways = _distinct(after for way in ways for after in self._execute(statement, way, context))
            left += [way for way in ways if way.leaving]
            ways = [way for way in ways if not way.leaving]
        return [*ways, *left]

    def _choose(self, arms: Sequence[Arm], ways: list[_Way], context: _Context) -> list[_Way]:
        outcomes: list[_Way] = []
        for way in ways:
            # A way that has taken another platform's branch does not go on to take ROCm's.
            possible = [arm for arm in arms if (way.run.platform, arm.platform) != (Platform.OTHER, Platform.ROCM)]
            afters = [after for arm in possible or arms for after in self._take(arm, way, context)]
            if len(ways) >= MOST_WAYS and way is not ways[0]:
                afters = afters[:1]
            outcomes = _distinct([*outcomes, *_with_skips_marked(way, afters)])
        return outcomes

    def _take(self, arm: Arm, way: _Way, context: _Context) -> list[_Way]:
        inside = context._replace(guard=arm.platform or context.guard, is_conditional=True)
        afters = self._follow(arm.body, [way], inside)
        # An arm that changes nothing of interest says nothing of the platform.
        return [after if after == way else after._replace(run=_having_taken(arm, after.run)) for after in afters]

    def _execute(self, statement: Statement, way: _Way, context: _Context) -> list[_Way]:
        match statement:
            case Command():
                return self._command(statement, way, context)
            case Assignment():
                exported = way.exported | {statement.name} if statement.exports else way.exported
                return [way._replace(variables=_assigned(way.variables, [statement]), exported=exported)]
            case Overwrite(path):
                return [way._replace(whereabouts=way.whereabouts.after_writing(value_of(path, way.variables).text))]
            case Subshell():
                return self._in_subshell(statement, way, context)
            case Aside(body):
                self._finished += [after.run for after in self._follow(body, [way], context)]
                return [way]
            case Labelled(platform, body):
                return self._follow(body, [way], context._replace(guard=platform))
            case Copy(sources, destination):
                paths = [source.text for source in fields_of(sources, way.variables)]
                whereabouts = way.whereabouts.after_copy(paths, value_of(destination, way.variables).text)
                return [way._replace(whereabouts=whereabouts)]
            case UnseenInstall(gap):
                return [_with_step(way, gap)]
        return [way]

    def _in_subshell(self, subshell: Subshell, way: _Way, context: _Context) -> list[_Way]:
        inside = context._replace(quotes_taken=context.quotes_taken + subshell.quotes)
        return [
            after._replace(variables=way.variables, exported=way.exported, whereabouts=way.whereabouts, leaving="")
            for after in self._follow(subshell.body, [way], inside)
        ]

    def _command(self, command: Command, way: _Way, context: _Context) -> list[_Way]:
        arguments = arguments_of(command.words, way.variables)
        texts = [argument.value.text for argument in arguments]
        if not texts:
            return [way]
        way = self._in_environment_used(texts, way)
        if pip := pip_command(arguments, _seen_by_pip(way, command)):
            return [_after_pip(pip, way, context)]
        if texts[0] in self._functions:
            return self._call(texts[0], arguments[1:], way, context)
        if texts[0] == "exit" and texts[-1].isdigit() and texts[-1] != "0":
            return []  # after a failure, nobody uses what has been installed so far
        return [_after_other_command(texts, way, self._frameworks)]

    def _in_environment_used(self, texts: Sequence[str], way: _Way) -> _Way:
        """The first use of a new environment ends one run and begins another."""
        on_path = [value.text for value in way.variables.get("PATH", ())]
        used = next((one for one in reversed(way.made) if one.is_used_by([*texts, *on_path])), None)
        if used is None:
            return way
        self._finished.append(way.run)
        run = way.run._replace(steps=(), python=used.python or way.run.python, is_own_environment=True)
        return way._replace(run=run, made=tuple(one for one in way.made if one is not used))

    def _call(self, name: str, arguments: Sequence[Argument], way: _Way, context: _Context) -> list[_Way]:
        if name in context.calls:
            return [way]
        self._uncalled.pop(name, None)
        values = [argument.value for argument in arguments]
        positional = {str(number): (value,) for number, value in enumerate(values, 1)}
        inside = way._replace(variables={**_named(way.variables), **positional, "@": tuple(values), "*": tuple(values)})
        afters = self._follow(self._functions[name], [inside], context._replace(calls=(*context.calls, name)))
        outside = {name: value for name, value in way.variables.items() if not name.isidentifier()}
        afters = [after._replace(leaving="") if after.leaving == "return" else after for after in afters]
        return [after._replace(variables={**_named(after.variables), **outside}) for after in afters]


def _named(variables: Variables) -> dict[str, Value]:
    """All but a function's arguments."""
    return {name: value for name, value in variables.items() if name.isidentifier()}


def _assigned(variables: Variables, assignments: Sequence[Assignment]) -> Variables:
    for assignment in assignments:
        before = variables.get(assignment.name, ()) if assignment.appends else ()
        if assignment.is_array:
            value = (*before, *fields_of(assignment.words, variables))
        else:
            value = (Excerpt.joined([*before, value_of(assignment.words[0], variables)]),)
        variables = {**variables, assignment.name: value}
    return variables


def _seen_by_pip(way: _Way, command: Command) -> Variables:
    variables = _assigned(way.variables, command.assignments)
    names = way.exported.union(assignment.name for assignment in command.assignments)
    return {**way.pip_settings, **{name: variables[name] for name in names if Excerpt.joined(variables[name]).text}}


def _after_pip(pip: PipCommand, way: _Way, context: _Context) -> _Way:
    if pip.action != "config":
        step = Step(pip, way.whereabouts, way.run.modules, context.guard, context.is_conditional, context.quotes_taken)
        return way if pip.has("--dry-run") else _with_step(way, step)
    match pip.operands:
        case (_, key, *setting) if found := _PIP_SETTING.fullmatch(key.value.text):
            # `set` gives a value and `unset` none.
            name, value = "PIP_" + found[1].upper().replace("-", "_"), tuple(one.value for one in setting)
            if pip.operands[0].value.text != "get":
                return way._replace(pip_settings={**way.pip_settings, name: value})
    return way


def _after_other_command(texts: Sequence[str], way: _Way, frameworks: Collection[str]) -> _Way:
    if texts[0] in ("return", "exit"):
        return way._replace(leaving=texts[0])
    if texts[0] in ("cd", "pushd", "popd"):
        return way._replace(whereabouts=way.whereabouts.after_cd(texts[-1] if texts[1:] else "-"))
    if texts[0] in ("module", "ml"):
        return way._replace(run=way.run._replace(modules=modules_after(texts, way.run.modules)))
    if commands.installs_unseen(texts, frameworks):
        return _with_step(way, BlindSpot.UNSEEN)
    if made := commands.environment_made(texts):
        return way._replace(made=(*way.made, made))
    is_entering_own = way.run.is_own_environment and "activate" in " ".join(texts)
    return _with_step(way, BlindSpot.PREPARED) if commands.may_prepare(texts) and not is_entering_own else way


def _with_step(way: _Way, step: Step | BlindSpot) -> _Way:
    if isinstance(step, BlindSpot) and way.run.steps[-1:] == (step,):
        return way
    return way._replace(run=way.run._replace(steps=(*way.run.steps, step)))


def _having_taken(arm: Arm, run: Run) -> Run:
    platform = Platform.OTHER if arm.platform is Platform.OTHER else run.platform
    return run._replace(platform=platform, tests_release=run.tests_release or arm.tests_release)


def _with_skips_marked(before: _Way, afters: Sequence[_Way]) -> Sequence[_Way]:
    if all(after.run.commands == before.run.commands for after in afters):
        return afters
    return [
        _with_step(after, BlindSpot.SKIPPED) if after.run.commands == before.run.commands else after for after in afters
    ]


def _distinct(ways: Iterable[_Way]) -> list[_Way]:
    kept: list[_Way] = []
    for way in ways:
        if way not in kept:
            kept.append(way)
    return kept


# Cut a program down to the statements that can bear on what it installs.
# Most of a script does other things, and each `if` among those would double the ways to follow.


_NAMES_PIP = re.compile(r"pip(?![a-z])", re.IGNORECASE)
_ACTS_ON_ENVIRONMENT = re.compile(
    r"(?:module|ml|cd|pushd|popd|virtualenv|source|\.|(?:ba)?sh|\S+\.sh) "
    r"|.* (?:venv|create|activate|sync|install|develop) "
)
_LEAVES = ("exit", "return")


def pruned(program: Sequence[Statement]) -> list[Statement]:
    return _Relevance(program).kept(program)


class _Relevance:
    def __init__(self, program: Sequence[Statement]) -> None:
        self._statements = list(flattened(program))
        self._assignments = [one for one in self._statements if isinstance(one, Assignment)]
        self._hold_pip = {one.name for one in self._assignments if _NAMES_PIP.search(_joined(one.words))}
        self._functions: set[str] = set()
        self._variables = {*SETTING_VARIABLES, "PATH"}
        # What matters uses variables, whose assignments then matter, and so do the functions round those.
        while self._take_in_more():
            pass

    def _take_in_more(self) -> bool:
        known = len(self._functions) + len(self._variables)
        # A variable is as a rule set above its use, so that going upwards finds a whole chain at once.
        for statement in reversed(self._statements):
            if isinstance(statement, Function) and any(map(self._matters, flattened(statement.body))):
                self._functions.add(statement.name)
            elif self._matters(statement):
                self._variables |= names_used_in(_words_of(statement))
        return len(self._functions) + len(self._variables) > known

    def _matters(self, statement: Statement) -> bool:
        """In itself, whatever is inside it."""
        if isinstance(statement, Assignment):
            return statement.name in self._variables
        if isinstance(statement, Command):
            return self._command_matters(statement.words)
        return not isinstance(statement, Branches | Block)

    def _command_matters(self, words: Sequence[Excerpt]) -> bool:
        line = _joined(words)
        program = line.partition(" ")[0]
        if program in ("echo", "printf", "apt", "apt-get", "dnf", "yum"):
            return False
        runs_pip = _NAMES_PIP.search(line) or self._hold_pip & names_used_in(words)
        return bool(runs_pip or program in self._functions or _ACTS_ON_ENVIRONMENT.match(line))

    def kept(self, statements: Sequence[Statement]) -> list[Statement]:
        kept: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Branches):
                arms = [arm._replace(body=self.kept(arm.body)) for arm in statement.arms]
                # A check that only gives up when something is amiss is taken to pass.
                if not all(_leaves(inner) for arm in arms for inner in arm.body):
                    kept.append(Branches(arms))
            elif isinstance(statement, Block):
                body = self.kept(statement.body)
                kept += [] if all(map(_leaves, body)) else [statement._replace(body=body)]
            elif self._matters(statement) or _leaves(statement):
                kept.append(statement)
        return kept


def _leaves(statement: Statement) -> bool:
    return isinstance(statement, Command) and any(word.text in _LEAVES for word in statement.words[:1])


def _joined(words: Sequence[Excerpt]) -> str:
    return "".join(f"{word.text} " for word in words)


def _words_of(statement: Statement) -> Sequence[Excerpt]:
    if isinstance(statement, Command):
        return [*statement.words, *(word for assignment in statement.assignments for word in assignment.words)]
    if isinstance(statement, Copy):
        return [*statement.sources, statement.destination]
    return statement.words if isinstance(statement, Assignment) else ()
