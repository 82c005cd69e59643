"""Indexes, files and the cache. This layer gathers facts and never judges them."""
