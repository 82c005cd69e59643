"""Find the install commands in Dockerfiles, scripts, workflows and documents. Nothing is ever run.

1. `kinds` tells the kind of a file, and `reader` hands it to `containers`, `workflows`, `notebook` or `prose`. Those
   cut out the shell code as excerpts, which remember their place, and `shell` parses it into `statements`.
2. `evaluate` follows each way through those, with `words` for the variables, and gives `runs`: the pip `commands`
   that would build one environment.
3. `documents` reads one such command as the `Document` that any dependency file comes down to.

For `--fix`, `rewriting` edits a command's words. In a document, it first asks `prose` whether the command is there to
be run.
"""
