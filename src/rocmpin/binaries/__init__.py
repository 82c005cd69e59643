"""Read ELF files without loading them. The facts are the same on any machine."""
