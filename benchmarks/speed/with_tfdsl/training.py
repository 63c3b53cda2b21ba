"""Training with Adam, under `fit` or one step a call."""

import tfdsl as td
from benchmarks.speed.with_tfdsl.layers import xp
from benchmarks.speed.workloads.training import RATE
from benchmarks.speed.workloads.weights import parameters


def train(work, mode, xp=xp):
    p = parameters(work.weights, td.run, stacked=mode == "stacked")
    optimizer = td.optim.adam(RATE)
    step = td.train.descent(lambda p, batch, key: work.loss(xp, p, *batch), optimizer)
    state, data = (p, optimizer.init(p)), td.data.batches(work.data(), work.batch[0])
    compiled, batches, key = td.function(step), list(data), td.random.key(0)

    def fit():
        nonlocal state
        state, history = td.train.fit(step, state, data, progress=False)
        return history["loss"][-1]

    def steps():
        nonlocal state
        for batch in batches:
            state, metrics = compiled(state, batch, key)
        return float(metrics["loss"])

    return fit if mode == "fit" else steps
