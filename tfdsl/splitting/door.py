"""Builds each op of a function that is split: as it is, rewritten, or not at all."""

from __future__ import annotations

from collections.abc import Sequence

from tfdsl.context import context
from tfdsl.core.build import Builder, OpCall, build_node, size_tensor
from tfdsl.core.dtypes import Int64
from tfdsl.core.graph import Graph
from tfdsl.core.nodes import Op
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees import replace_at
from tfdsl.ops.manipulation import with_shape
from tfdsl.ops.reductions import logsumexp
from tfdsl.ops.transcendental import exp
from tfdsl.shapes.sizes import product
from tfdsl.shapes.text import show
from tfdsl.splitting.reductions import rule_for
from tfdsl.splitting.rows import RULES
from tfdsl.splitting.split import ALL_REDUCE, BODIES, SHARING, TOTALLING, Split, passed
from tfdsl.splitting.writes import REDUCED, written
from tfdsl.transforms.grad import GRADIENT

# The parameters that describe a replica's own tensors. In any other, the size means all rows.
_OWN_SIZES = ("shape", "shapes", "split", "batch", "results", "size", "sizes")
_HINTS = {"gather": "To pick from each row, use td.take_along_axis."}


def intercept(split: Split, make: Builder, use: OpCall) -> Sequence[AnyTensor]:
    name = use.op.family or use.op.name
    if use.op is GRADIENT:
        return _gradient(split, use)
    if name == "custom_gradient":
        return _custom_gradient(split, use)
    if name in ("assign", "assign_add"):
        return make(written(split, use))
    if use.op.effect:
        raise split.refusal(use, "the only effects that replicas share are assignments")
    graphs = [value for value in use.params.values() if isinstance(value, Graph)]
    if any(step.op is ALL_REDUCE for graph in graphs for step in graph.all_steps()):
        raise split.refusal(use, "replicas cannot exchange values inside its function")

    axes = [split.axis(x) for x in use.inputs]
    is_given_rows = any(axis is not None for axis in axes)
    if (
        not is_given_rows
        and not (graphs and name in RULES)
        and name not in ("full", "broadcast_to")
    ):
        return _from_whole(split, use, make)
    kept = _OWN_SIZES if graphs else _OWN_SIZES[:4]
    params = {k: v if k in kept else split.in_all(v) for k, v in use.params.items()}
    own = use._replace(params=params)
    if name in ("softmax", "log_softmax") and axes[0] == params["axis"]:
        logs = use.inputs[0] - logsumexp(use.inputs[0], axis=axes[0], keepdims=True)
        return [exp(logs) if name == "softmax" else logs]
    reduce = rule_for(split, own, axes)
    if reduce is not None and not split.axes(use.results[0][0]):
        split.need_outermost(use)
        (result,) = make(own)
        return [passed(REDUCED, reduce(split, own, result), result)]
    if name not in RULES:
        known = use.op.family not in ("raw", "foreign")
        raise split.refusal(use, "it mixes the rows" if known else "it may mix the rows")
    if reduce is not None or not RULES[name](split, use, axes):
        raise split.refusal(use, hint=_HINTS.get(name))
    _need_valid(split, use)
    return make(own)


def _need_valid(split: Split, use: OpCall) -> None:
    for shape, _ in use.results:
        if not split.is_valid(shape):
            raise split.refusal(use, f"it mixes the rows, to give {show(shape)}")


def _from_whole(split: Split, use: OpCall, make: Builder) -> Sequence[AnyTensor]:
    """Each replica computes the result for all rows, as one device would, and keeps its own."""
    shapes = [shape for shape, _ in use.results]
    if not split.mentions(tuple(use.params.values())) and not any(map(split.axes, shapes)):
        return make(use)
    _need_valid(split, use)
    if use.op.name == "random_bits" and len(use.inputs) == 1 and use.op.family is None:
        (axis,) = split.axes(shapes[0])
        if product(shapes[0][:axis]) == 1:
            return [_own_bits(split, use)]
    whole = use._replace(
        results=[(split.in_all(shape), dtype) for shape, dtype in use.results],
        params={name: split.in_all(value) for name, value in use.params.items()},
    )
    if use.op.name == "size" and not shapes[0]:
        return [passed(REDUCED, *make(whole), *make(use))]
    return list(map(split.own, make(whole), shapes))


def _own_bits(split: Split, use: OpCall) -> AnyTensor:
    """The stream is counted in blocks of 16 bytes, so a replica can start near its own rows."""
    shape, dtype = use.results[0]
    count, per_block = product(shape), 16 // dtype.type(0).itemsize
    start, drawn = split.start(count), (count + per_block - 1,)
    block = size_tensor(start // per_block, Int64)
    params = use.params | {"shape": drawn}
    (bits,) = build_node(OpCall(use.op, (*use.inputs, block), [(drawn, dtype)], params))
    return with_shape(split.cut(bits, (count,), 0, start % per_block), shape)


def _is_inside(names: Sequence[str]) -> bool:
    return any(scope.name in names for scope in context.scopes)


def _crosses_rows(split: Split, use: OpCall, xs: Sequence[AnyTensor]) -> bool:
    """Whether a split tensor may lie between `xs` and what is differentiated."""
    start = min((x._node.serial for x in xs), default=0)
    seen, stack = set(), list(use.inputs)
    while stack:
        x = stack.pop()
        if split.axis(x) is not None:
            return True
        if x._node.serial > start and x._node not in seen:
            seen.add(x._node)
            stack += x._node.inputs
    return False


def _where_whole(split: Split, op: Op, tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
    return [passed(op, x) if split.is_whole_float(x) else x for x in tensors]


def _gradient(split: Split, use: OpCall) -> Sequence[AnyTensor]:
    count = use.params["outputs"]
    xs = use.inputs[len(use.inputs) - len(use.results) :]
    places = [i for i, x in enumerate(xs) if split.is_whole_float(x)]
    if _is_inside(BODIES):
        if places and _crosses_rows(split, use, xs):
            split.need_outermost(use._replace(inputs=xs[:1]))
        return build_node(use)
    ys = _where_whole(split, SHARING, use.inputs[:count])
    shares = build_node(use._replace(inputs=(*ys, *use.inputs[count:])))
    if not places:
        return shares
    parts = tuple(shares[i] for i in places)
    totals = build_node(OpCall(ALL_REDUCE, parts, [use.results[i] for i in places], {}))
    return replace_at(shares, places, totals)


def _custom_gradient(split: Split, use: OpCall) -> Sequence[AnyTensor]:
    """A pullback takes and gives true gradients, and not a replica's shares of them."""
    if _is_inside(BODIES):
        if not _is_inside(["td.vmap"]) and not all(split.axes(shape) for shape, _ in use.results):
            split.need_outermost(use)
        return build_node(use)
    end = use.params["results"] + len(use.params["pullback"].outputs)
    inputs = (*_where_whole(split, SHARING, use.inputs[:end]), *use.inputs[end:])
    return _where_whole(split, TOTALLING, build_node(use._replace(inputs=inputs)))
