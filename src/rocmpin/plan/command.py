"""Put a request back into words: the command in a lock's header, and those that a refusal offers."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from rocmpin.addresses import without_secrets
from rocmpin.lockfiles.document import Document
from rocmpin.model import Requirement
from rocmpin.plan.inputs import Inputs
from rocmpin.resolve.request import Request
from rocmpin.target import Target
from rocmpin.wording import join_words

_MOST_SPELLED_OUT = 12
_CHANGE_THE_ANSWER = (
    "rocminfo",
    "index_url",
    "extra_index_url",
    "find_links",
    "no_index",
    "exclude_newer",
    "pre",
    "matrix",
    "allow_sdist",
)
_CHANGE_THE_WAY_THERE = ("mirror", "offline")


class CommandWriter:
    def __init__(self, inputs: Inputs, verb: str, asked: Request) -> None:
        """`asked` is the request as the user wrote it."""
        self._inputs, self._verb, self._asked = inputs, verb, asked
        self._wanted, self._given = inputs.wanted, inputs.config.given

    def for_header(self, more: Sequence[str]) -> str:
        """It states the whole target, so that it gives the same lock on any machine."""
        request = self._asked
        target = self._target_options(request.target, python=True, glibc=True)
        return self._command(self._as_typed(), target, request, more)

    def for_alternative(self, request: Request, more: Sequence[str]) -> str:
        """It is to be run here, and so states what this command stated, and what differs."""
        states_python = bool(self._given.python_version) or request.target.python != self._asked.target.python
        target = self._target_options(request.target, python=states_python, glibc=bool(self._given.glibc))
        more = [*self._as_given(_CHANGE_THE_WAY_THERE), *more]
        if request.requirements == self._asked.requirements:
            return self._command(self._as_typed(), target, request, more)
        if self._can_spell_out(request):
            return self._command(self._spelled_out(request), target, request, more)
        return f"{self._command(self._as_typed(), target, request, more)}  # after changing {self._edits(request)}"

    def _command(self, wanted: Sequence[str], target: Sequence[str], request: Request, more: Sequence[str]) -> str:
        words = [
            *wanted,
            *repeated("-c", self._wanted.constraint_files),
            *target,
            *repeated("--without", sorted(request.waivers.without)),
            *repeated("--allow", sorted(request.waivers.allow)),
            *repeated("--cpu", sorted(request.waivers.cpu)),
            *repeated("--skip-source", sorted(request.skip_sources)),
            *repeated("--override", [_as_a_line(one.requirement) for one in request.overrides if one.is_given]),
            *self._as_given(_CHANGE_THE_ANSWER),
            *more,
        ]
        return shlex.join(["rocmpin", self._verb, *map(without_secrets, words)])

    def _as_typed(self) -> list[str]:
        wanted = self._wanted
        return [*wanted.requirements, *repeated("-r", wanted.files), *repeated("--extra", wanted.extras)]

    def _can_spell_out(self, request: Request) -> bool:
        """A file can give way to its requirements if they are few and it says nothing else."""
        if not self._wanted.files:
            return True
        says_more = any(map(_says_more_than_its_requirements, self._inputs.requirements))
        has_hashes = any(requirement.hashes for requirement in request.requirements)
        return not says_more and not has_hashes and len(request.requirements) <= _MOST_SPELLED_OUT

    def _spelled_out(self, request: Request) -> list[str]:
        locks = [lock.name for lock in self._inputs.locks] if self._asked.locked else []
        return [*map(_as_a_line, request.requirements), *repeated("-r", locks)]

    def _edits(self, request: Request) -> str:
        changed = [requirement for requirement in request.requirements if requirement not in self._asked.requirements]
        return join_words(f"{requirement.location or 'the command line'} to {requirement}" for requirement in changed)

    def _target_options(self, target: Target, *, python: bool, glibc: bool) -> list[str]:
        words = ["--rocm", str(target.rocm)] if target.rocm else []
        if not self._given.rocminfo:
            words += repeated("--gfx", target.gfx)
        if python:
            words += ["--python-version", target.python_label]
        if glibc and target.glibc:
            words += ["--glibc", str(target.glibc)]
        return words

    def _as_given(self, names: Iterable[str]) -> list[str]:
        words = []
        for name in names:
            option, value = f"--{name.replace('_', '-')}", getattr(self._given, name)
            if value is True:
                words.append(option)
            elif value:
                words += repeated(option, [value] if isinstance(value, str) else value)
        return words


def _says_more_than_its_requirements(document: Document) -> bool:
    names_a_source = document.index_url or document.extra_index_urls or document.find_links or document.no_index
    routes = document.routing.has_own_indexes or any(one.index for one in document.tied_requirements())
    narrows = document.constraints or document.overrides or document.exclude_newer or document.pre
    reserves = any(one.url and not one.tree for one in document.reserved)
    return any((names_a_source, routes, narrows, reserves))


def repeated(option: str, values: Iterable[object]) -> list[str]:
    return [word for value in values for word in (option, str(value))]


def _as_a_line(requirement: Requirement) -> str:
    marker = f" ; {requirement.marker}" if requirement.marker else ""
    hashes = sorted(one for statement in requirement.hashes.statements for one in statement)
    return "".join([str(requirement), marker, *(f" --hash={one}" for one in hashes)])
