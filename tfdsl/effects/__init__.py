"""Rendering, variables and queues. All of it only describes: a session holds the state."""
