"""Dependency files: a module for each format. This layer reads and writes, and never judges."""
