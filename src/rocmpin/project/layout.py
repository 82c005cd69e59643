"""Choose which of a repository's files say what to install, as somebody would who has just cloned it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.files import SIZE_LIMIT, parse_toml, read_text
from rocmpin.model import normalize
from rocmpin.project.walk import read_bytes
from rocmpin.target import Platform, names_rocm, platform_named
from rocmpin.text import split_words

PYPROJECT = "pyproject.toml"
_ENVIRONMENTS = ("environment.yml", "environment.yaml")
_OTHER_TOOLS = ("Pipfile", "pixi.toml", *_ENVIRONMENTS)
_USUAL_TO_INSTALL = ("requirements.txt", "requirements.in", *_OTHER_TOOLS)
_USUAL_TO_LOCK = ("requirements.in", "requirements.txt", *_OTHER_TOOLS)
"""The usual files in order. Beside a requirements.in, the requirements.txt is compiled from it."""
_LOCK_OF_TOOL = {"uv": "uv.lock", "poetry": "poetry.lock", "pdm": "pdm.lock", "pixi": "pixi.lock"}
_LOCK_OF_FILE = {"Pipfile": "Pipfile.lock", "pixi.toml": "pixi.lock"}
_PYLOCK = "pylock.toml"
LOCKS = (_PYLOCK, *_LOCK_OF_TOOL.values(), "Pipfile.lock")

_REQUIREMENTS = re.compile(r"(.*[-_.])?(requirements?|reqs)([-_./+].*)?\.(txt|in)", re.IGNORECASE)
_ENVIRONMENT = re.compile(r"(.*[-_.])?(environment|env|conda|requirements)([-_.].*)?\.ya?ml", re.IGNORECASE)
_FOR_CONTRIBUTORS = re.compile(
    r"(?<![a-z])(dev(el(op(ment|er)?)?)?|test(s|ing)?|docs?|rtd|readthedocs|lint(ing)?|ci|build|format|style|typing"
    r"|optional|extras?|examples?|benchmarks?)(?![a-z])",
    re.IGNORECASE,
)
_GIVEN_TO_AN_INSTALLER = re.compile(r"(?:-r|-f|--file|--requirement)[ =]+(?:\./)?(\w[\w./+-]*\w)")
_INSTALLS_THE_PROJECT = re.compile(r"""pip install (?:-e +)?["']?\.(?![\w./])""")
_INSTALL_WITH_EXTRAS = re.compile(r"""pip3? install (?:-[\w-]+ +)*["']?([\w./-]+)(?:["']?\\?\[([\w, -]+))?""")
_BARE_SETUP = re.compile(r"\bsetup\(\s*\)")
_PACKAGE_DIR = re.compile(r"(?s)package[-_]dir\b(.*?)(?:\}|\n\n|\n\[|$)")
_FOR_NVIDIA = re.compile(r"cuda|nvidia|(?<![a-z])(cu\d+|gpu)", re.IGNORECASE)
_NOT_THE_PROJECT = re.compile(r"[._].*|third.?party|external|vendor|submodules|tools|scripts", re.IGNORECASE)

# The keys under [tool] with which each build back end is told where the code is.
_WHERE_THE_CODE_IS = {
    "setuptools": (("setuptools", "packages"), ("setuptools", "py-modules"), ("setuptools", "package-dir")),
    "hatchling": (("hatch", "build"),),
    "poetry": (("poetry", "packages"),),
    "flit_core": (("flit", "module"), ("flit", "metadata")),
    "uv_build": (("uv", "build-backend"),),
}
_NEVER_A_PACKAGE = re.compile(
    r"[._].*|(test|unit_?test|doc|example|script|tool|util|benchmark|task|requirement|exercise)s?"
    r"|documentation|ci|bin|build|dist|venv|env|python|debian|news|changelog|manpages|htmlcov|conftest|noxfile"
)
"""The directories and modules that setuptools passes over when it looks for a project's one package."""


class Choice(NamedTuple):
    """One way to install a repository."""

    package: Path | None = None
    """The directory to install as editable."""
    files: tuple[Path, ...] = ()
    """The files to read, as with `-r`."""
    spare_files: tuple[Path, ...] = ()
    """The files to read as well, if the package's build turns out to state no dependencies."""


def find_choices(directory: Path, *, to_lock: bool = False) -> list[Choice]:
    """Return the ways to install the project in a directory, or failing that in its guide or just below it.

    There is one, unless nothing tells which of several is meant.
    """
    top = ProjectDirectory(directory, to_lock=to_lock)
    if choices := top.choices():
        return choices
    if files := top.only_in_guide():
        return [Choice(files=(file,)) for file in files]
    below = (ProjectDirectory(path, steps=_steps_in(path.name, top.readme)) for path in _subdirectories(directory))
    return [choice for project in below for choice in project.choices()]


def _steps_in(name: str, guide: str) -> str:
    """Return what a guide does after it changes into a directory, up to its next `cd` or the end of that block."""
    return "\n".join(re.findall(rf"(?s)\bcd +(?:\S*/)?{re.escape(name)}/?\s(.*?)(?=\bcd |```|$)", guide))


def _subdirectories(directory: Path) -> Iterator[Path]:
    for name in _names_in(directory):
        path = directory / name
        is_for_others = _NOT_THE_PROJECT.fullmatch(name) or _FOR_CONTRIBUTORS.search(name)
        # A directory of clones, such as a home directory, is no project.
        if not is_for_others and os.path.isdir(path) and not os.path.exists(path / ".git"):
            yield path


def _narrowed(items: list[Any], is_better: Callable[[Any], object]) -> list[Any]:
    """Return the better items, or all if none is."""
    return [item for item in items if is_better(item)] or items


class ProjectDirectory:
    """The files of one directory that may say what its project needs."""

    def __init__(self, path: Path, *, to_lock: bool = False, steps: str = "") -> None:
        """`steps` are what the guide of the directory above does in this one."""
        self.path, self._names, self._steps = path, _names_in(path), steps
        self._usual = _USUAL_TO_LOCK if to_lock else _USUAL_TO_INSTALL

    def choices(self) -> list[Choice]:
        package = self.path if self._is_a_package and self._has_code_to_install else None
        lists = self._best_lists()
        if not self._states_dependencies:
            return [self._with_list(package, file) for file in lists] or self._last_resort(package)
        # The guide may say that the package alone is not enough. A lock says that it is.
        in_guide = [file for file in lists if self.guide_installs(file) and not self._is_read_by_build(file)]
        if len(in_guide) == 1 and not self.locks_of(PYPROJECT):
            (file,) = in_guide
            if not _is_environment(file) or _includes_the_project(file):
                return [self._with_list(package, file)]
        if package is None:
            return [Choice(files=(self.path / PYPROJECT,))]
        return [Choice(package, spare_files=tuple(lists) if len(lists) == 1 else ())]

    @property
    def list_without_package(self) -> Path | None:
        """The one list that installs what the project needs without building the project."""
        lists = self._best_lists()
        return lists[0] if len(lists) == 1 and not _includes_the_project(lists[0]) else None

    def _with_list(self, package: Path | None, file: Path) -> Choice:
        return Choice(None if _includes_the_project(file) else package, (file,))

    def _last_resort(self, package: Path | None) -> list[Choice]:
        """Take a project that lists nothing it always needs, with its guide's list. Or else take a lone lock."""
        if package:
            return [self._with_list(package, file) for file in self.only_in_guide()] or [Choice(package)]
        has_lists = self._table("project", "optional-dependencies") or self._table("dependency-groups")
        locks = [name for name in LOCKS if name in self._names]
        names = [PYPROJECT] if has_lists or self._table("tool", "poetry") else locks[:1]
        return [Choice(files=(self.path / name,)) for name in names]

    def passed_over(self, taken: Sequence[Path]) -> list[Path]:
        """Return the lists for users, or that the guide installs, which neither these files nor the build read."""
        stems = {file.with_suffix("") for file in taken}  # a requirements.txt stands for its requirements.in
        lists = [file for file in self._all_lists if file in self.lists or self.guide_installs(file)]
        unread = [file for file in lists if file.with_suffix("") not in stems and not self._is_read_by_build(file)]
        return [file for file in unread if not any(_includes(other, file) for other in taken)]

    def locks_of(self, name: str) -> list[Path]:
        """Return the locks that may be for a file here, the likeliest first. A workspace's members share one."""
        tools = sorted(_LOCK_OF_TOOL, key=lambda tool: tool not in self._table("tool"))
        names = [_LOCK_OF_FILE.get(name), *(_LOCK_OF_TOOL[tool] for tool in tools), _PYLOCK]
        paths = [self.path / lock for lock in dict.fromkeys(names) if lock]
        return list(filter(os.path.isfile, paths)) or list(filter(os.path.isfile, self._workspace_locks()))

    def _workspace_locks(self) -> Iterator[Path]:
        here = Path(os.path.abspath(self.path))
        for parent in here.parents if PYPROJECT in self._names and ".git" not in self._names else ():
            if os.path.isfile(parent / _LOCK_OF_TOOL["uv"]):
                members = ProjectDirectory(parent)._table("tool", "uv", "workspace").get("members")
                patterns = [os.path.normpath(str(member)) for member in members] if isinstance(members, list) else []
                if any(fnmatchcase(str(here.relative_to(parent)), pattern) for pattern in patterns):
                    yield Path(os.path.relpath(parent / _LOCK_OF_TOOL["uv"]))
                return

    def guide_installs(self, file: Path) -> bool:
        """Whether the README gives the file to pip or to conda."""
        return file in self._files_in_guide

    @property
    def extras_in_guide(self) -> list[str]:
        """The extras of the README's first line that installs the project. Later lines are for what is optional."""
        lines = _INSTALL_WITH_EXTRAS.findall(self.readme)
        own = (extras for what, extras in lines if what in (".", "./") or normalize(what) == self.name)
        return [normalize(name) for name in split_words([next(own, "")])]

    def only_in_guide(self) -> list[Path]:
        """Return the lists for users that the README installs, wherever they lie in the project."""
        files = [file for file in self._files_in_guide if os.path.isfile(file) and _is_a_list(file)]
        files = [file for file in files if not _FOR_CONTRIBUTORS.search(os.path.relpath(file, self.path))]
        return _narrowed(files, lambda file: not is_for_other_hardware(file.name))

    @cached_property
    def _files_in_guide(self) -> list[Path]:
        in_docs = (_text_of(path) for path in sorted(self.path.glob("docs/install*.md")))
        paths = _GIVEN_TO_AN_INSTALLER.findall("\n".join([self.readme, self._steps, *in_docs]))
        return list(dict.fromkeys(self.path / path for path in paths if ".." not in path))

    @cached_property
    def guides(self) -> list[Path]:
        return [self.path / name for name in self._names if name.lower().partition(".")[0] in ("readme", "install")]

    @cached_property
    def readme(self) -> str:
        return "\n".join(map(_text_of, self.guides))

    # The lists of dependencies: requirements files, conda's environments, and other tools' manifests

    @cached_property
    def _all_lists(self) -> list[Path]:
        names = [*self._names, *(f"requirements/{name}" for name in _names_in(self.path / "requirements"))]
        others = [name for name in names if _is_a_list(self.path / name)]
        in_order = dict.fromkeys(name for name in (*self._usual, *others) if name in names)
        return list(filter(_lists_something, (self.path / name for name in in_order)))

    @cached_property
    def lists(self) -> list[Path]:
        """The lists that are for the project's users, with the usual ones first."""
        return [file for file in self._all_lists if not _FOR_CONTRIBUTORS.search(file.name)]

    def _best_lists(self) -> list[Path]:
        files = _narrowed(self.lists, lambda file: not is_for_other_hardware(file.name))
        usual = _narrowed([file for file in files if file.name in self._usual], self.guide_installs)
        if usual:
            # A file for conda or for a GPU that includes the usual one is the whole of which that is a part.
            whole = [file for file in files if _may_complete(file) and _includes(file, usual[0])]
            return _narrowed(whole, lambda file: names_rocm(file.name))[:1] or usual[:1]
        files = _narrowed(files, lambda file: not any(_includes(other, file) for other in files))
        return _narrowed(_narrowed(files, lambda file: names_rocm(file.name)), self.guide_installs)

    def _is_read_by_build(self, file: Path) -> bool:
        """Whether the package's own dependencies are taken from this file."""
        dynamic = [
            self._table("tool", "setuptools", "dynamic", "dependencies"),
            self._table("tool", "hatch", "metadata"),
        ]
        text = "\n".join([*map(str, dynamic), _text_of(self.path / "setup.py"), _text_of(self.path / "setup.cfg")])
        return re.search(rf"""(?m)^[^#\n]*(["'/]|file: *){re.escape(file.name)}(["']|$)""", text) is not None

    @cached_property
    def build_files(self) -> str:
        """The text of the files that a build reads."""
        return "\n".join(_text_of(self.path / name) for name in (PYPROJECT, "setup.py", "setup.cfg"))

    # The package

    def may_install(self, name: str) -> bool:
        """Whether a directory or a file at the top may be installed: it is a package, or the build files name it."""
        if name in ("src", "python") or os.path.isfile(self.path / name / "__init__.py"):
            return True
        word = re.escape(name.removesuffix(".py")).replace("_", "[-_]")
        return re.search(rf"""(?im)(["']|= *|^ +){word}(["'/.*]|$)""", self.build_files) is not None

    @property
    def renamed_packages(self) -> list[str]:
        """The words of setuptools' `package_dir`, by which a directory is installed under another name."""
        return re.findall(r"\w+", " ".join(_PACKAGE_DIR.findall(self.build_files)))

    @cached_property
    def _pyproject(self) -> dict[str, Any]:
        return parse_toml(read_text(self.path / PYPROJECT)) if os.path.isfile(self.path / PYPROJECT) else {}

    def _table(self, *keys: str) -> dict[str, Any]:
        """Return a table of the pyproject.toml, or an empty one. Its reader reports a value of the wrong type."""
        table = self._pyproject
        for key in keys:
            value = table.get(key)
            table = value if isinstance(value, dict) else {}
        return table

    @cached_property
    def name(self) -> str | None:
        """The package's normalized name, where its build files spell it out."""
        stated = self._table("project").get("name") or self._table("tool", "poetry").get("name")
        in_setup = re.search(r"""(?s)(?:\bsetup\(|\[metadata\]).*?\bname *= *["']?([\w.-]+)""", self.build_files)
        name = stated or (in_setup and in_setup[1])
        return normalize(str(name)) if name else None

    @property
    def groups(self) -> set[str]:
        """The names of its dependency groups, in any tool's table."""
        groups = [*self._table("dependency-groups"), *self._table("tool", "poetry", "group")]
        groups += self._table("tool", "pdm", "dev-dependencies")
        if any("dev-dependencies" in self._table("tool", tool) for tool in ("uv", "poetry")):
            groups.append("dev")
        return set(map(normalize, groups))

    @property
    def poetrys_default_groups(self) -> set[str]:
        """The names of the groups that a plain `poetry install` takes."""
        groups = self._table("tool", "poetry", "group")
        return {normalize(name) for name in groups if not self._table("tool", "poetry", "group", name).get("optional")}

    @property
    def _is_a_package(self) -> bool:
        """Whether the project is to be installed, as uv, Poetry and PDM tell it.

        Many a pyproject.toml only configures a formatter, or lists what scripts need.
        """
        for tool, key in (("uv", "package"), ("poetry", "package-mode"), ("pdm", "distribution")):
            stated = self._table("tool", tool).get(key)
            if isinstance(stated, bool):
                return stated
        if "setup.py" in self._names:
            # Some are a launcher's set-up script, which would be run for nothing.
            return re.search(r"setuptools|distutils|\bsetup\(", _text_of(self.path / "setup.py")) is not None
        has_metadata = "project" in self._pyproject or self._table("tool", "poetry") or "setup.cfg" in self._names
        has_backend = "build-system" in self._pyproject or "dynamic" in self._table("project")
        # With no build system, pip takes setuptools.
        is_meant_for_pip = self._table("tool", "setuptools") or _INSTALLS_THE_PROJECT.search(self.readme)
        return bool(has_metadata and (has_backend or is_meant_for_pip))

    @property
    def _has_code_to_install(self) -> bool:
        """Whether its back end would find the code. A directory of scripts may have a build system that never ran."""
        backend = str(self._table("build-system").get("build-backend", "setuptools")).partition(".")[0]
        present = {name.lower() for name in self._names}
        says_where = "setup.py" in present and not _BARE_SETUP.search(_text_of(self.path / "setup.py"))
        if backend not in _WHERE_THE_CODE_IS or says_where or "src" in present:
            return True
        if any(key in self._table("tool", tool) for tool, key in _WHERE_THE_CODE_IS[backend]):
            return True
        if backend == "setuptools":
            return self._suits_automatic_discovery
        module = str(self.name).replace("-", "_")
        return not present.isdisjoint([module, f"{module}.py"])

    @property
    def _suits_automatic_discovery(self) -> bool:
        """Whether setuptools would find one package or one module, of any name. It refuses to choose among several."""
        if re.search(r"(?ms)^\[options\].*^(packages|py_modules|package_dir) *=", _text_of(self.path / "setup.cfg")):
            return True
        names = [name for name in self._names if not _NEVER_A_PACKAGE.fullmatch(name.removesuffix(".py"))]
        packages = [name for name in names if name.isidentifier() and os.path.isdir(self.path / name)]
        return len(packages or [name for name in names if name.endswith(".py")]) <= 1

    @property
    def _states_dependencies(self) -> bool:
        """Whether the pyproject.toml, or the package's build, says what the project always needs."""
        project = self._table("project")
        if project.get("dependencies") or "dependencies" in str(project.get("dynamic")).split("'"):
            return True
        if set(self._table("tool", "poetry", "dependencies")) - {"python"}:
            return True
        if self._table("tool", "uv", "workspace") or self._table("tool", "pixi"):
            return True
        if project:
            return False  # setuptools takes no install_requires beside a [project] that does not call it dynamic
        stated = re.search(r"(?m)^[^#\n]*install_requires(?!\W*= *\[\s*\])", self.build_files)
        return self._is_a_package and stated is not None


def project_of_file(file: Path) -> Path | None:
    """Return the directory of the project whose needs a file lists, or None if its name says that it lists others."""
    name = _name_of_list(file)
    known = (PYPROJECT, *_OTHER_TOOLS, *LOCKS)
    if not (name in known or _is_a_list(file)) or _FOR_CONTRIBUTORS.search(name):
        return None
    # A directory such as requirements/ or scripts/ holds the list for the code above it.
    directory = Path(os.path.relpath(file.parent))
    if len(directory.parts) != 1 or directory.name == ".." or _FOR_CONTRIBUTORS.search(directory.name):
        return directory
    has_code = next(chain(directory.glob("*.py"), directory.glob("*/*.py")), None) is not None
    return directory if has_code and not _NOT_THE_PROJECT.fullmatch(directory.name) else Path()


def _name_of_list(file: Path) -> str:
    """Return a file's name, with its directory where only that says what it is, as in `requirements/base.txt`."""
    return f"requirements/{file.name}" if file.parent.name == "requirements" else file.name


def _is_a_list(file: Path) -> bool:
    name = _name_of_list(file)
    if _REQUIREMENTS.fullmatch(name) or _ENVIRONMENT.fullmatch(name):
        return True
    # conda's file is often named after its environment.
    return _is_environment(file) and re.search(r"(?m)^channels:", _text_of(file)) is not None


def _is_environment(file: Path) -> bool:
    return file.suffix in (".yml", ".yaml")


def is_for_other_hardware(name: str) -> bool:
    """Whether a name says CPU, TPU, macOS or the like. What is written for NVIDIA is what rocmpin translates."""
    return platform_named(_FOR_NVIDIA.sub("", name)) is Platform.OTHER


def _may_complete(file: Path) -> bool:
    return _is_environment(file) or names_rocm(file.name) or _FOR_NVIDIA.search(file.name) is not None


def _lists_something(file: Path) -> bool:
    if not os.access(file, os.R_OK):
        return True  # so that its reader says what is wrong
    return re.search(r"(?m)^dependencies:" if _is_environment(file) else r"(?m)^\s*[^#\s]", _text_of(file)) is not None


def _includes(file: Path, other: Path) -> bool:
    path = re.escape(os.path.relpath(other, file.parent))
    return re.search(rf"""(?m)^[- "']*(-r|--requirement)[ =]*(file:|\./)?{path}\b""", _text_of(file)) is not None


def _includes_the_project(file: Path) -> bool:
    return re.search(r"""(?m)^[- "']*(-e *|--editable[ =])?\./?(\[.*\])?["']?\s*(#.*)?$""", _text_of(file)) is not None


def _names_in(directory: Path) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []


def _text_of(file: Path) -> str:
    """Return enough of a file's text to search it for ASCII words. Its own reader reports whatever is wrong with it."""
    data = read_bytes(str(file), SIZE_LIMIT) or b""
    return data.replace(b"\0", b"").replace(b"\r", b"").decode("ascii", "ignore")
