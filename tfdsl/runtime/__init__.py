"""Lowering to TensorFlow, the caches of what was lowered, `run` and `function`."""
