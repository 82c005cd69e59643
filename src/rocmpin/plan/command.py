"""Put a request back into words: the command in a lock's header, and those that a refusal offers."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.addresses import with_variables, without_secrets
from rocmpin.model import Requirement
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.settings import RECORDED, SETTINGS, Recorded, as_words, editable
from rocmpin.resolve.request import Request
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.resolve.moves import Alternative

_COPIED_AS_GIVEN = [setting for setting in RECORDED if setting.recorded is not Recorded.FROM_REQUEST]
_IN_SUGGESTIONS = [setting for setting in SETTINGS.values() if setting.in_suggestions]


class Invocation(NamedTuple):
    """What a command says beside its request and its settings."""

    verb: str
    options_for: Callable[[Target, Target], Sequence[str]] = lambda asked, offered: ()
    """Its own options, such as `-o FILE`, given the target that was asked for and that of an alternative."""
    operand: str | None = None
    """What it takes in the place of `-r FILE`, as `sync` takes its lock."""


class CommandWriter:
    def __init__(self, inputs: Inputs, invocation: Invocation, asked: Request) -> None:
        """`asked` is the request as the user wrote it."""
        self._invocation, self._asked, self._lacks_rocm = invocation, asked, inputs.lacks_rocm
        self._wanted, self._given = inputs.wanted, inputs.config.given

    def for_header(self, more: Sequence[str]) -> str:
        """It states the whole target, so that it gives the same lock on any machine."""
        request = self._asked
        target = self._target_options(request.target, python=True, glibc=True)
        return self._command(self._wanted.requirements, target, request, more)

    def for_alternative(self, alternative: Alternative) -> str:
        """It is to be run here, and so states what this command stated, and what differs."""
        request = alternative.request
        states_python = bool(self._given.python_version) or request.target.python != self._asked.target.python
        states_glibc = bool(self._given.glibc) or request.target.glibc != self._asked.target.glibc
        # To state a ROCm is to say that the host has it, and then no SDK is added.
        stated = replace(request.target, rocm=None) if self._lacks_rocm else request.target
        target = self._target_options(stated, python=states_python, glibc=states_glibc)
        more = self._invocation.options_for(self._asked.target, request.target)
        sdists = repeated("--allow-sdist", sorted(request.allow_sdist - self._asked.allow_sdist))
        typed = dict.fromkeys(_retyped(text, alternative.retyped) for text in self._wanted.requirements)
        typed |= dict.fromkeys(map(str, alternative.added))
        unrecorded = as_words(self._given, _IN_SUGGESTIONS)
        return self._command(typed, target, request, [*sdists, *unrecorded, *more])

    def _command(self, typed: Iterable[str], target: Sequence[str], request: Request, more: Sequence[str]) -> str:
        verb, _, operand = self._invocation
        words = [
            *(word for text in typed for word in _as_arguments(text)),
            *([operand] if operand else repeated("-r", self._wanted.files)),
            *repeated("--extra", self._wanted.extras),
            *repeated("-c", self._wanted.constraint_files),
            *target,
            *repeated("--without", sorted(request.waivers.without)),
            *repeated("--allow", sorted(request.waivers.allow)),
            *repeated("--cpu", sorted(request.waivers.cpu)),
            *repeated("--skip-source", sorted(request.skip_sources)),
            *repeated("--override", [_as_a_line(one.requirement) for one in request.overrides if one.is_given]),
            *(["--rocminfo", str(self._given.rocminfo)] if self._given.rocminfo else []),
            *as_words(self._given, _COPIED_AS_GIVEN),
            *more,
        ]
        return shlex.join(["rocmpin", verb, *map(_without_secrets, words)])

    def _target_options(self, target: Target, *, python: bool, glibc: bool) -> list[str]:
        words = ["--rocm", str(target.rocm)] if target.rocm else []
        if not self._given.rocminfo:
            words += repeated("--gfx", target.gfx)
        if python:
            words += ["--python-version", target.python_label]
        if glibc and target.glibc:
            words += ["--glibc", str(target.glibc)]
        return words


def _without_secrets(word: str) -> str:
    """With a variable for each token, so that the command works wherever that is set."""
    return without_secrets(re.sub(r"https?://\S+", lambda url: with_variables(url[0]), word))


def _as_arguments(text: str) -> list[str]:
    folder = text.removeprefix(editable(""))
    return [text] if folder == text else ["-e", folder]


def _retyped(text: str, retyped: Mapping[str, Requirement]) -> str:
    from rocmpin.resolve.moves import as_retyped

    try:
        requirement = Requirement.parse(text)
    except InvalidRequirement:
        return text  # a path, or a line with hashes
    if requirement.url or requirement.name not in retyped:
        return text
    return _as_a_line(as_retyped(requirement, retyped[requirement.name]))


def repeated(option: str, values: Iterable[object]) -> list[str]:
    return [word for value in values for word in (option, str(value))]


def _as_a_line(requirement: Requirement) -> str:
    marker = f" ; {requirement.marker}" if requirement.marker else ""
    hashes = sorted(one for statement in requirement.hashes.statements for one in statement)
    return "".join([str(requirement), marker, *(f" --hash={one}" for one in hashes)])
