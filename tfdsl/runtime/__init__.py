"""Runs expressions: `td.run`, `td.function`, lowering to TensorFlow, and its caches."""
