"""The abstract interpreter, which walks the syntax tree of each checked module."""
