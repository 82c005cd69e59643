"""This machine and its Python environments. This layer gathers facts and never judges them."""
