"""Weight initializers, for shapes that end in (inputs, outputs). `td.nn` exports them."""

from collections.abc import Sequence

from tfdsl.context import context
from tfdsl.core.dtypes import Float32
from tfdsl.core.operands import size_tensor
from tfdsl.core.tensor import Built
from tfdsl.ops.decompositions import qr
from tfdsl.ops.manipulation import reshape
from tfdsl.ops.transcendental import sqrt
from tfdsl.random._continuous import normal, truncated_normal, uniform
from tfdsl.random._keys import Key
from tfdsl.shapes.axes import check_min_rank
from tfdsl.shapes.relations import value_of
from tfdsl.shapes.sizes import product
from tfdsl.shapes.symbolic import as_shape

# The standard deviation of a standard normal truncated to [-2, 2].
_TRUNCATED_STD = 0.8796256610342398


def _fans(op: str, shape: Sequence[int]) -> tuple[Built[Float32], Built[Float32]]:
    sizes = as_shape(shape)
    check_min_rank(op, sizes, 2)
    window = product(sizes[:-2])
    return size_tensor(window * sizes[-2], Float32), size_tensor(window * sizes[-1], Float32)


def _fan_in_normal(op: str, key: Key, shape: Sequence[int], scale: int) -> Built[Float32]:
    return truncated_normal(key, shape) * (sqrt(scale / _fans(op, shape)[0]) / _TRUNCATED_STD)


def glorot_uniform(key: Key, shape: Sequence[int], /) -> Built[Float32]:
    """A uniform distribution with the variance `2 / (fan_in + fan_out)`."""
    fan_in, fan_out = _fans("glorot_uniform", shape)
    return uniform(key, shape, minval=-1.0) * sqrt(6 / (fan_in + fan_out))


def he_normal(key: Key, shape: Sequence[int], /) -> Built[Float32]:
    """A truncated normal with the variance `2 / fan_in`, which suits `relu`.

    >>> round(float(td.var(td.nn.he_normal(td.random.key(0), (20, 5000)))), 2)
    0.1
    """
    return _fan_in_normal("he_normal", key, shape, 2)


def lecun_normal(key: Key, shape: Sequence[int], /) -> Built[Float32]:
    """A truncated normal with the variance `1 / fan_in`."""
    return _fan_in_normal("lecun_normal", key, shape, 1)


def orthogonal(key: Key, shape: Sequence[int], /) -> Built[Float32]:
    """Weights with orthonormal rows or columns, once all axes but the last are flattened."""
    sizes = as_shape(shape)
    check_min_rank("orthogonal", sizes, 2)
    if context.static:
        return normal(key, shape)
    rows, columns = value_of(product(sizes[:-1])), value_of(sizes[-1])
    q = qr(normal(key, (max(rows, columns), min(rows, columns))))[0]
    return reshape(reshape(q if rows >= columns else q.T, (-1,)), shape)
