"""Builds any op in TensorFlow's registry. This implements `td.raw`, `pure_op` and `build_op`."""
