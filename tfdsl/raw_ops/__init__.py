"""Builds any op in TensorFlow's registry. `td.raw`, `pure_op` and `build_op` stand on it."""
