"""From a dependency file to what it would install, and from findings to a better file. All offline.

`batch` holds the files of one command: those that were named, and those of a `repository` that `discovery` found.
`review` takes each dependency file through the steps:

1. `predict` works out what an installer would make of it, from its `requirements`, its `indexes` and the matrix.
2. `file` puts that to the rules, on the target's ROCm or else on each release.
3. `fixes` finds the least change that makes it pass.

`review_script` does the same for a script, where `scripts` chooses the runs that are for ROCm and `simulate` follows
their commands. Either way the result is a `report`. `wheel` judges a wheel by its binaries, for `inspect`.
"""
