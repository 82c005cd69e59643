"""One function for each command. They wire the layers together, return a `Report` and print nothing."""
