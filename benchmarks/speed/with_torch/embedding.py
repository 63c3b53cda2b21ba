"""`nn.Embedding`, with a sparse gradient or with the default dense one."""

import torch

from benchmarks.speed.workloads.embedding import RATE


def train(work, mode):
    table = torch.from_numpy(work.table())
    model = torch.nn.Embedding.from_pretrained(table, freeze=False, sparse=mode == "sparse")
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    batches = [(torch.tensor(ids).long(), torch.tensor(y)) for ids, y in work.batches()]

    def run():
        for ids, targets in batches:
            optimizer.zero_grad()
            (model(ids) - targets).square().sum().backward()
            optimizer.step()

    def check():
        model.weight.data = torch.from_numpy(work.table())
        run()
        return work.error(model.weight.detach().numpy())

    return run, check
