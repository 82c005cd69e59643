"""uv's settings for resolving, from [tool.uv] or a uv.toml."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmpin.errors import InputError
from rocmpin.lockfiles.document import Document, Ignored
from rocmpin.lockfiles.entries import Table, list_at
from rocmpin.lockfiles.places import find_line, key_pattern
from rocmpin.lockfiles.pyproject.indexes import address_in
from rocmpin.lockfiles.pyproject.workspace import UvTable
from rocmpin.lockfiles.settings import cutoff_in, ignored_in, unread_cutoff, uv_routing
from rocmpin.model import MAIN_INDEX
from rocmpin.reasons.settings import OnlyForUvPip

_NOT_HONOURED = {
    "resolution": ("highest",),
    "prerelease": ("allow", "if-necessary", "if-necessary-or-explicit"),
    "prerelease-package": (),
    "exclude-newer-package": (),
    "dependency-metadata": (),
    "no-binary": (),
    "no-binary-package": (),
    "no-sources": (),
    "no-sources-package": (),
}
_CHOOSE_PACKAGES_FOR_UV_PIP = ("torch-backend", "index-url", "extra-index-url", "find-links", "exclude-newer")


class UvSettings:
    def __init__(self, settings: UvTable, member_indexes: Sequence[Table]) -> None:
        """`member_indexes` are those of a workspace's member, which go before the root's."""
        self._file, self._table = settings
        self._indexes = [*member_indexes, *list_at(self._file, self._table, "index")]

    def apply_to(self, document: Document) -> Document:
        table = self._table
        if table or self._indexes:
            document = self._with_indexes(document)
        return replace(
            document,
            find_links=list(map(self._address, list_at(self._file, table, "find-links"))),
            no_index=bool(table.get("no-index")),
            pre=table.get("prerelease") == "allow",
            exclude_newer=cutoff_in(table),
            trusted_hosts=list_at(self._file, table, "allow-insecure-host"),
            # In a file that rocmpin wrote, the stated metadata is the matrix's own.
            ignored=[*document.ignored, *(() if document.header else self._ignored())],
        )

    def _with_indexes(self, document: Document) -> Document:
        """The default index comes last, wherever it is written."""
        default = self._default_index()
        shared = [index["url"] for index in self._indexes if not (index.get("explicit") or index.get("default"))]
        order = list(map(self._address, [*shared, *list_at(self._file, self._table, "extra-index-url")]))
        main = MAIN_INDEX if self._indexes else None
        if not default:
            order.append(MAIN_INDEX)
        elif default.get("explicit"):
            pass  # nothing comes from it unasked, and nothing takes its place
        elif _is_flat(default):
            order.append(self._address(default["url"]))
        else:
            order.append(MAIN_INDEX)
            main = self._address(default["url"])
        flat = frozenset(self._address(index["url"]) for index in self._indexes if _is_flat(index))
        return replace(document, index_url=main, routing=replace(uv_routing(self._file, self._table, order), flat=flat))

    def _default_index(self) -> Table:
        defaults = [index for index in self._indexes if index.get("default")]
        if len({index["url"] for index in defaults}) > 1:
            raise InputError("more than one index is the default", *find_line(self._file, key_pattern("default")))
        if defaults:
            return defaults[0]
        return {"url": self._table["index-url"]} if "index-url" in self._table else {}

    def _address(self, text: str) -> str:
        return address_in(self._file, text)

    def _ignored(self) -> Iterator[Ignored]:
        file, table = self._file, self._table
        yield from ignored_in(file, table, _NOT_HONOURED)
        yield from unread_cutoff(file, table)
        for index in self._indexes:
            yield from ignored_in(file, index, {"exclude-newer": ()})
        if "torch-backend" in table:
            yield Ignored(OnlyForUvPip("torch-backend"), find_line(file, key_pattern("torch-backend")))
        for key in _CHOOSE_PACKAGES_FOR_UV_PIP:
            if key in table.get("pip", {}):
                yield Ignored(OnlyForUvPip(f"pip.{key}"), find_line(file, key_pattern(key), r"^\[.*pip\]"))


def _is_flat(index: Table) -> bool:
    return bool(index.get("format") == "flat")
