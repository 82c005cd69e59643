"""conda's environment.yml: a list of conda's packages, with a requirements file inside it under `pip:`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.conda import python_pin, requirement_of_conda_spec
from rocmpin.lockfiles.damage import check_count
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.requirements import RequirementsReader
from rocmpin.lockfiles.safeyaml import line_of
from rocmpin.model import Location


def read_environment(file: TextFile, data: Table, selection: Selection) -> Document:
    from_conda, pip_reader = [], RequirementsReader()
    for entry in data["dependencies"]:
        if isinstance(entry, dict):
            for text, place in _pip_lines(file, entry):
                pip_reader.read_line(text, place)
        elif entry:
            from_conda.append(requirement_of_conda_spec(entry, Location(file.name, line_of(entry))))
    document = pip_reader.document(file.name, "environment.yml", selection.on_python(python_pin(from_conda)))
    # conda installs its own packages first, wherever the pip section stands.
    requirements = [*from_conda, *document.requirements]
    check_count(file, len(requirements))
    return replace(document, requirements=requirements, remake=f"conda env update --file {file.name}")


def _pip_lines(file: TextFile, section: Table) -> Iterator[tuple[str, Location]]:
    for entry in section.get("pip") or ():
        if not isinstance(entry, str):
            first_key = next(iter(section))
            raise InputError("an entry under pip is not a requirement", file.name, line_of(first_key))
        if entry.strip():
            yield entry.strip(), Location(file.name, line_of(entry))
