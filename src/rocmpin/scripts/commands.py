"""Recognise the commands that bear on an environment: pip and `uv pip`, those that make or enter one, and modules."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rocmpin.scripts.settings import settings_among
from rocmpin.scripts.words import UNKNOWN, Excerpt, Variables, expand_words, is_known

# pip and `uv pip`


_PIP = re.compile(r"(?:.*/|-m)?pip[\d.]*")
_PYTHON = re.compile(r"(?:python|pip)(3\.\d+)")
_ACTIONS = ("install", "sync", "uninstall", "config")
_NEVER_RUN_PIP = ("echo", "printf", "grep", "sed", "alias", "git", "log", "info", "warn", "error", "die")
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
    "--overrides": "--override",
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
    --cache-dir --use-feature --use-deprecated --build-constraint --build-constraints --override --excludes
    --index-strategy --torch-backend --prerelease --resolution --exclude-newer --link-mode --allow-insecure-host
    --refresh-package --no-build-isolation-package --directory --project --config-file --color --uploaded-prior-to
    """.split()  # noqa: SIM905
)
_DESTINATIONS = ("--target", "--prefix", "--root")
_ASSIGNMENT = re.compile(r"\w+=")


class Argument(NamedTuple):
    """One argument of a command, with its variables filled in."""

    value: Excerpt
    word: Excerpt
    """The word that it came from, as it is written."""


class Option(NamedTuple):
    """An option of pip or uv, with its value if it takes one."""

    name: str
    """The long name, as pip spells it."""
    argument: Argument | None = None

    @property
    def value(self) -> str:
        return self.argument.value.text if self.argument else ""


class PipCommand(NamedTuple):
    """A call of pip or `uv pip`. Its options include those that environment variables set."""

    tool: str
    action: str
    operands: tuple[Argument, ...]
    options: tuple[Option, ...]
    words: tuple[Excerpt, ...]
    """The words as they are written, from the action on."""
    python: str | None = None
    is_run_directly: bool = True
    """Whether nothing before it may pass its arguments through a second shell, which would strip their quotes."""
    python_path: str = ""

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
        """Whether it ignores what is installed already."""
        return self.has("--force-reinstall") or self.action == "sync"

    @property
    def follows_dependencies(self) -> bool:
        return self.action == "install" and not self.has("--no-deps")

    @property
    def destination(self) -> str | None:
        """The directory that it installs into, if that is not the environment."""
        return next(filter(None, map(self.last, _DESTINATIONS)), None)

    def counts_as_installed(self, destination: str | None) -> bool:
        """Whether it leaves alone a package that an earlier command has installed in this place."""
        if self.destination is None:
            return True  # the script may well have put that place on Python's path since
        if self.tool == "uv" or self.has("--target"):
            return destination == self.destination
        # pip looks at what its own Python can import, and so not in the prefix that it writes to.
        return destination is None or destination in self.python_path

    def has(self, name: str) -> bool:
        return any(option.name == name for option in self.options)

    def last(self, name: str) -> str | None:
        """Return the last value of an option, which is the one that counts."""
        return next((option.value for option in reversed(self.options) if option.name == name), None)


def expand_arguments(words: Sequence[Excerpt], variables: Variables) -> list[Argument]:
    """Expand words into arguments, each of which remembers its word."""
    return [Argument(field, word) for word in words for field in expand_words([word], variables) or _if_empty(word)]


def _if_empty(word: Excerpt) -> list[Excerpt]:
    """Return what an empty word stands for. A quoted variable is an argument still, which someone has to fill in."""
    return [Excerpt.synthetic(UNKNOWN)] if re.fullmatch(r'"\$\{?\w+\}?"', word.text) else []


def parse_pip_command(arguments: Sequence[Argument], variables: Variables) -> PipCommand | None:
    """Return the call of pip, `uv pip` or `uv sync` among a command's arguments, if there is one.

    Whatever stands before pip is taken for a wrapper, as `sudo`, `srun`, `conda run -n x` and `python -m` are.
    """
    if [argument.value.text for argument in arguments[:2]] == ["uv", "sync"]:
        project = Argument(Excerpt.synthetic(UNKNOWN), Excerpt.synthetic("the packages of `uv sync`"))
        return PipCommand("uv sync", "sync", (project,), (), (arguments[1].word,))
    start = next((number for number, argument in enumerate(arguments) if _is_pip(argument)), None)
    if start is None or arguments[0].value.text in _NEVER_RUN_PIP:
        return None
    programs = [argument.value.text.rpartition("/")[2] for argument in arguments[: start + 1]]
    tool = "uv" if "uv" in programs else "pip"
    operands, options = _parse_arguments(arguments[start + 1 :], tool)
    if not operands or operands[0].value.text not in _ACTIONS:
        return None
    action, *operands = operands
    words = dict.fromkeys(argument.word for argument in arguments[arguments.index(action) :])
    variables = _variables_through(arguments[:start], options, variables)
    return PipCommand(
        tool,
        action.value.text,
        tuple(operands),
        (*_options_from_variables(variables, tool, action.word), *options),
        tuple(words),
        _python_of(programs, options),
        _are_plain_wrappers(programs[:-1]),
        Excerpt.joined(variables.get("PYTHONPATH", ())).text,
    )


def _variables_through(wrappers: Sequence[Argument], options: Sequence[Option], variables: Variables) -> Variables:
    """Return the variables that pip gets, after what stands before it has dropped some and set others."""
    texts = {wrapper.value.text for wrapper in wrappers}
    # Which settings outlast these depends on the machine's sudoers, and on whose file of pip's has them.
    is_lossy = (
        ("sudo" in texts and texts.isdisjoint(("-E", "--preserve-env")))
        or ("env" in texts and not texts.isdisjoint(("-i", "-u", "--unset")))
        or Option("--isolated") in options
    )
    kept = dict.fromkeys(variables, (Excerpt.synthetic(UNKNOWN),)) if is_lossy else dict(variables)
    for value, _ in wrappers:
        if assignment := _ASSIGNMENT.match(value.text):
            kept[assignment[0][:-1]] = (value.part(assignment.end()),)
    return kept


def _are_plain_wrappers(programs: Sequence[str]) -> bool:
    """Whether all these programs pass their arguments on unchanged. What stands right before `-m` is a Python."""
    wrappers = programs[:-2] if programs and programs[-1] == "-m" else programs
    return all(_PLAIN_WRAPPER.fullmatch(program) or program.startswith("python") for program in wrappers)


def _is_pip(argument: Argument) -> bool:
    if argument.value.text == UNKNOWN:
        return argument.word.text.strip('"${}').lower() in ("pip", "pip3", "pip_cmd", "pip_bin")
    return _PIP.fullmatch(argument.value.text) is not None


def _python_of(programs: Sequence[str], options: Sequence[Option]) -> str | None:
    """Return the Python version that a command names, as in `python3.10 -m pip`, `pip3.10` and `--python 3.10`."""
    names = [*programs, *(f"python{option.value}" for option in options if option.name == "--python")]
    return next((found[1] for found in map(_PYTHON.fullmatch, names) if found), None)


def _options_from_variables(variables: Variables, tool: str, word: Excerpt) -> Iterator[Option]:
    for variable, written, value in settings_among(variables, tool):
        name = _long_name(written, tool)
        if not is_known(value):
            yield Option("--config-file", Argument(value, Excerpt.synthetic(f"${variable}")))
        elif name == "--config-file":
            yield Option(name, Argument(value, value))
        else:
            yield Option(name, Argument(value, word) if name in _WITH_VALUE else None)


def _parse_arguments(arguments: Sequence[Argument], tool: str) -> tuple[list[Argument], list[Option]]:
    """Sort arguments into operands and options."""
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


def _expand_abbreviation(name: str) -> str:
    """Return the option that a unique prefix means to pip. Only those about indexes and files matter here."""
    meant = [option for option in _ABBREVIATED if len(name) > 6 and option.startswith(name)]
    return meant[0] if len(meant) == 1 and name not in _WITH_VALUE else name


def _long_name(name: str, tool: str) -> str:
    if name == "--index":  # for pip, that is short for `--index-url`; for uv, it adds one
        return "--extra-index-url" if tool == "uv" else "--index-url"
    return _SYNONYMS.get(name, name)


def _options_in(word: Excerpt, tool: str) -> Iterator[tuple[str, Excerpt]]:
    """Yield each option in a word, with the text after it. Short ones can be run together, as in `-qUr`."""
    if word.text.startswith("--"):
        written = word.text.partition("=")[0]
        name = _expand_abbreviation(written) if tool == "pip" else written
        yield _long_name(name, tool), word.part(len(written) + 1)
        return
    for position, letter in enumerate(word.text[1:], 2):
        name = _SHORT.get(f"-{letter}", f"-{letter}")
        yield _SYNONYMS.get(name, name), word.part(position)
        if name in _WITH_VALUE:
            return


# Other commands that create an environment, enter one, or fill it unseen


_CONDAS = ("conda", "mamba", "micromamba")
_CREATORS = {("-m", "venv"), ("-m", "virtualenv"), ("uv", "venv"), *((conda, "create") for conda in _CONDAS)}
_INSTALLERS = {
    ("setup.py", "install"),
    ("setup.py", "develop"),
    ("uv", "sync"),
    ("poetry", "install"),
    ("rocmpin", "install"),
    ("rocmpin", "sync"),
    ("env", "create"),
    ("env", "update"),
}
_CONDA_INSTALL = re.compile(r"(?:conda|mamba) (?:install|create) (.*)")
_RUNS_A_SCRIPT = re.compile(r"(?:source|\.|(?:ba)?sh|\S*(?:conda|mamba) activate) |\S+\.sh(?: |$)")
_SOURCES_A_SCRIPT = re.compile(r"(?:source|\.) (?!.*(?:activate|conda|mamba|profile|bashrc|/init/|/env$))")
_PYTHON_OPTION = re.compile(r"(?:python=*|(?:--python|-p)[ =](?:python)?)(3\.\d+)")
_NAMES_AN_ENVIRONMENT = ("activate", "-n", "--name", "-p", "--prefix", "--python")


class NewEnvironment(NamedTuple):
    """A virtual or conda environment, which sees nothing that was installed before."""

    names: frozenset[str]
    """The last part of each word of the command that may be its name or its directory."""
    python: str | None
    is_found_by_uv: bool
    """Whether `uv pip` uses it without being told to."""

    def is_used_by(self, arguments: Sequence[str]) -> bool:
        """Whether a command uses it, as `env/bin/pip`, `source env/bin/activate` and `conda run -n env` do."""
        if self.is_found_by_uv and _has_any(arguments, {("uv", "pip")}):
            return True
        named = {name.rpartition("/")[2] for option, name in pairwise(arguments) if option in _NAMES_AN_ENVIRONMENT}
        in_paths = {name for argument in arguments for name in re.findall(r"([^/:]{1,100})/+bin\b", argument)}
        return not self.names.isdisjoint(named | in_paths)


def environment_created(arguments: Sequence[str]) -> NewEnvironment | None:
    """Return the environment that a command creates, unless that can see packages from elsewhere."""
    if "--system-site-packages" in arguments or "--clone" in arguments:
        return None
    if arguments[0] != "virtualenv" and not _has_any(arguments, _CREATORS):
        return None
    names = {argument.rstrip("/").rpartition("/")[2] for argument in arguments[1:] if not argument.startswith("-")}
    python = _PYTHON_OPTION.search(" ".join(arguments))
    return NewEnvironment(frozenset({*names, ".venv"}), python[1] if python else None, "uv" in arguments)


def may_install_framework(arguments: Sequence[str], frameworks: Collection[str]) -> bool:
    """Whether another tool may be installing one of the frameworks, or a sourced script may be choosing its index."""
    if _has_any(arguments, _INSTALLERS) or _SOURCES_A_SCRIPT.match(" ".join(arguments)):
        return True
    # A part of a word counts, as conda has its own names, such as pytorch.
    conda_installs = _CONDA_INSTALL.findall(" ".join(arguments))
    return any(name in asked_for for asked_for in conda_installs for name in frameworks)


def may_prepare_environment(arguments: Sequence[str]) -> bool:
    """Whether it runs another script or enters an older environment, either of which may bring a framework."""
    return _RUNS_A_SCRIPT.match(" ".join(arguments)) is not None


def _has_any(arguments: Sequence[str], pairs: set[tuple[str, str]]) -> bool:
    """Whether two arguments in a row are one of these pairs, whatever their directories."""
    return not pairs.isdisjoint(pairwise(argument.rpartition("/")[2] for argument in arguments))


# The modules of a cluster, under Lmod or Environment Modules


_LOADING = ("load", "add", "try-load")
_SWAPPING = ("swap", "switch")
_CLEARING = ("purge", "reset")
_UNLOADING = ("unload", "rm", "del")


def modules_after(arguments: Sequence[str], loaded: tuple[str, ...]) -> tuple[str, ...]:
    """Return the modules that are loaded after a `module` command, in the order of their loading."""
    action, names = _module_command(arguments)
    if action in _CLEARING:
        return ()
    if action not in (*_LOADING, *_SWAPPING, *_UNLOADING):
        return loaded
    replaced = {name.partition("/")[0] for name in names}
    kept = tuple(module for module in loaded if module.partition("/")[0] not in replaced)
    if action in _UNLOADING:
        return kept
    return (*kept, *(names[-1:] if action in _SWAPPING else names))


def _module_command(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Return the action and the modules. Lmod's `ml` loads, unless it is told to do something else."""
    program, *rest = (argument for argument in arguments if not argument.startswith("-"))
    action, *names = rest or [""]
    is_an_action = action in (*_LOADING, *_SWAPPING, *_UNLOADING, *_CLEARING, "use", "avail", "spider", "list")
    return ("load", rest) if program == "ml" and not is_an_action else (action, names)
