"""Passes over tfdsl graphs. Each replaces one step, which keeps its index and source line.

A step that a pass bypasses is still lowered, and TensorFlow prunes it if nothing else needs it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

from attrs import evolve

from tfdsl.core.ir.graph import Graph, Step
from tfdsl.ops.activations import RELU
from tfdsl.ops.arithmetic import ADD
from tfdsl.ops.lowering.shapes import merge_axes, shape_vector, size_of, sizes_of
from tfdsl.ops.manipulation import transpose_op
from tfdsl.ops.pooling import MAX_POOLS
from tfdsl.transforms.grad import GRADIENT

if TYPE_CHECKING:
    from tfdsl.runtime.backend.lowering import Target


def _with_param(step: Step, name: str, value: Any) -> Step:
    return step._replace(params=(*step.params, (name, value)))


def _producers(graph: Graph, step: Step, position: int = 0) -> Iterator[Step]:
    """Yield an input's producer, then follow first inputs, while the site stays the same."""
    producer = graph.steps[step.inputs[position][0]]
    while producer.inputs and producer.site == step.site:
        yield producer
        producer = graph.steps[producer.inputs[0][0]]


def pool_first(target: Target, graph: Graph, index: int, step: Step) -> Step:
    """Max pooling commutes with relu and a per-channel bias, so apply them to the pooled tensor."""
    chain = list(takewhile(lambda each: each.op in (RELU, ADD), _producers(graph, step)))
    pool: Any = step.op.lower

    def lower(tf: Any, x: Any, *inputs: Any, **params: Any) -> Any:
        rest, postponed = iter(inputs), list[Any]()
        for link in chain:
            before, *bias = islice(rest, len(link.inputs))
            if bias and bias[0].shape.rank > 1:
                break
            x = before
            postponed.append((link.op.lower, bias))
        # A bias of inf turns -inf to NaN, unless a relu has removed it, and the pool must see that.
        for _, bias in takewhile(lambda link: link[1] and x.shape[-1] != 0, reversed(postponed)):
            params["nan_channels"] = tf.equal(bias[0], math.inf) | params.get("nan_channels", False)
        y = pool(tf, x, **params)
        for lower_link, bias in reversed(postponed):
            y = lower_link(tf, y, *bias)
        return y

    inputs = (*step.inputs, *(port for link in chain for port in link.inputs))
    return step._replace(op=evolve(step.op, lower=lower), inputs=inputs)


def fold_transpose(target: Target, graph: Graph, index: int, step: Step) -> Step:
    """Fold the transpose in `a @ b.T` into the matmul, since XLA would otherwise copy `b`."""
    right = next(_producers(graph, step, 1), None)
    if right is None or right.op is not transpose_op or dict(right.params)["perm"] != (1, 0):
        return step
    return _with_param(step._replace(inputs=(step.inputs[0], *right.inputs)), "transpose_b", True)


def flatten_batch(target: Target, graph: Graph, index: int, step: Step) -> Step:
    """One tall matrix product is faster than a batch of them, and its gradient needs no sum."""
    multiply: Any = step.op.lower

    def lower(tf: Any, a: Any, b: Any, **params: Any) -> Any:
        if a.shape.rank <= 2 or b.shape.rank != 2:
            return multiply(tf, a, b, **params)
        rows = merge_axes(tf, a, range(a.shape.rank - 1), [a.shape.rank - 1])
        y = multiply(tf, rows, b, **params)
        return tf.reshape(y, shape_vector(tf, [*sizes_of(tf, a)[:-1], size_of(tf, y, 1)]))

    return step._replace(op=evolve(step.op, lower=lower))


def drop_unused_outputs(target: Target, graph: Graph, index: int, step: Step) -> Step:
    """Skip unused `scan` outputs, which would still get a zero cotangent in each iteration."""
    count = len(dict(step.params)["body"].outputs)
    unused = tuple(i for i in range(count) if (index, i) not in graph.used)
    return _with_param(step, "unused", unused)


def outline_pool_gradients(target: Target, graph: Graph, index: int, step: Step) -> Step:
    """Keep a loop's body as a separate function if it differentiates a max pool.

    oneDNN rewrites a pool's gradient only if it visits the pool first. In a graph with a cycle, the
    order of visits is arbitrary.
    """
    body: Graph = dict(step.params)["body"]
    ops = {each.op for each in body.steps}
    applies = not (target.xla or target.exported or body.has_effects)
    applies &= GRADIENT in ops and not ops.isdisjoint(MAX_POOLS)
    return _with_param(step, "outline", applies)
