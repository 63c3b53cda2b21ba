"""Aggregation and synchronization, against TensorFlow's own variables under the same strategy."""

from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td

X = np.float32([1, 2, 4, 8, 16])
PARTS = X[:3], X[3:]
Rows = Annotated[td.F32, "n"]


@pytest.mark.parametrize("aggregation", ["sum", "mean", "only_first_replica"])
@pytest.mark.parametrize("synchronization", ["auto", "on_write", "on_read"])
def test_writes_are_as_in_tensorflow(synchronization, aggregation, mirrored):
    strategy = mirrored(2)
    with strategy.scope():
        how = {
            "synchronization": tf.VariableSynchronization[synchronization.upper()],
            "aggregation": tf.VariableAggregation[aggregation.upper()],
        }
        theirs = [tf.Variable(0.0, **how) for _ in range(3)]

    def replica(x):
        theirs[0].assign(tf.reduce_mean(x))
        theirs[1].assign_add(tf.reduce_sum(x) + tf.size(x, tf.float32))
        theirs[2].assign_add(tf.ones(()))

    ours = [
        td.variable(0.0, synchronization=synchronization, aggregation=aggregation) for _ in theirs
    ]

    @td.function(strategy=strategy, split="n")
    def step(x: Rows):
        total = td.sum(x) + x.shape[0]
        return (
            td.assign(ours[0], td.mean(x)),
            td.assign_add(ours[1], total),
            td.assign_add(ours[2], 1),
        )

    parts = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(PARTS[context.replica_id_in_sync_group])
    )
    their_step = tf.function(lambda: strategy.run(replica, (parts,)), autograph=False)
    for _ in range(2):
        their_step()
        step(X)
    assert list(map(float, ours)) == pytest.approx([float(v.read_value()) for v in theirs])


def test_with_no_aggregation_it_is_as_on_one_device(mirrored):
    v = td.variable(1.0)

    @td.function(strategy=mirrored(4), split="n")
    def step(x: Rows):
        before, write = x * v, td.assign_add(v, td.mean(x))
        with td.control_dependencies(write):
            return before, td.render(x * v)

    before, after = step(X)
    assert before.numpy() == pytest.approx(X) and after.numpy() == pytest.approx(X * (1 + X.mean()))


@pytest.mark.parametrize("aggregation", ["none", "sum"])
def test_an_optimizer_takes_the_step_of_one_device(aggregation, mirrored):
    w, optimizer = td.variable(0.0, aggregation=aggregation), td.optim.sgd(0.25)
    state = td.variables(optimizer.init(w))

    @td.function(strategy=mirrored(2), split="n")
    def step(x: Rows):
        return td.optim.minimize(optimizer, td.mean((w - x) ** 2), w, state=state)

    step(X)
    assert float(w) == pytest.approx(X.mean() / 2)


@pytest.mark.parametrize(
    ("initial", "options", "message"),
    [
        (0.0, {"synchronization": "none"}, 'refuse synchronization="none"'),
        (0, {"aggregation": "mean"}, r'"mean" needs floats \(got Int32\)'),
        (0.0, {"synchronization": "on_read"}, "needs an aggregation"),
        (0.0, {"synchronization": "on_read", "aggregation": "sum"}, "Read it outside"),
    ],
)
def test_refusals(initial, options, message, mirrored):
    v = td.variable(initial, **options)

    def step(x: Rows):
        return td.assign(v, v + 1)

    with pytest.raises(ValueError, match=rf"(?s)variable made at .*test_variables.py.*{message}"):
        td.function(step, strategy=mirrored(2), split="n")(X)
