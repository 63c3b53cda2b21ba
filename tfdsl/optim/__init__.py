"""Optimizers, each a pure pair of functions over any tree of parameters."""

from tfdsl.optim._adam import adam
from tfdsl.optim._minimize import apply_gradients, minimize
from tfdsl.optim._optimizer import Optimizer, OptState, apply_updates
from tfdsl.optim._sgd import sgd

__all__ = ["OptState", "Optimizer", "adam", "apply_gradients", "apply_updates", "minimize", "sgd"]
