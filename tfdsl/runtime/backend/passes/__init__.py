"""Every optimization, as a named pass in one ordered list. `TFDSL_NO_PASSES=1` turns them all off.

A pass may change speed and float rounding, and nothing else.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import evolve

from tfdsl.core.ir.graph import Graph, Step
from tfdsl.ops.arithmetic import ADD, SUBTRACT
from tfdsl.ops.attention import ATTENTION
from tfdsl.ops.pooling import MAX_POOLS
from tfdsl.ops.products import matmul_op
from tfdsl.runtime.backend.corrections.convolutions import KERNEL_GRADIENT
from tfdsl.runtime.backend.passes import (
    attention,
    convolutions,
    executors,
    graph_ops,
    graphs,
    loops,
    packing,
    rows,
    slices,
    sparse,
    xla_ops,
)
from tfdsl.runtime.backend.passes.state import OpPassState
from tfdsl.transforms.scan import SCAN
from tfdsl.transforms.stepping import Rows
from tfdsl.transforms.while_loop import while_op

if TYPE_CHECKING:
    from tfdsl.runtime.backend.lowering import Target

ENABLED = not os.environ.get("TFDSL_NO_PASSES")


class Stage(Enum):
    # The input of a training loop, before its body is traced.
    LOOP_INPUT = auto()
    # The arguments and results of a pure executable on a CPU.
    SIGNATURE = auto()
    # A step of a tfdsl graph, before the graph is lowered.
    GRAPH = auto()
    # How the loop of a `scan` or a `vmap` reads and writes. The first that applies is used.
    ROWS = auto()
    # A TensorFlow op, as it is created for XLA on a CPU. This covers gradients of any order.
    XLA_OP = auto()
    # The same, for the graph backend on a CPU.
    GRAPH_OP = auto()
    # A pure function for the graph backend, once it is lowered.
    EXECUTOR = auto()


class Pass(NamedTuple):
    stage: Stage
    run: Callable[..., Any]
    # The tfdsl ops, or the TensorFlow op types, that the pass applies to.
    ops: Collection[Any] = ()
    # For a pass that pays only on long axes: whether an axis of this size is one.
    is_long: Callable[[int], bool] | None = None


_CONVOLUTION_GRADIENTS = convolutions.INPUT_GRADIENT, KERNEL_GRADIENT
PASSES = (
    Pass(Stage.LOOP_INPUT, loops.gather_ahead),
    Pass(Stage.SIGNATURE, packing.pack_small_tensors),
    Pass(Stage.GRAPH, graphs.pool_first, MAX_POOLS),
    Pass(Stage.GRAPH, graphs.fold_transpose, [matmul_op]),
    Pass(Stage.GRAPH, graphs.flatten_batch, [matmul_op]),
    Pass(Stage.GRAPH, graphs.drop_unused_outputs, [SCAN]),
    Pass(Stage.GRAPH, graphs.outline_pool_gradients, [while_op]),
    Pass(Stage.GRAPH, sparse.update_touched_rows, [ADD, SUBTRACT]),
    Pass(Stage.GRAPH, attention.tile_attention, [ATTENTION], attention.is_long),
    Pass(Stage.ROWS, rows.slice_in_place),
    Pass(Stage.ROWS, rows.push_and_pop),
    Pass(Stage.ROWS, rows.reread_slices),
    Pass(Stage.ROWS, rows.write_rows_once),
    Pass(Stage.XLA_OP, xla_ops.cut_residual_chain, ["AddV2", "AddN"]),
    Pass(Stage.XLA_OP, xla_ops.transpose_left_operand, ["MatMul"]),
    Pass(Stage.XLA_OP, xla_ops.transpose_smaller_operand, ["BatchMatMulV2"]),
    Pass(Stage.XLA_OP, xla_ops.lay_out_small_products, ["BatchMatMulV2"]),
    Pass(Stage.XLA_OP, xla_ops.convolve_as_matmul, ["Conv2D"]),
    Pass(Stage.XLA_OP, xla_ops.expand_pool_gradient, ["MaxPoolGrad"]),
    Pass(Stage.GRAPH_OP, convolutions.multiply_small_images, ["Conv2D", *_CONVOLUTION_GRADIENTS]),
    Pass(Stage.GRAPH_OP, convolutions.unpad_gradient, _CONVOLUTION_GRADIENTS),
    Pass(Stage.GRAPH_OP, graph_ops.fuse_bias, ["AddV2"]),
    Pass(Stage.GRAPH_OP, graph_ops.mask_by_product, ["SelectV2"]),
    Pass(Stage.GRAPH_OP, graph_ops.write_row_in_place, ["TensorScatterUpdate"]),
    Pass(Stage.GRAPH_OP, sparse.add_rows_in_place, ["AddN"]),
    Pass(Stage.GRAPH_OP, slices.pad_slice_gradient, ["GatherV2"]),
    Pass(Stage.GRAPH_OP, slices.add_blocks_in_place, ["AddN"]),
    Pass(Stage.EXECUTOR, executors.run_ops_in_parallel),
)


def _enabled_passes(stage: Stage) -> list[Pass]:
    return [each for each in PASSES if ENABLED and each.stage is stage]


def _matches(each: Pass, steps: Iterable[Step]) -> list[int]:
    """The indices of the steps that a pass applies to."""
    # The variants of an op, such as a loop with effects, share its lowering.
    lowerings = {op.lower for op in each.ops}
    return [index for index, step in enumerate(steps) if step.op.lower in lowerings]


def length_tests(graph: Graph) -> list[Callable[[int], bool]]:
    """The `is_long` of each pass that has one and applies to `graph`."""
    passes = _enabled_passes(Stage.GRAPH)
    return [p.is_long for p in passes if p.is_long and _matches(p, graph.all_steps())]


def optimize_loop_input(loop_input: loops.LoopInput) -> loops.LoopInput:
    for each in _enabled_passes(Stage.LOOP_INPUT):
        loop_input = each.run(loop_input)
    return loop_input


def optimize_signature(
    tf: Any, graph: Graph, specs: Sequence[Any], *, xla: bool
) -> packing.Packing | None:
    return next(
        (each.run(tf, graph, specs, xla) for each in _enabled_passes(Stage.SIGNATURE)), None
    )


def optimize_graph(target: Target, graph: Graph) -> Graph:
    """Each pass sees the original graph, and its step as the earlier passes have left it."""
    steps = list(graph.steps)
    for each in _enabled_passes(Stage.GRAPH):
        for index in _matches(each, graph.steps):
            steps[index] = each.run(target, graph, index, steps[index])
    return evolve(graph, steps=tuple(steps))


def optimize_rows(target: Target) -> type[Rows] | None:
    """An export keeps TensorFlow's usual form, which its converters know."""
    passes = () if target.exported else _enabled_passes(Stage.ROWS)
    return next((found for each in passes if (found := each.run(target))), None)


def prefers_parallel_ops(function: Any) -> bool:
    return any(each.run(function) for each in _enabled_passes(Stage.EXECUTOR))


def _has_empty_tensor(op: Any) -> bool:
    return not all(x.shape.num_elements() for x in (*op.inputs, *op.outputs))


def optimize_tf_op(state: OpPassState, op: Any) -> Any:
    """A faster replacement for the only output of a TensorFlow op, or None to keep the output."""
    stage, kind = Stage.XLA_OP if state.xla else Stage.GRAPH_OP, op.type
    passes = [each for each in _enabled_passes(stage) if kind in each.ops]
    result = None
    if passes and not (state.xla and _has_empty_tensor(op)):
        result = next((y for p in passes if (y := p.run(state, op, *op.inputs)) is not None), None)
    state.is_slow |= state.xla and result is None and kind in xla_ops.SLOW_OPS
    return result
