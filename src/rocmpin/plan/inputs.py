"""Read the command line's requirements and files for a target."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rocmpin.errors import UsageError
from rocmpin.files import TextFile, decode_file, read_text
from rocmpin.index.listings import IndexOptions
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.header import Header, LockedTree
from rocmpin.lockfiles.reader import header_of, read_document
from rocmpin.lockfiles.requirements import NotFetched, RequirementsReader, read_constraints
from rocmpin.lockfiles.selection import ProjectUse, Selection
from rocmpin.matrix import Matrix
from rocmpin.model import Finding, Requirement
from rocmpin.network.auth import CredentialStore
from rocmpin.network.pipconfig import PipConfig
from rocmpin.network.transport import FatalError, describe_status, read_body
from rocmpin.plan.catalog import open_catalog
from rocmpin.plan.config import Config
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.progress import Progress
from rocmpin.project.layout import project_of_file
from rocmpin.target import Target
from rocmpin.urls import as_literal, is_url, local_path, without_credentials
from rocmpin.wheels import CoreMetadata

if TYPE_CHECKING:
    import httpx


_FORMATS_WITHOUT_VARIABLES = ("pylock.toml", "uv.lock", "poetry.lock", "pixi.lock")
"""The formats whose own tools expand nothing, so that a `${NAME}` in one came from an index's page."""


class Inputs(NamedTuple):
    """All that the user has said, as it reads for one target."""

    wanted: Wanted
    config: Config
    pip: PipConfig
    credentials: CredentialStore
    target: Target
    requirements: Sequence[Document]
    """The command line, then each file of `-r`, and then the projects that `read_projects` has read."""
    constraints: Sequence[Document]
    has_header: bool
    tree_metadata: dict[Path, CoreMetadata]
    """The metadata that build back ends have given, by directory.

    Every catalog shares it, so that each is asked once.
    """
    earlier_trees: Sequence[LockedTree] = ()
    """The source trees of the lock that is to be replaced."""
    lacks_rocm: bool = False
    """Whether the host has no ROCm and no wheels were found to bring one. Any ROCm in the target was only tried."""
    followed_locks: Sequence[Document] = ()
    """Other tools' locks whose pins are to be kept, as they were read."""
    last_commit: datetime.date | None = None
    """The day on which the projects' Python files last changed, unless a lock says what they ran with."""
    python_follows_builds: bool = False
    """Whether a better Python was passed over for want of builds. With other pins, the choice might be another."""
    is_for_pip: bool = True
    """Whether the plan is to be written down for pip, and not installed at once."""
    remarks: tuple[Finding, ...] = ()

    @property
    def matrix(self) -> Matrix:
        return self.config.matrix

    @property
    def documents(self) -> list[Document]:
        return [*self.requirements, *self.constraints]

    @property
    def locks(self) -> list[Document]:
        return [document for document in self.requirements if document.requirements and document.is_lock]

    @property
    def typed_directories(self) -> list[tuple[Path, frozenset[str]]]:
        """The directories on the command line, each with its extras."""
        typed = self.requirements[0]
        lines = [*typed.requirements, *(unnamed.requirement for unnamed in typed.unpinnable)]
        paths = [(local_path(line.tree.base_url), line.extras) for line in lines if line.tree]
        return [(Path(os.path.relpath(path)), extras) for path, extras in paths if path]

    @property
    def local_files(self) -> list[Path]:
        """The files of `-r` that are on this machine."""
        return [Path(name) for name in self.wanted.files if os.path.isfile(name)]

    @property
    def project_directories(self) -> list[Path]:
        """The directories of the projects that the command is to make run. A lock of our own has done that already."""
        locks = {document.name for document in self.requirements if document.header}
        files = [file for file in self.local_files if str(file) not in locks]
        found = [*(directory for directory, _ in self.typed_directories), *map(project_of_file, files)]
        return list(dict.fromkeys(filter(None, found)))

    @property
    def code_directories(self) -> list[Path]:
        """The same, or else the working directory if that is a clone for which the command names the packages."""
        return self.project_directories or ([Path()] if self.last_commit else [])


class InputFiles:
    """The files of `-r` and `-c`, loaded but not yet parsed.

    Reading comes before parsing: a lock's header can name the target, and the target decides what a file says.
    """

    def __init__(self, wanted: Wanted, settings: Settings | None, *, earlier: Header | None = None) -> None:
        """Load the files.

        `earlier` is the header of the lock that is to be replaced; one among the inputs goes before it.
        """
        self._wanted = wanted
        self._settings = settings
        self._credentials = CredentialStore()
        self._earlier_trees = earlier.trees if earlier else ()
        self._fetched: dict[str, TextFile] = {}
        self._tree_metadata: dict[Path, CoreMetadata] = {}
        self._files = [self._load(name) for name in wanted.files]
        self._constraint_files = [self._load(name) for name in wanted.constraint_files]
        headers = map(header_of, (*self._files, *self._constraint_files))
        self._header = next(filter(None, headers), earlier)
        self.config = Config(settings, header=self._header)

    def parse(self, target: Target, pip: PipConfig, *, python_is_given: bool = True) -> Inputs:
        """Parse the command line, the files, and the constraints in pip's settings, for this target."""
        selection = Selection(
            target,
            self._wanted.extras,
            python_is_given,
            edited=self._fetched,
            project=ProjectUse(),
            default_groups=not self.config.settings.no_default_groups,
        )
        requirements = [self._command_line(selection)]
        requirements += [self._read(_read_file, file, selection, pip) for file in self._files]
        constraints = []
        for file in (*self._constraint_files, *(self._load(name, pip) for name in pip.words("constraint"))):
            document = self._read(_read_constraints, file, Selection(target, edited=self._fetched), pip)
            if document.is_requirements_file and document.requirements:
                requirements.append(Document(file.name, document.format, target, document.requirements))
                document = replace(document, requirements=())
            constraints.append(document)
        inputs = Inputs(
            self._wanted,
            self.config,
            pip,
            self._credentials,
            target,
            requirements,
            constraints,
            has_header=bool(self._header),
            tree_metadata=self._tree_metadata,
            earlier_trees=self._earlier_trees,
        )
        return _with_options_of_files(inputs)

    def _load(self, name: str | Path, pip: PipConfig | None = None) -> TextFile:
        """Load a file by its path or, as with pip, by its URL."""
        if isinstance(name, Path) or not is_url(name):
            return read_text(name)
        if path := local_path(name):
            return read_text(path)

        shown = without_credentials(name)
        if shown not in self._fetched:
            self._fetched[shown] = _fetch_file(name, Config(self._settings), pip or PipConfig.load(), self._credentials)
        return self._fetched[shown]

    def _read(
        self, reader: Callable[[TextFile, Selection], Document], file: TextFile, selection: Selection, pip: PipConfig
    ) -> Document:
        """Parse a file, and fetch each include that is a URL as the reader comes to it."""
        while True:
            try:
                return reader(file, selection)
            except NotFetched as include:
                if without_credentials(include.url) in self._fetched:
                    raise  # this format's reader takes no fetched files
                self._load(include.url, pip.trusting(include.trusted_hosts))

    def _command_line(self, selection: Selection) -> Document:
        reader = RequirementsReader()
        for text in self._wanted.requirements:
            reader.read_line(text, None)
        return reader.document("the command line", "requirements", selection)


def _fetch_file(url: str, config: Config, pip: PipConfig, credentials: CredentialStore) -> TextFile:
    """Download a requirements or constraints file.

    It gets the credentials of an index on its host. It is never cached, since it may hold credentials itself.
    """
    name = credentials.take_from(url)
    options = IndexOptions(config.settings.index_url, tuple(config.settings.extra_index_url or ()))
    with open_catalog(config, options, pip, credentials, Progress()) as catalog:
        data = catalog.transport.get(name, _body_of, dict)
    return decode_file(name, data)


def _body_of(response: httpx.Response) -> bytes:
    if response.status_code != 200:
        raise FatalError(describe_status(response))
    return read_body(response)


def _read_file(file: TextFile, selection: Selection) -> Document:
    document = read_document(file, selection)
    if document.format not in _FORMATS_WITHOUT_VARIABLES or "${" not in file.raw:
        return document
    return replace(document, requirements=list(map(_as_literal, document.requirements)))


def _as_literal(entry: Requirement) -> Requirement:
    tree = entry.tree and entry.tree._replace(base_url=as_literal(entry.tree.base_url))
    return replace(entry, url=entry.url and as_literal(entry.url), tree=tree)


def _read_constraints(file: TextFile, selection: Selection) -> Document:
    """Parse a file of `-c`, in any format. In pip's own, some lines mean something else under `-c`."""
    document = _read_file(file, selection)
    if not document.is_requirements_file:
        return document
    as_constraints = read_constraints(file, selection)
    return replace(document, requirements=as_constraints.requirements, constraints=as_constraints.constraints)


def _with_options_of_files(inputs: Inputs) -> Inputs:
    """Apply the files' `--trusted-host` and `--index-url` as pip does.

    It reads the constraints first, and at each `--index-url` forgets the indexes that it had.
    """
    pip = inputs.pip.trusting(host for document in inputs.documents for host in document.trusted_hosts)
    documents = [*inputs.constraints, *inputs.requirements]
    for position, document in enumerate(documents):
        # A ROCm source serves its own builds only, and so takes the place of no other index.
        if document.resets_indexes and not inputs.matrix.locate(document.index_url):
            pip = pip.without("extra-index-url")
            documents[:position] = map(_without_indexes, documents[:position])
    count = len(inputs.constraints)
    return inputs._replace(pip=pip, constraints=documents[:count], requirements=documents[count:])


def _without_indexes(document: Document) -> Document:
    """Drop a requirements file's indexes. Other tools' files keep theirs, as pip's rule is not about them."""
    return replace(document, index_url=None, extra_index_urls=()) if document.is_requirements_file else document


def nothing_asked_for() -> UsageError:
    return UsageError("nothing was asked for", hint="name requirements, or a file of them with -r")
