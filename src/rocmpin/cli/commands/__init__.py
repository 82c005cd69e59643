"""A module for each command, whose `main` makes one call to the API and renders the report.

Only the chosen command's module is imported, so a command loads only what it uses.
"""
