"""The boundary with mypy: its API, its names for tfdsl's objects, annotations and messages."""
