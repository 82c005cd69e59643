"""conda's environment.yml, and conda's syntax for packages, which `conda list` and pixi share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, preferred_python
from rocmpin.lockfiles.entries import Table, exact_specifier
from rocmpin.lockfiles.locations import check_count
from rocmpin.lockfiles.requirements import RequirementsReader
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import ANY_VERSION, Location, Requirement, normalize
from rocmpin.urls import filename_of

_SPEC = re.compile(
    r"(?:(?P<channel>[^\s:]+)::)?"
    r"(?P<name>[\w.-]+)\s*"
    r"(?P<version>\[.*\]|[<>=!~]*\s*[^\s=,|]*(?:\s*[,|]\s*[<>=!~]*(?![<>!~])\s*[^\s=,|]*)*)"
    r"(?:[\s=]+(?P<build>\S+))?"
)


def read_environment(file: TextFile, data: Table, selection: Selection) -> Document:
    """Read an environment.yml: a list of conda's packages, with a requirements file inside it under `pip:`."""
    from rocmpin.lockfiles.safeyaml import line_of  # `pip list` needs this module too, but no YAML parser

    from_conda, pip_reader = [], RequirementsReader()
    for entry in data["dependencies"]:
        if isinstance(entry, dict):
            for text, place in _pip_lines(file, entry):
                pip_reader.read_line(text, place)
        elif entry:
            from_conda.append(parse_match_spec(entry, Location(file.name, line_of(entry))))
    document = pip_reader.document(file.name, "environment.yml", selection.on_python(python_pin(from_conda)))
    # conda installs its own packages first, wherever the pip section stands.
    requirements = [*from_conda, *document.requirements]
    check_count(file, len(requirements))
    python = preferred_python(file, python_pin(from_conda))
    return replace(document, requirements=requirements, remake=f"conda env update --file {file.name}", python=python)


def _pip_lines(file: TextFile, section: Table) -> Iterator[tuple[str, Location]]:
    from rocmpin.lockfiles.safeyaml import line_of

    for entry in section.get("pip") or ():
        if not isinstance(entry, str):
            first_key = next(iter(section))
            raise InputError("an entry under pip is not a requirement", file.name, line_of(first_key))
        if entry.strip():
            yield entry.strip(), Location(file.name, line_of(entry))


# conda's syntax for packages


def conda_requirement(name: str, version: str, build: str, place: Location) -> Requirement:
    """Return the requirement for one package of a conda environment.

    Those that pip put there have the build `pypi_0`.
    """
    variant = None if build.startswith("pypi") else _variant(f"{name} {build}")
    return Requirement(normalize(name), exact_specifier(version), variant=variant, conda_build=build, location=place)


def conda_range(name: str, versions: str, build: str, place: Location) -> Requirement:
    """Return the requirement for a range of versions in conda's syntax."""
    return replace(conda_requirement(name, "", build, place), specifier=_specifier(versions))


def requirement_of_conda_url(url: str, place: Location) -> Requirement | None:
    """Return the package that a URL's filename names, or None if it is not a conda archive."""
    found = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", filename_of(url))
    if found is None:
        return None
    name, version, build = found.groups()
    return conda_requirement(name, version, build, place)


def parse_match_spec(spec: str, place: Location) -> Requirement:
    """Read a match specification, such as `pytorch::pytorch=2.1.0=py3.10_cuda12.1_0`."""
    found = _SPEC.fullmatch(spec.strip()[:500])
    if found is None:
        raise InputError(f"{spec[:200]!r} is not a conda package", *place)
    requirement = conda_range(found["name"], found["version"], found["build"] or "", place)
    return replace(requirement, conda_channel=(found["channel"] or "").partition("/")[0])


def python_pin(requirements: Iterable[Requirement]) -> str | None:
    """Return the specifier of the `python` entry, if there is one. To conda, Python is a package like any other."""
    for requirement in requirements:
        if requirement.name == "python":
            return str(requirement.specifier)
    return None


def _specifier(text: str) -> SpecifierSet:
    """Translate a conda version range to PEP 440.

    conda's `=1.2` is any 1.2.x; with three numbers it is as good as a pin.
    """
    text = text.replace(" ", "")
    if loose := re.fullmatch(r"=?(\d[\w.+]*?)(\.?\*)?", text):
        version, wildcard = loose.groups()
        is_prefix = wildcard or version.count(".") < 2
        text = f"=={version}.*" if is_prefix else f"=={version}"
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        return ANY_VERSION


def _variant(name_and_build: str) -> str:
    """Return the hardware that a package is for. A bare `gpu` means NVIDIA's."""
    found = re.search(r"rocm[\d.]*|cuda|cu\d+|gpu", name_and_build)
    if found is None:
        return "cpu"
    return found[0] if found[0].startswith("rocm") else "cuda"
