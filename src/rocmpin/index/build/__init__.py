"""Building from source: sdists, directories and VCS checkouts.

`source_trees` and `vcs` bring a source onto the disk, and `static_metadata` reads it without running its code.
`builder` then asks its build backend for metadata or a wheel. It does so in an `environment` of its own, with the
variables and settings that `configuration` works out from the matrix's recipes and from the user.
"""
