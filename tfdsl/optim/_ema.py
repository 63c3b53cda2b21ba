"""An exponential moving average of weights."""

from __future__ import annotations

from typing import Annotated, Generic, TypeVar, overload

from attrs import frozen

from tfdsl.core.dtypes import D, Float64, Int32
from tfdsl.core.tensor import I32, AnyTensor, Of
from tfdsl.core.trees.flatten import flatten, reject_hidden_weights, unflatten
from tfdsl.core.trees.selection import hide_leaves
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros
from tfdsl.ops.selection import where
from tfdsl.optim._freezing import find_frozen
from tfdsl.optim._optimizer import Optimizer, check_decay, map_floats, reject_16_bits, scale_by

T = TypeVar("T")
U = TypeVar("U")


@frozen
class EMA(Generic[T]):
    """An exponential moving average of a model's weights. It is a tree, and not an optimizer.

    The average is corrected for bias, as Adam's are: it is a weighted mean of the models given to
    `update`, and the initial weights have no part in it.

    >>> average = td.optim.EMA.init(td.asarray(100.0))
    >>> for w in (1.0, 4.0):
    ...     average = average.update(td.asarray(w), 0.5)
    >>> float(average.params)
    3.0
    """

    __module__ = "tfdsl.optim"

    count: Annotated[I32, ""]
    """The number of updates so far."""
    params: T
    """The averaged model. What is frozen, or not a float, comes from the latest model."""

    # The first overload widens a single `Value` or `Build` tensor to `Kind`.
    @overload
    @staticmethod
    def init(params: Of[D], /) -> EMA[Of[D]]: ...
    @overload
    @staticmethod
    def init(params: U, /) -> EMA[U]: ...
    @staticmethod
    def init(params: U, /) -> EMA[U]:
        """Start an average of the tree `params`, which it equals until the first update."""
        reject_hidden_weights("An EMA", *flatten(params))
        return EMA(zeros((), Int32), params)

    def update(self, params: T, decay: float, /, *, optimizer: Optimizer | None = None) -> EMA[T]:
        """Add `params` to the average. Each earlier model's weight in it shrinks by `decay`.

        The weights that `optimizer` freezes are shared with `params`, and may have any dtype.
        """
        check_decay("EMA.update", "decay", decay)
        leaves, structure = flatten(params)
        is_frozen = [False] * len(leaves) if optimizer is None else find_frozen(optimizer, params)
        trained = hide_leaves(structure, leaves, is_frozen)
        hint = "" if optimizer else ". If it is frozen, pass optimizer="
        reject_16_bits("EMA", trained, f"its average would stall{hint}")
        count = self.count + 1
        share = (1 - decay) / (1 - decay ** astype(count, Float64))

        def blend(new: AnyTensor, old: AnyTensor) -> AnyTensor:
            # The -inf entries of a mask would otherwise become NaN.
            return where(old == new, new, old + scale_by(new - old, share))

        blended = flatten(map_floats(blend, trained, averages=self.params))[0]
        rows = zip(is_frozen, leaves, blended, strict=True)
        return EMA(count, unflatten(structure, [new if keep else x for keep, new, x in rows]))
