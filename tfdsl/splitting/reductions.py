"""Reductions and contractions over the split size, from what each replica makes of its own rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.core.build import OpCall, build_node, size_tensor
from tfdsl.core.dtypes import BFloat16, Bool, Float16, Float32, Inexact, Int32
from tfdsl.core.tensor import AnyTensor
from tfdsl.ops import reductions
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import ones_like, zeros_like
from tfdsl.ops.gathering import take
from tfdsl.ops.manipulation import with_shape
from tfdsl.ops.norms import vector_norm
from tfdsl.ops.parts import isfinite
from tfdsl.ops.segments import SEGMENT_SUM, segment_sum
from tfdsl.ops.selection import maximum, stop_gradient, where
from tfdsl.ops.transcendental import sqrt
from tfdsl.shapes.sizes import product
from tfdsl.shapes.symbolic import public_size
from tfdsl.splitting.split import Split

# Given a use, and its result for a replica's own rows, gives its result for the rows of all.
_Rule = Callable[[Split, OpCall, AnyTensor], AnyTensor]


def _wide(x: AnyTensor) -> AnyTensor:
    return astype(x, Float32) if x._dtype in (Float16, BFloat16) else x


def _count(use: OpCall, like: AnyTensor) -> AnyTensor:
    shape = use.inputs[0]._shape
    return astype(size_tensor(product(shape[axis] for axis in use.params["axis"])), like._dtype)


def _sum(split: Split, use: OpCall, own: AnyTensor) -> AnyTensor:
    return split.sum(own)


def _mean(split: Split, use: OpCall, own: AnyTensor) -> AnyTensor:
    x = _wide(use.inputs[0])
    return astype(reductions.sum(x, **use.params) / _count(use, x), own._dtype)


def _variance(split: Split, use: OpCall, own: AnyTensor) -> AnyTensor:
    x, correction = map(_wide, use.inputs)
    centred = x - reductions.mean(x, axis=use.params["axis"], keepdims=True)
    var = reductions.sum(centred * centred, **use.params) / maximum(_count(use, x) - correction, 0)
    return astype(sqrt(var) if use.op.name == "std" else var, own._dtype)


def _again(reduce: Callable[..., AnyTensor]) -> _Rule:
    return lambda split, use, own: reduce(split.stacked(own), axis=0)


def _truth(reduce: Callable[..., AnyTensor]) -> _Rule:
    return lambda split, use, own: reduce(astype(split.stacked(astype(own, Int32)), Bool), axis=0)


def _norm(split: Split, use: OpCall, own: AnyTensor) -> AnyTensor:
    order = use.params["order"]
    return vector_norm(split.stacked(own), axis=0, ord=order) if order else split.sum(own)


def _extreme(split: Split, use: OpCall, own: AnyTensor) -> AnyTensor:
    reduce = reductions.max if use.op.name.endswith("max") else reductions.min
    best = reduce(split.stacked(stop_gradient(own)), axis=0)
    if not issubclass(own._dtype, Inexact):
        return best
    # Elements that tie share the gradient equally, whichever replicas they are on.
    x = use.inputs[0]
    if "axis" in use.params:
        kept = reductions.reduced_shape(x._shape, use.params["axis"], True)
        is_best = astype(x == with_shape(best, kept), Float32)
        ties = build_node(
            use._replace(op=reductions.SUM, inputs=(is_best,), results=[(own._shape, Float32)])
        )[0]
    else:
        ids = use.inputs[1]
        is_best = astype(x == take(best, ids, axis=0), Float32)
        ties = _own_segment_sums(use, is_best)
    share = astype(ties / maximum(split.sum(ties), 1), own._dtype)
    return best + split.sum(where((own == best) & isfinite(best), own - best, 0) * share)


def _own_segment_sums(use: OpCall, x: AnyTensor) -> AnyTensor:
    results = [(use.results[0][0], x._dtype)]
    return build_node(OpCall(SEGMENT_SUM, (x, use.inputs[1]), results, use.params))[0]


def _segment_mean(split: Split, use: OpCall, own: AnyTensor) -> AnyTensor:
    x, ids, count = _wide(use.inputs[0]), use.inputs[1], public_size(use.params["count"])
    members = maximum(segment_sum(astype(ones_like(ids), Int32), ids, count), 1)
    members = with_shape(astype(members, x._dtype), (own._shape[0], *[1] * (len(own._shape) - 1)))
    return astype(segment_sum(x, ids, count) / members, own._dtype)


def _scatter_add(split: Split, use: OpCall, own: AnyTensor) -> AnyTensor:
    x, *rest = use.inputs
    return x + split.sum(build_node(use._replace(inputs=(zeros_like(x), *rest)))[0])


_OVER_AXES: dict[str, _Rule] = {
    "sum": _sum,
    "count_nonzero": _sum,
    "mean": _mean,
    "var": _variance,
    "std": _variance,
    "max": _extreme,
    "min": _extreme,
    "prod": _again(reductions.prod),
    "logsumexp": _again(reductions.logsumexp),
    "all": _truth(reductions.all),
    "any": _truth(reductions.any),
    "vector_norm": _norm,
}
_OVER_IDS: dict[str, _Rule] = {
    "segment_sum": _sum,
    "segment_mean": _segment_mean,
    "segment_max": _extreme,
    "segment_min": _extreme,
}


def _contracted(use: OpCall, axes: Sequence[int | None]) -> list[bool]:
    """For each split input of a product, whether its split axis is summed over."""
    ranks = [len(x._shape) for x in use.inputs]
    summed: Sequence[Any]
    if use.op.name == "matmul":
        summed = [[ranks[0] - 1], [max(ranks[1] - 2, 0)]]
    elif use.op.name == "tensordot":
        summed = [use.params["left"], use.params["right"]]
    elif use.op.name == "vecdot":
        summed = [[rank + use.params["axis"]] for rank in ranks]
    else:
        terms, output = use.params["equation"].split("->")
        summed = [[i for i, c in enumerate(term) if c not in output] for term in terms.split(",")]
    return [axis in each for axis, each in zip(axes, summed, strict=True) if axis is not None]


def rule_for(split: Split, use: OpCall, axes: Sequence[int | None]) -> _Rule | None:
    """The rule, if this use reduces over the split size."""
    name = use.op.family or use.op.name
    if name == "einsum":
        terms = use.params["equation"].split("->")[0].split(",")
        if len({term[a] for term, a in zip(terms, axes, strict=True) if a is not None}) > 1:
            raise split.refusal(use)
    if name in ("matmul", "tensordot", "vecdot", "einsum"):
        return _sum if any(_contracted(use, axes)) else None
    if name == "scatter":
        return _scatter_add if axes[0] is None and use.params["how"] == "add" else None
    if name in _OVER_IDS:
        return None if axes[1] is None else _OVER_IDS[name]
    return _OVER_AXES[name] if name in _OVER_AXES and axes[0] in use.params["axis"] else None
