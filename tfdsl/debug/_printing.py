"""`print` for values that exist only while a graph runs."""

import builtins
from collections.abc import Callable
from typing import Any

from tfdsl.context import context
from tfdsl.core.dtypes import Bool, Float64
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.nodes import ScopeKind
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.operands import scalar, size_tensor
from tfdsl.core.tensor import Tensor, host_copy
from tfdsl.core.trees.flatten import flatten, replace_at, unflatten
from tfdsl.ops.lowering.xla import xla_error_message
from tfdsl.ops.selection import stop_gradient
from tfdsl.runtime.run import compute
from tfdsl.shapes.symbolic import SymbolicSize


class _Printed(str):
    """Formats an array with `str`, even inside a list or a record."""

    def __repr__(self) -> str:
        return str(self)


@define_op(
    "print",
    axes=INDEPENDENT,
    xla=False,
    merges=False,
    contextual=True,
    vectorizes=False,
    calls_python=True,
)
def _print(tf: Any, *inputs: Any, show: Callable[..., bool], cx: LoweringContext) -> Any:
    if cx.xla:
        raise cx.error(xla_error_message("it cannot print"))
    if cx.exported:
        return tf.constant(True)
    return tf.ensure_shape(tf.numpy_function(show, inputs, tf.bool), ())


def print(*values: object) -> None:
    """Print the values, with the contents of each tensor. A compiled function prints on each call.

    >>> @td.function
    ... def double(x):
    ...     td.debug.print("x is", x)
    ...     return 2 * x
    >>> y = double(td.asarray([1, 2]))
    x is [1 2]
    """
    leaves, structure = flatten(values)
    leaves = [size_tensor(x.dim) if isinstance(x, SymbolicSize) else x for x in leaves]
    leaves = [scalar(x, Float64) if type(x) is SymbolicFloat else x for x in leaves]
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    tensors = [stop_gradient(leaves[i]) for i in positions]
    statics = replace_at(leaves, positions, [None] * len(positions))

    def show(*arrays: Any) -> bool:
        builtins.print(*unflatten(structure, replace_at(statics, positions, map(_Printed, arrays))))
        return True

    traced = (scope for scope in reversed(context.scopes) if scope.kind is not ScopeKind.INLINE)
    scope = next(traced, None)
    if scope is None:
        show(*map(host_copy, compute(tensors)))
    else:
        scope.prints.append(apply(_print, tensors, (), Bool, show=show))
