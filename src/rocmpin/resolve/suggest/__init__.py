"""After a refusal: narrow it to the requirements at fault, and find the nearest requests that work."""
