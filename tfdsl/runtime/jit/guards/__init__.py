"""Keeps a trace from going stale when the Python state that it read changes.

`recorder` records each function that runs during a trace. `bytecode` lists what such a function can
read, `heap` follows those reads through the live objects, and `checks` holds the resulting guards.
A trace that read something that cannot be guarded, such as the clock, is never reused.
"""
