"""The frozen values that pass between the layers: requirements, distributions, findings, reports and index routing."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol
from urllib.parse import parse_qs, unquote

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from rocmpin.errors import MOST_DIGITS, has_overlong_number
from rocmpin.hashes import NO_HASHES, Hashes
from rocmpin.hook.system import LINUX
from rocmpin.target import Target

MAIN_INDEX = "default"
"""A placeholder for the URL of whichever index pip would use."""

ANY_VERSION = SpecifierSet()
_FOR_ONE_EXTRA = re.compile(r"""; *extra *== *["']([\w.-]+)["'] *$""")
_VCS_PREFIXES = ("git+", "hg+", "svn+", "bzr+")
_ARCHIVE_SUFFIXES = (".whl", ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_NO_VERSION = re.compile(r",? ?[<>]=? *[A-Za-z]{1,40}\s*$")
_AFTER_A_BOUND = re.compile(r"((?:[<>]=?|~=) *\d[\w.]{0,40}?)(?:\.?\*|\+[\w.]+)")
_SEPARATORS = re.compile(r"[-_.]+")


def normalize(name: str) -> str:
    """Normalise the name of a project or an extra, as PEP 503 says."""
    return _SEPARATORS.sub("-", name).lower()


class Severity(IntEnum):
    """How grave a finding is. The values are ordered, so that a report is as grave as its worst finding."""

    NOTE = 0
    UNKNOWN = 1
    WARNING = 2
    ERROR = 3

    def __str__(self) -> str:
        return self.name.lower()


class BuildSettings(NamedTuple):
    """What the user says about building a package from source."""

    package: str
    """Its name, or the URL of its source tree. It is empty if this is for every package."""
    config_settings: tuple[tuple[str, str], ...] = ()
    variables: Mapping[str, str] = {}
    requires: tuple[Requirement, ...] = ()
    """Build requirements that it does not declare."""
    sees_plan: bool = False
    """Whether it is built with the rest of the install on its path."""


class BuiltAgainst(NamedTuple):
    """What the binaries of a package that was built from source are tied to."""

    frameworks: Mapping[str, str]
    """The version of each framework, by name."""
    rocm: str | None
    """The ROCm series, if it has GPU code."""
    gfx: tuple[str, ...]
    """The GPUs that it has code for."""


class Location(NamedTuple):
    """A file, and the line in it if that is known."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def is_commit(revision: str) -> bool:
    """Whether a revision is a full commit hash, which unlike a branch or a tag cannot move."""
    return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", revision) is not None


class TreeKind(Enum):
    """The kinds of source tree. Each value is how a message names it."""

    DIRECTORY = "a directory"
    EDITABLE = "an editable directory"
    MEMBER = "a part of the project"
    CHECKOUT = "a checkout"


class SourceTree(NamedTuple):
    """A project in a local directory or a VCS repository. It is in no archive, so it has no hash and no index."""

    kind: TreeKind
    base_url: str
    """A `file:` URL, or `git+...` and the like, with no revision or subdirectory."""
    revision: str | None = None
    subdirectory: str | None = None
    commit: str | None = None
    """The commit that `revision` stands for, once that is known."""
    is_tag: bool = False
    """Whether the revision means a tag, even if a branch has the same name."""
    lfs: bool = False
    """Whether the files that the repository keeps in Git LFS are needed."""
    is_virtual: bool = False
    """Whether only its dependencies are installed, as with uv's `package = false`."""
    as_editable: bool = False
    """Whether a VCS checkout was named with `-e`, so that an install makes a working copy of it."""

    @classmethod
    def at(cls, url: str) -> SourceTree | None:
        """Return the source tree that a URL in pip's syntax names, or None if it names a file."""
        if url.startswith(_VCS_PREFIXES):
            return cls.in_repository(url)
        base_url, _, fragment = url.partition("#")
        if not base_url.startswith("file:") or base_url.endswith(_ARCHIVE_SUFFIXES):
            return None
        return cls(TreeKind.DIRECTORY, base_url.rstrip("/"), subdirectory=_query_value(fragment, "subdirectory"))

    @classmethod
    def in_repository(cls, url: str) -> SourceTree:
        """Read pip's `git+URL@REVISION#subdirectory=PATH`, or the `git+URL?rev=REVISION#COMMIT` of uv's locks."""
        base_url, _, fragment = url.partition("#")
        base_url, _, query = base_url.partition("?")
        revision = _query_value(query, "rev", "tag", "branch")
        # An @ before the path ends the credentials.
        if found := re.fullmatch(r"([^/]*//[^/]*/.*)@([^@]+)", base_url):
            base_url, revision = found[1], unquote(found[2])
        commits = [text for text in (fragment, revision) if text and is_commit(text)]
        subdirectory = _query_value(f"{query}&{fragment}", "subdirectory")
        lfs = _query_value(f"{query}&{fragment}", "lfs") == "true"
        return cls(TreeKind.CHECKOUT, base_url, revision, subdirectory, commits[0] if commits else None, lfs=lfs)

    @property
    def url(self) -> str:
        """Its URL in pip's syntax, as exact as is known. `lfs` is uv's addition, which pip ignores."""
        revision = self.commit or self.revision
        url = f"{self.base_url}@{revision}" if revision else self.base_url
        options = {"subdirectory": self.subdirectory, "lfs": self.lfs and "true"}
        fragment = "&".join(f"{key}={value}" for key, value in options.items() if value)
        return f"{url}#{fragment}" if fragment else url

    @property
    def is_editable(self) -> bool:
        """Whether it is installed in editable mode, as uv installs the members of a workspace too."""
        return self.kind in (TreeKind.EDITABLE, TreeKind.MEMBER)

    @property
    def place(self) -> tuple[str, str]:
        """The URL and subdirectory, normalised so that they identify the project whatever the revision."""
        base_url = self.base_url.rstrip("/")
        if self.kind is TreeKind.CHECKOUT:
            base_url = base_url.removesuffix(".git")
        return unquote(base_url), self.subdirectory or ""

    def is_met_by(self, other: SourceTree) -> bool:
        """Whether `other` is the same project, at a revision that this one allows."""
        if self.place != other.place or (self.lfs and not other.lfs):
            return False
        if self.commit:
            return self.commit == other.commit
        return self.revision in (None, other.revision) or (other.commit or "").startswith(str(self.revision))

    def keeping_commit_of(self, earlier: SourceTree | None) -> SourceTree:
        """Return it pinned to the commit of `earlier`, if that is the same branch or tag of the same project."""
        if earlier and not self.commit and (self.place, self.revision) == (earlier.place, earlier.revision):
            return self._replace(commit=earlier.commit)
        return self


def _query_value(query: str, *names: str) -> str | None:
    """Return the value of the first of these parameters that the query has."""
    values = parse_qs(query)
    for name in names:
        if name in values:
            return values[name][0]
    return None


@dataclass(frozen=True)
class Requirement:
    """One requirement, with whatever its file says about it."""

    name: str
    specifier: SpecifierSet = ANY_VERSION
    extras: frozenset[str] = frozenset()
    url: str | None = None
    marker: Marker | None = None
    hashes: Hashes = NO_HASHES
    """The hashes written beside it. `all_hashes` adds those in its URL."""
    index: str | None = None
    wheels: tuple[str, ...] = ()
    variant: str | None = None
    """`cpu` or `cuda`, where the file states it apart from the version, as conda does."""
    conda_channel: str = ""
    conda_build: str = ""
    """conda's build string, such as `py310h06a4308_0`."""
    via: tuple[str, ...] = ()
    """The packages that pulled it in; empty if it was asked for."""
    location: Location | None = None
    tree: SourceTree | None = None
    """The source tree that it names, if any. `url` is then the source tree's."""
    is_archive: bool = False
    """Whether its lock says that it was given by its URL, and not found on an index."""
    groups: frozenset[str] = frozenset()
    """The dependency groups that are wanted, if it names a member of a workspace."""
    declared_by: str | None = None
    """The project that needs it, if that is installed too. Otherwise it is asked for in its own right."""

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> Requirement:
        """Parse a PEP 508 requirement. Raises `InvalidRequirement`."""
        if has_overlong_number(text):
            raise InvalidRequirement(f"it has a number of more than the limit of {MOST_DIGITS} digits")
        parsed = Pep508(text)
        try:
            Hashes.in_url(parsed.url)
        except ValueError as error:
            raise InvalidRequirement(str(error)) from None
        extras = frozenset(map(normalize, parsed.extras))
        return Requirement(normalize(parsed.name), parsed.specifier, extras, marker=parsed.marker).at(parsed.url)

    @staticmethod
    def pinning(name: str, version: Version | None) -> Requirement:
        """Return `name==version`, or the bare name if the version is None, as that of an open requirement is."""
        return Requirement(name, SpecifierSet(f"=={version}") if version else ANY_VERSION)

    def at(self, url: str | None) -> Requirement:
        """Return it with this URL, which may be a file's or a source tree's."""
        if url is None:
            return self
        tree = SourceTree.at(url)
        return replace(self, url=tree.base_url if tree else url, tree=tree)

    @property
    def pin(self) -> Version | None:
        """The one version that it asks for, if it names one."""
        for clause in self.specifier:
            if clause.operator in ("==", "===") and not clause.version.endswith("*"):
                try:
                    return Version(clause.version)
                except InvalidVersion:
                    return None
        return None

    @property
    def is_minimum(self) -> bool:
        """Whether it gives a lowest version and no highest."""
        operators = {clause.operator for clause in self.specifier} - {"!="}
        return bool(operators) and operators <= {">=", ">"}

    @property
    def all_hashes(self) -> Hashes:
        return self.hashes & Hashes.in_url(self.url) if self.url else self.hashes

    def allows(self, version: Version) -> bool:
        return not self.specifier or self.specifier.contains(version, prereleases=True)

    def is_met_by(self, dist: Distribution) -> bool:
        """Whether a distribution has its URL, or else a version that it allows.

        The name is not compared, since Triton has three.
        """
        if self.tree:
            return dist.tree is not None and self.tree.is_met_by(dist.tree)
        if self.url:
            return dist.url == self.url.partition("#")[0]
        return dist.version is not None and self.allows(dist.version)

    def applies(self, target: Target, extras: Iterable[str] = ()) -> bool:
        """Whether its marker holds on the target, with no extra or with one of these."""
        return self.marker is None or any(marker_holds(self.marker, target, extra=extra) for extra in ("", *extras))

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        url = self.tree.url if self.tree else self.url
        return f"{self.name}{extras} @ {url}" if url else f"{self.name}{extras}{self.specifier}"


class Override(NamedTuple):
    """A requirement that replaces every other on its name, and asks for nothing by itself."""

    requirement: Requirement
    keeps_conditions: bool = False
    """Whether the original's extras and marker stay, as with PDM. uv keeps only the test for an extra."""
    is_given: bool = False
    """Whether it comes from `--override`, and not from a file."""

    def replacing(self, original: Requirement) -> Requirement:
        """Return the original requirement with this override applied."""
        own = self.requirement
        keeps_marker = self.keeps_conditions or "extra" in str(original.marker)
        # A line's hashes are those of the release that it pins, and count for as long as that can be chosen.
        is_moved = self.is_given and original.pin is not None and not own.allows(original.pin)
        return replace(
            original,
            hashes=own.hashes if is_moved else original.hashes,
            specifier=own.specifier,
            url=own.url,
            tree=own.tree,
            extras=original.extras if self.keeps_conditions else own.extras,
            marker=original.marker if keeps_marker else None,
        )


def apply_overrides(requirement: Requirement, overrides: Iterable[Override]) -> list[Requirement]:
    """Apply each override of the requirement's name. With none, the result is the requirement itself."""
    own = [override for override in overrides if override.requirement.name == requirement.name]
    return [override.replacing(requirement) for override in own] or [requirement]


def parse_applicable(requirements: Iterable[str], target: Target, extras: frozenset[str]) -> list[Requirement]:
    """Parse the requirements that apply to the target with these extras. Raises `InvalidRequirement`."""
    applying = []
    for text in requirements:
        if _is_for_another_extra(text, extras):
            continue
        requirement = Requirement.parse(text)
        if requirement.applies(target, extras):
            applying.append(requirement)
    return applying


def without_legacy_versions(text: str) -> str:
    """Mend a requirement that pip took until 24.1, such as `torch>=1.9.*`, `torch>=2.1+cu118` or `jax>=latest`."""
    requirement, semicolon, marker = text.partition(";")
    if "@" in requirement:
        return text
    return _NO_VERSION.sub("", _AFTER_A_BOUND.sub(r"\1", requirement)) + semicolon + marker


def extras_tested_in(text: str) -> list[str]:
    """Return the extras that a requirement in a package's metadata is for."""
    return [normalize(name) for name in re.findall(r"""\bextra\s*==\s*["']([^"']*)""", text)]


def _is_for_another_extra(text: str, extras: frozenset[str]) -> bool:
    """Whether the text alone shows that a requirement is for an extra that was not asked for.

    Most of a big project's requirements belong to extras, and parsing them all would be slow.
    """
    found = _FOR_ONE_EXTRA.search(text)
    return found is not None and normalize(found[1]) not in extras


def marker_holds(marker: Marker, target: Target, **variables: Any) -> bool:
    """Evaluate a marker for the target. One that cannot be evaluated does not hold."""
    try:
        return marker.evaluate({**target.markers, **variables})
    except (InvalidVersion, UndefinedComparison, UndefinedEnvironmentName, KeyError):
        return False


@dataclass(frozen=True)
class Distribution:
    """One package as it is, or would be, installed: from an index, a file or an environment."""

    name: str
    version: Version | None
    """Its version, or None where a requirement leaves that open. `specifier` then holds what is known."""
    index: str | None = None
    url: str | None = None
    sha256: str | None = None
    size: int | None = None
    extras: frozenset[str] = frozenset()
    requires: tuple[str, ...] = ()
    via: tuple[str, ...] = ()
    requested: bool = True
    specifier: SpecifierSet = ANY_VERSION
    wheels: tuple[str, ...] = ()
    variant: str | None = None
    is_open: bool = False
    """Whether the file gives only `specifier`, and `version` is what an installer would make of it."""
    implied: bool = False
    """Whether it is not written in the file, and another package's metadata would bring it."""
    pooled: bool = False
    """Whether it was chosen among several indexes by a requirement that does not say which build it wants."""
    location: Location | None = None
    tree: SourceTree | None = None
    """The directory or VCS checkout that it is built from."""

    @property
    def is_users_project(self) -> bool:
        """Whether it is from a directory, and not from an index or a git commit."""
        return self.tree is not None and not self.tree.commit

    def needs(self, target: Target) -> list[Requirement]:
        """Return its dependencies on the target. Malformed ones, which old packages have, are mended or skipped."""
        requirements = []
        for text in self.requires:
            try:
                requirements += parse_applicable([text], target, self.extras)
            except InvalidRequirement:
                with contextlib.suppress(InvalidRequirement):
                    requirements += parse_applicable([without_legacy_versions(text)], target, self.extras)
        return requirements

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else f"{self.name}{self.specifier}"


class Reason(Protocol):
    """Why a finding holds, as a value. `rocmpin.reasons` has them all."""

    def describe(self, subject: str) -> str: ...


@dataclass(frozen=True)
class Finding:
    """One thing that a rule has to say. `packages` names every party to it."""

    rule: str
    severity: Severity
    message: str
    packages: tuple[str, ...] = ()
    fix: str = ""
    evidence: tuple[str, ...] = ()
    location: Location | None = None
    reason: Reason | None = field(default=None, compare=False, repr=False)
    """What `message` says, as a value for code to act on. Its types are not part of the public interface."""

    def with_remark(self, remark: str, severity: Severity | None = None) -> Finding:
        """Return it with a remark after its message, and with another severity if the remark calls for one."""
        severity = self.severity if severity is None else severity
        return replace(self, message=f"{self.message}; {remark}", severity=severity)


@dataclass(frozen=True)
class Waivers:
    """What the user has decided against rocmpin's defaults."""

    allow: frozenset[str] = frozenset()
    without: frozenset[str] = frozenset()
    cpu: frozenset[str] = frozenset()

    def __or__(self, other: Waivers) -> Waivers:
        return Waivers(self.allow | other.allow, self.without | other.without, self.cpu | other.cpu)


class Caveat(NamedTuple):
    """Why a command that a refusal offers may not run the user's code, although it resolves."""

    kind: str
    """One of those that docs/refusals.md lists, such as `below-minimum` or `loses-package`."""
    packages: tuple[str, ...]
    message: str


@dataclass(frozen=True)
class Report:
    """The result of a command: the plan or what was judged, and what there is to say about it."""

    target: Target | None = None
    packages: tuple[Distribution, ...] = ()
    findings: tuple[Finding, ...] = ()
    refusal: str = ""
    """What was asked and cannot be had. Empty unless the request was refused."""
    alternatives: tuple[str, ...] = ()
    """Commands that resolve instead. Those with `caveats` come last, and the others work."""
    text: str = ""
    """The document that the command makes: a lock, a diff, a script."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further facts, fit for JSON. They are a view of the fields that each command's own kind of report adds."""
    hints: tuple[str, ...] = ()
    """The fixes of a refusal's findings that are worth showing beside the alternatives."""
    explanations: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Why each alternative changes pins that the findings do not account for, keyed by the alternative."""
    caveats: Mapping[str, tuple[Caveat, ...]] = field(default_factory=dict)
    """The caveats of each alternative that has any, keyed by the alternative."""

    def __post_init__(self) -> None:
        # `details` is a public field that a caller may pass, so it cannot be a property.
        if view := self._details():
            object.__setattr__(self, "details", view)

    def _details(self) -> Mapping[str, Any]:
        """Return the value of `details`. Each command's own kind of report overrides this."""
        return {}

    @property
    def severity(self) -> Severity:
        return max((finding.severity for finding in self.findings), default=Severity.NOTE)

    @property
    def verdict(self) -> str:
        return "ok" if self.severity is Severity.NOTE else str(self.severity)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `--format json` prints."""
        return {
            "schema": 1,
            "verdict": self.verdict,
            "target": _target_json(self.target),
            "packages": [_package_json(dist) for dist in self.packages],
            "findings": [_finding_json(finding) for finding in self.findings],
            "alternatives": list(self.alternatives),
            **({"caveats": _caveats_json(self.caveats)} if self.refusal else {}),
            **self.details,
        }


def _target_json(target: Target | None) -> dict[str, Any]:
    if target is None:
        return {"rocm": None, "gfx": [], "python": None}
    return {
        "rocm": str(target.rocm) if target.rocm else None,
        "gfx": list(target.gfx),
        "python": str(target.python.series),
        # As in a header, Linux goes unsaid, so that a lock in JSON stays as earlier releases wrote it.
        **({} if target.system is LINUX else {"platform": target.system.name}),
    }


def _package_json(dist: Distribution) -> dict[str, Any]:
    return {
        "name": dist.name,
        "version": str(dist.version) if dist.version else None,
        "url": dist.url,
        "sha256": dist.sha256,
        "via": list(dist.via),
    }


def _caveats_json(caveats: Mapping[str, Sequence[Caveat]]) -> list[dict[str, Any]]:
    return [
        {"alternative": command, "kind": caveat.kind, "packages": list(caveat.packages), "message": caveat.message}
        for command in caveats
        for caveat in caveats[command]
    ]


def _finding_json(finding: Finding) -> dict[str, Any]:
    file, line = finding.location or (None, None)
    return {
        "rule": finding.rule,
        "severity": str(finding.severity),
        "packages": list(finding.packages),
        "message": finding.message,
        "fix": finding.fix,
        "evidence": list(finding.evidence),
        "file": file,
        "line": line,
    }


# Index routing


Tier = tuple[str, ...]
"""Indexes that are pooled: the best version wins, and of two equal files the one from the earlier index."""


@dataclass(frozen=True)
class Routing:
    """Which indexes a package may come from, and in what order they are asked.

    pip pools all its indexes. uv, Poetry, PDM, pixi and Pipenv each have a way of their own, and all come down to this.
    An index is a URL, or `MAIN_INDEX`.
    """

    tiers: tuple[Tier, ...] | None = None
    """The tiers in order, or None to follow pip's options.

    Each is asked only if no earlier one has a version that will do.
    """
    first_index_wins: bool = False
    """Whether the first tier that has the project at all is the only one that counts."""
    ties: Mapping[str, Tier] = field(default_factory=dict)
    """The only indexes that a name, or a pattern of names, may come from."""
    bans: Mapping[str, Tier] = field(default_factory=dict)
    """The indexes that a name or a pattern may not come from, unless it is tied to them."""
    flat: frozenset[str] = frozenset()
    """The indexes that list every project's files on one page."""

    @property
    def shared(self) -> list[str]:
        """The indexes that any package may come from, in order."""
        return [index for tier in self.tiers or () for index in tier]

    @property
    def tied(self) -> list[str]:
        """The indexes that something is tied to."""
        return list(dict.fromkeys(index for indexes in self.ties.values() for index in indexes))

    @property
    def has_own_indexes(self) -> bool:
        """Whether it says more of untied packages than that they come from the main index."""
        return self.tiers is not None and (self.shared != [MAIN_INDEX] or bool(self.bans))

    def tied_to(self, name: str) -> Tier:
        """Return the indexes that a name is tied to, by itself or by a pattern."""
        indexes = [*self.ties.get(name, ()), *_indexes_matching(self._pattern_ties, name)]
        return tuple(dict.fromkeys(indexes))

    def tiers_for(self, name: str, pool: Tier) -> tuple[Tier, ...]:
        """Return the tiers to ask for a project. `pool` is what pip would ask."""
        tiers = (pool,) if self.tiers is None else self.tiers
        if tied := self.tied_to(name):
            return one_by_one(tied) if len(tiers) > 1 else (tied,)
        banned = _indexes_matching(self.bans, name)
        allowed = (tuple(index for index in tier if index not in banned) for tier in tiers)
        return tuple(tier for tier in allowed if tier)

    @cached_property
    def _pattern_ties(self) -> dict[str, Tier]:
        """The ties whose key is a pattern. They are kept apart, since a lock ties thousands of plain names."""
        return {key: indexes for key, indexes in self.ties.items() if not set(key).isdisjoint("*?[")}


PIP_ROUTING = Routing()


def one_by_one(indexes: Iterable[str]) -> tuple[Tier, ...]:
    """Return a tier for each index, so that they are asked in order."""
    return tuple((index,) for index in dict.fromkeys(indexes))


def pooled(indexes: Iterable[str]) -> tuple[Tier, ...]:
    """Return one tier of all the indexes, as pip has."""
    return (tuple(dict.fromkeys(indexes)),)


def _indexes_matching(table: Mapping[str, Tier], name: str) -> list[str]:
    return [index for pattern, indexes in table.items() if fnmatchcase(name, pattern) for index in indexes]
