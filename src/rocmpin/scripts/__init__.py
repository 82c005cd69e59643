"""Find the install commands in Dockerfiles, scripts, workflows and documents. Nothing is ever run.

1. `reader` tells the kind of a file. The module for that kind cuts out the shell code as `excerpt`s, which remember
   where each character stands, and `shell` parses them into `statements`.
2. `tracing` follows each way through those, with `expansion` for the variables, and gives `runs`: the pip `commands`
   that would build one environment.
3. `documents` reads one such command as the `Document` that any dependency file comes down to.

For `--fix`, `rewriting` edits a command's words. It asks `usage` what else depends on them, and in a document that asks
`instructions` whether the command is there to be run.
"""
