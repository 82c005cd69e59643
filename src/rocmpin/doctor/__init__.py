"""An installed environment on a real host: what is wrong with it, and which variables fix that."""
