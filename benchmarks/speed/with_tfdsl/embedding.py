"""An `Embedding` under `td.train.fit`."""

import tfdsl as td
from benchmarks.speed.workloads.embedding import IDS, RATE


def _loss(model, batch, key):
    ids, targets = batch
    return td.sum(td.square(model(ids) - targets))


def train(work, mode):
    optimizer, data = td.optim.sgd(RATE), td.data.batches(work.data(), IDS)
    step = td.train.descent(_loss, optimizer)

    def init():
        model = td.nn.Embedding(td.run(work.table()))
        return model, optimizer.init(model)

    state = init()

    def run():
        nonlocal state
        state, _ = td.train.fit(step, state, data, progress=False)

    def check():
        nonlocal state
        state = init()
        run()
        return work.error(state[0].table.numpy())

    return run, check
