"""Rendering, variables and queues. These only describe state; a session holds it."""
