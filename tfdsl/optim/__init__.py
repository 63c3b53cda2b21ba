"""Optimizers, each a pair of pure functions over any tree of parameters."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.optim._adaptive import adam, adamw, rmsprop
from tfdsl.optim._clipping import clip_by_global_norm, clip_by_value, global_norm
from tfdsl.optim._combining import accumulate, chain, freeze, partition, train_only
from tfdsl.optim._ema import EMA
from tfdsl.optim._minimize import apply_gradients, minimize
from tfdsl.optim._optimizer import Optimizer, OptState, apply_updates
from tfdsl.optim._schedules import Schedule, cosine_schedule, exponential_schedule, linear_schedule
from tfdsl.optim._sgd import sgd

__all__ = [
    "EMA",
    "OptState",
    "Optimizer",
    "Schedule",
    "accumulate",
    "adam",
    "adamw",
    "apply_gradients",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "clip_by_value",
    "cosine_schedule",
    "exponential_schedule",
    "freeze",
    "global_norm",
    "linear_schedule",
    "minimize",
    "partition",
    "rmsprop",
    "sgd",
    "train_only",
]

_wrap_exports(globals())
