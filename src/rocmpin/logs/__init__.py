"""`explain`: from the lines of an error log to the rules that explain them."""
