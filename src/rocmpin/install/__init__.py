"""Change an environment all at once or not at all: stage with pip, then swap under a journal."""
