"""What else in a script depends on the text of a command, worked out once for all its commands."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from functools import cached_property

from rocmpin.files import STDIN
from rocmpin.platforms import Platform, names_rocm, platform_named
from rocmpin.scripts.commands import SETTING_VARIABLES, Argument, PipCommand
from rocmpin.scripts.excerpt import Excerpt
from rocmpin.scripts.expansion import names_used_in
from rocmpin.scripts.instructions import instruction_lines
from rocmpin.scripts.kinds import Kind
from rocmpin.scripts.reader import Script

Reader = tuple[PipCommand, Argument]
"""An argument that takes its value from a variable, with its command."""

# The last assignment on a line. `torch==` in a value is none.
_NAME_BEING_SET = re.compile(r"([\w-]+)(?:=(?!=)|:-|: +)(?:(?!\w+=(?!=)).)*$")
_VARIABLE_USE = re.compile(r"(?:\$\{?[#!]?|\benv\.|\{\{ *)(\w+)")
_NUMBER_ENDING_IN_ZERO = re.compile(r": +\d+\.\d*0 *(?:[#,}]|$)")
_PLACEHOLDER_THEN_NEW_LINE = re.compile(r"\{\{.*\n")


class Usage:
    """An index of a script, so that an edit can be checked without going through all the script again."""

    def __init__(self, script: Script) -> None:
        self.script, self.source = script, script.file.text
        self._readings: dict[Excerpt, set[PipCommand]] = defaultdict(set)
        self._for_others: set[PipCommand] = set()
        for run in (*script.runs, *script.runs_off_linux):
            for step in run.commands:
                self._readings[step.command.words[0]].add(step.command)
                platforms = (run.platform, step.guard, platform_named(run.image or ""))
                if Platform.OTHER in platforms and not names_rocm(step.command.text):
                    self._for_others.add(step.command)

    def serves_another_platform(self, command: PipCommand) -> bool:
        return command in self._for_others

    def runs_with_other_values(self, command: PipCommand) -> bool:
        """Whether the same words are another command on some other way through the script."""
        return len(self._readings[command.words[0]]) > 1

    def is_in_word(self, offset: int, command: PipCommand, word: Excerpt) -> bool:
        """Whether a character is written in the command, and is not from a variable or a `{{ placeholder }}`."""
        start = command.words[0].start
        is_filled_in = offset < start or _PLACEHOLDER_THEN_NEW_LINE.search(self.source, start, offset)
        return offset in word.offsets and not is_filled_in

    def is_only_for(self, offset: int, readers: set[Reader]) -> bool:
        """Whether the variable that is set at an offset serves these arguments, and nothing else in the file."""
        line = self._line_before(offset)
        variable = _NAME_BEING_SET.search(line)
        if variable is None or not self._readers[offset] <= readers:
            return False
        name = variable[1]
        words = {argument.word for _, argument in readers if name in names_used_in([argument.word])}
        # In `V=${V:-2.3.1}`, the variable's own default is no use of it.
        other_uses = self._uses[name] - len(words) - _VARIABLE_USE.findall(line).count(name)
        return other_uses <= 0 and (bool(words) or name in SETTING_VARIABLES)

    def would_lose_a_zero(self, start: int, end: int, text: str) -> bool:
        """Whether this text in the place of the file's own makes a YAML value such as 7.0, which CI reads as 7."""
        line = self._line_before(start) + text + self.source[end : end + 500].partition("\n")[0]
        return self.script.kind is Kind.WORKFLOW and _NUMBER_ENDING_IN_ZERO.search(line) is not None

    def _line_before(self, offset: int) -> str:
        return self.source[max(offset - 500, 0) : offset].rpartition("\n")[2]

    def is_instruction(self, offset: int) -> bool:
        """Whether a character is in code that is there to be run, as all of a script is."""
        kind, file = self.script.kind, self.script.file
        is_prose = kind.is_document or (kind is Kind.PASTED and file.name != STDIN)
        return not is_prose or bisect_right(self.script.line_starts, offset) in self._instruction_lines

    def quote_round(self, offset: int) -> str:
        """The quote of the JSON or YAML string that a character is in, if there is one."""
        if self.script.kind is not Kind.WORKFLOW:
            return '"' if self.script.kind is Kind.NOTEBOOK else ""
        starts, quotes = self._yaml_scalars
        return quotes[bisect_right(starts, offset) - 1]

    @cached_property
    def turns_indexes_off(self) -> bool:
        """Whether it writes `no-index` to a file of pip's or uv's settings, which no command shows."""
        return re.search(r"\bno[-_]index *[=:] *(?i:true|yes|on|1)", self.source) is not None

    @cached_property
    def _readers(self) -> dict[int, set[Reader]]:
        readers: dict[int, set[Reader]] = defaultdict(set)
        for command in set().union(*self._readings.values()):
            for argument in command.arguments:
                for offset in argument.value.offsets:
                    readers[offset].add((command, argument))
        return readers

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(_VARIABLE_USE.findall(self.source))

    @cached_property
    def _instruction_lines(self) -> set[int]:
        return instruction_lines(self.script.file, self.script.kind)

    @cached_property
    def _yaml_scalars(self) -> tuple[list[int], list[str]]:
        """Where each begins, and its quote."""
        import yaml

        scalars = [token for token in yaml.scan(self.source) if isinstance(token, yaml.ScalarToken)]
        quotes = [scalar.style if scalar.style in ("'", '"') else "" for scalar in scalars]
        return [scalar.start_mark.index for scalar in scalars], quotes
