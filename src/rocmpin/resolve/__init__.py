"""From a request to a plan, over a catalog that is passed in. Nothing here does I/O of its own."""
