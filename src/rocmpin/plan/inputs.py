"""The command line's requirements and files, read and then parsed for a target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocmpin.errors import UsageError
from rocmpin.files import read_text
from rocmpin.index.credentials import Credentials
from rocmpin.index.pipconfig import PipConfig
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.reader import header_of, read_document
from rocmpin.lockfiles.requirements import RequirementsReader
from rocmpin.matrix import Matrix
from rocmpin.plan.config import Config
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.target import Target


class Inputs(NamedTuple):
    """All that the user has said, as it reads for one target."""

    wanted: Wanted
    config: Config
    pip: PipConfig
    credentials: Credentials
    target: Target
    requirements: Sequence[Document]
    """The command line, then each file of `-r`."""
    constraints: Sequence[Document]
    has_header: bool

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
        self._files = [read_text(path) for path in wanted.files]
        self._constraint_files = [read_text(path) for path in wanted.constraint_files]
        headers = map(header_of, (*self._files, *self._constraint_files))
        self._header = next(filter(None, headers), earlier)
        self._credentials = Credentials()
        self.config = Config(settings, header=self._header)

    def parse(self, target: Target, pip: PipConfig) -> Inputs:
        selection = Selection(target, self._wanted.extras)
        requirements = [self._command_line(selection), *(read_document(file, selection) for file in self._files)]
        from_pip = [read_text(path) for path in pip.words("constraint") if "://" not in path]
        constraints = [read_document(file, Selection(target)) for file in (*self._constraint_files, *from_pip)]
        has_header = self._header is not None
        return Inputs(self._wanted, self.config, pip, self._credentials, target, requirements, constraints, has_header)

    def _command_line(self, selection: Selection) -> Document:
        reader = RequirementsReader()
        for text in self._wanted.requirements:
            reader.read_line(text, None)
        return reader.document("the command line", "requirements", selection)


def nothing_asked_for() -> UsageError:
    return UsageError("nothing was asked for", hint="name requirements, or a file of them with -r")
