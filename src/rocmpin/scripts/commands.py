"""Recognise a call of pip or `uv pip` among a command's arguments, and sort out its options."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmpin.scripts.excerpt import Excerpt
from rocmpin.scripts.expansion import UNKNOWN, Variables, fields_of

_PIP = re.compile(r"(?:.*/|-m)?pip[\d.]*")
_PYTHON = re.compile(r"(?:python|pip)(3\.\d+)")
_ACTIONS = ("install", "sync", "uninstall", "config")
_ONLY_TALK = ("echo", "printf", "grep", "sed", "alias", "git", "log", "info", "warn", "error", "die")
# These hand their arguments on as they are. `eval`, `ssh` and many a script's own function give them to a shell again.
_PLAIN_WRAPPER = re.compile(r"-.*|\w+=.*|\d+|sudo|env|exec|command|time|timeout|nice|nohup|srun|uv|run")
_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-t": "--target",
    "-p": "--python",
    "-P": "--upgrade-package",
    "-C": "--config-settings",
    "-U": "--upgrade",
    "-I": "--ignore-installed",
}
_SYNONYMS = {
    "--requirements": "--requirement",
    "--constraints": "--constraint",
    "--default-index": "--index-url",
    "--pypi-url": "--index-url",
    "--ignore-installed": "--force-reinstall",
    "--reinstall": "--force-reinstall",
    "--force": "--force-reinstall",
    "--no-dependencies": "--no-deps",
}
_ABBREVIATED = ("--index-url", "--extra-index-url", "--find-links", "--requirement", "--constraint", "--no-index")
# All the options of pip and uv that take a value, lest one be read as a package.
_WITH_VALUE = frozenset(
    """
    --requirement --constraint --editable --index-url --extra-index-url --index --find-links --target --python
    --upgrade-package --reinstall-package --config-settings --config-setting --platform --python-version
    --python-platform --implementation --abi --root --prefix --src --upgrade-strategy --global-option --install-option
    --no-binary --only-binary --progress-bar --root-user-action --report --group --extra --log --keyring-provider
    --proxy --retries --resume-retries --timeout --default-timeout --exists-action --trusted-host --cert --client-cert
    --cache-dir --use-feature --use-deprecated --build-constraint --build-constraints --override --overrides
    --index-strategy --torch-backend --prerelease --resolution --exclude-newer --link-mode --allow-insecure-host
    --refresh-package --no-build-isolation-package --directory --project --config-file --color --uploaded-prior-to
    """.split()  # noqa: SIM905
)
_FROM_VARIABLES = {
    "pip": {
        "PIP_INDEX_URL": "--index-url",
        "PIP_EXTRA_INDEX_URL": "--extra-index-url",
        "PIP_FIND_LINKS": "--find-links",
        "PIP_CONSTRAINT": "--constraint",
    },
    "uv": {
        "UV_INDEX_URL": "--index-url",
        "UV_DEFAULT_INDEX": "--index-url",
        "UV_EXTRA_INDEX_URL": "--extra-index-url",
        "UV_INDEX": "--extra-index-url",
        "UV_FIND_LINKS": "--find-links",
        "UV_CONSTRAINT": "--constraint",
        "UV_INDEX_STRATEGY": "--index-strategy",
        "UV_TORCH_BACKEND": "--torch-backend",
    },
}
_NO_INDEX = "PIP_NO_INDEX"
_FALSE = ("0", "false", "no", "off", "n", "f")
SETTING_VARIABLES = frozenset({_NO_INDEX, *(name for names in _FROM_VARIABLES.values() for name in names)})


class Argument(NamedTuple):
    value: Excerpt
    word: Excerpt
    """The word that it came from, as it is written."""


class Option(NamedTuple):
    name: str
    """The long one, as pip spells it."""
    argument: Argument | None = None

    @property
    def value(self) -> str:
        return self.argument.value.text if self.argument else ""


class PipCommand(NamedTuple):
    tool: str
    action: str
    operands: tuple[Argument, ...]
    options: tuple[Option, ...]
    words: tuple[Excerpt, ...]
    """As it is written, from the action on."""
    python: str | None = None
    is_run_directly: bool = True
    """Nothing before it may pass its arguments through a second shell, where their quotes would be gone."""

    @property
    def arguments(self) -> list[Argument]:
        """Its operands and the values of its options."""
        return [*self.operands, *(option.argument for option in self.options if option.argument)]

    def with_argument(self, old: Argument, new: Argument) -> PipCommand:
        return self._replace(
            operands=tuple(new if operand == old else operand for operand in self.operands),
            options=tuple(
                option._replace(argument=new) if option.argument == old else option for option in self.options
            ),
        )

    @property
    def text(self) -> str:
        """The values of its arguments."""
        return " ".join(
            [*(operand.value.text for operand in self.operands), *(option.value for option in self.options)]
        )

    @property
    def reinstalls(self) -> bool:
        """What is installed already does not count."""
        return self.has("--force-reinstall") or self.action == "sync"

    @property
    def follows_dependencies(self) -> bool:
        return not self.has("--no-deps") and self.action != "sync"

    def has(self, name: str) -> bool:
        return any(option.name == name for option in self.options)

    def last(self, name: str) -> str | None:
        return next((option.value for option in reversed(self.options) if option.name == name), None)


def arguments_of(words: Sequence[Excerpt], variables: Variables) -> list[Argument]:
    return [Argument(field, word) for word in words for field in fields_of([word], variables)]


def pip_command(arguments: Sequence[Argument], variables: Variables) -> PipCommand | None:
    """Whatever stands before pip is taken for a wrapper, as `sudo`, `srun`, `conda run -n x` and `python -m` are."""
    start = next((number for number, argument in enumerate(arguments) if _is_pip(argument)), None)
    if start is None or arguments[0].value.text in _ONLY_TALK:
        return None
    programs = [argument.value.text.rpartition("/")[2] for argument in arguments[: start + 1]]
    tool = "uv" if "uv" in programs else "pip"
    operands, options = _parsed(arguments[start + 1 :], tool)
    if not operands or operands[0].value.text not in _ACTIONS:
        return None
    action, *operands = operands
    words = dict.fromkeys(argument.word for argument in arguments[arguments.index(action) :])
    options = [*_options_from(variables, tool, action.word), *options]
    python, is_run_directly = _python_of(programs, options), _are_plain_wrappers(programs[:-1])
    return PipCommand(tool, action.value.text, tuple(operands), tuple(options), tuple(words), python, is_run_directly)


def _are_plain_wrappers(programs: Sequence[str]) -> bool:
    """Whatever stands right before `-m` is a Python."""
    wrappers = programs[:-2] if programs and programs[-1] == "-m" else programs
    return all(_PLAIN_WRAPPER.fullmatch(program) or program.startswith("python") for program in wrappers)


def _is_pip(argument: Argument) -> bool:
    if argument.value.text == UNKNOWN:
        return argument.word.text.strip('"${}').lower() in ("pip", "pip3", "pip_cmd", "pip_bin")
    return _PIP.fullmatch(argument.value.text) is not None


def _python_of(programs: Sequence[str], options: Sequence[Option]) -> str | None:
    """As in `python3.10 -m pip`, `pip3.10` and `--python 3.10`."""
    names = [*programs, *(f"python{option.value}" for option in options if option.name == "--python")]
    return next((found[1] for found in map(_PYTHON.fullmatch, names) if found), None)


def _options_from(variables: Variables, tool: str, word: Excerpt) -> Iterator[Option]:
    for name, option in _FROM_VARIABLES[tool].items():
        if name in variables:
            for value in fields_of([Excerpt.made_up(f"${name}")], variables):
                yield Option(option, Argument(value, word))
    if tool == "pip" and any(value.text.lower() not in _FALSE for value in variables.get(_NO_INDEX, ())):
        yield Option("--no-index")


def _parsed(arguments: Sequence[Argument], tool: str) -> tuple[list[Argument], list[Option]]:
    operands, options = [], []
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.value.text.startswith("-"):
            operands.append(argument)
            continue
        for name, attached in _options_in(argument.value, tool):
            if name not in _WITH_VALUE:
                options.append(Option(name))
            elif attached.text:
                options.append(Option(name, argument._replace(value=attached)))
            else:
                options.append(Option(name, next(remaining, None)))
    return operands, options


def _spelled_out(name: str) -> str:
    """pip takes any start of an option that no other shares. Only those about sources and files matter here."""
    meant = [option for option in _ABBREVIATED if len(name) > 6 and option.startswith(name)]
    return meant[0] if len(meant) == 1 and name not in _WITH_VALUE else name


def _options_in(word: Excerpt, tool: str) -> Iterator[tuple[str, Excerpt]]:
    """Each with whatever follows it in the word. Short ones can be run together, as in `-qUr`."""
    if word.text.startswith("--"):
        written = word.text.partition("=")[0]
        name = _spelled_out(written) if tool == "pip" else written
        # For pip, `--index` is short for `--index-url`. For uv, it adds one.
        of_index = "--extra-index-url" if tool == "uv" else "--index-url"
        yield (of_index if name == "--index" else _SYNONYMS.get(name, name)), word.part(len(written) + 1)
        return
    for position, letter in enumerate(word.text[1:], 2):
        name = _SHORT.get(f"-{letter}", f"-{letter}")
        yield _SYNONYMS.get(name, name), word.part(position)
        if name in _WITH_VALUE:
            return
