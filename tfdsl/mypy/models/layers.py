"""Models of `td.nn`'s layers and of its functions that are not ops."""

import tfdsl as td

# The plugin checks calls of these against their signatures.
NOT_OPS: set[object] = {td.nn.dropout}
