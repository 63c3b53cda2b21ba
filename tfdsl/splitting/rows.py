"""The uses of ops that keep a replica's rows apart from the others', and so need no change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.core.build import OpCall
from tfdsl.ops.indexing import WHOLE
from tfdsl.shapes.relations import same
from tfdsl.shapes.sizes import Shape, product
from tfdsl.splitting.split import Split

# Given a use, and the split axis of each input or None, tells whether it keeps the rows apart.
_Rule = Callable[[Split, OpCall, Sequence[int | None]], bool]


def _always(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    return True


def _along(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    """It works along its `axis` or `axes`. None means all of them."""
    used = use.params.get("axis", use.params.get("axes"))
    used = (used,) if isinstance(used, int) else used
    return used is not None and not any(
        axis in used or axis - len(x._shape) in used
        for x, axis in zip(use.inputs, axes, strict=True)
        if axis is not None
    )


def _first_along(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    """The other inputs are indices, which may be split on any axis."""
    return _along(split, use, [axes[0], *[None] * (len(axes) - 1)])


def _on_last(count: int) -> _Rule:
    """It works on the last axes of its first input."""
    return lambda split, use, axes: axes[0] is None or axes[0] < len(use.inputs[0]._shape) - count


def _matrices(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    return _on_last(2)(split, use, axes) and (
        use.op.name != "solve" or axes[1] != len(use.inputs[1]._shape) - 2
    )


def _images(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    return axes[0] == 0 and all(axis is None for axis in axes[1:])


def _only(position: int) -> _Rule:
    return lambda split, use, axes: all(a is None for i, a in enumerate(axes) if i != position)


def _keeps_outermost(split: Split, before: Shape, after: Shape) -> bool:
    """Whether a reshape leaves the split size outermost in its axis, and what is before it."""
    old, new = split.axes(before), split.axes(after)
    return len(old) == len(new) == 1 and same(product(before[: old[0]]), product(after[: new[0]]))


def _reshape(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    return _keeps_outermost(split, use.inputs[0]._shape, use.results[0][0])


def _rearrange(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    parts = use.params["split"]
    moved = tuple(parts[i] for i in use.params["order"])
    return _keeps_outermost(split, use.inputs[0]._shape, parts) and _keeps_outermost(
        split, moved, use.results[0][0]
    )


def _tile(split: Split, use: OpCall, axes: Sequence[Any]) -> bool:
    return bool(use.params["counts"][axes[0] - len(use.inputs[0]._shape)] == 1)


def _getitem(split: Split, use: OpCall, axes: Sequence[Any]) -> bool:
    return bool([cut for cut in use.params["cuts"] if cut is not None][axes[0]] == WHOLE)


def _scatter(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    return axes[0] in use.params["whole"] and axes[1] is None


def _segments(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    return axes[1] is None


def _vmap(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    """A function of one of the split rows may not use the others."""
    shared = axes[use.params["mapped"] :]
    return not split.mentions(use.params["size"]) or (
        all(axis is None for axis in shared) and not split.mentions(use.params["sizes"])
    )


def _scan(split: Split, use: OpCall, axes: Sequence[int | None]) -> bool:
    return not split.mentions(use.params["length"])


_NAMES: dict[_Rule, str] = {
    _always: """
        abs acos acosh add asin asinh astype atan atan2 atanh bitwise_and bitwise_invert
        bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor broadcast_to ceil check clip
        cond conj copysign cos cosh custom_gradient divide elu ensure_shape equal exp expand_dims
        expm1 floor floor_divide full gelu greater greater_equal group hypot identity imag isfinite
        isinf isnan less less_equal log log10 log1p log2 logaddexp logical_and logical_not
        logical_or logical_xor maximum minimum multiply negative nextafter normal not_equal one_hot
        permute_dims positive pow print randint real reciprocal relu remainder render round rsqrt
        sigmoid sigmoid_cross_entropy sign signbit silu sin sinh softplus sqrt square squared_error
        squeeze stack stop_gradient subtract tan tanh trunc truncated_normal uniform watch where
        while_loop einsum matmul tensordot
    """,
    _along: """
        all any argmax argmin argsort concat count_nonzero cross cumulative_prod cumulative_sum
        diff fft flip log_softmax logsumexp max mean min pad prod roll softmax sort split std sum
        top_k unstack var vecdot vector_norm window
    """,
    _first_along: "gather take_along_axis",
    _on_last(1): "cross_entropy soft_cross_entropy",
    _matrices: """
        cholesky det diagonal eigh eigvalsh inv matrix_rank pinv qr slogdet solve svd svdvals tril
        triu
    """,
    _images: """
        avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv3d conv_transpose2d depthwise_conv2d
        max_pool1d max_pool2d max_pool3d resize
    """,
    _only(0): "embedding_lookup",
    _only(1): "searchsorted",
    lambda *given: _along(*given) and _only(0)(*given): "permutation repeat",
    _segments: "segment_max segment_mean segment_min segment_sum",
    _reshape: "reshape",
    _rearrange: "rearrange",
    _tile: "tile",
    _getitem: "getitem",
    _scatter: "scatter",
    _vmap: "vmap",
    _scan: "scan",
}
RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}
