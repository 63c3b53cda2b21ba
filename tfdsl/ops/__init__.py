"""The ops, with one file for each family.

An op's public function is its rule: it checks the arguments, computes the result's shape and dtype,
and passes them to `apply` with the op's lowering. The mypy plugin calls these same functions.
"""
