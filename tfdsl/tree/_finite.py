"""Finds the leaves of a state that training has made infinite or NaN."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tfdsl.core.tensor import AnyTensor, host_view
from tfdsl.core.trees.flatten import LEAF_TYPES, flatten, paths
from tfdsl.ops import reductions
from tfdsl.ops.joining import stack
from tfdsl.ops.parts import isfinite
from tfdsl.runtime.function import function
from tfdsl.transforms.grad import is_differentiable

_KINDS = ("nan", "inf", "-inf")


@lru_cache(maxsize=8)
def _compile_check(types: tuple[Any, ...]) -> Callable[..., AnyTensor]:
    """One function per list of types, so that using many models gives no retrace warning."""

    def are_finite(*leaves: AnyTensor) -> AnyTensor:
        return stack([reductions.all(isfinite(x)) for x in leaves])

    return function(are_finite, backend="graph")


def _count_kinds(leaf: Any) -> list[int]:
    array = np.asarray(leaf)
    x = np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
    return [int(np.count_nonzero(found)) for found in (np.isnan(x), x == np.inf, x == -np.inf)]


def _by_path(state: Any) -> dict[str, Any]:
    leaves, structure = flatten(state)
    pairs = zip(paths(structure, "state"), leaves, strict=True)
    return {path: leaf for path, leaf in pairs if isinstance(leaf, LEAF_TYPES)}


class FiniteCheck:
    """A leaf may have as many NaNs and infinities of each sign as it started with, but no more.

    So a best-loss field may start as inf, and the -inf entries of a mask may move.
    """

    def __init__(self, start: Any) -> None:
        self._start = start
        self._allowed: dict[str, list[int]] = {}

    def fault(self, state: Any, accepted: Any) -> str | None:
        """Describe the first leaf with too many non-finite values, as in `nan in "state.w"`.

        A tensor that is still the one in the earlier state `accepted`, as a frozen weight is, is
        not read again.
        """
        items, before = flatten(state)[0], flatten(accepted)[0]
        if len(before) == len(items):
            items = [None if x is old else x for x, old in zip(items, before, strict=True)]
        leaves: list[Any] = list(filter(is_differentiable, items))
        if not leaves:
            return None
        finite = host_view(_compile_check(tuple((x._dtype, x._shape) for x in leaves))(*leaves))
        if finite.all():
            return None
        named = zip(paths(flatten(state)[1], "state"), items, strict=True)
        floats = {path: x for path, x in named if is_differentiable(x)}
        for path in (path for path, is_finite in zip(floats, finite, strict=True) if not is_finite):
            if path not in self._allowed:
                self._allowed[path] = _count_kinds(_by_path(self._start)[path])
            counts = zip(_KINDS, _count_kinds(floats[path]), self._allowed[path], strict=True)
            if kind := next((kind for kind, found, allowed in counts if found > allowed), None):
                return f'{kind} in "{path}"'
        return None
