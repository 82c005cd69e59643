"""Show the matrix, compare it with the indexes, and draft rows for it."""
