"""Displays, and the extension for IPython."""
