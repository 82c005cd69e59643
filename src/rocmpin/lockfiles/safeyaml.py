"""YAML, with nothing constructed but plain data, and with aliases and nesting bounded."""

from __future__ import annotations

from typing import Any

import yaml

from rocmpin.errors import InputError
from rocmpin.files import TextFile

_MOST_ALIASED = 100_000
_MOST_DEPTH = 64


class Line(str):
    """A scalar that knows its line."""

    line = 0


def load_yaml(file: TextFile) -> Any:
    """Every scalar stays a string, so that Python 3.10 does not become 3.1."""
    anchors: dict[str, tuple[Any, int]] = {}
    open_nodes: list[tuple[list[Any], Any, int]] = [([], None, 0)]
    size = aliased = 0
    try:
        for event in yaml.parse(file.text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            line = event.start_mark.line + 1 if event.start_mark else 0
            start, anchor = size, getattr(event, "anchor", None)
            value: Any
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append(([], event, size))
                if len(open_nodes) > _MOST_DEPTH:
                    raise InputError(f"YAML is nested more than the limit of {_MOST_DEPTH} deep", file.name, line)
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                value, opening, start = open_nodes.pop()
                anchor = opening.anchor
                if isinstance(event, yaml.MappingEndEvent):
                    value = _mapping(value)
            elif isinstance(event, yaml.ScalarEvent):
                value = Line(event.value)
                value.line = line
            elif isinstance(event, yaml.AliasEvent):
                if anchor not in anchors:
                    raise InputError(f"invalid YAML: the alias {anchor} has no anchor", file.name, line)
                (value, weight), anchor = anchors[anchor], None
                size, aliased = size + weight, aliased + weight
                if aliased > _MOST_ALIASED:
                    raise InputError(f"YAML aliases expand past the limit of {_MOST_ALIASED:,} values", file.name, line)
            else:
                continue
            size += 1
            if anchor:
                anchors[anchor] = (value, size - start)
            open_nodes[-1][0].append(value)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"invalid YAML: {problem}", file.name, mark.line + 1 if mark else None) from None
    return next(iter(open_nodes[0][0]), None)


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping = {key: value for key, value in zip(items[::2], items[1::2], strict=True) if isinstance(key, str)}
    merged = mapping.pop("<<", {})
    return {**merged, **mapping} if isinstance(merged, dict) else mapping
