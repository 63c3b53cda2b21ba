"""Runs a small graph op by op, which takes far less time than compiling it for one use."""

from collections.abc import Sequence
from typing import Any

from tfdsl.core.ir.graph import ARGUMENT, Graph
from tfdsl.runtime.backend.corrections.accumulation import may_need_correction
from tfdsl.runtime.backend.internals import observe_eager_ops
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.backend.lowering import Lowering, LoweringError, Target
from tfdsl.transforms.grad import GRADIENT

MAX_STEPS = 32


def can_run_eagerly(graph: Graph) -> bool:
    """Whether the graph is small, and is made of tfdsl's own pure ops with no subgraph."""
    steps = [step for step in graph.steps if step.op is not ARGUMENT]
    return len(steps) <= MAX_STEPS and all(
        step.op.xla
        and not (step.op.effect or step.op is GRADIENT or step.subgraphs or step.waits)
        and step.site.device is None
        for step in steps
    )


def _reject_inexact(op_type: str, inputs: Sequence[Any]) -> None:
    if may_need_correction(op_type, inputs):
        raise NotImplementedError(f"{op_type} is corrected only in a graph")


def run_eagerly(graph: Graph, arguments: Sequence[Any], sizes: Sequence[int]) -> list[Any] | None:
    """The graph's outputs. None if it must be compiled, as it is to locate an error."""
    tf = tensorflow()
    if not tf.executing_eagerly():
        return None
    lowering = Lowering(Target(tf, xla=False, eager=True), graph)
    indices, steps = lowering.start(arguments, sizes), lowering.graph.steps
    last_uses = {port: index for index in indices for port in steps[index].inputs}
    kept = {*graph.outputs, *(source[0] for source in graph.sizes if source)}
    try:
        with observe_eager_ops(_reject_inexact):
            for index in indices:
                if not lowering.step(index):
                    # Its lowering gives an op with no output, which exists only in a graph.
                    return None
                for port in steps[index].inputs:
                    if last_uses[port] == index and port not in kept:
                        lowering.values.pop(port, None)
    except LoweringError:
        return None
    if lowering.failure is not None and lowering.failure.numpy()[0]:
        return None
    return [lowering.values[port] for port in graph.outputs]
