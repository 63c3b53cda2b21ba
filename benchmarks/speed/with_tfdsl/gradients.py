"""`td.grad` of attention and of `td.scan`, and `td.vmap` of `td.grad`."""

import tfdsl as td
from benchmarks.speed.with_tfdsl.layers import xp
from benchmarks.speed.workloads.gradients import CNN, attention_inputs, recurrence_inputs, sample
from benchmarks.speed.workloads.weights import parameters


def attention(length, mode):
    # The sum puts them on the device, so that the copies do not count as the calls' memory.
    inputs = td.run([td.asarray(x) + 1e-9 for x in attention_inputs(length)])

    @td.function
    def step(q, k, v, cotangent):
        def loss(qkv):
            y = td.nn.attention(*qkv, causal=True)
            return td.sum(y * cotangent), y

        (_, y), grads = td.value_and_grad(loss, has_aux=True)((q, k, v))
        return y, *grads

    return lambda: step(*inputs), lambda: sample(x.numpy() for x in step(*inputs))


def recurrence(length, mode):
    inputs = td.run(recurrence_inputs(length))

    def loss(inputs):
        w, xs = inputs
        _, ys = td.scan(lambda h, x: (h := td.tanh(h @ w + x), h), td.zeros(xs.shape[1:]), xs)
        return td.mean(ys**2)

    step = td.function(td.grad(loss))
    return lambda: step(inputs), lambda: sample(x.numpy() for x in step(inputs))


def per_example(work, mode):
    p, batch = parameters(CNN.weights, td.run), td.run(CNN.data())

    @td.function
    def step(p, images, labels):
        def gradient(x, y):
            return td.grad(lambda p: CNN.loss(xp, p, x[None], y[None]))(p)

        return td.vmap(gradient)(images, labels)

    def check():
        grads = step(p, *batch)
        return sample(grads[name].numpy() for name in p)

    return lambda: step(p, *batch), check
