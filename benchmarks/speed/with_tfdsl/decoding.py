"""One compiled step for each token."""

import tfdsl as td
from benchmarks.speed.with_tfdsl.layers import xp


def decode(work, mode):
    @td.function
    def step(p, token, place, caches):
        return work.step(xp, p, token, place, caches)

    return work.prepare(step, td.run, lambda token: token.numpy().item(), mode == "stacked")
