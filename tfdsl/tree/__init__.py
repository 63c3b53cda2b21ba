"""Trees: nested attrs classes, dataclasses, named tuples, tuples, lists, dicts and `ListOf`s.

The leaves are tensors, NumPy arrays, and NumPy scalars with no Python equivalent, such as
`np.float32`. Everything else in a tree is static.
"""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.tree._partition import Part, combine, partition
from tfdsl.tree._replace import replace
from tfdsl.tree._trees import equal, leaves, map, map_with_path

__all__ = ["Part", "combine", "equal", "leaves", "map", "map_with_path", "partition", "replace"]

_wrap_exports(globals())
