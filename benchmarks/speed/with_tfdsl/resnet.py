"""ResNet-18 from `td.nn`'s layers, whose step carries the batch statistics."""

import tfdsl as td
from benchmarks.speed.workloads import resnet
from tfdsl import nn


def _init():
    model, stats = {"head": nn.Dense(*map(td.asarray, resnet.head()))}, {}
    for name, kernel, stride in resnet.kernels():
        conv, channels = nn.Conv2d(td.run(kernel), None, stride, len(kernel) // 2), kernel.shape[3]
        model[name], stats[name] = (conv, nn.BatchNorm.init(channels)), nn.BatchStats.init(channels)
    return td.run((model, stats))


def _logits(model, stats, images, training):
    after = {}

    def unit(name, x):
        conv, norm = model[name]
        y, after[name] = norm(conv(x), stats[name], training=training)
        return y

    x = resnet.features(images, unit, nn.relu, lambda x: nn.max_pool2d(x, 3, 2, 1))
    return model["head"](td.mean(x, axis=(1, 2))), after


def train(work, mode):
    (model, stats), batch = _init(), td.run(work.data())
    optimizer = td.optim.sgd(resnet.RATE, momentum=resnet.MOMENTUM)
    state = model, stats, td.run(optimizer.init(model))

    @td.function
    def step(state, images, labels):
        model, stats, moments = state

        def loss(model):
            logits, after = _logits(model, stats, images, True)
            return td.mean(nn.cross_entropy(logits, labels)), after

        (value, after), grads = td.value_and_grad(loss, has_aux=True)(model)
        updates, moments = optimizer.update(grads, moments, model)
        return (td.optim.apply_updates(model, updates), after, moments), value

    def run():
        nonlocal state
        state, loss = step(state, *batch)
        return float(loss)

    return run


def infer(work, mode):
    (model, stats), images = _init(), td.run(work.data()[0])
    forward = td.function(lambda model, stats, x: _logits(model, stats, x, False)[0])

    def run():
        return forward(model, stats, images).numpy()

    return run, run
