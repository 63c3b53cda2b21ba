"""The language server, and the results that it gets from the checker. Nothing here loads mypy."""
