"""Helpers for lowerings. They work on TensorFlow's tensors, and define no op."""
