"""The command line's requirements and files, read and then parsed for a target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.addresses import is_url, local_path, without_credentials
from rocmpin.errors import UsageError
from rocmpin.files import TextFile, read_text
from rocmpin.index.credentials import Credentials
from rocmpin.index.pipconfig import PipConfig
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.lockedtrees import LockedTree
from rocmpin.lockfiles.reader import header_of, read_document
from rocmpin.lockfiles.requirements import NotFetched, RequirementsReader, read_constraints
from rocmpin.lockfiles.selection import ProjectUse
from rocmpin.matrix import Matrix
from rocmpin.model import Requirement
from rocmpin.plan.config import Config
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.target import Target
from rocmpin.variables import as_literal
from rocmpin.wheels import CoreMetadata

_FORMATS_WITHOUT_VARIABLES = ("pylock.toml", "uv.lock", "poetry.lock", "pixi.lock")
"""Their own tools expand nothing in them, so a `${NAME}` there came from an index's page."""


class Inputs(NamedTuple):
    """All that the user has said, as it reads for one target."""

    wanted: Wanted
    config: Config
    pip: PipConfig
    credentials: Credentials
    target: Target
    requirements: Sequence[Document]
    """The command line, then each file of `-r`, and then the projects that `with_projects` has read."""
    constraints: Sequence[Document]
    has_header: bool
    tree_metadata: dict[Path, CoreMetadata]
    """What build back ends have said in this run, by folder. Every catalog shares it, so that each is asked once."""
    earlier_trees: Sequence[LockedTree] = ()
    """Those of the lock that is to be replaced."""
    lacks_rocm: bool = False
    """The host has none and no wheels were found to bring one, so the target's is at most one that was tried."""

    @property
    def matrix(self) -> Matrix:
        return self.config.matrix

    @property
    def documents(self) -> list[Document]:
        return [*self.requirements, *self.constraints]

    @property
    def locks(self) -> list[Document]:
        return [document for document in self.requirements if document.requirements and document.is_lock]


class InputFiles:
    """Reading comes before parsing: a lock's header can name the target, and the target decides what a file says."""

    def __init__(self, wanted: Wanted, settings: Settings | None, *, earlier: Header | None = None) -> None:
        """`earlier` is the header of the lock that is to be replaced. One among the inputs goes before it."""
        self._wanted = wanted
        self._settings = settings
        self._credentials = Credentials()
        self._earlier_trees = earlier.trees if earlier else ()
        self._fetched: dict[str, TextFile] = {}
        self._tree_metadata: dict[Path, CoreMetadata] = {}
        self._files = [self._load(name) for name in wanted.files]
        self._constraint_files = [self._load(name) for name in wanted.constraint_files]
        headers = map(header_of, (*self._files, *self._constraint_files))
        self._header = next(filter(None, headers), earlier)
        self.config = Config(settings, header=self._header)

    def parse(self, target: Target, pip: PipConfig) -> Inputs:
        selection = Selection(
            target,
            self._wanted.extras,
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
        """As with pip, a file may be given by its address."""
        if isinstance(name, Path) or not is_url(name):
            return read_text(name)
        if path := local_path(name):
            return read_text(path)
        from rocmpin.plan.remote import fetch_file

        shown = without_credentials(name)
        if shown not in self._fetched:
            self._fetched[shown] = fetch_file(name, Config(self._settings), pip or PipConfig.load(), self._credentials)
        return self._fetched[shown]

    def _read(
        self, reader: Callable[[TextFile, Selection], Document], file: TextFile, selection: Selection, pip: PipConfig
    ) -> Document:
        """Fetch each include that is an address as the reader comes to it."""
        while True:
            try:
                return reader(file, selection)
            except NotFetched as include:
                if without_credentials(include.address) in self._fetched:
                    raise  # this format's reader takes no fetched files
                self._load(include.address, pip.trusting(include.trusted_hosts))

    def _command_line(self, selection: Selection) -> Document:
        reader = RequirementsReader()
        for text in self._wanted.requirements:
            reader.read_line(text, None)
        return reader.document("the command line", "requirements", selection)


def _read_file(file: TextFile, selection: Selection) -> Document:
    document = read_document(file, selection)
    if document.format not in _FORMATS_WITHOUT_VARIABLES or "${" not in file.raw:
        return document
    return replace(document, requirements=list(map(_as_literal, document.requirements)))


def _as_literal(entry: Requirement) -> Requirement:
    tree = entry.tree and entry.tree._replace(address=as_literal(entry.tree.address))
    return replace(entry, url=entry.url and as_literal(entry.url), tree=tree)


def _read_constraints(file: TextFile, selection: Selection) -> Document:
    """A file of any format will do. In pip's own, some lines mean something else under `-c`."""
    document = _read_file(file, selection)
    if not document.is_requirements_file:
        return document
    as_constraints = read_constraints(file, selection)
    return replace(document, requirements=as_constraints.requirements, constraints=as_constraints.constraints)


def _with_options_of_files(inputs: Inputs) -> Inputs:
    """pip reads the constraints first, and at each `--index-url` forgets the indexes that it had."""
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
    """Other tools' files keep theirs: pip's rule is not about them."""
    return replace(document, index_url=None, extra_index_urls=()) if document.is_requirements_file else document


def nothing_asked_for() -> UsageError:
    return UsageError("nothing was asked for", hint="name requirements, or a file of them with -r")
