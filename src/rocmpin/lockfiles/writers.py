"""Write a plan as a lock, in each of the formats that `lock` offers."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rocmpin.addresses import filename_of
from rocmpin.lockfiles.header import Header, as_comment
from rocmpin.matrix import Origin
from rocmpin.model import MAIN_INDEX, Distribution, Requirement
from rocmpin.target import Target

WHEELHOUSE_LOCK = "requirements.txt"
_PLATFORM = "sys_platform == 'linux' and platform_machine == 'x86_64'"


@dataclass(frozen=True)
class Lock:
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
    variables: Mapping[str, str] = field(default_factory=dict)
    """What building its sdists needs."""
    left_out: Sequence[str] = ()
    """Names that some package requires and the plan does without, or has under another name."""

    def preamble(self, *commands: str) -> list[str]:
        prefix = "".join(f"{name}={shlex.quote(value)} " for name, value in self.variables.items())
        advice = ["", "To install exactly this:", *(f"  {prefix}{command}" for command in commands)]
        return [*self.header.comment(), *map(as_comment, advice), ""]

    def commands(self) -> list[str]:
        file = shlex.quote(self.filename)
        index = f"--index-url {shlex.quote(self.configured_index)} " if self.configured_index else ""
        return [f"pip install --no-deps -r {file}", f"uv pip sync {index}{file}"]


def _pin(dist: Distribution) -> str:
    """By version on the main index, so that users' mirrors keep working; by address anywhere else."""
    return f"{dist.name}=={dist.version}" if _is_plain(dist) else f"{dist.name} @ {dist.url}"


def _is_plain(dist: Distribution) -> bool:
    return dist.index == MAIN_INDEX and not (dist.version and dist.version.local)


def _notes(lock: Lock, dist: Distribution, *, name_main: bool = False) -> list[str]:
    origin = lock.origins.get(dist.name)
    source = [f"source: {origin.label}"] if origin and (name_main or dist.index != MAIN_INDEX) else []
    askers = [*(["(requested)"] if dist.requested else []), *dist.via]
    via = [f"via {askers[0]}"] if len(askers) == 1 else ["via", *(f"  {asker}" for asker in askers)] if askers else []
    return [f"    {as_comment(note)}" for note in (*source, *via)]


def _text(lines: Sequence[str]) -> str:
    return "\n".join(lines) + "\n"


def write_requirements(lock: Lock) -> str:
    lines = lock.preamble(*lock.commands())
    lines += [f"--index-url {lock.index_url}", ""] if lock.index_url else []
    for dist in lock.dists:
        lines += [f"{_pin(dist)} \\", f"    --hash=sha256:{dist.sha256}", *_notes(lock, dist)]
    return _text(lines)


def write_wheelhouse_lock(lock: Lock) -> str:
    lines = [*lock.preamble(*lock.commands(), "rocmpin install --wheelhouse ."), "--no-index", "--find-links .", ""]
    for dist in lock.dists:
        lines += [
            f"{dist.name}=={dist.version} \\",
            f"    --hash=sha256:{dist.sha256}",
            *_notes(lock, dist, name_main=True),
        ]
    return _text(lines)


def write_constraints(lock: Lock) -> str:
    """No --hash options: one would make pip demand a hash for whatever is installed next."""
    file = shlex.quote(lock.filename)
    advice = [
        "",
        "To keep these pins while installing more:",
        f"  pip install -c {file} ...",
        f"  uv pip install -c {file} ...",
    ]
    lines = [*lock.header.comment(), *map(as_comment, advice), ""]
    for dist in lock.dists:
        lines += [_pin(dist) + ("" if _is_plain(dist) else f"#sha256={dist.sha256}"), *_notes(lock, dist)]
    return _text(lines)


def write_pylock(lock: Lock) -> str:
    import tomli_w
    from packaging.pylock import Pylock

    packages = []
    for dist in lock.dists:
        filename, origin = filename_of(dist.url or ""), lock.origins.get(dist.name)
        file = {"name": filename, "url": dist.url, "size": dist.size, "hashes": {"sha256": dist.sha256}}
        file = {key: value for key, value in file.items() if value is not None}
        index = (
            lock.index_url
            if dist.index == MAIN_INDEX
            else dist.index
            if origin and origin.source.kind == "index"
            else None
        )
        package = {
            "name": dist.name,
            "version": str(dist.version),
            "index": index,
            "dependencies": [{"name": other.name} for other in lock.dists if dist.name in other.via],
            **({"wheels": [file]} if filename.endswith(".whl") else {"sdist": file}),
            "tool": {"rocmpin": {"source": origin.label}} if origin else None,
        }
        packages.append({key: value for key, value in package.items() if value})
    document: dict[str, Any] = {
        "lock-version": "1.0",
        "created-by": "rocmpin",
        "requires-python": f"=={lock.target.python.series}.*",
        "environments": [_PLATFORM],
        "packages": packages,
        "tool": {"rocmpin": lock.header.table()},
    }
    Pylock.from_dict(document)
    file_name = shlex.quote(lock.filename)
    return _text(lock.preamble(f"pip install --no-deps -r {file_name}", f"uv pip sync {file_name}")) + tomli_w.dumps(
        document
    )


def write_uv_settings(lock: Lock) -> str:
    """uv applies a source only to a direct dependency, so everything off the main index is made one."""
    import tomli_w

    direct = [
        d for d in lock.dists if d.requested or d.index != MAIN_INDEX or d.name in lock.origins or _is_added(lock, d)
    ]
    sources: dict[str, Any] = {}
    indexes: dict[str, Any] = {}
    for dist in direct:
        origin = lock.origins.get(dist.name)
        if origin and origin.source.kind in ("index", "listing") and dist.index:
            name = origin.label.replace(" ", "-").lower()
            flat = {"format": "flat"} if origin.source.kind == "listing" else {}
            indexes[name] = {"name": name, "url": dist.index, "explicit": True, **flat}
            sources[dist.name] = {"index": name}
        elif dist.index != MAIN_INDEX:
            sources[dist.name] = {"url": dist.url}
    if main := lock.index_url or lock.configured_index:
        indexes["main"] = {"name": "main", "url": main, "default": True}
    sdists = [dist for dist in lock.dists if lock.variables and not (dist.url or "").endswith(".whl")]
    uv = {
        "environments": [_PLATFORM],
        "constraint-dependencies": [f"{dist.name}=={dist.version}" for dist in lock.dists if dist not in direct],
        "override-dependencies": [f"{name}; sys_platform == 'never'" for name in lock.left_out],
        # Stated, so that uv neither builds them to find out nor takes the packages of every GPU.
        "dependency-metadata": [
            {
                "name": dist.name,
                "version": str(dist.version),
                "requires-dist": [d.name for d in lock.dists if dist.name in d.via],
            }
            for dist in sdists
        ],
        "sources": sources,
        "index": list(indexes.values()),
    }
    project = {
        "name": "rocm-environment",
        "version": "0",
        "requires-python": f"=={lock.target.python.series}.*",
        "dependencies": [
            f"{Requirement(d.name, extras=frozenset() if d in sdists else d.extras)}=={d.version}" for d in direct
        ],
    }
    document = {"project": project, "tool": {"uv": {key: value for key, value in uv.items() if value}}}
    return _text(lock.preamble("uv sync")) + tomli_w.dumps(document)


def _is_added(lock: Lock, dist: Distribution) -> bool:
    """Brought by a rule of the matrix, where no metadata would bring it."""
    return not any(
        need.name == dist.name for other in lock.dists if other.name in dist.via for need in other.needs(lock.target)
    )


WRITERS = {
    "requirements": write_requirements,
    "pylock": write_pylock,
    "constraints": write_constraints,
    "uv": write_uv_settings,
}
