"""From a file's faults to the least change that fixes them.

1. `replacements` ranks the sets that work by how near they are to what the file asks for.
2. `search` turns a set into `changes`, with the bounds and indexes that it needs. They know no file's syntax.
3. An editor writes changes in one format: `requirements`, `pyproject` (with `tables`) or a script's `commands`.
4. `search` audits the edited texts, and keeps the fewest changes that pass.

`diff` shows the result, and `advice` words it for a file that is not edited. A new format needs only an editor.
"""
