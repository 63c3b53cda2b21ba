"""Random numbers from explicit keys. A key gives the same numbers in every run and backend."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.random._continuous import normal, truncated_normal, uniform
from tfdsl.random._discrete import bernoulli, categorical, permutation, randint
from tfdsl.random._keys import Key, fold_in, key, split

__all__ = [
    "Key",
    "bernoulli",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
]

_wrap_exports(globals())
