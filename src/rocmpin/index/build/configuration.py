"""What one build is told, by the matrix's recipes and by the user, and the cache key that follows from all of that."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.index.build.headers import state_of_headers
from rocmpin.index.build.static_metadata import BuildSource
from rocmpin.matrix import Matrix
from rocmpin.matrix.availability import build_variables
from rocmpin.matrix.rows import Recipe
from rocmpin.model import BuildSettings, Requirement
from rocmpin.network.cache import digest
from rocmpin.target import Target

_JOINED = "CMAKE_ARGS"
"""The variable whose values add up. The user's come last, where CMake lets them win."""
_OF_THE_SESSION = re.compile(
    r"_|(OLD)?PWD|SHLVL|PS[1-4]|COLUMNS|LINES|(COLOR)?TERM\w*|LS_COLORS|(WAYLAND_)?DISPLAY|WINDOWID|XAUTHORITY|STY"
    r"|TMUX\w*|VIRTUAL_ENV\w*|(SSH|XDG_SESSION|DBUS|VSCODE|SLURM|PBS|PIP|ROCMPIN)_\w+"
)
"""The variables that say only which terminal or job this is, or where packages come from.

Any other may change a wheel, whether rocmpin knows it or not.
"""
_C_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "hipcc")
_TOOLS = (*_C_COMPILERS, "nvcc", "gfortran", "rustc")
_TOOL_VARIABLES = ("CC", "CXX", "FC", "HIPCXX")


class BuildConfiguration:
    """The requirements, settings and variables of one source's build for one target."""

    def __init__(
        self,
        matrix: Matrix,
        source: BuildSource,
        target: Target,
        settings: Sequence[BuildSettings],
        also_needs: Collection[str],
    ) -> None:
        """`also_needs` are the frameworks that an earlier try showed the build to need."""
        self._matrix, self.source, self.target = matrix, source, target
        self._settings = [row for row in settings if row.package in ("", source.dist.name, source.url)]
        self._own_recipes = [row for row in matrix.recipes if source.dist.name in row.packages and self._suits(row)]
        self.requirements = self._known_requirements()
        frameworks, declared = compiled_frameworks(matrix), {line.name for line in self.requirements}
        self.required_frameworks = sorted({*declared, *source.contents.required_imports, *also_needs} & frameworks)
        """The frameworks without which it cannot be built."""
        self.frameworks = sorted({*self.required_frameworks, *source.contents.imports} & frameworks)
        """The frameworks that it is built against if the plan has them."""

    def _known_requirements(self) -> list[Requirement]:
        """Return the build requirements that are known before the backend is asked."""
        imports = self.source.contents.required_imports
        if self.source.dist.tree and ".pyx" in self.source.contents.setup_script:
            imports.add("Cython")  # setuptools imports it; an sdist would have the C that it makes
        recipes = [*self._own_recipes, *(row for row in self._matrix.recipes if row.setup_imports in imports)]
        added = [line for recipe in recipes for line in recipe.requires]
        added += [line for row in self._settings for line in row.requires]
        return [line for line in (*self.source.contents.build_requirements, *added) if line.applies(self.target)]

    @cached_property
    def _recipes(self) -> list[Recipe]:
        return [row for row in self._matrix.recipes if row in self._own_recipes or self._is_general(row)]

    def _suits(self, recipe: Recipe) -> bool:
        return not recipe.gfx or (bool(self.target.gfx) and set(self.target.gfx).issubset(recipe.gfx))

    def _is_general(self, recipe: Recipe) -> bool:
        """Whether a recipe for no package in particular applies."""
        is_for_framework = recipe.framework is None or self._matrix.families[recipe.framework].lead in self.frameworks
        return not recipe.packages and is_for_framework and self._suits(recipe)

    @property
    def stated_gpu_code(self) -> bool | None:
        """Whether the build has to compile GPU code, if a recipe says."""
        return next((row.gpu_code for row in reversed(self._recipes) if row.gpu_code is not None), None)

    @property
    def expects_gpu_code(self) -> bool:
        """Whether the build has to compile GPU code: as a recipe says, or else as its setup.py suggests."""
        if self.stated_gpu_code is not None:
            return self.stated_gpu_code
        return any(self.source.contents.uses_by_default(mark) for row in self._recipes for mark in row.marks)

    @property
    def framework_bounds(self) -> list[Requirement]:
        """The releases of its framework against which it can be compiled, where a recipe knows of a limit."""
        script = "" if self.stated_gpu_code is False else self.source.contents.setup_script
        rows = (row for row in self._recipes if any(word in script for word in row.setup_has))
        return [row.builds_against for row in rows if row.builds_against]

    @property
    def needs_plan(self) -> bool:
        """Whether it is built only once the rest of the plan is there, which may bring its framework or compiler."""
        return bool(self.frameworks) or self.expects_gpu_code or any(row.sees_plan for row in self._settings)

    @property
    def config_settings(self) -> dict[str, str | list[str]]:
        """The backend's `config_settings`. As with pip, a key that is given several times has a list."""
        values: dict[str, list[str]] = {}
        for key, value in (pair for row in self._settings for pair in row.config_settings):
            values.setdefault(key, []).append(value)
        return {key: given[0] if len(given) == 1 else given for key, given in values.items()}

    @property
    def told(self) -> str:
        """The text of all that the user tells the build, in variables and settings."""
        return repr((list(os.environ.values()), self._settings))

    @property
    def users_root(self) -> Path | None:
        """The ROCm that the user names in one of the variables for it. The others then name the same."""
        names = (name for row in self._recipes for name, template in row.variables.items() if template == "{root}")
        return next((Path(value) for name in names if (value := self._users_value(name))), None)

    def _users_value(self, name: str) -> str | None:
        """Return a variable's value in the user's environment, or else in the user's files."""
        in_files = (row.variables[name] for row in self._settings if name in row.variables)
        return os.environ.get(name) or next(in_files, None)

    def variables(self, gfx: Sequence[str], root: Path | None) -> dict[str, str]:
        """Return the variables to set for these GPUs and this ROCm. The user's own values win."""
        if root == Path("/usr"):
            root = None  # a distribution's tools find their own way, and with ROCM_PATH=/usr Debian's hipcc fails
        dist = self.source.dist
        variables = {} if dist.tree else build_variables(self._matrix, dist, self.target)
        for name, value in self._variables_of_recipes(gfx, root):
            variables[name] = f"{variables.get(name, '')} {value}".strip() if name == _JOINED else value
        for name in {*variables, *(name for row in self._settings for name in row.variables)}:
            if (users := self._users_value(name)) is not None:
                variables[name] = f"{variables.get(name, '')} {users}".strip() if name == _JOINED else users
        if root:
            variables["PATH"] = os.pathsep.join([str(root / "bin"), os.environ.get("PATH", os.defpath)])
        return variables

    def _variables_of_recipes(self, gfx: Sequence[str], root: Path | None) -> Iterator[tuple[str, str]]:
        """Yield each variable with its template filled in. One that needs an unknown GPU or ROCm is left out."""
        values = {"{gfx}": ";".join(gfx), "{gfx_commas}": ",".join(gfx), "{root}": str(root or "")}
        for recipe in self._recipes:
            for name, template in {
                **recipe.variables,
                **(recipe.gpu_variables if self.expects_gpu_code else {}),
            }.items():
                if all(value for placeholder, value in values.items() if placeholder in template):
                    yield name, re.sub(r"\{\w+\}", lambda found: values[found[0]], template)

    def key(self, variables: Mapping[str, str], packages: Sequence[object]) -> str:
        """Return the cache key of the build: a digest of all that can change its result, but for `headers`.

        `packages` are the distributions of the plan that the build is made against.
        """
        environ = _environ_with(variables)
        told = (sorted(environ.items()), sorted(self.config_settings.items()), list(map(str, self.requirements)))
        machine = (_compilers(environ), platform.libc_ver(), _processor_features())
        target = (self.target.python_label, str(self.target.rocm), self.target.gfx)
        return digest(repr((self.source.identity, target, packages, told, machine)))

    def headers(self, variables: Mapping[str, str], prefixes: Sequence[Path]) -> str | None:
        """Return a digest of the system's headers and those under the `prefixes`, or None if it cannot be known."""
        environ = _environ_with(variables)
        chosen = [command for name in ("CC", "CXX", "HIPCXX") if (command := environ.get(name, "").split())]
        told = [*environ.values(), repr(self.config_settings)]
        return state_of_headers([*chosen, *([name] for name in _C_COMPILERS)], environ, told, prefixes)


def compiled_frameworks(matrix: Matrix) -> set[str]:
    """Return the frameworks that extensions are compiled against, and that the main index has only for CUDA.

    A framework with plugins is the same on any hardware.
    """
    return {family.lead for family in matrix.families.values() if not family.has_plugins}


def _environ_with(variables: Mapping[str, str]) -> dict[str, str]:
    """Return those of a build's variables that can change its result."""
    environ = {name: value for name, value in os.environ.items() if not _OF_THE_SESSION.fullmatch(name)}
    environ |= variables
    # To activate an environment, or another, does not change a compiler.
    active = os.path.join(os.environ.get("VIRTUAL_ENV", ""), THIS_SYSTEM.scripts)
    environ["PATH"] = os.pathsep.join(part for part in environ.get("PATH", "").split(os.pathsep) if part != active)
    return environ


def _compilers(environ: Mapping[str, str]) -> list[tuple[str, int, int]]:
    """Return the path, size and time of each compiler, which an upgrade changes and no variable shows."""
    names = [*_TOOLS, *(environ[name].split()[0] for name in _TOOL_VARIABLES if environ.get(name, "").strip())]
    paths = [os.path.realpath(path) for name in names if (path := shutil.which(name, path=environ["PATH"]))]
    return [(path, os.path.getsize(path), os.stat(path).st_mtime_ns) for path in paths]


def _processor_features() -> str:
    """Return what `-march=native` would build for. A cluster's nodes share a cache, and may differ in this."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith("flags")), "")
    return ""
