"""tfdsl, with its own layers and default settings."""

import tfdsl as td
from benchmarks.speed.with_tfdsl.layers import xp
from benchmarks.speed.with_tfdsl.training import train

__all__ = ["start_runtime", "train", "xp"]


def start_runtime():
    td.function(lambda x: x + 1)(td.zeros(2))
