"""Typed batches of examples."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.data._batches import Batches, batches, from_dataset
from tfdsl.data._idx import read_idx
from tfdsl.data._padding import Padding
from tfdsl.data._streams import from_records

__all__ = ["Batches", "Padding", "batches", "from_dataset", "from_records", "read_idx"]

_wrap_exports(globals())
