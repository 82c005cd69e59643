"""The commands other than pip's that bear on an environment: they make one, enter one, or fill it unseen."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

_CONDAS = ("conda", "mamba", "micromamba")
_MAKERS = {("-m", "venv"), ("-m", "virtualenv"), ("uv", "venv"), *((conda, "create") for conda in _CONDAS)}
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
_PYTHON = re.compile(r"(?:python=*|(?:--python|-p)[ =](?:python)?)(3\.\d+)")
_NAMES_AN_ENVIRONMENT = ("activate", "-n", "--name", "-p", "--prefix", "--python")


class NewEnvironment(NamedTuple):
    """A virtual or conda environment, which sees nothing that was installed before."""

    names: frozenset[str]
    """The last part of each word of the command that may be its name or its folder."""
    python: str | None
    is_found_by_uv: bool
    """`uv pip` uses it without being told to."""

    def is_used_by(self, arguments: Sequence[str]) -> bool:
        """As in `env/bin/pip`, `source env/bin/activate`, `conda activate env` and `conda run -n env`."""
        if self.is_found_by_uv and _has_any(arguments, {("uv", "pip")}):
            return True
        named = {name.rpartition("/")[2] for option, name in pairwise(arguments) if option in _NAMES_AN_ENVIRONMENT}
        in_paths = {name for argument in arguments for name in re.findall(r"([^/:]{1,100})/+bin\b", argument)}
        return not self.names.isdisjoint(named | in_paths)


def environment_made(arguments: Sequence[str]) -> NewEnvironment | None:
    if "--system-site-packages" in arguments or "--clone" in arguments:
        return None
    if arguments[0] != "virtualenv" and not _has_any(arguments, _MAKERS):
        return None
    names = {argument.rstrip("/").rpartition("/")[2] for argument in arguments[1:] if not argument.startswith("-")}
    python = _PYTHON.search(" ".join(arguments))
    return NewEnvironment(frozenset({*names, ".venv"}), python[1] if python else None, "uv" in arguments)


def installs_unseen(arguments: Sequence[str], frameworks: Collection[str]) -> bool:
    """Whether another tool may be installing one of the frameworks."""
    if _has_any(arguments, _INSTALLERS):
        return True
    # A part of a word counts, as conda has its own names, such as pytorch.
    conda_installs = _CONDA_INSTALL.findall(" ".join(arguments))
    return any(name in asked_for for asked_for in conda_installs for name in frameworks)


def may_prepare(arguments: Sequence[str]) -> bool:
    """Whether it runs another script or enters an older environment, either of which may bring a framework."""
    return _RUNS_A_SCRIPT.match(" ".join(arguments)) is not None


def _has_any(arguments: Sequence[str], pairs: set[tuple[str, str]]) -> bool:
    return not pairs.isdisjoint(pairwise(argument.rpartition("/")[2] for argument in arguments))
