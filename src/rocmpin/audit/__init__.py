"""From a dependency file to what it would install, and from findings to a better file. All offline."""
