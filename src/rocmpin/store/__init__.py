"""Unpack wheels, and keep in the cache what another environment can reuse: files, bytecode and ELF facts."""
