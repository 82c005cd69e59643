"""What every writer is given, and the parts of a lock that they share."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rocmpin.lockfiles.header import LAST_LINE, Header, as_comment
from rocmpin.lockfiles.lockedtrees import LockedTree
from rocmpin.matrix import Origin
from rocmpin.model import Distribution
from rocmpin.target import Target
from rocmpin.variables import VARIABLE

PLATFORM_MARKER = "sys_platform == 'linux' and platform_machine == 'x86_64'"


@dataclass(frozen=True)
class Lock:
    """A plan, with all that it takes to write it down."""

    header: Header
    target: Target
    dists: Sequence[Distribution]
    filename: str
    """What the commands in its header call it."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """The matrix's source of each package that has one."""
    index_url: str | None = None
    """The main index, if the user named one."""
    configured_index: str | None = None
    """The main index, if pip's settings name one, which uv will not read."""
    trusted_hosts: Sequence[str] = ()
    """Those that the input files trust, without which pip could not reach their indexes."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """What building its sdists needs."""
    left_out: Sequence[str] = ()
    """Names that some package requires and the plan does without, or has under another name."""
    tied: frozenset[str] = frozenset()
    """Names for which the user chose the index, so that the same version from another one will not do."""
    main_is_the_projects: bool = False
    """A project puts an index of its own in the main one's place, and uv would ask any other index before it."""
    overridden: frozenset[str] = frozenset()
    """Names whose versions need not meet what other packages require."""

    @property
    def requires_python(self) -> str:
        return f"=={self.target.python.series}.*"

    def preamble(self, *commands: str) -> list[str]:
        """The header, and the commands that install the lock."""
        prefix = "".join(f"{name}={shlex.quote(value)} " for name, value in self.variables.items())
        return self.header_with_advice("To install exactly this:", [f"{prefix}{command}" for command in commands])

    def header_with_advice(self, heading: str, commands: Iterable[str]) -> list[str]:
        advice = ["", heading, *(f"  {command}" for command in commands)]
        return [*self.header.comment(), *map(as_comment, advice), ""]

    @property
    def ending(self) -> list[str]:
        return [LAST_LINE] if self.header.promises_last_line else []

    def commands(self) -> list[str]:
        """How pip and uv install a requirements file as it is."""
        file = shlex.quote(self.filename)
        index = f"--index-url {_as_configured(self.configured_index)} " if self.configured_index else ""
        with_pip, with_uv = f"pip install --no-deps -r {file}", f"uv pip sync {index}{file}"
        trees = " ".join(_quoted(word) for tree in self.header.trees for word in tree.arguments())
        if not trees or self.header.kind != "lock":
            return [with_pip, with_uv]
        # Once one requirement has a hash, pip refuses any that has none, so the trees take a command of their own.
        own_index = self.index_url and f"--index-url {_quoted(self.index_url)} "
        return [
            f"{with_pip} && pip install --no-deps {own_index or ''}{trees}",
            f"{with_uv} && uv pip install --no-deps {own_index or index}{trees}",
        ]

    @property
    def files(self) -> list[Distribution]:
        """All but the folders and the checkouts, which the header holds."""
        return [dist for dist in self.dists if dist.tree is None]

    def tree_of(self, dist: Distribution) -> LockedTree | None:
        return next((tree for tree in self.header.trees if tree.name == dist.name), None)

    def dependencies_of(self, dist: Distribution) -> list[str]:
        """The names of the packages that it pulled in."""
        return [other.name for other in self.dists if dist.name in other.via]


def _as_configured(index: str) -> str:
    """The index of pip's settings, for a shell. Any path but the usual ones may hold a token, whatever its shape."""
    if re.fullmatch(r"file:.*|https?://[^/@]+(/(pypi|web|simple))*/?", index):
        return _quoted(index)
    return '"${PIP_INDEX_URL:-$(pip config get global.index-url)}"'


def _quoted(word: str) -> str:
    """For a shell, which is to fill in the variables: pip and uv do that only in a file."""
    return VARIABLE.sub(lambda variable: f"'\"{variable[0]}\"'", shlex.quote(word))


def as_text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def as_toml(preamble: Iterable[str], document: Mapping[str, Any]) -> str:
    import tomli_w

    return as_text(preamble) + tomli_w.dumps(document)


def without_empty(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null, and an empty list says nothing."""
    return {key: value for key, value in table.items() if value}
