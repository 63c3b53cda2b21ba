"""Reductions over the split size inside loops, branches and `vmap`, against one device."""

from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td
from tests.ops.harness import on_request
from tests.sharding.test_steps import Rows, X, assert_close, clipped
from tfdsl import F32, I32
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.runtime.run import device_tensor

W = X[:3] / 2


def centre(h):
    return h - td.mean(h, axis=0)


def scanned(w, x):
    last, means = td.scan(lambda h, _: (td.tanh(centre(h @ w)), td.mean(h**2)), x, None, length=3)
    return td.sum(last**2) + td.sum(means)


def independent_turns(w, x):
    return td.sum(td.scan(lambda c, row: (c, td.sum(td.sin(x @ row))), (), td.tile(w, (8, 1)))[1])


def branched(w, x):
    return td.cond(td.sum(w) > 0, lambda: td.mean(centre(x @ w) ** 2), lambda: td.max(x @ w))


def until_small(w, x):
    def shrink(h):
        return centre(td.tanh(h @ w)) / 2

    return td.sum(td.while_loop(lambda h: td.sum(h * h) > 1e-2, shrink, x) ** 2)


def ensemble(w, x):
    return td.sum(td.vmap(lambda row: td.var(td.tanh(x @ row)))(w))


def inner_descent(w, x):
    def turn(w, _):
        return w - td.grad(lambda w: td.mean(td.tanh(x @ w) ** 2))(w), None

    return td.sum(td.scan(turn, w, None, length=2)[0] ** 2)


def mapped_branches(w, x):
    def member(row):
        return td.cond(row[0] > 0, lambda: td.mean((x @ row) ** 2), lambda: td.sum(row))

    return td.sum(td.vmap(member)(w))


def rows_against_their_mean(w, x):
    return td.sum(td.vmap(lambda row: td.sin(row @ w - td.max(x @ w, axis=0)) / len(x))(x))


def custom_inside(w, x):
    return td.sum(td.scan(lambda h, _: (h @ clipped(w), None), x, None, length=2)[0] ** 2)


def mapped_gradients(w, x):
    return td.sum(td.vmap(td.grad(lambda row: td.mean(td.sin(x @ row))))(w) ** 2)


def mapped_scan(w, x):
    return td.sum(td.vmap(lambda scale: scanned(w * scale, x))(td.asarray([1.0, 0.5])))


def branch_in_scan(w, x):
    return td.scan(lambda c, s: (c + branched(w * s, x), None), 0 * w[0, 0], w[0])[0]


def second_order(w, x):
    return td.sum(td.grad(scanned)(w, x) ** 2)


def rematerialized(w, x):
    return td.remat(scanned)(w, x)


QUICK = [branch_in_scan, until_small, ensemble, rows_against_their_mean]
SLOW = [inner_descent, mapped_branches, custom_inside, mapped_gradients, mapped_scan]
SLOW += [scanned, independent_turns, branched, second_order, rematerialized]


@pytest.mark.parametrize(
    ("program", "replicas"),
    [(f, 2) for f in QUICK]
    + [pytest.param(f, 2, marks=on_request) for f in SLOW]
    + [pytest.param(f, 4, marks=on_request) for f in QUICK + SLOW],
)
def test_values_and_gradients_are_those_of_one_device(program, replicas, mirrored):
    def f(w: Annotated[F32, "d d"], x: Rows):
        return td.value_and_grad(lambda both: program(*both))((w, x))

    split, plain = td.function(f, strategy=mirrored(replicas), split="n"), td.function(f)
    # With 3 rows, one of four replicas has none.
    x = X if replicas == 2 else X[:3]
    for w in (W, -W):
        assert_close(split(w, x), plain(w, x), 1e-4)


def test_a_failure_on_one_replica_ends_the_loop_on_all(mirrored):
    @td.function(strategy=mirrored(2), split="n")
    def f(ids: Annotated[I32, "n"]):
        def turn(total):
            return total + td.sum(td.take(td.arange(4), ids))

        return td.while_loop(lambda total: total < 50, turn, td.asarray(0))

    with pytest.raises(td.RunError, match="take failed: the index 9"):
        f(np.int32([1, 1, 9]))
    assert int(f(np.int32([1, 2, 3]))) == 54


@define_op("drift", axes=INDEPENDENT, xla=False)
def drift(tf, x):
    """What a nondeterministic kernel does: a replicated value differs among the replicas."""
    return x + tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, x.dtype)


def test_replicas_that_disagree_follow_the_first(mirrored):
    @td.function(strategy=mirrored(2), split="n")
    def f(x: Annotated[I32, "n"], zero):
        own = apply(drift, (zero,), (), td.Int32)
        turns = td.while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + td.sum(x)), (own, zero)
        )
        return td.cond(own == 0, lambda: td.sum(x), lambda: zero), turns[1]

    assert list(map(int, f(np.int32([1, 2, 3]), td.asarray(0)))) == [6, 18]


def test_an_assignment_inside_a_branch_is_refused(mirrored):
    count = td.variable(td.asarray(0.0))

    def f(x: Rows):
        return td.cond(True, lambda: td.assign_add(count, td.sum(x)), lambda: td.assign(count, 0.0))

    with pytest.raises(td.ShapeError, match=r"cannot share an assignment inside td\.cond"):
        td.function(f, strategy=mirrored(2), split="n")(X)


def test_a_reduction_inside_a_branch_is_not_aggregated_again(mirrored):
    total = td.variable(td.asarray(0.0), aggregation="sum")

    def f(x: Rows):
        return td.assign_add(total, td.cond(True, lambda: td.sum(x), lambda: td.zeros(())))

    with pytest.raises(td.ShapeError, match="cond has already reduced over all the rows"):
        td.function(f, strategy=mirrored(2), split="n")(X)


def test_state_stays_on_the_replicas_between_calls(mirrored):
    @td.function(strategy=mirrored(2), split="n")
    def f(w, x: Annotated[F32, "n"]):
        return apply(drift, (w,), (), td.Float32), td.sum(x * w)

    w, totals = td.asarray(0.0), []
    for _ in range(3):
        w, total = f(w, np.float32([1, 1]))
        totals.append(int(total))
    # A copy from the first replica would undo the second one's drift.
    assert totals == [0, 1, 2]
    ((device, copy),) = device_tensor(w).tfdsl_copies.items()
    assert copy.backing_device == device and tf.DeviceSpec.from_string(device).device_index == 1
