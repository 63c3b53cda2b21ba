"""SGD on a large table, where a step pulls the rows of 1,024 ids towards their targets."""

from typing import NamedTuple

import numpy as np

from benchmarks.speed.workloads.weights import noise

RATE, IDS, WIDTH = 0.05, 1024, 64


class Embedding(NamedTuple):
    rows: int
    # The steps in one call.
    steps: int

    def table(self):
        return noise((self.rows, WIDTH), 0)

    def data(self):
        ids = np.random.default_rng(1).integers(self.rows, size=self.steps * IDS, dtype=np.int32)
        return ids, noise((len(ids), WIDTH), 2)

    def batches(self):
        return zip(*(np.split(x, self.steps) for x in self.data()), strict=True)

    def error(self, trained):
        """The largest difference of any row from NumPy's, after one call from `table()`."""
        table = self.table()
        for ids, targets in self.batches():
            np.subtract.at(table, ids, RATE * 2 * (table[ids] - targets))
        table -= trained
        return np.abs(table, out=table).max()
