"""Audit the install commands of a script or a document.

`review` takes one script through the steps:

1. `machines` says which ROCm a run is for and what its image or module brings, and `selecting` which runs are for ROCm.
2. `playback` puts each command's `arrivals` into an `environment`, as pip would, and `judge` puts that to the rules.
3. `fixing` mends the runs, and reads the edited script to check that.
"""
