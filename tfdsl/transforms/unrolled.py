"""`scan` and `vmap` as Python loops, so that under `td.debug.eager` their bodies see values."""

from collections.abc import Sequence
from typing import Any

from tfdsl.context import context
from tfdsl.core.tensor import AnyTensor
from tfdsl.ops.joining import stack
from tfdsl.transforms.bodies import FlatTree


def should_unroll(tensors: Sequence[AnyTensor]) -> bool:
    """Whether a transform of these tensors should call its function eagerly, without tracing."""
    return "eager" in context.debugging and all(x._node.scope is None for x in tensors)


def stack_results(caller: str, name: str, trees: Sequence[Any]) -> Any:
    first = FlatTree(caller, name, trees[0])
    rows = [first.match_tensors(tree, f"The results of {caller}") for tree in trees]
    return first.tree(stack(column) for column in zip(*rows, strict=True))
