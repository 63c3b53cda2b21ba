"""Typed batches of examples."""

from tfdsl.core.tracebacks import quiet_exports as _quiet_exports
from tfdsl.data._batches import Batches, batches, from_dataset
from tfdsl.data._idx import read_idx

__all__ = ["Batches", "batches", "from_dataset", "read_idx"]

_quiet_exports(globals())
