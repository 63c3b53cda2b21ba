"""Sampling tokens from logits, whose last axis is the classes."""

from __future__ import annotations

import math
from typing import Annotated, Any

from tfdsl.core.dtypes import Floating, FloatingT, Int32
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import I32, Of
from tfdsl.nn._dtypes import widen
from tfdsl.ops import reductions, sorting
from tfdsl.ops.activations import softmax
from tfdsl.ops.conversion import astype
from tfdsl.ops.cumulative import cumulative_sum
from tfdsl.ops.selection import check, stop_gradient, where
from tfdsl.random import Key, categorical
from tfdsl.shapes.axes import check_min_rank
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.symbolic import as_dim


def _as_logits(op: str, logits: Of[FloatingT]) -> Of[FloatingT]:
    logits = tensor(op, logits, Floating)
    check_min_rank(op, logits._shape, 1)
    reductions.check_nonempty(op, logits._shape, (logits.ndim - 1,))
    return logits


def _count(mask: Of[Any]) -> I32:
    return reductions.sum(astype(mask, Int32), axis=-1, keepdims=True)


def _keep(logits: Of[FloatingT], least: Of[FloatingT], count: I32 | int) -> Of[FloatingT]:
    """Keep `count` logits of at least `least`. Among ties, the first are kept, as by `argmax`."""
    is_tied = logits == least
    is_late = _count(~(logits <= least)) + cumulative_sum(astype(is_tied, Int32), axis=-1) > count
    return where((logits < least) | (is_tied & is_late), -math.inf, logits)


def keep_top_k(
    logits: Annotated[Of[FloatingT], "*batch classes"], k: int
) -> Annotated[Of[FloatingT], "*batch classes"]:
    """Keep the `k` largest logits of each row, and replace the others with -inf.

    >>> td.nn.keep_top_k(td.asarray([1.0, 3.0, 2.0]), 2).numpy()
    array([-inf,   3.,   2.], dtype=float32)
    """
    logits = _as_logits("keep_top_k", logits)
    if not at_most(1, as_dim(k, "The k of top-k sampling")):
        raise ShapeError(f"The k of top-k sampling must be at least 1 (got {k})")
    return _keep(logits, sorting.top_k(stop_gradient(logits), k)[0][..., -1:], k)


def keep_top_p(
    logits: Annotated[Of[FloatingT], "*batch classes"], p: float
) -> Annotated[Of[FloatingT], "*batch classes"]:
    """Keep the fewest logits of each row whose probabilities reach `p`. The others become -inf.

    A row with a NaN has no probabilities, and is left as it is.

    >>> np.isfinite(td.nn.keep_top_p(td.log(td.asarray([0.2, 0.5, 0.3])), 0.7).numpy())
    array([False,  True,  True])
    """
    logits = _as_logits("keep_top_p", logits)
    if not 0 < p <= 1:
        raise ValueError(f"The p of top-p sampling must be above 0 and at most 1 (got {p})")
    if p == 1:
        return logits
    ordered = sorting.sort(stop_gradient(logits), descending=True)
    before = cumulative_sum(softmax(widen(ordered)), axis=-1, include_initial=True)[..., :-1]
    is_kept = before < p
    least = reductions.min(where(is_kept, ordered, math.inf), axis=-1, keepdims=True)
    return _keep(logits, least, _count(is_kept))


def sample(
    key: Key,
    logits: Annotated[Of[FloatingT], "*batch classes"],
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> Annotated[I32, "*batch"]:
    """Draw a class for each row of `logits`.

    The logits are divided by `temperature`, and then pass through `keep_top_k` and `keep_top_p`,
    if `top_k` and `top_p` are given. A temperature of 0 takes the likeliest class. A row that has
    NaN or +inf, or only -inf, has no probabilities, and is a `RunError`.

    >>> td.nn.sample(td.random.key(0), td.asarray([[0.0, 9.0, 1.0]]), top_k=2, top_p=0.9).numpy()
    array([1], dtype=int32)
    """
    scores = widen(_as_logits("sample", logits))
    if not 0 <= temperature < math.inf:
        raise ValueError(f"The temperature must be finite and at least 0 (got {temperature})")
    is_valid = (_count(~(scores < math.inf)) == 0) & (_count(scores > -math.inf) > 0)
    scores = check(scores, is_valid, "a row of the logits of sample has NaN or +inf, or only -inf")
    if 0 < temperature < 1:
        # With the largest at 0, a tiny temperature cannot overflow it.
        scores = scores - reductions.max(scores, axis=-1, keepdims=True)
    scores = scores / (temperature or 1)
    scores = scores if top_k is None else keep_top_k(scores, top_k)
    scores = scores if top_p is None else keep_top_p(scores, top_p)
    return categorical(key, scores) if temperature else sorting.argmax(scores, axis=-1)
