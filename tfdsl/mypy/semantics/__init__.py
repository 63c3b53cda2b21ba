"""The abstract semantics: what calls, operators and ops do to abstract values."""
