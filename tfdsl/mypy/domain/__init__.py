"""The abstract domain: abstract values, their joins, and the types that describe them."""
