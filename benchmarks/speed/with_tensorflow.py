"""TensorFlow by hand, with variables that a fused Adam updates in place, and Keras."""

import numpy as np
import tensorflow as tf

from benchmarks.speed import workloads


def _heads(x, projections, heads):
    parts = (tf.reshape(xp.dense(x, *each), (*x.shape[:2], heads, -1)) for each in projections[:3])
    return [tf.transpose(part, (0, 2, 1, 3)) for part in parts]


def _mix(q, k, v, seen, out):
    scores = tf.matmul(q * q.shape[-1] ** -0.5, k, transpose_b=True)
    y = tf.transpose(tf.nn.softmax(scores + tf.where(seen, 0.0, -1e30)) @ v, (0, 2, 1, 3))
    return xp.dense(tf.reshape(y, (*y.shape[:2], -1)), *out)


class xp:
    relu, reshape, embed = tf.nn.relu, tf.reshape, tf.gather

    def gelu(x):
        return tf.nn.gelu(x, approximate=True)

    def dense(x, w, b):
        y = tf.nn.bias_add(tf.reshape(x, (-1, w.shape[0])) @ w, b)
        return tf.reshape(y, (*x.shape[:-1], w.shape[1]))

    def conv(x, kernel, b):
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "VALID"), b)

    def pool(x):
        return tf.nn.max_pool2d(x, 2, 2, "VALID")

    def norm(x, gain, b):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, b, gain, 1e-5)

    def lstm(x, w, b, recurrent):
        count, zero = x.shape[1], tf.zeros((x.shape[0], recurrent.shape[0]))
        given = tf.TensorArray(tf.float32, count).unstack(
            xp.dense(tf.transpose(x, (1, 0, 2)), w, b)
        )
        recurrent = tf.identity(recurrent)

        def step(t, h, c):
            i, f, g, o = tf.split(given.read(t) + h @ recurrent, 4, 1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            return t + 1, tf.sigmoid(o) * tf.tanh(c), c

        start = (0, zero, zero)
        return tf.while_loop(lambda t, *_: t < count, step, start, maximum_iterations=count)[1]

    def attend(x, projections, heads):
        seen = np.tri(x.shape[1], dtype=bool)
        return _mix(*_heads(x, projections, heads), seen, projections[3])

    def attend_cached(x, projections, heads, cache, place):
        q, *new = _heads(x, projections, heads)
        places = tf.range(workloads.TOKENS)
        k, v = (tf.where(places[:, None] == place, *pair) for pair in zip(new, cache, strict=True))
        return _mix(q, k, v, places <= place, projections[3]), (k, v)

    def scores(x, table):
        return tf.matmul(x[0], table, transpose_b=True)[None]

    def argmax(x):
        return tf.argmax(x, -1, tf.int32)

    def cross_entropy(logits, y):
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))


def _keras(work):
    class Model(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.last = tf.Variable(0.0, trainable=False)
            self.p = {
                n: tf.keras.Variable(w) for n, w in workloads.parameters(work.weights).items()
            }

        def compute_loss(self, *args, **kwargs):
            # Keras reports only a mean over the run.
            self.last.assign(loss := super().compute_loss(*args, **kwargs))
            return loss

        def call(self, x):
            return work.logits(xp, {name: w.value for name, w in self.p.items()}, x)

    model = Model()
    model.compile(
        tf.keras.optimizers.Adam(workloads.RATE, epsilon=1e-8),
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
    p = {name: tf.Variable(w) for name, w in workloads.parameters(work.weights).items()}
    moments = [[tf.Variable(tf.zeros_like(w)) for _ in "mv"] for w in p.values()]
    count, compiler = tf.Variable(0.0), tf.function(jit_compile="xla" in mode)
    xs, ys = (tf.constant(np.stack(np.split(x, work.steps))) for x in work.data())

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = work.loss(xp, p, x, y)
        now = count.assign_add(1.0)
        fixed = {"lr": workloads.RATE, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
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


def decode(mode):
    p = {name: tf.Variable(w) for name, w in workloads.parameters(workloads.DECODER).items()}
    empty = [(tf.zeros(workloads.CACHE),) * 2] * workloads.LAYERS

    @tf.function(jit_compile="xla" in mode)
    def step(token, place, caches):
        token, caches = workloads.decode(xp, p, token, place, caches)
        return token, place + 1, caches

    def run():
        token, place, caches, total = tf.ones((1, 1), tf.int32), tf.constant(0), empty, 0
        for _ in range(workloads.TOKENS):
            token, place, caches = step(token, place, caches)
            total += token.numpy().item()
        return total

    return run


def call(mode):
    f, x = tf.function(lambda x: x * 2 + 1, jit_compile="xla" in mode), tf.ones(4)

    def run():
        for _ in range(workloads.CALLS):
            y = f(x)
        return y.numpy().sum()

    return run
