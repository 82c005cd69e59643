"""An installed environment on a real host: what is wrong, and which variables mend it."""
