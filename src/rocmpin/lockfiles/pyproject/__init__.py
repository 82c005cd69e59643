"""pyproject.toml: the standard tables say what is needed, and uv's, Poetry's or PDM's say where it comes from."""

from __future__ import annotations

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.damage import check_count
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.header import header_in_comments
from rocmpin.lockfiles.pyproject.indexes import NamedIndexes, SharedIndexes
from rocmpin.lockfiles.pyproject.pdm import Pdm
from rocmpin.lockfiles.pyproject.poetry import Poetry
from rocmpin.lockfiles.pyproject.standard import Project
from rocmpin.lockfiles.pyproject.uv import Uv
from rocmpin.model import MAIN_INDEX


def read_pyproject(file: TextFile, data: Table, selection: Selection) -> Document:
    project, tools = Project.parse(file, data), data.get("tool", {})
    uv, poetry, pdm = Uv(file, tools.get("uv", {})), Poetry(file, tools.get("poetry", {})), Pdm(tools.get("pdm", {}))
    indexes = NamedIndexes(file, [*uv.index_tables, *poetry.index_tables])
    selection = selection.on_python(project.requires_python)
    chosen = selection.choose(file, [*project.lists, *poetry.extras_and_groups()], uv.rocm_extras(indexes))

    requirements, included = project.expand(chosen, selection.target)
    requirements = uv.with_sources(requirements, indexes, [*chosen, *included], selection)
    requirements = poetry.with_dependencies(requirements, indexes, chosen, selection)
    check_count(file, len(requirements))
    if not requirements and "dependencies" in project.dynamic:
        raise InputError("its dependencies are dynamic", file.name, hint="name the file that lists them")

    left_out = uv.left_out(selection.target)
    shared = _shared_indexes(uv, poetry, pdm)
    return Document(
        file.name,
        "pyproject.toml",
        selection.target,
        [requirement for requirement in requirements if requirement.name not in left_out],
        constraints=uv.constraints(),
        index_url=shared.main or (MAIN_INDEX if indexes.urls else None),
        extra_index_urls=shared.extra,
        find_links=shared.flat,
        fallback_index_urls=poetry.fallback_urls(),
        routes=[*pdm.routes(), *uv.routes()],
        first_index_wins=uv.first_index_wins,
        left_out=left_out,
        chosen=chosen,
        header=header_in_comments(file.text, file.name),
        remake=_lock_command(tools),
    )


def _shared_indexes(uv: Uv, poetry: Poetry, pdm: Pdm) -> SharedIndexes:
    shared = uv.shared_indexes()
    for table in (*uv.index_tables, *pdm.index_tables):
        shared.add(table)
    # Poetry's primary sources take the place of the main index, unless it is one of them.
    if primary := poetry.primary_urls():
        shared.main = primary.pop()
        shared.extra += primary
    return shared


def _lock_command(tools: Table) -> str:
    if tools.get("poetry"):
        return "poetry lock"
    if "pdm" in tools:
        return "pdm lock"
    if tools.get("uv"):
        return "uv lock"
    return "your installer"
