"""A pass over the input of a loop that is about to be traced."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import flatten, unflatten
from tfdsl.ops.lowering.small_integers import gather_on_device
from tfdsl.ops.ranges import arange
from tfdsl.ops.selection import minimum

_SMALL_BATCH = 4096


class LoopInput(NamedTuple):
    # Maps an iteration index to its tree of tensors. Given a vector of indices, it stacks them.
    read: Callable[[AnyTensor], Any]
    # The largest index that `read` accepts, and the maximum number of iterations.
    last: AnyTensor
    max_steps: int
    # How many elements one iteration reads.
    elements: int


@define_op("item", axes=UNBATCHED, xla=True, contextual=True)
def _item(tf: Any, x: Any, index: Any, *, cx: LoweringContext) -> Any:
    return tf.gather(x, index) if cx.xla else gather_on_device(tf, x, index)


def gather_ahead(loop_input: LoopInput) -> LoopInput:
    """Gather small batches before the loop. Inside it, XLA would wake threads for each gather."""
    if loop_input.elements > _SMALL_BATCH:
        return loop_input
    indices = minimum(arange(loop_input.max_steps), loop_input.last)
    leaves, structure = flatten(loop_input.read(indices))

    def read(i: AnyTensor) -> Any:
        items = [
            apply(_item, (x, i), x._shape[1:], x._dtype) if isinstance(x, Tensor) else x
            for x in leaves
        ]
        return unflatten(structure, items)

    return loop_input._replace(read=read)
