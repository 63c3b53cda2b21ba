"""Training with variables that a fused Adam updates in place, or with Keras."""

import numpy as np
import tensorflow as tf

from benchmarks.speed.with_tensorflow.layers import xp
from benchmarks.speed.workloads.training import RATE
from benchmarks.speed.workloads.weights import parameters


def _keras(work):
    class Model(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.last = tf.Variable(0.0, trainable=False)
            self.p = {n: tf.keras.Variable(w) for n, w in parameters(work.weights).items()}

        def compute_loss(self, *args, **kwargs):
            # Keras reports only a mean over the run.
            self.last.assign(loss := super().compute_loss(*args, **kwargs))
            return loss

        def call(self, x):
            return work.logits(xp, {name: w.value for name, w in self.p.items()}, x)

    model = Model()
    model.compile(
        tf.keras.optimizers.Adam(RATE, epsilon=1e-8),
        tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        steps_per_execution=work.steps,
    )
    data = tf.data.Dataset.from_tensor_slices(work.data()).batch(work.batch[0], True).cache()

    def run():
        model.fit(data, shuffle=False, verbose=0)
        return float(model.last)

    return run


def train(work, mode):
    if mode == "keras":
        return _keras(work)
    p = {name: tf.Variable(w) for name, w in parameters(work.weights).items()}
    moments = [[tf.Variable(tf.zeros_like(w)) for _ in "mv"] for w in p.values()]
    count, compiler = tf.Variable(0.0), tf.function(jit_compile="xla" in mode)
    xs, ys = (tf.constant(np.stack(np.split(x, work.steps))) for x in work.data())

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = work.loss(xp, p, x, y)
        now = count.assign_add(1.0)
        fixed = {"lr": RATE, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
        fixed |= {"beta1_power": 0.9**now, "beta2_power": 0.999**now}
        grads = tape.gradient(loss, list(p.values()))
        for w, (m, v), g in zip(p.values(), moments, grads, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=w.handle, m=m.handle, v=v.handle, grad=tf.convert_to_tensor(g), **fixed
            )
        return loss

    @compiler
    def loop(xs, ys):
        def body(i, _):
            return i + 1, step(xs[i], ys[i])

        return tf.while_loop(lambda i, _: i < work.steps, body, (0, 0.0))[1]

    compiled = compiler(step)
    batches = list(zip(xs, ys, strict=True))

    def steps():
        for batch in batches:
            loss = compiled(*batch)
        return float(loss)

    return (lambda: float(loop(xs, ys))) if "loop" in mode else steps
