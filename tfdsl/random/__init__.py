"""Random numbers from explicit keys. A key gives the same numbers in every run and backend."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.random._continuous import exponential, gumbel, normal, truncated_normal, uniform
from tfdsl.random._discrete import bernoulli, categorical, permutation, randint
from tfdsl.random._keys import Key, fold_in, key, split
from tfdsl.random._rejection import beta, gamma, poisson

__all__ = [
    "Key",
    "bernoulli",
    "beta",
    "categorical",
    "exponential",
    "fold_in",
    "gamma",
    "gumbel",
    "key",
    "normal",
    "permutation",
    "poisson",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
]

_wrap_exports(globals())
