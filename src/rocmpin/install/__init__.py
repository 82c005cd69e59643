"""Change an environment all at once or not at all: install wheels into a stage, then swap them in under a journal."""
