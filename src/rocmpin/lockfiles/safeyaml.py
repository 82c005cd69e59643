"""Load YAML as plain lists, dictionaries and strings, with limits on aliases and nesting."""

from __future__ import annotations

from typing import Any, NamedTuple

import yaml

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.locations import first_line

_MOST_ALIASED = 100_000
_MOST_DEPTH = 64


def load_yaml(file: TextFile) -> Any:
    """Load the file's first document. Every scalar stays a string, so that Python 3.10 does not become 3.1."""
    builder = _Builder(file.name)
    try:
        for event in yaml.parse(file.text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"invalid YAML: {problem}", file.name, mark.line + 1 if mark else None) from None
    return builder.documents[0] if builder.documents else None


class YamlScalar(str):
    """A scalar that knows its line, and the offsets between which it is written."""

    line = 0
    span = (0, 0)


def line_of(value: object) -> int | None:
    """Return the line of a loaded value. Only scalars have one."""
    return value.line if isinstance(value, YamlScalar) else None


class _OpenCollection(NamedTuple):
    items: list[Any]
    anchor: str | None
    size_before: int


class _Anchored(NamedTuple):
    value: Any
    size: int
    """How many values an alias of it stands for."""


class _Builder:
    """Makes lists, dictionaries and strings of the parser's events, counting as if each alias were written out."""

    def __init__(self, filename: str) -> None:
        self.documents: list[Any] = []
        self._filename = filename
        self._open = [_OpenCollection(self.documents, None, 0)]
        self._anchors: dict[str | None, _Anchored] = {}
        self._size = 0
        self._aliased = 0

    def take(self, event: yaml.Event) -> None:
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.ScalarEvent):
            scalar = YamlScalar(event.value)
            scalar.line = line
            if event.start_mark and event.end_mark:
                scalar.span = event.start_mark.index, event.end_mark.index
            self._add(scalar, event.anchor, self._size)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._begin(event.anchor, line)
        elif isinstance(event, yaml.CollectionEndEvent):
            items, anchor, size_before = self._open.pop()
            self._add(_mapping(items) if isinstance(event, yaml.MappingEndEvent) else items, anchor, size_before)
        elif isinstance(event, yaml.AliasEvent):
            self._add_alias(event.anchor, line)

    def _begin(self, anchor: str | None, line: int) -> None:
        self._open.append(_OpenCollection([], anchor, self._size))
        if len(self._open) > _MOST_DEPTH:
            raise InputError(f"YAML is nested more than the limit of {_MOST_DEPTH} deep", self._filename, line)

    def _add_alias(self, anchor: str | None, line: int) -> None:
        if anchor not in self._anchors:
            raise InputError(f"invalid YAML: the alias {anchor} has no anchor", self._filename, line)
        value, size = self._anchors[anchor]
        self._size += size
        self._aliased += size
        if self._aliased > _MOST_ALIASED:
            raise InputError(f"YAML aliases expand past the limit of {_MOST_ALIASED:,} values", self._filename, line)
        self._add(value, None, self._size)

    def _add(self, value: Any, anchor: str | None, size_before: int) -> None:
        self._size += 1
        if anchor:
            self._anchors[anchor] = _Anchored(value, self._size - size_before)
        self._open[-1].items.append(value)


def _mapping(items: list[Any]) -> dict[str, Any]:
    """Pair up keys and values. What the merge key `<<` brings gives way to the mapping's own."""
    mapping = {key: value for key, value in zip(items[::2], items[1::2], strict=True) if isinstance(key, str)}
    merged = mapping.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if isinstance(other, dict):
            mapping = {**other, **mapping}
    return mapping
