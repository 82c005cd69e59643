"""Package indexes: their pages, metadata and files. This layer gathers facts and never judges them."""
