"""Build an sdist that compiles against a framework, as flash-attn does, with the plan's own build of that framework.

pip's isolated build would have no torch, or the main index's, which is for CUDA. So the plan's wheels are unpacked into
a scratch folder that the build has on its path. The environment is not touched, and an install stays all or nothing.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError
from rocmpin.index.downloads import LocalFile
from rocmpin.index.sdists import build_key, build_wheel, built_before
from rocmpin.index.store import FileStore
from rocmpin.model import Distribution
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target
from rocmpin.wording import join_words


class Surroundings(NamedTuple):
    dists: Mapping[str, Distribution]
    """The environment as it will be."""
    wheels: Mapping[str, Path]
    """Of those that it does not have yet. The rest are seen where they are, since its Python runs the build."""


def build_against(store: FileStore, artifact: Artifact, target: Target, surroundings: Surroundings) -> LocalFile:
    sdist, shown = store.file(artifact), artifact.filename
    frameworks = _frameworks(store, artifact, surroundings)
    environment = store.build_environment(artifact.distribution, target)
    # What was compiled against one torch does not load with another.
    state = f"{sdist.sha256} {[(str(dist), dist.index) for dist in frameworks]} {target}"
    if wheel := built_before(store.caches()[0], build_key(state, target, environment.variables)):
        return wheel
    against = f" against {join_words(map(str, frameworks))}" if frameworks else ""
    store.downloader.progress.say(f"Building {shown}{against}")
    with tempfile.TemporaryDirectory(prefix="rocmpin-") as scratch:
        planned, tools = Path(scratch, "planned"), Path(scratch, "tools")
        if wheels := list(map(str, surroundings.wheels.values())):
            environment._replace(barred=()).install_into(planned, ["--no-deps", "--no-index", *wheels], shown)
        if lacking := _tools_lacking(store, artifact, target, surroundings):
            environment.install_into(tools, lacking, shown)
        environment = environment._replace(layers=(tools, planned), barred=())  # the build fetches nothing
        return build_wheel(sdist.path, state, target, environment, store.caches(), shown=shown)


def _frameworks(store: FileStore, artifact: Artifact, surroundings: Surroundings) -> list[Distribution]:
    """One that setup.py only imports may be optional, which the build itself will show."""
    names = sorted(store.frameworks_to_build(artifact))
    for requirement in store.contents(artifact).build_requirements:
        if requirement.name in names and requirement.name not in surroundings.dists:
            raise InstallError(
                f"{artifact.filename} is built against {requirement.name}, which was not asked for",
                hint=f"add {requirement.name} to the command",
            )
    return [surroundings.dists[name] for name in names if name in surroundings.dists]


def _tools_lacking(store: FileStore, artifact: Artifact, target: Target, surroundings: Surroundings) -> list[str]:
    """The build's own requirements, such as setuptools, less those that the surroundings meet."""
    frameworks = store.frameworks_to_build(artifact)
    lacking = []
    for requirement in store.contents(artifact).build_requirements:
        dist = surroundings.dists.get(requirement.name)
        is_met = requirement.name in frameworks or (dist and dist.version and requirement.allows(dist.version))
        if requirement.applies(target) and not is_met:
            lacking.append(str(requirement))
    return lacking
