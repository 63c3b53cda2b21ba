"""Blocks in which expressions are evaluated at once, or checked for NaN."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from tfdsl.context import context
from tfdsl.core.ir.build import Builder, OpCall, dependencies, intercepting
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.tensor import AnyTensor, concrete_value
from tfdsl.runtime.run import compute
from tfdsl.transforms.grad import GRADIENT


@contextmanager
def _enable_mode(mode: Literal["eager", "nans"]) -> Iterator[None]:
    before = context.debugging
    context.debugging = before | {mode}
    try:
        yield
    finally:
        context.debugging = before


def _evaluate(build: Builder, call: OpCall) -> Sequence[AnyTensor]:
    """Build a node as usual, so that gradients still flow through it, and store its values."""
    outputs = build(call)
    # An interceptor below may have returned the results of other nodes.
    nodes = {x._node for x in outputs}
    if len(nodes) != 1 or (node := nodes.pop()).scope is not None or node.payload is not None:
        return outputs
    # A gradient needs the ops downstream of the differentiated inputs, not just their values.
    sources = call.inputs[-len(outputs) :] if call.op is GRADIENT else outputs
    start = min(x._node.serial for x in sources)

    def value_of(x: AnyTensor) -> AnyTensor | None:
        return concrete_value(x) if x._node.serial < start else None

    found = toposort(
        dependencies(node), lambda x: dependencies(x._node) if value_of(x) is None else ()
    )
    known = {(x._node, x._index): value for x in found if (value := value_of(x)) is not None}
    node.payload = compute(outputs, known)
    return outputs


@contextmanager
def eager() -> Iterator[None]:
    """In this block each op is evaluated as it is written, so a debugger shows values.

    A compiled function runs its Python body on each call, and so do loops, branches and `vmap`.

    >>> with td.debug.eager():
    ...     td.ones(2) + 1
    <Tensor[Build, Float32] "2" [2., 2.]>
    """
    with _enable_mode("eager"), intercepting(_evaluate):
        yield


@contextmanager
def nans() -> Iterator[None]:
    """In this block a run fails at the first op that produces a NaN, including in gradients.

    >>> with td.debug.nans():
    ...     td.run(td.log(td.asarray(-1.0)) + 1)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tfdsl.RunError: ...: log failed: it made a NaN from inputs that had none
    """
    with _enable_mode("nans"):
        yield
