"""`[names]`: a list or a text that several rows share is written once, and referred to as `"@name"`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Names:
    """One file's names. They do not reach other files, so an overlay never depends on the shipped ones."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        self._values: dict[str, Any] = {}
        self.faults: list[str] = []
        # In the file's order, so that a name can build on earlier ones and there can be no cycle.
        for name, value in definitions.items():
            try:
                self._values[name] = self.expand(value)
            except ValueError as error:
                self.faults.append(f"names.{name}: {error}")

    def expand(self, value: Any) -> Any:
        """The value with each reference replaced. A named list that stands in a list is spliced into it."""
        if _is_reference(value):
            return self._look_up(value)
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        items = []
        for item in value:
            named = self._look_up(item) if _is_reference(item) else [self.expand(item)]
            items += named if isinstance(named, list) else [named]
        return items

    def _look_up(self, reference: str) -> Any:
        try:
            return self._values[reference[1:]]
        except KeyError:
            raise ValueError(f"{reference!r} is not among the [names] above it") from None


def _is_reference(value: Any) -> bool:
    return type(value) is str and value[:1] == "@" and " " not in value
