"""Random draws. Each framework has its own numbers, so only their moments are checked."""

import numpy as np

DROPOUT_RATE = 0.1
# The mean and the standard deviation of normal draws, and of ones after dropout.
NORMAL, DROPPED = (0, 1), (1, (DROPOUT_RATE / (1 - DROPOUT_RATE)) ** 0.5)


def with_check(run):
    def check():
        # The deviation is taken down the columns, so that equal rows would show.
        x = np.asarray(run(), np.float64)
        return x.mean(), x.std(axis=0).mean()

    return run, check
