"""Trees: nested attrs classes, dataclasses, named tuples, tuples, lists, dicts and `ListOf`s.

The leaves are tensors, NumPy arrays, and NumPy scalars such as `np.float32` that no Python number
can stand for. Everything else in a tree is static.
"""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.tree._trees import equal, leaves, map

__all__ = ["equal", "leaves", "map"]

_wrap_exports(globals())
