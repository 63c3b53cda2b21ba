"""The operations, one file a family.

An op's public function is its rule: it checks its arguments, works out the result's shape and
dtype, and hands those to `apply` with its lowering. The plugin calls these same functions.
"""
