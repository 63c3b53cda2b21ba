"""A training loop over pure steps. It is a convenience: any loop of your own will do as well."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.train._divergence import DivergedError
from tfdsl.train._fit import fit
from tfdsl.train._history import History
from tfdsl.train._steps import Metrics, accuracy, descent, evaluate
from tfdsl.train._stopping import BestCheckpoint, EarlyStopping

__all__ = [
    "BestCheckpoint",
    "DivergedError",
    "EarlyStopping",
    "History",
    "Metrics",
    "accuracy",
    "descent",
    "evaluate",
    "fit",
]

_wrap_exports(globals())
