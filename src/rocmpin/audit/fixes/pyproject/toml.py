"""Small steps with tomlkit, which keeps comments and layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import AoT, InlineTable, String

Node = Any
"""A table, an array or a value. The file has been read before, so each has the shape that it should."""


def at(toml: Node, *keys: str) -> Node:
    """Empty if there is no such table."""
    for key in keys:
        toml = toml.get(key, {})
    return toml


def table_at(toml: Node, *keys: str) -> Node:
    """It is made if it is not there, and gets a header only once it has a value of its own."""
    for key in keys:
        if key not in toml:
            toml[key] = tomlkit.inline_table() if isinstance(toml, InlineTable) else tomlkit.table()
        toml = toml[key]
    return toml


def append_row(table: Node, key: str, row: Mapping[str, object]) -> None:
    """To an array of tables, which is made if it is not there."""
    if key not in table:
        table[key] = [inline(row)] if isinstance(table, InlineTable) else [dict(row)]
    else:
        table[key].append(dict(row) if isinstance(table[key], AoT) else inline(row))


def inline(row: Mapping[str, object]) -> InlineTable:
    """With the spaces inside the braces that uv and Poetry write."""
    pairs = ", ".join(f"{key} = {tomlkit.item(value).as_string()}" for key, value in row.items())
    table = tomlkit.value(f"{{ {pairs} }}")
    assert isinstance(table, InlineTable)
    return table


def add_alternative(table: Node, key: str, row: Mapping[str, object]) -> None:
    """For a key that takes one table, or a list of them for different extras and platforms."""
    if key not in table:
        table[key] = inline(row)
    elif isinstance(table[key], list):
        append_row(table, key, row)
    else:
        table[key] = tomlkit.array(f"[{inline(table[key]).as_string()}, {inline(row).as_string()}]")


def split_row(table: Node, key: str, position: int, row: Node, setting: str, values: Sequence[str]) -> None:
    """Repeat a row for each value of a setting. The key holds that row, or a list with it at `position`."""
    first, *others = ({**row, setting: value} for value in values)
    if isinstance(table[key], list):
        set_key(table[key], position, setting, first[setting])
    else:
        table[key] = tomlkit.array(f"[{inline(first).as_string()}]").multiline(True)
    for other in others:
        append_row(table, key, other)


def set_key(owner: Node, place: str | int, key: str, value: object) -> None:
    """In the table at `owner[place]`. An inline one is written anew for a new key, which tomlkit would space badly."""
    table = owner[place]
    if isinstance(table, InlineTable) and key not in table:
        owner[place] = inline({**table, key: value})
    elif table.get(key) != value:
        table[key] = quoted_like(table.get(key), value) if isinstance(value, str) else value


def quoted_like(model: Node, text: str) -> String:
    is_literal = isinstance(model, String) and model.as_string().startswith("'")
    return tomlkit.string(text, literal=is_literal and "'" not in text)
