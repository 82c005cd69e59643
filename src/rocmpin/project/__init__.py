"""Look at a repository as a whole: which of its files to take, what its guide installs, and what its code needs."""
