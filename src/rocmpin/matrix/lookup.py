"""The validated matrix, and the questions that can be put to it."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from packaging.version import Version

from rocmpin.addresses import without_credentials
from rocmpin.matrix.rows import Build, BuildRow, Gpu, Library, Package, Role, Rule, Series, SetRow, Source
from rocmpin.model import MAIN_INDEX, Distribution
from rocmpin.releases import Release, describe_runs

_PLACEHOLDER = re.compile(r"\{(channel|family)\}")


class Origin(NamedTuple):
    """A source, narrowed to one of its folders."""

    source: Source
    channel: str = ""

    @property
    def address(self) -> str:
        if self.source.kind == "main":
            return MAIN_INDEX
        if self.channel:
            return _PLACEHOLDER.sub(lambda _: self.channel, self.source.url)
        return self.source.url.partition("{")[0]

    @property
    def label(self) -> str:
        """How a lock names it, whichever mirror the file is fetched from."""
        return f"{self.source.id} {self.channel}".rstrip()

    def holds(self, build: Build) -> bool:
        row = build.row
        return row.source == self.source.id and (row.channel == self.channel or not (row.channel and self.channel))


class Matrix:
    def __init__(self, date: datetime.date, rows: Mapping[str, Sequence[Any]]) -> None:
        self.date = date
        self.series: dict[Release, Series] = {row.series: row for row in sorted(rows["rocm"], key=lambda row: row[0])}
        self.libraries: dict[str, Library] = {row.soname: row for row in rows["library"]}
        self.gpus: dict[str, Gpu] = {row.gfx: row for row in rows["gpu"]}
        self.sources: dict[str, Source] = {row.id: row for row in rows["source"]}
        self.packages: dict[str, Package] = {row.name: row for row in rows["package"]}
        self.build_rows: Sequence[BuildRow] = rows["build"]
        self.sets: Sequence[SetRow] = rows["set"]
        self.rules: dict[str, Rule] = {row.id: row for row in rows["rule"]}
        self._builds: dict[str, list[Build]] = {}
        for row in self.build_rows:
            for name, version in row.packages.items():
                self._builds.setdefault(name, []).append(Build(name, version, row))
        self._patterns = [package for package in self.packages.values() if "*" in package.name]
        self._located: dict[str, Origin | None] = {}
        self._package_of: dict[str, Package | None] = dict(self.packages)

    def package(self, name: str) -> Package | None:
        if name not in self._package_of:
            self._package_of[name] = next((row for row in self._patterns if fnmatchcase(name, row.name)), None)
        return self._package_of[name]

    def role(self, name: str) -> Role | None:
        package = self.package(name)
        return package.role if package else None

    def governs(self, name: str) -> bool:
        """CUDA's libraries have a role only so that they give a CUDA build away."""
        return self.role(name) not in (None, Role.CUDA)

    def family(self, name: str) -> str | None:
        role = self.role(name)
        return role.family if role else None

    def slot(self, name: str) -> str:
        """What distributions that exclude each other have in common: their role, or else the name."""
        role = self.role(name)
        return str(role) if role and role not in (Role.SDK, Role.CUDA) else name

    def builds(self, name: str, version: Version | None = None) -> Sequence[Build]:
        builds = self._builds.get(name, ())
        return builds if version is None else [build for build in builds if build.version == version]

    def builds_in(self, role: Role) -> list[Build]:
        return [build for name, builds in self._builds.items() if self.role(name) is role for build in builds]

    def on_main_index(self, build: Build) -> bool:
        return self.sources[build.row.source].kind == "main"

    def set_member(self, row: SetRow, name: str) -> Build | None:
        """The build that a set means: from the source it names, else the main index's, else the only one."""
        builds = self.builds(name, row.members[name])
        if name in row.sources:
            return next((build for build in builds if build.row.source == row.sources[name]), None)
        return max(builds, key=self.on_main_index, default=None)

    @cached_property
    def set_builds(self) -> list[tuple[SetRow, list[Build]]]:
        return [(row, [build for name in row.members if (build := self.set_member(row, name))]) for row in self.sets]

    def origin(self, build: Build, gfx: Sequence[str] = ()) -> Origin:
        source = self.sources[build.row.source]
        return self.origin_for_gpus(source, gfx) if "{family}" in source.url else Origin(source, build.row.channel)

    def origin_for_gpus(self, source: Source, gfx: Sequence[str]) -> Origin:
        """A source with a folder for each GPU family serves only targets that lie in one family."""
        families = {self.gpus[name].sdk_family if name in self.gpus else None for name in gfx}
        return Origin(source, (families.pop() or "") if len(families) == 1 and "{family}" in source.url else "")

    def distribution(self, build: Build, gfx: Sequence[str] = ()) -> Distribution:
        return Distribution(build.name, build.version, self.origin(build, gfx).address, requires=build.requires)

    def fixed_address(self, build: Build, python: Release) -> str | None:
        """Where a source with no index keeps the build's wheel for a Python, if one has been seen."""
        row, origin = build.row, self.origin(build)
        if origin.source.kind != "files" or not (row.tag and row.python and python.series in row.python):
            return None
        tag = row.tag.replace("{py}", f"{python[0]}{python[1]}")
        return origin.address + quote(f"{build.name.replace('-', '_')}-{build.version}-{tag}.whl")

    def locate(self, address: str) -> Origin | None:
        """The source that an index's or a file's address, or a lock's `source:` note, belongs to."""
        if address not in self._located:
            self._located[address] = self._locate(address)
        return self._located[address]

    def _locate(self, address: str) -> Origin | None:
        if address == MAIN_INDEX:
            return next((Origin(source) for source in self.sources.values() if source.kind == "main"), None)
        if address.startswith("source: "):
            name, _, channel = address.removeprefix("source: ").partition(" ")
            return Origin(self.sources[name], channel) if name in self.sources else None
        if "${" in address:
            return None  # a variable that is not set here
        bare = _schemeless(without_credentials(address)).partition("?")[0].partition("#")[0]
        bare = bare if bare.endswith(("/", ".whl", ".gz", ".html")) else f"{bare}/"
        for prefix, has_channel, source in self._prefixes:
            if bare.lower().startswith(prefix):
                channel, slash, _ = bare[len(prefix) :].partition("/")
                return Origin(source, channel if slash and has_channel else "")
        return None

    @cached_property
    def _prefixes(self) -> list[tuple[str, bool, Source]]:
        prefixes = [
            (_schemeless(url).partition("{")[0].lower(), "{" in url, source)
            for source in self.sources.values()
            for url in (source.url, *source.aliases)
            if url
        ]
        return sorted(prefixes, key=lambda entry: -len(entry[0]))

    def hip_major(self, rocm: Release) -> int | None:
        """Also for a series that the matrix lacks, where its neighbours or its age leave no doubt."""
        row = self.series.get(rocm.series) or next((s for r, s in self.series.items() if r.major == rocm.major), None)
        if row:
            return row.hip.major
        return rocm.major if self.series and rocm < min(self.series) else None

    def lacks(self, rocm: Release, soname: str) -> bool:
        """Whether a ROCm release is known not to have the library."""
        library = self.libraries.get(soname)
        return bool(library and library.absent and rocm in library.absent)

    def covers(self, built: Sequence[str], gfx: str) -> bool:
        """Whether code for the `built` targets runs on a GPU."""
        return gfx in built or (gfx in self.gpus and self.gpus[gfx].generic in built)

    def describe_series(self, chosen: Sequence[Release]) -> str:
        return describe_runs(chosen, list(self.series))


def _schemeless(url: str) -> str:
    return url.partition("://")[2]
