"""Build what compiles against a framework, as flash-attn does, with the plan's own build of that framework.

pip's isolated build would have no torch, or the main index's, which is for CUDA. So the plan's wheels are unpacked into
a scratch directory that the build has on its path. The environment is not touched, and an install stays all or nothing.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.index.artifacts import ArtifactStore
from rocmpin.index.build.frontend import BuildEnvironment, BuildSource, build_key, build_wheel
from rocmpin.model import Distribution, Requirement
from rocmpin.network.download import LocalFile
from rocmpin.target import Target
from rocmpin.text import join_words


class FrameworkBuilds:
    """Builds sources against the frameworks of one plan."""

    def __init__(
        self, store: ArtifactStore, target: Target, dists: Mapping[str, Distribution], wheels: Sequence[Path]
    ) -> None:
        """Take the environment as it will be, as `dists`, and the `wheels` that it does not have yet.

        The other packages are seen where they are, since the environment's own Python runs the build.
        """
        self._store, self._target, self._dists, self._wheels = store, target, dists, wheels

    def wheel(self, source: BuildSource) -> LocalFile:
        """Return the source's wheel for these frameworks: a cached one, or else a new build."""
        store, target = self._store, self._target
        # What was compiled against one torch does not load with another.
        state = f"{source.identity} {[(str(dist), dist.index) for dist in self._frameworks(source)]} {target}"
        key = build_key(state, target, store.build_environment(source, target).variables)
        if wheel := store.cached_wheel(source, key):
            return wheel
        return build_wheel(source, key, target, self.environment(source), store.caches_for(source))

    def environment(self, source: BuildSource) -> BuildEnvironment:
        """Announce a build, and return its environment: the plan's packages, and the tools that those lack."""
        frameworks = self._frameworks(source)
        against = f" against {join_words(map(str, frameworks))}" if frameworks else ""
        self._store.downloader.progress.say(f"Building {source.shown}{against}")
        isolated, tools = self._store.build_environment(source, self._target), self._new_directory()
        if lacking := [str(tool) for tool in source.contents.build_requirements if self._is_lacking(tool)]:
            isolated.install_into(tools, lacking, f"the tools that build {source.shown}")
        # From here on nothing is fetched, so nothing needs to be barred or constrained.
        return isolated._replace(layers=(tools, self._plan_layer), barred=(), constraints=list)

    def _frameworks(self, source: BuildSource) -> list[Distribution]:
        """Return the plan's frameworks that the build needs.

        Raises `InstallError` if a declared one is not in the plan.

        One that setup.py only imports may be optional, which the build itself will show.
        """
        names = sorted(source.contents.needs_of(self._store.frameworks))
        for requirement in source.contents.build_requirements:
            if requirement.name in names and requirement.name not in self._dists:
                raise InstallError(
                    f"{source.shown} is built against {requirement.name}, which was not asked for",
                    hint=f"add {requirement.name} to the command",
                )
        return [self._dists[name] for name in names if name in self._dists]

    def _is_lacking(self, tool: Requirement) -> bool:
        """Whether a build requirement has to be fetched.

        A framework never does: the build has to use the one that it will run with, whichever it asks for.
        """
        if tool.name in self._store.frameworks or not tool.applies(self._target):
            return False
        dist = self._dists.get(tool.name)
        return not (dist and dist.version and tool.allows(dist.version))

    @cached_property
    def _plan_layer(self) -> Path:
        """A directory into which the plan's new wheels have been installed."""
        directory = self._new_directory()
        if self._wheels:
            arguments = ["--no-deps", "--no-index", *map(str, self._wheels)]
            BuildEnvironment(self._store.pip_command, {}).install_into(directory, arguments, "the plan for a build")
        return directory

    def _new_directory(self) -> Path:
        """Name a directory that is removed when the run ends."""
        return self._store.downloader.scratch().directory("built") / os.urandom(8).hex()
