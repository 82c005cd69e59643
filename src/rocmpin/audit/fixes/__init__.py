"""From a file's faults to the least change that mends them.

1. `replacement` ranks the sets that work by their `gap` to what the file asks for.
2. `proposal` turns a set into `changes`, with the `bounds` and `sources` that it needs. They know no file's syntax.
3. An `editor` writes changes in one format: `requirements`, `pyproject` or a script's `commands`.
4. `search` audits the edited texts, and keeps the fewest changes that pass.

`diff` shows the result. A new format needs only an editor.
"""
