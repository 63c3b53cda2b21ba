"""Lowers a graph to TensorFlow's ops, and compiles those into an executable."""
