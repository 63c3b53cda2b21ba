"""What lowerings share."""

import operator
from typing import Any

from tfdsl.core.nodes import Op


def kernel(name: str, path: str) -> Op:
    """An op that is just the TensorFlow function at `path`, such as "math.exp"."""
    find = operator.attrgetter(path)
    return Op(name, lambda tf, *inputs, **params: find(tf)(*inputs, **params))


def size_of(tf: Any, x: Any, axis: int) -> Any:
    """The size of an axis: an int if the kernel is specialised to it, else an int32 scalar."""
    size = x.shape[axis]
    return tf.shape(x)[axis] if size is None else size


def shape_vector(tf: Any, shape: Any) -> Any:
    """Sizes, each an int or an int32 scalar, as the vector that TensorFlow's ops take."""
    return tf.convert_to_tensor(list(shape), tf.int32)
