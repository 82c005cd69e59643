"""The resolver: from a request to a solution. All its I/O goes through a catalog that is passed in."""
