"""Trees: nested attrs classes, dataclasses, named tuples, tuples, lists, dicts and `ListOf`s.

The leaves are tensors, NumPy arrays, and NumPy scalars with no Python equivalent, such as
`np.float32`. Everything else in a tree is static.
"""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.tree._trees import equal, leaves, map

__all__ = ["equal", "leaves", "map"]

_wrap_exports(globals())
