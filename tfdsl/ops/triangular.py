"""Solving with a triangular matrix or a Cholesky factor, as `scipy.linalg` does."""

from __future__ import annotations

import math
from typing import Any, Literal

from tfdsl.core.dtypes import InexactT
from tfdsl.core.ir.ops import LoweringContext
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.lowering.conditioning import nan_unless_finite
from tfdsl.ops.lowering.dtypes import constant_like
from tfdsl.ops.lowering.shapes import size_of
from tfdsl.ops.matrices import apply_solver, solver_op

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


@nan_unless_finite
def _solve_finite(tf: Any, a: Any, b: Any, *, steps: str, lower: bool) -> Any:
    # The backends would spread a NaN to different parts of its column.
    is_finite = tf.reduce_all(tf.math.is_finite(tf.abs(b)), -2, keepdims=True)
    b = tf.where(is_finite, b, tf.zeros_like(b))
    for step in steps:
        matrix = tf.math.conj(a) if step == "T" else a
        b = tf.linalg.triangular_solve(matrix, b, lower=lower, adjoint=step != "N")
    return tf.where(is_finite, b, constant_like(tf, b, math.nan))


def _substitute(
    tf: Any, a: Any, b: Any, *, steps: str, lower: bool, unit: bool, cx: LoweringContext
) -> Any:
    """Solve once for each letter of `steps`, which says how to transpose `a`."""
    positions = tf.range(size_of(tf, a, -1))
    is_diagonal = tf.equal(positions[:, None], positions)
    is_replaced = is_diagonal if unit else is_diagonal & tf.equal(a, 0)
    if not unit:
        cx.require(~tf.reduce_any(is_replaced), "the matrix is singular: its diagonal has a zero")
    a = tf.where(is_replaced, tf.ones((), a.dtype), a)
    a = tf.linalg.band_part(a, *((-1, 0) if lower else (0, -1)))
    return _solve_finite(tf, a, b, steps=steps, lower=lower)


_solve_triangular = solver_op("solve_triangular", _substitute)
_cho_solve = solver_op("cho_solve", _substitute)


def solve_triangular(
    a: Of[InexactT],
    b: Of[InexactT],
    /,
    *,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Built[InexactT]:
    """Solve `a @ y == b`, reading only the upper triangle of `a`, or with `lower`, the lower one.

    `b` is a vector if it has one axis, and otherwise matrices. With `trans` of 1 or "T" it solves
    with `a.mT`, and with 2 or "C", with its conjugate. `unit_diagonal` takes the diagonal for ones.

    >>> a = td.asarray([[2.0, 0.0], [1.0, 1.0]])
    >>> td.linalg.solve_triangular(a, td.asarray([2.0, 3.0]), lower=True).numpy()
    array([1., 2.], dtype=float32)
    """
    if trans not in _TRANSPOSES:
        raise ValueError(
            f'The trans of solve_triangular must be 0, 1, 2, "N", "T" or "C" (got {trans!r})'
        )
    options = {"steps": _TRANSPOSES[trans], "lower": bool(lower), "unit": bool(unit_diagonal)}
    return apply_solver(_solve_triangular, a, b, **options)


def cho_solve(c_and_lower: tuple[Of[InexactT], bool], b: Of[InexactT], /) -> Built[InexactT]:
    """Solve `a @ y == b`, given the pair of a Cholesky factor of `a`, and whether it is lower.

    >>> factor = td.linalg.cholesky(td.asarray([[4.0, 2.0], [2.0, 2.0]]))
    >>> td.linalg.cho_solve((factor, True), td.asarray([8.0, 6.0])).numpy()
    array([1., 2.], dtype=float32)
    """
    is_pair = isinstance(c_and_lower, tuple | list) and len(c_and_lower) == 2
    if not is_pair or not isinstance(c_and_lower[1], bool):
        raise TypeError(
            "The first argument of cho_solve must be (factor, lower), "
            "as in (td.linalg.cholesky(a), True)"
        )
    factor, lower = c_and_lower
    steps = "NC" if lower else "CN"
    return apply_solver(_cho_solve, factor, b, steps=steps, lower=lower, unit=False)
